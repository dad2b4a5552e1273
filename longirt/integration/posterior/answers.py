"""Posterior moments of what a person is expected to answer, and of its change between two of their visits.

Axes are named as in `quadrature`, with item k, category c and output o.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit

from longirt.integration.moments import Moments, weighted_moments
from longirt.integration.points import Output, Points
from longirt.integration.posterior.persons import Persons
from longirt.integration.routes.general.marginal import GeneralMarginal
from longirt.integration.routes.nested.gaussian import per_person
from longirt.integration.routes.nested.quadrature import Chunk, flat_nodes, integral_at
from longirt.integration.routes.nested.rules import Rule
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import Data, Predictor, Structure, category_expectations, reported_trait
from longirt.runtime import compiled, single, stored

_EDGE = 1e-12  # keeps the logit of a certain answer finite


def _by_item(structure: Structure, item: Array, item_design: Array, at: Predictor, values: Array) -> Array:
    """[n, k, o, node]: the expectation of `values` [k, c, o]."""
    chances = stored(category_expectations(structure.family, values.shape[1], item, item_design, at)[:, 1:, None])
    # The first category has what the others leave, which saves computing it.
    first, *others = jnp.unstack(values[..., None, None], axis=1)
    found = first + sum(chances[:, category] * (value - first) for category, value in enumerate(others))
    return jnp.moveaxis(found, 2, 0)


def _total(structure: Structure, item: Array, item_design: Array, at: Predictor, values: Array) -> Array:
    """[n, 1, o, node]: `_by_item` summed. One item at a time vectorises, where a sum over the items' axis does not."""
    item, item_design, at, values = single((item, item_design, at, values))  # a total has no tiny chances to lose
    habits = None if at.habit is None else jnp.moveaxis(at.habit, -1, 0)[..., None]

    def add(total: jax.Array, of_item: tuple[Array, Array, Array | None]) -> tuple[jax.Array, None]:
        own, own_values, habit = of_item
        found = _by_item(structure, own[None], item_design, at._replace(habit=habit), own_values[None])
        return total + found.astype(total.dtype), None

    n_rows, n_nodes = jnp.broadcast_shapes(*(field.shape[:2] for field in jax.tree.leaves(at)))
    zero = jnp.zeros((n_rows, 1, values.shape[2], n_nodes), values.dtype)
    return jax.lax.scan(add, zero, (item, values, habits))[0].astype(float)


def _shares(
    structure: Structure, parameters: Parameters, data: Data, points: Points, summed: bool, values: Array
) -> Output:
    share = (_total if summed else _by_item)(structure, parameters.item, data.item_design, points.at, values)
    weight = points.weight[:, None, None]
    return Output(by_row=[weighted_moments(part, weight, -1) for part in (share, logit(share.clip(_EDGE, 1 - _EDGE)))])


def trait_or_total(
    structure: Structure, parameters: Parameters, data: Data, at: Predictor, values: Array | None
) -> Array:
    """[n, node]"""
    if values is None:
        return reported_trait(parameters, data, at)
    return _total(structure, parameters.item, data.item_design, at, values)[:, 0, 0]


def _joint_changes(
    structure: Structure, parameters: Parameters, data: Data, points: Points, values: Array | None
) -> Output:
    """For a panel, in which all of a person's rows share their points."""
    return Output(change_between_points(trait_or_total(structure, parameters, data, points.at, values), points))


def change_between_points(value: Array, points: Points) -> Moments:
    """[person]: of `value` [row, point], from their first row to their second. Each row tilts the person's weights."""

    def at_row(values: Array, rank: int) -> Array:
        by_visit = values.reshape(-1, *points.person_weight.shape)
        return jnp.take_along_axis(by_visit, jnp.argmax(points.rank == rank, 0)[None, :, None], 0)[0]

    weight = at_row(points.weight, 0) * at_row(points.weight, 1) / points.person_weight.clip(1e-300)
    return weighted_moments(at_row(value, 1) - at_row(value, 0), weight / weight.sum(1, keepdims=True), 1)


def _changes(structure: Structure, parameters: Parameters, chunk: Chunk, rule: Rule, values: Array | None) -> Output:
    """Given the person's effects their visits are independent, so the difference's cumulants add up."""
    data = chunk.data
    integral = integral_at(structure, parameters, chunk, rule)
    value = trait_or_total(structure, parameters, data, flat_nodes(integral.at), values).reshape(integral.visit.shape)
    place = jnp.arange(len(data.person)) - jnp.searchsorted(data.person, data.person, method="compare_all")
    sign = ((place == 1) * 1.0 - (place == 0))[:, None, None]
    mean, variance, third = (
        per_person(sign**power * (integral.interpolation * moment[:, :, None]).sum(-1), data.person, len(chunk.copies))
        for power, moment in enumerate(weighted_moments(value, integral.visit_weight, -1), 1)
    )
    weight = integral.person_weight
    between = weighted_moments(mean, integral.person_weight, (1, 2))
    third += 3 * variance * (mean - between.mean[:, None, None])
    within = ((weight * part).sum((1, 2)) for part in (variance, third))
    return Output(Moments(between.mean, (between.variance + next(within)).clip(0), between.third + next(within)))


_compiled_changes = compiled(_changes, 1)


def expected_shares(
    persons: Persons, parameters: Parameters, values: np.ndarray, summed: bool, level: int
) -> list[Moments]:
    """Each row's expectation of `values` [item, category, output], and its logit, both [row, item, output].

    It must lie between 0 and 1: for each item, or for their sum if `summed`.
    """
    found = persons.marginal.map_points(_shares, persons.adapted(parameters), level, summed, values, n_static=1)
    back = np.argsort(persons.order)
    return [Moments(*(field[back] for field in moments)) for moments in found.by_row]


def changes(persons: Persons, parameters: Parameters, values: np.ndarray | None, level: int) -> Moments:
    """[person]: their second row minus their first, in the expected total of `values`, or without them in the trait."""
    marginal = persons.marginal
    parameters = persons.adapted(parameters)
    if isinstance(marginal, GeneralMarginal):
        return marginal.map_points(_joint_changes, parameters, level, values).by_person
    rule = marginal.rule(min(level, marginal.top_level))
    return marginal.map(lambda *inputs: _compiled_changes(*inputs, values), parameters, rule).by_person
