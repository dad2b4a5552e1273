"""Fill in the one predictor for a named model: what is free, what is fixed, and what identifies the trait."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from longirt.errors import LongirtError
from longirt.formula.courses import find_courses
from longirt.formula.design import Design
from longirt.formula.identification import visit_term_identified
from longirt.formula.recipe import Recipe
from longirt.formula.rows import Rows
from longirt.formula.separation import separating_terms
from longirt.formula.survey import for_whitening
from longirt.model.anchors import read_anchors
from longirt.model.arm_covariances import by_arm_columns, declare_arm_covariances
from longirt.model.coefficients import Coefficients, coefficients
from longirt.model.families.base import Items
from longirt.model.heterogeneity import (
    MAX_DEVIATIONS,
    Arms,
    arms_of,
    baseline_direction,
    declare_deviations,
    declare_spread,
    spread_widening,
    uneven_columns,
)
from longirt.model.identification import require_identified
from longirt.model.item_family import family_of, guessing_by_item
from longirt.model.item_slopes import declare_slope_effects
from longirt.model.layout import LEAST_RESIDUAL, Layout, Prior, Sites, assemble
from longirt.model.named import MODELS, NamedModel
from longirt.model.options import Options
from longirt.model.parameters import Parameters
from longirt.model.predictor import Structure
from longirt.model.scaling import Scaling, block_whitening
from longirt.model.specification import Specification
from longirt.model.testlets import declare_testlets, read_testlets
from longirt.model.variances import declare_covariance, starting_sds
from longirt.model.visit_term import (
    decide_visit_term,
    declare_serial,
    declare_visit_scale,
    structure_of,
    usual_gap,
    visit_scale_regression,
)


class Unit(NamedTuple):
    """How the trait's scale is set, and how wide the default priors on it are."""

    size: float  # in the model's coordinates: the score's SD, and otherwise 1
    coef_spread: float
    sd_spread: float
    start: float  # the total SD of the random terms
    fixed_variance: bool = False


_UNIT_VARIANCE = Unit(1.0, 2.5, 1.0, 1.0, fixed_variance=True)
_LOGITS = Unit(1.0, 5.0, 3.0, 1.5)
_ANCHORED = Unit(1.0, 2.5, 1.5, 1.0)


def declare(
    design: Design, chosen: np.ndarray, options: Options, bayesian: bool
) -> tuple[Specification, Items, Sites, Layout, list[str]]:
    """`chosen` are the places in `design.rows` with a response. The last result is notes for the user."""
    rows = design.rows.take(chosen)
    recipe = design.recipe
    named = MODELS[options.model]
    notes = list[str]()
    is_score = not recipe.has_items
    family = family_of(recipe, options)
    items = _items(recipe, rows, named, options, bayesian, notes)
    several = len(items.n_categories) > 1 or bool(items.anchors)
    separable = visit_term_identified(rows.person_design, recipe.person_blocks, rows.person)
    on_offset = named.per_item_effects and several
    # Unequal discriminations tell the visit term from person effects that load on all items alike.
    has_visit_term = several and (separable or (on_offset and options.discrimination == "free"))
    require_identified(recipe, rows, items, named, separable, several)
    has_visit_term = decide_visit_term(recipe, options, has_visit_term, separable, named.has_scale)
    testlets = read_testlets(options.testlets, recipe, rows.codes)
    if not separable and not has_visit_term:
        absorbed = "residual" if is_score else "visit-to-visit variation"
        notes.append(f"The person terms span the visits, so they include the {absorbed}, whose own SD is fixed at 0.")
    if not several or (on_offset and not has_visit_term):
        items = items._replace(discrimination=0.0 if on_offset else 1.0)

    if is_score:
        unit = Unit(recipe.outcome.trait_size(rows.score), 2.5, 1.5, 0.8)
    else:
        unit = _ANCHORED if items.anchors else _LOGITS if on_offset or not several else _UNIT_VARIANCE
    structure = structure_of(recipe, family, on_offset, has_visit_term, named.has_scale)
    structure = replace(structure, n_testlets=len(testlets))
    has_intercept = is_score or bool(items.anchors)
    weighted = for_whitening(rows, design.weights)
    fixed, item, scale = _regressions(design, weighted, structure, options, has_intercept)
    person_map = block_whitening(weighted.person_design, recipe.person_blocks)
    group_map = block_whitening(rows.group_design, recipe.group_blocks)
    arms, deviation_map, spread_map, widening = _heterogeneity(design, chosen, options, person_map)
    if not several or on_offset or not items.free():
        deviation_map = deviation_map[:, :0]
    elif deviation_map.shape[1] * len(items.free()) > MAX_DEVIATIONS:
        deviation_map = deviation_map[:, :0]
        notes.append("With so many items and arms, all items are taken to follow the common effect.")
    item_map = np.hstack([item.mapping, np.pad(deviation_map, ((0, len(item.mapping) - len(deviation_map)), (0, 0)))])
    item_map = np.hstack([item.mapping[:, recipe.slope_terms], item_map])
    scaling = Scaling(fixed.mapping, person_map, group_map, item_map, scale.mapping, spread_map)
    visit_scale = visit_scale_regression(recipe, rows, options)
    scaling = scaling._replace(visit_scale=visit_scale.mapping, gap=usual_gap(recipe, rows))
    # A score's visit term with an SD of its own is its residual, unless a serial correlation tells them apart.
    has_residual = is_score and separable and (structure.has_serial or not has_visit_term)
    specification = Specification(
        options.model, recipe, structure, scaling, has_intercept, has_residual, arms, tuple(testlets)
    )

    own = structure.family.width(max(items.n_categories))
    sites = Sites(_shapes(design, structure, scaling, len(items.n_categories), own))
    fixed.declare(sites, sites.index.coef, unit.coef_spread, unit.size)
    if is_score:  # centre the default prior on the mean score
        sites.constant.coef[:] = rows.score.mean() * (rows.fixed @ fixed.mapping).mean(0) * (fixed.own_unit == 0)
    rescaled = _declare_variances(sites, design, specification, unit, options)
    if structure.has_scale:
        _declare_scale(sites, scale, options.paper_priors)
    structure.family.declare(sites, items)
    habits = sites.index.habit_sd
    sites.add("habit_sd", np.full(len(habits), 0.7), Prior("Normal", (0.0, 1.5)), habits, role="root")
    declare_testlets(sites, testlets)
    if n_held := np.count_nonzero(sites.penalty):
        notes.append(family.penalty_note(int(n_held)))
    declare_slope_effects(sites, recipe, rows, own, options.replaced_priors)
    own += family.n_slope_terms
    declare_serial(sites, bayesian)
    declare_visit_scale(sites, visit_scale)
    if on_offset:
        item.declare(sites, sites.index.item[:, own:], unit.coef_spread)
    for number, term in np.argwhere(np.array(recipe.item_mask, bool).reshape(-1, len(recipe.item_terms) or 1)):
        item.terms(slice(term, term + 1)).declare(sites, sites.index.item[number, [own + term]], spread=1.5)
    if is_score and arms:
        declare_arm_covariances(sites, recipe, unit.size, unit.sd_spread / 2)
        notes.append(
            f"Each arm has its own covariance of the person effects. The one shown is that of {arms.labels[0]}."
        )
    else:
        has_plain_visit_term = has_visit_term and not structure.has_visit_scale
        declare_spread(sites, has_plain_visit_term, unit.start * widening, len(np.unique(rows.person)), bayesian)
    if deviation_map.size:
        masks = np.array(recipe.item_mask, bool).reshape(len(recipe.items), -1)
        own_columns = [None if n in items.anchors else rows.item_design[:, mask] for n, mask in enumerate(masks)]
        weights = _offsets_per_trait(sites, structure)
        declare_deviations(sites, rows.fixed @ deviation_map, own_columns, weights, bayesian)
    signed = (
        getattr(getattr(options.replaced_priors.get("discrimination"), "support", None), "lower_bound", None) is None
    )
    layout = sites.layout(unit=unit.size, unit_variance=rescaled, orient=signed and not items.anchors)
    return specification, items, sites, layout, notes


def _items(recipe: Recipe, rows: Rows, named: NamedModel, options: Options, bayesian: bool, notes: list[str]) -> Items:
    coding = recipe.coding if recipe.has_items else None
    n_categories = coding.n_categories if coding else (0,)
    common = (options.thresholds or named.thresholds) == "common"
    if common and len(set(n_categories) - {0}) > 1:
        if options.thresholds:
            raise LongirtError(
                "thresholds='common' needs items with the same categories, and these have from "
                f"{min(filter(None, n_categories))} to {max(n_categories)}. Use thresholds='item', or declare "
                "categories=."
            )
        common = False
        notes.append("The items differ in their number of categories, so each has its own thresholds.")
    return Items(
        response=recipe.outcome.modelled(rows.codes, rows.score)[0] if coding else rows.codes,
        observed=rows.codes >= 0,
        n_categories=n_categories,
        key=coding.key if coding else None,
        discrimination="equal" if options.discrimination == "equal" else "free",
        common_thresholds=common,
        anchors=read_anchors(options.anchors, coding, rows) if coding and options.anchors is not None else {},
        bayesian=bayesian,
        paper_priors=options.paper_priors,
        has_scale=named.has_scale,
        guessing=guessing_by_item(options.guessing, coding) if coding else (),
    )


def _heterogeneity(
    design: Design, chosen: np.ndarray, options: Options, person_map: np.ndarray
) -> tuple[Arms | None, np.ndarray, np.ndarray, float]:
    """The arms, the maps to the columns of the items' deviations and of the spread, and `spread_widening`."""
    nothing = np.zeros((len(design.recipe.fixed_names), 0))
    if not (groups := options.uneven_groups(design.recipe)):
        return None, nothing, nothing, 1.0
    rows = design.rows.take(chosen)
    courses = find_courses(design, chosen, groups)
    if not design.recipe.has_items:
        if person_map.shape[1] == 1:  # a level alone has no change to follow
            courses = courses._replace(ends=np.ones((1, len(rows)), bool))
        return arms_of(rows, courses), nothing, by_arm_columns(rows, courses, person_map), 1.0
    group_terms = np.array(design.recipe.fixed_names)[courses.in_groups]
    # A group whose every answer is at one end says nothing of how its persons or items differ.
    if not len(group_terms) or np.isin(group_terms, separating_terms(design)).any():
        return None, nothing, nothing, 1.0
    maps = uneven_columns(for_whitening(rows, design.weights), design.constraints, courses)
    return arms_of(rows, courses), *maps, spread_widening(courses)


def _offsets_per_trait(sites: Sites, structure: Structure) -> np.ndarray:
    """[item]: at the starting values."""
    start, _ = assemble(sites.layout(unit=1.0, unit_variance=False, orient=False), sites.starts())
    return structure.family.offset_per_trait(start.item)


def _regressions(
    design: Design, rows: Rows, structure: Structure, options: Options, has_intercept: bool
) -> tuple[Coefficients, Coefficients, Coefficients]:
    """The trait's, the items' and the person scale's."""
    recipe = design.recipe
    replaced = options.replaced_priors
    n_fixed = rows.fixed.shape[1]
    n_item_terms = rows.item_design.shape[1]

    def nothing(n_terms: int) -> Coefficients:
        return Coefficients(np.zeros((n_terms, 0)), (), np.zeros(0))

    name = "item_coef" if structure.effects_on_offset else "coef"
    fixed = coefficients(
        name, rows.fixed, recipe.fixed_names, replaced, constraints=design.constraints, keep_intercept=has_intercept
    )
    if structure.effects_on_offset:
        fixed, item = nothing(n_fixed), fixed
    else:
        # Items free different terms, so columns are centred and scaled but never mixed. Fixed thresholds cannot absorb
        # a centring.
        size = rows.item_design.std(0)
        mapping = np.zeros((n_fixed + n_item_terms, n_item_terms))
        mapping[n_fixed:] = np.diag(1 / size)
        mapping[:1] -= 0.0 if has_intercept else rows.item_design.mean(0) / size
        item = Coefficients(mapping, ("item_coef",) * n_item_terms, size * ("item_coef" in replaced))
    if not structure.has_scale:
        return fixed, item, nothing(1 + rows.scale_design.shape[1])
    with_intercept = np.hstack([rows.fixed[:, :1], rows.scale_design])
    terms = ["Intercept", *(f"scale_coef[{term}]" for term in recipe.scale_names)]
    return fixed, item, coefficients("scale_coef", with_intercept, terms, replaced, keep_intercept=True)


def _shapes(design: Design, structure: Structure, scaling: Scaling, n_items: int, own: int) -> Parameters:
    return Parameters(
        coef=scaling.fixed.shape[1:],
        person_factor=scaling.person.shape,
        visit_sd=(),
        group_factor=scaling.group.shape,
        group_effect=(max(map(len, design.group_levels), default=1), len(scaling.group)),
        scale_coef=scaling.scale.shape[1:],
        scale_sd=(),
        habit_sd=(n_items * design.recipe.parsed.has_habits,),
        spread=(scaling.spread.shape[1], len(scaling.person) + 1),
        period_sd=(structure.n_periods,),
        testlet_sd=(n_items, structure.n_testlets),
        serial=(len(design.recipe.serial_names),),
        visit_scale_coef=scaling.visit_scale.shape[1:],
        visit_scale_sd=(int(structure.visit_scale_varies),),
        visit_scale_link=(len(scaling.person) * structure.visit_scale_varies,),
        item=(n_items, own + scaling.item.shape[1]),
    )


def _declare_variances(
    sites: Sites, design: Design, specification: Specification, unit: Unit, options: Options
) -> bool:
    """Returns whether the variances must be rescaled to the unit."""
    recipe = design.recipe
    structure = specification.structure
    scaling = specification.scaling
    replaced = options.replaced_priors
    free_visit_sd = structure.has_visit_term and not structure.effects_on_offset
    person = starting_sds(len(scaling.person), recipe.person_blocks, 0.8)
    group = starting_sds(len(scaling.group), recipe.group_blocks, 0.3)
    visit = 0.5 * (free_visit_sd or specification.has_residual)
    period = np.full(structure.n_periods, 0.4)
    to_total = unit.start / (np.linalg.norm([*person, *group, *period, visit]) or 1.0)

    alone = unit.fixed_variance and len(person) + free_visit_sd == 1 and not len(group) + len(period)
    if alone:
        sites.constant.person_factor[:] = 1.0
    else:
        covariance = partial(declare_covariance, sites, spread=unit.sd_spread, unit=unit.size, replaced=replaced)
        first_along = baseline_direction(specification.arms, scaling.person) if recipe.has_items else None
        covariance("person", recipe.person_blocks, scaling.person, person * to_total, first_along=first_along)
        covariance("group", recipe.group_blocks, scaling.group, group * to_total)
    roots = {"period_sd": period, "visit_scale_link": np.zeros(sites.shapes.visit_scale_link)}
    if free_visit_sd and not alone:
        roots["visit_sd"] = np.array([visit])
    else:
        sites.constant.visit_sd[...] = float(structure.has_visit_term)
    if specification.has_residual and structure.has_serial:  # which can take all of the residual's variance
        roots["residual_sd"] = np.array([visit])
        sites.residual_may_vanish = True
    for name, start in roots.items():
        size = 1.0 if name in replaced else unit.size  # a user's prior is in the user's units
        targets = sites.index.item[0, 0] if name == "residual_sd" else getattr(sites.index, name)
        prior = Prior("Normal", (0.0, unit.sd_spread))
        basis = size * np.eye(len(start))
        sites.add(name, start * to_total * unit.size / size, prior, targets, basis, role="root")
    if specification.has_residual and not structure.has_serial:
        prior = Prior("HalfNormal", (unit.sd_spread * unit.size,))
        sites.add("residual_sd", visit * to_total * unit.size, prior, sites.index.item[0, 0], role="positive")
    elif not recipe.has_items and not specification.has_residual:
        sites.constant.item[0, 0] = LEAST_RESIDUAL * unit.size
    for term, levels in zip(recipe.groups, design.group_levels, strict=True):
        targets = sites.index.group_effect[: len(levels), list(term.columns)]
        sites.add("group_residual", np.zeros(targets.size), Prior("Normal", (0.0, 1.0)), targets)
    return unit.fixed_variance and not alone


def _declare_scale(sites: Sites, scale: Coefficients, paper_priors: bool) -> None:
    """ln epsilon: the paper fixes its mean at 0 and its SD at 1."""
    scale.terms(slice(1, None)).declare(sites, sites.index.scale_coef[1:], spread=1.0)
    if paper_priors:
        sites.constant.scale_sd[...] = 1.0
    else:
        sites.add("scale_intercept", -0.7, Prior("Normal", (-0.7, 1.0)), sites.index.scale_coef[0], role="ridge")
        sites.add("scale_sd", 0.5, Prior("Normal", (0.0, 1.0)), sites.index.scale_sd, role="root")
