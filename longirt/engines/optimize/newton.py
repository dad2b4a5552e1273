"""A trust-region Newton method for objectives whose Hessian is exact but costs several gradients.

With gradient g and information J (minus the Hessian), the Newton step is s = J^-1 g and the *decrement* is g' s: the
squared distance to the maximum, in standard errors. A step may move no coordinate by more than the *radius*, and is
damped as in Levenberg and Marquardt's method until it does not. It is accepted if the objective rises. Between exact
curvatures, J is carried along by BFGS updates. See Nocedal and Wright, Numerical Optimization (2006), chapters 4 and 6.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

_NEAR = 10.0  # a decrement under which the curvature hardly changes any more
_SLOW_FALL = 0.5  # a decrement that falls by less than this in a step shows that the curvature in use is poor
_PATIENCE = 5  # steps for which an exact curvature is kept, however slow the fall
_FIRST_PATIENCE = 20  # the same for a stand-in: an exact curvature costs a dozen gradients or more
_LARGEST_RADIUS = 4.0  # in typical sizes, as are the next three
_LEAST_RADIUS = 1e-5
_LEAST_RADIUS_AT_SADDLE = 1e-2
_SADDLE_STEP = 0.1
_CLOSE_ENOUGH = 1e-3  # a decrement that counts as converged when no step improves on it


class Point(NamedTuple):
    free: np.ndarray
    value: float
    gradient: np.ndarray
    details: Any = None  # whatever the objective needs again for its curvature


Curvature = Callable[[Point], np.ndarray]  # minus the Hessian, or a stand-in for it


class Maximum(NamedTuple):
    point: Point
    information: np.ndarray  # exact, unless `stale` was infinite
    converged: bool


@dataclass
class _Information:
    """The curvature that steers the search, and how far it is from the last exact one."""

    steering: np.ndarray
    exact: np.ndarray | None  # None while only a stand-in has been used
    distance: float = 0.0  # moved since then, in squared standard errors
    n_steps: int = 0  # taken since then
    last_decrement: float = np.inf

    @classmethod
    def measured(cls, information: np.ndarray) -> _Information:
        return cls(information, information)

    def is_poor(self, decrement: float) -> bool:
        is_slow = decrement > _SLOW_FALL * self.last_decrement
        if self.exact is None:
            return is_slow and decrement < _NEAR and self.n_steps >= _FIRST_PATIENCE
        return is_slow and self.n_steps >= _PATIENCE

    def is_older_than(self, distance: float) -> bool:
        return (np.inf if self.exact is None else self.distance) > distance


def maximize(
    evaluate: Callable[[np.ndarray], Point],
    exact: Curvature | None,
    start: Point,
    typical: np.ndarray,
    *,
    tolerance: float,
    stale: float,
    rough: Curvature | None = None,
    max_steps: int = 200,
) -> Maximum:
    """Stop when the decrement is under `tolerance`, with a curvature from within `stale` of that maximum.

    `typical` is each coordinate's natural size. `rough` is a cheap stand-in that steers for as long as it does well.
    Without `exact` it steers all the way, and the information that comes back is what BFGS has made of it.
    """
    point = start
    radius = 1.0
    first = rough or exact
    assert first is not None
    known = _Information(first(point), None) if rough else _Information.measured(first(point))
    for _ in range(max_steps):
        step, decrement = _step(known.steering, point.gradient, typical, radius)
        is_level = decrement < tolerance
        if exact and (known.is_poor(decrement) or (is_level and known.is_older_than(stale))):
            known = _Information.measured(exact(point))
            continue
        information = known.steering if known.exact is None else known.exact
        if is_level and (step := _away_from_saddle(information, typical, radius)) is None:
            return Maximum(point, information, True)
        trial = evaluate(point.free + step)
        length = np.abs(step / typical).max()
        if not _improves(point, trial, step):
            radius = length / 4
            if radius < (_LEAST_RADIUS_AT_SADDLE if is_level else _LEAST_RADIUS):
                break
            if exact and known.is_older_than(0.0) and (decrement < _NEAR or known.exact is not None):
                known = _Information.measured(exact(point))
            known.last_decrement = np.inf
            continue
        known.distance += abs(step @ known.steering @ step)
        known.n_steps += 1
        known.last_decrement = decrement
        if rough and known.exact is None and decrement > _NEAR * len(step):
            known.steering = rough(trial)
        else:
            known.steering = _bfgs(known.steering, step, point.gradient - trial.gradient)
        radius = min(max(radius, 2 * length), _LARGEST_RADIUS)
        point = trial
    information = known.steering
    if exact:
        information = exact(point) if known.exact is None or known.distance else known.exact
    decrement = _step(information, point.gradient, typical, radius)[1]
    return Maximum(point, information, decrement < max(tolerance, _CLOSE_ENOUGH))


def _improves(point: Point, trial: Point, step: np.ndarray) -> bool:
    if not (np.isfinite(trial.value) and np.isfinite(trial.gradient).all()):
        return False
    # Near the top, integration error in the values can exceed the gain. The gradients still measure it.
    by_gradients = (point.gradient + trial.gradient) @ step / 2
    return trial.value > point.value or (0 < by_gradients < 0.5 and trial.value > point.value - 0.5)


def _step(
    information: np.ndarray, gradient: np.ndarray, typical: np.ndarray, radius: float
) -> tuple[np.ndarray, float]:
    """A step of at most `radius` typical sizes in any coordinate, and the full Newton step's squared length."""
    scaled = information * typical * typical[:, None]
    pull = gradient * typical
    try:
        step = cho_solve(cho_factor(scaled), pull)
        if np.abs(step).max() <= radius:
            return step * typical, float(step @ pull)
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(scaled)
    values = np.abs(values) + 1e-8
    along = vectors.T @ pull
    damping = 0.0
    while np.abs(step := vectors @ (along / (values + damping))).max() > radius:
        damping = max(2 * damping, 1e-6)
    return step * typical, float(along @ (along / values))


def _away_from_saddle(information: np.ndarray, typical: np.ndarray, radius: float) -> Any:
    """A variance of zero is stationary by symmetry, also where it is a minimum. None at a true maximum."""
    scaled = information * typical * typical[:, None]
    try:
        np.linalg.cholesky(scaled + 0.05 * np.eye(len(scaled)))
    except np.linalg.LinAlgError:
        return np.linalg.eigh(scaled)[1][:, 0] * typical * min(radius, _SADDLE_STEP)
    return None


def _bfgs(information: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    expected = information @ step
    if step @ change <= 0 or step @ expected <= 0:
        return information
    return information + np.outer(change, change) / (step @ change) - np.outer(expected, expected) / (step @ expected)


def covariance_root(information: np.ndarray, typical: np.ndarray, widest: float) -> np.ndarray:
    """A root of the inverse. A flat direction gets an SD of `widest` typical sizes."""
    values, vectors = np.linalg.eigh(information * typical * typical[:, None])
    # The symmetric root keeps each whitened coordinate close to one parameter, and does not flip with rounding.
    return typical[:, None] * (vectors / np.sqrt(np.maximum(values, widest**-2))) @ vectors.T
