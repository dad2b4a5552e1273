"""What the cells of one item's column say, whatever their storage type.

Rows are touched once, to find the distinct values. Everything after that works on those few values.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.limits import MAX_CATEGORIES
from longirt.data.table import factorized
from longirt.errors import LongirtError
from longirt.wording import counted, joined, listed, shown

Code = float | str
"""An answer's identity: its number if it has one, else its text without case or outer spaces."""

VALUE_LABELS = "value_labels"
"""The entry of `DataFrame.attrs` that holds `{column: {code: label}}`."""

NO_NUMBER = ("NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#NULL!", ".")
"""What programs write for a gap. Among numbers they are gaps; among words they are words."""

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_NUMBERED_LABEL = re.compile(r"[(\[]?(?P<code>[+-]?\d+)(?P<mark>\s*[-–=:.,)\]]\s*|\s+)\(?(?P<words>[^\W\d].*)")
_UNIT = re.compile(
    r"(?i:(time|minute|h|hr|hour|day|night|week|month|year)s?|x|mal|fois|ve(z|ces|zes)|volt[ae]|keer|tage?|wochen?)"
    r"|or|to|per|(?!sometimes|always)[a-z]+[^su\W]s"
)
_TRUTH = {"false": 0.0, "true": 1.0}


def tidy(value: Any) -> Code:
    """A cell as a number if it is nothing but a number, else as tidy text."""
    if isinstance(value, Real | Decimal | np.bool_):
        return float(value) + 0.0  # no negative zero
    text = " ".join(str(value).split())
    number = text.replace("−", "-")
    return float(number) if _NUMBER.fullmatch(number) else _TRUTH.get(text.casefold(), text)


def folded(value: Any) -> Code:
    """A cell without the differences that never matter: storage type, letter case and spacing."""
    cell = tidy(value)
    return cell.casefold() if isinstance(cell, str) else cell


def code_of(value: Any) -> Code:
    """The code of a cell. Text such as '0 Not at all' has the code 0."""
    numbered = _numbered_label(value)
    return float(numbered["code"]) if numbered else folded(value)


def _numbered_label(value: Any) -> re.Match[str] | None:
    cell = tidy(value)
    return _NUMBERED_LABEL.fullmatch(cell.replace("−", "-")) if isinstance(cell, str) else None


def words_of(label: Any) -> str:
    """A label without the code before it."""
    numbered = _numbered_label(label)
    return numbered["words"] if numbered else label_of(label)


def are_codes(cells: Collection[Any]) -> bool:
    """Whether each of a scale's cells is a number or starts with its code, as '0 Never' does.

    In '1 time a day' and '2 times a month' the digits count something, so they give no order unless the words are
    the same. That shows in a unit or a plural after them, or in one word that follows them all.
    """
    labels = {folded(cell): _numbered_label(cell) for cell in cells if isinstance(tidy(cell), str)}
    numbered = [label for label in labels.values() if label]
    if len({float(label["code"]) for label in numbered}) < len(labels):
        return False
    unmarked = [label for label in numbered if label["mark"] in (" ", "-")]
    if len({re.sub(r"s\b", "", label["words"].casefold()) for label in unmarked}) < 2:
        return True
    first_words = [label["words"].split()[0] for label in unmarked if float(label["code"])]
    share_a_stem = len({word[:3] for word in first_words}) == 1 < len(first_words)
    one_word = share_a_stem and first_words[0].islower() and all(isinstance(tidy(cell), str) for cell in cells)
    return not (one_word or any(map(_UNIT.fullmatch, first_words)))


def label_of(value: Any) -> str:
    """A cell as it is displayed."""
    cell = tidy(value)
    return cell if isinstance(cell, str) else shown(cell)


def is_missing(value: Any, missing: Collection[Code]) -> bool:
    """Whether a cell is blank or among the declared missing codes, which are `folded`."""
    return folded(value) == "" or folded(value) in missing or code_of(value) in missing


@dataclass(frozen=True)
class Answers:
    """The distinct answers in one column."""

    item: str
    rows: np.ndarray  # [row] position in `cells`, or -1
    cells: list[Code | None]  # `tidy` values; None where the value means no response
    counts: Counter[Code]  # responses by cell
    offered: list[Code]  # the levels of an ordered categorical, chosen or not
    value_labels: dict[float, str]

    def tally(self, cells: Iterable[Code]) -> str:
        """Some cells with their counts, for a message."""
        return joined([f"{shown(cell)} ({counted(self.counts[cell], 'row')})" for cell in cells])


def read_answers(column: pd.Series, missing: Collection[Code], value_labels: Mapping[Any, str]) -> Answers:
    """Find the distinct answers to one item."""
    item = str(column.name)
    rows, distinct = _distinct(column, len(missing))
    labels = {float(code): str(label) for code, label in value_labels.items() if isinstance(tidy(code), float)}
    missing = _with_labelled_codes(missing, value_labels)
    cells = [None if is_missing(value, missing) else tidy(value) for value in distinct]
    if all(cell is None or cell in NO_NUMBER or isinstance(code_of(cell), float) for cell in cells):
        numbered = any(isinstance(code_of(cell), float) for cell in cells if cell is not None)
        cells = [None if numbered and cell in NO_NUMBER else cell for cell in cells]
    counts: Counter[Code] = Counter()
    for cell, count in zip(cells, np.bincount(rows + 1, minlength=len(cells) + 1)[1:].tolist(), strict=True):
        if cell is not None:
            counts[cell] += count
    levels = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered else []
    offered = [tidy(level) for level in levels if not is_missing(level, missing)]
    labels = {code: label for code, label in labels.items() if code not in missing}
    answers = Answers(item, rows, cells, counts, offered, labels)
    if infinite := [cell for cell in counts if isinstance(cell, float) and not math.isfinite(cell)]:
        raise LongirtError(f"Item {item!r} holds {answers.tally(infinite)}. Correct them, or leave those cells empty.")
    return answers


def _distinct(column: pd.Series, n_missing_codes: int) -> tuple[np.ndarray, list[Any]]:
    if column.dtype.kind in "mMc":
        raise LongirtError(f"Column {column.name!r} holds {column.dtype} values, not responses. Leave it out.")
    rows, distinct = factorized(column)
    # The factor leaves room for several spellings of each category.
    if len(distinct) > 4 * MAX_CATEGORIES + n_missing_codes:
        raise too_many_categories(str(column.name), f"{len(distinct):,} different values ({listed(distinct[:3])}, ...)")
    return rows, ["" if pd.isna(value) else value for value in distinct.tolist()]


def too_many_categories(item: str, what: str) -> LongirtError:
    """The refusal of an item past the limit on categories."""
    return LongirtError(
        f"Item {item!r} has {what}; the limit is {MAX_CATEGORIES} categories. If it is an id or a covariate, take it "
        "out of the items. Name missing-value codes in missing=. For a measurement or a total, use model='score' "
        "on that one column."
    )


def as_list(values: Any) -> list[Any]:
    """One value or several, as a list."""
    if values is None:
        return []
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def by_item(option: Any, items: tuple[str, ...], name: str) -> list[Any]:
    """An option given for all items, or by item in a dict, as one entry per item."""
    if not isinstance(option, Mapping):
        return [option] * len(items)
    require_items(option, items, name)
    return [option.get(item) for item in items]


def require_items(names: Iterable[Any], items: tuple[str, ...], option: str) -> None:
    """Refuse an option that names something other than the items."""
    if unknown := [name for name in names if name not in items]:
        raise LongirtError(
            f"{option}= names {listed(unknown)}, but the items are {listed(items, 12)}. Use those names."
        )


def missing_by_item(frame: pd.DataFrame, missing: Any, items: tuple[str, ...]) -> tuple[tuple[Code, ...], ...]:
    """The `missing=` option as `folded` codes per item. One of the table's value labels stands for its code too."""
    labels = frame.attrs.get(VALUE_LABELS, {})
    return tuple(
        _with_labelled_codes([folded(code) for code in as_list(codes) if not pd.isna(code)], labels.get(item, {}))
        for item, codes in zip(items, by_item(missing, items, "missing"), strict=True)
    )


def _with_labelled_codes(missing: Collection[Code], value_labels: Mapping[Any, str]) -> tuple[Code, ...]:
    labelled = (folded(code) for code, label in value_labels.items() if folded(label) in missing)
    return tuple(dict.fromkeys([*missing, *labelled]))
