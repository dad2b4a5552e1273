"""Ordinal items: logit P(Y > c) = a * trait + offset - tau_c. Binary items make it the 2PL."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from longirt.errors import LongirtError
from longirt.model.families.base import (
    FAR,
    Family,
    Items,
    Narrowed,
    Origin,
    Reported,
    declare_discriminations,
    log_sigmoids,
    padded,
    pick,
    unbounded,
)
from longirt.model.families.starts import guess_discriminations, guess_thresholds
from longirt.model.layout import Prior, Sites, shared
from longirt.model.parameters import Array
from longirt.model.stated import Stated

_SPAN = 8.0  # of an item's categories under the prior, in logits
_BEYOND = FAR * 1e3  # the outer edge of the first and last category
_NO_GAP = 1e-12  # the width of a category that nobody chose


@dataclass(frozen=True)
class Cumulative(Family):
    """An item's row is its discrimination, then its thresholds."""

    def width(self, n_categories: int) -> int:
        return n_categories

    def n_categories(self, width: int) -> int:
        return width

    def declare(self, sites: Sites, items: Items) -> None:
        slopes = declare_discriminations(sites, items, guess_discriminations(items))
        starts = [guess_thresholds(items.counts(item), slope) for item, slope in enumerate(slopes)]
        # Thresholds carry no unit of the trait. A shared scale would drag a rare symptom's towards the others'.
        declare_thresholds(sites, items, starts, "threshold", Prior("Normal", (0.0, 6.0)), _SPAN)
        for item, (slope, thresholds) in items.anchors.items():
            sites.constant.item[item, 1 : 1 + len(thresholds)] = slope * thresholds

    def log_prob(self, response: Array, trait: Array, offset: Array, log_scale: Array | None, item: Array) -> Array:
        return interval_log_prob(response, item[0] * trait + offset, item[1:])

    def expectation(self, slot: Array, trait: Array, offset: Array, log_scale: Array | None, item: Array) -> Array:
        """The product in `interval_log_prob`. Without the logarithm it takes a third of the time."""
        above, below, widths = _distances(slot, item[0] * trait + offset, item[1:])
        return pick(-jnp.expm1(-widths), slot) / ((1 + jnp.exp(-above)) * (1 + jnp.exp(-below)))

    def quantile(self, uniform: Array, trait: Array, offset: Array, log_scale: Array | None, item: Array) -> Array:
        """The number of thresholds that the logistic variable passes."""
        noise = jnp.clip(jnp.log(uniform / (1 - uniform)), -FAR / 2, FAR / 2)
        return sum((cut < item[0] * trait + offset + noise for cut in item[1:]), jnp.zeros((), int))

    def narrowed(self, response: Array, width: int) -> Narrowed | None:
        return own_interval(response, width)

    def report(self, item: Array, origin: Origin) -> Reported:
        shift = item[..., 0] * origin.trait + origin.offset
        return {
            "discrimination": (None, item[..., 0]),
            "threshold": ("cut", unbounded(item[..., 1:]) - shift[..., None]),
        }

    def table(self, stated: Stated, n_items: int) -> tuple[np.ndarray, list[int]]:
        return stated_table(stated.numbers("discrimination", (n_items,), 1.0), stated, "threshold")


def stated_table(first_column: np.ndarray, stated: Stated, name: str) -> tuple[np.ndarray, list[int]]:
    cuts = stated.by_item(name, len(first_column))
    if any((np.diff(row) <= 0).any() for row in cuts):
        raise LongirtError(f"{name}= must rise within each item. For binary items that differ, give one row per item.")
    table = padded(cuts, FAR * np.arange(1, max(map(len, cuts)) + 1))
    return np.column_stack([first_column, table]), [len(row) + 1 for row in cuts]


def interval_log_prob(category: Array, location: Array, cuts: Array, sharpness: Array | None = None) -> Array:
    """ln P(a logistic variable about `location` falls in the category's interval), with no difference of probabilities.

    sigmoid(x) - sigmoid(y) = sigmoid(x) * sigmoid(-y) * (1 - exp(y - x)).
    """
    above, below, widths = _distances(category, location, cuts)
    if sharpness is None:
        return log_sigmoids(above, below) + pick(jnp.log(-jnp.expm1(-widths)), category)
    inside = jnp.log(-jnp.expm1(-sharpness * pick(widths, category))) if len(cuts) > 1 else 0.0
    return log_sigmoids(sharpness * above, sharpness * below) + inside


def _distances(category: Array, location: Array, cuts: Array) -> tuple[Array, Array, Array]:
    """How far `location` lies above the category's lower cut and below its upper one, and every category's width."""
    edges = jnp.pad(cuts, 1, constant_values=(-_BEYOND, _BEYOND))
    widths = jnp.maximum(jnp.diff(edges), _NO_GAP)
    return location - pick(edges[:-1], category), pick(edges[1:], category) - location, widths


def own_interval(category: Array, width: int) -> Narrowed | None:
    """The category as the middle one of three, between its own two cuts."""
    if width <= 3:
        return None
    below = jnp.where(category > 0, category, -1)
    places = jnp.stack([0 * category, below, category + 1], axis=-1)
    beyond = (places == width) * 1.0 - (places < 0)
    return Narrowed(jnp.ones_like(category), 1.0 * (places[..., None] == jnp.arange(width)), beyond * _BEYOND)


def declare_thresholds(
    sites: Sites, items: Items, starts: list[np.ndarray], name: str, prior: Prior, span: float
) -> None:
    """Each item's middle threshold as the site `name`, and positive gaps outwards from it, which keep the order.

    `span` is the prior's typical distance over all of an item's categories.
    """
    n_cuts = items.most_categories - 1
    sites.constant.item[:, 1 : 1 + n_cuts] = FAR * np.arange(1, n_cuts + 1)
    for members in items.threshold_sets():
        counts = np.sum([items.counts(item) for item in members], axis=0)
        possible = np.flatnonzero(items.possible(counts))
        cuts = np.arange(possible[0], possible[-1])
        middle = cuts[np.abs(np.cumsum(counts)[cuts] / counts.sum() - 0.5).argmin()]
        gaps = possible[1:-1, None]  # category c lies between cuts c - 1 and c
        outwards = np.where(gaps > middle, 1.0 * (cuts >= gaps), -1.0 * (cuts < gaps))
        for item in members:
            sites.constant.item[item, 1 : 1 + cuts[0]] = -FAR * np.arange(cuts[0], 0, -1)
            sites.constant.item[item, 1 + cuts] = 0.0
            sites.add(name, starts[item][middle], prior, sites.index.item[item, 1 + cuts], np.ones(len(cuts)))
        start = np.diff(np.mean([starts[item] for item in members], axis=0))[gaps[:, 0] - 1]
        targets = sites.index.item[np.ix_(members, 1 + cuts)]
        basis = np.tile(outwards, len(members))
        gap_prior = shared("SharedExponential", span / len(counts))
        sites.add(f"{name}_gap", start, gap_prior, targets, basis, role="positive")
