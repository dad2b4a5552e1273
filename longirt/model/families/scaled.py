"""Ordinal items whose noise is part the item's and part the person's: the individual random effects model.

logit P(Y > c) = 1.7 * (trait + offset - b_c) / sqrt(epsilon^2 + sigma^2). Without epsilon it is the 2PL.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from longirt.model.families.base import Family, Items, Narrowed, Origin, Reported, unbounded
from longirt.model.families.cumulative import declare_thresholds, interval_log_prob, own_interval, stated_table
from longirt.model.families.starts import LOGISTIC_SD, guess_discriminations, guess_thresholds
from longirt.model.layout import Prior, Sites, shared
from longirt.model.parameters import Array
from longirt.model.stated import Stated
from longirt.runtime import inverse_sqrt

_SPAN = 5.0  # of an item's categories under the prior, in SDs of the trait


@dataclass(frozen=True)
class Scaled(Family):
    """An item's row is sigma, then its difficulties."""

    def width(self, n_categories: int) -> int:
        return n_categories

    def n_categories(self, width: int) -> int:
        return width

    def declare(self, sites: Sites, items: Items) -> None:
        slopes = np.abs(guess_discriminations(items)).clip(0.3)
        starts = [guess_thresholds(items.counts(item), slope) / slope for item, slope in enumerate(slopes)]
        scale_prior, difficulty_prior = _priors(sites, items)
        role = items.root_role  # beside epsilon, the likelihood may well peak at sigma = 0
        start = LOGISTIC_SD / slopes * (0.7 if items.has_scale else 1.0)
        column = sites.index.item[:, 0]
        if items.discrimination == "equal":
            sites.add("item_scale", np.median(start), scale_prior, column, np.ones(len(column)), role=role)
        else:
            sites.add("item_scale", start, scale_prior, column, role=role)
        declare_thresholds(sites, items, starts, "difficulty", difficulty_prior, _SPAN)

    def log_prob(self, response: Array, trait: Array, offset: Array, log_scale: Array | None, item: Array) -> Array:
        variance = item[0] ** 2 + (0.0 if log_scale is None else jnp.exp(2 * log_scale))
        return interval_log_prob(response, trait + offset, item[1:], LOGISTIC_SD * inverse_sqrt(variance))

    def offset_per_trait(self, item: Array) -> Array:
        return 1 + 0 * item[..., 0]

    def logits_per_offset(self, discrimination: Array) -> Array:
        return discrimination

    def points_up(self, item: np.ndarray, items: Items) -> bool:
        return True

    def narrowed(self, response: Array, width: int) -> Narrowed | None:
        return own_interval(response, width)

    def report(self, item: Array, origin: Origin) -> Reported:
        """Discriminations and thresholds are the typical person's, and mean what they mean in the graded model."""
        xp = item.__array_namespace__()
        sigma = abs(item[..., 0])
        slope = LOGISTIC_SD / (sigma if origin.log_scale is None else xp.hypot(sigma, xp.exp(origin.log_scale)))
        difficulty = unbounded(item[..., 1:]) - (origin.trait + origin.offset)[..., None]
        return {
            "discrimination": (None, slope),
            "threshold": ("cut", slope[..., None] * difficulty),
            "item_scale": (None, sigma),
            "difficulty": ("cut", difficulty),
        }

    def table(self, stated: Stated, n_items: int) -> tuple[np.ndarray, list[int]]:
        return stated_table(stated.numbers("item_scale", (n_items,), 1.0), stated, "difficulty")


def _priors(sites: Sites, items: Items) -> tuple[Prior, Prior]:
    """For sigma and the middle difficulty. The sites that the paper's priors share are added first."""
    if not (items.paper_priors and items.bayesian):
        return shared("LogSphericalT", 0.7, 1.0), shared("SphericalT", 1.0, 3.0)
    sites.add("difficulty_mean", 0.0, Prior("Cauchy", (0.0, 5.0)))
    sites.add("difficulty_sd", 1.0, Prior("HalfCauchy", (5.0,)), role="positive")
    difficulty_prior = Prior("Normal", ("difficulty_mean", "difficulty_sd"))
    if items.has_scale or items.discrimination != "free":
        return Prior("LogNormal", (0.0, 1.0)), difficulty_prior
    sites.add("item_scale_sd", 1.0, Prior("HalfCauchy", (5.0,)), role="positive")  # the 2PL, whose ln a is -ln sigma
    return Prior("LogNormal", (0.0, "item_scale_sd")), difficulty_prior
