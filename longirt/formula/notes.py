"""Plain sentences on what was inferred or changed on the way to a design."""

from typing import Any

import numpy as np
import pandas as pd

from longirt.data.coding import Coding
from longirt.data.direction import opposed_items
from longirt.formula.covariates import as_numbers, is_numeric
from longirt.formula.grouping import number_levels, varies_within
from longirt.formula.language.syntax import Key
from longirt.formula.language.text import quoted
from longirt.formula.recipe import Recipe
from longirt.formula.selection import NO_RESPONSES, TOO_FEW_ITEMS
from longirt.wording import counted, listed, shown


def formula_notes(recipe: Recipe, inferred: list[str]) -> list[str]:
    """`inferred` lists the roles that the user did not name."""
    found = {role: name for role in inferred if (name := getattr(recipe, role))}
    notes = [f"The {role} is taken to be {name!r}. Set {role}= to change that." for role, name in found.items()]
    if recipe.parsed.intercept_added:
        notes.append("The intercept was kept, because the items' thresholds contain one.")
    if recipe.randomized:
        notes.append(f"The arms are equal at baseline, where {recipe.time!r} is {shown(recipe.baseline)}.")
    return notes


def study_notes(recipe: Recipe, raw: pd.DataFrame, person: np.ndarray, declared: Any) -> list[str]:
    """`raw` has the rows with responses as they came, and `declared` is the value of visits=."""
    study = recipe.study
    notes = []
    if study.numeric_time and declared is not None:
        times = raw[study.time]
        if moved := (study.planned(times).to_numpy() != as_numbers(times)).sum():
            notes.append(
                f"The nearest planned visit stands for {study.time!r} in {counted(moved, 'row')}. Slopes and curves "
                "use the time itself."
            )
    if declared is not None and (unattended := len(declared) - len(study.visits or ())):
        notes.append(f"Nobody answered at {counted(unattended, 'visit')} in visits=, which the results leave out.")
    if study.arm is not None:
        if study.arm in recipe.levels and study.arm in recipe.variables and is_numeric(raw[study.arm]):
            notes += [f"{study.arm!r} is a factor. For a slope write I({quoted(study.arm)})."] * (len(study.arms) > 2)
        if study.crossover:
            switching = len(np.unique(person[varies_within(raw[study.arm], person)]))
            notes.append(
                f"{study.arm!r} changes within {counted(switching, 'person')}, as in a crossover. If ids start again "
                "in each arm, make them unique."
            )
    if study.empty_cells:
        notes.append(f"Nobody answered in {study.empty_cells_in_words}, so the fit has no mean there.")
    return notes


def item_notes(coding: Coding | None) -> list[str]:
    if coding is None or not coding.opposed:
        return []
    return [
        f"{counted(len(coding.opposed), 'item')} went down as the rest went up: {listed(coding.opposed)}. "
        "Totals need reverse= to settle that."
    ]


def reversal_notes(coding: Coding | None, codes: np.ndarray, person: np.ndarray) -> list[str]:
    """reverse= settles every item's direction, so nothing else would show a list that is wrong or short."""
    if coding is None or not coding.reversed or not (opposed := opposed_items(codes, person)).any():
        return []
    names = [item for item, against in zip(coding.items, opposed, strict=True) if against]
    return [
        f"After reverse= was applied, {counted(len(names), 'item')} went down as the rest went up: {listed(names)}. "
        "Check that list, and whether the file had been reversed already."
    ]


def person_notes(recipe: Recipe, frame: pd.DataFrame, person: np.ndarray) -> list[str]:
    notes = _crossings(frame, [group.key for group in recipe.groups], recipe.person, person)
    if not recipe.person_names and person.max() + 1 < len(person):
        notes.append(f"Persons repeat but have no effect of their own. Add (1 | {recipe.person}) to give them one.")
    return notes


def row_notes(left_out: pd.DataFrame, position: np.ndarray) -> list[str]:
    notes = []
    if unscored := (left_out["reason"] == TOO_FEW_ITEMS).sum():
        notes.append(f"There is no score for {counted(unscored, 'row')} with fewer than half of the items answered.")
    if unreached := (left_out["reason"].isin([NO_RESPONSES, TOO_FEW_ITEMS]) & ~left_out["row"].isin(position)).sum():
        notes.append(f"There is no estimate for {counted(unreached, 'row')} at levels or times without any response.")
    return notes


def _crossings(frame: pd.DataFrame, keys: list[Key], person_name: str | None, person: np.ndarray) -> list[str]:
    """Ids that start again at each site look just like persons who move, so the reader has to be told."""
    notes = []
    for key in keys:
        if moved := len(np.unique(person[varies_within(number_levels(frame, key)[0], person)])):
            name = ":".join(key)
            notes.append(
                f"{name!r} is crossed with persons: it changes within {counted(moved, 'person')}. If one id means "
                f"different persons at different levels of it, write (1 | {name}/{person_name})."
            )
    return notes
