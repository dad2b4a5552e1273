"""One item model at several levels, such as groups or waves, with some parameters held equal across them.

Each level has a normal trait with its own mean and SD. The likelihood multiplies the rows' own, so where a person has
several rows it is a composite likelihood, and tests and errors must be clustered by person.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import orth
from scipy.special import chdtrc

from longirt.checks.tally import sum_by
from longirt.integration.posterior.likelihood import by_person_route
from longirt.model.build import Model
from longirt.model.parameters import Array, Parameters, unflatten

MEAN, SD, ITEMS = range(3)  # the places of a level's values: the trait's two, and from there on the items'
_RULE = 3  # 25 nodes
_GRADIENT_TOLERANCE = 1e-3
_MOST_STEPS = 60
_LEVEL_WITH_THE_MAXIMUM = 1e-3  # in the log-likelihood
_NOISE = ("uniqueness", "dispersion_root")  # sample sites; the ladder stops short of strict invariance


class Expansion(NamedTuple):
    """The log-likelihood about some values [level, value], and its derivatives in each level's own."""

    values: np.ndarray
    loglik: float
    scores: list[np.ndarray]  # by level, [row, value]
    information: np.ndarray  # [level, value, value]


class Constraints(NamedTuple):
    place: np.ndarray  # int [level, value]: among the free parameters, or -1 for a value that is fixed

    @property
    def size(self) -> int:
        return int(self.place.max()) + 1

    def spread(self, free: np.ndarray) -> np.ndarray:
        """[level, value], with zero for those that are fixed."""
        return np.append(free, 0.0)[self.place]

    def gathered(self, by_level: Array) -> np.ndarray:
        """Derivatives [level, value] as those in the free parameters."""
        return np.bincount(self.place.ravel() + 1, np.ravel(by_level))[1:]

    def information(self, at: Expansion) -> np.ndarray:
        found = np.zeros((self.size + 1, self.size + 1))
        for place, own in zip(self.place, at.information, strict=True):
            found[np.ix_(place, place)] += own
        return found[:-1, :-1]

    def scores(self, at: Expansion) -> np.ndarray:
        """[row, free parameter], with the rows in the order of their levels."""
        parts = [np.zeros((len(own), self.size + 1)) for own in at.scores]
        for part, place, own in zip(parts, self.place, at.scores, strict=True):
            part[:, place] = own
        return np.vstack(parts)[:, :-1]


class Levels:
    """`model` is that of all rows together, without covariates. `level` and `person` are for the rows of its table."""

    def __init__(self, model: Model, level: np.ndarray, person: np.ndarray) -> None:
        layout = model.layout
        self.structure = model.specification.structure
        self.shapes = layout.shapes._replace(coef=(1,))
        self.start = np.r_[0.0, 1.0, model.start]
        self.constant = np.r_[0.0, layout.constant]
        index = unflatten(np.arange(len(self.constant)), self.shapes)
        self.constant[index.visit_sd] = 0.0
        self.moves = np.zeros((len(self.constant), len(self.start)))  # [flattened parameter, value]
        np.add.at(self.moves[1:, ITEMS:], (np.arange(len(layout.source))[:, None], layout.source), layout.weight)
        self.moves[[index.coef[0], index.visit_sd], [MEAN, SD]] = 1.0
        self.item = np.r_[-1, -1, self.moves[index.item, ITEMS:].any(1).argmax(0)]  # [value]
        self.is_slope = np.r_[False, False, layout.has_role("slope")]
        self.is_noise = np.r_[False, False, [site.name in _NOISE for site in layout.sites for _ in range(site.size)]]

        data = model.specification.data(model.design.rows)
        members = [np.flatnonzero(level == number) for number in range(level.max() + 1)]
        self.person = np.unique(person[np.concatenate(members)], return_inverse=True)[1]
        self.routes = [
            by_person_route(
                self.structure, data.take(rows)._replace(person=np.arange(len(rows)), fixed=np.ones((len(rows), 1)))
            )
            for rows in members
        ]

    @property
    def are_independent(self) -> bool:
        return bool(self.person.max() + 1 == len(self.person))

    def parameters(self, values: np.ndarray) -> Parameters:
        """For one level's values [..., value]."""
        return unflatten(self.constant + values @ self.moves.T, self.shapes)

    def constraints(self, equal_slopes: np.ndarray, equal_locations: np.ndarray) -> Constraints:
        """Both are bool [item]. The first level sets the trait's scale, as does any that has no item to link it."""
        is_equal = np.where(self.is_slope, equal_slopes[self.item], equal_locations[self.item]) & ~self.is_noise
        is_equal[:ITEMS] = False
        label = np.arange(len(self.routes) * len(self.start)).reshape(len(self.routes), -1)
        label[:, is_equal] = label[0, is_equal]
        label[: 1 if equal_locations.any() else None, MEAN] = -1
        label[: 1 if equal_slopes.any() else None, SD] = -1
        return Constraints(np.unique(label, return_inverse=True)[1].reshape(label.shape) - 1)

    def expansion(self, values: np.ndarray) -> Expansion:
        logliks = []
        scores = []
        information = []
        for route, own in zip(self.routes, values, strict=True):
            parameters = self.parameters(own)
            by_row, by_parameter = route.scores(parameters, _RULE)
            logliks.append(by_row.sum())
            scores.append(by_parameter @ self.moves)
            information.append(-self.moves.T @ route.curvature(parameters, 1).total @ self.moves)
        return Expansion(values, float(sum(logliks)), scores, np.array(information))

    def maximum(self, constraints: Constraints, start: np.ndarray) -> tuple[Expansion, bool]:
        """From `start` [level, value], which must obey the constraints. Also whether it converged."""
        from scipy.optimize import minimize  # slow to import, and no fit needs it

        known: dict[bytes, Expansion] = {}

        def at(step: np.ndarray) -> Expansion:
            if (key := step.tobytes()) not in known:
                known[key] = self.expansion(start + constraints.spread(step))
            return known[key]

        def gradient(step: np.ndarray) -> np.ndarray:
            return -constraints.gathered([scores.sum(0) for scores in at(step).scores])

        step = minimize(
            lambda step: np.nan_to_num(-at(step).loglik, nan=np.inf),
            np.zeros(constraints.size),
            method="trust-exact",
            jac=gradient,
            hess=lambda step: np.nan_to_num(constraints.information(at(step))),
            options={"gtol": _GRADIENT_TOLERANCE, "maxiter": _MOST_STEPS},
        ).x
        left = gradient(step) @ np.linalg.lstsq(constraints.information(at(step)), gradient(step))[0] / 2
        return at(step), bool(abs(left) < _LEVEL_WITH_THE_MAXIMUM)

    def by_person(self, scores: np.ndarray) -> np.ndarray:
        return sum_by(self.person, int(self.person.max()) + 1, scores)

    def test(self, statistic: float, small: Constraints, large: Constraints, at: Expansion) -> tuple[float, float]:
        """The scaling of a likelihood ratio, and its p-value. `at` is the small model's maximum.

        The ratio is a sum of chi-squares, weighted by the eigenvalues of the tested scores' covariance by person
        over that by row. It is referred to a scaled chi-square with the same mean and variance (Rao and Scott 1984).
        """
        df = large.size - small.size
        if self.are_independent:
            return 1.0, float(chdtrc(df, statistic))
        known, tested = (_unit_columns(constraints.scores(at)) for constraints in (small, large))
        known = orth(known)
        basis = np.linalg.svd(tested - known @ (known.T @ tested), full_matrices=False)[0][:, :df]
        sums = self.by_person(basis)
        own = (sums**2).sum(1)
        # A person's product with themselves would add sampling noise to the sum of squared eigenvalues.
        squares = (((sums.T @ sums) ** 2).sum() - own @ own) * len(own) / max(len(own) - 1, 1)
        effective_df = own.sum() ** 2 / max(squares, own.sum() ** 2 / df)
        return own.sum() / df, float(chdtrc(effective_df, statistic * effective_df / own.sum()))


def _unit_columns(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.linalg.norm(matrix, axis=0).clip(1e-100)
