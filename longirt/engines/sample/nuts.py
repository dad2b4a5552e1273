"""Run the chains until they have converged, reshaping the coordinates or the steps where the draws call for it."""

import math
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from longirt.engines.sample.chains import BATCH, MAX_DEPTH, STATISTICS, Chain, Tuning
from longirt.engines.sample.convergence import Convergence
from longirt.engines.sample.shape import reshaped
from longirt.engines.sample.whitening import Whitened
from longirt.model.parameters import Parameters, unflatten
from longirt.runtime import in_parallel, to_device

MAX_DRAWS = 4000  # per chain
_WARMUP = 50  # per chain
_PILOTS = 400, 800  # draws in all, after which the coordinates are checked
_BLOCK = 25  # transitions between updates of the progress bar, and so between chances to interrupt
# A standard normal takes a quarter turn, pi / 2, to a fresh draw. A leaf is a little longer, since wide directions are
# the slow ones. Much longer ones overshoot to the mirror image, which flatters the bulk ESS and harms the tails'.
_LEAF_LENGTH = 1.7
_MOST_STEPS = 128  # in a leaf
_MOST_REACH = 8
_ACCEPTANCE = 0.9, 0.96, 0.99  # raised after divergences


class Sample(NamedTuple):
    draws: Parameters  # [chain * draw]
    statistics: dict[str, np.ndarray]  # [chain, draw]
    convergence: Convergence


class Sampler:
    """Chains that share their tuning. Records are [chain, draw, entry of `Chain.advance`]."""

    def __init__(
        self, density: Whitened, latent_mask: np.ndarray, n_chains: int, seed: np.random.SeedSequence, bar: tqdm
    ) -> None:
        self.density = density
        self.bar = bar
        self.n_free = len(density.shape.centre)
        real = np.r_[np.ones(self.n_free, bool), latent_mask]
        on_device = to_device(density)
        self.chains = [Chain(on_device, real, child) for child in seed.spawn(n_chains)]
        self.step_size = min(3 * real.sum() ** -0.25, 0.9)
        self.reach = 1  # of a transition, in quarter turns

    def start_at(self, rivals: Sequence[np.ndarray]) -> None:
        """Every second chain starts from another mode, so that R-hat shows if the chains cannot pass between them."""
        for chain, free in zip(self.chains[1::2], cycle(rivals), strict=False):
            position = np.array(chain.state.z)
            position[: self.n_free] = self.density.shape.standard(free)
            chain.start(chain.density, position)

    def sample(self, judge: Callable[[Parameters], Convergence], n_draws: int, *, extend: bool) -> Sample:
        """With `extend`, `n_draws` per chain is only the first round."""
        for acceptance in _ACCEPTANCE:
            records = self._adapt(acceptance, n_draws)
            wanted = n_draws
            may_restart = acceptance != _ACCEPTANCE[-1]
            while True:
                records = self._extended(records, wanted, stop_at_divergence=may_restart)
                if may_restart and _statistic(records, "diverging").any():
                    break
                result = self._summary(records, judge)
                if not extend or result.convergence.passed or wanted >= MAX_DRAWS:
                    return result
                slow = result.convergence.ess < 0.15 * records[..., 0].size
                if slow and not self._reshape(records, acceptance):  # wide in a way that no shape captures
                    self.reach = min(2 * self.reach, _MOST_REACH)
                wanted = min(wanted + max(wanted // 2, 100), MAX_DRAWS)
            self.step_size = self._tuning().step_size / 2
        raise AssertionError("The last attempt always returns.")

    def _adapt(self, acceptance: float, n_draws: int) -> np.ndarray:
        """Tune, and return the draws so far that may be kept. A first pilot that shows a fault is not."""
        self._find_step_size(acceptance, _WARMUP)
        first, second = (math.ceil(size / len(self.chains)) for size in _PILOTS)
        records = self._extended(self._nothing(), min(first, n_draws))
        if n_draws >= first and self._reshape(records, acceptance):
            records = self._extended(self._nothing(), min(second, n_draws))
            self._reshape(records, acceptance)
        return records

    def _reshape(self, records: np.ndarray, acceptance: float) -> bool:
        """Fit the coordinates to the draws, if they clearly differ. The density that is sampled stays the same."""
        old = self.density.shape
        free = records[..., len(STATISTICS) : len(STATISTICS) + self.n_free]
        if (shape := reshaped(old, free.reshape(-1, self.n_free))) is None:
            return False
        self.density = self.density._replace(shape=shape)
        on_device = self.chains[0].density._replace(shape=to_device(shape))
        for chain in self.chains:
            position = np.array(chain.state.z)
            position[: self.n_free] = shape.standard(old.free(position[: self.n_free])[0])
            chain.start(on_device, position)
        self._find_step_size(acceptance, _WARMUP // 2)
        return True

    def _find_step_size(self, acceptance: float, n_steps: int) -> None:
        self.bar.total += n_steps * len(self.chains)
        for number in range(n_steps // BATCH):
            records = self._advance(self._tuning()._replace(step_size=self.step_size), BATCH)
            # Rejections grow as the square of the step size.
            rejected = max(1 - _statistic(records, "acceptance_rate").mean(), 1e-4)
            factor = np.clip(np.sqrt((1 - acceptance) / rejected), 0.4, 1.5)
            self.step_size = min(self.step_size * factor ** min(1.0, 3 / (number + 1)), 1.0)

    def _tuning(self) -> Tuning:
        """One leaf does for a standard normal. To reach further the tree doubles, and lands two leaves away."""
        depth = 1 if self.reach == 1 else MAX_DEPTH
        length = _LEAF_LENGTH * self.reach / depth
        n_steps = min(math.ceil(length / self.step_size), _MOST_STEPS)
        return Tuning(min(self.step_size, length / n_steps), depth, n_steps)

    def _nothing(self) -> np.ndarray:
        return np.zeros(
            (len(self.chains), 0, len(STATISTICS) + self.n_free + len(self.density.coordinates.layout.constant))
        )

    def _extended(self, records: np.ndarray, n_draws: int, *, stop_at_divergence: bool = False) -> np.ndarray:
        blocks = [records]
        self.bar.total = self.bar.n + (n_draws - records.shape[1]) * len(self.chains)
        for done in range(records.shape[1], n_draws, _BLOCK):
            if stop_at_divergence and _statistic(blocks[-1], "diverging").any():
                break
            blocks.append(self._advance(self._tuning(), min(_BLOCK, n_draws - done)))
        return np.concatenate(blocks, axis=1)

    def _advance(self, tuning: Tuning, n_steps: int) -> np.ndarray:
        records = np.array(in_parallel(lambda chain: chain.advance(tuning, n_steps), self.chains))
        self.bar.update(n_steps * len(self.chains))
        return records

    def _summary(self, records: np.ndarray, judge: Callable[[Parameters], Convergence]) -> Sample:
        flat = records[..., len(STATISTICS) + self.n_free :]
        draws = unflatten(flat.reshape(-1, flat.shape[-1]), self.density.coordinates.layout.shapes)
        return Sample(draws, {name: _statistic(records, name).copy() for name in STATISTICS}, judge(draws))


def _statistic(records: np.ndarray, name: str) -> np.ndarray:
    return records[..., STATISTICS.index(name)]
