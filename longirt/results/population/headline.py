"""The one answer that a fit leads with: the arms at the last visit, or without arms the change from baseline."""

from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd

from longirt.errors import LongirtError
from longirt.results.core.fitted import Fitted, once_per_fit
from longirt.results.core.occasions import last_visit
from longirt.results.subscales.contrast import any_contrast

_MOST_ARMS = 8


class Headline(NamedTuple):
    caption: str
    table: pd.DataFrame  # as `contrast` gives it, indexed by what each row compares


@once_per_fit
def headline(fit: Fitted) -> Headline | None:
    """None where the fit has no such answer in points, or would have to be refitted for it."""
    with suppress(LongirtError):
        if all(part.outcome.has_totals for part in fit.subscales.values() or [fit]):
            found = _between_arms(fit) if fit.recipe.arm else _over_time(fit)
            if found is None or not fit.subscales:
                return found
            return found._replace(table=found.table.set_axis(found.table["trait"] + ": " + found.table.index))
    return None


def _between_arms(fit: Fitted) -> Headline | None:
    recipe = fit.recipe
    arm = fit.recipe.require("arm")
    is_refitted = recipe.has_items and fit.options.heterogeneity and arm not in fit.options.uneven_groups(recipe)
    is_modelled = arm in recipe.variables or any(arm in made.sources for made in recipe.study.products.values())
    if is_refitted or not is_modelled or len(recipe.study.arms) > _MOST_ARMS:
        return None
    table = any_contrast(fit, arm, None if recipe.study.crossover else _end(fit)).dropna(subset="estimate")
    where = f" at {recipe.time} = " + table[recipe.time].map(_label) if recipe.time in table else ""
    labels = table["level"].map(_label) + " minus " + table["reference"].map(_label) + where
    caption = "Difference between the arms in the expected score, in points"
    return Headline(caption + ", with any at baseline" * ("baseline_difference" in table), table.set_axis(labels))


def _over_time(fit: Fitted) -> Headline | None:
    if not (end := _end(fit)):
        return None
    ((time, last),) = end.items()
    start = fit.recipe.require("baseline")
    table = any_contrast(fit, time, levels=[start, last])
    label = f"from {time} = {_label(start)} to {_label(last)}"
    return Headline("Change in the expected score, in points", table.set_axis([label] * len(table)))


def _end(fit: Fitted) -> dict[str, Any]:
    """Planned visits are known without the fit's data."""
    study = fit.recipe.study
    return {str(study.time): study.visits[-1]} if study.visits and fit.recipe.models_time else last_visit(fit)


def _label(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
