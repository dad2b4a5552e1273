"""The study's design, as every result reads it. Each part is declared, or follows beyond doubt, or is unknown."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.formula.covariates import as_numbers
from longirt.formula.levels import Label, as_factor, nearest_places
from longirt.formula.study.arms import first_if_chosen
from longirt.formula.study.ties import Operand, Product
from longirt.wording import joined, listed

_REQUESTS = {
    "person": "This needs to know who is who. Add a term such as (1 | id) to the formula, or fit with person='id'.",
    "time": "This needs to know which column is time, and the formula leaves that open. Name it in time= when fitting.",
    "arm": "This needs to know which column is the arm. Name it in arm= when fitting.",
    "order": (
        "This needs the order of the visits, and the labels of {time!r} do not give it. List them in order in visits= "
        "when fitting, or make the column an ordered categorical."
    ),
    "visits": (
        "This needs the planned visits, and the values of {time!r} do not show beyond doubt which those are. List "
        "them in visits= when fitting, and each time counts for the nearest."
    ),
    "baseline": (
        "This needs the baseline, and {time!r} has no responses at a time 0 or a label Baseline. Name the baseline "
        "visit in baseline= when fitting, or say baseline=False if the table has none."
    ),
    "control": "This needs the control arm, and the alphabet cannot say which of {arms} that is. Name it in control=.",
}
_NO_BASELINE = "This needs a baseline visit, and baseline=False says that the table has none."


@dataclass(frozen=True)
class StudyDesign:
    """Plain data, without any person's id or row. None means unknown."""

    person: str | None = None
    time: str | None = None
    numeric_time: bool = False  # otherwise the visits are labels
    visits: tuple[Label, ...] | None = None  # the planned ones with responses, in order
    baseline: Label | None = None
    without_baseline: bool = False  # declared with baseline=False
    arm: str | None = None
    arms: tuple[Label, ...] = ()  # the control first, where it is known
    control: Label | None = None
    crossover: bool = False  # whether anyone changes arms
    timed: tuple[str, ...] = ()  # the formula's columns that are functions of time alone
    products: dict[str, Product] = field(default_factory=dict)  # each after the columns that it is made from
    empty_cells: tuple[tuple[Label, str, Label], ...] = ()  # a visit, a column and a value that nobody had there
    inherited: bool = False  # from a file of format 1, whose baseline was the first visit

    @property
    def ordered(self) -> bool:
        return self.numeric_time or self.visits is not None

    def require(self, part: str) -> Any:
        """The "person", "time", "order", "visits", "baseline", "arm" or "control". Asks for it if it is unknown."""
        if part in ("order", "visits", "baseline"):
            self.require("time")
        if part == "visits":
            self.require("order")
        if part == "control":
            self.require("arm")
        if part == "baseline" and self.without_baseline:
            raise LongirtError(_NO_BASELINE)
        value = (self.ordered or None) if part == "order" else getattr(self, part)
        if value is None:
            raise LongirtError(_REQUESTS[part].format(time=self.time, arms=listed(self.arms)))
        return value

    def order_of(self, times: pd.Series) -> np.ndarray:
        """[row]: numbers that rise with time."""
        self.require("order")
        return as_numbers(times) if self.numeric_time else self.visit_of(times)

    def visit_of(self, times: pd.Series) -> np.ndarray:
        """[row]: the place in `visits` that each time counts for, or -1 for a gap."""
        visits = self.require("visits")
        return nearest_places(as_numbers(times), visits) if self.numeric_time else as_factor(times, visits).codes + 0

    def planned(self, times: pd.Series) -> pd.Series:
        """Each time as its planned visit. Labels, and numbers without planned visits, stay as they are."""
        if self.visits is None or not self.numeric_time:
            return times
        return pd.Series(np.array([*self.visits, np.nan], float)[self.visit_of(times)], times.index, name=times.name)

    def in_empty_cell(self, frame: pd.DataFrame) -> np.ndarray:
        """[row]: whether the fit has no mean there, as for an arm that lacks a visit."""
        found = np.zeros(len(frame), bool)
        for visit, name, value in self.empty_cells:
            found |= ((self.planned(frame[self.time]) == visit) & (frame[name] == value)).to_numpy()
        return found

    @property
    def empty_cells_in_words(self) -> str:
        return joined([f"{name} = {value} at {self.time} = {visit}" for visit, name, value in self.empty_cells], 4)

    def lines(self) -> list[str]:
        """The design as it is printed."""
        lines = []
        if self.time is not None:
            unknown = "not known" if self.numeric_time else "order not known"
            visits = f"{unknown} (visits=)" if self.visits is None else _abridged(self.visits)
            baseline = "none" if self.without_baseline else "not known (baseline=)"
            if self.baseline is not None:
                baseline = f"{self.baseline}" + ", as an earlier release chose it" * self.inherited
            lines.append(f"Planned visits ({self.time}): {visits}; baseline: {baseline}")
        if self.arms:
            control = "not known (control=)" if self.control is None else self.control
            lines.append(f"Arms ({self.arm}): {_abridged(self.arms)}; control: {control}")
        ties = [f"{name} with {self.time}" for name in self.timed]
        ties += [
            f"{name} with {' and '.join(p.sources)}" for name, p in self.products.items() if name not in self.timed
        ]
        return lines + [f"Columns that move with others: {joined(ties, separator='; ')}"] * bool(ties)

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> StudyDesign:
        products = {
            name: Product(Operand(*first), Operand(*second), coefficients)
            for name, (first, second, coefficients) in saved["products"].items()
        }
        return cls(**{**saved, "products": products})

    @classmethod
    def from_format_1(
        cls, person: str | None, time: str | None, arm: str | None, baseline: Any, levels: Mapping[Any, tuple]
    ) -> StudyDesign:
        """What releases up to 0.2.0 saved. There, labels had a baseline if and only if they had an order."""
        arms = levels.get(arm, ())
        return cls(
            person=person,
            time=time,
            numeric_time=time is not None and time not in levels,
            visits=None if baseline is None else levels.get(time),
            baseline=baseline,
            arm=arm,
            arms=arms,
            control=first_if_chosen(arms),
            inherited=True,
        )


def _abridged(labels: tuple[Label, ...]) -> str:
    shown = labels if len(labels) <= 8 else (*labels[:3], "...", labels[-1])
    return ", ".join(f"{label:.6g}" if isinstance(label, float) else str(label) for label in shown)
