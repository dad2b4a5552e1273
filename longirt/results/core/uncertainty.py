"""From draws of any quantity to its estimate, standard error and interval, for every method."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from longirt.arguments import require_number
from longirt.engines.estimate import Estimate
from longirt.errors import LongirtError

COLUMNS = ["estimate", "se", "lower", "upper"]
CONFIDENCE = 0.95

_HALF_TRUSTED = 100  # persons


class Interval(NamedTuple):
    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    df: np.ndarray  # of the t distribution behind a symmetric interval; infinite for a posterior
    scale: np.ndarray  # of that distribution: `se`, widened after maximum likelihood

    def columns(self) -> dict[str, np.ndarray]:
        return {name: np.ravel(getattr(self, name)) for name in COLUMNS}


def tails(confidence: float) -> tuple[float, float]:
    """The probabilities below an interval's two limits."""
    require_number("confidence", confidence)
    if not 0 < confidence < 1:
        raise LongirtError(f"confidence={confidence} must be a fraction between 0 and 1, such as 0.9 for 90%.")
    return (1 - confidence) / 2, (1 + confidence) / 2


def interval(
    estimate: Estimate,
    values: np.ndarray,
    at_point: np.ndarray,
    *,
    bounded: bool = False,
    confidence: float = CONFIDENCE,
) -> Interval:
    """`values` [draw, ...] are for all of the estimate's draws, and `at_point` [...] for its maximum.

    A posterior gives its mean, SD and quantiles. Maximum likelihood gives the value at the maximum and a t interval,
    or quantiles of its draws if `bounded`.
    """
    with np.errstate(invalid="ignore"):  # thresholds of unused categories are infinite
        deviations = centred_draws(estimate, values, at_point)
        ratio = _clustered_ratio(estimate, deviations)
        if estimate.tail_scale is None:
            centre = values.mean(0)
            se = scale = ratio * values.std(0, ddof=1)
            df = np.full(values.shape[1:], np.inf)
        else:
            centre = at_point
            se = ratio * np.sqrt((deviations**2).mean(0))
            scale = se * estimate.widening
            df = degrees_of_freedom(estimate, deviations)
            df = np.where(ratio > 1, np.minimum(df, estimate.degrees_of_freedom), df)
            if not bounded:
                half_width = stdtrit(df, tails(confidence)[1]) * scale
                return Interval(centre, se, centre - half_width, centre + half_width, df, scale)
        lower, upper = np.quantile(values, tails(confidence), axis=0)
        if estimate.clustering is not None:
            lower, upper = (_stretched(limit, centre, ratio, values, bounded) for limit in (lower, upper))
        if estimate.tail_scale is not None:
            lower = np.minimum(lower, centre)
            upper = np.maximum(upper, centre)
        return Interval(centre, se, lower, upper, df, scale)


def one_sided_p(
    estimate: Estimate, values: np.ndarray, found: Interval, null: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """For the claims that a quantity is below `null`, and above it: the tail at which `found` would just reach it."""
    with np.errstate(invalid="ignore", divide="ignore"):
        statistic = (found.estimate - null) / found.scale
        less = stdtr(found.df, statistic)
        greater = stdtr(found.df, -statistic)
        if estimate.tail_scale is not None:
            return less, greater
        # The interval's quantiles were stretched by the clustered ratio, so the null is moved in by as much.
        below = _share_below(values, found.estimate - statistic * values.std(0, ddof=1))
    least = 0.5 / len(values)  # draws cannot tell smaller tails apart, so there the normal tail takes over
    return np.maximum(1 - below, np.minimum(less, least)), np.maximum(below, np.minimum(greater, least))


def _share_below(values: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The inverse of `np.quantile` along the first axis."""
    place = (values < point).sum(0).clip(1, len(values) - 1)
    before, after = np.take_along_axis(np.sort(values, axis=0), np.stack([place - 1, place]), axis=0)
    return ((place - 1 + (point - before) / (after - before)) / (len(values) - 1)).clip(0, 1)


def normal_deviations(estimate: Estimate, values: np.ndarray, at_point: np.ndarray) -> np.ndarray:
    """Draws about their centre whose mean square is the covariance."""
    deviations = centred_draws(estimate, values, at_point)
    return deviations * _clustered_ratio(estimate, deviations)


def centred_draws(estimate: Estimate, values: np.ndarray, at_point: np.ndarray) -> np.ndarray:
    """Draws about their centre, with the t tails taken out."""
    if estimate.tail_scale is None:
        return values - values.mean(0)
    return (values - at_point) / estimate.tail_scale.reshape(-1, *[1] * (values.ndim - 1))


def _clustered_ratio(estimate: Estimate, deviations: np.ndarray) -> np.ndarray:
    """Each quantity's standard error clustered by person over the model's, by the delta method; 1 without `clustering`.

    With few persons a sandwich errs on the small side, so one below the model's counts only as they grow many.
    """
    if estimate.clustering is None:
        return np.ones(deviations.shape[1:])
    flat = np.nan_to_num(deviations.reshape(len(deviations), -1), posinf=0.0, neginf=0.0)
    squares = (estimate.to_slopes @ flat) ** 2 + 1e-300
    ratio = np.sqrt(estimate.clustering.variance @ squares / squares.sum(0)) / estimate.widening
    trust = estimate.clustering.n_persons / (estimate.clustering.n_persons + _HALF_TRUSTED)
    return np.maximum(ratio, 1 + trust * (ratio - 1)).reshape(deviations.shape[1:])


def _stretched(
    limit: np.ndarray, centre: np.ndarray, ratio: np.ndarray, values: np.ndarray, bounded: bool
) -> np.ndarray:
    """A limit moved away from the centre, but a `bounded` one not past a 0 or a 1 that no draw passes."""
    limit = centre + ratio * (limit - centre)
    if not bounded:
        return limit
    return limit.clip(np.where(values.min(0) >= 0, 0, -np.inf), np.where(values.max(0) <= 1, 1, np.inf))


def degrees_of_freedom(estimate: Estimate, deviations: np.ndarray) -> np.ndarray:
    """Satterthwaite's for a linear function of a score model's coefficients, and otherwise those between persons.

    With clusters or with an item model's sites, they are Satterthwaite's for the part that the coefficients explain.
    """
    df = np.full(deviations.shape[1:], estimate.degrees_of_freedom)
    if estimate.satterthwaite is None or not estimate.point.coef.size:
        return df
    covariance, slopes = estimate.satterthwaite
    coef = normal_deviations(estimate, estimate.draws.coef, estimate.point.coef)
    flat = np.nan_to_num(deviations.reshape(len(deviations), -1))
    weights = np.linalg.lstsq(coef, flat)[0]
    variance = (weights * (covariance @ weights)).sum(0)
    noise = ((weights * (slopes @ weights)).sum(1) ** 2).sum(0)
    is_of_items = bool(estimate.integration_error)
    if estimate.robust or is_of_items:
        explained = ((coef @ weights) ** 2).sum(0) / (flat**2).sum(0).clip(1e-300)
        inverse = explained * noise / (2 * variance**2).clip(1e-300)
        inverse += (1 - explained * estimate.robust) / estimate.degrees_of_freedom
        return np.maximum(1 / inverse.clip(1e-9), 1.0).reshape(df.shape)
    is_linear = (((flat - coef @ weights) ** 2).mean(0) < 1e-6 * variance) & (noise > 0)
    found = np.divide(2 * (variance / estimate.widening) ** 2, noise, out=df.ravel().copy(), where=is_linear)
    return np.maximum(found, 1.0).reshape(df.shape)


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values along the last axis."""
    order = np.argsort(p, axis=-1)
    stepped = np.maximum.accumulate(np.sort(p, axis=-1) * np.arange(p.shape[-1], 0, -1), axis=-1)
    return np.take_along_axis(stepped, np.argsort(order, axis=-1), axis=-1).clip(max=1)
