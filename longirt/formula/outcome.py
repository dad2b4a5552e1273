"""The left side of a formula: items that are modelled one by one, or their score.

Results ask an `Outcome` for what they need, such as totals or points, and so serve both kinds alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from longirt.data.answers import NO_NUMBER, Code, is_missing, missing_by_item
from longirt.data.coding import Coding
from longirt.data.numeric_column import numbers_of
from longirt.data.responses import code_responses
from longirt.data.score_column import check_score_column
from longirt.data.scores import (
    code_for_totals,
    frame_totals,
    points_table,
    refuse_absent_items,
    total_scores,
)
from longirt.errors import LongirtError
from longirt.formula.levels import distinct
from longirt.formula.rows import Rows

Responses = Literal["ordered", "options", "score"]


@dataclass(frozen=True)
class Outcome(ABC):
    """How to read the responses of any table. A `response` is [row, modelled item], and a score is one such item."""

    has_items: ClassVar[bool]

    items: tuple[str, ...]
    responses: Responses
    score: str
    scale: Coding | None  # None for one column that is taken as it is
    fractional: bool = False  # items that lie between their codes can be summed, but have no categories
    missing: tuple[Code, ...] = ()  # codes that mean no value in that one column

    @property
    def coding(self) -> Coding | None:
        """The columns' categories, modelled or not."""
        return None if self.fractional else self.scale

    @property
    def has_numbers(self) -> bool:
        """Whether some modelled items are continuous or counts."""
        return self.coding is not None and bool(self.coding.types)

    @property
    def has_totals(self) -> bool:
        return self.coding is None or (self.coding.points is not None and not self.coding.opposed)

    @abstractmethod
    def item_coding(self, purpose: str = "items") -> Coding:
        """The categories that the model has. A score refuses: it has no `purpose`."""

    @abstractmethod
    def read(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Category numbers [row, item], and scores as in `Rows.score`."""

    @abstractmethod
    def require_one_form(self, frame: pd.DataFrame, groupings: Sequence[str]) -> None:
        """Refuse to model totals that are prorated over an item which a whole visit or group was not asked."""

    @abstractmethod
    def modelled(self, codes: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `response`, zero in its gaps, and where it was observed."""

    @abstractmethod
    def totals(self, response: np.ndarray, observed: Any = True, visit: np.ndarray | None = None) -> np.ndarray:
        """[row]: the score itself, or the items' prorated total, which is NaN where most items are unanswered."""

    @abstractmethod
    def answer_values(self, of: str) -> np.ndarray | None:
        """[item, category, output] to weigh probabilities with, for the "total", "items" or "categories".

        None where the expected total is the trait itself.
        """

    @abstractmethod
    def columns(self, response: np.ndarray, total_name: str) -> pd.DataFrame:
        """Simulated responses as the user's table would hold them."""

    @abstractmethod
    def trait_size(self, response: np.ndarray) -> float:
        """The size of a large effect on the trait."""

    def answered(self, codes: np.ndarray, score: np.ndarray) -> np.ndarray:
        return np.asarray(self.modelled(codes, score)[1].any(axis=1))

    def row_totals(self, rows: Rows, visit: np.ndarray | None = None) -> np.ndarray:
        return self.totals(*self.modelled(rows.codes, rows.score), visit)

    def any_response(self, frame: pd.DataFrame) -> np.ndarray:
        return self.count_responses(frame) > 0

    def count_responses(self, frame: pd.DataFrame) -> np.ndarray:
        """[row]: the items that it answered. This refuses nothing, so it serves for rows that are left out."""
        count = np.zeros(len(frame), dtype=int)
        for item, missing in zip(self.items, self.scale.missing if self.scale else [self.missing], strict=True):
            count += has_answer(frame[item], missing)
        return count

    def to_dict(self) -> dict[str, Any]:
        scale = self.scale and self.scale.to_dict()
        return vars(self) | {"items": list(self.items), "scale": scale, "missing": list(self.missing)}

    @staticmethod
    def from_dict(saved: dict[str, Any]) -> Outcome:
        scale = saved["scale"] and Coding.from_dict(saved["scale"])
        items = tuple(saved["items"])
        missing = tuple(saved["missing"])
        kind = OUTCOMES[saved["responses"]]
        return kind(items, saved["responses"], saved["score"], scale, saved["fractional"], missing)


@dataclass(frozen=True)
class ItemOutcome(Outcome):
    has_items: ClassVar[bool] = True

    scale: Coding

    @classmethod
    def learn(
        cls, frame: pd.DataFrame, items: tuple[str, ...], responses: Responses, score: str, **options: Any
    ) -> Outcome:
        """Check the responses. `options` are those of `code_responses`."""
        return cls(items, responses, score, code_responses(frame, items, ordered=responses == "ordered", **options))

    def item_coding(self, purpose: str = "items") -> Coding:
        return self.scale

    def read(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return self.scale.encode(frame), self.scale.numbers(frame)

    def require_one_form(self, frame: pd.DataFrame, groupings: Sequence[str]) -> None:
        """Items need no prorating."""

    def modelled(self, codes: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        response = np.maximum(codes, 0).astype(np.int32)
        if self.scale.types:
            response = np.where(
                self.scale.is_number & (codes >= 0), score[:, None] if score.ndim == 1 else score, response
            )
        return response, codes >= 0

    def totals(self, response: np.ndarray, observed: Any = True, visit: np.ndarray | None = None) -> np.ndarray:
        codes = np.where(self.scale.is_number, 0, response).astype(int) if self.scale.types else response
        return total_scores(np.where(observed, codes, -1), self.scale, score=self.score, visit=visit, numbers=response)

    def answer_values(self, of: str) -> np.ndarray:
        if of == "categories":
            if self.scale.is_number.all():
                raise LongirtError("Continuous and count items have no categories. Ask for of='items'.")
            return np.eye(self.scale.exists.shape[1]) * ~self.scale.is_number[:, None, None]
        if of == "total":
            self.scale.require_aligned("a total score")
        return points_table(self.scale, self.score if of == "total" else "sum")[..., None]

    def columns(self, response: np.ndarray, total_name: str) -> pd.DataFrame:
        return self.scale.decode(response)

    def trait_size(self, response: np.ndarray) -> float:
        return 1.0


@dataclass(frozen=True)
class ScoreOutcome(Outcome):
    has_items: ClassVar[bool] = False

    @classmethod
    def learn(
        cls, frame: pd.DataFrame, items: tuple[str, ...], responses: Responses, score: str, **options: Any
    ) -> Outcome:
        if len(items) == 1 and all(options[name] is None for name in ("categories", "reverse", "key")):
            check_score_column(frame, items[0], options["missing"])
            return cls(items, responses, score, None, missing=missing_by_item(frame, options["missing"], items)[0])
        scale = code_for_totals(frame, items, ordered=options["key"] is None, **options)
        scale.require_aligned("A score model")
        if scale.types:
            return cls(items, responses, score, scale, fractional=True)
        try:
            scale.encode(frame)
        except LongirtError:  # every value has passed as its nearest code, so only a fraction can fail here
            return cls(items, responses, score, scale, fractional=True)
        return cls(items, responses, score, scale)

    def item_coding(self, purpose: str = "items") -> Coding:
        raise LongirtError(f"A score model has no {purpose}. Fit an item model, such as 'graded'.")

    def read(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        codes = self.coding.encode(frame) if self.coding else np.empty((len(frame), 0), dtype=np.int16)
        if self.scale is None:
            return codes, numbers_of(frame[self.items[0]], self.missing)
        return codes, frame_totals(frame, self.scale, score=self.score)

    def require_one_form(self, frame: pd.DataFrame, groupings: Sequence[str]) -> None:
        if self.scale is not None:
            given = zip(self.items, self.scale.missing, strict=True)
            answered = np.stack([has_answer(frame[item], missing) for item, missing in given])
            for name in groupings:
                refuse_absent_items(answered, pd.factorize(frame[name])[0], self.items)

    def modelled(self, codes: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        observed = np.isfinite(score)[:, None]
        return np.where(observed, score[:, None], 0.0), observed

    def totals(self, response: np.ndarray, observed: Any = True, visit: np.ndarray | None = None) -> np.ndarray:
        return np.where(observed, response, np.nan)[:, 0]

    def answer_values(self, of: str) -> None:
        if of != "total":
            self.item_coding(of)

    def columns(self, response: np.ndarray, total_name: str) -> pd.DataFrame:
        return pd.DataFrame({total_name: response[:, 0]})

    def trait_size(self, response: np.ndarray) -> float:
        return float(response.std())


OUTCOMES: dict[str, type[ItemOutcome | ScoreOutcome]] = {
    "ordered": ItemOutcome,
    "options": ItemOutcome,
    "score": ScoreOutcome,
}


def has_answer(column: pd.Series, missing: tuple[Code, ...]) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(column):
        return (column.notna() & ~column.isin([code for code in missing if isinstance(code, float)])).to_numpy(bool)
    codes, labels = distinct(column)
    return np.array([*(not is_missing(label, missing) and label not in NO_NUMBER for label in labels), False])[codes]
