"""Dropout for simulated trials: at random, given the last total that was seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from longirt.arguments import require_number
from longirt.errors import LongirtError


@dataclass(frozen=True)
class Dropout:
    share: float  # of persons, gone by the last visit
    odds: float  # the ratio of the odds of leaving, per SD of the last total

    def __post_init__(self) -> None:
        require_number("dropout", self.share, 0)
        require_number("dropout_odds", self.odds)
        if self.share >= 1:
            raise LongirtError(f"dropout={self.share!r} must be a share below 1, such as 0.2 for 20%.")
        if not 1e-3 <= self.odds <= 1e3:
            raise LongirtError(f"dropout_odds={self.odds!r} must be an odds ratio from 0.001 to 1000, such as 2.")

    def gone(self, person: np.ndarray, time: np.ndarray, total: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """bool [row]. The same share of those still in leaves after each visit, and nobody comes back."""
        visit = pd.Series(time).groupby(person).rank(method="dense").to_numpy(int) - 1
        if not (last := visit.max()):
            raise LongirtError("dropout= needs repeated visits, and each person has one.")
        rate = 1 - (1 - self.share) ** (1 / last)
        last_seen = np.full(person.max() + 1, last)
        for number in range(last):
            here = (visit == number) & (last_seen[person] == last)
            totals = pd.Series(total[here]).groupby(person[here]).mean()
            if len(totals):
                last_seen[totals.index[rng.random(len(totals)) < self._hazards(totals.to_numpy(), rate)]] = number
        return visit > last_seen[person]

    def _hazards(self, totals: np.ndarray, rate: float) -> np.ndarray:
        """Their mean is `rate`. Only totals that were seen enter, which keeps the dropout at random."""
        from scipy.optimize import brentq

        logits = np.log(self.odds) * (totals - totals.mean()) / (totals.std() or 1.0)
        reach = np.abs(logits).max() + 800
        return expit(logits + brentq(lambda shift: expit(logits + shift).mean() - rate, -reach, reach))


@dataclass(frozen=True, eq=False)
class DropoutByArm(Dropout):
    """Each arm leaves by its own rule. `share` and `odds` are the largest among them."""

    rules: tuple[Dropout, ...]
    arm: np.ndarray  # [row]

    def gone(self, person: np.ndarray, time: np.ndarray, total: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        found = np.zeros(len(person), bool)
        for number, rule in enumerate(self.rules):
            if rule.share and (rows := self.arm == number).any():
                found[rows] = rule.gone(person[rows], time[rows], total[rows], rng)
        return found


def dropout_for(rules: tuple[Dropout, ...], arm: np.ndarray) -> Dropout:
    """Under one rule for all, an arm with worse totals loses more. Otherwise each loses its own share."""
    if len(set(rules)) == 1:
        return rules[0]
    strongest = max((rule.odds for rule in rules), key=lambda odds: abs(np.log(odds)))
    return DropoutByArm(max(rule.share for rule in rules), strongest, rules, arm)
