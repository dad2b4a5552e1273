"""A column of text as numbers, under whichever decimal mark the file shows."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from longirt.data.answers import NO_NUMBER
from longirt.data.table import whole_if_possible
from longirt.errors import LongirtError
from longirt.wording import listed

_GROUP_SPACE = "[ '’\u00a0\u202f]"
WITH_POINT = rf"[+-]?(([0-9]+|[1-9][0-9]{{0,2}}((,|{_GROUP_SPACE})[0-9]{{3}})+)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?"
_WITH_COMMA = rf"[+-]?(([0-9]+|[1-9][0-9]{{0,2}}((\.|{_GROUP_SPACE})[0-9]{{3}})+)(,[0-9]+)?|,[0-9]+)([eE][+-]?[0-9]+)?"
_PLAIN_DIGITS = str.maketrans("０１２３４５６７８９．，－−", "0123456789.,--")
_PLAIN = r"(?:-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)?"
_TIME_NAME = re.compile(r"(.*[_. ])?(time|visit|wave|hour|day|week|month|year|age)s?([_. ]?(no|num|number))?", re.I)
_ID_NAME = re.compile(r".*(id|subject|person|participant|patient|record)", re.I)


class Column(NamedTuple):
    name: str
    rows: np.ndarray  # [row] position in `texts`
    texts: pd.Series  # stripped, and distinct if the column came as a categorical; "" is a blank

    def cell(self, row: int) -> str:
        return str(self.texts.iloc[self.rows[row]])

    def equals(self, text: str) -> np.ndarray:
        matches = (self.texts == text).to_numpy()
        return matches.take(self.rows) if matches.any() else np.zeros(len(self.rows), dtype=bool)

    def only(self, keep: np.ndarray) -> "Column":
        rows, used = pd.factorize(self.rows[keep])
        return Column(self.name, rows, self.texts.iloc[used].reset_index(drop=True))


class Numerals(NamedTuple):
    """A column in which every value is a number under one decimal mark or the other."""

    texts: pd.Series  # NaN for a gap
    with_point: pd.Series
    with_comma: pd.Series
    plain: bool = False  # as a program writes them, so that they need no tidying

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some value proves."""
        proofs = {".": self.with_point & ~self.with_comma, ",": self.with_comma & ~self.with_point}
        return {mark for mark, proof in proofs.items() if proof.any()}


def find_numerals(column: Column, decimal_point: bool) -> Numerals | None:
    if decimal_point and column.texts.str.fullmatch(_PLAIN).all():
        given = column.texts != ""
        whole = column.texts.str.isdigit() | column.texts.str.startswith("-")  # proves no decimal mark
        return Numerals(column.texts if given.all() else column.texts.where(given), given, given & whole, plain=True)
    texts = column.texts.mask(column.texts.isin(["", *NO_NUMBER]))
    texts = texts.str.translate(_PLAIN_DIGITS).astype("str") if texts.str.contains("[−０-９]").any() else texts
    found = Numerals(texts, texts.str.fullmatch(WITH_POINT), texts.str.fullmatch(_WITH_COMMA))
    if not (found.with_point | found.with_comma | texts.isna()).all():
        return None
    if texts.isna().all() and column.texts.isin(NO_NUMBER).any() and not column.texts.isin(["", "NA", "."]).all():
        return None
    padded = texts.str.fullmatch(r"0\d.*").any() and not _TIME_NAME.fullmatch(column.name)
    return None if padded or texts.str.fullmatch(r"\d{16,}").any() else found


def read_numbers(
    column: Column, found: Numerals, decimal: str | None, marks: set[str], usual: str | None
) -> pd.Series | None:
    texts = found.texts if found.plain else _tidied(column, found, decimal, marks, usual)
    numbers = texts.astype("float64[pyarrow]").astype(float)
    if (
        _ID_NAME.fullmatch(column.name)
        and (numbers > np.floor(numbers)).any()
        and numbers.nunique() < found.texts.nunique()
    ):
        return None  # ids 1.1 and 1.10
    return whole_if_possible(numbers)


def _tidied(column: Column, found: Numerals, decimal: str | None, marks: set[str], usual: str | None) -> pd.Series:
    """The numbers with a decimal point and no grouping of thousands."""
    either = found.with_point & found.with_comma & found.texts.str.contains("[.,]")
    mark = decimal or (_decimal_mark(column, found, either, marks, usual) if either.any() else ".")
    if decimal and (against := found.marks - {decimal}):
        wrong = found.texts[~(found.with_point if decimal == "." else found.with_comma)].dropna()
        raise LongirtError(
            f"Column {column.name!r} has {listed(wrong, 3)}, whose decimal mark is {against.pop()!r} and not "
            f"decimal={decimal!r}. Change that option, or name the column in text= if it is not a number."
        )
    comma = found.with_comma & (~found.with_point | (mark == ","))
    texts = found.texts.str.replace(_GROUP_SPACE, "", regex=True)
    return texts.str.replace(",", "").mask(comma, texts[comma].str.replace(".", "").str.replace(",", "."))


def _decimal_mark(column: Column, found: Numerals, either: pd.Series, marks: set[str], usual: str | None) -> str:
    """What the mark in 1.234 or 1,234 is: by the column, else by the file's habit, else by its other columns."""
    habit = {usual} if usual and found.texts[either].str.contains(usual, regex=False).all() else set()
    for evidence in found.marks, habit, marks:
        if len(evidence) == 1:
            return next(iter(evidence))
    raise LongirtError(
        f"Column {column.name!r} has {listed(found.texts[either], 3)}, which could be decimals or thousands. Give the "
        "file's decimal mark with decimal=',' or decimal='.'."
    )
