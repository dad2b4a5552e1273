"""From draws of any quantity to its estimate, standard error and 95% interval, for every method."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from longirt.engines.estimate import Estimate

COLUMNS = ["estimate", "se", "lower", "upper"]


class Interval(NamedTuple):
    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    df: np.ndarray  # of the t distribution behind a symmetric interval; infinite for a posterior
    scale: np.ndarray  # of that distribution: `se`, widened after maximum likelihood

    def columns(self) -> dict[str, np.ndarray]:
        return {name: np.ravel(getattr(self, name)) for name in COLUMNS}


def interval(estimate: Estimate, values: np.ndarray, at_point: np.ndarray, *, bounded: bool = False) -> Interval:
    """`values` [draw, ...] are for all of the estimate's draws, and `at_point` [...] for its maximum.

    A posterior gives its mean, SD and quantiles. Maximum likelihood gives the value at the maximum and a t interval,
    or quantiles of its draws if `bounded`.
    """
    with np.errstate(invalid="ignore"):  # thresholds of unused categories are infinite
        if estimate.tail_scale is None:
            lower, upper = np.quantile(values, [0.025, 0.975], axis=0)
            se = values.std(0, ddof=1)
            return Interval(values.mean(0), se, lower, upper, np.full(values.shape[1:], np.inf), se)
        spread = normal_deviations(estimate, values, at_point)
        se, df = np.sqrt((spread**2).mean(0)), degrees_of_freedom(estimate, spread)
        scale = se * estimate.widening
        if bounded:
            lower, upper = np.quantile(values, [0.025, 0.975], axis=0)
            return Interval(at_point, se, np.minimum(lower, at_point), np.maximum(upper, at_point), df, scale)
        half_width = stdtrit(df, 0.975) * scale
        return Interval(at_point, se, at_point - half_width, at_point + half_width, df, scale)


def normal_deviations(estimate: Estimate, values: np.ndarray, at_point: np.ndarray) -> np.ndarray:
    """Draws about their centre with the t tails taken out, so that their mean square is the covariance."""
    if estimate.tail_scale is None:
        return values - values.mean(0)
    return (values - at_point) / estimate.tail_scale.reshape(-1, *[1] * (values.ndim - 1))


def degrees_of_freedom(estimate: Estimate, deviations: np.ndarray) -> np.ndarray:
    """Satterthwaite's for a linear function of a score model's coefficients, and otherwise those between persons."""
    df = np.full(deviations.shape[1:], estimate.degrees_of_freedom)
    if estimate.satterthwaite is None or not estimate.point.coef.size:
        return df
    covariance, slopes = estimate.satterthwaite
    coef = normal_deviations(estimate, estimate.draws.coef, estimate.point.coef)
    flat = np.nan_to_num(deviations.reshape(len(deviations), -1))
    weights = np.linalg.lstsq(coef, flat)[0]
    variance = (weights * (covariance @ weights)).sum(0)
    noise = ((weights * (slopes @ weights)).sum(1) ** 2).sum(0)
    is_linear = (((flat - coef @ weights) ** 2).mean(0) < 1e-6 * variance) & (noise > 0)
    found = np.divide(2 * (variance / estimate.widening) ** 2, noise, out=df.ravel().copy(), where=is_linear)
    return np.maximum(found, 1.0).reshape(df.shape)


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values along the last axis."""
    order = np.argsort(p, axis=-1)
    stepped = np.maximum.accumulate(np.sort(p, axis=-1) * np.arange(p.shape[-1], 0, -1), axis=-1)
    return np.take_along_axis(stepped, np.argsort(order, axis=-1), axis=-1).clip(max=1)
