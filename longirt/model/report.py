"""Parameters in the user's units and with the user's names."""

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from longirt.data.coding import Coding
from longirt.model.families.base import Origin
from longirt.model.item_slopes import at_origin
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import log_visit_scale
from longirt.model.quantity import Quantity, by_trait
from longirt.model.specification import Specification
from longirt.model.subscales.joined import joined_blocks
from longirt.model.subscales.stacking import alone


def report(
    specification: Specification, group_levels: Sequence[Sequence[Any]], draws: Parameters
) -> dict[str, Quantity]:
    """`draws` has one leading axis. Without `group_levels` the sites' own effects are left out."""
    if specification.subscales:
        return _of_several(specification, group_levels, draws)
    quantities = (
        _regressions_and_items(specification, draws)
        | _variances(specification, draws)
        | _within_persons(specification, draws)
        | _heterogeneity(specification, draws)
        | _group_effects(specification, group_levels, draws)
    )
    if specification.structure.family.has_numbers:
        _to_own_units(specification, draws, quantities)
    return {name: quantity for name, quantity in quantities.items() if quantity.values.size}


def _to_own_units(specification: Specification, draws: Parameters, quantities: dict[str, Quantity]) -> None:
    """What is in logits for an item with categories is in its own units for a continuous one."""
    own = draws.item.shape[-1] - specification.scaling.item.shape[1]
    unit = specification.structure.family.offset_unit(draws.item[..., :own]) + 0 * draws.item[..., 0]
    for name, (values, labels) in quantities.items():
        if name in ("item_coef", "discrimination_coef", "item_deviation", "habit_sd") and values.size:
            quantities[name] = Quantity(values * (unit if values.ndim == 2 else unit[..., None]), labels)


def _of_several(
    specification: Specification, group_levels: Sequence[Sequence[Any]], draws: Parameters
) -> dict[str, Quantity]:
    """Each trait's own, and the correlations over all traits in place of those within each."""
    parts = specification.subscales
    structure = specification.structure
    own = (report(part, group_levels, alone(structure, draws, trait)) for trait, part in enumerate(parts.values()))
    quantities = by_trait(dict(zip(parts, own, strict=True)))
    person, group = (
        block_diag(*(getattr(part.scaling, name) for part in parts.values())) for name in ("person", "group")
    )
    effects = [f"{name}: {effect}" for name, part in parts.items() for effect in part.recipe.person_names]
    terms = [f"{name}: {term}" for name, part in parts.items() for term in _group_terms(part)]
    blocks = joined_blocks([list(part.recipe.person_blocks) for part in parts.values()])
    covariances = (
        _covariance("person", "effect", person @ draws.person_factor, effects, blocks)
        | _covariance("group", "group_term", group @ draws.group_factor, terms, specification.group_blocks)
        | _covariance("visit", "trait", draws.visit_sd, list(parts), [range(len(parts) * structure.has_visit_term)])
    )
    quantities |= {name: found for name, found in covariances.items() if name.endswith("_corr") and found.values.size}
    last = ["group_effect"] * ("group_effect" in quantities)  # as `side_by_side` leaves it out
    return {name: quantities[name] for name in [*(name for name in quantities if name not in last), *last]}


def _group_terms(specification: Specification) -> list[str]:
    return [f"{group.name}: {name}" for group in specification.recipe.groups for name in group.names]


def _regressions_and_items(specification: Specification, draws: Parameters) -> dict[str, Quantity]:
    recipe = specification.recipe
    structure = specification.structure
    scaling = specification.scaling
    xp = draws.item.__array_namespace__()
    items = {"item": recipe.items}
    own = draws.item.shape[-1] - scaling.item.shape[1]
    n_fixed = len(recipe.fixed_names)
    coef = draws.coef @ scaling.fixed.T
    n_sloped = structure.family.n_slope_terms
    item_coef = draws.item[..., own + n_sloped :] @ scaling.item[:, n_sloped:].T
    table, slope_coef = at_origin(draws.item, own, scaling.item[:, :n_sloped])
    first = 0 if specification.has_intercept else 1
    origin = Origin(
        trait=coef[:, :first].sum(-1, keepdims=True),
        offset=item_coef[..., :1].sum(-1),
        log_scale=draws.scale_coef[:, :1] if structure.has_scale else None,
    )
    reported = structure.family.report(table, origin)
    quantities = {"coef": Quantity(coef[:, first:], {"term": recipe.fixed_names[first:]})}
    if structure.effects_on_offset:  # the first threshold is zero, and each item has an intercept instead
        cuts = reported["threshold"][1]
        first_cut = xp.take_along_axis(cuts, xp.isfinite(cuts).argmax(-1)[..., None], axis=-1)
        reported["threshold"] = ("cut", cuts - first_cut)
        item_coef = xp.concatenate([-first_cut, item_coef[..., 1:]], axis=-1)
        quantities["coef"] = Quantity(item_coef.mean(1), {"term": recipe.fixed_names})
        quantities["item_coef"] = Quantity(item_coef, {**items, "item_term": recipe.fixed_names})
    elif np.any(recipe.item_mask):
        freed = xp.where(np.array(recipe.item_mask), item_coef[..., n_fixed:], np.nan)
        quantities["item_coef"] = Quantity(freed, {**items, "item_term": recipe.item_terms})
    if n_sloped:
        freed = xp.where(np.array(recipe.slope_mask), slope_coef[..., n_fixed:], np.nan)
        quantities["discrimination_coef"] = Quantity(freed, {**items, "item_term": recipe.item_terms})
    for name, (axis, values) in reported.items():
        assert recipe.coding is not None
        quantities[name] = Quantity(values, items) if axis is None else _aligned(values, recipe.coding, axis)
    if structure.has_scale:
        terms = ("Intercept", *recipe.scale_names)
        quantities["scale_spread"] = Quantity(scale_spread(draws), {})
        quantities["scale_coef"] = Quantity(draws.scale_coef @ scaling.scale.T, {"scale_term": terms})
        quantities["scale_sd"] = Quantity(abs(draws.scale_sd), {})
    return quantities


def scale_spread(draws: Parameters) -> Array:
    """The SD over persons of ln sqrt(epsilon^2 + median sigma^2), which unlike omega the data determine.

    The covariates' share of ln epsilon is taken as normal; their design is whitened, so its variance is a sum.
    """
    xp = draws.item.__array_namespace__()
    nodes, weights = np.polynomial.hermite_e.hermegauss(41)
    sd = xp.sqrt(draws.scale_sd**2 + (draws.scale_coef[:, 1:] ** 2).sum(-1))
    item_part = xp.log(xp.median(draws.item[..., 0] ** 2, axis=1, keepdims=True) + 1e-30)
    log_noise = xp.logaddexp(2 * (draws.scale_coef[:, :1] + sd[:, None] * nodes), item_part) / 2
    weights = weights / weights.sum()
    return xp.sqrt((log_noise - (log_noise @ weights)[:, None]) ** 2 @ weights)


def cut_labels(coding: Coding) -> list[list[str]]:
    """Each item's thresholds, named by the categories they separate: by label if items share labels, else by points."""
    shared = len({label for labels in coding.labels for label in labels}) == max(coding.n_categories)
    if coding.points is None or (shared and not coding.reversed):
        return [[f"{low}|{high}" for low, high in pairwise(labels)] for labels in coding.labels]
    return [[f"{low:g}|{high:g}" for low, high in pairwise(points)] for points in coding.points]


def _aligned(values: Array, coding: Coding, axis: str) -> Quantity:
    """Values [draw, item, place] under the union of the items' labels."""
    xp = values.__array_namespace__()
    by_item: Sequence[Sequence[str]] = cut_labels(coding) if axis == "cut" else coding.labels
    union = list(dict.fromkeys(label for labels in sorted(by_item, key=len, reverse=True) for label in labels))
    places = [{label: place for place, label in enumerate(labels)} for labels in by_item]
    index = np.array([[place.get(label, -1) for label in union] for place in places])
    spread = values[:, np.arange(len(index))[:, None], index]
    return Quantity(xp.where(index >= 0, spread, np.nan), {"item": coding.items, axis: union})


def _variances(specification: Specification, draws: Parameters) -> dict[str, Quantity]:
    recipe = specification.recipe
    structure = specification.structure
    scaling = specification.scaling
    quantities = _covariance(
        "person", "effect", _person_loadings(specification, draws), recipe.person_names, recipe.person_blocks
    ) | _covariance(
        "group",
        "group_term",
        scaling.group @ draws.group_factor,
        _group_terms(specification),
        recipe.group_blocks,
    )
    if structure.has_visit_term and not structure.effects_on_offset:
        quantities["visit_sd"] = Quantity(abs(draws.visit_sd), {})
    if structure.has_habits:
        quantities["habit_sd"] = Quantity(abs(draws.habit_sd), {"item": recipe.items})
    if specification.has_residual:
        quantities["residual_sd"] = Quantity(abs(draws.item[:, 0, 0]), {})
    return quantities


def _person_loadings(specification: Specification, draws: Parameters) -> Array:
    """[draw, effect, normal] in the user's units. Where visit SDs vary, the scale residual is the last normal."""
    factor = draws.person_factor
    link = draws.visit_scale_link[..., None]
    xp = factor.__array_namespace__()
    return specification.scaling.person @ (xp.concatenate([factor, link], axis=-1) if link.size else factor)


def _within_persons(specification: Specification, draws: Parameters) -> dict[str, Quantity]:
    recipe = specification.recipe
    structure = specification.structure
    scaling = specification.scaling
    xp = draws.item.__array_namespace__()
    quantities = {
        "period_sd": Quantity(abs(draws.period_sd), {"period": [":".join(key) for key in recipe.periods]}),
        "testlet_sd": Quantity(abs(draws.testlet_sd).max(1), {"testlet": specification.testlets}),
    }
    if structure.has_serial:
        decay = xp.logaddexp(0.0, -draws.serial) / scaling.gap
        by_group = {"serial_group": [name[name.index(")[") + 2 : -1] for name in recipe.serial_names if ")[" in name]}
        decay, labels = (decay, by_group) if by_group["serial_group"] else (decay[:, 0], {})
        quantities["serial_corr"] = Quantity(xp.exp(-decay), labels)
        quantities["serial_half_life"] = Quantity(np.log(2) / decay, labels)
    if structure.has_visit_scale:
        at_zero = xp.log(abs(draws.visit_sd))[:, None] + log_visit_scale(draws, scaling.visit_scale[:1])
        coef = xp.concatenate([at_zero, draws.visit_scale_coef @ scaling.visit_scale[1:].T], axis=1)
        quantities["visit_scale_coef"] = Quantity(coef, {"visit_scale_term": ("Intercept", *recipe.visit_scale_names)})
    if structure.visit_scale_varies:
        effects = _person_loadings(specification, draws)
        together = xp.sign(draws.visit_scale_sd) * effects[..., -1:].sum(-1) / xp.sqrt((effects**2).sum(-1) + 1e-60)
        quantities["visit_scale_sd"] = Quantity(abs(draws.visit_scale_sd[:, 0]), {})
        quantities["visit_scale_corr"] = Quantity(together, {"effect": recipe.person_names})
    return quantities


def _covariance(
    name: str, axis: str, factor: Array, effects: Sequence[str], blocks: Sequence[Sequence[int]]
) -> dict[str, Quantity]:
    xp = factor.__array_namespace__()
    sd = xp.sqrt((factor**2).sum(-1))
    pairs = np.array([pair for block in blocks for pair in combinations(block, 2)], int).reshape(-1, 2)
    directions = factor / xp.maximum(sd[..., None], 1e-30)
    correlation = (directions[:, pairs[:, 0]] * directions[:, pairs[:, 1]]).sum(-1)
    return {
        f"{name}_sd": Quantity(sd, {axis: effects}),
        f"{name}_corr": Quantity(correlation, {f"{axis}_pair": [f"{effects[a]}, {effects[b]}" for a, b in pairs]}),
    }


def _heterogeneity(specification: Specification, draws: Parameters) -> dict[str, Quantity]:
    """The SD between persons in each arm, of the trait's change or else of the trait, and each item's deviations."""
    if (arms := specification.arms) is None:
        return {}
    recipe = specification.recipe
    scaling = specification.scaling
    xp = draws.item.__array_namespace__()
    spread = xp.einsum("aet,dtu->daeu", arms.fixed @ scaling.spread, draws.spread)
    person = xp.einsum("aet,dtu->daeu", arms.person_design @ scaling.person, draws.person_factor) + spread[..., :-1]
    visit = draws.visit_sd[:, None, None] + spread[..., -1]
    if specification.structure.effects_on_offset:
        visit = visit * draws.item[..., 0].mean(1)[:, None, None]
    lasting = person[:, :, 1] - person[:, :, 0] if arms.follows_change else person[:, :, 0]
    variance = (lasting**2).sum(-1) + (visit**2).sum(-1)
    variance += (draws.period_sd**2).sum(-1, keepdims=True) * visit.shape[-1]
    if specification.structure.has_serial and arms.follows_change:
        decay = xp.logaddexp(0.0, -draws.serial) @ arms.serial_design.T
        variance -= 2 * visit[..., 0] * visit[..., 1] * xp.exp(-decay * arms.duration / scaling.gap)
    sd = xp.sqrt(variance)
    name = "change_sd" if arms.follows_change else "trait_sd"
    quantities = {}
    has_own_formula = specification.structure.has_visit_scale or specification.structure.serial_within
    if (person.size or specification.structure.has_visit_term) and not has_own_formula:
        quantities[name] = Quantity(sd, {"arm": arms.labels})
        quantities[f"{name}_ratio"] = Quantity(sd[:, 1:] / sd[:, :1], {"treated_arm": arms.labels[1:]})
    if not specification.structure.effects_on_offset:
        terms = 1 + np.flatnonzero(scaling.item[1 : len(recipe.fixed_names)].any(1))
        deviation = draws.item[..., draws.item.shape[-1] - scaling.item.shape[1] :] @ scaling.item[terms].T
        labels = {"item": recipe.items, "deviation_term": [recipe.fixed_names[term] for term in terms]}
        quantities["item_deviation"] = Quantity(deviation, labels)
    return quantities


def _group_effects(
    specification: Specification, group_levels: Sequence[Sequence[Any]], draws: Parameters
) -> dict[str, Quantity]:
    entries = [
        (number, column, f"{group.name}[{level}]: {name}")
        for group, levels in zip(specification.recipe.groups, group_levels, strict=False)
        for number, level in enumerate(levels)
        for column, name in zip(group.columns, group.names, strict=True)
    ]
    if not entries:
        return {}
    level, column, labels = zip(*entries, strict=True)
    effects = draws.group_effect @ specification.scaling.group.T
    return {"group_effect": Quantity(effects[:, np.array(level), np.array(column)], {"group": labels})}


def side_by_side(quantities: dict[str, Quantity]) -> np.ndarray:
    """[draw, entry]: all but the sites' own effects, in order."""
    parts = [quantity.values for name, quantity in quantities.items() if name != "group_effect"]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
