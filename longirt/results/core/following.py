"""The values of columns that move with a grid's own. `StudyDesign` says which columns those are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.formula.grouping import varies_within
from longirt.formula.study.study_design import StudyDesign
from longirt.formula.study.ties import determines
from longirt.results.core.fitted import Fitted
from longirt.wording import listed


def following_time(fit: Fitted, grid: pd.DataFrame, names: Sequence[str]) -> dict[str, Any]:
    """The values that go with the grid's times, for those of the named columns that are functions of time alone.

    A grid may give time through such a column too, where that determines the others.
    """
    study = fit.recipe.study
    clocks = [name for name in (study.time, *study.timed) if name is not None]
    given = [name for name in clocks if name in grid]
    wanted = [name for name in names if name in clocks]
    if not (given and wanted):
        return {}
    key = given[0]
    frame = _answered(fit)
    found: dict[str, Any] = {}
    for name in wanted:
        if key == study.time and name in study.products and set(study.products[name].sources) <= {key, *found}:
            found[name] = study.products[name].values(grid.assign(**found))
        elif key == study.time or not varies_within(frame[name], pd.factorize(frame[key])[0]).any():
            found[name] = _looked_up(study, frame, grid[key], name)
    return found


def _looked_up(study: StudyDesign, frame: pd.DataFrame, asked: pd.Series, name: str) -> Any:
    key = str(asked.name)
    known = frame[key]
    if key == study.time and not varies_within(frame[name], pd.factorize(study.planned(known))[0]).any():
        known = pd.concat([known, study.planned(known)])
    places = pd.Series(np.arange(len(known)) % len(frame), known.to_numpy())
    rows = places[~places.index.duplicated()].reindex(asked.to_numpy())
    if rows.isna().any():
        raise LongirtError(
            f"{name!r} follows from {key!r} in the data, but not every value asked for occurs there. Set {name!r} "
            f"too, or write it in the formula as a function of {key!r}."
        )
    return frame[name].array.take(rows.to_numpy(int))


def moving_products(study: StudyDesign, given: Sequence[str]) -> list[str]:
    """The products that are made from the given columns, directly or through each other."""
    moving: list[str] = []
    for name, product in study.products.items():
        if name not in given and not {*given, *moving}.isdisjoint(product.sources):
            moving.append(name)
    return moving


def with_products(study: StudyDesign, frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    for name in names:
        frame = frame.assign(**{name: study.products[name].values(frame)})
    return frame


def refuse_left_behind(fit: Fitted, given: Sequence[str], staying: Sequence[str]) -> None:
    """Refuse to hold a column still, where that would part it from columns that it may have been made with."""
    recipe = fit.recipe
    frame = _answered(fit)
    study = recipe.study
    person = fit.design.rows.person[fit.design.answered]
    for name in (name for name in given if name in study.products and name not in study.timed):
        if absent := [source for source in study.products[name].sources if source in staying]:
            raise LongirtError(
                f"{name!r} is made from {listed(study.products[name].sources)}, and cannot change while "
                f"{listed(absent)} stays as it is. Set those in its place."
            )
    outside = [name for name in given if name not in recipe.variables and name != study.time]
    for name in (name for name in staying if name not in (study.time, study.arm, *study.timed)):
        key = given if varies_within(frame[name], person).any() else outside
        if key and determines(frame, key, name):
            raise LongirtError(
                f"{listed(key)} determine {name!r} in the data, so it is unclear whether it should move with them. If "
                f"it should, write it in the formula as a function of them, and otherwise set {name!r} in at=."
            )


def _answered(fit: Fitted) -> pd.DataFrame:
    return fit.design.frame.iloc[fit.design.position[fit.design.answered]]
