"""Expected totals, item means and category probabilities, averaged over random effects and persons.

An item's curve depends on all normal effects through one sum, the *axis*: the trait, or the item's own logit where
person effects bypass the trait. Each draw's curves are tabulated along it once. Alike persons form a stratum, whose
mean and variance on the axis are exact in every draw, so the cost does not grow with the number of persons.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from longirt.integration.prior.curves import bump_heights, bump_means, probabilities
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import (
    Data,
    Predictor,
    Structure,
    item_in_row,
    log_visit_scale,
    random_design,
    random_factor,
    reported_trait,
)
from longirt.results.core.answer_values import answer_values
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import Population
from longirt.results.persons.traits import trait_scale
from longirt.results.population.strata import mean_and_root, stratify

ByDraw = Callable[[Parameters], np.ndarray]

# Nodes along the axis and for the person's scale. The last pair is exact for all practical purposes.
_RULES = ((16, 3), (32, 3), (32, 5), (48, 7), (64, 11), (96, 15), (160, 23), (384, 35))
_SHARE_OF_SE = 0.02  # how far a draw may be off
_NEGLIGIBLE = 1e-4  # and in points, where the SE is zero
_MAX_ERROR = 0.05  # before it is taken out
_REACH = 4.0  # SDs that a table spans
_UNBOUNDED_REACH = 7.0  # a count's mean comes largely from the upper tail
_CHUNK = 2**19  # numbers held at once
# How wide a stratum may be: on the axis, in SDs of what smooths the curves, and in what a table holds fixed.
_AXIS_WIDTH = 0.2
_HELD_WIDTH = 0.06


class _Strata(NamedTuple):
    cell: np.ndarray  # [stratum]: its row of the grid
    weight: np.ndarray  # [stratum]
    fixed: np.ndarray  # [stratum, term]: the mean of the axis's design
    fixed_root: np.ndarray  # [stratum, any, term]: a root of its covariance
    random_root: np.ndarray  # [stratum, any, effect]: a root of the mean cross-product of the effects' design
    held: np.ndarray  # [stratum, item term, scale term and then visit scale term]: what a table holds fixed

    def take(self, index: np.ndarray) -> _Strata:
        return _Strata(*(field[index] for field in self))


def expectation(
    fit: Fitted, persons: Population, of: str = "total", *, typical: bool = False, shift: np.ndarray | float = 0.0
) -> ByDraw:
    """A function for `fit.interval`, from draws to the persons' mean at each row of the grid.

    It gives [draw, grid row] of the "total", "trait" or "t_scores", [draw, grid row, item] of "items" and
    [draw, grid row, item, category] of "categories". `typical` sets person and site effects to their medians.
    `shift` [grid row, person] is added to the trait that users see.
    """
    structure = fit.structure
    values = answer_values(fit, of)
    row, shift = np.broadcast_arrays(persons.row, shift)
    shares = persons._replace(row=row).shares
    if values is None:
        traits = _mean_trait(structure, persons.data, row, shift, shares)
        origin, unit = trait_scale(fit, of)
        return lambda draws: origin + unit * traits(draws)
    strata = _stratified(structure, fit.estimate.point.take(None), persons.data, row, shift, shares, typical)
    table_of = np.unique(strata.held.round(9), axis=0, return_inverse=True)[1]
    tables = [strata.take(table_of == table) for table in range(table_of.max() + 1)]

    def means(draws: Parameters, n_nodes: int, n_scales: int) -> np.ndarray:
        n_scales = n_scales if structure.has_scale_residual and not typical else 1
        found = np.zeros((len(draws.item), len(row), len(values), values.shape[2]))
        for part in tables:
            widest = max(values[..., 0].size * n_scales, len(part.cell) * max(values[:, 0].size // 4, 1))
            step = max(1, _CHUNK // max(widest * n_nodes, part.fixed_root[..., 0].size * len(values)))
            first = np.flatnonzero(np.diff(part.cell, prepend=-1))
            for chunk in (slice(start, start + step) for start in range(0, len(found), step)):
                by_stratum = _stratum_means(structure, draws.take(chunk), part, values, (n_nodes, n_scales), typical)
                found[chunk, part.cell[first]] += np.add.reduceat(by_stratum, first, axis=1)
        return found.sum((2, 3)) if of == "total" else found[..., 0] if of == "items" else found

    rule, error = _cheapest_rule(fit, means)
    return lambda draws: (means(draws, *rule) - error).clip(*((0, 1) if of == "categories" else (-np.inf, np.inf)))


def _cheapest_rule(fit: Fitted, means: Callable[[Parameters, int, int], np.ndarray]) -> tuple[tuple[int, int], Array]:
    """A rule's error is nearly the same in all draws, so it is measured at the fit's centre and taken out."""
    parts = fit.estimate.point.take(None), fit.estimate.draws.take(fit.some_draws(6))
    probes = Parameters(*map(np.concatenate, zip(*parts, strict=True)))
    exact = means(probes, *_RULES[-1])
    for rule in _RULES:
        errors = means(probes, *rule) - exact
        if (errors.std(0) <= _SHARE_OF_SE * exact.std(0) + _NEGLIGIBLE).all() and np.abs(errors).max() < _MAX_ERROR:
            break
    return rule, errors[0]


def _mean_trait(structure: Structure, data: Data, row: np.ndarray, shift: np.ndarray, shares: np.ndarray) -> ByDraw:
    """The trait is linear, so the mean row stands for all."""
    fixed, item_design = (np.array([shares @ part[rows] for rows in row]) for part in (data.fixed, data.item_design))
    mean_row = data._replace(item_design=item_design)
    moved = shift @ shares

    def traits(draws: Parameters) -> np.ndarray:
        trait = draws.coef @ fixed.T
        if not structure.effects_on_offset:
            return trait + moved
        return np.array(
            [reported_trait(draws.take(n), mean_row, Predictor(t, moved, None)) for n, t in enumerate(trait)]
        )

    return traits


def _on_axis(
    structure: Structure, draws: Parameters, strata: _Strata, typical: bool, scale: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Each stratum's mean and variance, [draw, item or 1, stratum], where the visit scale's residual is `scale`."""
    n_terms = draws.coef.shape[1]
    slope = draws.item[..., :1] if structure.effects_on_offset else np.ones((len(draws.item), 1, 1))
    own = draws.item[:, : slope.shape[1], draws.item.shape[2] - (strata.fixed.shape[1] - n_terms - 1) :]
    coef = np.concatenate([slope * draws.coef[:, None], np.ones_like(slope), own], axis=-1)
    squares = (np.tensordot(random_factor(draws), strata.random_root, (1, 2)) ** 2).sum(3)  # [draw, normal, stratum]
    lasting = squares[:, :-1].sum(1, keepdims=True) * (not typical)
    log_factor = log_visit_scale(draws, _held_parts(draws, strata.held)[2])
    log_factor += scale * draws.visit_scale_sd.sum(-1, keepdims=True)
    passing = slope**2 * squares[:, -1:] * np.exp(2 * log_factor[:, None]) + (draws.period_sd**2).sum(-1)[:, None, None]
    link = draws.visit_scale_link
    linked = scale * (link @ strata.random_root[:, 0, : link.shape[1]].T)[:, None]  # the first row is the mean design
    variance = (np.tensordot(coef, strata.fixed_root, (2, 2)) ** 2).sum(-1) + lasting + passing
    return np.tensordot(coef, strata.fixed, (2, 1)) + linked, variance


def _stratified(
    structure: Structure,
    point: Parameters,
    data: Data,
    row: np.ndarray,
    shift: np.ndarray,
    shares: np.ndarray,
    typical: bool,
) -> _Strata:
    on_axis = data.item_design.shape[1] * structure.effects_on_offset
    random = random_design(data)
    held = np.hstack([data.item_design * (not on_axis), data.scale_design, data.visit_scale_design])
    # A row and its shift as one complex number: each distinct pair is a profile.
    profiles, profile_of = np.unique((row + 1j * shift)[:, shares > 0], return_inverse=True)
    weight = np.bincount(profile_of.ravel(), np.tile(shares[shares > 0], len(row)))
    rows = profiles.real.astype(int)
    cell_of = np.zeros(len(held), int)
    cell_of[row] = np.arange(len(row))[:, None]
    fixed = np.column_stack([data.fixed[rows], profiles.imag, data.item_design[rows, :on_axis]])
    each = _Strata(cell_of[rows], weight, fixed, fixed[:, None][:, :0], random[rows, None], held[rows])
    if len(rows) == len(row):
        return each
    features = _features(structure, point, each, typical)
    cells = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(each.cell)) + 1)
    groups = [cell[members] for cell in cells for members in stratify(features[cell], each.weight[cell])]
    return _Strata(*map(np.array, zip(*(_merged(each.take(members)) for members in groups), strict=True)))


def _features(structure: Structure, point: Parameters, each: _Strata, typical: bool) -> np.ndarray:
    """[profile, feature], in units of a stratum's width."""
    mean, variance = (values[0].T for values in _on_axis(structure, point, each, typical))
    smoothing = np.sqrt(variance.mean() + (1.0 if structure.effects_on_offset else 0.1))
    axis = np.hstack([mean, np.sqrt(variance)]) / (_AXIS_WIDTH * smoothing * np.sqrt(mean.shape[1]))
    item_design, scale_design, visit_design = _held_parts(point, each.held)
    own, offsets = item_in_row(structure.family, point.item[0], item_design[:, None])
    if structure.family.n_slope_terms:
        offsets = np.hstack([offsets, own[..., 0] - point.item[0, :, 0]])
    held = np.hstack(
        [offsets[:, offsets.any(0)], scale_design @ point.scale_coef.T, log_visit_scale(point, visit_design).T]
    )
    return np.hstack([axis, held / _HELD_WIDTH])


def _held_parts(draws: Parameters, held: np.ndarray) -> list[np.ndarray]:
    end = held.shape[-1] - draws.visit_scale_coef.shape[1]
    return np.split(held, [end - draws.scale_coef.shape[1], end], axis=-1)


def _merged(members: _Strata) -> tuple[np.ndarray, ...]:
    weight = members.weight
    random = members.random_root[:, 0]
    fixed = mean_and_root(members.fixed, weight, members.fixed.shape[1])
    random_root = np.vstack(mean_and_root(random, weight, random.shape[1]))
    return members.cell[0], weight.sum(), *fixed, random_root, np.average(members.held, 0, weight)


def _stratum_means(
    structure: Structure, draws: Parameters, strata: _Strata, values: np.ndarray, rule: tuple[int, int], typical: bool
) -> np.ndarray:
    """[draw, stratum, item, output], times the strata's weights. They share one table."""
    nodes, weights = roots_hermitenorm(rule[1] if structure.visit_scale_varies else 1)
    by_node = (_given_visit_scale(structure, draws, strata, values, rule, typical, node) for node in nodes)
    return np.asarray(sum(weight * part for weight, part in zip(weights / weights.sum(), by_node, strict=True)))


def _given_visit_scale(
    structure: Structure,
    draws: Parameters,
    strata: _Strata,
    values: np.ndarray,
    rule: tuple[int, int],
    typical: bool,
    scale: float,
) -> np.ndarray:
    n_nodes, n_scales = rule
    mean, variance = _on_axis(structure, draws, strata, typical, scale)
    reach = (_UNBOUNDED_REACH if structure.family.has_numbers else _REACH) * np.sqrt(variance) + 0.3
    low = (mean - reach).min((1, 2), keepdims=True)
    high = (mean + reach).max((1, 2), keepdims=True)
    step = (high - low) / (n_nodes - 1)
    chances = _table(structure, draws, strata.held[0], (low + step * np.arange(n_nodes))[:, 0], n_scales)
    heights = bump_heights(values.swapaxes(1, 2) @ chances)
    bumps = bump_means((mean - low) / step, variance / step**2, n_nodes)
    by_axis = bumps @ heights.reshape(*mean.shape[:2], -1, heights.shape[-1]).swapaxes(2, 3)
    return by_axis.swapaxes(1, 2).reshape(len(mean), -1, *heights.shape[1:3]) * strata.weight[:, None, None]


def _table(structure: Structure, draws: Parameters, held: np.ndarray, axis: np.ndarray, n_scales: int) -> np.ndarray:
    """[draw, item, category, node] along `axis` [draw, node], averaged over the person's scale."""
    item_design, scale_design, _ = _held_parts(draws, held)
    item_design = np.broadcast_to(item_design, (len(axis), len(item_design)))
    at = Predictor(0 * axis, axis, None) if structure.effects_on_offset else Predictor(axis, None, None)
    if not structure.has_scale:
        return probabilities(structure.family, draws.item, draws.item_sd, item_design, at)
    nodes, weights = roots_hermitenorm(n_scales)
    log_scale = (draws.scale_coef @ scale_design)[:, None] + abs(draws.scale_sd)[:, None] * nodes
    at = Predictor(np.tile(axis, n_scales), None, np.repeat(log_scale, axis.shape[1], axis=1))
    chances = probabilities(structure.family, draws.item, draws.item_sd, item_design, at)
    return weights / weights.sum() @ chances.reshape(*chances.shape[:3], n_scales, -1)
