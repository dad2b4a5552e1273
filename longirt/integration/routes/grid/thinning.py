"""Fewer nodes for the same accuracy, chosen from the persons' posteriors on a fine grid.

Keeping every k-th node of a row of one scale, at k times its weight, changes person i's likelihood by the share

    e_i = sum over the row's nodes of posterior_i * (k * is_kept - 1)

These errors oscillate with the parameters, so the log-likelihood's varies by about sqrt(sum e_i^2). Rows of a large
scale have wide posteriors and rows far out have little mass, so both can be much coarser than the rest.
"""

from collections.abc import Iterable

import numpy as np

from longirt.integration.routes.grid.nodes import Grid

_STRIDES = np.arange(1, 11)


class Thinning:
    def __init__(self, nodes: Grid, posteriors: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        """`posteriors` come in batches: the number of persons [pattern], and the weights [pattern, node]."""
        self.nodes = nodes
        self._row = np.unique(nodes.scale, return_inverse=True)[1]
        place = np.rint(nodes.trait / np.diff(np.unique(nodes.trait))[0])
        self._factors = _STRIDES * (place[:, None] % _STRIDES == 0)  # [node, stride]
        rows = [self._row == row for row in range(self._row.max() + 1)]
        self._mass = np.zeros(len(place))
        self._squares = np.zeros((len(rows), len(_STRIDES)))
        for persons, weight in posteriors:
            self._mass += persons @ weight
            self._squares += [persons @ (weight[:, row] @ (self._factors[row] - 1)) ** 2 for row in rows]

    def within(self, error: float) -> Grid:
        """With about this `error` in the log-likelihood from the strides, and as much from nodes of least mass."""
        is_allowed = np.logical_and.accumulate(self._squares <= error**2 / len(self._squares), axis=1)
        factor = self._factors[np.arange(len(self._row)), is_allowed.sum(1)[self._row] - 1]
        mass = self._mass * factor
        order = np.argsort(mass)
        kept = np.sort(order[mass[order].cumsum() > error])
        trait, scale, log_weight = (field[kept] for field in self.nodes)
        return Grid(trait, scale, log_weight + np.log(factor[kept]))
