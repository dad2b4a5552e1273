"""The marginal likelihood as a matrix product.

A person's log-likelihood at every node is their response indicators times one table of log-probabilities.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from longirt.integration.routes.grid.nodes import Grid, grid, log_prob_table, log_probs, scale_of
from longirt.integration.routes.nested.marginal import Gradient, Marginal
from longirt.integration.routes.nested.quadrature import Output
from longirt.model.parameters import Array, Parameters, flatten, unflatten
from longirt.model.predictor import Data, Structure
from longirt.runtime import compiled, in_parallel, to_host

_MAX_CELLS = 40_000_000  # patterns times categories; beyond it, chunks of adaptive quadrature take less memory
_BATCH = 2**22  # numbers in an array over nodes; finer grids take fewer patterns at a time
_NEGLIGIBLE = 1e-7  # a node's posterior weight, for curvature


def _derivatives(structure: Structure, item: Array, scale: Array, nodes: Grid, counts: Array) -> tuple[Array, ...]:
    """The table, its slopes [item, category, node, own], and the Hessians [item, own, own] of its sum over `counts`.

    An item's own parameters are the two of the scale and then its row of the table.
    """

    def table(shift: Array) -> Array:
        return log_probs(structure, item + shift[2:], scale + shift[:2], nodes)

    zero = jnp.zeros(2 + item.shape[1])
    if counts is None:
        return table(zero), jax.jacfwd(table)(zero)
    return jax.jacfwd(jax.jacfwd(lambda shift: (counts * table(shift)).sum((1, 2))))(zero)


_compiled_derivatives = compiled(_derivatives, 1)


class _Batch(NamedTuple):
    """Some patterns, and their posteriors on the grid."""

    indicators: np.ndarray  # [pattern, chosen category]
    persons: np.ndarray  # [pattern]: how many gave it
    loglik: np.ndarray  # [pattern]
    weight: np.ndarray  # [pattern, node]

    def expected_counts(self) -> np.ndarray:
        """[chosen category, node]"""
        return self.indicators.T @ (self.weight * self.persons[:, None])


class GridMarginal(Marginal):
    def __init__(self, structure: Structure, data: Data) -> None:
        super().__init__(structure, data)
        patterns = self._data
        # A long test's posteriors are narrow, so its ladder starts finer.
        self.top_level = 7
        self._first = int(
            np.clip(np.log(patterns.observed.sum(1).max() * min(patterns.response.max(), 3) / 30) / 0.6, 0, 5)
        )
        self._shape = data.response.shape[1], int(data.response.max()) + 1
        cells = np.where(patterns.observed, patterns.response + np.arange(self._shape[0]) * self._shape[1], -1)
        self._cells = np.unique(cells[cells >= 0])
        self._indicators = (cells[:, self._cells // self._shape[1]] == self._cells).astype(float)
        self._item, self._category = np.divmod(self._cells, self._shape[1])
        self._first_category = np.searchsorted(self._item, np.arange(self._shape[0] + 1))

    @property
    def count(self) -> np.ndarray:
        """[pattern]: how many persons gave it."""
        return self._count

    def nodes(self, level: int, finer: int = 0) -> Grid:
        """`finer` levels apply to the trait alone."""
        return grid(self.structure.has_scale, self._first + level + finer, level)

    def batches(self, parameters: Parameters, nodes: Grid) -> Iterator[_Batch]:
        return self._batches(log_prob_table(self.structure, parameters, nodes), nodes)

    def _batches(self, table: np.ndarray, nodes: Grid, weights: np.ndarray | None = None) -> Iterator[_Batch]:
        counts = self._counts(weights)
        chosen = table[self._item, self._category]
        step = max(_BATCH // table.shape[-1], 1)
        for rows in (slice(start, start + step) for start in range(0, len(self._count), step)):
            joint = self._indicators[rows] @ chosen + nodes.log_weight
            top = joint.max(1, keepdims=True)
            weight = np.exp(np.subtract(joint, top, out=joint), out=joint)
            total = weight.sum(1, keepdims=True)
            weight /= total
            yield _Batch(self._indicators[rows], counts[rows], (top + np.log(total))[:, 0], weight)

    def pattern_logliks(self, parameters: Parameters, nodes: Grid) -> np.ndarray:
        return np.concatenate([batch.loglik for batch in self.batches(parameters, nodes)])

    def _arguments(self, parameters: Parameters, level: int) -> tuple:
        return self.structure, parameters.item, scale_of(parameters), self.nodes(level)

    def prepare(self, parameters: Parameters, levels: tuple[int, ...]) -> None:
        arguments = self._arguments(parameters, 0)
        table = log_prob_table(self.structure, parameters, self.nodes(0))
        in_parallel(lambda counts: _compiled_derivatives(*arguments, counts), [None, np.zeros(table.shape)])

    def logliks(self, parameters: Parameters, level: int) -> np.ndarray:
        return self.pattern_logliks(parameters, self.nodes(level))[self._copy_of]

    def _expansion(self, parameters: Parameters, level: int) -> tuple[np.ndarray, np.ndarray]:
        """The table, and its slopes [chosen category, node, own]."""
        table, slopes = to_host(_compiled_derivatives(*self._arguments(parameters, level), None))
        return table, slopes[self._item, self._category]

    def _scores(self, parameters: Parameters, batch: _Batch, slopes: np.ndarray) -> np.ndarray:
        """[pattern, flattened parameter]"""
        places = _scale_places(parameters)
        n_items, width = parameters.item.shape
        scores = np.zeros((len(batch.persons), places.shape[1] + n_items * width))
        for item, chosen, slope in zip(self._item, (batch.indicators > 0).T, slopes, strict=True):
            choosers = np.flatnonzero(chosen)
            own = batch.weight[choosers] @ slope
            start = places.shape[1] + item * width
            scores[choosers, start : start + width] = own[:, 2:]
            if self.structure.has_scale:
                scores[choosers, : places.shape[1]] += own[:, :2] @ places
        return scores

    def gradient(self, parameters: Parameters, level: int) -> Gradient:
        table, slopes = self._expansion(parameters, level)
        logliks = []
        counts = np.zeros(slopes.shape[:2])
        for batch in self._batches(table, self.nodes(level)):
            logliks.append(batch.loglik)
            counts += batch.expected_counts()
        own = np.add.reduceat(np.einsum("cg,cgp->cp", counts, slopes), self._first_category[:-1])
        total = np.r_[own[:, :2].sum(0) @ _scale_places(parameters), own[:, 2:].ravel()]

        @cache
        def scores() -> np.ndarray:
            parts = [self._scores(parameters, batch, slopes) for batch in self._batches(table, self.nodes(level))]
            return np.concatenate(parts)[self._copy_of]

        return Gradient(np.concatenate(logliks)[self._copy_of], total, scores)

    def _squared_scores(self, batch: _Batch, slopes: np.ndarray, nodes: slice) -> np.ndarray:
        """Some nodes' part of the complete-data scores' expected outer product, [item and own, item and own]."""
        weight = batch.weight[:, nodes]
        slopes = slopes[:, nodes]
        first = self._first_category
        pairs = np.empty((len(slopes), weight.shape[1], len(slopes)))  # [category, node, category]
        for node, column in enumerate(weight.T):
            near = column > _NEGLIGIBLE
            rows = batch.indicators[near] * np.sqrt(column[near] * batch.persons[near])[:, None]
            pairs[:, node] = rows.T @ rows
        by_item = []
        for start, end in pairwise(first):
            half = np.einsum("cgd,cgp->dgp", pairs[start:end], slopes[start:end], optimize=True)
            both = np.add.reduceat(half.swapaxes(1, 2) @ slopes, first[:-1])  # [other item, own, other's own]
            by_item.append(both.swapaxes(0, 1).reshape(slopes.shape[-1], -1))
        return np.vstack(by_item)

    def curvature(self, parameters: Parameters, level: int, weights: np.ndarray | None = None) -> Output:
        """Louis's identity. The complete-data score at a node is the indicators times the table's slopes."""
        table, slopes = self._expansion(parameters, level)
        n_chosen, n_nodes, n_own = slopes.shape
        n_items = len(parameters.item)
        counts = np.zeros(table.shape)
        step = max(_BATCH // n_chosen**2, 1)
        own, outer = (np.zeros((size, size)) for size in (n_items * n_own, flatten(parameters).size))
        for batch in self._batches(table, self.nodes(level), weights):
            counts[self._item, self._category] += batch.expected_counts()
            own += sum(self._squared_scores(batch, slopes, slice(n, n + step)) for n in range(0, n_nodes, step))
            scores = self._scores(parameters, batch, slopes) * np.sqrt(batch.persons)[:, None]
            outer += scores.T @ scores
        own += block_diag(*np.asarray(_compiled_derivatives(*self._arguments(parameters, level), counts)))

        places = _scale_places(parameters)
        to_flat = np.hstack(
            [np.tile(np.eye(n_own)[:, :2] @ places, (n_items, 1)), np.kron(np.eye(n_items), np.eye(n_own)[:, 2:])]
        )
        return Output(total=to_flat.T @ own @ to_flat - outer)

    def features(self, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Fewer columns than the indicators [pattern, feature], and their weights on a table [feature, item * width].

        An item that everybody answered needs no indicator for its first category: a first column of ones stands in.
        """
        is_first = np.r_[True, np.diff(self._item) > 0] & self._data.observed.all(0)[self._item]
        cells = np.eye(self._shape[0] * width)[self._item * width + self._category]
        first = cells[is_first]
        mixing = cells - (self._item[:, None] == self._item[is_first]) @ first
        features = np.column_stack([self._count > 0, self._indicators[:, ~is_first]])
        return features, np.vstack([first.sum(0), mixing[~is_first]])


def _scale_places(parameters: Parameters) -> np.ndarray:
    """[2, parameter before the items']: where the mean and SD of ln epsilon lie."""
    shapes = Parameters(*(np.shape(field) for field in parameters._replace(item=parameters.item[:0])))
    unit = unflatten(np.eye(flatten(parameters).size - parameters.item.size), shapes)
    return np.stack([unit.scale_coef.sum(-1), unit.scale_sd])


def shares_a_grid(structure: Structure, data: Data) -> bool:
    """Whether `GridMarginal` applies to these rows, which are sorted by person."""
    designs = (data.fixed, data.person_design, data.group_design, data.item_design, data.scale_design[:, 1:])
    shares_grid = (
        structure.has_visit_term and not any(design.size for design in designs) and not structure.effects_on_offset
    )
    shares_grid = shares_grid and not structure.family.has_numbers
    one_visit = data.person[-1] + 1 == len(data.person)
    fits = data.response.size * (data.response.max() + 1) <= _MAX_CELLS and data.observed.any(0).all()
    return bool(shares_grid and one_visit and fits and structure.is_plain)
