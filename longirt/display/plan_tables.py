"""Contrasts side by side, as a trial's plots and report show them."""

from typing import Any

import pandas as pd

from longirt.data.answers import as_list
from longirt.display.sources import question
from longirt.display.tables import settings_of
from longirt.errors import LongirtError
from longirt.results.core.fitted import Fitted
from longirt.results.core.uncertainty import COLUMNS
from longirt.results.population.contrast import contrast
from longirt.results.population.contrast_arguments import compared_levels, pooled_levels
from longirt.results.population.leavers import ASSUMPTIONS
from longirt.results.population.observed import observed_changes
from longirt.results.population.subgroups import persons_compared

OWN_RULE = "by person"


def compared_arms(fit: Fitted) -> list[Any]:
    """The arms that persons keep and the model tells apart, or none."""
    study = fit.recipe.study
    return list(study.arms) if study.arm in fit.recipe.variables and not study.crossover else []


def changes_from_baseline(fit: Fitted, confidence: float) -> pd.DataFrame:
    """By `visit` and `arm`: the `n` seen there and at baseline, their `observed` change and its `sd`, and the fit's."""
    recipe = fit.recipe
    arms = compared_arms(fit)
    recipe.require("visits")
    recipe.require("baseline")
    asked = question(fit, recipe.time, {str(recipe.arm): arms} if arms else None, last=False)
    fitted = contrast(fit, **asked, confidence=confidence)
    by_cell = fitted[COLUMNS].to_numpy().reshape(max(len(arms), 1), -1, len(COLUMNS)).swapaxes(0, 1)
    table = observed_changes(fit, asked["levels"], arms)
    later = pd.DataFrame(by_cell.reshape(-1, len(COLUMNS)), table.index[max(len(arms), 1) :], COLUMNS)
    return table.join(later)


def by_subgroup(fit: Fitted, by: Any, asked: dict[str, Any]) -> pd.DataFrame:
    """The contrast for everyone, and within the subgroups of each of `by`, which the column `subgroup` names."""
    whole = contrast(fit, **asked)
    settings = settings_of(whole)
    if len(whole[["level"]].drop_duplicates()) < len(whole):
        raise LongirtError("Subgroups are set side by side for one contrast. Give one value for each name in at=.")
    variable = asked["variable"]
    compared = compared_levels(fit, variable, asked.get("levels"), asked.get("reference"))
    pooling = pooled_levels(compared, asked.get("pool"), variable)[1]
    (persons,) = persons_compared(fit, variable, compared, pooling, [slice(None)])
    parts = [whole.assign(factor="", subgroup="everyone", persons=persons)]
    for column in [by] if isinstance(by, pd.Series | dict) else as_list(by):
        part = contrast(fit, **asked, by=column)
        name = part.columns[len(settings)]
        parts.append(part.drop(columns=name).assign(factor=name, subgroup=part[name].astype(object)))
    return _by_level(pd.concat(parts, ignore_index=True))


def by_assumption(fit: Fitted, asked: dict[str, Any], own_rule: pd.DataFrame | None = None) -> pd.DataFrame:
    """The contrast under each assumption about `leavers`, and any contrast under the user's own rule."""
    parts = [contrast(fit, **asked, leavers=name).assign(leavers=name) for name in ASSUMPTIONS]
    parts += [] if own_rule is None else [own_rule.assign(leavers=OWN_RULE)]
    return _by_level(pd.concat(parts, ignore_index=True))


def _by_level(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[pd.factorize(table["level"])[0].argsort(kind="stable")].reset_index(drop=True)
