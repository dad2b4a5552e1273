"""Coordinates for when the trait's unit is far less certain than the rest: many items or visits, and few persons.

The unit rests on how persons vary. With many items, the slopes' common size is the axis of a funnel, whose mass lies
far from its mode. With many visits, each slope times the visit SD is fixed so closely that the posterior is a thin,
curved ridge. One factor on all slopes, which follows their size and the visit SD, straightens both.

With sites, the unit rests on their variance, which few of them leave very uncertain. The factor then shrinks the roots
of the variances too, so that the free values are those of a trait whose unit is the variation within sites.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from longirt.model.build import Model
from longirt.model.parameters import Array

_LONG_SERIES = 20  # visits per person
_FAR_FROM_MODE = 2.0  # posterior SDs of the slopes' size
_LOOSE = 0.25  # the slopes' variance, apart from their size, as a share of their squares
_LEVERAGE = 10.0  # how much more of a change in that size the factor carries than the values themselves
_WEIGHTS = np.geomspace(1e-3, 1.0, 13)  # of the less certain variance


class Stretch(NamedTuple):
    """Free values are multiplied by factor^power. Each array is [free], scaled so that the factor starts at 1."""

    power: Array  # 1 for slopes, -1 for the trait's coefficients
    size: Array  # measures the slopes' size
    whole: Array  # weights on squares: the variance that is the unit
    certain: Array  # and the part of it that the data fix most closely
    leverage: float = _LEVERAGE
    is_shrunk: Array = False  # by the factor's part for those variances

    def _log_ratio(self, free: Array) -> Array:
        return free.__array_namespace__().log((self.whole @ free**2) / (self.certain @ free**2)) / 2

    def log_factor(self, free: Array) -> Array:
        return self.leverage * (self.size @ free - 1) + self._log_ratio(free)

    def log_factor_slopes(self, free: np.ndarray) -> np.ndarray:
        """[free]"""
        shares = self.whole / (self.whole @ free**2) - self.certain / (self.certain @ free**2)
        return self.leverage * self.size + shares * free

    def __call__(self, free: Array) -> tuple[Array, Array]:
        """The stretched values, and the log-Jacobian."""
        xp = free.__array_namespace__()
        logs = self.power * self.log_factor(free) - self.is_shrunk * self._log_ratio(free)
        return free * xp.exp(logs), logs.sum() + xp.log1p(self.leverage * self.size @ free)


def has_long_series(model: Model) -> bool:
    return len(model.rows) >= _LONG_SERIES * len(model.persons)


def stretch_at(model: Model, free: np.ndarray, root: np.ndarray) -> Stretch | None:
    """For a posterior with its mode at `free` and the covariance `root @ root.T`.

    None where it is not needed, and where the family or the user's priors have no slopes on the real line.
    """
    from numpyro.distributions.constraints import real, real_vector

    layout = model.layout
    if layout.coupling is not None:  # each trait has a unit of its own
        return None
    names = np.repeat([site.name for site in layout.sites], [site.size for site in layout.sites])
    slopes = layout.has_role("slope")
    is_real = np.array([getattr(model.priors[name], "support", None) in (real, real_vector) for name in names])
    if len(names) != len(free) or model.specification.structure.effects_on_offset or not is_real[slopes].any():
        return None
    size = slopes * free / (slopes @ free**2)
    across = root[slopes] - np.outer(free[slopes], size @ root)
    if (across**2).sum() > _LOOSE * (slopes @ free**2):  # such slopes have no common direction to stretch along
        return None
    is_coef = np.isin(np.arange(len(free)), layout.source[: layout.shapes.coef[0], 0])
    power = 1.0 * slopes - (is_coef & is_real)
    is_long = has_long_series(model)
    is_visit, is_person, is_site = (names == name for name in ("visit_sd", "person_factor", "group_factor"))

    def normalised(weight: np.ndarray) -> np.ndarray:
        return weight / (weight @ free**2)

    def most_certain(whole: np.ndarray, weights: list[np.ndarray]) -> tuple[np.ndarray, float]:
        """The weighted variance that explains most of the slopes' size, and the SD that it leaves."""
        candidates = [normalised(weight * whole) for weight in weights]
        left = np.linalg.norm(np.array([size - free * (whole - certain) for certain in candidates]) @ root, axis=1)
        return candidates[left.argmin()], left.min()

    is_root = is_visit | is_person | is_site | (names == "period_sd")
    if layout.unit_variance and is_site.any() and is_real[is_root].all() and "person_sd" not in names:
        whole = normalised(1.0 * is_root)
        is_loose = is_person if is_long else is_visit  # weak items say little of the visit's variance
        weights = [by_site**is_site * within**is_loose for by_site, within in product(_WEIGHTS, _WEIGHTS)]
        certain, left = most_certain(whole, weights)
        is_needed = is_long or slopes.sum() * left >= _FAR_FROM_MODE
        return Stretch(power, size, whole, certain, _LEVERAGE * is_needed, is_root)
    if not is_long and slopes.sum() * np.linalg.norm(size @ root) < _FAR_FROM_MODE:
        return None
    if not (layout.unit_variance and is_visit.any() and is_person.any()):
        return Stretch(power, size, normalised(slopes), normalised(slopes))
    whole = normalised(layout.has_role("root"))
    return Stretch(power, size, whole, most_certain(whole, [weight**~is_visit for weight in _WEIGHTS])[0])
