"""Expectation propagation (Minka 2001; for mixed models, Hall and others 2020).

Let t be a factor's pseudo-observation, f the factor itself, and q the Gaussian conditional that all t imply. Exactly,

    likelihood = (evidence of the t) * E_q[product of f / t]

Each t is moved until q * f / t has the mean and variance that its argument has under q. Taking the expectation of each
factor by itself then gives a close approximation, whose gradient needs no derivative of the t.
`importance` adds the rest.

A score's factor is Gaussian already, and is its own t.

A person's scale is no part of the Gaussian: everything is done at each of its nodes, the leading axis here.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp, softmax

from longirt.integration.routes.general.conditional import Conditional, Pseudo, conditional
from longirt.integration.routes.general.form import Block, blocks_of, linear_form, log_factors
from longirt.integration.routes.general.panel import Panel
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import Structure

N_NODES = 8  # along an argument
_MOST_SWEEPS = 100
_LEAST_SHARE = 0.1
_LEAST_VARIANCE = 1e-6  # of an argument; padding has none
_NARROWING = 0.2, 3.0  # how far one sweep may change an argument's variance, since nodes that are far apart misjudge it


class Approximation(NamedTuple):
    scale: Array  # [scale node, person]: the scale residual
    log_weight: Array  # [scale node, person]
    pseudo: Pseudo


class _Sweep(NamedTuple):
    pseudo: Pseudo
    moves: Array  # as in `AtScale.matched`
    share: Array  # [person]: of those moves, which was taken
    enough: Array  # the persons' mean change at which to stop
    number: Array
    is_settled: Array


class AtScale(NamedTuple):
    """One panel under one set of parameters, at one node of the scale."""

    structure: Structure
    blocks: list[Block]
    panel: Panel
    scale: Array  # [person]

    def conditional(self, pseudo: Pseudo) -> Conditional:
        return conditional(linear_form(self.structure, self.blocks, self.panel, self.scale), pseudo)

    def log_ratios(self, pseudo: Pseudo, argument: Array) -> Array:
        """ln f / t"""
        return log_factors(self.blocks, self.scale, argument) - pseudo.log_value(argument)

    def of_scores(self) -> Pseudo:
        """The factors of a normal family."""
        sd = jnp.concatenate([block.item[:, None, :, :1] for block in self.blocks])
        cells = self.panel.data.response, self.panel.data.observed
        response, observed = (values.T.reshape(-1, *self.panel.rows.shape, 1) for values in cells)
        return Pseudo(response * observed / sd**2, observed / sd**2)

    def loglik(self, pseudo: Pseudo) -> Array:
        """[person]: propagation's approximation, which for scores is exact."""
        if self.structure.family.is_normal:
            given = self.conditional(self.of_scores())
            at_mean = log_factors(self.blocks, self.scale, given.form.mean).sum((0, 1, 3))
            return at_mean + (given.whitened_pull() ** 2).sum(0) / 2 + given.log_jacobian()
        given = self.conditional(pseudo)
        return given.log_evidence() + logsumexp(self.at_nodes(pseudo, given.moments(), N_NODES), -1).sum((0, 1))

    def at_nodes(self, pseudo: Pseudo, moments: tuple[Array, Array], n_nodes: int) -> Array:
        """ln of f / t times the weight, at Gauss-Hermite nodes of each argument."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(n_nodes)
        argument = moments[0] + jnp.sqrt(moments[1] + _LEAST_VARIANCE) * nodes
        return self.log_ratios(pseudo, argument) + np.log(weights / weights.sum())

    def matched(self, pseudo: Pseudo, moments: tuple[Array, Array]) -> tuple[Pseudo, Array]:
        """Each pseudo-observation matched to its factor, and how that moves each argument's mean and precision.

        The moves are [2, factor, visit, person], relative to the argument's SD and precision.
        """
        nodes = np.polynomial.hermite_e.hermegauss(N_NODES)[0]
        weight = softmax(self.at_nodes(pseudo, moments, N_NODES))
        mean = moments[0]
        variance = moments[1] + _LEAST_VARIANCE
        shift = (weight * nodes).sum(-1, keepdims=True)
        narrowing = ((weight * nodes**2).sum(-1, keepdims=True) - shift**2).clip(*_NARROWING)
        added = jnp.maximum((1 / narrowing - 1) / variance, -pseudo.precision)
        pull = shift * jnp.sqrt(variance) * (1 / variance + added)
        moves = jnp.stack([shift, added * variance])[..., 0]
        return Pseudo(pseudo.linear + pull + added * mean, pseudo.precision + added), moves


def propagate(
    structure: Structure, parameters: Parameters, panel: Panel, start: Approximation, tolerance: Array, reduction: Array
) -> Approximation:
    """Sweep until no argument moves by more than `tolerance`, or the persons' mean change has fallen by `reduction`."""
    blocks = blocks_of(structure, parameters, panel)

    def settle(scale: Array, pseudo: Pseudo) -> Pseudo:
        at = AtScale(structure, blocks, panel, scale)
        if structure.family.is_normal:
            return at.of_scores()

        def sweep(last: _Sweep) -> _Sweep:
            matched, moves = at.matched(last.pseudo, at.conditional(last.pseudo).moments())
            share = jnp.where(last.number == 0, 1.0, _relaxed(last.share, last.moves, moves))
            pseudo = jax.tree.map(lambda old, new: old + share[:, None] * (new - old), last.pseudo, matched)
            change = jnp.abs(moves).sum(0).max((0, 1))
            enough = jnp.where(last.number == 0, reduction * change.mean(), last.enough)
            is_settled = ~((change.max() > tolerance) & (change.mean() > enough))
            return _Sweep(pseudo, moves, share, enough, last.number + 1, is_settled)

        still = jnp.zeros((2, *pseudo.linear.shape[:-1]))
        first = _Sweep(pseudo, still, jnp.ones_like(scale), 0 * tolerance, 0, False)
        return jax.lax.while_loop(lambda last: ~last.is_settled & (last.number < _MOST_SWEEPS), sweep, first).pseudo

    return start._replace(pseudo=over_scales(settle, start.scale, start.pseudo))


def _relaxed(share: Array, before: Array, moves: Array) -> Array:
    """[person]: the share of the update to take, by Aitken's relaxation (Irons and Tuck 1969).

    All factors move at once, and many that say the same overshoot together.
    """
    difference = before - moves
    ratio = (before * difference).sum((0, 1, 2)) / ((difference**2).sum((0, 1, 2)) + 1e-100)
    return jnp.where(ratio > 0, share * ratio, 1.0).clip(_LEAST_SHARE, 1.0)


def by_scale_node(structure: Structure, blocks: list[Block], panel: Panel, found: Approximation) -> Array:
    """[scale node, person]: the approximate log-likelihood, with the node's weight."""

    def loglik(scale: Array, pseudo: Pseudo) -> Array:
        return AtScale(structure, blocks, panel, scale).loglik(pseudo)

    return found.log_weight + over_scales(loglik, found.scale, found.pseudo)


def over_scales(function: Callable[..., Any], *by_node: Any) -> Any:
    """One node at a time, which keeps memory and each node's own number of sweeps."""
    if len(by_node[0]) > 1:
        return jax.lax.map(lambda parts: function(*parts), by_node)
    return jax.tree.map(lambda values: values[None], function(*jax.tree.map(lambda values: values[0], by_node)))
