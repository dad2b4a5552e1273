"""Each response as a function of one sum, its *argument*, which is linear in the person's standard normals:

    y = mean + sum_c weight_c x_cj + habit v_k,        x_cj = effects_cj' u + state_cj' s_j

with the person's effects u, the states s of visit j, and the habit v on item k. The *channels* x are each trait, its
offset and its testlets. The states are the visit terms, and then the periods' and testlets' residuals; see `states`
for how they follow each other. A response's log-probability is a *factor* of the likelihood. A family whose trait acts
in a second way adds one more factor to each visit.

Arrays are [factor, visit, person, point], and broadcast along what they do not depend on.
"""

from functools import partial
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from longirt.integration.routes.general.panel import Panel
from longirt.integration.routes.general.small_matrices import times, transposed_times
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import Data, Loadings, Structure, item_in_row, loadings, states_kept
from longirt.model.states import fresh
from longirt.model.subscales.stacking import parts_of
from longirt.runtime import regrouped, single, stored


class Normals(NamedTuple):
    person: Array  # [effect, person, point]
    visit: Array  # [state, visit, person, point]: what is new in each state
    habit: Array  # [factor or 0, person, point]
    state: Array | None = None  # like `visit`, where states are carried over

    @property
    def states(self) -> Array:
        return self.visit if self.state is None else self.state


class Form(NamedTuple):
    mean: Array
    weight: Array  # [channel, factor, visit or 1, person or 1, 1]
    effects: Array  # [channel, effect, visit, person, 1]
    state: Array  # [channel, state, visit, person, 1]
    habit: Array | None  # [factor, 1, person or 1, 1]
    keep: Array | None = None  # [state, visit, person, 1], where states are carried over
    fresh: Array | None = None  # likewise: the root of 1 - keep^2

    def deviation(self, normals: Normals) -> Array:
        """The arguments less their mean."""
        channels = times(self.effects, normals.person[:, None]) + times(self.state, normals.states)
        moved = transposed_times(self.weight, channels)
        return moved if self.habit is None else moved + self.habit * normals.habit[:, None]


class Block(NamedTuple):
    """One trait's items in one panel, under one set of parameters."""

    structure: Structure
    row: Loadings
    item: Array  # [item, person or 1, parameter]
    data: Data

    @property
    def n_factors(self) -> int:
        return len(self.item) + self.structure.family.trait_acts_twice

    @property
    def own_item(self) -> Array:
        """Without the coefficients of the item terms."""
        return self.item[..., : self.item.shape[-1] - self.data.item_design.shape[1]]

    def in_single_precision(self) -> Block:
        """A measurement needs all its digits, so its block stays as it is."""
        if self.structure.family.is_normal:
            return self
        row, item, design = single((self.row, self.item, self.data.item_design))
        return Block(self.structure, row, item, self.data._replace(item_design=design))


def blocks_of(structure: Structure, parameters: Parameters, panel: Panel) -> list[Block]:
    """`parameters` may have a leading axis of the panel's persons, which keeps their gradients apart."""
    blocks = []
    for own, values, data in parts_of(structure, parameters, panel.data):
        if values.item.ndim == 2:
            blocks.append(Block(own, loadings(values, data), values.item[:, None], data))
            continue
        by_visit = jax.tree.map(lambda field: field.reshape(*panel.rows.shape, *field.shape[1:]), data)
        row = jax.vmap(loadings, (0, 1), 1)(values, by_visit)
        row = jax.tree.map(lambda field: field.reshape(panel.rows.size, *field.shape[2:]), row)
        blocks.append(Block(own, row, values.item.swapaxes(0, 1), data))
    return blocks


def n_states(structure: Structure) -> int:
    return max(len(structure.traits), 1) + structure.n_periods + structure.n_testlets


def n_factors(structure: Structure, data: Data) -> int:
    families = [trait.structure.family for trait in structure.traits] or [structure.family]
    return data.response.shape[1] + sum(family.trait_acts_twice for family in families)


def first_testlets(structure: Structure, blocks: list[Block]) -> list[int]:
    """For each block, the place of its testlets among the states."""
    counts = (block.structure.n_testlets for block in blocks)
    return list(accumulate(counts, initial=len(blocks) + structure.n_periods))[:-1]


def linear_form(structure: Structure, blocks: list[Block], panel: Panel, scale: Array) -> Form:
    """`scale` [person] is the scale residual."""
    by_block = partial(_block_form, n_states(structure), panel, scale)
    forms = list(map(by_block, blocks, first_testlets(structure, blocks), strict=True))
    starts = np.cumsum([0, *(block.n_factors for block in blocks)])
    zeros = jnp.zeros(np.broadcast_shapes(*(form.weight.shape[2:] for form in forms)), forms[0].weight.dtype)
    forms = [
        form._replace(weight=jnp.pad(form.weight + zeros, [(0, 0), (start, starts[-1] - end), *[(0, 0)] * 3]))
        for form, start, end in zip(forms, starts[:-1], starts[1:], strict=True)
    ]
    form = jax.tree.map(lambda *fields: jnp.concatenate(fields), *forms)
    if not structure.carries_state:
        return form
    earlier = jnp.arange(panel.rows.size) - len(panel.persons)
    row = blocks[0].row
    keep = states_kept(structure, row._replace(decay=row.decay.astype(float)), panel.data, earlier)
    keep = _by_visit(panel, jnp.pad(keep.T, ((0, structure.n_testlets), (0, 0))))
    return form._replace(keep=keep.astype(form.mean.dtype), fresh=fresh(keep).astype(form.mean.dtype))


def _by_visit(panel: Panel, values: Array) -> Array:
    """From [..., row]."""
    return regrouped(values, *values.shape[:-1], *panel.rows.shape, 1)


def _block_form(n_states: int, panel: Panel, scale: Array, block: Block, first_testlet: int) -> Form:
    structure, row, item, data = block
    by_visit = partial(_by_visit, panel)
    n_rows = panel.rows.size
    n_persons = item.shape[1]
    visit = row.visit
    lasting = row.group
    if structure.visit_scale_varies:
        visit, linked = row.at_scale(scale[data.person].astype(visit.dtype))
        lasting = lasting + linked
    visit = visit.reshape(n_rows, -1).T

    def on_states(values: Array, first: int) -> Array:
        return jnp.pad(values, ((first, n_states - first - len(values)), (0, 0)))

    def per_factor(values: Array, last: float = 0.0) -> Array:
        """From [item, person or 1], or [item, visit, person]."""
        values = values.reshape(len(item), -1, values.shape[-1], 1)
        return jnp.pad(values, [(0, block.n_factors - len(item)), *[(0, 0)] * 3], constant_values=last)

    # Each channel's weights, mean, and loadings on the person's effects and on the states.
    family = structure.family
    own = block.own_item
    if family.n_slope_terms:
        own = item_in_row(family, item[:, None], data.item_design.reshape(*panel.rows.shape, -1))[0]
    per_trait = per_factor(family.offset_per_trait(own), 1.0)
    effects = row.person.T
    periods = on_states(row.period.T, len(visit))
    if structure.effects_on_offset:
        channels = [(per_trait, row.mean, 0 * effects, on_states(visit, 0))]
        channels.append((jnp.ones_like(per_trait), lasting, effects, periods))
    else:
        channels = [(per_trait, row.mean + lasting, effects, on_states(visit, 0) + periods)]
    for place, sd in enumerate(row.testlet[:n_persons].T, first_testlet):
        channels.append((per_factor(sd), 0 * lasting, 0 * effects, on_states(jnp.ones_like(visit[:1]), place)))
    weight, *by_row = (jnp.stack(jnp.broadcast_arrays(*parts)) for parts in zip(*channels, strict=True))
    centre, effects, state = map(by_visit, by_row)

    mean = transposed_times(weight, centre)
    if data.item_design.size:
        coefficients = item[..., own.shape[-1] + family.n_slope_terms :].swapaxes(1, 2)[:, :, None, :, None]
        offset = times(coefficients, by_visit(data.item_design.T[family.n_slope_terms :]))
        mean += jnp.pad(offset, [(0, block.n_factors - len(item)), *[(0, 0)] * 3])
    return Form(mean, weight, effects, state, per_factor(row.habit[:n_persons].T) if structure.has_habits else None)


def log_factors(blocks: list[Block], scale: Array, argument: Array) -> Array:
    """At these arguments, and the scale residual [person]."""
    parts = jnp.split(argument, np.cumsum([block.n_factors for block in blocks])[:-1].tolist())
    return jnp.concatenate([_log_factors(block, scale, part) for block, part in zip(blocks, parts, strict=True)])


def _log_factors(block: Block, scale: Array, argument: Array) -> Array:
    structure, row, _, data = block
    family = structure.family
    item = block.own_item
    n_visits = argument.shape[1]
    by_row = regrouped(argument, len(argument), len(data.person), -1)
    zero = jnp.zeros_like(by_row[0])
    log_scale = row.log_scale + row.scale * scale[data.person].astype(zero.dtype)
    by_cell = log_scale[:, None] + zero if structure.has_scale else None
    if item.shape[1] > 1:
        item = jnp.tile(item, (1, n_visits, 1))

    def log_prob(trait: Array, offset: Array) -> Array:
        def of_item(item: Array, response: Array, observed: Array, offset: Array) -> Array:
            over_rows = jax.vmap(family.log_prob, (0, 0, 0, 0, 0 if len(item) > 1 else None))
            found = over_rows(response, trait, offset, by_cell, item if len(item) > 1 else item[0])
            return jnp.where(observed[:, None], stored(found), 0.0)

        return jax.vmap(of_item)(item, stored(data.response.T), stored(data.observed.T), offset)

    found = log_prob(zero, by_row[: len(item)])
    if family.trait_acts_twice:  # what the trait does when the offset cancels its first effect
        cancelling = -family.offset_per_trait(item)[..., None] * by_row[-1]
        second = log_prob(by_row[-1], cancelling) - log_prob(zero, 0 * cancelling)
        found = jnp.concatenate([found, second.sum(0, keepdims=True)])
    return regrouped(found, *argument.shape)
