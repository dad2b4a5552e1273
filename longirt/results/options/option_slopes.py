"""How each option's odds change with the trait: what rankings, their comparison and option scores are built on."""

import warnings
from typing import NamedTuple

import jax
import numpy as np

from longirt.errors import LongirtError, LongirtWarning
from longirt.model.families.base import Family
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import Predictor, category_log_probs
from longirt.results.core.diagnostics import diagnose
from longirt.results.core.fitted import Fitted
from longirt.runtime import compiled

_MEASURED_COUNT = 10


class Ranked(NamedTuple):
    """The options of one item that somebody chose, best first. Slopes are centred over them."""

    categories: np.ndarray
    labels: list[str]
    counts: np.ndarray
    slopes: np.ndarray  # the value at the maximum, or the posterior mean
    draws: np.ndarray  # [draw, option]
    is_key: np.ndarray

    @property
    def is_measured(self) -> np.ndarray:
        """Options with enough answers to go by, and in any case the two most chosen."""
        return self.counts >= min(_MEASURED_COUNT, np.sort(self.counts)[-2])

    def credits(self) -> np.ndarray:
        """Slopes rescaled to run from 0 to 1 over the well-measured options."""
        measured = self.slopes[self.is_measured]
        return ((self.slopes - measured.min()) / np.ptp(measured)).clip(0, 1)


def ranked_items(fit: Fitted) -> dict[str, Ranked]:
    """Refuses a fit whose items have no options, and warns of one that has not converged."""
    if fit.outcome.responses != "options":
        raise LongirtError("This needs options with no order. Fit with model='nominal' or model='nested-logit'.")
    if not diagnose(fit).converged:
        message = "NOT CONVERGED: do not rely on this ranking. See the fit's diagnostics."
        warnings.warn(message, LongirtWarning, stacklevel=3)
    coding = fit.outcome.item_coding()
    width = max(coding.n_categories)
    draws = trait_slopes(fit, fit.estimate.draws)
    best = draws.mean(0) if fit.estimate.loglik is None else trait_slopes(fit, fit.estimate.point.take(None))[0]
    ranked = {}
    for item, (name, codes) in enumerate(zip(coding.items, fit.design.rows.codes.T, strict=True)):
        counts = np.bincount(codes[codes >= 0], minlength=width)
        chosen = np.flatnonzero(counts)
        order = chosen[np.argsort(-best[item, chosen], kind="stable")]
        ranked[name] = Ranked(
            categories=order,
            labels=[coding.labels[item][category] for category in order],
            counts=counts[order],
            slopes=_centred(best[item, order]),
            draws=_centred(draws[:, item, order]),
            is_key=order == (-1 if coding.key is None else coding.key[item]),
        )
    return ranked


def _centred(slopes: np.ndarray) -> np.ndarray:
    return slopes - slopes.mean(-1, keepdims=True)


def trait_slopes(fit: Fitted, draws: Parameters) -> np.ndarray:
    """[draw, item, category]: how fast each log-probability rises with the trait, up to a constant for each item."""
    specification = fit.specification
    n_categories = max(fit.outcome.item_coding().n_categories)
    average_row = np.zeros((2, specification.scaling.item.shape[1]))
    return np.asarray(_compiled_rise(specification.structure.family, n_categories, draws.item, average_row))


def _rise(family: Family, n_categories: int, items: Array, item_design: Array) -> Array:
    """The log-probability's slope between traits of -1 and 1.

    For the nominal model that is its own slope. It also gives the nested logit's key a place among the distractors.
    """
    ends = Predictor(np.array([-1.0, 1.0]), None, None)
    log_probs = jax.vmap(lambda item: category_log_probs(family, n_categories, item, item_design, ends))(items)
    return (log_probs[..., 1] - log_probs[..., 0]) / 2


_compiled_rise = compiled(_rise, 2)
