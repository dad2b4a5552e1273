"""The distinct values of a column as plain labels, and their order."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.table import factorized
from longirt.errors import LongirtError
from longirt.wording import listed, shown

Label = str | int | float | bool

_NUMBER = re.compile(r"((?:(?<!\S)-)?[0-9]+(?:\.[0-9]+)?)")


def plain(value: Any) -> Label:
    """A value as JSON holds it. Whole numbers are integers, since one gap turns a column of them into floats."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        number = float(value)
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return str(value)


def distinct(column: pd.Series) -> tuple[np.ndarray, list[Label]]:
    """Each row's place among the distinct labels, or -1 for a gap; and those labels."""
    codes, values = factorized(column)
    labels = values.tolist()
    return codes, labels if values.dtype.kind in "iu" or values.dtype == "str" else list(map(plain, labels))


def as_factor(column: pd.Series, levels: Sequence[Label]) -> pd.Categorical:
    """The column on the given levels, with gaps for other values. 1, 1.0 and "1" are one label."""
    places = {str(plain(level)): place for place, level in enumerate(levels)}
    codes, labels = distinct(column)
    recoded = np.array([*(places.get(str(label), -1) for label in labels), -1])[codes]
    return pd.Categorical.from_codes(recoded, categories=pd.Index(list(levels)), ordered=True)


def find_label(value: Any, labels: Sequence[Label], option: str, column: str) -> Label:
    """The label that the value of an option names, as text or as a number."""
    if np.ndim(value) == 0:
        spellings = [_spelling(plain(value))]  # as written first, since the label 1.10 is not 1.1
        with suppress(TypeError, ValueError):
            spellings.append(_spelling(plain(float(value))))
        for spelling, label in product(spellings, labels):
            if spelling in (_spelling(label), str(label)) and (value is not True or label is True):
                return label
    raise LongirtError(
        f"{option}={shown(value)} is not among the values of {column!r} that have responses: {listed(labels, 12)}. "
        "Name one of them."
    )


def _spelling(label: Label) -> str:
    return str(int(label) if isinstance(label, bool) else label)


def nearest_places(times: np.ndarray, visits: Sequence[Any] | np.ndarray) -> np.ndarray:
    """Each time's nearest among rising visits, or -1 for a gap. Half way between two counts for the later."""
    planned = np.asarray(visits, float)
    return np.where(np.isnan(times), -1, np.searchsorted((planned[1:] + planned[:-1]) / 2, times, side="right"))


def order_levels(column: pd.Series) -> tuple[Label, ...]:
    """The levels in use, as a factor's coding takes them. This says nothing of which visit came first."""
    labels = [label for label in distinct(column)[1] if str(label).strip()]
    if isinstance(column.dtype, pd.CategoricalDtype):
        declared = [plain(level) for level in column.cat.categories]
        # `astype("category")` sorts by the alphabet, which nobody chose.
        if column.cat.ordered or declared != sorted(declared, key=str):
            used = set(labels)
            return tuple(level for level in declared if level in used)
    has_text = any(isinstance(label, str) for label in labels)
    return tuple(sorted(labels, key=_natural_key) if has_text else sorted(labels))


def alphabetical(labels: Sequence[Label]) -> bool:
    return list(labels) in (sorted(labels, key=str), sorted(labels, key=_natural_key))


def label_numbers(labels: Sequence[Label]) -> dict[Label, float] | None:
    """The number in each label, if they differ in that one number only, as `Week 4` and `Week 12` do."""
    parts = [_NUMBER.split(str(label).strip().casefold()) for label in labels]
    if len({tuple(text.strip().removesuffix("s") for text in part[::2]) for part in parts}) != 1:
        return None if labels else {}
    columns = list(zip(*(map(float, part[1::2]) for part in parts), strict=True))
    differing = [numbers for numbers in columns if len(set(numbers)) > 1] or columns
    if len(differing) != 1 or len(set(differing[0])) < len(labels):
        return None
    return dict(zip(labels, differing[0], strict=True))


def is_screening(label: Label) -> bool:
    return bool(re.fullmatch(r"screening\s*[0-9]*", str(label).strip().casefold()))


def is_baseline(label: Label) -> bool:
    return str(label).strip().casefold() == "baseline"


def _natural_key(label: Label) -> tuple:
    parts = _NUMBER.split(str(label).strip())
    text_and_numbers = [float(part) if place % 2 else part.casefold() for place, part in enumerate(parts)]
    return not is_baseline(label), text_and_numbers, str(label)
