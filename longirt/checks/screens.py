"""The tests behind `invariance`, set up from the fit at hand: nothing is fitted again."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from longirt.checks.shapes import Shapes, added_shapes
from longirt.checks.shifts import Shifts, added_shifts, fitted_shifts
from longirt.errors import LongirtError
from longirt.formula.columns import learn_layout
from longirt.formula.identification import dependent_columns
from longirt.formula.language.expressions import VISITS
from longirt.formula.recipe import Recipe
from longirt.model.build import Model
from longirt.model.parameters import Parameters
from longirt.results.core.fitted import Fitted, central
from longirt.results.core.grids import enrolled
from longirt.results.core.refit import rebuilt
from longirt.runtime import meanwhile
from longirt.wording import listed


class Screen(NamedTuple):
    terms: tuple[str, ...]
    shifts: Shifts
    shapes: Shapes

    def p_values(self, item: int, freed: list[int]) -> np.ndarray:
        """For the item's shift, slope and thresholds, given that the `freed` items change too."""
        return np.array([self.shifts.test(item, freed).p, *self.shapes.test(item, freed)])


def screens(fit: Fitted, texts: list[str]) -> list[Screen]:
    """One for each piece of formula. They share the passes over the persons."""
    if len(fit.estimate.point.item) < 3:
        raise LongirtError(
            "Telling which item shifts takes an item model with at least three items. Fit one, or compare two items "
            "with item_effects=."
        )
    recipes = {text: with_effects(fit, {fit.recipe.items[0]: text}, {}) for text in texts}
    model = rebuilt(fit)
    if fit.structure.effects_on_offset:
        parameters = central(fit)
        places = [_fixed_places(fit, *pair) for pair in recipes.items()]
        columns = [fit.design.rows.fixed[model.rows][:, own] for own in places]
        find_shifts = partial(fitted_shifts, model, parameters, places)
    else:
        parameters, n_deviations = _without_deviations(fit)
        columns = [_added_columns(fit, model, *pair) for pair in recipes.items()]
        find_shifts = partial(added_shifts, model, parameters, columns, n_deviations)
    terms = [recipe.item_terms for recipe in recipes.values()]
    with meanwhile(partial(added_shapes, model, parameters, columns)) as shapes:
        shifts = find_shifts()
    return list(map(Screen, terms, shifts, shapes.result(), strict=True))


def _without_deviations(fit: Fitted) -> tuple[Parameters, int]:
    """Heterogeneity's last terms of each item would absorb the shifts, so they are set to zero. Also their number."""
    n_deviations = fit.specification.scaling.item.shape[1] - len(fit.recipe.slope_terms) - len(fit.recipe.item_terms)
    item = central(fit).item.copy()
    item[:, item.shape[1] - n_deviations :] = 0.0
    return central(fit)._replace(item=item), n_deviations


def _fixed_places(fit: Fitted, text: str, tested: Recipe) -> list[int]:
    names = fit.recipe.fixed_names
    if not tested.item_terms or not set(tested.item_terms) <= set(names):
        raise LongirtError(
            f"In this model every item has its own coefficient for {listed(names[1:])}, and only those can be "
            f"compared. Choose among them, or add {text!r} to the formula."
        )
    return [names.index(term) for term in tested.item_terms]


def _added_columns(fit: Fitted, model: Model, text: str, tested: Recipe) -> np.ndarray:
    columns = tested.predictors(enrolled(fit).iloc[model.rows]).item_design
    if not tested.item_terms or dependent_columns(np.column_stack([np.ones(len(columns)), columns]), None):
        raise LongirtError(f"{text!r} has no terms that vary apart from each other. Name one covariate, such as time.")
    return columns


def with_effects(fit: Fitted, item_effects: dict[str, str], discrimination_effects: dict[str, str]) -> Recipe:
    """The fit's recipe with these effects on single items in place of its own."""
    recipe = replace(fit.recipe, item_effects=item_effects, discrimination_effects=discrimination_effects)
    known = fit.recipe.parsed.fixed.variables
    used = {name for terms in recipe.parsed.item_parts for name in terms.variables}
    if unknown := sorted(
        used - {*known, *(name for terms in fit.recipe.parsed.item_parts for name in terms.variables)}
    ):
        raise LongirtError(
            f"{listed(unknown)} is not among the formula's fixed terms, so a difference in the trait would pass for a "
            f"shift in the items. Add it to the formula{f', or choose from {listed(known)}' if known else ''}."
        )
    layout = learn_layout(
        recipe.parsed, enrolled(fit)[fit.design.answered], recipe.person_key, recipe.state.get(VISITS)
    )
    del layout["fixed_names"]  # the fit's own may lack a mean for an empty cell
    return replace(recipe, **layout)
