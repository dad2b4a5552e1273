"""Maximum likelihood by quadrature: up the ladder of rules, until a finer one changes nothing."""

import numpy as np

from longirt.engines.optimize.newton import Maximum, Point
from longirt.engines.optimize.objective import Objective
from longirt.engines.optimize.tilt import Tilted
from longirt.engines.optimize.weighted import Weighted
from longirt.integration.posterior.likelihood import Route
from longirt.integration.routes.groups.marginal import OverGroups
from longirt.integration.routes.nested.marginal import distance
from longirt.integration.routes.nested.walk import Walk
from longirt.model.parameters import flatten

LOGLIK_TOLERANCE = 0.02
# The rest are in squared standard errors, by which the next level would move the maximum.
_MAXIMUM_ERROR = 0.01  # the finer level is used, and is some ten times nearer the truth
_PERSON_ERROR = 1e-5  # for each person; a level within it gives standard errors to about 1%
_NEAR = 1.0  # from further off than this, a level's own maximum is sought before the next level is tried

Integrated = Route | Weighted | OverGroups


def refined(objective: Objective, marginal: Integrated, rough: Maximum) -> tuple[Maximum, float, float]:
    """From the coarsest rule's maximum. Also the log-likelihood, and its last change."""
    point, information, _ = rough
    # With many persons each is integrated well long before the total is, and the next level gains far more.
    tolerance = np.clip(_PERSON_ERROR * marginal.n_persons, _MAXIMUM_ERROR, 25 * _MAXIMUM_ERROR)
    coarse = point
    error = np.inf
    # Gradients are compared, since values alone can agree by luck.
    while objective.level < marginal.top_level and error >= tolerance:
        objective.level += 1
        coarse = point
        point = objective.evaluate(point.free)
        error = _squared_move(objective, information, point.gradient - coarse.gradient)
        if error > _PERSON_ERROR * marginal.n_persons:
            objective.curvature_level = objective.level
        if error >= tolerance and _squared_move(objective, information, point.gradient) > _NEAR:
            point, information, _ = objective.maximize(point, 0.05, stale=np.inf)

    below = max(objective.level - 1, 0)
    if error < tolerance:  # the last steps need only the coarser of the two
        parameters, _, fine = point.details
        rough_logliks = coarse.details.gradient.loglik
        slopes = fine.total - coarse.details.gradient.total
        objective.marginal = Tilted(marginal, below, flatten(parameters), fine.loglik - rough_logliks, slopes)
        maximum = objective.polish(point, information)
        objective.marginal = marginal
    else:
        maximum = objective.polish(point, information)
        point = maximum.point
        rough_logliks = marginal.gradient(point.details.parameters, below).loglik  # `logliks` would compile
    added, change = _finer_logliks(marginal, point, objective.level, rough_logliks)
    objective.level = objective.curvature_level
    return maximum, float(maximum.point.details.gradient.loglik.sum()) + added, change


def _squared_move(objective: Objective, information: np.ndarray, gradient: np.ndarray) -> float:
    pull = gradient * objective.typical
    scaled = information * np.outer(objective.typical, objective.typical) + np.eye(len(pull))
    return float(abs(pull @ np.linalg.solve(scaled, pull)))


def _finer_logliks(marginal: Integrated, point: Point, level: int, coarse: np.ndarray) -> tuple[float, float]:
    """What the levels above `level` add to the log-likelihood at `point`, and the last one's change."""
    parameters, _, found = point.details
    fine = found.loglik
    finer = marginal.refined(parameters, level + 1)
    while distance(coarse, fine) >= LOGLIK_TOLERANCE and (level := level + 1) <= marginal.top_level:
        if isinstance(marginal, Walk):
            persons = _unsettled(fine - coarse)
            following = fine.copy()
            following[persons] = marginal.logliks_of(persons, parameters, level)
        else:
            following = next(finer)
        coarse = fine
        fine = following
    return float((fine - found.loglik).sum()), distance(coarse, fine)


def _unsettled(changes: np.ndarray) -> np.ndarray:
    """The persons who need a finer level: all but those whose last `changes` together are within half the tolerance."""
    order = np.argsort(abs(changes))
    distances = np.maximum(abs(changes[order].cumsum()), np.sqrt((changes[order] ** 2).cumsum()))
    return order[np.maximum.accumulate(distances) >= LOGLIK_TOLERANCE / 2]
