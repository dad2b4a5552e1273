"""Choosing a file's rows, and joining the file with one row for each person."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import longirt
from longirt.data.answers import VALUE_LABELS
from longirt.data.reshaping import with_labels
from longirt.data.table import gaps, require_columns
from longirt.errors import LongirtError
from longirt.formula.grouping import level_labels, match_levels, number_levels
from longirt.formula.levels import as_factor, find_label, order_levels
from longirt.wording import listed


def rows_where(data: pd.DataFrame, wanted: dict[str, list[str]]) -> pd.DataFrame:
    """The rows that meet every condition: one of its values in one of its columns, which commas separate."""
    kept = np.ones(len(data), bool)
    for names, values in wanted.items():
        columns = [names] if names in data else [name.strip() for name in names.split(",")]
        require_columns(data, columns, "column")
        stacked = pd.concat([data[name] for name in columns], ignore_index=True).rename(names)
        kept &= _among(stacked, values).reshape(len(columns), -1).any(0)
    if not kept.any():
        raise LongirtError("No row meets every --where. Drop one of them.")
    return data[kept]


def _among(column: pd.Series, values: list[str]) -> np.ndarray:
    """No value, or an empty one, stands for a gap."""
    name = str(column.name)
    is_gap = gaps(column)
    known = order_levels(column[~is_gap])
    try:
        labels = list(dict.fromkeys(find_label(value, known, "--where", name) for value in values if value))
    except LongirtError as error:
        raise LongirtError(f"--where {name}= takes some of {listed(known, 12)}, not {listed(values)}.") from error
    return (as_factor(column, labels).codes >= 0) | (is_gap & (not values or "" in values))


def with_subjects(data: pd.DataFrame, file: Path, person: str | None, na: list[str] | None) -> pd.DataFrame:
    """With the columns of `file` that `data` lacks, and their value labels."""
    if person is None:
        raise LongirtError("--subjects needs --person, the column of ids that both files have.")
    require_columns(data, [person], "person column")
    subjects = read_subjects(file, [person], na)
    known = ~gaps(data[person])
    place = np.full(len(data), -1)
    place[known] = match_levels(data[known], (person,), level_labels(subjects.index))
    if (absent := known & (place < 0)).any():
        raise LongirtError(f"{str(file)!r} has no row for {listed(data[person][absent].unique())}. Add them to it.")
    added = subjects.reset_index(drop=True).reindex(place)
    joined = data.assign(**{name: added[name].array for name in added if name not in data})
    labels = {name: codes for name, codes in subjects.attrs.get(VALUE_LABELS, {}).items() if name not in data}
    return with_labels(joined, labels | data.attrs.get(VALUE_LABELS, {}))


def read_subjects(file: Path, key: Sequence[str], na: list[str] | None = None) -> pd.DataFrame:
    """Indexed by id."""
    subjects = longirt.read(file, na=na)
    require_columns(subjects, key, "person column")
    subjects = subjects.dropna(subset=list(key))
    number, ids = number_levels(subjects, tuple(key))
    if len(ids) < len(subjects):
        raise LongirtError(f"--subjects takes one row for each person, and {str(file)!r} repeats {listed(key)}.")
    return subjects.drop(columns=list(key)).set_axis(ids[number])
