"""Each person's trait at each visit."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.data.scores import on_another_form
from longirt.data.table import whole_if_possible
from longirt.errors import LongirtError
from longirt.formula.design import Design
from longirt.integration.posterior.persons import Latents, Persons
from longirt.model.specification import LOGITS, POINTS
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import require_free_names
from longirt.results.core.uncertainty import CONFIDENCE, tails
from longirt.results.persons.ids import ROW
from longirt.results.persons.over_draws import LEVEL, moment_columns, over_draws
from longirt.results.persons.scale_reliability import scale_warning


class Scored(NamedTuple):
    design: Design
    latents: Latents  # rows as in `design.rows`; persons as in `design.person_ids[persons]`
    persons: np.ndarray


def traits(fit: Fitted, new: Any = None, *, t_scores: bool = False, confidence: float = CONFIDENCE) -> pd.DataFrame:
    """Each row's trait given all of that person's rows: `estimate`, `se`, `lower`, `upper`, on the input's index.

    An item model's trait is centred on the fitted mean, unless `anchors=` set its scale. The interval includes the
    parameters' uncertainty. `answered` counts the row's items. A row without any is predicted from the person's other
    rows. A person who never answered gets NaN, as does a row with a gap in a covariate.
    `total` is the observed total, prorated over skipped items, and `row` the place in the table, counted from 0.
    Where persons have a scale of their own, `epsilon` is its median, between `epsilon_lower` and `epsilon_upper`.
    A `warning` column says when the responses are too few to tell those scales apart.

    Args:
        new: A table of persons to score without refitting. Include a person's earlier rows in it to have them count.
        t_scores: Give 50 + 10 * trait. These match published T-scores only in a fit with `anchors=`.
        confidence: The interval's level.
    """
    low, high = tails(confidence)
    origin, unit = trait_scale(fit, "t_scores" if t_scores else "trait")
    design, latents, persons = scored(fit, new)
    columns = moment_columns(latents.trait, confidence, origin, unit)
    if latents.log_scale is not None:
        place = np.searchsorted(persons, design.rows.person)
        for name, probability in (("epsilon", 0.5), ("epsilon_lower", low), ("epsilon_upper", high)):
            columns[name] = np.exp(latents.log_scale.quantile(probability))[place]
    known = design.ever_answered[design.rows.person]
    table = on_input_rows(design, {name: np.where(known, values, np.nan) for name, values in columns.items()})
    add_answers(table, design)
    if latents.log_scale is not None and (message := scale_warning(fit, design)):
        table["warning"] = message
    return table


def add_answers(table: pd.DataFrame, design: Design) -> None:
    require_free_names(table, ["answered"])
    table["answered"] = design.recipe.outcome.count_responses(design.frame)
    for name, values in {"total": _observed_totals(design), ROW: np.arange(len(table))}.items():
        if name not in table:
            table[name] = values


def _observed_totals(design: Design) -> np.ndarray:
    """[row of the table]: NaN where items have no total, or where a whole visit or arm lacks an item."""
    recipe = design.recipe
    totals = np.full(len(design.frame), np.nan)
    if recipe.outcome.has_totals:
        frame = design.frame.iloc[design.position]
        response, observed = recipe.outcome.modelled(design.rows.codes, design.rows.score)
        forms = [frame[recipe.arm]] if recipe.arm in frame else []
        forms.append(recipe.study.planned(frame[recipe.time]) if recipe.time in frame else np.zeros(len(frame)))
        totals[design.position] = np.where(
            on_another_form(observed.T, *forms), np.nan, recipe.outcome.totals(response, observed)
        )
    return totals


def on_input_rows(design: Design, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """Values for `design.rows` as a table on the input's index, after its person and time columns."""
    table = pd.DataFrame(columns, design.position).reindex(range(len(design.frame)))
    table.index = design.frame.index
    for role in (design.recipe.time, design.recipe.person):
        if role in design.frame and role not in table:
            column = design.frame[role]
            table.insert(0, role, (whole_if_possible(column) if column.dtype == float else column).array)
    return table


def trait_scale(fit: Fitted, of: str) -> tuple[float, float]:
    """The origin and unit in which the trait is shown."""
    if of != "t_scores":
        return 0.0, 1.0
    if fit.specification.trait_unit in (POINTS, LOGITS):
        raise LongirtError(
            "T-scores need a trait in standard deviations, and this model's is in points or logits. Fit "
            "model='graded' with anchors=."
        )
    return 50.0, 10.0


def scored(fit: Fitted, new: Any = None) -> Scored:
    """The latent variables' posterior moments, averaged over the parameters' draws."""
    design = fit.design_for(new)
    persons = Persons(fit.structure, fit.specification.data(design.rows))
    latents = over_draws(fit, lambda draw: persons.latents(draw, LEVEL))
    return Scored(design, Latents(*latents), persons.numbers)
