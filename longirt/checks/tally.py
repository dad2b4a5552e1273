"""Tests that sums over rows have mean zero, with persons as the independent units (Newey 1985; Tauchen 1985)."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import stdtr

from longirt.formula.design import Design
from longirt.results.core.uncertainty import holm

ALPHA = 0.01  # for each of five checks, so that a correct model passes them all about 95% of the time
_MAX_CLUSTERS = 4000
_MAX_NUMBERS = 20_000_000
_LEAST_SHARE = 0.1  # a sum that the estimates nearly force to zero is left with numerical error and the priors' pull


def sum_by(group: np.ndarray, n_groups: int, values: np.ndarray) -> np.ndarray:
    """[group, ...] from [row, ...]."""
    members = csr_array((np.ones(len(group)), (group, np.arange(len(group)))), (n_groups, len(group)))
    return (members @ values.reshape(len(group), math.prod(values.shape[1:]))).reshape(n_groups, *values.shape[1:])


class Clusters:
    """Persons or their clusters, or equal sets of them where one sum for each unit and test takes too much memory."""

    def __init__(self, person: np.ndarray, scores: np.ndarray, most_tests: int, design: Design | None = None) -> None:
        persons, place = np.unique(person, return_inverse=True)
        unit = np.arange(len(persons))
        weights = np.ones(len(persons))
        if design is not None:
            unit = np.unique(design.clusters[persons], return_inverse=True)[1]
            weights = design.weights[persons] / design.weights[persons].mean()
        self.count = min(int(unit.max()) + 1, _MAX_CLUSTERS, _MAX_NUMBERS // most_tests)
        self.of_row = unit[place] % self.count
        self.weight = weights[place]  # [row]
        self.fitted = np.zeros((self.count, 0))  # an orthonormal basis of what estimation has taken out of the sums
        if self.count >= 2 * scores.shape[1]:  # with fewer, the tests ignore estimation and err on the quiet side
            summed = sum_by(unit % self.count, self.count, scores * weights[:, None])
            vectors, sizes, _ = np.linalg.svd(summed - summed.mean(0), full_matrices=False)
            self.fitted = vectors[:, sizes > 1e-6 * sizes.max()]


class Tally:
    """An array of tests. Each row adds terms that have mean zero given the person's earlier rows."""

    def __init__(self, clusters: Clusters) -> None:
        self.clusters = clusters
        self.sums: Any = 0.0
        self.variance: Any = 0.0

    def add(self, rows: np.ndarray, terms: np.ndarray, variances: np.ndarray) -> None:
        """`terms` [row, ...] and their `variances` under the model."""
        weight = self.clusters.weight[rows]
        self.sums += sum_by(self.clusters.of_row[rows], self.clusters.count, (terms.T * weight).T)
        self.variance += np.tensordot(weight**2, variances, 1)

    @property
    def total(self) -> np.ndarray:
        return self.sums.sum(0)

    def p_values(self, *, sides: int) -> np.ndarray:
        """NaN for a test without rows. One side is the positive one."""
        count, n_fitted = self.clusters.fitted.shape
        df = max(count - n_fitted - 1, 1)
        spread = self.sums - self.sums.mean(0)
        squares = (spread**2).sum(0)
        explained = (np.tensordot(self.clusters.fitted, spread, (0, 0)) ** 2).sum(0)
        with np.errstate(invalid="ignore", divide="ignore"):
            share = ((1 - explained / squares) * (count - 1) / df).clip(_LEAST_SHARE, 1.0)
            # The sample's own variance is too small whenever a rare answer happens not to occur.
            t = self.total / np.sqrt(share * np.maximum(squares * count / max(count - 1, 1), self.variance))
        return np.where(self.variance > 1e-9, sides * stdtr(df, -np.abs(t) if sides == 2 else -t), np.nan)


def verdict(p: np.ndarray, alpha: float = ALPHA) -> dict[str, np.ndarray]:
    """A table's columns `p`, `p_adjusted` (Holm) and `flagged`."""
    adjusted = np.full(len(p), np.nan)
    tested = np.isfinite(p)
    adjusted[tested] = holm(p[tested])
    return {"p": p, "p_adjusted": adjusted, "flagged": adjusted < alpha}


def no_rows(*columns: str) -> pd.DataFrame:
    """The table of a check that does not apply."""
    return pd.DataFrame(columns=list(columns)).assign(**verdict(np.zeros(0)))


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
