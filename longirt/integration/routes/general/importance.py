"""Importance sampling from the Gaussian conditional: what expectation propagation leaves out.

With F = (f / t) / E_q[f / t] for each factor, the likelihood is propagation's times E_q[product of F]. Each F has mean
1, so product of F - sum of (F - 1) has the same mean. It lacks the first-order noise, which is nearly all of it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp, softmax
from scipy.special import ndtri

from longirt.integration.routes.general.conditional import Pseudo
from longirt.integration.routes.general.form import Block, Normals, n_factors, n_states
from longirt.integration.routes.general.panel import Panel
from longirt.integration.routes.general.propagation import Approximation, AtScale, over_scales
from longirt.integration.routes.general.series import along_series, is_series
from longirt.model.parameters import Array
from longirt.model.predictor import Structure
from longirt.runtime import stored

_PAIRS = 32  # of points in a batch
_SERIES_PAIRS = 8
_FINE_NODES = 24
_WIDENING = 1.8


def n_normals(structure: Structure, panel: Panel) -> list[int]:
    """Of each field of `Normals`."""
    n_habits = n_factors(structure, panel.data) * structure.has_habits
    return [panel.data.person_design.shape[1], len(panel.rows) * n_states(structure), n_habits]


def draw_half(structure: Structure, panel: Panel, rng: np.random.Generator) -> np.ndarray:
    """[normal, person, pair]: with its mirror image, a Latin hypercube of the normals that are sampled."""
    n_effects, n_visits, n_habits = n_normals(structure, panel)
    n_sampled, n_pairs = (0, _SERIES_PAIRS) if is_series(structure, panel) else (n_visits, _PAIRS)
    shape = n_effects + n_sampled + n_habits, len(panel.persons), n_pairs
    strata = rng.permuted(np.broadcast_to(np.arange(n_pairs), shape), axis=-1)
    return ndtri((strata + 1 - rng.random(shape)) / (2 * n_pairs)) * rng.choice([-1.0, 1.0], shape)


def as_normals(structure: Structure, panel: Panel, values: Array) -> Normals:
    """From [normal, person, point], in which each visit's states lie together."""
    person, visit, habit = jnp.split(values, np.cumsum(n_normals(structure, panel))[:-1].tolist())
    return Normals(person, visit.reshape(len(panel.rows), -1, *visit.shape[1:]).swapaxes(0, 1), habit)


def likelihood_ratios(
    structure: Structure, blocks: list[Block], panel: Panel, found: Approximation, loglik: Array, half: Array
) -> Array:
    """[person]: an unbiased estimate of the likelihood over exp(`loglik`), from `half` and its mirror image."""
    points = jnp.concatenate([half, -half], axis=-1)
    n_effects, n_visits, _ = n_normals(structure, panel)
    left_out = n_visits * is_series(structure, panel)

    def ratios(scale: Array, pseudo: Pseudo, log_weight: Array) -> Array:
        at = AtScale(structure, blocks, panel, scale)
        given = at.conditional(pseudo)
        moments = given.moments()
        at_nodes = at.at_nodes(pseudo, moments, _FINE_NODES)
        log_mean = logsumexp(at_nodes, -1, keepdims=True)
        skew = softmax(at_nodes) @ np.polynomial.hermite_e.hermegauss(_FINE_NODES)[0][:, None] ** 3
        towards_tails = jax.lax.stop_gradient(skew * jax.lax.rsqrt(moments[1] + 1e-6))

        def arguments(points: Array) -> Array:
            points = jnp.concatenate([points[:n_effects], jnp.zeros((left_out, *points.shape[1:])), points[n_effects:]])
            return given.form.mean + given.form.deviation(given.normals(as_normals(structure, panel, points)))

        def log_ratios(argument: Array) -> Array:
            return at.log_ratios(pseudo, argument) - log_mean

        widened, weight = _widened(points, jax.grad(lambda z: (towards_tails * arguments(z)).sum())(0 * half[..., :1]))
        if left_out:
            correction = 1 + weight * (along_series(given, arguments(widened), log_ratios) - 1)
        else:
            log_ratio = stored(log_ratios(arguments(widened)))
            first_order = (stored(jnp.exp(log_ratio)) - 1).sum((0, 1))
            correction = 1 + weight * (jnp.expm1(stored(log_ratio.sum((0, 1)))) - first_order)
        return jnp.exp(log_weight + given.log_evidence() + log_mean.sum((0, 1, 3)) - loglik)[:, None] * correction

    return over_scales(ratios, found.scale, found.pseudo, found.log_weight).sum(0).mean(1)


def _widened(points: Array, direction: Array) -> tuple[Array, Array]:
    """Points [normal, person, point] stretched along each person's direction, and the weights that undo that.

    Answers at one end of the scale leave the person's level with the prior's tail, which q is too narrow to reach.
    The direction is the one in which the factors' skews add up.
    """
    direction = jax.lax.stop_gradient(direction / jnp.sqrt((direction**2).sum(0) + 1e-100))
    along = (direction * points).sum(0)
    stretch = 1 + (_WIDENING - 1) * (direction**2).sum(0)
    return points + (stretch - 1) * along * direction, stretch * jnp.exp((1 - stretch**2) * along**2 / 2)
