"""From one row per person to one row per person and visit."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.answers import as_list, folded, label_of, tidy
from longirt.data.limits import MAX_ITEMS
from longirt.data.reshaping import (
    refuse_clashes,
    require_ids,
    take_rows,
    with_labels,
    without_labels,
)
from longirt.data.table import require_columns, whole_if_possible
from longirt.errors import LongirtError
from longirt.wording import counted, listed, shown

_NUMBER = r"\d+(?:\.\d+)?"


def from_wide(
    data: Any,
    *,
    person: str,
    pattern: str,
    visit: str = "visit",
    visits: Sequence[Any] | Mapping[Any, Any] | None = None,
) -> pd.DataFrame:
    """Turn a table with one row per person into one row per person and visit.

    Columns that do not fit the pattern belong to the person and are repeated on each of their rows.

    Args:
        data: A pandas or polars table.
        person: The id column.
        pattern: How the columns are named: "{item}_t{visit}" for `phq1_t0`, "m{visit}{item}" for `m2inva1`.
        visit: The name of the new column of visits. They are numbers if all are written as numbers.
        visits: The visits in order, as the names spell them, or a dict from those to times: {"pre": 0, "post": 12}.
    """
    frame, labels = without_labels(data)
    require_columns(frame, [person], "person column")
    require_columns(frame, frame.columns)
    _require_one_row_each(frame[person])
    declared = None if visits is None else [str(name) for name in as_list(visits)]
    places = _places([name for name in frame if name != person], pattern, declared)
    order = declared or _visit_order(places)
    items = list(dict.fromkeys(item for item, _ in places))
    constants = [person, *(name for name in frame if name != person and name not in places.values())]
    refuse_clashes([*constants, visit, *items], "Rename the old column, or name the new one with visit=.")
    if len(items) > MAX_ITEMS or len(items) * len(order) > max(50 * len(places), 1000):
        raise LongirtError(
            f"pattern={pattern!r} finds {len(items):,} items at {len(order):,} visits in {len(places):,} columns. The "
            f"limit is {MAX_ITEMS} items, most of them asked repeatedly. Check the pattern, or drop unused columns."
        )
    persons, occasions = np.divmod(np.arange(len(frame) * len(order)), len(order))
    table = {name: take_rows(frame[name], persons) for name in constants}
    table[visit] = take_rows(_visit_values(order, visits), occasions)
    for item in items:
        names = [places.get((item, name)) for name in order]
        table[item] = take_rows(_stacked(frame, names), occasions * len(frame) + persons)
        labels = labels | {item: _merged_labels(item, [labels.get(name or "", {}) for name in names])}
    return with_labels(pd.DataFrame(table), {name: labels.get(name) for name in table})


def _require_one_row_each(ids: pd.Series) -> None:
    require_ids(ids)
    if len(repeated := ids[ids.duplicated()].unique()):
        raise LongirtError(
            f"from_wide needs one row per person, but column {ids.name!r} repeats {counted(len(repeated), 'id')}: "
            f"{listed(repeated)}. Keep one row of each."
        )


def _places(names: list[str], pattern: str, declared: list[str] | None) -> dict[tuple[str, str], str]:
    """The column of each item and visit."""
    if pattern.count("{item}") != 1 or pattern.count("{visit}") != 1:
        raise LongirtError(
            f"pattern={pattern!r} must hold {{item}} and {{visit}} once each, as in '{{item}}_t{{visit}}'."
        )
    if declared:
        found = _matches(names, pattern, "|".join(map(re.escape, sorted(declared, key=len, reverse=True))))
        if absent := [visit for visit in declared if visit not in {visit for _, visit in found.values()}]:
            raise LongirtError(f"No column fits pattern={pattern!r} at {listed(absent)}. Check visits=.")
    else:
        found = _undeclared_matches(names, pattern)
    if not found:
        raise LongirtError(
            f"No columns fit pattern={pattern!r}; they are {listed(names, 12)}. "
            "Correct it, or list the visits in visits=."
        )
    if repeated := [place for place, count in Counter(found.values()).items() if count > 1]:
        same = [name for name, place in found.items() if place == repeated[0]]
        raise LongirtError(f"Columns {listed(same)} are the same item at the same visit. Drop or rename one.")
    return {place: name for name, place in found.items()}


def _matches(names: list[str], pattern: str, visit: str, item: str = ".+?") -> dict[str, tuple[str, str]]:
    expression = (
        re.escape(pattern).replace(r"\{item\}", f"(?P<item>{item})").replace(r"\{visit\}", f"(?P<visit>{visit})")
    )
    return {name: (match["item"], match["visit"]) for name in names if (match := re.fullmatch(expression, name))}


def _undeclared_matches(names: list[str], pattern: str) -> dict[str, tuple[str, str]]:
    by_number = {name: (item, label_of(visit)) for name, (item, visit) in _matches(names, pattern, _NUMBER).items()}
    if "{item}{visit}" in pattern or "{visit}{item}" in pattern:
        return by_number  # with nothing between them, only digits show where a visit starts or ends
    shortest = (".+?", ".+") if pattern.index("{item}") < pattern.index("{visit}") else (".+?", ".+?")
    found = _matches(names, pattern, *shortest) | by_number
    # 'arm_type' fits '{item}_t{visit}' too. A word is a visit only if one of its items was also asked at another.
    times_asked = Counter(item for item, _ in found.values())
    real = {visit for name, (item, visit) in found.items() if name in by_number or times_asked[item] > 1}
    return {name: place for name, place in found.items() if place[1] in real}


def _visit_order(places: dict[tuple[str, str], str]) -> list[str]:
    visits = list(dict.fromkeys(visit for _, visit in places))
    return sorted(visits, key=float) if all(re.fullmatch(_NUMBER, visit) for visit in visits) else visits


def _visit_values(order: list[str], visits: Any) -> pd.Series:
    values = list(visits.values()) if isinstance(visits, Mapping) else order
    if len(set(values)) < len(values):
        raise LongirtError(f"visits= gives the same visit twice: {listed(values)}. List each once.")
    if all(isinstance(tidy(value), float) for value in values):
        return whole_if_possible(pd.Series([tidy(value) for value in values]))
    return pd.Series(values if visits is None else pd.Categorical(values, values, ordered=True))


def _stacked(frame: pd.DataFrame, names: list[str | None]) -> pd.Series:
    """One item's columns end to end, with gaps for the visits at which it was not asked."""
    asked = {name: frame[name] for name in names if name is not None and frame[name].notna().any()}
    asked = asked or {name: frame[name] for name in names if name is not None}
    if all(isinstance(column.dtype, pd.CategoricalDtype) for column in asked.values()):
        fullest = max((column.dtype for column in asked.values()), key=lambda dtype: len(dtype.categories))
        if all(column.cat.categories.isin(fullest.categories).all() for column in asked.values()):
            asked = {name: column.astype(fullest) for name, column in asked.items()}
    gaps = take_rows(next(iter(asked.values())), np.full(len(frame), -1))
    return pd.concat([asked.get(name or "", gaps) for name in names], ignore_index=True)


def _merged_labels(item: str, by_visit: list[dict[Any, str]]) -> dict[Any, str]:
    merged = {code: label for labels in by_visit for code, label in labels.items()}
    for labels in by_visit:
        for code, label in labels.items():
            if folded(merged[code]) != folded(label) and folded(label) in map(folded, merged.values()):
                raise LongirtError(
                    f"Item {item!r} is coded differently between visits: {shown(code)} is {label!r} at one and "
                    f"{merged[code]!r} at another. Recode the visits alike, and their labels in data.attrs."
                )
    return merged
