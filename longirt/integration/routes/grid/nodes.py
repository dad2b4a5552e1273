"""The shared grid, and the table of log-probabilities on it.

The grid is even, since the trapezoid rule converges exponentially on smooth integrands wherever their mass lies
(Trefethen and Weideman 2014, doi 10.1137/130932132).
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import Loadings, Structure, category_log_probs, predictor
from longirt.runtime import compiled, pad

_NODES_AT_ONCE = 128  # one compiled shape then serves every grid


class Grid(NamedTuple):
    trait: Array  # [node]
    scale: Array  # [node]: the scale residual
    log_weight: Array  # [node]


@cache
def grid(has_scale: bool, fineness: int, level: int) -> Grid:
    reach = 4.6 + level / 2
    steps = 0.42 / 1.35**fineness, 1.0 / 1.25**level
    trait, scale = (np.arange(-(reach // step), reach // step + 1) * step for step in steps)
    trait, scale = (axis.ravel() for axis in np.meshgrid(trait, scale if has_scale else 0.0))
    log_density = -(trait**2 + scale**2) / 2
    kept = log_density >= -(reach**2) / 2
    return Grid(trait[kept], scale[kept], log_density[kept] - logsumexp(log_density[kept]))


def scale_of(parameters: Parameters) -> Array:
    """The mean and SD of ln epsilon."""
    xp = parameters.item.__array_namespace__()
    return xp.stack([parameters.scale_coef.sum(), parameters.scale_sd])


def log_probs(structure: Structure, item: Array, scale: Array, nodes: Grid) -> Array:
    """[item, category, node]. `scale` is from `scale_of`."""
    row = Loadings(0 * scale[:1], 1 + 0 * scale[:1], scale[:1], scale[1:], None, None, None)
    at = predictor(structure, row, 0 * nodes.trait[None], nodes.trait[None], nodes.scale[None])
    family = structure.family
    return category_log_probs(family, family.n_categories(item.shape[1]), item, item[:1, :0], at)[:, :, 0]


_compiled_log_probs = compiled(log_probs, 1)


def log_prob_table(structure: Structure, parameters: Parameters, nodes: Grid) -> np.ndarray:
    """`log_probs`, compiled."""
    size = len(nodes.trait)
    starts = range(0, size, _NODES_AT_ONCE)
    parts = (Grid(*(pad(field[start:][:_NODES_AT_ONCE], _NODES_AT_ONCE) for field in nodes)) for start in starts)
    tables = [_compiled_log_probs(structure, parameters.item, scale_of(parameters), part) for part in parts]
    return np.concatenate(tables, axis=-1)[..., :size]
