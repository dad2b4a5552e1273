"""A model from a formula and the parameter values that a user states."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from longirt.arguments import require_choice
from longirt.data.table import with_columns
from longirt.errors import LongirtError
from longirt.formula.design import build_design
from longirt.formula.language.syntax import parse_formula
from longirt.formula.recipe import Recipe
from longirt.model.item_family import stated_family
from longirt.model.named import MODELS, NamedModel
from longirt.model.options import Options
from longirt.model.parameters import Parameters
from longirt.model.predictor import log_visit_scale
from longirt.model.scaling import Scaling
from longirt.model.specification import Specification
from longirt.model.stated import Stated
from longirt.model.testlets import read_testlets
from longirt.model.visit_term import structure_of


def stated_model(
    formula: str, frame: pd.DataFrame, options: Options, truth: Mapping[str, Any]
) -> tuple[Specification, Parameters]:
    """A model in the user's own units: no whitening, and no rule for the trait's unit."""
    require_choice("model", options.model, MODELS)
    named = MODELS[options.model]
    items = parse_formula(formula).items
    stated = Stated({name: value for name, value in truth.items() if name != "item_types"})
    family, types = stated_family(options.model, truth, items)
    table, n_categories = family.table(stated, len(items))
    recipe = _recipe(formula, frame, items, n_categories, named, options, truth.get("key"), types)
    if named.family.responses == "options":
        stated.numbers("key", (len(items),), 0)
    terms = recipe.fixed_names
    on_offset = named.per_item_effects
    coef = stated.by_term("coef", terms)
    item_coef = stated.by_term("item_coef", terms, (len(table),))
    item_terms = slice(len(terms) if on_offset or "item_coef" in stated else 0)
    is_whole_trait = not recipe.person_names and len(table) > 1
    testlets = read_testlets(options.testlets, recipe, np.zeros((1, len(items))))
    group_sd = stated.numbers("group_sd", (sum(len(group.names) for group in recipe.groups),))
    scale_terms = ("Intercept", *recipe.scale_names)
    parameters = Parameters(
        coef=coef * (not on_offset),
        person_factor=_person_factor(stated, len(recipe.person_names)),
        visit_sd=np.array(1.0) if on_offset else stated.numbers("visit_sd", (), float(is_whole_trait)),
        group_factor=np.diag(group_sd),
        group_effect=np.zeros((1, len(group_sd))),
        scale_coef=stated.by_term("scale_coef", scale_terms) if named.has_scale else np.zeros(len(scale_terms)),
        scale_sd=stated.numbers("scale_sd", (), 1.0) if named.has_scale else np.array(0.0),
        habit_sd=stated.numbers("habit_sd", (len(items) * recipe.parsed.has_habits,)),
        spread=np.zeros((0, len(recipe.person_names) + 1)),
        **_within_persons(stated, recipe, list(testlets.values())),
        item=np.hstack([table, (item_coef.T + coef * on_offset)[:, item_terms]]),
    )
    if recipe.visit_scale:  # the stated SD is the median person's where the formula's terms are zero
        at_zero = log_visit_scale(parameters, np.zeros((1, len(recipe.visit_scale_names))))
        parameters = parameters._replace(visit_sd=parameters.visit_sd / np.exp(at_zero[0]))
    stated.require_all_used()
    fixed, person, group, scale = map(np.eye, map(len, (terms, recipe.person_names, group_sd, scale_terms)))
    scaling = Scaling(fixed, person, group, fixed[:, item_terms], scale, fixed[:, :0])
    scaling = scaling._replace(visit_scale=np.eye(1 + len(recipe.visit_scale_names))[:, 1:])
    structure = replace(structure_of(recipe, family, on_offset, True, named.has_scale), n_testlets=len(testlets))
    return Specification(options.model, recipe, structure, scaling, True, named.family.is_normal), parameters


def _within_persons(stated: Stated, recipe: Recipe, testlets: list[list[int]]) -> dict[str, np.ndarray]:
    correlation = stated.numbers("serial_corr", (len(recipe.serial_names),))
    if ((correlation < 0) | (correlation >= 1)).any():
        raise LongirtError("serial_corr= is the correlation over one unit of time, from 0 to under 1.")
    members = np.array([np.isin(range(len(recipe.items)), testlet) for testlet in testlets])
    varies = bool(recipe.parsed.visit_scale_key)
    return {
        "period_sd": stated.numbers("period_sd", (len(recipe.periods),)),
        "testlet_sd": members.reshape(-1, len(recipe.items)).T * stated.numbers("testlet_sd", (len(testlets),)),
        "serial": logit(correlation.clip(1e-300)),
        "visit_scale_coef": stated.by_term("visit_scale_coef", recipe.visit_scale_names),
        "visit_scale_sd": stated.numbers("visit_scale_sd", (int(varies),)),
        "visit_scale_link": np.zeros(len(recipe.person_names) * varies),
    }


def _recipe(
    formula: str,
    frame: pd.DataFrame,
    items: Sequence[str],
    n_categories: list[int],
    named: NamedModel,
    options: Options,
    key: Any,
    types: dict[str, str],
) -> Recipe:
    """The design is checked as for a fit, on placeholder responses that run through the categories from 0."""
    terms: dict[str, Any] = {name: getattr(options, name) for name in ("person", "person_scale", "visit_scale")}
    if named.family.is_normal:
        if len(items) > 1:
            raise LongirtError("A score is simulated as one column. Put one name on the left of the formula.")
        filled = frame.assign(**{items[0]: np.arange(len(frame)) + 0.5})
        return build_design(formula, filled, responses="score", **terms).recipe
    categories = {item: list(range(count)) for item, count in zip(items, n_categories, strict=True) if count}
    codes = np.arange(len(frame))[:, None] % np.maximum(n_categories, 2)
    filled = with_columns(frame, pd.DataFrame(codes, columns=list(items)))
    terms |= {"categories": categories, "key": key, "allow_constant": True, "item_types": types}
    return build_design(formula, filled, responses=named.family.responses, **terms).recipe


def correlation_root(stated: Stated, name: str, size: int) -> np.ndarray:
    correlation = stated.numbers(name, (size, size), 0.0)
    np.fill_diagonal(correlation, 1.0)
    values, vectors = np.linalg.eigh(correlation)
    if (values < -1e-9).any() or not np.allclose(correlation, correlation.T):
        raise LongirtError(f"{name}= is no correlation matrix: it must be symmetric and positive semidefinite.")
    return vectors * np.sqrt(values.clip(0))


def _person_factor(stated: Stated, n_effects: int) -> np.ndarray:
    return correlation_root(stated, "person_corr", n_effects) * stated.numbers("person_sd", (n_effects,))[:, None]
