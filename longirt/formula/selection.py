"""Which columns and rows of a table are used, and why each of the other rows is not."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from longirt.data.adam import refuse_derived_rows
from longirt.data.table import gaps, named_column, require_columns
from longirt.errors import LongirtError
from longirt.formula.language.syntax import Formula
from longirt.wording import counted, joined, listed

NO_RESPONSES = "no responses"
TOO_FEW_ITEMS = "too few items for a score"
ZERO_WEIGHT = "weight of 0"
MAX_SUBGROUPS = 30

_FIRST_ROWS = 1000  # most other columns show too many values within these


@dataclass(frozen=True)
class Table:
    """The user's columns that are in use, as they came."""

    frame: pd.DataFrame
    covariates: tuple[str, ...]  # with time and arm, whether or not the formula uses them
    ids: tuple[str, ...]
    reasons: np.ndarray  # [row]: its gap, or ""

    @cached_property
    def position(self) -> np.ndarray:
        return np.flatnonzero(self.reasons == "")

    @cached_property
    def complete(self) -> pd.DataFrame:
        return self.frame.iloc[self.position]


def select_table(formula: Formula, data: pd.DataFrame, roles: dict[str, str | None]) -> Table:
    groupings = [name for key in formula.keys for name in key]
    require_columns(data, formula.items, "item")
    require_columns(data, [*formula.variables, *formula.clock], "covariate")
    require_columns(data, groupings, "grouping column")
    named = _named_roles(data, roles)
    refuse_derived_rows(data)
    ids = tuple(dict.fromkeys([*groupings, *(name for role, name in named.items() if role == "person")]))
    in_roles = [name for role, name in named.items() if role != "person"]
    covariates = tuple(dict.fromkeys([*formula.variables, *formula.clock, *in_roles]))
    names = list(dict.fromkeys([*ids, *covariates]))
    if both := [item for item in formula.items if item in names]:
        raise LongirtError(
            f"{listed(both)} cannot be both a response and a covariate or id. Take it off one side of the formula."
        )
    frame = data[[*names, *formula.items]]
    return Table(frame, covariates, ids, _gap_reasons(frame, names))


def spare_groups(data: pd.DataFrame, table: Table, n_persons: int) -> pd.DataFrame:
    """A copy of the unused columns with few values. Names, dates of birth and the like have more."""
    most = min(MAX_SUBGROUPS, n_persons // 2)
    names = []
    for name in data.columns[~data.columns.duplicated(keep=False)]:
        with suppress(TypeError, NotImplementedError):  # cells that hold lists
            if name not in table.frame and all(
                rows.nunique() <= most for rows in (data[name].head(_FIRST_ROWS), data[name])
            ):
                names.append(name)
    return data[names].copy()


def _named_roles(data: pd.DataFrame, roles: dict[str, str | None]) -> dict[str, str]:
    named = {role: name for role, name in roles.items() if name is not None}
    for role, name in named.items():
        named_column(data, role, name)
    if len(set(named.values())) < len(named):
        raise LongirtError(f"One column has two roles in {named}. Give each role a column of its own.")
    return named


def _gap_reasons(frame: pd.DataFrame, names: Iterable[str]) -> np.ndarray:
    """For each row, the first of the named columns in which it has a gap, as a phrase; or "" for none."""
    reasons = np.full(len(frame), "", dtype=object)
    for name in reversed(list(names)):
        reasons[gaps(frame[name])] = f"gap in {name!r}"
    if (reasons != "").all():
        raise LongirtError(
            f"No row is complete ({tally(reasons)}). Fill the gaps, or take those columns out of the formula."
        )
    return reasons


def tally(reasons: np.ndarray) -> str:
    return joined([f"{reason}: {counted(count, 'row')}" for reason, count in pd.Series(reasons).value_counts().items()])


def left_out_table(reasons: np.ndarray) -> pd.DataFrame:
    (row,) = np.nonzero(reasons != "")
    return pd.DataFrame({"row": row, "reason": pd.array(reasons[row], dtype="str")})
