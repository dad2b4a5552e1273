"""A table as plain arrays: the point where pandas ends."""

from dataclasses import dataclass, fields

import numpy as np


@dataclass(frozen=True)
class Rows:
    """One entry per person and visit, in the user's units. Parts that a formula lacks have no columns."""

    codes: np.ndarray  # int16 [row, item]: category counted from 0, or -1 without a response
    score: np.ndarray  # [row]: the (prorated) sum or mean, NaN where there is none; or as in `Coding.numbers`
    person: np.ndarray  # int [row], counted from 0
    fixed: np.ndarray  # [row, term]
    person_design: np.ndarray  # [row, person effect]
    group: np.ndarray  # int [row, grouping factor]: level of each site or crossed factor, -1 for a new level
    group_design: np.ndarray  # [row, group effect]: the columns of all grouping factors side by side
    item_design: np.ndarray  # [row, item term]: the terms of `item_effects` and `discrimination_effects`
    scale_design: np.ndarray  # [row, scale term]: the terms of `person_scale`
    time: np.ndarray  # [row, 1 with `ar1`]: NaN where the table lacks it
    period: np.ndarray  # [row, level within the person]: a number that a period's rows share
    serial_design: np.ndarray  # [row, group with a serial correlation of its own]
    visit_scale_design: np.ndarray  # [row, term of `visit_scale`]

    def __len__(self) -> int:
        return len(self.person)

    def take(self, index: np.ndarray) -> Rows:
        """The rows chosen by a mask or by positions. Persons keep their numbers."""
        return Rows(*(getattr(self, field.name)[index] for field in fields(self)))
