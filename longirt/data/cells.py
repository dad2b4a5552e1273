"""From a grid of text, as in a CSV file or a sheet, to a table with a header and typed columns.

A column that comes as a categorical is judged by its distinct values, which keeps long files fast.
"""

import re
from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd

from longirt.data.answers import NO_NUMBER
from longirt.data.numerals import WITH_POINT, Column, Numerals, find_numerals, read_numbers
from longirt.errors import LongirtError
from longirt.wording import listed, shown

HEAD_ROWS = 100
"""How many rows are searched for the header."""

_ISO_DATE = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_SUMMARY = re.compile(r"(grand )?(totals?|sum|means?|average)\W*", re.I)
_QUALTRICS = {"StartDate": "Start Date", "ResponseId": "Response ID"}


def header_row(rows: Sequence[Sequence[str]], header: int | None) -> int:
    """The position of the column names among a file's first rows. Titles and notes above them fill fewer cells."""
    filled = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    if header is not None:
        if not isinstance(header, int) or not 1 <= header <= len(rows) or not filled[header - 1]:
            raise LongirtError(f"header={shown(header)} is not a row with text. Count the rows from 1.")
        return header - 1
    if not any(filled):
        raise LongirtError("The file is empty. Check that the export finished.")
    typical = np.median([len(cells) for cells in filled if cells][-HEAD_ROWS // 2 :])
    at = next(at for at, cells in enumerate(filled) if len(cells) > typical / 2)
    # A title of several cells, or a band of group names, is followed by a fuller row that has no numbers.
    for later in range(at + 1, len(rows)):
        if len(filled[later]) > typical / 2 and any(re.fullmatch(WITH_POINT, cell) for cell in filled[later]):
            break
        if len(filled[later]) > len(filled[at]) + (not rows[at][0].strip() and bool(rows[later][0].strip())):
            at = later
    if all(re.fullmatch(WITH_POINT, cell) for cell in filled[at]):
        raise LongirtError(
            f"Row {at + 1} holds numbers ({listed(filled[at], 4)}) where the column names should be. Add a row of "
            "names, or give its number in header=."
        )
    return at


def typed_table(
    names: Sequence[str],
    cells: Sequence[pd.Series],
    *,
    decimal: str | None,
    usual_decimal: str | None,
    text: Sequence[str] | None,
    na: Sequence[str] | None,
) -> pd.DataFrame:
    """A table from columns of text. `usual_decimal` settles 1.234 where nothing else in the file does.

    `text` names the columns to leave as text; None leaves them all.
    """
    columns = []
    for position, (name, column) in enumerate(zip(names, cells, strict=True), start=1):
        rows, texts = _texts(column)
        stripped = texts.str.strip()
        if tidy := " ".join(name.replace("\u200b", "").split()) or (
            f"column_{position}" if (stripped != "").any() else ""
        ):
            columns.append(Column(tidy, rows, stripped))
    columns = _data_rows(columns)
    text = [column.name for column in columns] if text is None else text
    if na is not None:
        columns = [column._replace(texts=column.texts.mask(column.texts.isin(na), "")) for column in columns]
    plain = (decimal or usual_decimal) == "."
    numerals = [None if column.name in text else find_numerals(column, plain) for column in columns]
    marks = {mark for found in numerals if found is not None for mark in found.marks}
    gaps = [""] if na is not None else ["", *_gap_markers(columns, numerals)]
    typed = []
    for column, found in zip(columns, numerals, strict=True):
        values = None if found is None else read_numbers(column, found, decimal, marks, usual_decimal)
        if values is None:
            values = _words(column.texts.mask(column.texts.isin(gaps)), column.name in text)
        typed.append(pd.Series(values.array.take(column.rows), name=column.name, copy=False))
    return pd.concat(typed, axis="columns")


def _texts(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return np.arange(len(column)), column.astype("str").fillna("").reset_index(drop=True)
    cells = column.array
    texts = pd.Series(cells.categories, dtype="str")
    # Position -1, which pandas gives to a gap, is the blank at the end.
    return cells.codes, pd.concat([texts, pd.Series([""])], ignore_index=True) if cells.isna().any() else texts


def _data_rows(columns: list[Column]) -> list[Column]:
    """Without blank rows, repeats of the header and Qualtrics' two extra header rows."""
    blank = reduce(np.logical_and, (column.equals("") for column in columns))
    keep = ~blank & ~reduce(np.logical_and, (column.equals(column.name) for column in columns))
    top = np.flatnonzero(keep[:HEAD_ROWS])[:2]
    for at, row in enumerate(top):
        if any(c.cell(row).startswith('{"ImportId"') or c.cell(row) == _QUALTRICS.get(c.name) for c in columns):
            keep[top[: at + 1]] = False
    if not keep.any():
        raise LongirtError(
            f"The file has column names ({listed([column.name for column in columns], 4)}) but no rows under them. "
            "Check the export, or give the row of the names in header=."
        )
    _refuse_footer(columns, len(keep) - 1 - int(np.argmax(keep[::-1])))
    return columns if keep.all() else [column.only(keep) for column in columns]


def _refuse_footer(columns: list[Column], last: int) -> None:
    first, *others = [column for column in columns if column.cell(last)]
    note = not others and len(columns) > 2 and " " in first.cell(last)
    if (note or _SUMMARY.fullmatch(first.cell(last))) and first.equals(first.cell(last)).sum() == 1:
        raise LongirtError(
            f"The last row, which starts with {shown(first.cell(last))}, is a note or a summary and not a person. "
            "Delete it from the file."
        )


def _gap_markers(columns: list[Column], numerals: list[Numerals | None]) -> list[str]:
    """The word that this file writes for every gap in its numbers, as R writes NA. It is then a gap in text too."""
    numeric = [(c, n) for c, n in zip(columns, numerals, strict=True) if n is not None and n.texts.notna().any()]
    used = {marker for column, found in numeric for marker in column.texts[found.texts.isna()]}
    return list(used) if len(used) == 1 else []


def _words(texts: pd.Series, as_text: bool) -> pd.Series:
    given = texts[~texts.isin(NO_NUMBER)].dropna()
    if as_text or given.empty:
        return texts
    if given.str.lower().isin(["true", "false"]).all():
        truth = (given.str.lower() == "true").astype("boolean").reindex(texts.index)
        return truth if truth.hasnans else truth.astype(bool)
    if (
        given.str.fullmatch(_ISO_DATE).all()
        and (dates := pd.to_datetime(given, format="ISO8601", errors="coerce")).notna().all()
    ):
        return dates.reindex(texts.index)
    return texts
