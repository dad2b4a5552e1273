"""The maximum of an accurate likelihood, found by climbing a quick one.

What accuracy adds is small and nearly linear in the parameters, so it is measured at one point and held as a tilt.
"""

from typing import NamedTuple

import numpy as np

from longirt.engines.optimize.newton import Maximum, covariance_root
from longirt.engines.optimize.objective import Likelihood, Objective
from longirt.engines.optimize.weighted import Weighted
from longirt.integration.points import Output
from longirt.integration.routes.general.marginal import GeneralMarginal, Sampled
from longirt.integration.routes.groups.marginal import OverGroups
from longirt.integration.routes.nested.marginal import Gradient
from longirt.model.parameters import Parameters, flatten

GENERAL_TOLERANCE = 0.5  # in the log-likelihood
_N_ERRORS = 3.0  # Monte Carlo standard errors that must fit into it, and into the next
_ESTIMATE_TOLERANCE = 0.1  # in standard errors
_NEAR = 1.0  # in squared standard errors for each parameter: within it the tilt holds
_MOST_TILTS = 3

Sampling = GeneralMarginal | Weighted | OverGroups


class Tilted(NamedTuple):
    """The likelihood at a coarse `level`, plus its first-order difference from a fine one."""

    marginal: Likelihood
    level: int
    about: np.ndarray
    loglik: np.ndarray  # [person]
    slopes: np.ndarray  # [flattened parameter]

    @property
    def n_persons(self) -> int:
        return self.marginal.n_persons

    def gradient(self, parameters: Parameters, level: int) -> Gradient:
        """Persons share the slopes evenly."""
        found = self.marginal.gradient(parameters, self.level)
        each = self.slopes / self.n_persons
        loglik = found.loglik + self.loglik + each @ (flatten(parameters) - self.about)
        return Gradient(loglik, found.total + self.slopes, lambda: found.scores() + each, found.steering)

    def curvature(self, parameters: Parameters, level: int) -> Output:
        return self.marginal.curvature(parameters, level)


def corrected(objective: Objective, marginal: Sampling, rough: Maximum) -> tuple[Maximum, float]:
    """From near propagation's maximum to the sampled one. Also a bound on the log-likelihood's error."""
    point = rough.point
    information = rough.information
    for _ in range(_MOST_TILTS):
        parameters, jacobian, _ = point.details
        root = covariance_root(information, objective.typical, widest=3.0)
        influence = jacobian @ root @ root.T / np.linalg.norm(root, axis=1)  # of a score on each estimate, in its SEs

        def shortfall(found: Sampled, influence: np.ndarray = influence) -> float:
            """The larger error over its tolerance."""
            in_estimates = np.linalg.norm(found.score_noise @ influence, axis=0).max() / _ESTIMATE_TOLERANCE
            return _N_ERRORS * max(np.sqrt(found.variance.sum()) / GENERAL_TOLERANCE, in_estimates)

        sampled = marginal.sampled(parameters, lambda found: shortfall(found) <= 1)
        plain = marginal.gradient(parameters, 0)
        added = sampled.loglik - plain.loglik, sampled.scores.sum(0) - plain.total
        objective.marginal = Tilted(marginal, 0, flatten(parameters), *added)
        start = objective.evaluate(point.free)
        point = objective.maximize(start, tolerance=0.005, stale=np.inf, rough=lambda _: information).point
        step = point.free - start.free
        if step @ information @ step < _NEAR:
            break
    return objective.polish(point, information), GENERAL_TOLERANCE * shortfall(sampled)
