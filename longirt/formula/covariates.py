"""Covariates as floats or ordered factors, and the faults that would make them mean something else."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.answers import as_list, folded
from longirt.data.files.numerals import ROUNDED_ID
from longirt.data.no_answer import refuse_unanswered
from longirt.data.table import gaps
from longirt.errors import LongirtError
from longirt.formula.levels import Label, as_factor, distinct, is_baseline
from longirt.wording import counted, joined, listed, shown

# Text with more distinct numbers than this is a spoilt numeric column far more often than a factor.
MAX_NUMBERS_AS_LEVELS = 10
_RARE = 0.15  # of the rows; an 8 that is commoner than this is a visit, not a missing code

_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_DATES = ("datetime64", "datetime", "date", "period", "time")
_NUMBER = re.compile(r"\s*[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?\s*")
_WITH_SYMBOLS = re.compile(r"\W*[0-9][0-9.,]*\W*")  # (5.4), 5.4-, $12, 30%, <5
_SHEET_ERRORS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!")
_CUSTOMARY_MISSING = (-9, -99, -999, -9999, 99, 999, 9999, 99999)
_DATE = re.compile(r"\s*([0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4})([T ].*)?")


def is_numeric(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) in _NUMERIC


def check_covariate(column: pd.Series, *, declared_factor: bool, person: str | None, missing: Any = None) -> list[str]:
    """Refuse a column that cannot be taken as it stands, and return notes on one that may surprise.

    `missing` is the option of that name. Codes that the items share may well be in the covariates too.
    """
    kind = pd.api.types.infer_dtype(column)
    if kind in _NUMERIC:
        refuse_unanswered(column)
        if not declared_factor:
            refuse_missing_codes(column, missing, np.zeros(0))
        return []
    if kind in ("timedelta64", "timedelta"):
        raise LongirtError(
            f"Column {column.name!r} holds durations, which have no unit. Make it a number: "
            f"data[{column.name!r}] = data[{column.name!r}] / pandas.Timedelta(days=1)"
        )
    if kind not in (*_DATES, "categorical", "string", "mixed-integer", "mixed"):
        raise LongirtError(f"Column {column.name!r} holds {kind} values. Convert it to numbers or text.")
    labels = [label for label in distinct(column)[1] if str(label).strip()]
    require_one_spelling(column, labels, fold_case=True)
    if errors := [label for label in labels if label in _SHEET_ERRORS]:
        raise LongirtError(
            f"Column {column.name!r} has the spreadsheet error {listed(errors)} in "
            f"{counted(column.isin(errors).sum(), 'row')}. Correct them, or read the file with na={errors}."
        )
    if declared_factor or kind == "categorical":
        return []
    if kind in _DATES or 2 * sum(bool(_DATE.fullmatch(str(label))) for label in labels) > len(labels):
        raise _dates(str(column.name), person)
    return _check_numbers_in_text(column, labels)


def _dates(name: str, person: str | None) -> LongirtError:
    date = f"pandas.to_datetime(data[{name!r}])"
    start = f"{date}.groupby(data[{person!r}]).transform('min')" if person else f"{date}.min()"
    return LongirtError(
        f"Column {name!r} holds dates, and a model needs elapsed time. Make it, and use it in their place: "
        f"data['days'] = ({date} - {start}).dt.days"
    )


def _check_numbers_in_text(column: pd.Series, labels: list[Label]) -> list[str]:
    name = column.name
    words = [label for label in labels if not _NUMBER.fullmatch(str(label))]
    stray = [word for word in words if not is_baseline(word)]
    count = len(labels) - len(words)
    n_stray = column.isin(stray).sum()
    n_marked = sum(bool(_WITH_SYMBOLS.fullmatch(str(word))) for word in stray)
    spoilt = stray and count > 1 and (count > len(stray) - n_marked or 4 * n_stray < len(column))
    numerals = [str(label).strip().replace(",", ".") for label in labels if label not in words]
    if not stray and (len(set(map(float, numerals))) < count or any(re.match("0[0-9]", text) for text in numerals)):
        raise LongirtError(
            f"Column {name!r} holds {listed(sorted(map(str, labels)), 6)}, which are written like ids and may be "
            f"amounts or names. For amounts, read the file with numbers=[{name!r}], or convert the column with "
            f"pandas.to_numeric. For names, write C({name}) or make the column categorical."
        )
    if spoilt or count + n_marked > max(MAX_NUMBERS_AS_LEVELS, len(words) - n_marked):
        beside = f", beside {listed(stray)} in {counted(n_stray, 'row')}" if stray else ""
        beside = beside if count else f", such as {listed(stray, 3)}"
        raise LongirtError(
            f"Column {name!r} holds {count or n_marked:,} different numbers as text{beside}, so each would become a "
            "level. Correct any stray text, or name it in na= when reading the file, and convert the column with "
            f"pandas.to_numeric. If a factor is meant, write C({name}) or make the column categorical."
        )
    if count > len(words):
        return [f"{name!r} holds numbers as text, so it is a factor. For a slope, convert it with pandas.to_numeric."]
    return []


def refuse_missing_codes(column: pd.Series, missing: Any, known: np.ndarray) -> None:
    """Only a code outside the range of the other values, and of those `known` to be real, can be told from them."""
    shared = [] if isinstance(missing, Mapping) else as_list(missing)
    declared = [code for code in map(folded, shared) if isinstance(code, float)]
    values = as_numbers(column.dropna())
    is_code = np.isin(values, [*declared, *_CUSTOMARY_MISSING])
    if not is_code.any() or not len(real := np.r_[values[~is_code], known]):
        return
    low = real.min()
    high = real.max()
    for code, count in zip(*np.unique(values[is_code], return_counts=True), strict=True):
        beyond = max(low - code, code - high)
        rare = count < _RARE * len(values)
        far = beyond > 2 * (high - low) > 0 or code < 0 <= low < high
        if beyond > 0 and ((rare and far) if -2 < code < 10 else (far or code in declared)):
            remedy = "give missing= by item, in a dict" if code in declared else "change the column's unit or origin"
            raise LongirtError(
                f"Column {column.name!r} has {shown(code)} in {counted(count, 'row')}, which looks like a missing code "
                f"beside values from {low:g} to {high:g}. missing= covers only the items, so empty those cells: "
                f"data[{column.name!r}] = data[{column.name!r}].mask(data[{column.name!r}] == {shown(code)}), or read "
                f"the file with na=['{shown(code)}']. If it is a real value, {remedy}."
            )


def require_one_spelling(column: pd.Series, labels: Iterable[Label], *, fold_case: bool) -> None:
    spellings = defaultdict(list)
    for label in labels:
        if isinstance(label, str) and "E+" in label and re.fullmatch(ROUNDED_ID, label):
            raise LongirtError(
                f"Column {column.name!r} has {shown(label)}, which is how a spreadsheet rounds a long id, so different "
                "ones may have become one. Export the column again as text."
            )
        text = " ".join(unicodedata.normalize("NFKC", str(label)).split())
        spellings[text.casefold().rstrip(".") if fold_case else text].append(label)
    if groups := [group for group in spellings.values() if len(group) > 1]:
        name = column.name
        # An accent may be part of its letter or follow it, and only escapes show which.
        is_normal = all(unicodedata.is_normalized("NFKC", str(label)) for group in groups for label in group)
        clashes = [" / ".join(map(repr if is_normal else ascii, group)) for group in groups]
        steps = ".str.strip()" + ".str.lower()" * fold_case + ".str.normalize('NFKC')" * (not is_normal)
        raise LongirtError(
            f"Column {name!r} spells {counted(len(clashes), 'value')} in several ways: {joined(clashes, 4, '; ')}. "
            f"Use one spelling, as in data[{name!r}] = data[{name!r}].astype('str'){steps}, or rename "
            "values that really differ."
        )


def as_numbers(column: pd.Series) -> np.ndarray:
    """Floats, with NaN in the gaps."""
    if column.dtype.kind in "mM":
        raise LongirtError(f"Column {column.name!r} holds dates or durations. Give numbers in the fit's unit of time.")
    if not is_numeric(column):
        text = column.astype(object).mask(gaps(column))
        column = pd.to_numeric(text, errors="coerce")
        if (words := column.isna().to_numpy() & text.notna().to_numpy()).any():
            raise LongirtError(
                f"Column {column.name!r} held numbers in the fit, but has {listed(text[words].unique())} in "
                f"{counted(words.sum(), 'row')}. Give numbers."
            )
    values = column.to_numpy(dtype=float, na_value=np.nan)
    if (infinite := np.isinf(values)).any():
        raise LongirtError(
            f"Column {column.name!r} is infinite in {counted(infinite.sum(), 'row')}. Correct them, or make them gaps."
        )
    return values


def require_seen(column: pd.Series, levels: Sequence[Label]) -> None:
    """Refuse values of a complete column that are not among a fit's levels."""
    if (unseen := as_factor(column, levels).codes < 0).any():
        raise LongirtError(
            f"Column {column.name!r} has {listed(distinct(column[unseen])[1])} in {counted(unseen.sum(), 'row')}, "
            f"which the fit has not seen. Use one of its levels: {listed(levels, 12)}."
        )


def cleaned(frame: pd.DataFrame, names: Iterable[str], levels: dict[str, tuple[Label, ...]]) -> pd.DataFrame:
    """The frame with the named columns as factors where they have levels, and otherwise as floats."""
    frame = frame.copy(deep=False)
    for name in names:
        frame[name] = as_factor(frame[name], levels[name]) if name in levels else as_numbers(frame[name])
    return frame
