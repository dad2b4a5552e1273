"""Each person's latent mode, by Newton's method with a step size of their own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from longirt.integration.routes.nested.gaussian import Conditional, Pseudo, conditional, expand, per_person
from longirt.model.parameters import Array, Parameters, by_row
from longirt.model.predictor import Data, Structure, loadings, predictor

_MAX_STEPS = 60
_TOLERANCE = 1e-3  # in conditional SDs; the mode only places nodes, so it need not be exact


class Laplace(NamedTuple):
    """The Gaussian approximation at each of the scale residual's nodes, which are the second axis of every field."""

    scale: Array  # [person, node]: the scale residual
    loglik: Array  # [person, node]: the approximate marginal log-likelihood given it
    conditional: Conditional
    pseudo: Pseudo


class _Search(NamedTuple):
    person: Array
    visit: Array
    value: Array
    step: Array
    conditional: Conditional
    pseudo: Pseudo
    distance: Array  # [person]: from the best point to the next Newton point
    n_steps: Array


def laplace(structure: Structure, parameters: Parameters, data: Data, scale: Array, start: Conditional) -> Laplace:
    """`scale` is [person, node]; `start` has that second axis too, and may come from other parameters."""
    search = jax.vmap(lambda scale, start: _search(structure, parameters, data, scale, start), 1, 1)
    return Laplace(scale, *search(scale, start))


def _search(
    structure: Structure, parameters: Parameters, data: Data, scale: Array, start: Conditional
) -> tuple[Array, Conditional, Pseudo]:
    row = loadings(parameters, data)
    n_persons = len(scale)

    def effects(person: Array) -> Array:
        return row.group + (row.person * person[data.person]).sum(-1)

    def newton_point(given: Conditional) -> tuple[Array, Array]:
        return given.person_mean, given.visit_intercept + given.visit_slope * effects(given.person_mean)

    def improve(best: _Search) -> _Search:
        person, visit = newton_point(best.conditional)
        person = best.person + best.step[:, None] * (person - best.person)
        visit = best.visit + best.step[data.person] * (visit - best.visit)
        at = predictor(structure, row, effects(person), visit, scale[data.person])
        loglik, pseudo = expand(structure, parameters.item, data, at)
        value = per_person(loglik - visit**2 / 2, data.person, n_persons) - (person**2).sum(-1) / 2
        given = conditional(row, pseudo, data.person, n_persons)
        next_person, next_visit = newton_point(given)
        moved = jnp.diagonal(given.person_root, axis1=1, axis2=2)
        distance = (((next_person - person) / moved) ** 2).sum(-1)
        distance += per_person(((next_visit - visit) / given.visit_sd) ** 2, data.person, n_persons)
        better = (value >= best.value - 1e-9) & jnp.isfinite(distance)

        def choose(keep: Array, new: Array, old: Array) -> Array:
            return jax.tree.map(lambda new, old: jnp.where(by_row(keep, new), new, old), new, old)

        by_person = choose(
            better,
            (person, value, distance, *given[:2]),
            (best.person, best.value, best.distance, *best.conditional[:2]),
        )
        by_visit = choose(
            better[data.person], (visit, pseudo, *given[2:]), (best.visit, best.pseudo, *best.conditional[2:])
        )
        step = jnp.where(better, jnp.minimum(2 * best.step, 1.0), best.step / 3)
        chosen = Conditional(*by_person[3:], *by_visit[2:])
        return _Search(
            by_person[0], by_visit[0], by_person[1], step, chosen, by_visit[1], by_person[2], best.n_steps + 1
        )

    def unfinished(best: _Search) -> Array:
        return (best.n_steps < _MAX_STEPS) & ((best.distance > _TOLERANCE**2) & (best.step > 1e-6)).any()

    n_rows = len(data.person)
    n_channels = 1 + structure.effects_on_offset
    ones = jnp.ones(n_persons)
    empty = Pseudo(*(jnp.zeros((n_rows,) + (n_channels,) * rank) for rank in (1, 1, 2)))
    first = _Search(
        0 * start.person_mean, jnp.zeros(n_rows), -jnp.inf * ones, ones, start, empty, ones, jnp.zeros((), int)
    )
    best = jax.lax.while_loop(unfinished, improve, first)
    log_volume = best.conditional.log_root() + per_person(jnp.log(best.conditional.visit_sd), data.person, n_persons)
    return best.value + log_volume, best.conditional, best.pseudo
