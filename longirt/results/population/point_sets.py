"""Persons and their latent variables as sets of quasi-random points, over which a share is averaged.

The share at the fit's centre takes every set. A draw takes one set, for its difference from the centre on that set, in
which the set's own error cancels.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from longirt.integration.prior.totals import normal_counts
from longirt.model.parameters import Parameters, canonical, with_sites_as_persons
from longirt.model.predictor import Data
from longirt.results.core.fitted import Fitted

N_SETS = 256
_EDGE = 1e-9


class PointSets:
    """For the rows `data` of persons who make up `person_shares` of the population, at one or two visits each."""

    def __init__(
        self, fit: Fitted, data: Data, person_shares: np.ndarray, n_visits: int, n_points: int, *, typical: bool
    ) -> None:
        from scipy.stats import qmc

        self.data = data
        self.person_shares = person_shares
        self.n_points = n_points  # in a set
        self.centre = canonical(with_sites_as_persons(fit.estimate.point.take(None)))
        self.counts = normal_counts(fit.structure, data, n_visits)
        uniform = qmc.Sobol(1 + sum(self.counts), rng=0).random(N_SETS * n_points).reshape(N_SETS, n_points, -1)
        self.rank = uniform[..., 0]  # [set, point]: of its person, from 0 to 1
        self.normals = ndtri(uniform[..., 1:].clip(_EDGE, 1 - _EDGE))  # [set, point, each kind of `counts` in turn]
        if typical:
            self.normals[..., : self.counts.person] = 0.0
            self.normals[..., self.counts.person + self.counts.visit] = 0.0  # the scale's

    def rows(self, visits: np.ndarray) -> Data:
        """[set, visit and then point], chosen from the rows `visits` [visit, person]."""
        data = self.data
        item_effects = self.centre.item[0, :, self.centre.item.shape[2] - data.item_design.shape[1] :].mean(0)
        predicted = data.fixed @ self.centre.coef[0] + data.item_design @ item_effects
        order = np.lexsort((visits[0], predicted[visits[0]].round(9)))  # so that each set spans the persons evenly
        persons = order[np.searchsorted(self.person_shares[order].cumsum()[:-1], self.rank, side="right")]
        chosen = visits[:, persons].swapaxes(0, 1).reshape(N_SETS, -1)
        return data.take(chosen)._replace(person=np.tile(np.arange(self.n_points), (N_SETS, len(visits))))

    def shares(
        self, by_set: Callable[[Parameters], np.ndarray], draws: Parameters, at_centre: float | None = None
    ) -> np.ndarray:
        """[draw], from a function of one draw for each set. `at_centre` is for a share that is better known."""
        centred = by_set(self.centre.take(np.zeros(N_SETS, int)))
        n_draws = len(draws.item)
        batches = (np.arange(start, start + N_SETS) % n_draws for start in range(0, n_draws, N_SETS))
        moved = np.concatenate([by_set(draws.take(batch)) - centred for batch in batches])[:n_draws]
        return ((centred.mean() if at_centre is None else at_centre) + moved).clip(0, 1)
