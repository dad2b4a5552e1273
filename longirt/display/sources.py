"""What the plots and the report ask of a fit when the user has not said."""

from collections.abc import Mapping
from typing import Any

from longirt.checks.check import check
from longirt.data.answers import as_list
from longirt.errors import LongirtError
from longirt.results.fitted import Fitted, once_per_fit
from longirt.results.grids import enrolled, require_covariate
from longirt.results.occasions import grouped
from longirt.wording import listed

checked = once_per_fit(check)  # for all the plots of a fit


def outcome(fit: Fitted) -> str:
    return "total" if fit.outcome.has_totals else "trait"


def chosen_items(fit: Fitted, items: Any) -> list[str]:
    known = fit.outcome.item_coding("items to plot").items
    names = list(known if items is None else as_list(items))
    if (unknown := [name for name in names if name not in known]) or not names:
        raise LongirtError(f"The fit has no item [{listed(unknown)}]. Choose from {listed(known)}.")
    return names


def question(fit: Fitted, variable: str | None, at: Mapping[str, Any] | None, *, last: bool) -> dict[str, Any]:
    """Keywords for `contrast`. By default it compares arms, or else visits, at every visit or at the `last` alone."""
    recipe = fit.recipe
    if variable is None:
        variable = next(
            (name for name in (recipe.arm, recipe.time, *recipe.variables) if name in recipe.variables), None
        )
    if variable is None:
        raise LongirtError("The formula has no covariate, so there is nothing to compare.")
    require_covariate(fit, variable)
    levels = _values(fit, variable)
    if variable == recipe.time:
        start = levels[0] if recipe.baseline is None else recipe.baseline
        later = [level for level in levels if level != start]
        levels = [start, *(later[-1:] if last else later)]
    elif recipe.time in recipe.variables:
        visits = _values(fit, recipe.require("time"))
        at = {recipe.require("time"): visits[-1:] if last else visits, **(at or {})}
    return {"variable": variable, "at": at, "levels": levels}


def _values(fit: Fitted, name: str) -> list[Any]:
    groups = grouped(enrolled(fit)[name][fit.design.answered])
    if name == fit.recipe.time:
        return groups.labels[: groups.final + 1]
    return list(fit.recipe.levels.get(name, groups.labels))
