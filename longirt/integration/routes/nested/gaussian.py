"""The conditional of person effects and visit residuals when each visit is replaced by a Gaussian pseudo-observation.

It places the quadrature nodes, whitens the sampler's coordinates, and for scores it is exact.

A visit's log-likelihood depends on one or two *channels*: the trait, which is the last, and before it the common
offset if the model has one. Person effects therefore always enter the first channel.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from longirt.model.parameters import Array
from longirt.model.predictor import Data, Loadings, Predictor, Structure, response_log_prob
from longirt.runtime import inverse_sqrt, stored

_SOFTNESS = 0.1  # about the information in one binary answer


class Pseudo(NamedTuple):
    """A visit's log-likelihood as a quadratic about `centre`."""

    centre: Array  # [row, channel]
    gradient: Array  # [row, channel]
    precision: Array  # [row, channel, channel]


class Conditional(NamedTuple):
    """person = mean + root @ z, and then visit = intercept + slope * (person and site effects) + sd * z."""

    person_mean: Array  # [person, effect]
    person_root: Array  # [person, effect, effect], upper triangular
    visit_intercept: Array  # [row]
    visit_slope: Array  # [row]
    visit_sd: Array  # [row]

    def log_root(self) -> Array:
        """[person]: the log-determinant of `person_root`."""
        return jnp.log((self.person_root * jnp.eye(self.person_root.shape[-1])).sum(-1)).sum(-1)


def per_person(values: Array, person: Array, n_persons: int) -> Array:
    return stored(
        jax.ops.segment_sum(stored(values), person, n_persons, indices_are_sorted=True, mode="promise_in_bounds")
    )


def channels(at: Predictor) -> Array:
    return jnp.stack([at.trait] if at.offset is None else [at.offset, at.trait], axis=-1)


def expand(structure: Structure, item: Array, data: Data, at: Predictor) -> tuple[Array, Pseudo]:
    """Each visit's log-likelihood [row], and its second-order expansion there."""

    def loglik(values: Array) -> tuple[Array, Array]:
        moved = at._replace(trait=values[:, -1], offset=None if at.offset is None else values[:, 0])
        by_visit = response_log_prob(structure.family, item, data, moved).sum(0)
        return by_visit.sum(), by_visit

    centre = channels(at)
    gradient, second, by_visit = jax.linearize(jax.grad(loglik, has_aux=True), centre, has_aux=True)
    columns = [second(jnp.broadcast_to(unit, centre.shape)) for unit in jnp.eye(centre.shape[1])]
    precision = -jnp.stack(columns, axis=-1)
    if not structure.family.is_log_concave:  # a smooth positive part, since a Gaussian must curve downwards
        softness = _SOFTNESS * jnp.sqrt(data.observed.sum(1) + 1e-30)[:, None, None]
        precision = (precision + jnp.hypot(precision, softness)) / 2
    return by_visit, Pseudo(centre, gradient, precision)


def standard_conditional(precision: Array, linear: Array) -> tuple[Array, Array]:
    """Mean and covariance root for standard normals [..., n] with likelihood exp(linear'x - x'precision x / 2).

    Elimination is unrolled over the few effects and vectorised over the many persons; LAPACK would loop over those.
    """
    size = linear.shape[-1]
    if not size:
        return linear, precision
    remaining = precision + jnp.eye(size)
    inverse = jnp.broadcast_to(jnp.eye(size), precision.shape)
    columns = []
    for effect in range(size):
        scale = inverse_sqrt(remaining[..., effect, effect])[..., None]
        row = remaining[..., effect, :] * scale
        column = inverse[..., effect] * scale
        columns.append(column)
        remaining = remaining - row[..., :, None] * row[..., None, :]
        inverse = inverse - column[..., :, None] * row[..., None, :]
    root = jnp.stack(columns, axis=-1)
    return times(root, (root * linear[..., :, None]).sum(-2)), root


def times(matrix: Array, vector: Array) -> Array:
    """matrix @ vector over leading axes, as a sum that XLA can fuse."""
    return (matrix * vector[..., None, :]).sum(-1)


def conditional(row: Loadings, pseudo: Pseudo, person: Array, n_persons: int) -> Conditional:
    precision = pseudo.precision
    linear = pseudo.gradient + times(precision, pseudo.centre) - precision[:, :, -1] * row.mean[:, None]
    visit_variance = 1 / (1 + row.visit**2 * precision[:, -1, -1])
    coupling = row.visit * precision[:, 0, -1]
    intercept = row.visit * linear[:, -1] * visit_variance
    slope = -coupling * visit_variance
    # What the visit says about the person's effects once its own residual is integrated out.
    weight = precision[:, 0, 0] + coupling * slope
    pull = linear[:, 0] - coupling * intercept - weight * row.group
    terms = jnp.concatenate([weight[:, None] * row.person, pull[:, None]], axis=-1)
    sums = per_person(row.person[:, :, None] * terms[:, None, :], person, n_persons)
    mean, root = standard_conditional(sums[..., :-1], sums[..., -1])
    return Conditional(mean, root, intercept, slope, jnp.sqrt(visit_variance))
