"""A contrast's arguments, checked and spelt out."""

from typing import Any

import numpy as np
import pandas as pd

from longirt.arguments import require_number
from longirt.errors import LongirtError
from longirt.formula.levels import find_label, plain
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import (
    checked_grid,
    crossed,
    limited,
    observed_times,
    observed_values,
    require_covariate,
)
from longirt.results.population.observed import pooled_sd
from longirt.results.population.shares import CutOff
from longirt.wording import listed

MAX_LEVELS = 200


def compared_levels(fit: Fitted, variable: str, levels: Any, reference: Any) -> list[Any]:
    """The reference, and then the other levels."""
    require_covariate(fit, variable)
    if levels is None and reference is None and variable == fit.recipe.time:
        reference = fit.recipe.baseline
        if reference is None:
            fit.recipe.require("order")
    given = limited(observed_values(fit, variable, "levels=...") if levels is None else levels, MAX_LEVELS, "levels=")
    given = given if reference is None else [reference, *given]
    repeated = checked_grid(fit, crossed(fit, {variable: given}) if given else pd.DataFrame({variable: []}))[
        variable
    ].duplicated()
    compared = [level for level, is_repeat in zip(given, repeated, strict=True) if not is_repeat]
    if len(compared) < 2:
        raise LongirtError(
            f"A contrast needs two values of {variable!r}, not [{listed(compared)}]. Add one to levels=."
        )
    return compared


def other_settings(fit: Fitted, variable: str, at: Any) -> pd.DataFrame:
    settings = crossed(fit, {} if at is None else at)
    if variable in settings:
        raise LongirtError(f"{variable!r} is both compared and set in at=. Choose its values with levels= instead.")
    recipe = fit.recipe
    clocks = [recipe.time, *(recipe.study.timed if recipe.time not in recipe.variables else ())]
    if any(name in clocks for name in (variable, *settings)):
        return settings
    return crossed(fit, observed_times(fit)).merge(settings, how="cross")


def visits_to_average(fit: Fitted, variable: str, at: Any) -> dict[str, Any]:
    """`at` with time first: the times that it gives, or else the planned visits after baseline."""
    study = fit.recipe.study
    time = fit.recipe.require("time")
    if variable == time:
        raise LongirtError(f"average=True averages over {time!r}, so that cannot be compared too. Use pool= for it.")
    given = {} if at is None else at
    crossed(fit, given)
    if time in given:
        return {time: given[time], **given}
    visits = list(study.require("visits"))
    if not study.without_baseline:
        start = study.order_of(pd.Series([study.require("baseline")]))
        visits = [
            visit for visit, place in zip(visits, study.order_of(pd.Series(visits)), strict=True) if place > start
        ]
    return {time: visits, **given}


def pools_periods(fit: Fitted, variable: str, at: Any) -> bool:
    """Whether persons change arms, with no term for the arm at each time, and the user has chosen no time."""
    recipe = fit.recipe
    study = fit.recipe.study
    clocks = {study.time, *study.timed}
    if variable != study.arm or not study.crossover or not recipe.models_time or clocks & set(at or ()):
        return False
    terms = [
        {name for part in term for name in part.variables} for terms in recipe.parsed.parts for term in terms.terms
    ]
    terms += [set(product.sources) for product in study.products.values()]
    return not any(variable in names and names & clocks for names in terms)


def pooled_levels(compared: list[Any], pool: Any, variable: str) -> tuple[list[Any], np.ndarray]:
    """The levels' labels, and weights [level, result]. A pool comes in place of its levels, after the others."""
    weights = np.eye(len(compared))
    if pool is None or pool is False:
        return compared, weights
    labels = list(map(plain, compared))
    asked = labels[1:] if pool is True else limited(pool, MAX_LEVELS, "pool=")
    members = sorted({labels.index(find_label(level, labels, "pool", variable)) for level in asked})
    if len(members) < 2 or 0 in members:
        raise LongirtError(f"pool= takes two or more of the levels beside the reference: {listed(compared[1:])}.")
    alone = [place for place in range(len(compared)) if place not in members]
    name = " + ".join(str(labels[place]) for place in members)
    return [*(compared[place] for place in alone), name], np.c_[weights[:, alone], weights[:, members].mean(1)]


def read_cut_off(of: str, change: bool, **options: Any) -> CutOff | None:
    given = {name: value for name, value in options.items() if value is not None}
    if not given:
        return None
    if len(given) > 1 or of != "total":
        raise LongirtError(
            "A share takes one of at_least=, at_most=, fall=, fall_points= and rise_points=, with of='total'."
        )
    ((name, value),) = given.items()
    if change and name in ("at_least", "at_most"):
        raise LongirtError(
            f"{name}= is a cut-off on the total, and not on its change. For the share whose total changed by some "
            "points, give fall_points= or rise_points= in place of both. For the share past the cut-off at each visit, "
            "drop change=."
        )
    if change:
        raise LongirtError(f"{name}= is measured from baseline already. Drop change=.")
    if name not in ("fall_points", "rise_points"):
        return CutOff.named(name, value)
    require_number(name, value)
    if value <= 0:
        raise LongirtError(f"{name}={value} must be above 0, such as 4 for a change of four points or more.")
    return CutOff((-1.0, 1.0) if name == "fall_points" else (1.0, -1.0), value)


def standardizer(fit: Fitted, standardized: Any, is_in_points: bool) -> tuple[float | None, list[str]]:
    """The SD to divide by, and any note."""
    if standardized is False or standardized is None:
        return None, []
    if not is_in_points:
        raise LongirtError("standardized= is for a difference in the mean total. Drop it, or of= and any cut-off.")
    if standardized is True:
        sd, note = pooled_sd(fit)
        return sd, [note]
    require_number("standardized", standardized, least=1e-12)
    return float(standardized), []


def check_margin(margin: Any) -> None:
    if margin is not None:
        require_number("margin", margin)
        if margin == 0:
            raise LongirtError("margin= must say which side is worse: above 0 if higher scores are, and else below.")
