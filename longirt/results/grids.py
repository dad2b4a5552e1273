"""The enrolled persons, moved to each row of a grid of covariates."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.data.answers import as_list
from longirt.errors import LongirtError
from longirt.formula.covariates import cleaned, require_seen
from longirt.formula.grouping import varies_within
from longirt.formula.levels import gaps, plain
from longirt.model.predictor import Data
from longirt.results.fitted import Fitted
from longirt.wording import listed

FEW_VALUES = 12  # a numeric column with no more than this is reported at each of them
MAX_ROWS = 5_000_000  # grid rows times enrolled persons


class Population(NamedTuple):
    data: Data  # every distinct profile of covariates at every row of the grid, at no site in particular
    row: np.ndarray  # [grid row, person]: a place in `data`. Persons are in the order of `design.person_ids`.
    held: tuple[str, ...]  # covariates that change over time, held at each person's first visit


def enrolled(fit: Fitted) -> pd.DataFrame:
    """The cleaned table, row for row with `design.rows`."""
    return fit.design.frame.iloc[fit.design.position]


def observed_values(fit: Fitted, name: str, remedy: str) -> list[Any]:
    """A factor's levels, or the few values of a numeric column."""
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
    if time is None or time not in fit.recipe.variables:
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


def crossed(fit: Fitted, at: Any) -> pd.DataFrame:
    """Every combination of the values in `at`, with the last name changing fastest."""
    if not isinstance(at, Mapping):
        raise LongirtError(f"at= is a {type(at).__name__}. Give values by column, as in at={{'week': [4, 8]}}.")
    grid = pd.DataFrame(index=range(1))
    for name, values in at.items():
        require_covariate(fit, name)
        if not as_list(values):
            raise LongirtError(f"No value is given for {name!r}. Give at least one.")
        _require_affordable(len(grid) * len(as_list(values)))
        grid = grid.merge(pd.DataFrame({name: as_list(values)}), how="cross")
    return grid


def checked_grid(fit: Fitted, grid: pd.DataFrame) -> pd.DataFrame:
    for name in grid:
        if gaps(grid[name]).any():
            raise LongirtError(f"The values given for {name!r} have a gap. Fill it, or drop that row.")
        if name in fit.recipe.levels:
            require_seen(grid[name], fit.recipe.levels[name])
    return cleaned(grid, list(grid), fit.recipe.levels).reset_index(drop=True)


def population(fit: Fitted, grid: pd.DataFrame) -> Population:
    """Each person counts once, with the grid's values in its columns and their own first values in the rest."""
    grid = checked_grid(fit, grid)
    grid = grid.assign(**_followers(fit, grid, [name for name in fit.recipe.variables if name not in grid]))
    others = [name for name in fit.recipe.variables if name not in grid]
    profiles, profile_of, held = pd.DataFrame(index=range(1)), np.zeros(1, int), tuple[str, ...]()
    if others:
        profiles, profile_of, held = _profiles(fit, others)
        _require_affordable(len(grid) * len(profile_of))
    # A fit with no covariates still needs a column to count its rows by.
    frame = grid.merge(profiles, how="cross").assign(**{"": 0})
    data = fit.specification.data(fit.recipe.predictors(frame))
    data = data._replace(group_level=np.full_like(data.group_level, -1))
    return Population(data, np.arange(len(grid))[:, None] * len(profiles) + profile_of, held)


def at_baseline(fit: Fitted, grid: pd.DataFrame, variable: str) -> pd.DataFrame:
    """The grid moved back to baseline, with any of its columns that follow from time and `variable`."""
    time = fit.recipe.require("time")
    grid = checked_grid(fit, grid.assign(**{time: fit.recipe.require("baseline")}))
    keys = list(dict.fromkeys([time, variable]))
    return grid.assign(**_followers(fit, grid[keys], [name for name in grid if name not in keys]))


def distinct_rows(frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct rows in order of appearance, and each row's place among them."""
    place = np.zeros(len(frame), int)
    for name in frame:
        codes, values = pd.factorize(frame[name], use_na_sentinel=False)
        place = pd.factorize(place * len(values) + codes)[0]
    return frame.iloc[np.unique(place, return_index=True)[1]], place


def visit_order(fit: Fitted, frame: pd.DataFrame) -> np.ndarray:
    """[row]: numbers that rise with time."""
    time = frame[fit.recipe.require("time")]
    return (time.cat.codes if isinstance(time.dtype, pd.CategoricalDtype) else time).to_numpy()


def first_visits(fit: Fitted) -> np.ndarray:
    """[person]: their earliest row of `enrolled`."""
    order = np.argsort(visit_order(fit, enrolled(fit)), kind="stable")
    return order[np.unique(fit.design.rows.person[order], return_index=True)[1]]


def _profiles(fit: Fitted, names: list[str]) -> tuple[pd.DataFrame, np.ndarray, tuple[str, ...]]:
    frame, person = enrolled(fit), fit.design.rows.person
    held = tuple(name for name in names if varies_within(frame[name], person).any())
    if held and fit.recipe.time is None:
        raise LongirtError(
            f"{listed(held)} changes within persons, and the fit does not know which visit came first. Set it in at=, "
            "or name the time column in time= when fitting."
        )
    first = first_visits(fit) if held else np.unique(person, return_index=True)[1]
    return *distinct_rows(frame[names].iloc[first]), held


def _followers(fit: Fitted, grid: pd.DataFrame, names: list[str]) -> dict[str, Any]:
    """Columns that the grid's own determine, such as a square of time, move with them instead of staying behind."""
    found = {}
    for name in names:
        frame = enrolled(fit)
        for key in [*([column] for column in grid), list(grid)]:
            if key and _determines(frame, key, name, fit.sizes.persons):
                values = grid[key].merge(frame[[*key, name]].drop_duplicates(), how="left", on=key)[name]
                if values.isna().any():
                    raise LongirtError(
                        f"{name!r} follows from {listed(key)} in the data, but not every value asked for occurs there. "
                        f"Set {name!r} too, or write it in the formula as a function of {listed(key)}."
                    )
                found[name] = values.array
                break
    return found


def _determines(frame: pd.DataFrame, key: list[str], name: str, n_persons: int) -> bool:
    """Values that seldom repeat determine anything, so there only a perfect rank order counts."""
    keys, place = distinct_rows(frame[key])
    if varies_within(frame[name], place).any():
        return False
    if 2 * len(keys) <= n_persons:
        return True
    pair = frame[[*key, name]]
    return len(key) == 1 and pair.dtypes.eq(float).all() and abs(pair.corr("spearman").to_numpy()[0, 1]) > 1 - 1e-9


def _require_affordable(n_rows: int) -> None:
    if n_rows > MAX_ROWS:
        raise LongirtError(
            f"These values need {n_rows:,} predictions, and the limit is {MAX_ROWS:,}. Ask for fewer values at a time."
        )
