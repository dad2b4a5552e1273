"""The exact Hessian of the marginal log-likelihood, by Louis's identity (Louis 1982).

    Hessian = E[complete-data Hessian | responses] + Var[complete-data score | responses]

That variance splits into one between person nodes and one within each visit. The cost is a few gradients, however many
parameters there are, because a response depends on the predictor and on its own item only. Loadings must be linear in
the parameters.

Letters as in `quadrature`, and: a visit's nodes together g, channel c, loading s or z, item k, an item's own parameter
or offset a or b, item parameter p or q, other parameter t or v. Nodes are the last axis, which vectorises best.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from longirt.integration.routes.nested.gaussian import per_person
from longirt.integration.routes.nested.quadrature import (
    Chunk,
    Integral,
    Output,
    by_scale_node,
    flat_nodes,
    integral_at,
    loading_jacobian,
)
from longirt.integration.routes.nested.rules import Rule
from longirt.model.families.base import FAR, Family
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import Data, Predictor, Structure, response_log_prob
from longirt.runtime import padded_sizes, regrouped, stored

_MOSTLY_NEEDED = 0.7  # a share of the items' table above which picking from it saves nothing


class _Directions(NamedTuple):
    """How each loading that the model has moves the predictor: one channel, by a product of two factors."""

    loading: np.ndarray  # [s]: a place in `quadrature.stacked`
    channel: np.ndarray  # [s]
    by_visit_node: Array  # [n, s, g]
    by_person_node: Array  # [n, r, s, u]


class _Derivatives(NamedTuple):
    """Of a visit's log-likelihood at each node."""

    channel: Array  # [n, c, g]
    item: Array  # [n, k * a, g]
    channel_channel: Array  # [n, c, c, g]
    channel_item: Array  # [c, n, k * a, g]


def needed_places(item: np.ndarray) -> np.ndarray | None:
    """Places in the flattened table of items, where much of it only marks absent categories. None stands for all."""
    is_absent = abs(item.ravel()) > FAR / 2
    (size,) = padded_sizes((needed_places, item.shape), int((~is_absent).sum()), least=8)
    return np.argsort(is_absent, stable=True)[:size] if size < _MOSTLY_NEEDED * item.size else None


def curvature(structure: Structure, parameters: Parameters, chunk: Chunk, rule: Rule, places: Array | None) -> Output:
    """By person, the derivative of the scale residual's posterior mean; in total, the Hessian.

    Both are in the other parameters, and then in those of the items at `places`.
    """
    data = chunk.data
    n_persons = len(chunk.copies)
    integral = integral_at(structure, parameters, chunk, rule)
    directions = _directions(structure, integral, chunk)
    jacobian = loading_jacobian(parameters, data)[:, directions.loading]
    item, with_offset, to_item = _by_response(structure.family, parameters.item, data)
    structure = replace(structure, family=replace(structure.family, n_slope_terms=0))
    found = _derivatives(structure, item, with_offset, integral.at)
    visit_weight = integral.visit_weight[:, None]
    factor = directions.by_visit_node
    moves = directions.by_person_node

    def about_visit_mean(values: Array) -> tuple[Array, Array]:
        """[n, any, r, j] and [n, any, g]"""
        by_point = values.reshape(*values.shape[:2], *visit_weight.shape[2:])
        mean = (visit_weight * by_point).sum(-1)
        return mean, regrouped(by_point - mean[..., None], *values.shape)

    def in_item_parameters(values: Array) -> Array:
        """[n, p, last] from [n, k * a, last]."""
        if item.shape[-1] == parameters.item.shape[-1] and not data.item_design.size and places is None:
            return values
        by_item = regrouped(values, len(values), len(item), -1, 1, values.shape[-1])
        weights = to_item
        if places is not None:  # each is like an item of one parameter
            owner, own = jnp.divmod(places, to_item.shape[-1])
            by_item = stored(by_item[:, owner])
            weights = to_item[owner, :, :, own, None]
        widened = (by_item * stored(weights.swapaxes(0, 1))[..., None]).sum(2)
        return regrouped(widened, len(values), -1, values.shape[-1])

    loading_mean, loading_rest = about_visit_mean(factor * _of_channels(found.channel, directions.channel, 1))
    item_mean, item_rest = about_visit_mean(found.item)

    # Between person nodes.
    by_loading = jnp.einsum("nsrj,nruj->nrsu", loading_mean, integral.interpolation) * moves
    by_item = in_item_parameters(item_mean.reshape(*item_mean.shape[:2], -1)).reshape(
        len(item_mean), -1, *item_mean.shape[2:]
    )
    by_row = [
        jnp.einsum("nrsu,nst->nrut", by_loading, jacobian),
        jnp.einsum("nruj,nprj->nrup", integral.interpolation, by_item),
    ]
    node_scores = jnp.concatenate([per_person(part, data.person, n_persons) for part in by_row], axis=-1)
    weight = integral.person_weight[..., None]
    node_scores -= (weight * node_scores).sum((1, 2), keepdims=True)
    between = jnp.einsum("irup,iruq->pq", chunk.copies[:, None, None, None] * weight * node_scores, node_scores)
    scale_slope = (chunk.laplace.scale[:, :, None, None] * weight * node_scores).sum((1, 2))

    # Within visits. A person loading moves the predictor by the node's residual, so weights carry its moments.
    node_weight = (chunk.copies[:, None, None] * integral.person_weight)[data.person][:, :, None, None]
    pairs = jnp.einsum(
        "nrszu,nruj->nszrj", node_weight * moves[:, :, :, None] * moves[:, :, None], integral.interpolation
    )
    pair_weight = regrouped(pairs[..., None] * visit_weight[:, None], *pairs.shape[:3], -1)
    single_weight = pair_weight[:, 0]
    point_weight = pair_weight[:, 0, 0]
    by_loadings = _of_channels(_of_channels(found.channel_channel, directions.channel, 1), directions.channel, 2)
    second = factor[:, :, None] * factor[:, None] * by_loadings
    loading_loading = (pair_weight * stored(second + loading_rest[:, :, None] * loading_rest[:, None])).sum(-1)
    loading_item = jnp.einsum("npg,nsg->nps", item_rest, single_weight * loading_rest)
    for channel, channel_item in enumerate(found.channel_item):
        moved = single_weight * factor * (directions.channel == channel)[:, None]
        loading_item += jnp.einsum("npg,nsg->nps", channel_item, moved)
    item_rest = in_item_parameters(item_rest).swapaxes(0, 1).reshape(-1, point_weight.size)
    item_item = (item_rest * point_weight.ravel()) @ item_rest.T
    by_row_hessians = _item_hessians(structure, item, with_offset, integral.at, point_weight)
    within_items = block_diag(*jnp.einsum("knap,knab,knbq->kpq", to_item, by_row_hessians, to_item))
    item_item += within_items if places is None else within_items[places][:, places]
    corner = jnp.einsum("nst,nsz,nzv->tv", jacobian, loading_loading, jacobian)
    edge = jnp.einsum("nst,nps->tp", jacobian, in_item_parameters(loading_item))
    within = jnp.block([[corner, edge], [edge.T, item_item]])
    return Output(by_person=scale_slope if structure.has_scale else None, total=between + within)


def _of_channels(values: Array, channels: np.ndarray, axis: int) -> Array:
    """`values` taken at `channels` along the axis. A gather would not vectorise."""
    if values.shape[axis] == 1:
        return values
    parts = jnp.unstack(stored(values), axis=axis)
    return stored(jnp.stack([parts[channel] for channel in channels], axis))


def _by_response(family: Family, item: Array, data: Data) -> tuple[Array, Data, Array]:
    """Each response's own few parameters [k, n, a], the data that go with those, and their Jacobian [k, n, a, p].

    An item's terms act through their sum, so derivatives are taken in that one offset, however many they are.
    """
    n_rows, n_terms = data.item_design.shape
    own = item.shape[1] - n_terms
    to_item = jnp.broadcast_to(jnp.eye(own, own + n_terms), (len(item), n_rows, own, own + n_terms))
    constant: Array = jnp.zeros(to_item.shape[:-1])
    if (narrowed := family.narrowed(data.response.T, own)) is not None:
        data = data._replace(response=narrowed.response.T)
        to_item = jnp.pad(narrowed.chosen, [*[(0, 0)] * 3, (0, n_terms)])
        constant = narrowed.constant
    if n_terms:
        offset = constant.shape[-1]
        acts_on = np.where(np.arange(n_terms) < family.n_slope_terms, 0, offset)
        by_term = (np.arange(offset + 1)[:, None] == acts_on) * data.item_design[:, None]
        to_item = jnp.pad(to_item, ((0, 0), (0, 0), (0, 1), (0, 0))).at[..., own:].set(by_term)
        constant = jnp.pad(constant, ((0, 0), (0, 0), (0, 1)))
    with_offset = data._replace(item_design=jnp.ones((n_rows, min(n_terms, 1))))
    return stored((to_item * item[:, None, None]).sum(-1) + constant), with_offset, to_item


def _directions(structure: Structure, integral: Integral, chunk: Chunk) -> _Directions:
    person = integral.person[chunk.data.person]
    ones = jnp.ones_like(integral.visit)
    scale = chunk.laplace.scale[chunk.data.person][..., None, None]
    effects = "offset" if structure.effects_on_offset else "trait"
    every = [  # whether the model has it, its channel, and its factors by visit node and by person node
        (True, "trait", ones, 1.0),
        (structure.has_visit_term, "trait", integral.visit, 1.0),
        (structure.has_scale, "log_scale", ones, 1.0),
        (structure.has_scale, "log_scale", scale * ones, 1.0),
        (chunk.data.group_design.size > 0, effects, ones, 1.0),
        *((True, effects, ones, person[..., effect]) for effect in range(person.shape[-1])),
    ]
    _, channels, by_visit_node, by_person_node = zip(*(loading for loading in every if loading[0]), strict=True)
    present = [name for name in Predictor._fields if getattr(integral.at, name) is not None]
    return _Directions(
        loading=np.flatnonzero([loading[0] for loading in every]),
        channel=np.array([present.index(name) for name in channels]),
        by_visit_node=jnp.stack(flat_nodes(by_visit_node), axis=1),
        by_person_node=jnp.stack([jnp.broadcast_to(move, person.shape[:-1]) for move in by_person_node], axis=2),
    )


def _derivatives(structure: Structure, item: Array, data: Data, at: Predictor) -> _Derivatives:
    """Items share no parameter here, so one direction serves them all at once, as it does all rows and nodes."""
    parts, tree = jax.tree.flatten(flat_nodes(at))

    def gradients(parts: list[Array]) -> tuple[Array, Array]:
        def log_prob(parts: list[Array], shift: Array) -> Array:
            return response_log_prob(structure.family, item + shift, data, jax.tree.unflatten(tree, parts))

        zero = jnp.zeros(item.shape[-1])
        by_channel = jax.grad(lambda parts: log_prob(parts, zero).sum())(parts)
        by_item = jax.vmap(jax.linearize(lambda shift: log_prob(parts, shift), zero)[1])(jnp.eye(len(zero)))
        return jnp.stack(by_channel, axis=1), by_item.transpose(2, 1, 0, 3).reshape(
            len(parts[0]), -1, parts[0].shape[1]
        )

    (by_channel, by_item), second = jax.linearize(gradients, parts)
    moved = [second([jnp.full_like(parts[0], move) for move in unit]) for unit in np.eye(len(parts))]
    channel_channel, channel_item = zip(*moved, strict=True)
    return _Derivatives(by_channel, by_item, jnp.stack(channel_channel, axis=1), channel_item)


def _item_hessians(structure: Structure, item: Array, data: Data, at: Predictor, weight: Array) -> Array:
    """[k, n, a, b], summed over the nodes with their `weight` [n, g]."""

    def expected(item: Array) -> Array:
        log_probs = response_log_prob(structure.family, item, data, by_scale_node(at))
        return (weight.reshape(log_probs.shape[1:]) * log_probs).sum()

    by_direction = jax.vmap(jax.linearize(jax.grad(expected), item)[1])
    units = jnp.broadcast_to(jnp.eye(item.shape[-1])[:, None, None], (item.shape[-1], *item.shape))
    return jnp.moveaxis(by_direction(units), 0, 2)
