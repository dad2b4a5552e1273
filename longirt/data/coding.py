"""From users' codes and labels to category numbers, and back."""

from collections.abc import Iterable, Mapping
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
from longirt.data.table import require_columns, whole_if_possible
from longirt.errors import LongirtError
from longirt.wording import counted, listed, shown


@dataclass(frozen=True)
class Coding:
    """How the items' answers map to categories. Categories are in the model's order, that is after any reversal."""

    items: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]  # [item][category] for display
    points: tuple[tuple[float, ...], ...] | None  # [item][category] added to the total; None for options with no key
    key: tuple[int, ...] | None  # [item] the correct category
    reversed: tuple[str, ...]
    opposed: tuple[str, ...]  # keyed against the rest, and not settled by `reverse=`
    values: tuple[tuple[Code, ...], ...]  # [item][category] the code in the user's data
    missing: tuple[tuple[Code, ...], ...]  # [item] codes that mean no response

    @property
    def n_categories(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.labels)

    @property
    def exists(self) -> np.ndarray:
        """bool [item, category], as wide as the widest item."""
        return np.arange(max(self.n_categories)) < np.array(self.n_categories)[:, None]

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """The responses as int16 [row, item]: categories from 0, and -1 for no response. Refuses unknown codes."""
        require_columns(frame, self.items, "item")
        return self.encode_answers(all_answers(frame, self.items, self.missing))

    def encode_answers(self, items: Iterable[Answers]) -> np.ndarray:
        columns = [
            _category_numbers(answers, Categories(values, labels))
            for answers, values, labels in zip(items, self.values, self.labels, strict=True)
        ]
        return np.stack(columns, axis=1)

    def decode(self, codes: np.ndarray) -> pd.DataFrame:
        """Category numbers [row, item] as the user's own codes or labels, with any reversal undone."""
        columns: dict[str, Any] = {}
        value_labels = {}
        for item, values, labels, column in zip(self.items, self.values, self.labels, np.asarray(codes).T, strict=True):
            if all(isinstance(value, float) for value in values):
                numbers = np.array([*values, np.nan])[column]
                columns[item] = whole_if_possible(pd.Series(numbers))
                if named := {
                    value: label for value, label in zip(values, labels, strict=True) if label != shown(value)
                }:
                    value_labels[item] = named
            else:
                ordinal = self.key is None and self.points is not None
                answers = pd.Categorical.from_codes(column, list(labels), ordered=ordinal)
                columns[item] = answers.reorder_categories(labels[::-1]) if item in self.reversed else answers
        frame = pd.DataFrame(columns)
        if value_labels:
            frame.attrs[VALUE_LABELS] = value_labels
        return frame

    def require_aligned(self, purpose: str) -> None:
        """Refuse if an item is keyed against the rest. `purpose` names what needs them aligned: 'A total score'."""
        if self.opposed:
            raise LongirtError(
                f"{purpose[:1].upper()}{purpose[1:]} needs items that point the same way, but "
                f"{counted(len(self.opposed), 'item')} went down as the rest went up: {listed(self.opposed)}. Pass "
                f"reverse={list(self.opposed)} to turn the coding round, or reverse=[] to keep it."
            )

    def to_dict(self) -> dict[str, Any]:
        """The coding as plain JSON values."""
        return {field.name: _nested(getattr(self, field.name), list) for field in fields(self)}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Coding":
        """The reverse of `to_dict`."""
        return cls(**{field.name: _nested(saved[field.name], tuple) for field in fields(cls)})


def _nested(value: Any, kind: type) -> Any:
    return kind(_nested(part, kind) for part in value) if isinstance(value, list | tuple) else value


def all_answers(frame: pd.DataFrame, items: tuple[str, ...], missing: tuple[tuple[Code, ...], ...]) -> list[Answers]:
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
