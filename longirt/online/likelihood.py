"""Update rules for a bank's fixed items. They keep each person's log-likelihood on the bank's grid."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from longirt.arguments import require_number
from longirt.errors import LongirtError
from longirt.online.bank import Bank
from longirt.online.protocol import Estimates, Responses


@dataclass(frozen=True)
class Bayes:
    """The posterior mean and SD under the bank's prior."""

    def __call__(self, estimates: Estimates, responses: Responses) -> Estimates:
        bank, loglik = _accumulated(estimates, responses)
        mean, sd = posterior(bank, loglik)
        return Estimates(mean, estimates.items, sd, loglik.reshape(len(loglik), -1))


@dataclass(frozen=True)
class MaximumLikelihood:
    """The trait of highest likelihood between `lower` and `upper`, with the error from the observed information."""

    lower: float = -4.0
    upper: float = 4.0

    def __post_init__(self) -> None:
        require_number("lower", self.lower, -100, 100)
        require_number("upper", self.upper, self.lower + 0.5, 100)

    def __call__(self, estimates: Estimates, responses: Responses) -> Estimates:
        bank, loglik = _accumulated(estimates, responses)
        grid = bank.grid
        step = bank.grid[1] - bank.grid[0]
        if self.lower < grid[1] or self.upper > grid[-2]:
            raise LongirtError(
                f"This bank covers traits from {grid[1]:.2f} to {grid[-2]:.2f}. Give bounds within that."
            )
        curve = logsumexp(loglik + logsumexp(bank.log_prior, axis=0), axis=2) if loglik.shape[2] > 1 else loglik[..., 0]
        best = np.where((grid >= self.lower) & (grid <= self.upper), curve, -np.inf).argmax(1)
        below, top, above = np.take_along_axis(curve, best[:, None] + np.arange(-1, 2), axis=1).T
        bend = np.maximum(2 * top - below - above, 1e-18)  # of the parabola through the three
        trait = (grid[best] + step * ((above - below) / (2 * bend)).clip(-1, 1)).clip(self.lower, self.upper)
        return Estimates(trait, estimates.items, step / np.sqrt(bend), loglik.reshape(len(loglik), -1))


def posterior(bank: Bank, loglik: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The trait's mean and SD for each log-likelihood [person, node, second node]."""
    log_weight = loglik + bank.log_prior
    weight = np.exp(log_weight - log_weight.max((1, 2), keepdims=True)).sum(2)
    weight /= weight.sum(1, keepdims=True)
    mean = weight @ bank.grid
    return mean, np.sqrt((weight * (bank.grid - mean[:, None]) ** 2).sum(1))


def _accumulated(estimates: Estimates, responses: Responses) -> tuple[Bank, np.ndarray]:
    if (bank := responses.bank) is None:
        raise LongirtError("This rule holds the items fixed, so it needs bank=, such as Bank.from_fit(fit).")
    loglik = estimates.memory_of(bank.log_prior.size).reshape(-1, *bank.log_prior.shape)
    for person, item, category in zip(*responses[:3], strict=True):
        loglik[person] += bank.log_probs[item, category]
    return bank, loglik
