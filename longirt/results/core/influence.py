"""Draws of a mean over persons whose terms depend on their own data as well as on the parameters.

Such a mean errs in two ways: through the parameters, and through which persons were sampled. To first order

    error = b'z + sum_i a_i,    z = sum_i s_i,

where z are standardised errors of the parameters, b the mean's slopes in them, s_i person i's score, and a_i their own
part (Stefanski and Boos 2002, doi 10.1198/000313002753631330). The sum of the a_i has the variance sum a_i^2, and the
covariance c = sum s_i a_i with z. So each draw gets (b + c)'z, and independent noise for the rest of that variance.
This is the infinitesimal jackknife, except that z keeps the fit's own variance.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from longirt.integration.posterior.normal import NormalPersons
from longirt.integration.posterior.persons import Persons
from longirt.model.parameters import Parameters, canonical, flatten, unflatten
from longirt.results.core.fitted import Fitted, central, once_per_fit
from longirt.results.core.uncertainty import centred_draws

OfTerms = Callable[[np.ndarray], np.ndarray]

_STEP = 0.05  # standard errors
_COLLINEAR = 1e-3


class Terms(Protocol):
    def __call__(self, parameters: Parameters, *, rough: bool) -> np.ndarray:
        """`rough` values may have an error, if it hardly changes with the parameters."""


def mean_of_persons(
    fit: Fitted,
    terms: Terms,
    mean: OfTerms,
    influence: OfTerms | None,
    beside: np.ndarray,
) -> np.ndarray:
    """[point and then draws, ...] of `mean(terms(parameters))`, to go with the draws `beside`, of the same shape.

    `influence` gives the a_i [..., person]. Without it the mean is taken as known.
    """
    point = canonical(central(fit))
    at_point = terms(point, rough=False)
    centre = mean(at_point)
    if influence is None:
        return np.broadcast_to(centre, beside.shape)
    standard, steps = _directions(fit, point, beside.reshape(len(beside), -1))
    moved = [unflatten(flatten(point) + _STEP * step, Parameters(*map(np.shape, point))) for step in steps]
    means = np.array([mean(terms(parameters, rough=True)).ravel() for parameters in (point, *moved)])
    slopes = (means[1:] - means[0]) / _STEP
    scores = _scores(fit, point, steps, moved)
    own = influence(at_point).reshape(centre.size, -1)
    shared = scores @ own.T
    errors = standard @ (slopes + shared) + _noise(standard, own @ own.T - shared.T @ shared)
    if fit.estimate.tail_scale is not None:
        errors *= fit.estimate.tail_scale[:, None]
    return centre + np.insert(errors, 0, 0.0, axis=0).reshape(beside.shape)


def _directions(fit: Fitted, point: Parameters, beside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """z [draw, direction], and how the parameters move with each [direction, parameter].

    The directions span the coefficients, the persons' variation, and the values `beside`.
    """
    draws = canonical(fit.estimate.draws)
    parts = [(beside[1:], beside[0])]
    for name in ("coef", "person_factor", "spread"):
        parts.append((getattr(draws, name).reshape(fit.n_draws, -1), getattr(point, name).ravel()))
    spanned = np.hstack([centred_draws(fit.estimate, *part) for part in parts])
    spanned = spanned[:, np.ptp(spanned, axis=0) > 1e-9 * np.abs(spanned).max()]
    left, sizes, _ = np.linalg.svd((spanned - spanned.mean(0)) / spanned.std(0), full_matrices=False)
    standard = left[:, sizes > _COLLINEAR * sizes[0]] * np.sqrt(fit.n_draws)
    return standard, standard.T @ centred_draws(fit.estimate, flatten(draws), flatten(point)) / fit.n_draws


def _scores(fit: Fitted, point: Parameters, steps: np.ndarray, moved: list[Parameters]) -> np.ndarray:
    """[direction, person]; zero for those who never answered."""
    if not fit.structure.family.is_normal:
        return steps @ _item_scores(fit).T
    persons = NormalPersons(fit.specification.data(fit.design.rows))
    logliks = np.array([persons.posterior(parameters)[1] for parameters in (point, *moved)])
    return (logliks[1:] - logliks[0]) / _STEP


@once_per_fit
def _item_scores(fit: Fitted) -> np.ndarray:
    """[person, flattened parameter]"""
    persons = Persons(fit.structure, fit.specification.data(fit.design.rows))
    return persons.marginal.scores(canonical(central(fit)), 0)[1]


def _noise(standard: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """[draw, output] with exactly this covariance, a mean of zero, and no correlation with `standard`."""
    n_draws = len(standard)
    n_known = standard.shape[1] + 1
    variances, vectors = np.linalg.eigh(covariance)
    fresh = np.random.default_rng(0).standard_normal((n_draws, len(covariance)))
    basis = np.linalg.qr(np.c_[np.ones(n_draws), standard, fresh])[0][:, n_known:]
    root = (vectors * np.sqrt(variances.clip(0))).T[::-1]  # the largest first, in case the draws are too few for all
    return np.sqrt(n_draws) * basis @ root[: basis.shape[1]]
