"""Which rows of a grid of text, as in a CSV file or a sheet, are the header and the data."""

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from longirt.data.answers import NO_NUMBER
from longirt.errors import LongirtError
from longirt.wording import listed, shown

HEAD_ROWS = 100
"""How many rows are searched for the header."""
_FOOT_ROWS = 30

_FIGURES = re.compile(r"[+-]?[.,]?\d[\d.,:/ '’TeE+-]*")  # a number or a date
_SUMMARY = re.compile(r"(grand )?(totals?|sum|means?|average|median)( scores?| ?\(.*)?\W*", re.I)
_STATISTIC = re.compile(rf"{_SUMMARY.pattern}|(m|sd|std|stdev|se|n|count|min|max|minimum|maximum)\W*", re.I)
_QUALTRICS = {"startdate", "enddate", "recordeddate", "responseid"}  # its names for columns, in every language


class Column(NamedTuple):
    """A column of text. Where values repeat it is judged by the distinct ones, which keeps long files fast."""

    name: str
    rows: np.ndarray  # [row] position in `texts`
    texts: pd.Series  # stripped; "" is a blank

    @classmethod
    def of(cls, name: str, cells: pa.Array) -> Column:
        rows = np.arange(len(cells))
        if pa.types.is_dictionary(cells.type):
            blank = [""] if cells.null_count else []
            rows = cells.indices.fill_null(len(cells.dictionary)).to_numpy()
            cells = pa.concat_arrays([cells.dictionary, pa.array(blank, cells.dictionary.type)])
        texts = pc.utf8_trim_whitespace(cells.fill_null("")).cast(pa.large_string())
        return cls(name, rows, pd.Series(pd.arrays.ArrowStringArray(texts)))

    def cell(self, row: int) -> str:
        return str(self.texts.iloc[self.rows[row]])

    def where(self, matches: pd.Series) -> np.ndarray:
        """[row] from a test of `texts`."""
        return matches.to_numpy(bool).take(self.rows) if matches.any() else np.zeros(len(self.rows), dtype=bool)

    def without(self, na: Sequence[str] | None) -> Column:
        """With blanks in place of these texts."""
        return self._replace(texts=self.texts.mask(self.texts.isin(na), "")) if na else self

    def only(self, keep: np.ndarray) -> Column:
        rows, used = pd.factorize(self.rows[keep])
        return Column(self.name, rows, self.texts.iloc[used].reset_index(drop=True))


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
        if len(filled[later]) > typical / 2 and any(map(_FIGURES.fullmatch, filled[later])):
            break
        if len(filled[later]) > len(filled[at]) + (not rows[at][0].strip() and bool(rows[later][0].strip())):
            at = later
    if all(map(_FIGURES.fullmatch, filled[at])):
        raise LongirtError(
            f"Row {at + 1} holds numbers ({listed(filled[at], 4)}) where the column names should be. Add a row of "
            "names, or give its number in header=."
        )
    return at


def data_rows(columns: Sequence[Column], text: Sequence[str], na: Sequence[str] | None) -> list[Column]:
    """The named or filled columns, without blank rows and further rows of the header.

    `text` names the columns in which the user expects words, and `na` the words that will become gaps.
    """
    names = [" ".join(column.name.replace("\u200b", "").split()) for column in columns]
    columns = [
        column._replace(name=name or f"column_{position}")
        for position, (name, column) in enumerate(zip(names, columns, strict=True), start=1)
        if name or (column.texts != "").any()
    ]
    blank = reduce(np.logical_and, (column.where(column.texts == "") for column in columns))
    keep = ~blank & ~reduce(np.logical_and, (column.where(column.texts == column.name) for column in columns))
    top = np.flatnonzero(keep)[:HEAD_ROWS]
    keep[top[: _further_header_rows(columns, top)]] = False
    if not keep.any():
        raise LongirtError(
            f"The file has column names ({listed([column.name for column in columns], 4)}) but no rows under them. "
            "Check the export, or give the row of the names in header=."
        )
    columns = columns if keep.all() else [column.only(keep) for column in columns]
    _refuse_footer([column.without(na) for column in columns], text)
    return columns


def _further_header_rows(columns: list[Column], top: np.ndarray) -> int:
    """How many of the `top` rows describe the columns, as Qualtrics' questions and import ids do.

    A question is like nothing else in its column. Its row is Qualtrics', or differs above several columns of numbers.
    """
    for at, row in enumerate(top[:2]):
        if any(column.cell(row).startswith('{"ImportId"') for column in columns):
            return at + 1
    from_qualtrics = False
    above_figures = set()
    for column in columns if len(top) else []:
        first, *below = column.texts.iloc[column.rows[top]].tolist()
        given = [cell for cell in below if cell and cell not in NO_NUMBER]
        if first in NO_NUMBER or _FIGURES.fullmatch(first) or _shape(first) in map(_shape, given):
            return 0
        if first:
            from_qualtrics |= bool(_QUALTRICS & {column.name.casefold(), first.casefold()}) and bool(given)
            above_figures |= {first} if given and all(map(_FIGURES.fullmatch, given)) else set()
    return int(from_qualtrics or len(above_figures) > 1)


def _shape(cell: str) -> str:
    """The same for P01 and P02, and for all of Qualtrics' response ids."""
    return re.sub(r"\d+|^R_\w+", "0", cell)


def _refuse_footer(columns: list[Column], text: Sequence[str]) -> None:
    """Refuse notes and statistics among the last rows: words that hardly occur above, and name no person."""
    start = max(len(columns[0].rows) - _FOOT_ROWS, 1)
    statistics = set()
    for row, column, is_first in _last_words(columns, start):
        label = column.cell(row)
        is_note = " " in label and len(columns) > 2 and is_first and _is_alone_to_the_end(column, columns, row)
        is_statistic = _STATISTIC.fullmatch(label)
        above = column.texts.iloc[column.rows[max(row - HEAD_ROWS, 0) : row]].tolist()
        if column.name in text or above.count(label) > 2 or (re.search(r"\d", label) and not is_note):
            continue
        same = column.where(column.texts == label)
        if same[:start].any() or same.sum() > (3 if is_statistic else 1):  # a mean may be given for each arm
            continue
        statistics |= {label} if is_statistic and is_first else set()
        among_digits = len(given := set(above) - {""}) > 1 and all(re.search(r"\d", cell) for cell in given)
        if among_digits or is_note or (is_first and _SUMMARY.fullmatch(label)) or len(statistics) > 1:
            raise LongirtError(
                f"The table ends in rows that are notes or statistics and not persons, such as the one with "
                f"{shown(label)}. Delete them from the file. If they are data, pass text=[{column.name!r}]."
            )


def _last_words(columns: list[Column], start: int) -> Iterator[tuple[int, Column, bool]]:
    """From row `start` on, each word that is its row's first filled cell or the name of a statistic."""
    ends = [column.texts.iloc[column.rows[start:]].tolist() for column in columns]
    for row, cells in enumerate(zip(*ends, strict=True), start):
        filled = [(column, cell) for column, cell in zip(columns, cells, strict=True) if cell]
        for position, (column, cell) in enumerate(filled):
            if _STATISTIC.fullmatch(cell) or not (position or _FIGURES.fullmatch(cell) or cell in NO_NUMBER):
                yield row, column, position == 0


def _is_alone_to_the_end(column: Column, columns: list[Column], row: int) -> bool:
    return not any((other.texts.iloc[other.rows[row:]] != "").any() for other in columns if other is not column)
