"""Options with no order: P(c) is proportional to exp(a_c * (trait + offset) + d_c) (Bock 1972)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.linalg import helmert

from longirt.errors import LongirtError
from longirt.formula.outcome import Responses
from longirt.model.families.base import FAR, Family, Items, Origin, Reported, log_softmax_at, padded
from longirt.model.families.partial_credit import PartialCredit
from longirt.model.families.starts import guess_options
from longirt.model.layout import Prior, Role, Sites, shared
from longirt.model.parameters import Array
from longirt.model.stated import Stated

_RARE_COUNT = 5
_RARE_SLOPE_SD = 2.0


@dataclass(frozen=True)
class Nominal(Family):
    """An item's row is its options' slopes, then their intercepts. Both are centred within the item."""

    responses: ClassVar[Responses] = "options"

    def width(self, n_categories: int) -> int:
        return 2 * n_categories

    def n_categories(self, width: int) -> int:
        return width // 2

    def declare(self, sites: Sites, items: Items) -> None:
        slopes, intercepts = guess_options(items)
        if not self.points_up(slopes, items):
            slopes = -slopes
        for item in range(len(items.n_categories)):
            options = np.flatnonzero(items.possible(items.counts(item)))
            declare_options(sites, items, item, options, 0, slopes, intercepts)
            penalise_rare(sites, items, item, options, 0, _RARE_SLOPE_SD)

    def log_prob(self, response: Array, trait: Array, offset: Array, log_scale: Array | None, item: Array) -> Array:
        return log_softmax_at(response, item[: len(item) // 2], item[len(item) // 2 :], trait + offset)

    def offset_per_trait(self, item: Array) -> Array:
        return 1 + 0 * item[..., 0]

    def contains(self, other: Family) -> bool:
        return other in (self, PartialCredit())

    def points_up(self, item: np.ndarray, items: Items) -> bool:
        """Towards the key. Without one, towards the end at which one option stands apart: slopes skew upwards.

        Popularity only breaks a tie, since on a hard test the popular option is a misconception.
        """
        skew = popularity = towards_key = 0.0
        for number, row in enumerate(item):
            counts = items.counts(number)
            slopes = row[: len(counts)]
            common = counts >= _RARE_COUNT
            skew += _skewness(slopes[common]) if common.sum() > 2 else 0.0
            # How much higher in the trait each option's choosers are than everyone, times their number.
            pull = counts * (slopes - np.average(slopes, weights=counts))
            popularity += pull[counts.argmax()]
            towards_key += 0.0 if items.key is None else pull[items.key[number]]
        return bool((towards_key or skew or popularity) >= 0)

    def report(self, item: Array, origin: Origin) -> Reported:
        return report_options(item, origin.trait + origin.offset)

    def table(self, stated: Stated, n_items: int) -> tuple[np.ndarray, list[int]]:
        return stated_options(stated, n_items)


def _skewness(values: np.ndarray) -> float:
    spread = values - values.mean()
    return float((spread**3).mean() / max((spread**2).mean() ** 1.5, 1e-300))


def declare_options(
    sites: Sites, items: Items, item: int, options: np.ndarray, first: int, slopes: np.ndarray, intercepts: np.ndarray
) -> None:
    """Centred slopes and intercepts for `options`, in the table's columns from `first`. No option is a reference."""
    width = max(items.n_categories)
    contrasts = helmert(len(options)) if len(options) else np.zeros((0, 0))
    sites.constant.item[item, first + width : first + 2 * width] = -FAR
    sites.constant.item[item, first + width + options] = 0.0
    parts: list[tuple[str, np.ndarray, Prior, int, Role]] = [
        ("option_slope", slopes, shared("SphericalT", 0.5), first, "slope"),
        ("option_intercept", intercepts, Prior("Normal", (0.0, 4.0)), first + width, "free"),
    ]
    for name, start, prior, column, role in parts:
        targets = sites.index.item[item, column + options]
        sites.add(name, contrasts @ start[item, options], prior, targets, contrasts, role=role)


def penalise_rare(sites: Sites, items: Items, item: int, options: np.ndarray, first: int, spread: float) -> None:
    """An option that only the few lowest or highest persons chose has no finite maximum-likelihood slope."""
    if not items.bayesian and len(options) > 1:
        rare = options[items.counts(item)[options] < _RARE_COUNT]
        sites.penalty[sites.index.item[item, first + rare]] = 1 / spread


def report_options(columns: Array, origin: Array) -> Reported:
    """An option with probability zero has no slope."""
    xp = columns.__array_namespace__()
    slopes, intercepts = xp.split(columns, 2, axis=-1)
    absent = intercepts < -FAR / 2
    return {
        "option_slope": ("option", xp.where(absent, np.nan, slopes)),
        "option_intercept": ("option", xp.where(absent, np.nan, intercepts + slopes * origin[..., None])),
    }


def stated_options(stated: Stated, n_items: int) -> tuple[np.ndarray, list[int]]:
    slopes = stated.by_item("option_slope", n_items)
    intercepts = stated.by_item("option_intercept", n_items, [0 * row for row in slopes])
    if list(map(len, slopes)) != list(map(len, intercepts)):
        raise LongirtError("option_slope= and option_intercept= must have one value for each option of each item.")
    return np.hstack([padded(slopes, 0.0), padded(intercepts, -FAR)]), list(map(len, slopes))
