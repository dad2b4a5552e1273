"""Each item's intercept, trend and discrimination, beside the one trend of the mean score."""

import numpy as np
import pandas as pd

from longirt.data.numbers import CONTINUOUS, COUNT
from longirt.errors import LongirtError
from longirt.model.parameters import Parameters
from longirt.results.core.entries import entries
from longirt.results.core.fitted import Fitted
from longirt.results.scores.score_models import mixed_model

_UNITS = {"": "logits", CONTINUOUS: "points", COUNT: "ln(mean)"}


def item_trends(fit: Fitted) -> pd.DataFrame:
    """The table of Liu, Hedeker and Mermelstein (2013): a row for each item, and a last one for the mean score.

    Each term and the discrimination have a column, and one ending in `_se`. Items are in logits. The mean score is in
    points, from a mixed model with the same formula. The Liu-Hedeker model, `item_effects` and `heterogeneity` give
    items trends of their own; otherwise an item's trend is its discrimination times the trait's.
    """
    if "discrimination" not in fit.posterior:
        raise LongirtError("This model has no single discrimination for each item. Use summary() for its parameters.")
    if fit.recipe.slope_terms:
        raise LongirtError("With discrimination_effects= an item's logit has no one trend. Use contrast(of='items').")
    terms = list(dict.fromkeys([*fit.recipe.fixed_names, *fit.recipe.item_terms]))
    found = fit.interval(lambda draws: _logit_terms(fit, draws, terms))
    labels = {"index": list(fit.recipe.items), "columns": [*terms, "discrimination"]}
    estimate = pd.DataFrame(found.estimate, **labels)
    se = pd.DataFrame(found.se, **labels)
    if fit.structure.effects_on_offset:  # `summary` widens these where persons have habits on items
        own = entries(fit).query("name == 'item_coef'")
        se.update(own["se"].set_axis(pd.MultiIndex.from_tuples(own["key"])).unstack())
    mean = entries(mixed_model(fit, "mean")).query("name == 'coef'")
    mean.index = pd.Index([term for (term,) in mean["key"]])
    estimate.loc["mean score"] = mean["estimate"]
    se.loc["mean score"] = mean["se"]
    columns = {f"{name}{end}": part[name] for name in estimate for end, part in (("", estimate), ("_se", se))}
    units = [_UNITS[kind] for kind in fit.outcome.item_coding().types or [""] * len(fit.recipe.items)]
    return pd.DataFrame(columns).assign(unit=[*units, "points"]).rename_axis("item")


def _logit_terms(fit: Fitted, draws: Parameters, terms: list[str]) -> np.ndarray:
    """[draw, item, term and then the discrimination]. The intercept is that of the item's first threshold."""
    quantities = fit.quantities(draws)
    slope = quantities["discrimination"].values[..., None]
    table = np.zeros((*slope.shape[:2], len(terms)))
    if "item_coef" in quantities:
        values, labels = quantities["item_coef"]
        own = np.nan_to_num(values) * fit.structure.family.logits_per_offset(slope)
        table[..., [terms.index(term) for term in labels["item_term"]]] = own
    if "item_deviation" in quantities:
        values, labels = quantities["item_deviation"]
        own = values * fit.structure.family.logits_per_offset(slope)
        table[..., [terms.index(term) for term in labels["deviation_term"]]] += own
    if not fit.structure.effects_on_offset:
        if "threshold" in quantities:
            cuts = quantities["threshold"].values.reshape(*slope.shape[:2], -1)
            table[..., :1] = -np.take_along_axis(cuts, np.isfinite(cuts).argmax(-1)[..., None], axis=-1)
        if "item_intercept" in quantities:
            is_number = fit.outcome.item_coding().is_number
            table[:, is_number, 0] = quantities["item_intercept"].values[:, is_number]
        if "coef" in quantities:
            values, labels = quantities["coef"]
            table[..., [terms.index(term) for term in labels["term"]]] += slope * values[:, None]
    return np.concatenate([table, slope], axis=-1)
