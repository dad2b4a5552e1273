"""A 2PL for choosing the key, and a nominal model among the other options (Suh and Bolt 2010)."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from longirt.errors import LongirtError
from longirt.formula.outcome import Responses
from longirt.model.families.base import FAR, Family, Items, Origin, Reported, declare_discriminations, log_softmax_at
from longirt.model.families.nominal import declare_options, penalise_rare, report_options, stated_options
from longirt.model.families.starts import guess_discriminations, guess_options, guess_thresholds
from longirt.model.layout import Prior, Sites
from longirt.model.parameters import Array
from longirt.model.stated import Stated

# An easy item's distractors are compared among a handful of answers, where a firmer penalty costs much likelihood.
_RARE_SLOPE_SD = 15.0


@dataclass(frozen=True)
class NestedLogit(Family):
    """An item's row is the key's discrimination and threshold, the key itself, and then a nominal item's row."""

    responses: ClassVar[Responses] = "options"
    trait_acts_twice: ClassVar[bool] = True

    def width(self, n_categories: int) -> int:
        return 3 + 2 * n_categories

    def n_categories(self, width: int) -> int:
        return (width - 3) // 2

    def declare(self, sites: Sites, items: Items) -> None:
        if items.key is None:
            raise LongirtError(
                "The nested logit needs each item's correct option in key=. Without one, use model='nominal'."
            )
        correct = (items.response == np.array(items.key)).astype(int)
        discriminations = declare_discriminations(sites, items, guess_discriminations(items._replace(response=correct)))
        slopes, intercepts = guess_options(items)
        sites.constant.item[:, 2] = items.key
        for item, key in enumerate(items.key):
            counts = items.counts(item)
            start = guess_thresholds(np.array([counts.sum() - counts[key], counts[key]]), discriminations[item])
            sites.add("threshold", start, Prior("Normal", (0.0, 6.0)), sites.index.item[item, 1])
            others = np.flatnonzero(items.possible(counts) & (np.arange(len(counts)) != key))
            declare_options(sites, items, item, others, 3, slopes, intercepts)
            penalise_rare(sites, items, item, others, 3, _RARE_SLOPE_SD)

    def log_prob(self, response: Array, trait: Array, offset: Array, log_scale: Array | None, item: Array) -> Array:
        is_key = response == item[2]
        logit = item[0] * trait + offset - item[1]
        slopes, intercepts = jnp.split(item[3:], 2)
        among_others = log_softmax_at(response, slopes, intercepts, trait)
        return jax.nn.log_sigmoid(jnp.where(is_key, logit, -logit)) + jnp.where(is_key, 0.0, among_others)

    def report(self, item: Array, origin: Origin) -> Reported:
        threshold = item[..., 1] - item[..., 0] * origin.trait - origin.offset
        key: Reported = {"discrimination": (None, item[..., 0]), "threshold": (None, threshold)}
        return key | report_options(item[..., 3:], origin.trait)

    def table(self, stated: Stated, n_items: int) -> tuple[np.ndarray, list[int]]:
        """The key's own entries in `option_slope` and `option_intercept` are ignored."""
        options, n_categories = stated_options(stated, n_items)
        key = stated.numbers("key", (n_items,)).astype(int)
        if (key < 0).any() or (key >= n_categories).any():
            raise LongirtError("key= must give each item's correct option as a number counted from 0.")
        options[np.arange(n_items), max(n_categories) + key] = -FAR
        own = stated.numbers("discrimination", (n_items,), 1.0), stated.numbers("threshold", (n_items,), 0.0)
        return np.column_stack([*own, key, options]), n_categories
