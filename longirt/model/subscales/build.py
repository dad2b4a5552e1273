"""From a formula with several traits to one model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from longirt.data.table import as_frame
from longirt.errors import LongirtError
from longirt.formula.design import Design
from longirt.formula.language.syntax import parse_formula, trait_formulas
from longirt.model.build import Model, build_model, canonical_order, checked_design, require_few_parameters
from longirt.model.layout import LEAST_RESIDUAL, Layout, Prior, Sites, assemble
from longirt.model.named import MODELS
from longirt.model.options import Options
from longirt.model.parameters import Parameters, flatten
from longirt.model.specification import by_person
from longirt.model.subscales.coupling import Coupling
from longirt.model.subscales.joined import joined_blocks, joint_design, joint_specification, require_alike
from longirt.model.subscales.options import trait_options
from longirt.model.subscales.stacking import at_places, own_places, stacked_shapes
from longirt.wording import listed

MAX_EFFECTS = 24  # of a person, over all traits
_FIXED_PRIORS = (
    *(f"{kind}_{part}" for kind in ("person", "group") for part in ("sd", "corr", "factor")),
    "residual_sd",
    "visit_sd",
)


@dataclass(frozen=True, repr=False)
class JointModel(Model):
    parts: dict[str, Model]

    @property
    def n_parameters(self) -> int:
        assert self.layout.coupling is not None
        return super().n_parameters - int(self.layout.coupling.in_unit.any(1).sum())

    @property
    def replaced_priors(self) -> dict[str, Any]:
        given = self.options.replaced_priors.items()
        return {f"{trait}: {name}": prior for trait in self.parts for name, prior in given}

    def pointing_down(self, parameters: Parameters) -> list[bool]:
        shapes = [part.layout.shapes for part in self.parts.values()]
        own = (at_places(parameters, own_places(shapes, trait)) for trait in range(len(shapes)))
        return [
            bool(part.layout.oriented.any() and part.pointing_down(values)[0])
            for part, values in zip(self.parts.values(), own, strict=True)
        ]

    @property
    def numpyro_model(self) -> Callable[..., None]:
        raise LongirtError("The NumPyro model function is for one trait. Build each trait alone.")


def subscale_options(formula: str, data: Any, options: Options) -> dict[str, tuple[str, Options]]:
    """Each trait's formula and options, or nothing where the formula names no traits."""
    formulas = trait_formulas(formula)
    if not formulas:
        return {}
    items = {name: parse_formula(own).items for name, own in formulas.items()}
    if taken := [name for name in formulas if name in as_frame(data).columns and items[name] != (name,)]:
        raise LongirtError(
            f"{listed(taken)} names both a trait and a column of the table. Give the trait another name."
        )
    if options.model in MODELS and not MODELS[options.model].family.is_normal:
        for name in (name for name in formulas if len(items[name]) < 2):
            raise LongirtError(
                f"The trait {name!r} has one item, which cannot tell a trait from its own noise. Add items."
            )
    if parse_formula(formula).serial or options.visit_scale is not None:
        raise LongirtError("ar1() and visit_scale= are for one trait. Drop them, or fit each trait alone.")
    if fixed := [name for name in _FIXED_PRIORS if name in options.replaced_priors]:
        raise LongirtError(f"With several traits the variances share one prior. Take {listed(fixed)} out of priors=.")
    return {name: (own, trait_options(options, items, name)) for name, own in formulas.items()}


def any_model(formula: str, data: Any, options: Options, *, bayesian: bool) -> Model:
    """Of one trait or of several."""
    if not (subscales := subscale_options(formula, data, options)):
        return build_model(checked_design(formula, data, options), options, bayesian=bayesian)
    parts = {}
    for name, (own_formula, own_options) in subscales.items():
        try:
            parts[name] = checked_design(own_formula, data, own_options), own_options
        except LongirtError as error:
            raise LongirtError(f"For the trait {name!r}: {error}") from None
    return joint_model(formula, options, parts, bayesian=bayesian)


def joint_model(
    formula: str, options: Options, designs: Mapping[str, tuple[Design, Options]], *, bayesian: bool
) -> JointModel:
    parts = {}
    for name, (design, own_options) in designs.items():
        try:
            parts[name] = build_model(design, own_options, bayesian=bayesian)
        except LongirtError as error:
            raise LongirtError(f"For the trait {name!r}: {error}") from None
    models = list(parts.values())
    specifications = {name: part.specification for name, part in parts.items()}
    _require_joinable(models[0], sum(len(part.design.recipe.person_names) for part in models))
    require_alike(specifications)
    specification = joint_specification(formula, specifications, [part.layout.shapes for part in models])
    design = joint_design(specification.recipe, [part.design for part in models])
    chosen = np.flatnonzero(design.answered)
    chosen = chosen[canonical_order(design.rows.take(chosen))]
    data, _, persons = by_person(specification.data(design.rows.take(chosen)))
    sites, layout = _joined_sites(parts, specification.group_blocks, bayesian)
    require_few_parameters(len(start := sites.starts()))
    notes = _notes({name: part.notes for name, part in parts.items()})
    fields = options, design, specification, data, chosen, persons, models[0].items, layout, start, sites.priors()
    return JointModel(*fields, notes, sites, parts)


def _notes(by_trait: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    """What is true of every trait is said once."""
    shared = set.intersection(*map(set, by_trait.values()))
    named = (note if note in shared else f"{name}: {note}" for name, notes in by_trait.items() for note in notes)
    return tuple(dict.fromkeys(named))


def _require_joinable(first: Model, n_effects: int) -> None:
    recipe = first.design.recipe
    if recipe.periods:
        raise LongirtError("A level within persons is for one trait. Drop that term, or fit each trait alone.")
    if not recipe.has_items and first.specification.arms is not None:
        raise LongirtError("For scores, heterogeneity=True is for one trait. Drop it, or fit each trait alone.")
    if n_effects > MAX_EFFECTS:
        raise LongirtError(
            f"The traits have {n_effects} random effects per person, and the limit is {MAX_EFFECTS}. Use time as a "
            "number in the person term."
        )


def _joined_sites(parts: dict[str, Model], group_blocks: list[tuple[int, ...]], bayesian: bool) -> tuple[Sites, Layout]:
    shapes = [part.layout.shapes for part in parts.values()]
    sites = Sites(stacked_shapes(shapes))
    factors = sites.index.person_factor, sites.index.visit_sd, sites.index.group_factor
    places = block_diag(*(factor + 1 for factor in factors)) - 1  # of F, as in `coupling`
    rows_of = []
    in_unit = np.zeros((len(parts), len(places)))
    starts = []
    for trait, (name, part) in enumerate(parts.items()):
        own = at_places(sites.index, own_places(shapes, trait))
        is_score = part.specification.has_residual
        sites.include(part.sites, flatten(own), partial(_site_name, name, is_score), trait)
        entries = own.person_factor.diagonal(), [own.visit_sd], own.group_factor.diagonal()
        rows_of.append(np.flatnonzero(np.isin(places.diagonal(), np.concatenate(entries))))
        in_unit[trait] = np.isin(places.diagonal(), _free_the_unit(sites, own, part, name, trait))
        start = assemble(part.layout, part.start)[0]
        starts.append((start.person_factor, start.visit_sd or 1.0))

    units = np.zeros(len(places))
    owner = np.zeros(len(places), int)
    for trait, (part, rows) in enumerate(zip(parts.values(), rows_of, strict=True)):
        units[rows] = part.layout.unit
        owner[rows] = trait
    n_effects = len(factors[0])
    first = next(iter(parts.values())).specification
    blocks = joined_blocks([list(part.design.recipe.person_blocks) for part in parts.values()])
    blocks += [tuple(n_effects + np.arange(len(parts)))] * (first.structure.has_visit_term or first.has_residual)
    blocks += [tuple(n_effects + len(parts) + np.array(block)) for block in group_blocks]
    may_correlate = np.zeros(places.shape, bool)
    for block in blocks:
        may_correlate[np.ix_(block, block)] = True
    earlier = may_correlate & (owner < owner[:, None])
    for trait, name in enumerate(parts):
        targets = places[earlier & (owner == trait)[:, None]]
        basis = units[rows_of[trait][0]] * np.eye(len(targets))
        prior = Prior("Normal", (0.0, _spread(parts[name])))
        sites.add(f"{name}: shared_loadings", np.zeros(len(targets)), prior, targets, basis, role="root", trait=trait)

    start = block_diag(*(person for person, _ in starts), *(visit for _, visit in starts))
    prior_sd = units * np.array([_spread(part) for part in parts.values()])[owner]
    coupling = Coupling.of(in_unit, start, may_correlate, owner, units, prior_sd, bayesian=bayesian)
    layout = sites.layout(unit=float(units.mean()), unit_variance=False, orient=True)
    is_signed = np.array([part.layout.oriented.any() for part in parts.values()]) @ layout.of_traits() > 0
    return sites, replace(
        layout, oriented=layout.oriented & is_signed, reference=layout.reference * is_signed, coupling=coupling
    )


def _site_name(trait: str, is_score: bool, name: str) -> str | None:
    """The sites' effects stay one site, and a score's residual becomes its visit term."""
    return name if name == "group_residual" else None if is_score and name == "residual_sd" else f"{trait}: {name}"


def _spread(part: Model) -> float:
    """The prior SD of the trait's own loadings."""
    known = (part.default_priors.get(name) for name in ("person_factor", "visit_sd", "residual_sd"))
    prior = next(filter(None, known), None)
    return 1.0 if prior is None else float(prior.arguments[-1][0] / (part.layout.unit if prior.kind != "Normal" else 1))


def _free_the_unit(sites: Sites, own: Parameters, part: Model, name: str, trait: int) -> np.ndarray:
    """An SD that the trait alone holds fixed must move here. Returns the diagonal entries that add up to its unit."""
    structure = part.specification.structure
    layout = part.layout
    diagonal = np.r_[own.person_factor.diagonal(), own.visit_sd, own.group_factor.diagonal()]
    add = partial(sites.add, role="root", trait=trait)
    if part.specification.has_residual:
        sites.constant.item[trait, 0] = LEAST_RESIDUAL * layout.unit
        add(f"{name}: residual_sd", 0.5, Prior("Normal", (0.0, _spread(part))), own.visit_sd, layout.unit)
        return diagonal[:0]
    held = diagonal[flatten(sites.constant)[diagonal] != 0]
    add(f"{name}: unit", np.ones(len(held)), Prior("Normal", (0.0, _spread(part))), held)
    sites.release(held)
    return held if structure.effects_on_offset else diagonal if layout.unit_variance or len(held) else held
