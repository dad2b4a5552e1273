"""From users' codes and labels to category numbers, and back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.answers import (
    VALUE_LABELS,
    Answers,
    Code,
    folded,
    read_answers,
)
from longirt.data.categories import Categories
from longirt.data.numbers import read_numbers
from longirt.data.table import require_columns, whole_if_possible
from longirt.errors import LongirtError
from longirt.wording import counted, listed, shown

NUMBER_SLOTS = 5  # the least width of a table over categories where some items are continuous or counts


@dataclass(frozen=True)
class Coding:
    """How the items' answers map to categories. Categories are in the model's order, that is after any reversal.

    A continuous or count item has no categories. Its code is 0 where it was answered, and `numbers` reads its values.
    """

    items: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]  # [item][category] for display
    points: tuple[tuple[float, ...], ...] | None  # [item][category] added to the total; None for options with no key
    key: tuple[int, ...] | None  # [item] the correct category
    reversed: tuple[str, ...]
    opposed: tuple[str, ...]  # keyed against the rest, and not settled by `reverse=`
    values: tuple[tuple[Code, ...], ...]  # [item][category] the code in the user's data
    missing: tuple[tuple[Code, ...], ...]  # [item] codes that mean no response
    types: tuple[str, ...] = ()  # [item] "continuous", "count", or "" for categories; empty where all have categories
    choices: Coding | None = None  # the options and their key, where the categories are wrong and right

    @property
    def is_number(self) -> np.ndarray:
        """bool [item]"""
        return np.equal(self.n_categories, 0)

    @property
    def n_categories(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.labels)

    @property
    def exists(self) -> np.ndarray:
        """bool [item, category], as wide as the widest item."""
        return (
            np.arange(max(*self.n_categories, NUMBER_SLOTS * bool(self.types))) < np.array(self.n_categories)[:, None]
        )

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """The responses as int16 [row, item]: categories from 0, and -1 for no response. Refuses unknown codes."""
        require_columns(frame, self.items, "item")
        if self.choices is not None:
            chosen = self.choices.encode(frame)
            return np.where(chosen < 0, chosen, chosen == self.choices.key)
        rated = np.flatnonzero(~self.is_number)
        answers = all_answers(frame, [self.items[at] for at in rated], [self.missing[at] for at in rated])
        if not self.types:
            return self.encode_answers(answers)
        codes = -np.isnan(self.numbers(frame)).astype(np.int16)
        if answers:
            codes[:, rated] = self.encode_answers(answers)
        return codes

    def encode_answers(self, items: Iterable[Answers]) -> np.ndarray:
        """For the items that have categories."""
        known = [Categories(values, labels) for values, labels in zip(self.values, self.labels, strict=True) if values]
        return np.stack([_category_numbers(*pair) for pair in zip(items, known, strict=True)], axis=1)

    def numbers(self, frame: pd.DataFrame) -> np.ndarray:
        """[row, item]: the values of continuous and count items, and otherwise NaN. Without such items it is [row]."""
        numbers = np.full((len(frame), len(self.items)) if self.types else len(frame), np.nan)
        for at in np.flatnonzero(self.is_number):
            numbers[:, at] = read_numbers(frame, self.items[at], self.types[at], self.missing[at])
        return numbers

    def decode(self, codes: np.ndarray) -> pd.DataFrame:
        """Category numbers [row, item] as the user's own codes or labels, with any reversal undone.

        Continuous and count items come as their values. A wrong answer becomes the first option that is not the key.
        """
        if self.choices is not None:
            key = np.array(self.choices.key)
            return self.choices.decode(np.select([codes == 1, codes == 0], [key, key == 0], -1))
        columns: dict[str, Any] = {}
        value_labels = {}
        for item, values, labels, column in zip(self.items, self.values, self.labels, np.asarray(codes).T, strict=True):
            if not values:
                columns[item] = whole_if_possible(pd.Series(column))
            elif all(isinstance(value, float) for value in values):
                numbers = np.array([*values, np.nan])[column.astype(int)]
                columns[item] = whole_if_possible(pd.Series(numbers))
                if named := {
                    value: label for value, label in zip(values, labels, strict=True) if label != shown(value)
                }:
                    value_labels[item] = named
            else:
                ordinal = self.key is None and self.points is not None
                answers = pd.Categorical.from_codes(column.astype(int), list(labels), ordered=ordinal)
                columns[item] = answers.reorder_categories(labels[::-1]) if item in self.reversed else answers
        frame = pd.DataFrame(columns)
        if value_labels:
            frame.attrs[VALUE_LABELS] = value_labels
        return frame

    def require_aligned(self, purpose: str) -> None:
        """Refuse if an item is keyed against the rest. `purpose` names what needs them aligned: 'A total score'."""
        if self.opposed:
            turned = [item for item in self.opposed if self.labels[self.items.index(item)]]
            advice = [f"Pass reverse={turned} to turn the coding round"] * bool(turned)
            advice += ["Subtract a continuous item from its maximum in the data"] * (len(turned) < len(self.opposed))
            raise LongirtError(
                f"{purpose[:1].upper()}{purpose[1:]} needs items that point the same way, but "
                f"{counted(len(self.opposed), 'item')} went down as the rest went up: {listed(self.opposed)}. "
                f"{'. '.join(advice)}, or reverse=[] to keep it."
            )

    def to_dict(self) -> dict[str, Any]:
        """The coding as plain JSON values."""
        saved = {field.name: _nested(getattr(self, field.name), list) for field in fields(self)}
        return saved | {"choices": self.choices and self.choices.to_dict()}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Coding:
        """The reverse of `to_dict`."""
        values = {name: _nested(value, tuple) for name, value in saved.items()}
        values["choices"] = saved.get("choices") and cls.from_dict(saved["choices"])
        return cls(**values)


def _nested(value: Any, kind: type) -> Any:
    return kind(_nested(part, kind) for part in value) if isinstance(value, list | tuple) else value


def all_answers(frame: pd.DataFrame, items: Sequence[str], missing: Sequence[tuple[Code, ...]]) -> list[Answers]:
    value_labels = frame.attrs.get(VALUE_LABELS, {})
    bare = pd.DataFrame(frame)  # pandas would copy all of `attrs` with each column that it hands out
    bare.attrs = {}
    return [
        read_answers(bare[item], codes, value_labels.get(item, {})) for item, codes in zip(items, missing, strict=True)
    ]


def _category_numbers(answers: Answers, categories: Categories) -> np.ndarray:
    found = {cell: categories.find(cell) for cell in answers.counts}
    for code, label in answers.value_labels.items():
        if code in found and found[code] is None:
            found[code] = categories.find(label)
    if unknown := sorted((cell for cell in found if found[cell] is None), key=str):
        raise LongirtError(
            f"Item {answers.item!r} has {answers.tally(unknown)}, but its categories are "
            f"{listed(map(bare_label, categories.labels), 12)}. Correct the data, or fit with "
            f"missing=[{listed(unknown)}] if that means no answer, or with all of the item's categories in categories=."
        )
    lookup = [-1 if cell is None else found[cell] for cell in answers.cells]
    return np.array([*lookup, -1], dtype=np.int16)[answers.rows]


def bare_label(label: str) -> Code:
    return label if isinstance(folded(label), str) else folded(label)
