"""Each visit's Gaussian pseudo-observation, as a cheap function of the parameters, for the sampler's coordinates."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from longirt.engines.optimize.objective import Mode
from longirt.integration.routes.nested.gaussian import Pseudo, channels, conditional, expand, times
from longirt.integration.routes.nested.marginal import Marginal
from longirt.integration.routes.nested.quadrature import Chunk, Output, flat_nodes
from longirt.integration.routes.nested.rules import Rule
from longirt.model.parameters import Array, Parameters, flatten
from longirt.model.predictor import Loadings, Predictor, Structure, loadings, predictor
from longirt.runtime import compiled, pad, regrouped, single

# With many items, visits respond to only a few combinations of their parameters, such as a common shift.
_MAX_RANK = 24


class ScaleExpansion(NamedTuple):
    """The person's scale residual is `mean + slope @ (parameters - about) + sd * z`, and visits' features follow it."""

    mean: Array  # [person]
    sd: Array  # [person]
    slope: Array  # [person, flattened parameter]
    about: Array  # [flattened parameter]: the mode
    nodes: Array  # [node]: the values of z at which `features` are tabulated
    features: Array  # [row, node, feature]
    log_scale: Array  # [row, 2]: ln epsilon at the mode, for z = 0 and per unit of z
    feature_slope: Array  # [row, feature]: in ln epsilon


class Expansion(NamedTuple):
    """Each visit's pseudo-observation, as features that are nearly linear in the item parameters.

    The features are the gradient and then the first column of the precision's Cholesky factor.
    """

    centre: Array  # [row, channel]
    features: Array  # [row, feature]
    remainder: Array  # [row]: the trait's precision beyond that column
    item: Array  # [item parameter]: at the mode
    projection: Array  # [rank, item parameter]
    slopes: Array  # [rank, feature * row], in single precision
    scale: ScaleExpansion | None
    # [item parameter]: the mode's slopes, where their common size varies too much for features to be linear in it.
    discriminations: Array | None
    # [item parameter]: with sites, how far each moves all visits' centres. The sites' mean effect follows a common
    # shift of the items, which can therefore be far too large for features about a fixed centre.
    shift: Array | None


def evaluate_expansion(
    expansion: Expansion, parameters: Parameters, row: Loadings, person: Array, standard: Array
) -> tuple[Array | None, Pseudo]:
    """The scale residuals for their `standard` values, and the pseudo-observations, at these parameters."""
    scale = None
    features = expansion.features
    by_scale = expansion.scale
    if by_scale is not None:
        scale = by_scale.mean + by_scale.slope @ (flatten(parameters) - by_scale.about) + by_scale.sd * standard
        near = jax.nn.softmax(-((standard[:, None] - by_scale.nodes) ** 2), axis=1)
        tabulated_at = by_scale.log_scale[:, 0] + by_scale.log_scale[:, 1] * standard[person]
        surprise = jnp.tanh(row.log_scale + row.scale * scale[person] - tabulated_at)
        features = (near[person][..., None] * by_scale.features).sum(1) + by_scale.feature_slope * surprise[:, None]
    item = parameters.item.ravel()
    centre = expansion.centre
    size = None
    if (at_mode := expansion.discriminations) is not None:  # expand in the mode's unit of the trait, and convert back
        size = jnp.abs(item @ at_mode) / (at_mode @ at_mode)
        item = jnp.where(at_mode != 0, item / size, item)
    if expansion.shift is not None:
        centre = jnp.asarray(centre).at[:, 0].add(expansion.shift @ (item - expansion.item))
    centre = centre if size is None else centre / size
    change = expansion.projection @ (item - expansion.item)
    features += regrouped(single(change) @ expansion.slopes, *features.shape[::-1]).T
    gradient, column = jnp.split(features if size is None else features * size, 2, axis=1)
    precision = column[:, :, None] * column[:, None, :]
    if column.shape[1] > 1:
        precision += expansion.remainder[:, None, None] * np.array([[0.0, 0.0], [0.0, 1.0]])
    return scale, Pseudo(centre, gradient, precision)


def _features(pseudo: Pseudo, centre: Array) -> Array:
    gradient = pseudo.gradient + times(pseudo.precision, pseudo.centre - centre)
    column = pseudo.precision[..., 0] / jnp.sqrt(jnp.abs(pseudo.precision[..., :1, 0]) + 1e-12)
    return jnp.concatenate([gradient, column], axis=-1)


def _visit_expansions(structure: Structure, parameters: Parameters, chunk: Chunk, rule: Rule) -> Output:
    data = chunk.data
    found = chunk.laplace
    middle = len(rule.scale.at) // 2
    row = loadings(parameters, data)
    centre = found.pseudo.centre[:, middle]
    scale_mean = found.scale[:, middle]
    scale_sd = (found.scale[:, -1] - scale_mean) / rule.scale.at[-1] if structure.has_scale else scale_mean
    log_scale = jnp.stack([row.log_scale + row.scale * scale_mean[data.person], row.scale * scale_sd[data.person]], 1)

    def features(item: Array, log_scale: Array, centre: Array) -> Array:
        offset = centre[:, 0] if structure.effects_on_offset else None
        at = Predictor(centre[:, -1], offset, log_scale if structure.has_scale else None)
        return _features(expand(structure, item, data, at)[1], centre)

    def mode_given(gradient: Array) -> Array:
        pseudo = Pseudo(centre, gradient, found.pseudo.precision[:, middle])
        given = conditional(row, pseudo, data.person, len(chunk.copies))
        effects = row.group + (row.person * given.person_mean[data.person]).sum(-1)
        visit = given.visit_intercept + given.visit_slope * effects
        return channels(predictor(structure, row, effects, visit, scale_mean[data.person]))

    copies = jnp.repeat(parameters.item[:, None], len(data.person), axis=1)
    n_channels = centre.shape[1]
    at_mode, pull_back = jax.vjp(features, copies, log_scale[:, 0], centre)
    by_item, by_scale, by_centre = jax.vmap(lambda unit: pull_back(jnp.broadcast_to(unit, at_mode.shape)), 0, -1)(
        jnp.eye(at_mode.shape[1])
    )
    slopes = flat_nodes(jnp.moveaxis(by_item, (1, 3), (0, 1))).reshape(*at_mode.shape, -1)
    # The precision is wanted where the mode moves to. A shift of all thresholds, for one, leaves it as it was.
    # The last column is for a shift of the centre, all of which the mode follows.
    slopes = jnp.concatenate([slopes, by_centre[:, 0, :, None]], axis=-1)
    moves = jax.vmap(jax.linearize(mode_given, at_mode[:, :n_channels])[1], -1, -1)(slopes[:, :n_channels])
    slopes = slopes.at[:, n_channels:].add((by_centre[:, :, n_channels:, None] * moves[:, :, None]).sum(1))
    remainder = jnp.maximum(found.pseudo.precision[:, middle, -1, -1] - at_mode[:, -1] ** 2, 0.0)
    tabulated = _features(found.pseudo, centre[:, None])
    return Output((scale_mean, scale_sd), (centre, at_mode, remainder, slopes, tabulated, log_scale, by_scale))


_expansions = compiled(_visit_expansions, 1, light=True)


def expansion_at(marginal: Marginal, mode: Mode, scale_slope: np.ndarray | None) -> Expansion:
    by_person, by_row, _ = marginal.map(_expansions, mode.parameters, marginal.rule(0))
    centre, features, remainder, slopes, *by_scale = by_row
    scale = None
    item = mode.parameters.item.ravel()
    if scale_slope is not None:
        mean, sd = by_person
        scale = ScaleExpansion(mean, sd, scale_slope, flatten(mode.parameters), marginal.rule(0).scale.at, *by_scale)
    slopes, by_shift, shift = slopes[..., :-1], slopes[..., -1:], None
    if mode.coordinates.groups is not None:
        shift = -slopes[:, 0].sum(0) / by_shift[:, 0].sum()
        slopes = slopes + by_shift * shift
    projection, slopes = _low_rank(slopes, features, mode.jacobian[-len(item) :] @ mode.root)
    discriminations = None
    if (stretch := mode.coordinates.stretch) is not None:
        discriminations = item * mode.jacobian[-len(item) :, np.flatnonzero(stretch.power > 0)].any(1)
    return Expansion(centre, features, remainder, item, projection, slopes, scale, discriminations, shift)


def padded_part(expansion: Expansion, rows: slice, persons: slice, n_rows: int, n_persons: int) -> Expansion:
    """For some persons and their rows, padded to these numbers."""

    def cut(parts: Any, names: tuple[str, ...], chosen: slice, size: int) -> Any:
        return parts._replace(**{name: pad(getattr(parts, name)[chosen], size) for name in names})

    scale = expansion.scale
    if scale is not None:
        scale = cut(scale, ("mean", "sd", "slope"), persons, n_persons)
        scale = cut(scale, ("features", "log_scale", "feature_slope"), rows, n_rows)
    by_row = expansion.slopes.reshape(len(expansion.slopes), *expansion.features.shape[::-1]).T
    slopes = pad(by_row[rows], n_rows).T.reshape(len(expansion.slopes), -1)
    return cut(expansion, ("centre", "features", "remainder"), rows, n_rows)._replace(slopes=slopes, scale=scale)


def _low_rank(slopes: np.ndarray, features: np.ndarray, item_root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The combinations of item parameters that move the features most over the posterior, and their slopes."""
    flat = slopes.swapaxes(0, 1).reshape(-1, slopes.shape[-1])
    if flat.shape[1] <= 2 * _MAX_RANK:
        return np.eye(flat.shape[1]), np.ascontiguousarray(flat.T, np.float32)
    per_sd = (slopes / np.sqrt(1 + features[:, -1:, None] ** 2)).reshape(flat.shape)
    directions = item_root @ np.linalg.eigh(item_root.T @ (per_sd.T @ per_sd) @ item_root)[1][:, -_MAX_RANK:]
    projection = directions.T @ np.linalg.pinv(item_root @ item_root.T, rtol=1e-10, hermitian=True)
    return projection, np.ascontiguousarray((flat @ directions).T, np.float32)
