"""Persons' posteriors as weighted points: draws from the Gaussian conditional, weighted by f / t.

The weights of a long series would all fall on one point. So the more they vary, the more a visit relies on its own
factors alone and on the others' pseudo-observations, which is propagation's marginal for that visit.
"""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_softmax, logsumexp, softmax
from scipy.linalg import solve_triangular
from scipy.special import ndtri

from longirt.integration.points import Points
from longirt.integration.routes.general.conditional import Pseudo
from longirt.integration.routes.general.form import Block, Normals, blocks_of, first_testlets
from longirt.integration.routes.general.importance import as_normals, n_normals
from longirt.integration.routes.general.panel import Panel
from longirt.integration.routes.general.propagation import Approximation, AtScale, over_scales
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import Predictor, Structure, item_terms, predictor

_POINTS_PER_NORMAL = 4  # that give them an exactly unit covariance
_LEAST_VISIT_NORMALS = 24  # that differ from each other


def posterior_points(
    structure: Structure, parameters: Parameters, panel: Panel, found: Approximation, table: Array, signs: Array
) -> Points:
    """`table` [normal, point] is shared by all persons, whose `signs` [normal, person] keep their errors apart.

    With several traits, `at` has a predictor for each.
    """
    blocks = blocks_of(structure, parameters, panel)
    standard = as_normals(structure, panel, table[:, None] * signs[..., None])

    def weighed(scale: Array, pseudo: Pseudo, log_weight: Array) -> tuple[Array, ...]:
        at = AtScale(structure, blocks, panel, scale)
        given = at.conditional(pseudo)
        normals = given.normals(standard)
        by_visit = at.log_ratios(pseudo, given.form.mean + given.form.deviation(normals)).sum(0)
        whole = by_visit.sum(0)
        trust = 1 / (1 + whole.var(-1, keepdims=True) ** 2)
        together = _log_mean_exp(whole)
        apart = _log_mean_exp(by_visit).sum(0)
        of_node = log_weight + given.log_evidence() + apart + trust[:, 0] * (together - apart)
        weights = trust * whole, trust * whole + (1 - trust) * by_visit
        return normals, *(of_node[:, None] + log_softmax(values) for values in weights)

    def with_scale_nodes(values: Array) -> Array:
        return jnp.moveaxis(values, 0, -2).reshape(*values.shape[1:-1], len(values) * values.shape[-1])

    normals, *log_weights = jax.tree.map(
        with_scale_nodes, over_scales(weighed, found.scale, found.pseudo, found.log_weight)
    )
    of_person, of_visit = map(softmax, log_weights)
    scale = jnp.repeat(found.scale.T, table.shape[1], axis=1)
    first_habits = np.cumsum([0, *(block.n_factors for block in blocks[:-1])]).tolist()
    at = list(
        map(partial(_predictor, normals, scale), blocks, first_habits, first_testlets(structure, blocks), strict=True)
    )
    lasting = jnp.concatenate([normals.person, scale[None][: structure.visit_scale_varies]])
    weight = of_visit.reshape(panel.rows.size, -1)
    return Points(at if structure.traits else at[0], weight, jnp.moveaxis(lasting, 0, -1), of_person, panel.rank)


def _log_mean_exp(values: Array) -> Array:
    return logsumexp(values, -1) - np.log(values.shape[-1])


def _predictor(normals: Normals, scale: Array, block: Block, first_habit: int, first_testlet: int) -> Predictor:
    structure, row, item, data = block
    person, habit = (jnp.moveaxis(values, 0, -1)[data.person] for values in (normals.person, normals.habit))
    states = jnp.moveaxis(normals.states, 0, -1).reshape(len(data.person), scale.shape[1], -1)
    effects = row.group[:, None] + (row.person[:, None] * person).sum(-1)
    effects += (row.period[:, None] * states[..., 1 : 1 + structure.n_periods]).sum(-1)
    visit: Array = states[..., 0]
    if row.visit.ndim > 1:  # among several traits; a score's visit term is its residual, and no part of its trait
        row, visit = row.with_one_visit_term(states[..., : row.visit.shape[1]] * structure.has_visit_term)
    habit = habit[..., first_habit : first_habit + len(item)]
    testlet = states[..., first_testlet : first_testlet + structure.n_testlets]
    return predictor(structure, row, effects, visit, scale[data.person], item_terms(structure, row, habit, testlet))


def point_table(structure: Structure, panel: Panel, n_points: int) -> np.ndarray:
    """[normal, point]. Visits that lie far apart hardly meet, so a long series goes round the same normals again."""
    n_effects, n_visits, n_habits = n_normals(structure, panel)
    room = min(n_visits, max(n_points // _POINTS_PER_NORMAL - n_effects - n_habits, _LEAST_VISIT_NORMALS))
    visits = n_effects + np.arange(n_visits) % room
    places = np.r_[np.arange(n_effects), visits, n_effects + room + np.arange(n_habits)]
    return _even_normals(n_effects + room + n_habits, n_points)[places]


@cache
def _even_normals(n_dimensions: int, n_points: int) -> np.ndarray:
    """[normal, point]: Sobol points in mirrored pairs, with exactly unit covariance if they are enough for that."""
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(n_dimensions, rng=0).random(n_points // 2).clip(1e-9, 1 - 1e-9)).T
    covariance = half @ half.T / half.shape[1]
    are_enough = _POINTS_PER_NORMAL * n_dimensions <= n_points
    root = np.linalg.cholesky(covariance) if are_enough else np.diag(np.sqrt(np.diag(covariance)))
    half = solve_triangular(root, half, lower=True)
    return np.hstack([half, -half])
