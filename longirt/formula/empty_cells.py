"""A mean for each visit and arm, where an arm lacks a visit: that one mean is left out, and the others stay."""

from dataclasses import replace

import numpy as np
import pandas as pd

from longirt.formula.identification import column_lengths, dependent_columns, triangle
from longirt.formula.levels import Label, plain
from longirt.formula.recipe import Recipe
from longirt.formula.rows import Rows

_FEW_LEVELS = 12
_MOST_CELLS = 50
_STAND_INS = 50  # rows that are moved into an empty cell


def without_empty_cells(recipe: Recipe, frame: pd.DataFrame, rows: Rows, constraints: np.ndarray) -> Recipe:
    """The recipe less the columns that only empty cells could determine. Any other collinearity is left to refuse."""
    if recipe.time is None or not dependent_columns(rows.fixed, constraints):
        return recipe
    stand_ins = _stand_ins(recipe, frame, rows.person)
    if not 0 < len(stand_ins) <= _MOST_CELLS:
        return recipe
    lengths = column_lengths(rows.fixed)
    known = np.vstack([triangle(rows.fixed), constraints])
    filled = {cell: recipe.fixed_design(moved) for cell, moved in stand_ins.items()}
    if dependent_columns(np.vstack([known, *filled.values()])):
        return recipe
    kept = list(range(len(lengths)))
    while dependent := dependent_columns(known[:, kept]):
        del kept[dependent[-1]]
    undetermined = np.linalg.svd(known / lengths)[2][len(kept) :]
    cells = tuple(cell for cell, design in filled.items() if np.abs(design / lengths @ undetermined.T).max() > 1e-8)
    return replace(
        recipe,
        study=replace(recipe.study, empty_cells=cells),
        fixed_names=tuple(recipe.fixed_names[column] for column in kept),
        constraints=tuple(map(tuple, constraints[:, kept].tolist())),
    )


def _stand_ins(recipe: Recipe, frame: pd.DataFrame, person: np.ndarray) -> dict[tuple[Label, str, Label], pd.DataFrame]:
    """For each visit that a group lacks, some of the group's rows as if they were at it."""
    time = recipe.require("time")
    visits = recipe.study.planned(frame[time])
    terms = ({name for part in term for name in part.variables} for term in recipe.parsed.fixed.terms)
    crossed = sorted({name for names in terms if time in names for name in names} - {time})
    found = {}
    for name in crossed:
        if frame[name].nunique() > _FEW_LEVELS or visits.nunique() > _MOST_CELLS:
            continue
        persons = pd.crosstab(visits.array, frame[name].array, person, aggfunc="nunique").fillna(0)
        if min(persons.max().min(), persons.max(axis=1).min(), (persons > 0).sum().min()) < 2:
            continue  # more likely a typing slip than a visit or a group
        for place, level in np.argwhere(persons.to_numpy() == 0):
            visit = persons.index[place]
            value = persons.columns[level]
            members = frame[(frame[name] == value).to_numpy()]
            members = members.iloc[np.linspace(0, len(members) - 1, _STAND_INS).astype(int)]
            at_visit = np.full(_STAND_INS, (visits == visit).argmax())
            moved = {column: frame[column].array.take(at_visit) for column in (time, *recipe.study.timed)}
            found[plain(visit), name, plain(value)] = members.assign(**moved)
    return found
