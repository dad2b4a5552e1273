"""A posterior as its first three moments, and the quantiles and probabilities that follow from them.

They are those of the gamma distribution with these moments, in Wilson and Hilferty's (1931) form: for a standardised
value z with the skew g, 6 / g ((1 + g z / 2)^(1/3) - 1) + g / 6 is standard normal. That is smooth and has a closed
inverse. Two quantities have a known shape that it would miss, and get `lognormal_quantile` and `SkewNormal`.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, owens_t

from longirt.model.parameters import Array


class Moments(NamedTuple):
    mean: Array
    variance: Array
    third: Array  # central

    @property
    def skew(self) -> np.ndarray:
        return np.clip(self.third / np.maximum(self.variance, 1e-200) ** 1.5, -1.5, 1.5)

    def quantile(self, probability: float) -> np.ndarray:
        """Allowing for skew, which matters at a scale's floor and ceiling."""
        centred = ndtri(probability) - self.skew / 6
        root = 1 + self.skew * centred / 6
        return self.mean + np.sqrt(self.variance) * centred * (root**2 + root + 1) / 3

    def chance_below(self, value: float) -> np.ndarray:
        return skewed_cdf((value - self.mean) / np.sqrt(self.variance).clip(1e-50), self.skew)


def skewed_cdf(z: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """The chance that a variable with mean 0, variance 1 and this skew lies below `z`."""
    root = np.cbrt(1 + skew * z / 2)
    return ndtr(3 * z / (root**2 + root + 1) + skew / 6)  # the formula above, without dividing by the skew


def lognormal_quantile(moments: Moments, probability: float) -> np.ndarray:
    """Of the shifted lognormal with these moments, which is exact for a count's mean under a normal trait."""
    skew = moments.third / np.maximum(moments.variance, 1e-200) ** 1.5
    variation = 2 * np.sinh(np.arcsinh(np.abs(skew).clip(1e-6) / 2) / 3)  # solves skew = v^3 + 3 v
    sd = np.sqrt(np.log1p(variation**2))
    sign = np.copysign(1.0, skew)
    standard = sign * np.expm1(sd * sign * ndtri(probability) - sd**2 / 2) / variation
    return moments.mean + np.sqrt(moments.variance) * standard


class SkewNormal(NamedTuple):
    """For ln epsilon, which responses mostly bound on one side: a normal prior cut off softly has just this shape.

    Unlike a gamma variable's, its exponential always has a mean.
    """

    location: np.ndarray
    width: np.ndarray
    delta: np.ndarray

    @classmethod
    def matching(cls, moments: Moments) -> SkewNormal:
        sd = np.sqrt(moments.variance).clip(1e-6)
        shift = np.cbrt(np.clip(moments.third / sd**3, -0.99, 0.99) * 2 / (4 - np.pi))  # of the mean, in SDs
        stretch = np.hypot(1, shift)
        return cls(moments.mean - shift * sd, stretch * sd, shift / stretch * np.sqrt(np.pi / 2))

    def chance_above(self, cut: float) -> np.ndarray:
        z = (cut - self.location) / self.width
        return np.clip(ndtr(-z) + 2 * owens_t(z, self.delta / np.sqrt(1 - self.delta**2)), 0, 1)

    def mean_exp(self) -> np.ndarray:
        return 2 * np.exp(self.location + self.width**2 / 2) * ndtr(self.delta * self.width)


def weighted_moments(values: Array, weight: Array, axis: int | tuple[int, ...]) -> Moments:
    mean = (weight * values).sum(axis, keepdims=True)
    spread = values - mean
    return Moments(mean.squeeze(axis), (weight * spread**2).sum(axis).clip(0), (weight * spread**3).sum(axis))


def mixture(parts: list[Moments]) -> Moments:
    """The moments of an equal mixture, such as over draws of the parameters."""
    mean, variance, third = (np.array(field) for field in zip(*parts, strict=True))
    spread = mean - mean.mean(0)
    return Moments(mean.mean(0), (variance + spread**2).mean(0), (third + 3 * variance * spread + spread**3).mean(0))
