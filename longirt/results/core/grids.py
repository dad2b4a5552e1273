"""The enrolled persons, moved to each row of a grid of covariates."""

from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.data.answers import as_list
from longirt.data.table import gaps
from longirt.errors import LongirtError
from longirt.formula.covariates import cleaned, require_seen
from longirt.formula.grouping import distinct_rows, varies_within
from longirt.formula.language.expressions import VISITS
from longirt.formula.levels import as_factor, plain
from longirt.model.predictor import Data
from longirt.results.core.fitted import Fitted
from longirt.results.core.following import following_time, moving_products, refuse_left_behind, with_products
from longirt.wording import listed

FEW_VALUES = 12  # a numeric column with no more than this is reported at each of them
MAX_SETTINGS = 10_000  # combinations of the values in at=
MAX_ROWS = 5_000_000  # grid rows times enrolled persons
_MOST_VISITS = 100  # likewise for planned visits


class Population(NamedTuple):
    data: Data  # every distinct profile of covariates at every row of the grid, at no site in particular
    row: np.ndarray  # [grid row, person]: a place in `data`. Persons are in the order of `design.person_ids`.
    held: tuple[str, ...]  # covariates that change over time, held at each person's baseline or first visit
    moved: tuple[str, ...] = ()  # columns that were made from the grid's own, and move with them
    no_mean: np.ndarray | bool = False  # [grid row]: in a cell that nobody answered, so its numbers mean nothing
    weights: np.ndarray | float = 1.0  # [person]

    @property
    def shares(self) -> np.ndarray:
        """[person]: each one's part in a mean."""
        weights = np.broadcast_to(self.weights, self.row.shape[1])
        return weights / weights.sum()

    def among(self, members: Any) -> Population:
        return self._replace(row=self.row[:, members], weights=self.shares[members])

    def remarks(self) -> dict[str, str]:
        """The columns of a result that name what was held and what moved."""
        named = {"held_at_baseline": self.held, "moved_along": self.moved}
        return {column: ", ".join(names) for column, names in named.items() if names}


def enrolled(fit: Fitted) -> pd.DataFrame:
    """The cleaned table, row for row with `design.rows`."""
    return fit.design.frame.iloc[fit.design.position]


def arm_places(fit: Fitted, arms: Any) -> np.ndarray:
    """[person]: their arm's place among `arms`, or -1. Nobody may change arms."""
    first_rows = np.unique(fit.design.rows.person, return_index=True)[1]
    return as_factor(enrolled(fit)[fit.recipe.arm].iloc[first_rows], arms).codes


def observed_values(fit: Fitted, name: str, remedy: str) -> list[Any]:
    """The planned visits, the arms with the control first, a factor's levels, or the few values of a numeric column."""
    study = fit.recipe.study
    if name == study.time and study.visits is not None and len(study.visits) <= _MOST_VISITS:
        return list(study.visits)
    if name == study.arm and study.arms and (name in fit.recipe.levels or len(study.arms) <= FEW_VALUES):
        return list(study.arms)
    if name in fit.recipe.levels:
        return list(fit.recipe.levels[name])
    values = np.unique(enrolled(fit)[name].to_numpy()[fit.design.answered])
    if len(values) > FEW_VALUES:
        raise LongirtError(
            f"{name!r} has {len(values):,} values, from {values[0]:g} to {values[-1]:g}. Choose some, as in "
            f"{remedy.replace('...', f'[{values[0]:g}, {values[-1]:g}]')}."
        )
    return list(map(plain, values))


def observed_times(fit: Fitted) -> dict[str, list[Any]]:
    """The default of `at=`: every visit, if time is in the model."""
    time = fit.recipe.time
    if time is None or not fit.recipe.models_time:
        return {}
    return {time: observed_values(fit, time, f"at={{{time!r}: ...}}")}


def require_covariate(fit: Fitted, name: Any) -> None:
    recipe = fit.recipe
    known = list(dict.fromkeys([*recipe.variables, *filter(None, (recipe.time, recipe.arm))]))
    if not isinstance(name, str) or name not in known:
        remedy = f"Choose from {listed(known)}, or add it to the formula." if known else "Add it to the formula."
        raise LongirtError(f"{name!r} is not a covariate of this fit. {remedy}")


def require_free_names(labels: pd.DataFrame, taken: Collection[str]) -> None:
    if clashes := [name for name in labels if name in taken]:
        raise LongirtError(f"The result has a column {clashes[0]!r} of its own. Rename yours, and fit again.")


def limited(values: Any, most: int, what: str) -> list[Any]:
    """One value or several as a list. A vast range is refused before it is spelt out."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    found = list(islice(values, most + 1)) if several else as_list(values)
    if len(found) > most:
        raise LongirtError(f"{what} has too many values: the limit is {most:,}. Ask for fewer at a time.")
    return found


def crossed(fit: Fitted, at: Any) -> pd.DataFrame:
    """Every combination of the values in `at`, with the last name changing fastest."""
    if not isinstance(at, Mapping):
        raise LongirtError(f"at= is a {type(at).__name__}. Give values by column, as in at={{'week': [4, 8]}}.")
    grid = pd.DataFrame(index=range(1))
    for name, given in at.items():
        require_covariate(fit, name)
        if not (values := limited(given, MAX_SETTINGS, "at=")):
            raise LongirtError(f"No value is given for {name!r}. Give at least one.")
        limited(range(len(grid) * len(values)), MAX_SETTINGS, "at=, with all its columns crossed,")
        column = pd.DataFrame({name: values})
        if visits := fit.recipe.state.get(VISITS, {}).get(name):  # the model would answer for the nearest
            require_seen(column[name], visits)
        grid = grid.merge(column, how="cross")
    return grid


def checked_grid(fit: Fitted, grid: pd.DataFrame) -> pd.DataFrame:
    for name in grid:
        if gaps(grid[name]).any():
            raise LongirtError(f"The values given for {name!r} have a gap. Fill it, or drop that row.")
        if name in fit.recipe.levels:
            require_seen(grid[name], fit.recipe.levels[name])
    return cleaned(grid, list(grid), fit.recipe.levels).reset_index(drop=True)


def population(fit: Fitted, grid: pd.DataFrame, *, asked: bool = True) -> Population:
    """Each person has their weight, the grid's values in its columns, and their own baseline values in the rest.

    Where a user `asked` for the grid, a column that may or may not have been made from the grid's own is refused.
    """
    recipe = fit.recipe
    given = list(grid)
    grid = checked_grid(fit, grid)
    grid = grid.assign(**following_time(fit, grid, [name for name in recipe.variables if name not in given]))
    products = moving_products(recipe.study, list(grid))
    needed = [*recipe.variables, *(source for name in products for source in recipe.study.products[name].sources)]
    others = [name for name in dict.fromkeys(needed) if name not in (*grid, *products)]
    profiles = pd.DataFrame(index=range(1))
    profile_of = np.zeros(1, int)
    held = tuple[str, ...]()
    if others:
        if asked:
            refuse_left_behind(fit, given, others)
        profiles, profile_of, held = _profiles(fit, others)
        _require_affordable(len(grid) * len(profile_of))
    # A fit with no covariates still needs a column to count its rows by.
    frame = with_products(recipe.study, grid.merge(profiles, how="cross"), products).assign(**{"": 0})
    data = fit.specification.data(recipe.predictors(frame, allow_empty_cells=True))
    data = data._replace(group_level=np.full_like(data.group_level, -1))
    row = np.arange(len(grid))[:, None] * len(profiles) + profile_of
    moved = tuple(name for name in (*grid, *products) if name not in given)
    no_mean = recipe.study.in_empty_cell(frame).reshape(len(grid), -1).sum(axis=1) > 0
    return Population(data, row, held, moved, no_mean, fit.design.weights if others else 1.0)


def at_baseline(fit: Fitted, grid: pd.DataFrame, variable: str) -> pd.DataFrame:
    """The grid moved back to baseline, with any of its columns that were made from time, other than `variable`."""
    study = fit.recipe.study
    time = fit.recipe.require("time")
    grid = checked_grid(fit, grid.assign(**{time: study.require("baseline")}))
    grid = grid.assign(**following_time(fit, grid[[time]], [name for name in grid if name not in (time, variable)]))
    products = [name for name in moving_products(study, [time]) if name in grid and name != variable]
    if stuck := [name for name in products if not set(study.products[name].sources) <= set(grid)]:
        raise LongirtError(f"{stuck[0]!r} is made from {time!r}, and moves with it. Leave it out of at=.")
    return with_products(study, grid, products)


def visit_order(fit: Fitted, frame: pd.DataFrame) -> np.ndarray:
    """[row]: numbers that rise with time."""
    return fit.recipe.study.order_of(frame[fit.recipe.require("time")])


def rows_at_visit(fit: Fitted, frame: pd.DataFrame, person: np.ndarray, visit: Any) -> np.ndarray:
    """The place of each person's row at a visit: of several that count for it, the nearest, or else the later."""
    study = fit.recipe.study
    times = frame[fit.recipe.require("time")]
    is_planned = study.visits is not None and visit in study.visits
    rows = np.flatnonzero((study.planned(times) if is_planned else times) == visit)
    if pd.DataFrame({"person": person[rows], "time": times.array[rows]}).duplicated().any():
        raise LongirtError(f"Some persons have several rows where {study.time!r} is {listed([visit])}. Keep one each.")
    if study.numeric_time:
        late = times.to_numpy()[rows] - visit
        rows = rows[np.lexsort((-late, np.abs(late)))]
    return np.sort(rows[np.unique(person[rows], return_index=True)[1]])


def starting_rows(fit: Fitted) -> np.ndarray:
    """[person]: their row of `enrolled` at baseline, or else their earliest."""
    study = fit.recipe.study
    frame = enrolled(fit)
    person = fit.design.rows.person
    later = (study.planned(frame[study.require("time")]) != study.baseline).to_numpy()
    everyone_has_baseline = len(np.unique(person[~later])) == len(fit.design.person_ids)
    times = visit_order(fit, frame) if study.ordered or not everyone_has_baseline else later
    content = [pd.factorize(frame[name], sort=True)[0] for name in fit.recipe.variables]  # not the table's order
    order = np.lexsort((*content, times, later))
    return order[np.unique(person[order], return_index=True)[1]]


def _profiles(fit: Fitted, names: list[str]) -> tuple[pd.DataFrame, np.ndarray, tuple[str, ...]]:
    frame = enrolled(fit)
    person = fit.design.rows.person
    held = tuple(name for name in names if varies_within(frame[name], person).any())
    if held and fit.recipe.time is None:
        raise LongirtError(
            f"{listed(held)} changes within persons, and the fit does not know which visit came first. Set it in at=, "
            "or name the time column in time= when fitting."
        )
    first = starting_rows(fit) if held else np.unique(person, return_index=True)[1]
    return *distinct_rows(frame[names].iloc[first]), held


def _require_affordable(n_rows: int) -> None:
    if n_rows > MAX_ROWS:
        raise LongirtError(
            f"These values need {n_rows:,} predictions, and the limit is {MAX_ROWS:,}. Ask for fewer values at a time."
        )
