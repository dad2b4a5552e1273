"""Columns of text as numbers, dates or booleans, by what they hold and never by their names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from longirt.data.answers import NO_NUMBER
from longirt.data.files.cells import Column
from longirt.data.table import whole_if_possible
from longirt.errors import LongirtError
from longirt.wording import listed

ROUNDED_ID = r"[1-9](?:[.,][0-9]+)?E\+(?:1[1-9]|[2-9][0-9])"
"""How a spreadsheet writes a number of twelve digits or more, after it has dropped the last of them."""

_GROUP_SPACES = " '’\u00a0\u202f"
_WITH_MARK = {
    mark: rf"(?:[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{_GROUP_SPACES}][0-9]{{3}})+)"
    rf"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?)"
    for mark, group in (".,", ",.")
}
_PLAIN_DIGITS = str.maketrans("０１２３４５６７８９．，－−", "0123456789.,--")
_PLAIN = r"(?:-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:e-[0-9]+)?)"  # as programs write numbers
_ISO_DATE = r"(?:\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)"


class Typing(NamedTuple):
    """The options of `read` that bear on types."""

    decimal: str | None
    text: Sequence[str]
    numbers: Sequence[str]
    na: Sequence[str] | None


class Numerals(NamedTuple):
    """A column in which every value is a number under one decimal mark or the other."""

    name: str
    texts: pd.Series  # without the gaps
    fits: dict[str, pd.Series]  # by decimal mark; empty where the texts need no tidying
    marks: set[str]  # the decimal marks that some value proves


def typed_table(written: Sequence[Column], typing: Typing, sep: str | None) -> pd.DataFrame:
    """A table from columns of text. `sep` is the file's separator, which bears on what 1.234 means."""
    columns = [column.without(typing.na) for column in written]
    codes = [float(text) for text in typing.na or () if re.fullmatch(_PLAIN, text)]  # 999 may be written 999.0
    numerals = [None if column.name in typing.text else _numerals(column, typing) for column in columns]
    marks = {mark for found in numerals if found is not None for mark in found.marks}
    gaps = [""] if typing.na == [] else ["", *_gap_markers(written, numerals, typing.na or ())]
    typed = []
    for column, found in zip(columns, numerals, strict=True):
        values = None if found is None else _numbers(found, typing, marks, sep)
        if values is None:
            values = _words(column.texts[~column.texts.isin(gaps)], column.name in typing.text)
        values = values.reindex(column.texts.index)
        if values.dtype.kind == "f":
            values = whole_if_possible(values.mask(values.isin(codes)) if codes else values)
        elif values.dtype == "boolean" and not values.hasnans:
            values = values.astype(bool)
        typed.append(pd.Series(values.array.take(column.rows), name=column.name, copy=False))
    return pd.concat(typed, axis="columns")


def _numerals(column: Column, typing: Typing) -> Numerals | None:
    texts = column.texts
    n_plain = texts.str.fullmatch(_PLAIN).sum()
    if n_plain < len(texts):
        texts = texts[~texts.isin(["", *NO_NUMBER])]
    if texts.empty and not column.texts.isin(["", "NA", "."]).all():
        return None
    if n_plain == len(texts) and typing.decimal != ",":
        decimals = texts.str.contains(".", regex=False)
        if not decimals.any() or not texts[:1000].str.fullmatch(_WITH_MARK[","]).all():
            return Numerals(column.name, texts, {}, {"."} if decimals.any() else set())
    if texts.str.contains("[−０-９]").any():
        texts = texts.str.translate(_PLAIN_DIGITS)
    fits = {mark: texts.str.fullmatch(pattern) for mark, pattern in _WITH_MARK.items()}
    words = texts[~(fits["."] | fits[","])]
    if column.name in typing.numbers and len(words):
        raise LongirtError(
            f"Column {column.name!r} is in numbers=, but has {listed(words, 3)}. Correct it, or use na=."
        )
    if len(words) or (column.name not in typing.numbers and texts.str.fullmatch(r"(?:0\d.*|\d{16,})").any()):
        return None
    return Numerals(column.name, texts, fits, {mark for mark, other in (".,", ",.") if not fits[other].all()})


def _numbers(found: Numerals, typing: Typing, marks: set[str], sep: str | None) -> pd.Series | None:
    """None where different texts would become one number, as the ids 1.1 and 1.10 would. 1.0 is just 1."""
    texts = _with_point(found, typing.decimal, marks, sep) if found.fits else found.texts
    numbers = pd.Series(pa.array(texts).cast(pa.float64()).to_numpy(), texts.index)
    if not (found.fits or found.marks) or found.name in typing.numbers:
        return numbers
    if (numbers >= 1e11).any():
        _refuse_rounded_ids(found.name, found.texts, numbers)
    ordered = np.sort(numbers)
    repeated = texts[numbers.isin(ordered[1:][ordered[1:] == ordered[:-1]])]
    spellings = pd.Series(repeated.unique()).str.replace(r"^\+|\.0*$", "", regex=True)
    return None if numbers[repeated.index].nunique() < spellings.nunique() else numbers


def _refuse_rounded_ids(name: str, texts: pd.Series, numbers: pd.Series) -> None:
    """Measurements may be as large, but they spread over powers of ten, and ids have about one length."""
    rounded = texts.str.fullmatch(f"(?:{ROUNDED_ID})")
    if (
        rounded.any()
        and numbers[rounded].max() < 100 * numbers[rounded].min()
        and (rounded | texts.str.isdigit()).all()
    ):
        raise LongirtError(
            f"Column {name!r} has {listed(texts[rounded].unique(), 3)}, which is how a spreadsheet rounds long ids, "
            f"so different persons may have become one. Export the ids again as text. If they are amounts, pass "
            f"numbers=[{name!r}]; if the column is not needed, text=[{name!r}]."
        )


def _with_point(found: Numerals, decimal: str | None, marks: set[str], sep: str | None) -> pd.Series:
    """The numbers with a decimal point and no grouping of thousands."""
    if decimal and (against := found.marks - {decimal}):
        raise LongirtError(
            f"Column {found.name!r} has {listed(found.texts[~found.fits[decimal]], 3)}, whose decimal mark is "
            f"{against.pop()!r} and not decimal={decimal!r}. Change that option, or name the column in text= if it is "
            "not a number."
        )
    either = found.texts[found.fits["."] & found.fits[","] & found.texts.str.contains("[.,]")]
    mark = decimal or (_decimal_mark(found, either, marks, sep) if len(either) else ".")
    comma = found.fits[","] & (~found.fits["."] | (mark == ","))
    texts = found.texts.str.replace(f"[{_GROUP_SPACES}]", "", regex=True)
    return texts.str.replace(",", "").mask(comma, texts[comma].str.replace(".", "").str.replace(",", "."))


def _decimal_mark(found: Numerals, either: pd.Series, marks: set[str], sep: str | None) -> str:
    """What the mark in 1.234 or 1,234 is: by its own column, else by the file's other columns.

    A point is a decimal mark if nothing speaks against it. Semicolons do: they go with writing a thousand as 1.000.
    Between commas, a quoted 1,2 may be a list of ticked boxes, which leaves the point in doubt.
    """
    points = either.str.contains(".", regex=False).all()
    if len(found.marks) == 1:
        return next(iter(found.marks))
    if points and sep != ";" and ("," not in marks or (sep == "," and "." in marks)):
        return "."
    if len(marks) == 1 and not (points and sep == ","):
        return next(iter(marks))
    raise LongirtError(
        f"Column {found.name!r} has {listed(either, 3)}, which could be decimals or thousands. Give the file's decimal "
        "mark with decimal=',' or decimal='.'."
    )


def _gap_markers(columns: Sequence[Column], numerals: list[Numerals | None], na: Sequence[str]) -> list[str]:
    """The word that this file writes for every gap in its numbers, as R writes NA. It is then a gap in text too."""
    used = {
        marker
        for column, found in zip(columns, numerals, strict=True)
        if found is not None and 0 < len(found.texts) < len(column.texts)
        for marker in column.texts.drop(found.texts.index).unique()
        if marker not in na
    }
    return list(used) if len(used) == 1 else []


def _words(texts: pd.Series, as_text: bool) -> pd.Series:
    given = texts[~texts.isin(NO_NUMBER)]
    if not as_text and len(given):
        if given.str.lower().isin(["true", "false"]).all():
            return (given.str.lower() == "true").astype("boolean")
        dated = given.str.fullmatch(_ISO_DATE).all()
        if dated and (dates := pd.to_datetime(given, format="ISO8601", errors="coerce")).notna().all():
            return dates
    return texts.astype("str")
