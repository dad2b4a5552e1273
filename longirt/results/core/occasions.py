"""A fit's rows with responses, sorted into visits and arms."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.data.scores import on_another_form
from longirt.formula.covariates import as_numbers, is_numeric
from longirt.formula.levels import as_factor, order_levels, plain
from longirt.formula.outcome import Outcome
from longirt.model.predictor import Data
from longirt.results.core.fitted import Fitted, once_per_fit
from longirt.results.core.grids import FEW_VALUES, enrolled, visit_order

_N_PERIODS = 8


class Groups(NamedTuple):
    number: np.ndarray  # [row]
    labels: list[Any]  # a value, or for a period that pools several its range in words
    values: list[Any]  # the value, or a period's median


class Occasions(NamedTuple):
    """Sorted by person and then by time. Persons keep their numbers in the design."""

    data: Data
    rows: np.ndarray  # places in `design.rows`
    visit: Groups
    arm: Groups
    in_time_order: bool  # otherwise each person's rows are in the table's order
    planned: np.ndarray  # [row]: a number for its planned visit, or else for its time

    @property
    def is_first(self) -> np.ndarray:
        return np.diff(self.data.person, prepend=-1) > 0

    @property
    def is_last(self) -> np.ndarray:
        return np.roll(self.is_first, -1)

    def totals(self, outcome: Outcome) -> np.ndarray:
        return np.where(self.on_another_form, np.nan, outcome.totals(self.data.response, self.data.observed))

    @property
    def on_another_form(self) -> np.ndarray:
        """[row]: whether its whole visit or arm lacks an item, so that its total compares with no other."""
        return on_another_form(self.data.observed.T, self.planned, self.arm.number)

    @property
    def cell(self) -> np.ndarray:
        """[row]: a place in `cells()`."""
        return self.visit.number * len(self.arm.labels) + self.arm.number

    def cells(self) -> pd.DataFrame:
        return pd.DataFrame({"visit": self.visit.labels}).merge(pd.DataFrame({"arm": self.arm.labels}), how="cross")


@once_per_fit
def occasions(fit: Fitted) -> Occasions:
    study = fit.recipe.study
    rows = np.flatnonzero(fit.design.answered)
    frame = enrolled(fit).iloc[rows]
    order = visit_order(fit, frame) if study.ordered else rows
    by_time = np.lexsort((order, fit.design.rows.person[rows]))
    rows = rows[by_time]
    frame = frame.iloc[by_time]
    visit, arm = (grouped(fit, frame, name) for name in (study.time, study.arm))
    planned = visit.number if study.time is None else pd.factorize(study.planned(frame[study.time]))[0]
    return Occasions(fit.specification.data(fit.design.rows.take(rows)), rows, visit, arm, study.ordered, planned)


def grouped(fit: Fitted, frame: pd.DataFrame, name: str | None) -> Groups:
    """Rows by their planned visit, arm or value. Many numbers are cut into equally full periods."""
    study = fit.recipe.study
    if name is None:
        return Groups(np.zeros(len(frame), int), ["all"], ["all"])
    column = study.planned(frame[name]) if name == study.time else frame[name]
    if not is_numeric(column) or (name == study.arm and 0 < len(study.arms) <= FEW_VALUES):
        levels = list((name == study.arm and study.arms) or order_levels(column))
        return Groups(as_factor(column, levels).codes.astype(int), levels, levels)
    numbers = as_numbers(column)
    values, number = np.unique(numbers, return_inverse=True)
    if len(values) <= FEW_VALUES:
        return Groups(number, list(map(plain, values)), list(map(plain, values)))
    cuts = np.quantile(numbers, np.arange(1, _N_PERIODS) / _N_PERIODS)
    number = np.unique(np.searchsorted(cuts, numbers), return_inverse=True)[1]
    periods = pd.Series(numbers).groupby(number)
    labels = [
        f"{low:g}" + f" to {high:g}" * (high > low) for low, high in periods.agg(["min", "max"]).to_numpy().tolist()
    ]
    return Groups(number, labels, list(map(plain, periods.quantile(0.5, interpolation="lower"))))


def shown_values(fit: Fitted, name: str) -> list[Any]:
    """The values at which to report a column when the user names none. For time, the last is the last planned visit."""
    study = fit.recipe.study
    values = grouped(fit, enrolled(fit)[fit.design.answered], name).values
    return [*values[:-1], study.visits[-1]] if name == study.time and study.visits else values


def last_visit(fit: Fitted) -> dict[str, Any]:
    """As `at=` takes it; empty without time in the model. Without planned visits it is the last period's median."""
    if not fit.recipe.models_time:
        return {}
    fit.recipe.require("order")
    time = fit.recipe.require("time")
    return {time: shown_values(fit, time)[-1]}
