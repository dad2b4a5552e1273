"""A table of answers as checked arrays. Ids are text or numbers, and keep their types."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.data.table import as_frame, require_columns, whole_if_possible
from longirt.errors import LongirtError
from longirt.wording import counted, listed

COLUMNS = ["person", "item", "response"]
_KINDS = {"string": "text", "integer": "numbers", "floating": "numbers", "mixed-integer-float": "numbers"}


class Ids(NamedTuple):
    number: np.ndarray  # [event]: a place in `distinct`
    distinct: pd.Index  # in the order of first appearance


def event_frame(events: Any) -> pd.DataFrame:
    frame = events if isinstance(events, pd.DataFrame) and events.empty else as_frame(events)
    require_columns(frame, COLUMNS)
    return frame[COLUMNS]


def ids_of(column: pd.Series) -> Ids:
    try:
        number, distinct = pd.factorize(column)
    except TypeError:
        raise LongirtError(f"The ids in {column.name!r} must be text or numbers. Convert them to text.") from None
    ids = checked_ids(distinct, str(column.name))
    if len(number) and number.min() < 0:
        refuse_rows(column, number < 0, "an id")
    if not pd.api.types.is_numeric_dtype(ids) and (blank := ids.astype(str).str.strip() == "").any():
        refuse_rows(column, blank[number], "an id")
    return Ids(number, ids)


def checked_ids(ids: pd.Index, name: str) -> pd.Index:
    """As a plain index, whatever the column's storage. Whole floats are the integers that a gap turned them from."""
    if isinstance(ids.dtype, pd.CategoricalDtype):
        ids = ids.astype(ids.dtype.categories.dtype)
    kind = "string" if isinstance(ids.dtype, pd.StringDtype) else pd.api.types.infer_dtype(ids)
    if kind == "string":
        return ids.astype("str").rename(name)
    if kind not in _KINDS and not all(isinstance(one, str | int | float | np.integer) for one in ids):
        raise LongirtError(f"The ids in {name!r} must be text or numbers, not {listed(ids, 2)}. Convert them to text.")
    plain = pd.Index([one.item() if isinstance(one, np.generic) else one for one in ids.tolist()], name=name)
    return pd.Index(whole_if_possible(plain.to_series())) if plain.dtype.kind == "f" else plain


def joined_ids(known: pd.Index, ids: pd.Index) -> tuple[pd.Index, np.ndarray]:
    """`known` with any new ids after it, and the place of each of `ids` there."""
    if known.empty:
        return ids, np.arange(len(ids))
    places = known.get_indexer(ids)
    if not (is_new := places < 0).any():
        return known, places
    before, now = (_KINDS.get(index.inferred_type) for index in (known, ids))
    if before and now and before != now:
        raise LongirtError(
            f"The ids in {ids.name!r} were {before} so far and are {now} now ({listed(ids, 3)}), so none would match. "
            "Read the column the same way each time."
        )
    places[is_new] = len(known) + np.arange(is_new.sum())
    return known.append(ids[is_new]), places


def response_numbers(column: pd.Series, *, binary: bool) -> np.ndarray:
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    values = (column if is_plain else pd.to_numeric(column.astype(object), errors="coerce").astype(float)).to_numpy()
    wrong = (values != 0) & (values != 1) if binary else ~np.isfinite(values)
    if wrong.any():
        refuse_rows(column, wrong, "0 or 1" if binary else "a number")
    return values.astype(np.int8 if binary else float)


def refuse_rows(column: pd.Series, wrong: np.ndarray, wanted: str) -> None:
    first = column.iloc[np.flatnonzero(wrong)[:3]]
    raise LongirtError(
        f"Column {column.name!r} needs {wanted} in every row, but lacks it in {counted(int(wrong.sum()), 'row')}: "
        f"{listed(first)} at {listed(first.index)}. Correct or drop those rows. No event was applied."
    )
