"""What continuous and count items add to the checks, where other items have tests of their categories."""

from typing import NamedTuple

import numpy as np

from longirt.data.coding import Coding
from longirt.data.numbers import CONTINUOUS

_SIXTH_MOMENT = 15.0  # of a standard normal


class NumberResiduals(NamedTuple):
    """Arrays are [row, continuous or count item, node], and zero without an answer."""

    coding: Coding
    observed: np.ndarray  # [row, continuous or count item]
    standard: np.ndarray  # the residual over its SD
    skew: np.ndarray  # which the model gives it

    @classmethod
    def of(cls, coding: Coding, observed: np.ndarray, residual: np.ndarray, chances: np.ndarray) -> NumberResiduals:
        """From the arrays of all items. `chances` has the moments, as in `category_chances`."""
        own = coding.is_number
        mean, square, cube = (chances[:, own, power % chances.shape[2]] for power in (1, 2, 3))
        sd = np.sqrt(np.maximum(square - mean**2, 1e-100))
        return cls(coding, observed[:, own], residual[:, own] / sd, (cube - 3 * mean * square + 2 * mean**3) / sd**3)

    def skews(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[row, item, 1]: the cubed residual less its mean, and a floor for the variance of that."""
        terms, variances = np.zeros((2, len(weight), len(self.coding.items), 1))
        terms[:, self.coding.is_number] = (self.standard**3 - self.skew) @ weight[..., None]
        floor = _SIXTH_MOMENT * (1 + self.skew**2) @ weight[..., None]
        variances[:, self.coding.is_number] = floor * self.observed[..., None]
        return terms, variances

    def surprise(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Minus the log-density less its mean [row, node], and its variance and third moment [row].

        For a normal answer it is half of a chi-square. Counts are left out, since their moments do not give it.
        """
        counted = self.observed & np.array([kind == CONTINUOUS for kind in self.coding.types if kind], bool)
        return ((self.standard**2 - 1) / 2 * counted[..., None]).sum(1), counted.sum(1) / 2, counted.sum(1)
