"""What a report is asked for, and the blocks that its parts answer with."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from longirt.checks.invariance import Invariance, invariances
from longirt.display.pictures import Gallery
from longirt.display.sources import question
from longirt.display.tables import Table
from longirt.display.text import interval_name, number, span
from longirt.errors import LongirtError
from longirt.results.core.fitted import Fitted
from longirt.results.core.uncertainty import CONFIDENCE


class Note(NamedTuple):
    role: str  # "lead", "warning" or "absent"
    text: str


Block = str | Note | Table | Gallery
Blocks = Iterator[Block]


@dataclass(frozen=True)
class Request:
    """See `report` for the meaning of each."""

    fit: Fitted
    ids: bool = False
    variable: str | None = None
    at: Mapping[str, Any] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    confidence: float = CONFIDENCE
    pool: Any = None
    average: bool = False
    margin: float | None = None
    standardized: bool | float = False
    by: Any = None
    leavers: Any = None
    fall_points: float | None = None
    rise_points: float | None = None
    reword: Callable[[str], str] = str

    @property
    def unit(self) -> str:
        return "points" if self.fit.outcome.has_totals else self.fit.specification.trait_unit

    def question(self, *, last: bool) -> dict[str, Any]:
        return question(self.fit, self.variable, self.at, last=last) | {"confidence": self.confidence}

    def estimate(self, row: Any) -> str:
        interval = f"{interval_name(self.confidence)} {span(row['lower'], row['upper'])}"
        return f"{number(row['estimate'])} {self.unit} ({interval})"

    def item(self, name: str) -> str:
        """With its code, by which the checks' sentences and plots know it."""
        return f"{self.labels[name]} ({name})" if self.labels.get(name, name) != name else name

    def with_labels(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(**{name: rows[name].map(self.item) for name in ("item", "other") if name in rows})

    @cached_property
    def invariances(self) -> dict[str, Invariance]:
        recipe = self.fit.recipe
        if not recipe.has_items or len(recipe.items) <= 2:
            return {}
        variables = [name for name in (recipe.time, recipe.arm) if name and name in recipe.variables]
        return invariances(self.fit, variables, refit=False, confidence=self.confidence) if variables else {}


Part = Callable[[Request], Blocks]


class RequestError(LongirtError):
    """The user's own mistake is an error, and not a line in the page."""


@contextmanager
def asked_for() -> Iterator[None]:
    try:
        yield
    except LongirtError as reason:
        raise RequestError(str(reason)) from reason
