"""Subgroups of persons, and a fit in which each has an effect of its own."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.formula.grouping import varies_within
from longirt.formula.language.terms import Term
from longirt.formula.language.text import quoted
from longirt.formula.levels import as_factor, order_levels
from longirt.formula.selection import MAX_SUBGROUPS
from longirt.model.build import build_model, checked_design
from longirt.results.core.fitted import Fitted, once_per_fit
from longirt.results.core.grids import FEW_VALUES, arm_places, enrolled
from longirt.results.core.heterogeneity import uneven_between, uneven_options
from longirt.results.core.person_columns import person_column
from longirt.results.core.refit import fit_model
from longirt.results.core.term_text import factor_text, own_factors


class Subgroups(NamedTuple):
    labels: pd.DataFrame  # a row for each
    members: list[Any]  # for each, an index of its persons


EVERYONE = Subgroups(pd.DataFrame(index=range(1)), [slice(None)])


def with_subgroups(fit: Fitted, variable: str, by: Any) -> tuple[Fitted, Subgroups, list[str]]:
    """A fit that lets `variable` act differently in the subgroups, their persons in it, and in words what was added."""
    column = person_column(fit, by, "by")
    name = str(column.name)
    if name == variable:
        raise LongirtError(f"{name!r} is both compared and in by=. Name another column in by=.")
    if not 2 <= column.nunique() <= MAX_SUBGROUPS:
        raise LongirtError(
            f"by= takes from 2 to {MAX_SUBGROUPS} subgroups, and {name!r} has {column.nunique():,} values. Cut a "
            "measurement into groups first."
        )
    if not isinstance(by, str) and name in fit.design.frame:
        name = f"{name}_group"  # such as pd.cut makes of a covariate
    added = []
    terms = [sources for term in fit.recipe.parsed.fixed.terms if variable in (sources := _sources(fit, term))]
    needed = {name} | ({fit.recipe.time} & set().union(*terms))  # arm:sex alone is an imbalance at baseline
    if not any(needed <= sources for sources in terms):
        fit = _crossed_with(fit, variable, name, column)
        added.append(f"gives each {name} its own course and effect of {variable}")
    elif (uneven := uneven_between(fit, variable, name)) is not fit:
        fit = uneven
        added.append(f"lets {variable} act unevenly over persons and items, in its own way for each {name}")
    column = person_column(fit, name, "by")
    levels = order_levels(column.dropna())
    codes = as_factor(column, levels).codes
    present = np.unique(codes[codes >= 0])
    labels = pd.DataFrame({name: [levels[code] for code in present]})
    return fit, Subgroups(labels, [np.flatnonzero(codes == code) for code in present]), added


def persons_compared(
    fit: Fitted, variable: str, compared: list[Any], pooling: np.ndarray, members: list[Any]
) -> np.ndarray:
    """[subgroup, level]: its persons in that arm or the reference; or all of them, unless lasting arms are compared."""
    study = fit.recipe.study
    enters = np.ones((len(fit.design.person_ids), pooling.shape[1] - 1), bool)
    if variable == study.arm and not study.crossover and all(level in study.arms for level in compared):
        in_level = (arm_places(fit, compared)[:, None] == np.arange(len(compared))) @ (pooling > 0)
        enters = in_level[:, 1:] | in_level[:, :1]
    return np.array([enters[persons].sum(0) for persons in members])


def relabelled(fit: Fitted, names: list[str]) -> list[str]:
    """Those of the named columns that sort persons into a few lasting groups, other than the arms."""
    if fit.stored_design is None:
        return []
    frame = enrolled(fit)
    lasting = [name for name in names if not varies_within(frame[name], fit.design.rows.person).any()]
    return [name for name in lasting if name != fit.recipe.arm and frame[name].nunique() <= FEW_VALUES]


def _sources(fit: Fitted, term: Term) -> set[Any]:
    """The columns behind a term, with those that were made from others traced back."""
    study = fit.recipe.study
    names = {name for factor in term for name in factor.variables}
    for name, product in reversed(study.products.items()):
        if name in names:
            names = (names - {name}) | set(product.sources)
    return {study.time if name in study.timed else name for name in names}


def _crossed_with(fit: Fitted, variable: str, name: str, column: pd.Series) -> Fitted:
    """Refitted with the subgroup crossed with every term in time and `variable`. It is kept with the fit."""
    kept = _refits(fit)
    key = variable, name, tuple(map(str, column))
    if key in kept:
        return kept[key]
    design = fit.design
    fixed = fit.recipe.parsed.fixed
    frame = enrolled(fit)
    if all(part.tree is None for part in fixed.expressions if name in part.variables):
        groups = as_factor(column, order_levels(column.dropna())).remove_unused_categories().as_unordered()
        frame = frame.assign(**{name: groups[design.rows.person]})
    factor = own_factors(fit, name)[0] if name in fixed.variables else quoted(name)
    crossed = [term for term in fixed.terms if term and _sources(fit, term) <= {variable, fit.recipe.time}]
    terms = [factor, *(":".join([*map(factor_text, term), factor]) for term in crossed)]
    options = replace(fit.options, **uneven_options(fit, variable, new_group=name))
    try:
        wider = checked_design(" + ".join([fit.recipe.formula, *terms]), frame, options, refit=True)
        model = build_model(wider, options, bayesian=fit.method == "nuts")
    except LongirtError as reason:
        raise LongirtError(f"by= needs an effect of {variable!r} for each {name!r}, which fails: {reason}") from reason
    kept[key] = fit_model(model, fit.method, robust=fit.estimate.robust)
    return kept[key]


@once_per_fit
def _refits(fit: Fitted) -> dict[tuple, Fitted]:
    return {}
