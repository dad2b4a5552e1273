"""From a formula and a table to a model that is ready to fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from longirt.arguments import require_choice
from longirt.errors import LongirtError
from longirt.formula.design import Design, build_design
from longirt.formula.recipe import Recipe
from longirt.formula.rows import Rows
from longirt.model.declare import declare
from longirt.model.families.base import Items
from longirt.model.layout import Layout, Prior, Sites
from longirt.model.named import MODELS, OPTIONS_OF_SOME
from longirt.model.options import Options
from longirt.model.parameters import Parameters
from longirt.model.predictor import Data
from longirt.model.specification import Specification, by_person

MAX_PARAMETERS = 4000  # engines hold dense matrices over pairs of parameters
MAX_GROUPS = 200


@dataclass(frozen=True, repr=False)
class Model:
    """A checked model with its data, as `longirt.build` returns it."""

    options: Options
    design: Design
    specification: Specification
    data: Data  # the rows with a response, sorted by person
    rows: np.ndarray  # where each of them is in `design.rows`
    persons: np.ndarray  # each of their persons' numbers in `design`
    items: Items
    layout: Layout
    start: np.ndarray  # the sites' starting values
    default_priors: dict[str, Prior]
    notes: tuple[str, ...]
    sites: Sites

    @property
    def n_parameters(self) -> int:
        """The unit removes one value's freedom, and sites' effects are no parameters."""
        return sum(site.size for site in self.layout.sites if site.name != "group_residual") - self.layout.unit_variance

    @property
    def replaced_priors(self) -> dict[str, Any]:
        return self.options.replaced_priors

    def pointing_down(self, parameters: Parameters) -> list[bool]:
        """For each trait, whether it runs against the documented way."""
        return [not self.specification.structure.family.points_up(parameters.item, self.items)]

    @cached_property
    def priors(self) -> dict[str, Any]:
        """The prior of each site, as a NumPyro distribution."""
        from longirt.model.priors import resolve_priors

        return resolve_priors(self.layout.sites, self.default_priors, self.replaced_priors)

    @property
    def numpyro_model(self) -> Callable[..., None]:
        """An ordinary NumPyro model function. Call it with `observed=False` to simulate the responses `y`."""
        from longirt.model.numpyro_model import numpyro_model

        return partial(numpyro_model, self.specification, self.design.group_levels, self.layout, self.priors, self.data)

    def describe_priors(self) -> dict[str, str]:
        """Each site's prior in words."""
        from longirt.model.priors import describe_priors

        return describe_priors(self.layout, self.default_priors, self.replaced_priors)

    def __repr__(self) -> str:
        priors = [f"  {site} ~ {prior}" for site, prior in self.describe_priors().items()]
        size = f"{len(self.persons):,} persons, {len(self.rows):,} rows, {self.data.observed.sum():,} responses"
        title = MODELS[self.specification.name].title
        recipe = self.design.recipe
        return "\n".join([title, recipe.formula, size, *recipe.study.lines(), *self.notes, "Priors:", *priors])


def checked_design(formula: str, data: Any, options: Options, *, refit: bool = False) -> Design:
    """Everything that can be checked without a model. `refit` is as in `build_design`."""
    require_choice("model", options.model, MODELS)
    named = MODELS[options.model]
    for name in OPTIONS_OF_SOME:
        if options.given(name) and name not in named.options:
            takers = ", ".join(repr(key) for key, model in MODELS.items() if name in model.options)
            raise LongirtError(f"{name}= does not apply to model={options.model!r}. Drop it, or use one of {takers}.")
    study = ("person", "time", "arm", "visits", "baseline", "control", "randomized")
    coding = ("score", "categories", "reverse", "missing", "key", "item_types")
    passed = (*study, *coding, "discrimination_effects", "weights", "cluster")
    design = build_design(
        formula,
        data,
        responses=named.family.responses,
        item_effects=options.item_effects,
        person_scale=options.person_scale,
        visit_scale=options.visit_scale,
        allow_constant=options.anchors is not None,
        refit=refit,
        **{name: getattr(options, name) for name in passed},
    )
    if design.recipe.coding and (not named.signed or options.discrimination == "equal" or options.paper_priors):
        design.recipe.coding.require_aligned("this model")
    _check_heterogeneity(design, options)
    return design


def _check_heterogeneity(design: Design, options: Options) -> None:
    recipe = design.recipe
    if not options.heterogeneity:
        return
    if not recipe.has_items:
        _check_arm_covariances(recipe, options)
    if options.heterogeneity is True:
        recipe.require("arm")
        return
    for name in options.uneven_groups(recipe):
        require_choice(
            "heterogeneity", name, dict.fromkeys([*recipe.parsed.fixed.variables, *filter(None, [recipe.arm])])
        )
        if name == recipe.time or design.frame[name].nunique() > MAX_GROUPS:
            raise LongirtError(f"heterogeneity= takes columns of up to {MAX_GROUPS} groups, and {name!r} is not one.")


def _check_arm_covariances(recipe: Recipe, options: Options) -> None:
    arm = recipe.require("arm")
    if (
        options.uneven_groups(recipe) != (arm,)
        or not recipe.person_names
        or not 1 < len(recipe.study.arms) <= MAX_GROUPS
    ):
        raise LongirtError(
            "For a score, heterogeneity=True gives each arm its own covariance of the person effects. It takes no "
            "other groups, and needs several arms and a term such as (1 + week | id)."
        )
    if {"person_sd", "person_corr"} & set(options.replaced_priors):
        raise LongirtError("With a covariance for each arm, give the prior on 'person_factor' in place of their SDs.")


def build_model(design: Design, options: Options, *, bayesian: bool) -> Model:
    """`bayesian=False` is for maximum likelihood, which has no parameters for categories that nobody chose."""
    if bayesian and (survey := design.recipe.survey):
        raise LongirtError(
            f"{'= and '.join(survey)}= cannot go with method='nuts', since a posterior has no sandwich errors. Use "
            "method='ml'."
            + " Or give the clusters a term in the formula, such as (1 | site)."
            * ("weights" not in survey)
        )
    chosen = np.flatnonzero(design.answered)
    chosen = chosen[canonical_order(design.rows.take(chosen))]
    rows = design.rows.take(chosen)
    specification, items, sites, layout, notes = declare(design, chosen, options, bayesian)
    start = sites.starts()
    require_few_parameters(len(start))
    data, _, persons = by_person(specification.data(rows))
    priors = sites.priors()
    all_notes = (*design.notes, *notes)
    model = Model(options, design, specification, data, chosen, persons, items, layout, start, priors, all_notes, sites)
    if options.replaced_priors:
        _ = model.priors  # refuses a wrong one now
    return model


def require_few_parameters(count: int) -> None:
    if count > MAX_PARAMETERS:
        raise LongirtError(
            f"This model has {count:,} parameters, and the limit is {MAX_PARAMETERS:,}. Use fewer items, terms or "
            "sites, or thresholds='common'."
        )


def canonical_order(rows: Rows) -> np.ndarray:
    """By person and then by content, so that not even rounding depends on the order of the user's rows."""
    parts = (rows.time, rows.fixed, rows.person_design, rows.codes, np.nan_to_num(rows.score).reshape(len(rows), -1))
    keys = [(part * np.sqrt(2.0 + np.arange(part.shape[1]))).sum(1) for part in parts]
    return np.lexsort((*keys[::-1], rows.person))
