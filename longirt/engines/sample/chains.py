"""NumPyro's NUTS transition on a whitened density, one chain to a thread.

Each leaf of the tree is several steps of the integrator. The right length is known where the density is nearly a
standard normal, and a tree of single steps spends half its gradients on finding it.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy

from longirt.engines.sample.whitening import Whitened
from longirt.model.parameters import Array, flatten
from longirt.runtime import compiled, stored, to_device

MAX_DEPTH = 2
BATCH = 5  # transitions in one call, which costs about as much as a small model's transition
_JITTER = 0.25  # of the step size, so that no direction comes back to where it began every time
STATISTICS = ("lp", "energy", "acceptance_rate", "n_steps", "tree_depth", "diverging", "step_size")


class Tuning(NamedTuple):
    step_size: float
    depth: int
    steps_per_leaf: int


def _leaf(density: Whitened, n_steps: Array, step_size: Array, _mass: Array, state: IntegratorState) -> IntegratorState:
    """Split Hamiltonian integration (Shahbaba and others 2014): the density's standard normal part is a rotation.

    Only the small remainder is discretised, which allows steps twice as long as the usual leapfrog's.
    """
    cos, sin = stored((jnp.cos(step_size), jnp.sin(step_size)))

    def step(_: Array, state: IntegratorState) -> IntegratorState:
        position, momentum, _, gradient = state
        momentum -= step_size / 2 * (gradient - position)
        position, momentum = cos * position + sin * momentum, cos * momentum - sin * position
        energy, gradient = jax.value_and_grad(lambda position: -density.log_density(position))(position)
        return IntegratorState(position, momentum - step_size / 2 * (gradient - position), energy, gradient)

    return jax.lax.fori_loop(0, n_steps, step, IntegratorState(*state))


def _transition(
    density: Whitened, counts: Array, state: IntegratorState, chance: tuple[Array, Array, Array]
) -> tuple[IntegratorState, Array]:
    """The next state, and one vector of its statistics and parameters. `counts` are the depth and steps per leaf."""
    depth, steps_per_leaf = counts
    momentum, step_size, seed = chance
    key, mass = jax.random.wrap_key_data(seed, impl="threefry2x32"), jnp.ones_like(momentum)
    tree = build_tree(
        partial(_leaf, density, steps_per_leaf),
        euclidean_kinetic_energy,
        state._replace(r=momentum),
        mass,
        step_size,
        key,
        max_tree_depth=(depth, MAX_DEPTH),
    )
    acceptance = tree.sum_accept_probs / tree.num_proposals
    statistics = [
        -tree.z_proposal_pe,
        tree.z_proposal_energy,
        acceptance,
        tree.num_proposals * steps_per_leaf,
        tree.depth,
        tree.diverging,
        step_size,
    ]
    position = tree.z_proposal
    record = [
        jnp.array(statistics, float),
        density.shape.free(position[: len(density.shape.centre)])[0],
        flatten(density.parameters(position)),
    ]
    return IntegratorState(position, None, tree.z_proposal_pe, tree.z_proposal_grad), jnp.concatenate(record)


@compiled
def _transitions(
    density: Whitened, counts: Array, state: IntegratorState, chances: tuple
) -> tuple[IntegratorState, Array]:
    return jax.lax.scan(partial(_transition, density, counts), state, chances)


class Chain:
    """Padding coordinates get no momentum, so they stay at zero and the draws do not depend on the padding."""

    def __init__(self, density: Whitened, real: np.ndarray, seed: np.random.SeedSequence) -> None:
        self.real, self.rng = np.flatnonzero(real), np.random.default_rng(seed)
        self.size = len(real)
        self.start(density, self._normals(1)[0])

    def start(self, density: Whitened, position: np.ndarray) -> None:
        """At `position`, or nearer the centre if the density vanishes there.

        A transition with a step size of zero evaluates the density and its gradient, so nothing more is compiled. The
        placeholder potential is so high that its proposal is always accepted.
        """
        self.density = density
        for shrink in (1.0, 0.3, 0.0):
            self.state = to_device(IntegratorState(position * shrink, None, np.float64(1e300), 0 * position))
            if self.advance(Tuning(0.0, 1, 1), 1)[0, 0] > -1e299:
                break

    def _normals(self, count: int) -> np.ndarray:
        values = np.zeros((count, self.size))
        values[:, self.real] = self.rng.standard_normal((count, len(self.real)))
        return values

    def advance(self, tuning: Tuning, n_draws: int) -> np.ndarray:
        """[draw, entry]: `STATISTICS`, then the free values, then the flattened parameters."""
        counts = np.array([tuning.depth, tuning.steps_per_leaf])
        batches = []
        for _ in range(0, n_draws, BATCH):
            step_sizes = tuning.step_size * self.rng.uniform(1 - _JITTER, 1 + _JITTER, BATCH)
            chances = self._normals(BATCH), step_sizes, self.rng.integers(2**32, size=(BATCH, 2), dtype=np.uint32)
            self.state, records = _transitions(self.density, counts, self.state, chances)
            batches.append(np.asarray(records))
        return np.concatenate(batches)[:n_draws]
