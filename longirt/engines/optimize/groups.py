"""Models with sites: the search sees the structural parameters alone, and the sites' effects are put back after it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from longirt.engines.estimate import Estimate, Satterthwaite
from longirt.engines.optimize.coordinates import Funnel, GroupExpansion
from longirt.engines.optimize.objective import Mode
from longirt.integration.posterior.likelihood import Route, by_person_route
from longirt.integration.routes.groups.marginal import Expansion, OverGroups
from longirt.model.build import Model
from longirt.model.layout import Layout, Site
from longirt.model.parameters import Parameters, flatten, size_of, unflatten
from longirt.model.predictor import Data

_EFFECTS = "group_residual"
_OF_GROUPS = ("group_level", "group_design")
_FUNNEL_DIRECTIONS = 6
_LEAST_REST = 1e-3  # of a mean's variance, which stays where the groups' variance is zero


class Effects(NamedTuple):
    """The groups' effects given the other parameters."""

    n_normals: int
    at: Callable[[Parameters, np.ndarray], np.ndarray]  # draws and normals [draw, normal] -> [draw, level, effect]


def over_groups(model: Model) -> OverGroups:
    """The likelihood of `without_effects(model)`."""
    n_traits = max(len(model.specification.subscales), 1)

    def route_for(sums: Data) -> Route:
        by_row = {name: getattr(sums, name).reshape(len(model.rows), -1) for name in _OF_GROUPS}
        return by_person_route(model.specification.structure, model.data._replace(**by_row), walk=True)

    # Each trait of a row has a sum of its own over the groups' effects.
    by_sum = {name: getattr(model.data, name).reshape(len(model.rows) * n_traits, -1) for name in _OF_GROUPS}
    return OverGroups(route_for, model.data._replace(person=model.data.person.repeat(n_traits), **by_sum), model.layout)


def without_effects(model: Model) -> Model:
    """Its parameters have no rows of group effects."""
    layout = model.layout
    shapes = layout.shapes._replace(group_effect=(0, layout.shapes.group_effect[1]))
    kept = _other_parameters(layout.shapes)
    arrays = {name: getattr(layout, name)[kept] for name in ("constant", "penalty", "heavy_tailed")}
    bare = _held_at_zero(layout)
    bare = replace(bare, shapes=shapes, source=bare.source[kept], weight=bare.weight[kept], **arrays)
    return replace(model, layout=bare, start=np.delete(model.start, layout.slice_of(_EFFECTS)))


def _other_parameters(shapes: Parameters) -> np.ndarray:
    """The flattened parameters' places, without the groups' effects."""
    index = unflatten(np.arange(size_of(shapes)), shapes)
    return flatten(index._replace(group_effect=index.group_effect[:0]))


def _held_at_zero(layout: Layout) -> Layout:
    """The same parameters, with the groups' effects held at zero."""
    is_kept = np.ones(len(layout.reference), bool)
    is_kept[layout.slice_of(_EFFECTS)] = False
    renumbered = is_kept.cumsum() - 1
    return replace(
        layout,
        sites=tuple(site for site in layout.sites if site.name != _EFFECTS),
        source=(renumbered * is_kept)[layout.source],
        weight=layout.weight * is_kept[layout.source],
        multiplier=np.where(layout.multiplier < 0, -1, renumbered[layout.multiplier])[is_kept],
        reference=layout.reference[is_kept],
        oriented=layout.oriented[is_kept],
    )


def _with_effects(model: Model, likelihood: OverGroups, found: Expansion, mode: Mode) -> Mode:
    """The mode in the whole model. Its free values gain a standard normal for each effect, independent of the rest."""
    law = found.law
    n_effects = len(found.law.mean)
    shapes = model.layout.shapes
    effect_places = unflatten(np.arange(len(model.layout.constant)), shapes).group_effect.ravel()
    effect_places = effect_places[likelihood.effects.places]
    others = _other_parameters(shapes)
    flat = np.zeros(len(model.layout.constant))
    flat[others] = flatten(mode.parameters)
    flat[effect_places] = law.mean
    jacobian = np.zeros((len(flat), len(mode.free) + n_effects))
    jacobian[others, :-n_effects] = mode.jacobian
    jacobian[effect_places, :-n_effects] = likelihood.mean_slopes(found) @ mode.jacobian
    jacobian[effect_places, -n_effects:] = law.factor @ np.linalg.cholesky(law.standard_covariance)

    layout = _held_at_zero(model.layout)
    layout = replace(
        layout,
        sites=(*layout.sites, Site(_EFFECTS, n_effects, "free")),
        multiplier=np.pad(layout.multiplier, (0, n_effects), constant_values=-1),
        reference=np.pad(mode.coordinates.layout.reference, (0, n_effects)),
        oriented=np.pad(layout.oriented, (0, n_effects)),
        coupling=mode.coordinates.layout.coupling,
    )
    mode = by_person(likelihood, found, mode)
    return Mode(
        coordinates=mode.coordinates._replace(layout=layout),
        free=np.pad(mode.free, (0, n_effects)),
        typical=np.pad(mode.typical, (0, n_effects), constant_values=1.0),
        parameters=unflatten(flat, shapes),
        jacobian=jacobian,
        root=block_diag(mode.root, np.eye(n_effects)),
        scores=np.pad(mode.scores, ((0, 0), (0, n_effects))),
        prior_information=block_diag(mode.prior_information, np.eye(n_effects)),
        converged=mode.converged,
        rivals=tuple(np.pad(rival, (0, n_effects)) for rival in mode.rivals),
        between_groups=np.pad(mode.between_groups, (0, n_effects)),
    )


def _location(likelihood: OverGroups, mode: Mode) -> tuple[np.ndarray, np.ndarray]:
    """The information, and which free values leave the random effects' variances as they are."""
    moves = unflatten(mode.jacobian.T, likelihood.shapes)
    variances = [
        part.any(tuple(range(1, part.ndim))) for part in (moves.group_factor, moves.person_factor, moves.visit_sd)
    ]
    whitening = np.linalg.inv(mode.root)
    return whitening.T @ whitening, ~np.any(variances, axis=0)


def by_person(likelihood: OverGroups, found: Expansion, mode: Mode) -> Mode:
    """For errors clustered by person: with their scores, and the information that those leave to the model.

    As for scores, that is all of the information on the variances.
    """
    information, located = _location(likelihood, mode)
    own = np.ix_(located, located)
    jacobian = mode.jacobian[:, located]
    carried = np.linalg.solve(information[own], information[located])
    of_persons = information[own] - mode.prior_information[own]
    of_persons -= jacobian.T @ likelihood.between_groups(found) @ jacobian
    between = information - mode.prior_information - carried.T @ of_persons @ carried
    return mode._replace(scores=likelihood.efficient_scores(found) @ jacobian @ carried, between_groups=between)


def item_model_effects(model: Model, likelihood: OverGroups, found: Expansion) -> Effects:
    law = found.law
    shape = model.layout.shapes.group_effect
    slopes = likelihood.mean_slopes(found)
    root = law.factor @ np.linalg.cholesky(law.standard_covariance)

    def at(draws: Parameters, normals: np.ndarray) -> np.ndarray:
        effects = np.zeros((len(normals), math.prod(shape)))
        moved = (flatten(draws) - found.quadratic.about) @ slopes.T
        effects[:, likelihood.effects.places] = law.mean + moved + normals @ root.T
        return effects.reshape(-1, *shape)

    return Effects(len(root), at)


def estimate_with_effects(estimate: Estimate, effects: Effects, seed: np.random.SeedSequence) -> Estimate:
    """For maximum likelihood's draws, which come in mirrored pairs."""
    assert estimate.tail_scale is not None
    n_draws = len(estimate.tail_scale)
    half = np.random.default_rng(seed).standard_normal(((n_draws + 1) // 2, 1, effects.n_normals))
    half /= np.sqrt((half**2).mean(0))
    normals = (half * [[1], [-1]]).reshape(-1, effects.n_normals)[:n_draws] * estimate.tail_scale[:, None]
    point = estimate.point._replace(group_effect=effects.at(estimate.point.take(None), 0 * normals[:1])[0])
    draws = estimate.draws._replace(group_effect=effects.at(estimate.draws, normals))
    if (clustering := estimate.clustering) is not None:
        coordinates = np.zeros((flatten(point).size, clustering.coordinates.shape[1]))
        coordinates[_other_parameters(Parameters(*map(np.shape, point)))] = clustering.coordinates
        clustering = clustering._replace(coordinates=coordinates)
    return replace(estimate, point=point, draws=draws, clustering=clustering)


def for_few_groups(
    model: Model, likelihood: OverGroups, found: Expansion, mode: Mode
) -> tuple[np.ndarray, Satterthwaite]:
    """What widens the root to allow for the groups' variances being too small, and how uncertain they are.

    Maximum likelihood forgets that the other estimates took up part of the groups' variation. One scoring step of the
    restricted likelihood gives that part back: F^-1 tr(A' E_j A V) / 2, with the variances' information F, the other
    estimates' covariance V, and their pull A on the groups. A change E in the variances adds V A' E A V to V.
    """
    information, located = _location(likelihood, mode)
    covariance = np.zeros(information.shape)
    covariance[np.ix_(located, located)] = np.linalg.inv(information[np.ix_(located, located)])
    pulled = found.law.net(found.quadratic.pull_slopes) @ mode.jacobian
    errors = pulled @ covariance
    directions = _covariance_directions(model)
    moved = np.array([likelihood.effects.at_every_level(change) @ errors for change in directions])
    values, vectors = np.linalg.eigh(likelihood.variance_information(found, directions))
    per_se = vectors / np.sqrt(np.maximum(values, 1e-9 * values.max()))
    step = np.tensordot(per_se @ per_se.T @ (moved * pulled).sum((1, 2)) / 2, directions, 1)
    values, vectors = np.linalg.eigh(step)
    added = errors.T @ (likelihood.effects.at_every_level(vectors * values.clip(0) @ vectors.T) @ errors)
    whitening = np.linalg.inv(mode.root)
    values, vectors = np.linalg.eigh(np.eye(len(added)) + whitening @ added @ whitening.T)

    to_coef = unflatten(mode.jacobian.T, likelihood.shapes).coef
    slopes = np.tensordot(per_se.T, (errors @ to_coef).T @ moved @ to_coef, 1)
    return vectors * np.sqrt(values) @ vectors.T, Satterthwaite(to_coef.T @ covariance @ to_coef, slopes)


def _covariance_directions(model: Model) -> np.ndarray:
    """[direction, effect, effect]: one for each variance and covariance of the groups' effects."""
    unit = np.eye(model.layout.shapes.group_factor[0])
    pairs = [(a, b) for block in model.specification.group_blocks for a in block for b in block if a <= b]
    return np.array([np.outer(unit[a], unit[b]) + np.outer(unit[b], unit[a]) for a, b in pairs])


def _funnel(likelihood: OverGroups, found: Expansion, mode: Mode) -> Funnel:
    """Along the directions that the groups' variation, at the mode or a standard error away, adds most to."""
    information, located = _location(likelihood, mode)
    effects = likelihood.effects
    factor = mode.parameters.group_factor
    root = np.zeros((len(located), located.sum()))
    root[located] = np.linalg.inv(np.linalg.cholesky(information[np.ix_(located, located)])).T
    errors = found.law.net(found.quadratic.pull_slopes) @ mode.jacobian @ root
    slopes = np.moveaxis(unflatten(mode.jacobian.T, likelihood.shapes).group_factor, 0, -1)
    slopes = (slopes + factor[..., None] * (found.log_precision_slopes @ mode.jacobian) / 2) * ~located
    spread = (slopes @ mode.root).reshape(len(factor), -1)
    added = errors.T @ (effects.at_every_level(factor @ factor.T + spread @ spread.T) @ errors)
    axes = np.linalg.eigh(added)[1][:, -_FUNNEL_DIRECTIONS:]
    errors = errors @ axes
    units = np.eye(factor.size).reshape(-1, *factor.shape)
    by_covariance = np.array([errors.T @ (effects.at_every_level(unit) @ errors) for unit in units])
    by_covariance = by_covariance.reshape(*factor.shape, *by_covariance.shape[1:])
    values, vectors = np.linalg.eigh(np.tensordot(factor @ factor.T, by_covariance, 2))
    rest = vectors * (1 - values).clip(_LEAST_REST) @ vectors.T
    return Funnel(mode.free, (root @ axes).T @ information, root @ axes, factor, slopes, by_covariance, rest)


def for_sampler(model: Model, likelihood: OverGroups, found: Expansion, mode: Mode) -> Mode:
    """The whole model's mode, in coordinates where each level's effects are standardised given the other parameters.

    Levels of different factors are standardised apart, and the root has the correlation that this leaves.
    """
    effects = likelihood.effects
    law = found.law
    n_levels, width = model.layout.shapes.group_effect
    factor_of = model.specification.factor_of_column()
    same_level = effects.at_every_level(1.0 * (factor_of[:, None] == factor_of))
    own = same_level * law.precision
    pull = law.gradient + own @ law.mean
    growth = found.log_precision_slopes @ mode.jacobian / 2
    slopes = (found.quadratic.pull_slopes - (law.precision - own) @ likelihood.mean_slopes(found)) @ mode.jacobian
    slopes += np.outer(2 * own @ law.mean - pull, growth)
    if (stretch := mode.coordinates.stretch) is not None:
        growth -= stretch.log_factor_slopes(mode.free)

    def by_level(values: np.ndarray) -> np.ndarray:
        table = np.zeros((n_levels * width, *values.shape[1:]))
        table[effects.places] = values
        return table.reshape(n_levels, width, *values.shape[1:])

    precision = by_level(own @ np.eye(width)[effects.effect])
    log_factor = 0.0 if stretch is None else float(stretch.log_factor(mode.free))
    quadratic = by_level(pull), by_level(slopes), precision
    groups = GroupExpansion(mode.free, *quadratic, growth, log_factor, effects.places, _funnel(likelihood, found, mode))
    whole = _with_effects(model, likelihood, found, mode)
    to_standard = np.linalg.cholesky(np.eye(len(pull)) + (law.factor.T @ own @ law.factor).toarray()).T
    root = block_diag(mode.root, to_standard @ np.linalg.cholesky(law.standard_covariance))
    return whole._replace(coordinates=whole.coordinates._replace(priors=model.priors, groups=groups), root=root)
