"""Analysis visits from study days: in each window, the record that is nearest to its target day."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.cli.values import NUMBER
from longirt.data.answers import by_item, missing_by_item
from longirt.data.table import numbered, require_columns, whole_if_possible
from longirt.errors import LongirtError
from longirt.formula.language.syntax import parse_formula, trait_formulas
from longirt.formula.levels import as_factor
from longirt.formula.outcome import has_answer
from longirt.model.options import Options
from longirt.model.subscales.options import trait_options
from longirt.wording import counted, listed

TIES = ("earlier", "later")


class Window(NamedTuple):
    name: str
    first: float  # day; both ends are inside
    target: float
    last: float

    def __str__(self) -> str:
        return f"{self.name} = days {self.first:g} to {self.last:g}, target {self.target:g}".replace("inf", "∞")


def read_windows(entries: Sequence[str]) -> list[Window]:
    """From `NAME=FIRST:TARGET:LAST`, where an end that is left out is open. They come back in order of time."""
    windows = []
    for entry in entries:
        if not (parts := re.fullmatch(rf"(.+?)\s*=\s*({NUMBER})?:({NUMBER}):({NUMBER})?", entry)):
            raise LongirtError(
                f"Write each of --windows as NAME=FIRST:TARGET:LAST in days, as in 0=:1:1,4=2:29:43,8=44:57:. It was "
                f"given {entry!r}."
            )
        window = Window(parts[1], float(parts[2] or "-inf"), float(parts[3]), float(parts[4] or "inf"))
        if not window.first <= window.target <= window.last:
            raise LongirtError(f"The target of the window {entry!r} is outside it. Write NAME=FIRST:TARGET:LAST.")
        windows.append(window)
    windows.sort(key=lambda window: window.target)
    for before, after in pairwise(windows):
        if before.last >= after.first:
            raise LongirtError(f"The windows {before.name!r} and {after.name!r} overlap. Give each day to one.")
    names = _names(windows)
    if not windows or names.duplicated().any() or (names.dtype.kind in "if" and not names.is_monotonic_increasing):
        raise LongirtError("Give each of --windows a name of its own. Names that are numbers must rise with the days.")
    return windows


def _names(windows: Sequence[Window]) -> pd.Series:
    """Numbers, such as weeks, or else labels that keep their order."""
    names = [window.name for window in windows]
    if all(re.fullmatch(NUMBER, name) for name in names):
        return whole_if_possible(pd.Series(names, dtype=object).astype(float))
    return pd.Series(pd.Categorical(names, list(dict.fromkeys(names)), ordered=True))


def answered_rows(data: pd.DataFrame, formula: str, missing: Any, item: str | None, response: str | None) -> np.ndarray:
    """bool [row]: whether it holds an answer. `item` and `response` are the columns of a file with a row for each."""

    def answered(name: str, codes: Any, rows: Any = slice(None)) -> np.ndarray:
        require_columns(data, [name])
        return has_answer(data[name][rows], missing_by_item(data, codes, (name,))[0])

    declared = _missing_codes(formula, missing)
    if item is None or response is None:
        return np.any([answered(name, codes) for name, codes in declared.items()], axis=0)
    require_columns(data, [item])
    found = answered(response, None).copy()
    place = as_factor(data[item], list(declared)).codes
    for number, codes in enumerate(declared.values()):
        found[place == number] = answered(response, codes, place == number)
    return found


def _missing_codes(formula: str, missing: Any) -> dict[str, Any]:
    """By item, from the option, which may also be by trait."""
    traits = {name: parse_formula(own).items for name, own in trait_formulas(formula).items()}
    parts = {items: trait_options(Options(missing=missing), traits, name).missing for name, items in traits.items()}
    return {
        item: codes
        for items, given in (parts or {parse_formula(formula).items: missing}).items()
        for item, codes in zip(items, by_item(given, items, "missing"), strict=True)
    }


def in_windows(
    data: pd.DataFrame,
    windows: Sequence[Window],
    *,
    day: str,
    visit: str,
    keys: Sequence[str],
    answered: np.ndarray,
    tie: str | None,
) -> tuple[pd.DataFrame, str]:
    """The chosen rows with their window in the new column `visit`, and what was done in words.

    One day is chosen for each window and combination of `keys`. A row that is `answered` beats one that is not.
    """
    require_columns(data, [day, *keys])
    if visit in data:
        raise LongirtError(f"With --windows, --visit names a new column, and the file has {visit!r}. Choose another.")
    if tie not in (None, *TIES):
        raise LongirtError(f"--tie takes one of {listed(TIES)}, not {tie!r}.")
    if data[day].dtype.kind not in "iuf":
        raise LongirtError(f"--day takes a column of study days, such as ADY, and {day!r} does not hold numbers.")
    days = data[day].to_numpy(float, na_value=np.nan)
    first, target, last = np.array([window[1:] for window in windows]).T
    place = (np.searchsorted(first, days, side="right") - 1).clip(0)
    inside = (first[place] <= days) & (days <= last[place])
    if not inside.any():
        raise LongirtError(f"No value of {day!r} is in any of --windows. Give them in that column's unit.")
    late = days - target[place]
    cells = [place, *(numbered(data[name])[0] for name in keys)]
    kept = _least(np.abs(late), _least(1.0 * ~answered, inside, cells), cells)
    chosen = _least(-late if tie == "later" else late, kept, cells)
    if tie is None and (tied := kept & ~chosen & answered).any():
        raise LongirtError(
            f"Two days are equally near a window's target for {listed(data[keys[0]][tied].unique(), 4)}. Say which "
            "counts: --tie earlier or --tie later."
        )
    reasons = {f"without a value of {day}": np.isnan(days), "outside every window": ~inside & ~np.isnan(days)}
    reasons["further from the target than another"] = inside & ~chosen
    lost = [f"{counted(int(rows.sum()), 'row')} {reason}" for reason, rows in reasons.items() if rows.any()]
    note = f"Windows of {day} ({visit}): {'; '.join(map(str, windows))}."
    note += f" Of two equally near days the {tie} counts." * (tie is not None)
    note += f" Left out: {', '.join(lost)}." * bool(lost)
    return data[chosen].assign(**{visit: _names(windows).array.take(place[chosen])}), note


def _least(values: np.ndarray, among: np.ndarray, cells: list[np.ndarray]) -> np.ndarray:
    """bool [row]: those `among` the rows that have their cell's least value."""
    return among & (values == pd.Series(np.where(among, values, np.inf)).groupby(cells).transform("min").to_numpy())
