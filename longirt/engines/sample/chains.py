"""Hamiltonian transitions on a whitened density, one chain to a thread.

A transition takes one leaf of several steps of the integrator. The right length is known where the density is nearly a
standard normal, and a tree of single steps spends half its gradients on finding it. Where chains mix slowly, NumPyro's
NUTS builds a tree of such leaves.
"""

from collections.abc import Callable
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
_DIVERGENT = 1000.0  # an error in the energy, as in Stan and NumPyro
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


class _Move(NamedTuple):
    state: IntegratorState
    energy: Array
    acceptance: Array
    n_leaves: Array
    depth: Array
    diverging: Array


def _one_leaf(leaf: Callable, state: IntegratorState, step_size: Array, seed: Array) -> _Move:
    """Metropolis's rule, which is what a tree of depth 1 comes to. It compiles in half the tree's time."""
    proposal = leaf(step_size, None, state)
    before, after = (end.potential_energy + end.r @ end.r / 2 for end in (state, proposal))
    error = jnp.where(jnp.isnan(after), jnp.inf, after - before)
    acceptance = jnp.exp(-jnp.maximum(error, 0.0))
    is_accepted = (seed[0] + 0.5) / 2.0**32 < acceptance
    state, energy = jax.tree.map(partial(jnp.where, is_accepted), (proposal, after), (state, before))
    return _Move(state, energy, acceptance, 1, 1, error > _DIVERGENT)


def _tree(leaf: Callable, state: IntegratorState, step_size: Array, seed: jax.Array) -> _Move:
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")
    mass = jnp.ones_like(state.r)
    tree = build_tree(leaf, euclidean_kinetic_energy, state, mass, step_size, key, _DIVERGENT, MAX_DEPTH)
    state = IntegratorState(tree.z_proposal, None, tree.z_proposal_pe, tree.z_proposal_grad)
    acceptance = tree.sum_accept_probs / tree.num_proposals
    return _Move(state, tree.z_proposal_energy, acceptance, tree.num_proposals, tree.depth, tree.diverging)


def _transition(
    depth: int, density: Whitened, steps_per_leaf: Array, state: IntegratorState, chance: tuple[Array, Array, jax.Array]
) -> tuple[IntegratorState, Array]:
    """The next state, and one vector of its statistics and parameters."""
    momentum, step_size, seed = chance
    leaf = partial(_leaf, density, steps_per_leaf)
    move = (_one_leaf if depth == 1 else _tree)(leaf, state._replace(r=momentum), step_size, seed)
    position, _, potential, _ = move.state
    n_steps = move.n_leaves * steps_per_leaf
    record = [
        jnp.array([-potential, move.energy, move.acceptance, n_steps, move.depth, move.diverging, step_size], float),
        density.shape.free(position[: len(density.shape.centre)])[0],
        flatten(density.parameters(position)),
    ]
    return move.state._replace(r=None), jnp.concatenate(record)


@partial(compiled, n_static=1)
def _transitions(
    depth: int, density: Whitened, steps_per_leaf: Array, state: IntegratorState, chances: tuple
) -> tuple[IntegratorState, Array]:
    return jax.lax.scan(partial(_transition, depth, density, steps_per_leaf), state, chances)


class Chain:
    """Padding coordinates get no momentum, so they stay at zero and the draws do not depend on the padding."""

    def __init__(self, density: Whitened, real: np.ndarray, seed: np.random.SeedSequence) -> None:
        self.real = np.flatnonzero(real)
        self.rng = np.random.default_rng(seed)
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
        steps = np.array(tuning.steps_per_leaf)
        batches = []
        for _ in range(0, n_draws, BATCH):
            step_sizes = tuning.step_size * self.rng.uniform(1 - _JITTER, 1 + _JITTER, BATCH)
            chances = self._normals(BATCH), step_sizes, self.rng.integers(2**32, size=(BATCH, 2), dtype=np.uint32)
            self.state, records = _transitions(tuning.depth, self.density, steps, self.state, chances)
            batches.append(np.asarray(records))
        return np.concatenate(batches)[:n_draws]
