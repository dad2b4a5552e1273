"""Each person's own intercept and slope."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.formula.design import Design
from longirt.integration.moments import Moments
from longirt.integration.posterior.persons import Persons
from longirt.model.parameters import Parameters
from longirt.model.predictor import loadings, predictor, reported_trait
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import enrolled, population
from longirt.results.core.uncertainty import CONFIDENCE
from longirt.results.persons.over_draws import LEVEL, moment_columns, over_draws

_MAX_POINTS = 24  # on which a person's fixed trajectory is traced


def person_effects(fit: Fitted, *, confidence: float = CONFIDENCE) -> pd.DataFrame:
    """Each person's own intercept and slope on the trait's scale: one row per person and `effect`.

    `estimate`, `se`, `lower` and `upper` add what the person's arm, covariates and site predict to their random
    effect. `deviation` and `deviation_se` are the random effect alone, as lme4's `ranef` gives it. A person who never
    answered gets NaN. `confidence` is the interval's level.
    """
    predicted = FixedPart(fit)
    persons = Persons(fit.structure, fit.specification.data(fit.design.rows))

    def given(draw: Parameters) -> list[Moments]:
        deviation = persons.effects(draw, predicted.factors(draw), LEVEL)
        return [deviation._replace(mean=deviation.mean + predicted.effects(draw)), deviation]

    own, deviation = over_draws(fit, given)
    return effect_table(fit.design, fit.recipe.person_names, own, deviation, confidence)


def effect_table(
    design: Design, names: Sequence[str], own: Moments, deviation: Moments, confidence: float
) -> pd.DataFrame:
    columns = moment_columns(own, confidence) | {
        "deviation": deviation.mean,
        "deviation_se": np.sqrt(deviation.variance),
    }
    labels = design.person_ids.to_frame(index=False).merge(pd.DataFrame({"effect": names}), how="cross")
    known = design.ever_answered[:, None]
    return labels.assign(**{name: np.where(known, values, np.nan).ravel() for name, values in columns.items()})


class FixedPart:
    """The trajectory that each person's covariates predict, as the nearest intercept and slope."""

    def __init__(self, fit: Fitted) -> None:
        recipe = fit.recipe
        rows = fit.design.rows
        if not recipe.person_names:
            raise LongirtError(
                "The formula has no person effects. Add a term such as (1 + week | id), or use traits()."
            )
        terms = recipe.parsed.terms_of(recipe.person_key)
        names = list(dict.fromkeys(name for term in terms for name in term.effects.variables))
        grid = enrolled(fit)[names][fit.design.answered].drop_duplicates().sort_values(names) if names else None
        grid = pd.DataFrame(index=range(1)) if grid is None else grid
        n_points = min(len(grid), max(_MAX_POINTS, len(recipe.person_names)))
        persons = population(fit, grid.iloc[np.linspace(0, len(grid) - 1, n_points).astype(int)], asked=False)
        if np.any(persons.no_mean):
            raise LongirtError(
                f"Nobody answered in {recipe.study.empty_cells_in_words}, so the fit has no whole trajectory for those "
                "persons. traits() gives their other visits."
            )
        data = persons.data
        row = persons.row
        site = fit.specification.data(rows.take(np.unique(rows.person, return_index=True)[1])).group_level
        self.structure = fit.structure
        self.n_points = n_points
        self.data = data.take(np.broadcast_to(row, (n_points, len(site))).ravel())
        self.data = self.data._replace(group_level=np.tile(site, (n_points, 1)), person=0 * self.data.person)
        self.projection = fit.specification.scaling.person @ np.linalg.pinv(data.person_design[row[:, 0]])

    def factors(self, draw: Parameters) -> np.ndarray:
        """[person, effect, normal]: each person's random effects from their standard normals, as their arm has it."""
        row = loadings(draw, self.data)
        lasting = np.column_stack([row.person, row.link]) if self.structure.visit_scale_varies else row.person
        by_point = lasting.reshape(self.n_points, -1, lasting.shape[1])
        return np.einsum("ep,piu->ieu", self.projection, by_point)

    def effects(self, draw: Parameters) -> np.ndarray:
        """[person, effect]"""
        row = loadings(draw, self.data)
        at = predictor(self.structure, row, row.group, 0 * row.mean, 0 * row.mean)
        return (self.projection @ reported_trait(draw, self.data, at).reshape(self.n_points, -1)).T
