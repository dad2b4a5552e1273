"""Contrasts for each subscale and for their total, from one set of draws."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.scores import origins_and_unit
from longirt.errors import LongirtError
from longirt.formula.language.items import TOTAL
from longirt.formula.language.text import split
from longirt.model.subscales.build import joint_model
from longirt.results.core.fitted import Fitted
from longirt.results.core.refit import fit_model
from longirt.results.core.uncertainty import CONFIDENCE, holm
from longirt.results.core.unconverged import failure
from longirt.results.population.contrast import Compared, compared_in_draws
from longirt.results.population.differences import differences, from_reference, interaction_p, joint_p
from longirt.results.population.leavers import is_at_random
from longirt.results.subscales.each import fitted_alone
from longirt.results.subscales.tables import together

_CUT_OFFS = ("at_least", "at_most", "fall", "fall_points", "rise_points")
_OPPOSED = -0.3  # a correlation between two traits


def contrast(
    fit: Fitted, variable: str, at: Mapping[str, Any] | None = None, *, between_traits: bool = False, **options: Any
) -> pd.DataFrame:
    """As for one trait, with a row for each `trait`, and for mean scores in points one more for their "total".

    Args:
        variable, at, **options: As in `Fit.contrast`. A cut-off applies to each subscale. With `leavers`, each is
            fitted alone.
        between_traits: Add a row for each two traits, such as "depression - anxiety": how much more the first moved.
            Unless the subscales have one range, ask for it with `of="trait"` or after `score="percent"`.

    Returns:
        Also `p_adjusted`, which is Holm's over the traits and levels, and `p_joint`, which tests that no trait differs.
    """
    is_alone = not is_at_random(options.get("leavers"))
    parts = {name: fitted_alone(fit, name) if is_alone else part for name, part in fit.subscales.items()}
    found = {name: compared_in_draws(part, variable, at, **options) for name, part in parts.items()}
    is_share = any(options.get(name) is not None for name in _CUT_OFFS)
    of = options.get("of", "total")
    if is_alone or is_share or of == "items":
        if between_traits:
            raise LongirtError("between_traits= compares the traits' means. Drop it, or leavers=, of= and any cut-off.")
        return _adjusted(together({name: own.table for name, own in found.items()}), of != "items" and len(found))
    if any(own.fit is not parts[name] for name, own in found.items()):
        fit, found = _from_one_refit(fit, found, variable, at, options)
    first = next(iter(found.values()))
    labels = first.table.loc[:, :"reference"]  # type: ignore[misc]
    if not all(own.table.loc[:, :"reference"].equals(labels) for own in found.values()):  # type: ignore[misc]
        raise LongirtError("The subscales were answered at different visits or levels. Choose common ones in at=.")
    lacking = np.logical_or.reduce([own.lacking for own in found.values()])

    def combined(weights: Mapping[str, float], margin: float | None = None) -> pd.DataFrame:
        means = np.asarray(sum(weight * found[name].means for name, weight in weights.items()))
        table = labels.assign(
            **differences(fit.estimate, means, lacking, options.get("confidence", CONFIDENCE), margin)
        )
        return table.assign(p_interaction=interaction_p(fit.estimate, means, lacking)) if first.by else table

    tables = {name: own.table for name, own in found.items()}
    if of == "total" and (weights := _in_the_total(fit)):
        tables[TOTAL] = combined(weights, options.get("margin"))
        if note := _opposed(fit):
            tables[TOTAL]["note"] = note
    for one, other in combinations(found, 2) if between_traits else ():
        tables[f"{one} - {other}"] = combined({one: 1.0, other: -1.0})
    table = _adjusted(together(tables), len(found))
    together_p = joint_p(fit.estimate, np.concatenate([from_reference(own.means) for own in found.values()], axis=-1))
    by_row = np.broadcast_to(np.where(lacking.any(-1), np.nan, together_p)[..., None], first.means[0, ..., 1:].shape)
    table = table.drop(columns="p_joint", errors="ignore")
    table.insert(list(table).index("p_adjusted") + 1, "p_joint", np.tile(by_row.ravel(), len(tables)))
    if message := failure(fit):
        table["warning"] = message
    return table


def any_contrast(fit: Fitted, variable: str, at: Mapping[str, Any] | None = None, **options: Any) -> pd.DataFrame:
    """For a fit of one trait or of several."""
    return (
        contrast(fit, variable, at, **options)
        if fit.subscales
        else compared_in_draws(fit, variable, at, **options).table
    )


def _adjusted(table: pd.DataFrame, n_traits: int) -> pd.DataFrame:
    """The first `n_traits` are one family of tests at each setting. Any later row is a question of its own."""
    table = table.reset_index(drop=True)
    if not n_traits:
        return table
    settings = list(table)[1 : list(table).index("level")]
    own = table[table["trait"].isin(table["trait"].unique()[:n_traits])].dropna(subset="p")
    families = own["p"].groupby([own[name] for name in settings] or np.zeros(len(own)), observed=True)
    adjusted = families.transform(lambda p: holm(p.to_numpy()))
    adjusted = adjusted.reindex(table.index).fillna(table.pop("p_adjusted") if "p_adjusted" in table else table["p"])
    table.insert(list(table).index("p") + 1, "p_adjusted", adjusted)
    return table


def _from_one_refit(
    fit: Fitted, found: dict[str, Compared], variable: str, at: Any, options: dict[str, Any]
) -> tuple[Fitted, dict[str, Compared]]:
    """Each trait alone showed what terms the contrast needs. Their total needs those in one fit."""
    first = next(iter(found.values()))
    formula = f"{split(fit.recipe.formula, '~')[0]} ~ {split(first.fit.recipe.formula, '~')[2]}"
    designs = {name: (own.fit.design, own.fit.options) for name, own in found.items()}
    model = joint_model(formula, fit.options, designs, bayesian=fit.method == "nuts")
    fit = fit_model(model, fit.method, robust=fit.estimate.robust)
    again = {}
    options = {**options, "by": first.by}
    for name, part in fit.subscales.items():
        own = compared_in_draws(part, variable, at, **options)
        again[name] = own._replace(table=own.table.assign(note=found[name].table["note"]))
    return fit, again


def _in_the_total(fit: Fitted) -> dict[str, float]:
    """Each subscale's weight in the score of all items by the same rule; nothing if their rules differ."""
    if len({part.recipe.score for part in fit.subscales.values()}) > 1:
        return {}
    units = {
        name: origins_and_unit(part.outcome.scale, part.recipe.score)[1] if part.outcome.scale else 1.0
        for name, part in fit.subscales.items()
    }
    whole = 1.0 if fit.recipe.score == "sum" else sum(units.values())
    return {name: unit / whole for name, unit in units.items()}


def _opposed(fit: Fitted) -> str:
    point = fit.estimate.point
    n_effects = [trait.shapes.person_factor[0] for trait in fit.structure.traits]
    levels = point.person_factor[np.cumsum(n_effects) - n_effects] if all(n_effects) else point.visit_sd[:, :0]
    loadings = np.hstack([levels, point.visit_sd])
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    pairs = np.array(list(fit.subscales))[np.argwhere(loadings @ loadings.T < _OPPOSED)]
    return (
        " and ".join(pairs[0]) + " run in opposite directions, so they partly cancel in the total."
        if len(pairs)
        else ""
    )
