"""For the sampler: the joint density, with the latent variables standardised by their Gaussian conditional.

The pseudo-observations are propagation's at the mode, and follow the items' parameters and the person's scale to first
order. They only choose coordinates: the Jacobian keeps the density exact.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from longirt.engines.sample.chunks import chunk_sum, count_chunks, stacked
from longirt.integration.routes.general.conditional import Pseudo
from longirt.integration.routes.general.form import Block, blocks_of, log_factors, n_states
from longirt.integration.routes.general.importance import as_normals, n_normals
from longirt.integration.routes.general.marginal import GeneralMarginal
from longirt.integration.routes.general.panel import Panel, joined
from longirt.integration.routes.general.propagation import Approximation, AtScale
from longirt.model.parameters import Array, Parameters, flatten
from longirt.model.predictor import Structure
from longirt.runtime import compiled, in_parallel, regrouped, single, to_host

_FARTHEST_SCALE = 2.0  # in ln epsilon: how far from the mode the pseudo-observations follow it


class _Scale(NamedTuple):
    """The scale residual is `mean + slope @ (parameters - about) + sd * z`."""

    mean: Array  # [person]
    sd: Array  # [person]
    slope: Array  # [person, flattened parameter]
    about: Array  # [flattened parameter]
    log_scale: Array  # at the mode
    gradient_slope: Array  # of the pseudo-observations, in ln epsilon
    log_precision_slope: Array


class _Expansion(NamedTuple):
    """A panel's pseudo-observations at the mode, each as a gradient and a precision at its argument's mean."""

    panel: Panel
    centre: Array
    gradient: Array
    precision: Array
    item: Array  # [factor, own parameter]
    gradient_slopes: Array  # in each own parameter, the second axis
    scale: _Scale | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GeneralTarget:
    """A position holds each chunk's [normal, person] in turn, with the scale residual as the last normal."""

    structure: Structure = field(metadata={"static": True})
    expansions: tuple[_Expansion, ...]  # for each length of panel, the chunks stacked

    def log_likelihood(self, parameters: Parameters, latent: Array) -> Array:
        """With the latent variables' prior and Jacobian. Terms are in single precision, and their total in double."""
        total = jnp.zeros(())
        for chunks in self.expansions:
            shape = jax.eval_shape(jax.vmap(partial(_is_real, self.structure)), chunks.panel).shape
            own, latent = jnp.split(latent, [math.prod(shape)])
            total += chunk_sum(partial(_log_joint, self.structure), parameters, own.reshape(shape), chunks)
        return total


def _is_real(structure: Structure, panel: Panel) -> Array:
    """bool [normal, person]: which coordinates are not padding. A score has none but its scale residual."""
    xp = panel.rows.__array_namespace__()
    n_effects, _, n_habits = n_normals(structure, panel)
    is_person = (panel.persons >= 0)[None]
    is_used = np.arange(n_states(structure)) >= max(len(structure.traits), 1) * (not structure.has_visit_term)
    visits = ((panel.rows >= 0)[:, None] & is_used[:, None]).reshape(-1, len(panel.persons))
    linear = [] if structure.family.is_normal else [*[is_person] * n_effects, visits, *[is_person] * n_habits]
    return xp.concatenate([is_person[:0], *linear, *[is_person] * structure.has_scale_residual])


def _log_joint(structure: Structure, parameters: Parameters, standard: Array, expansion: _Expansion) -> Array:
    panel = expansion.panel
    by_scale = expansion.scale
    scale = jnp.zeros(len(panel.persons))
    if by_scale is not None:
        scale = by_scale.mean + by_scale.slope @ (flatten(parameters) - by_scale.about) + by_scale.sd * standard[-1]
        standard = standard[:-1]
    blocks = [block.in_single_precision() for block in blocks_of(structure, parameters, panel)]
    at = AtScale(structure, blocks, panel, scale)
    if structure.family.is_normal:
        return (at.loglik(at.of_scores()) - scale**2 / 2).sum()
    moved = _own_items(blocks) - expansion.item
    gradient = expansion.gradient + (moved[..., None, None, None] * expansion.gradient_slopes).sum(1)
    precision = expansion.precision
    if by_scale is not None and structure.has_scale:
        surprise = _FARTHEST_SCALE * jnp.tanh((single(_log_scales(at)) - by_scale.log_scale) / _FARTHEST_SCALE)
        gradient += by_scale.gradient_slope * surprise
        precision *= jnp.exp(by_scale.log_precision_slope * surprise)
    given = at.conditional(Pseudo(gradient + precision * expansion.centre, precision))
    normals = given.normals(as_normals(structure, panel, regrouped(single(standard), *standard.shape, 1)))
    factors = log_factors(blocks, scale, given.form.mean + given.form.deviation(normals))
    terms = factors, given.log_jacobian(), *(-(part**2) / 2 for part in (*normals[:3], scale))
    return sum(term.astype(float).sum() for term in terms)


def _own_items(blocks: list[Block]) -> Array:
    """[factor, own parameter], padded with zeros."""
    width = max(block.own_item.shape[-1] for block in blocks)
    tables = ((block.own_item[:, 0], block.n_factors) for block in blocks)
    return jnp.concatenate([jnp.pad(own, ((0, n - len(own)), (0, width - own.shape[1]))) for own, n in tables])


def _log_scales(at: AtScale) -> Array:
    """ln epsilon of each factor's person."""
    by_block = [block.row.log_scale + block.row.scale * at.scale[at.panel.data.person] for block in at.blocks]
    counts = np.array([block.n_factors for block in at.blocks])
    return jnp.repeat(jnp.stack(by_block), counts, axis=0).reshape(-1, *at.panel.rows.shape, 1)


def _expand(structure: Structure, parameters: Parameters, panel: Panel, found: Approximation) -> tuple[Array, ...]:
    """At the scale's middle node. Slopes are those of one more sweep."""
    middle = len(found.scale) // 2
    blocks = blocks_of(structure, parameters, panel)
    pseudo = Pseudo(*(part[middle] for part in found.pseudo))
    items = _own_items(blocks)
    at = AtScale(structure, blocks, panel, found.scale[middle])
    moments = at.conditional(pseudo).moments()
    own = items.shape[1]

    def shifted(block: Block, shift: Array) -> Block:
        width = block.own_item.shape[-1]
        row = block.row._replace(log_scale=block.row.log_scale + shift[-1])
        return block._replace(item=jnp.asarray(block.item).at[..., :width].add(shift[:width]), row=row)

    def features(shift: Array) -> tuple[Array, Array]:
        matched, _ = at._replace(blocks=[shifted(block, shift) for block in blocks]).matched(pseudo, moments)
        return matched.linear - matched.precision * moments[0], jnp.log(matched.precision + 1e-3)

    (gradient, _), slope_along = jax.linearize(features, jnp.zeros(own + structure.has_scale))
    gradient_slopes, precision_slopes = jax.vmap(slope_along)(jnp.eye(own + structure.has_scale))
    by_scale = _log_scales(at), gradient_slopes[-1], precision_slopes[-1]
    return items, moments[0], gradient, pseudo.precision, gradient_slopes[:own].swapaxes(0, 1), *by_scale


_compiled_expand = compiled(_expand, 1, light=True)


def general_target(
    marginal: GeneralMarginal, parameters: Parameters, scale_slope: np.ndarray | None
) -> tuple[GeneralTarget, np.ndarray]:
    """The target for a mode at `parameters`, and which of its latent coordinates are not padding."""
    by_length = []
    for _, members in groupby(marginal.panels, key=lambda panel: len(panel.rows)):
        group = list(members)
        size = math.ceil(len(group) / count_chunks(len(group) * group[0].data.response.size))
        group += [group[0].emptied()] * (-len(group) % size)
        chunks = [group[start : start + size] for start in range(0, len(group), size)]
        by_length.append(in_parallel(partial(_expansion, marginal, parameters, scale_slope), chunks))
    masks = [_is_real(marginal.structure, chunk.panel).ravel() for chunks in by_length for chunk in chunks]
    return GeneralTarget(marginal.structure, tuple(map(stacked, by_length))), np.concatenate(masks)


def _expansion(
    marginal: GeneralMarginal, parameters: Parameters, scale_slope: np.ndarray | None, group: list[Panel]
) -> _Expansion:
    """Of panels of one length, joined."""
    found = [marginal.approximation(parameters, panel) for panel in group]
    parts = [_compiled_expand(marginal.structure, parameters, *pair) for pair in zip(group, found, strict=True)]
    items, *by_person = zip(*to_host(parts), strict=True)
    centre, gradient, precision, slopes, *by_scale = (single(np.concatenate(values, axis=-2)) for values in by_person)
    panel = joined(group)
    scale = None
    if scale_slope is not None:
        nodes = np.hstack([part.scale for part in found])
        is_real = panel.persons >= 0
        middle = len(nodes) // 2
        sd = (nodes[-1] - nodes[middle]) / np.polynomial.hermite_e.hermegauss(len(nodes))[0][-1]
        slope = scale_slope[panel.persons] * is_real[:, None]
        scale = _Scale(nodes[middle] * is_real, sd, slope, flatten(parameters), *by_scale)
    return _Expansion(panel, centre, gradient, precision, single(items[0]), slopes, scale)
