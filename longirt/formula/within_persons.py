"""Refusals of terms within persons that the rows cannot support: `ar1`, periods and `visit_scale`."""

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.formula.checks import require_independent
from longirt.formula.language.syntax import Key
from longirt.formula.recipe import Recipe
from longirt.formula.rows import Rows
from longirt.wording import counted


def check_within_persons(recipe: Recipe, rows: Rows) -> None:
    counts = [_n_units(rows, levels) for levels in range(len(recipe.periods) + 1)]
    for key, outer, count in zip(recipe.periods, counts, counts[1:], strict=False):
        if count in (outer, len(rows)):
            reason = "each has a single row, which has a variance of its own" if count > outer else "it divides nobody"
            raise LongirtError(
                f"The grouping {':'.join(key)!r} lies within the person {recipe.person!r}, but {reason}. Remove it. If "
                "the persons are another column, name it in person=."
            )
    if recipe.parsed.serial:
        _check_serial(recipe, rows)
    if (key := recipe.parsed.visit_scale_key) and (not _names_persons(recipe, key) or counts[0] == len(rows)):
        raise LongirtError(
            f"In visit_scale, (1 | {':'.join(key)}) must name the persons, and they need several visits each."
        )
    if recipe.visit_scale_names:
        design = np.column_stack([np.ones(len(rows)), rows.visit_scale_design])
        require_independent(design, ["Intercept", *recipe.visit_scale_names], "visit_scale")


def serial_gaps(recipe: Recipe, rows: Rows) -> np.ndarray:
    """The times between neighbours in each series."""
    series = np.column_stack([rows.person, rows.period[:, : recipe.serial_within_periods]])
    order = np.lexsort((rows.time[:, 0], *series.T))
    return np.diff(rows.time[order, 0])[~np.diff(series[order], axis=0).any(1)]


def _n_units(rows: Rows, n_levels: int) -> int:
    return len(pd.DataFrame(np.column_stack([rows.person, rows.period[:, :n_levels]])).drop_duplicates())


def _names_persons(recipe: Recipe, key: Key) -> bool:
    return set(key) == set(recipe.person_key) or (key == (recipe.person,) and not recipe.ids_repeat)


def _check_serial(recipe: Recipe, rows: Rows) -> None:
    term = recipe.parsed.serial
    n_outer = recipe.serial_within_periods
    assert term is not None
    in_periods = recipe.periods[n_outer - 1] if n_outer else ()
    if not _names_persons(
        recipe, tuple(name for name in term.key if name in recipe.person_key or name not in in_periods)
    ):
        raise LongirtError(
            f"{term.text} must run within the persons, {':'.join(recipe.person_key)!r}, or within periods that have a "
            f"term of their own, as in (1 | {recipe.person}/day) + ar1({term.time} | {recipe.person}:day)."
        )
    gaps = serial_gaps(recipe, rows)
    if ties := int((gaps == 0).sum()):
        raise LongirtError(
            f"{term.text} needs a different time for each row of a series, and {term.time!r} repeats in "
            f"{counted(ties, 'row')}. Use a finer time, such as hours or the prompt's number."
        )
    # A lasting level and a score's residual each take one of the covariances that the correlation is read from.
    needed = 1 + bool(recipe.person_names or n_outer) + (not recipe.has_items)
    series = np.unique(np.column_stack([rows.person, rows.period[:, :n_outer]]), axis=0, return_counts=True)[1]
    if max(int(series.max()) - 1, len(np.unique(gaps.round(9)))) < needed:
        raise LongirtError(
            f"{term.text} cannot be told from the other terms: that takes {needed + 1} evenly spaced visits, and "
            f"series have at most {series.max()}. Remove it."
        )
    order = np.lexsort((rows.time[:, 0], *rows.period[:, :n_outer].T, rows.person))
    for level in range(n_outer, len(recipe.periods)):
        units = np.column_stack([rows.person, rows.period[:, : level + 1]])[order]
        if 1 + np.diff(units, axis=0).any(1).sum() > _n_units(rows, level + 1):
            name = ":".join(recipe.periods[level])
            raise LongirtError(
                f"The levels of {name!r} overlap in {term.time!r}. Use a time that runs through all of a person's "
                f"rows, or write ar1({term.time} | {name})."
            )
