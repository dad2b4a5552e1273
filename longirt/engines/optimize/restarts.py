"""Other maxima, sought from dispersed starts where the data say little about the items' slopes.

It takes three clear slopes to fix what the trait is. With fewer, it may follow one pair of items or another, and the
likelihood has a maximum for each, as in factor analysis.
"""

import numpy as np

from longirt.engines.optimize.newton import Maximum, covariance_root
from longirt.engines.optimize.objective import Objective

_N_STARTS = 6
_CLEAR = 4.0  # standard errors from zero
_APART = 2.0  # standard errors in some slope, between distinct maxima
_RIVAL = 3.0  # a maximum within this of the highest, in log density, has weight in a posterior


def rival_maxima(objective: Objective, first: Maximum, tolerance: float) -> list[np.ndarray]:
    """The free values at the highest maximum, and then at its rivals. `first.point.free` itself, if it is one."""
    slopes = objective.coordinates.layout.oriented
    free = first.point.free
    if len(slopes) != len(free) or slopes.sum() < 3:  # a user's prior may have other coordinates
        return [free]
    se = np.linalg.norm(covariance_root(first.information, objective.typical, widest=3.0)[slopes], axis=1)
    if (np.abs(free[slopes]) > _CLEAR * se).sum() >= 3:
        return [free]
    found = [first.point]
    size = max(np.sqrt(np.mean(free[slopes] ** 2)), 1.0)
    for values in np.random.default_rng(0).normal(0, size, (_N_STARTS, slopes.sum())):
        start = free.copy()
        start[slopes] = values
        maximum = objective.maximize(objective.evaluate(start), tolerance, stale=np.inf)
        values = maximum.point.free[slopes]
        # Negating every slope gives the same model.
        gaps = [np.abs(values - sign * point.free[slopes]) / se for point in found for sign in (1, -1)]
        if maximum.converged and min(gap.max() for gap in gaps) > _APART:
            found.append(maximum.point)
    found.sort(key=lambda point: -point.value)
    best = found[0]
    rivals = [point.free for point in found[1:] if point.value > best.value - _RIVAL]
    return [best.free, *(np.where(slopes & (slopes @ (rival * best.free) < 0), -rival, rival) for rival in rivals)]
