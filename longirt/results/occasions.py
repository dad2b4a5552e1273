"""A fit's rows with responses, sorted into visits and arms."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.formula.covariates import as_numbers, is_numeric
from longirt.formula.levels import as_factor, order_levels, plain
from longirt.formula.outcome import Outcome
from longirt.model.predictor import Data
from longirt.results.fitted import Fitted, once_per_fit
from longirt.results.grids import FEW_VALUES, enrolled

_N_PERIODS = 8
_STRAY = 0.05  # of the fullest group


class Groups(NamedTuple):
    number: np.ndarray  # [row]
    labels: list[Any]

    @property
    def final(self) -> int:
        """The last group that is more than a few stray rows."""
        sizes = np.bincount(self.number)
        return int(np.flatnonzero(sizes >= _STRAY * sizes.max())[-1])


class Occasions(NamedTuple):
    """Sorted by person and then by time. Persons keep their numbers in the design."""

    data: Data
    rows: np.ndarray  # places in `design.rows`
    visit: Groups
    arm: Groups
    in_time_order: bool  # otherwise each person's rows are in the table's order

    @property
    def is_first(self) -> np.ndarray:
        return np.diff(self.data.person, prepend=-1) > 0

    @property
    def is_last(self) -> np.ndarray:
        return np.roll(self.is_first, -1)

    def totals(self, outcome: Outcome) -> np.ndarray:
        return outcome.totals(self.data.response, self.data.observed)

    @property
    def cell(self) -> np.ndarray:
        """[row]: a place in `cells()`."""
        return self.visit.number * len(self.arm.labels) + self.arm.number

    def cells(self) -> pd.DataFrame:
        return pd.DataFrame({"visit": self.visit.labels}).merge(pd.DataFrame({"arm": self.arm.labels}), how="cross")


@once_per_fit
def occasions(fit: Fitted) -> Occasions:
    recipe, rows = fit.recipe, np.flatnonzero(fit.design.answered)
    frame = enrolled(fit).iloc[rows]
    visit = arm = Groups(np.zeros(len(rows), int), ["all"])
    order, in_time_order = rows, False
    if recipe.time is not None:
        time = frame[recipe.time]
        visit, in_time_order = grouped(time), is_numeric(time) or recipe.baseline is not None
        order = as_numbers(time) if is_numeric(time) else visit.number if in_time_order else rows
    if recipe.arm is not None:
        arm = grouped(frame[recipe.arm])
    by_time = np.lexsort((order, fit.design.rows.person[rows]))
    visit, arm = (groups._replace(number=groups.number[by_time]) for groups in (visit, arm))
    data = fit.specification.data(fit.design.rows.take(rows[by_time]))
    return Occasions(data, rows[by_time], visit, arm, in_time_order)


def grouped(column: pd.Series) -> Groups:
    """By value. Many numbers are cut into equally full groups, each labelled with its median."""
    if not is_numeric(column):
        levels = order_levels(column)[0]
        return Groups(as_factor(column, levels).codes.astype(int), list(levels))
    values = as_numbers(column)
    labels, number = np.unique(values, return_inverse=True)
    if len(labels) > FEW_VALUES:
        cuts = np.quantile(values, np.arange(1, _N_PERIODS) / _N_PERIODS)
        number = np.unique(np.searchsorted(cuts, values), return_inverse=True)[1]
        labels = pd.Series(values).groupby(number).quantile(0.5, interpolation="lower").to_numpy()
    return Groups(number, list(map(plain, labels)))


def last_visit(fit: Fitted) -> dict[str, Any]:
    """As `at=` takes it; empty without a time. Of many different times it is the median of the last period."""
    if (time := fit.recipe.time) is None:
        return {}
    visits = grouped(enrolled(fit)[time][fit.design.answered])
    return {time: visits.labels[visits.final]}
