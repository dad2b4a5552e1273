"""Category probabilities for many parameter draws, and their averages over normal distributions."""

import math
from functools import cache, partial

import jax
import numpy as np

from longirt.model.families.base import Family
from longirt.model.parameters import Array
from longirt.model.predictor import Predictor, category_expectations
from longirt.runtime import compiled, pad

LANES = 16  # values of the predictor that share one row of item parameters
_BLOCK = 2**17  # probabilities per call; one shape serves every job
_LEAST_HABIT_NODES = 3
_HABIT_NODES_PER_SD = 6
_MOST_HABIT_NODES = 61
_MARGIN = 6  # bumps beyond each end of a table


def _probabilities(family: Family, n_categories: int, item: Array, item_design: Array, at: Predictor) -> Array:
    one_row = jax.tree.map(lambda values: values[:, None], (item_design, at))
    return jax.vmap(partial(category_expectations, family, n_categories))(item, *one_row)[:, :, :, 0]


_compiled_probabilities = compiled(_probabilities, 2)


def probabilities(
    family: Family, item: np.ndarray, habit_sd: np.ndarray, item_design: np.ndarray, at: Predictor
) -> np.ndarray:
    """[row, item, category, node], for `item` [row, item, parameter] and a predictor [row, node].

    There is one node, or a multiple of `LANES`. If the predictor has no habits and the model does, with the SDs
    `habit_sd` [row, item or 0], they are averaged over.
    """
    if at.habit is not None or not habit_sd.size:
        return _at_predictor(family, item, item_design, at)
    n_nodes = _LEAST_HABIT_NODES + math.ceil(_HABIT_NODES_PER_SD * np.quantile(np.abs(habit_sd).max(1), 0.9))
    nodes, weights = np.polynomial.hermite_e.hermegauss(min(n_nodes, _MOST_HABIT_NODES))
    habits = np.broadcast_to(habit_sd[:, None], (len(item), at.trait.shape[1], item.shape[1]))
    parts = (_at_predictor(family, item, item_design, at._replace(habit=node * habits)) for node in nodes)
    return np.asarray(sum(weight * part for weight, part in zip(weights / weights.sum(), parts, strict=True)))


def _at_predictor(family: Family, item: np.ndarray, item_design: np.ndarray, at: Predictor) -> np.ndarray:
    n_rows, n_items, width = item.shape
    n_nodes = at.trait.shape[1]
    n_categories = family.n_categories(width - item_design.shape[1])
    lanes = min(n_nodes, LANES)

    def in_lanes(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, (n_rows, n_nodes, *values.shape[2:])).reshape(-1, lanes, *values.shape[2:])

    at = jax.tree.map(in_lanes, at)
    row = np.repeat(np.arange(n_rows), n_nodes // lanes)
    room = max(1, _BLOCK // (n_items * n_categories * LANES))
    found = np.empty((len(row), n_items, n_categories, lanes))
    for start in range(0, len(row), room):
        index = pad(np.arange(start, min(start + room, len(row))), room)
        inputs = item[row[index]], item_design[row[index]], Predictor(*(v if v is None else v[index] for v in at))
        found[start : start + room] = np.asarray(_compiled_probabilities(family, n_categories, *inputs))[
            : len(row) - start
        ]
    found = found.reshape(n_rows, -1, n_items, n_categories, lanes)
    return np.moveaxis(found, 1, 3).reshape(n_rows, n_items, n_categories, n_nodes)


def bump_heights(table: np.ndarray) -> np.ndarray:
    """A smooth curve, tabulated at 0, 1, 2, ... on the last axis, as a sum of standard normal densities."""
    return (table.reshape(-1, table.shape[-1]) @ _to_bumps(table.shape[-1])).reshape(*table.shape[:-1], -1)


def bump_means(mean: np.ndarray, variance: np.ndarray, n_nodes: int) -> np.ndarray:
    """[..., bump]: each of those densities averaged over a normal distribution, which is exact for any variance."""
    precision = 1 / (1 + variance[..., None])
    values = (np.arange(-_MARGIN, n_nodes + _MARGIN) - mean[..., None]) ** 2 * (-precision / 2)
    return np.exp(values.clip(-100, out=values), out=values) * np.sqrt(precision)


@cache
def _to_bumps(n_nodes: int) -> np.ndarray:
    """The table is continued by reflection, since an abrupt end would ripple far inwards."""
    extra = 40
    continued = np.pad(np.eye(n_nodes), ((extra, extra), (0, 0)), "reflect", reflect_type="odd")
    place = np.arange(len(continued))
    heights = np.linalg.solve(np.exp(-((place[:, None] - place) ** 2) / 2), continued)
    return heights[extra - _MARGIN : _MARGIN - extra].T
