"""Nested adaptive quadrature over one chunk of persons: the marginal likelihood and each person's score.

Axes, by their letters in einsums: person i, row n, scale node r, person node u, interpolation point j, visit node e.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.nn import logsumexp

from longirt.integration.points import Output, Points
from longirt.integration.routes.nested.gaussian import per_person, times
from longirt.integration.routes.nested.laplace import Laplace
from longirt.integration.routes.nested.rules import Rule
from longirt.model.parameters import Array, Parameters, flatten, unflatten
from longirt.model.predictor import Data, Loadings, Predictor, Structure, loadings, predictor, response_log_prob
from longirt.runtime import regrouped, stored


class Chunk(NamedTuple):
    """Whole persons, padded. Padding rows have no responses and belong to the last person, who is padding too."""

    data: Data
    copies: Array  # [person]: how many persons gave just these rows; zero for padding
    laplace: Laplace
    scale_log_weight: Array  # [i, r]


class Integral(NamedTuple):
    """The nodes and the posterior over them."""

    loglik: Array  # [i]
    person: Array  # [i, r, u, effect]: the person's standardised residuals
    person_log_prior: Array  # [i, r, u]: their log weights before any response
    person_weight: Array  # [i, r, u]
    visit_loglik: Array  # [n, r, u]: with the visit residual integrated out
    interpolation: Array  # [n, r, u, j]: carries any function of the effects' sum from the points to the nodes
    visit: Array  # [n, r, j, e]: the visit residual
    visit_weight: Array  # [n, r, j, e]: given the point
    at: Predictor  # [n, r, j, e]

    def point_weight(self, person: Array) -> Array:
        """[n, r, j, e]: weights for posterior means over a row's own nodes. Some may be slightly negative."""
        return (self.person_weight[person][..., None] * self.interpolation).sum(2)[..., None] * self.visit_weight


def integrate(structure: Structure, row: Loadings, item: Array, chunk: Chunk, rule: Rule) -> Integral:
    """Differentiable in `row` and `item`, with the standardised nodes held still."""
    data = chunk.data
    given = chunk.laplace.conditional
    n_persons = len(chunk.copies)
    person = given.person_mean[:, :, None] + times(given.person_root[:, :, None], rule.person.at)
    log_prior = (
        rule.person.log_weight - (person**2).sum(-1) / 2 + (given.log_root() + chunk.scale_log_weight)[..., None]
    )

    direction = (row.person[:, None, :, None] * given.person_root[data.person]).sum(2)  # [n, r, effect]
    spread = jax.lax.stop_gradient(jnp.sqrt((direction**2).sum(-1, keepdims=True)) + 1e-7)
    centre = row.group[:, None] + (row.person[:, None] * given.person_mean[data.person]).sum(-1)
    effects = (centre[..., None] + spread * rule.points)[..., None]

    intercept, slope, sd = (field[..., None, None] for field in given[2:])
    visit = jax.lax.stop_gradient(intercept + slope * effects + sd * rule.visit.at)
    scale = chunk.laplace.scale[data.person][..., None, None]
    at = predictor(structure, row, effects, visit, scale)
    at = jax.tree.map(lambda values: jnp.broadcast_to(values, visit.shape), at)
    by_item = stored(response_log_prob(structure.family, item, data, stored(by_scale_node(at))))
    loglik = regrouped(by_item.sum(0), *visit.shape)
    joint = loglik + rule.visit.log_weight - visit**2 / 2 + jnp.log(sd)
    at_points = logsumexp(joint, axis=-1)

    place = times(rule.person.at, direction / spread)  # [n, r, u], in the points' units
    still = jax.lax.stop_gradient(place)
    apart = still[..., None] - rule.points
    interpolation = rule.barycentric / jnp.where(apart == 0, 1e-100, apart)
    interpolation /= interpolation.sum(-1, keepdims=True)
    slopes = jax.lax.stop_gradient(times(interpolation, at_points @ rule.derivative.T))
    visit_loglik = times(interpolation, at_points) + (place - still) * slopes
    if len(rule.points) > 7 and len(rule.person.at) > len(rule.points):
        bound = _concave_bound if structure.family.is_log_concave else _local_bound
        visit_loglik = jnp.minimum(visit_loglik, jax.lax.stop_gradient(bound(rule.points, at_points, still)))

    person_joint = log_prior + per_person(visit_loglik, data.person, n_persons)
    total = logsumexp(person_joint, axis=(1, 2))
    person_weight = jnp.exp(person_joint - total[:, None, None])
    visit_weight = jnp.exp(joint - at_points[..., None])
    return Integral(total, person, log_prior, person_weight, visit_loglik, interpolation, visit, visit_weight, at)


def _concave_bound(points: Array, values: Array, place: Array) -> Array:
    """A polynomial can overshoot wildly at far nodes. A visit's log-likelihood is concave, so it lies under every
    chord's extension."""
    beyond = (place[..., None] < points[:-1]) | (place[..., None] > points[1:])
    return jnp.where(beyond, _chords(points, values, place), jnp.inf).min(-1) + 0.01


def _local_bound(points: Array, values: Array, place: Array) -> Array:
    """Where a function is convex it lies under its own chord, and where it is concave under the next ones."""
    chords = _chords(points, values, place)
    apart = abs(jnp.arange(len(points) - 1) - (place[..., None] > points[1:-1]).sum(-1, keepdims=True))
    own, next_ones = (jnp.where(apart == steps, chords, jnp.inf).min(-1) for steps in (0, 1))
    return jnp.maximum(own, next_ones) + 0.1


def _chords(points: Array, values: Array, place: Array) -> Array:
    slopes = (jnp.diff(values) / jnp.diff(points))[:, :, None]
    return values[:, :, None, :-1] + slopes * (place[..., None] - points[:-1])


def flat_nodes(tree: Any) -> Any:
    """One long last axis of nodes, which vectorises better than three short ones."""
    return jax.tree.map(lambda values: values.reshape(len(values), -1), tree)


def by_scale_node(at: Predictor) -> Predictor:
    """`flat_nodes`, but with a person scale as [n, r, the rest], so that what depends on it alone is computed once."""
    if at.log_scale is None:
        return flat_nodes(at)
    at = jax.tree.map(lambda values: values.reshape(*values.shape[:2], -1), at)
    return at._replace(log_scale=at.log_scale[..., :1])


def integral_at(structure: Structure, parameters: Parameters, chunk: Chunk, rule: Rule) -> Integral:
    return integrate(structure, loadings(parameters, chunk.data), parameters.item, chunk, rule)


def logliks(structure: Structure, parameters: Parameters, chunk: Chunk, rule: Rule) -> Output:
    return Output(by_person=integral_at(structure, parameters, chunk, rule).loglik)


def stacked(row: Loadings) -> Array:
    """[row, loading]: the five single loadings, and then the person effects'."""
    return jnp.concatenate([jnp.stack(row[:5], axis=1), row.person], axis=1)


def loading_jacobian(parameters: Parameters, data: Data) -> Array:
    """[row, loading, parameter], for the flattened parameters that come before the items'."""
    parameters = parameters._replace(item=parameters.item[:0])
    shapes = Parameters(*(field.shape for field in parameters))
    return jax.jacfwd(lambda flat: stacked(loadings(unflatten(flat, shapes), data)))(flatten(parameters))


def row_scores(total: Callable[[Loadings, Array], tuple], parameters: Parameters, data: Data) -> tuple[Any, Array]:
    """Each row's share [row, flattened parameter] in the gradient of `total`, after whatever else that returns.

    It takes the loadings, and a copy of the item parameters for each row, which keeps the rows' gradients apart.
    """
    copies = jnp.repeat(parameters.item[:, None], len(data.person), axis=1)
    (by_loading, by_item), other = jax.grad(total, (0, 1), has_aux=True)(loadings(parameters, data), copies)
    structural = (stacked(by_loading)[..., None] * loading_jacobian(parameters, data)).sum(1)
    return other, jnp.concatenate([structural, flat_nodes(stored(by_item).swapaxes(0, 1))], axis=1)


def scores(structure: Structure, parameters: Parameters, chunk: Chunk, rule: Rule) -> Output:
    """Each person's log-likelihood, and its gradient in the flattened parameters."""

    def total(row: Loadings, item: Array) -> tuple[Array, Array]:
        loglik = integrate(structure, row, item, chunk, rule).loglik
        return loglik.sum(), loglik

    loglik, by_row = row_scores(total, parameters, chunk.data)
    return Output(by_person=(loglik, per_person(by_row, chunk.data.person, len(chunk.copies))))


def posterior_points(structure: Structure, parameters: Parameters, chunk: Chunk, rule: Rule) -> Points:
    integral = integral_at(structure, parameters, chunk, rule)
    at, weight, person_weight = flat_nodes(
        (integral.at, integral.point_weight(chunk.data.person), integral.person_weight)
    )
    return Points(at, weight, integral.person.reshape(*person_weight.shape, integral.person.shape[-1]), person_weight)
