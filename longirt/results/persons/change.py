"""Each person's change between two visits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.arguments import require_choice, require_number
from longirt.errors import LongirtError
from longirt.formula.design import Design
from longirt.integration.moments import Moments
from longirt.integration.posterior.answers import changes
from longirt.integration.posterior.persons import Persons
from longirt.model.predictor import Data
from longirt.results.core.answer_values import answer_values
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import (
    MAX_SETTINGS,
    checked_grid,
    limited,
    require_free_names,
    rows_at_visit,
    visit_order,
)
from longirt.results.core.uncertainty import CONFIDENCE
from longirt.results.persons.over_draws import LEVEL, moment_columns, over_draws
from longirt.results.persons.traits import trait_scale
from longirt.wording import listed


def change(
    fit: Fitted,
    between: Sequence[Any] | None = None,
    amount: float = 0.0,
    *,
    of: str = "trait",
    new: Any = None,
    confidence: float = CONFIDENCE,
) -> pd.DataFrame:
    """Each person's change between two visits, free of measurement error, and the chance that it passes `amount`.

    Args:
        between: The two times, such as `(0, 12)`. By default from each person's baseline to their last visit with
            responses. Those who lack a baseline start at their first visit after it, or if none is known their first.
        amount: The change that matters, in the units of `of`.
        of: `"trait"`, `"t_scores"`, or `"total"` for points of the expected score.
        new: A table of persons to score without refitting, as in `traits`.
        confidence: The interval's level.

    Returns:
        One row per person: the times `start` and `end`, `estimate`, `se`, `lower`, `upper`, and the probabilities
        `p_fall` and `p_rise` of a change beyond `amount` each way. They are NaN for a person without a row at both
        times; a row without responses is enough.
    """
    pairs = visit_pairs(fit, between, amount, of, new)
    values = answer_values(fit, of)
    persons = Persons(fit.structure, pairs.data)
    (found,) = over_draws(fit, lambda draw: [changes(persons, draw, values, LEVEL)], cost=1 if values is None else 3)
    return pairs.table(found, amount, trait_scale(fit, of)[1], confidence)


class VisitPairs(NamedTuple):
    design: Design
    start: np.ndarray  # [person who has both]: places in `design.rows`
    end: np.ndarray
    data: Data  # those, and then their other rows

    def table(self, found: Moments, amount: float, unit: float, confidence: float) -> pd.DataFrame:
        design = self.design
        times = design.frame[design.recipe.time].array[design.position]
        columns = {"start": times[self.start], "end": times[self.end], **moment_columns(found, confidence, unit=unit)}
        mirrored = Moments(-found.mean, found.variance, -found.third)
        columns |= {"p_fall": found.chance_below(-amount / unit), "p_rise": mirrored.chance_below(-amount / unit)}
        ids = design.person_ids.to_frame(index=False)
        require_free_names(ids, columns)
        return ids.join(pd.DataFrame(columns, design.rows.person[self.start]))


def visit_pairs(fit: Fitted, between: Sequence[Any] | None, amount: float, of: str, new: Any) -> VisitPairs:
    require_choice("of", of, ("trait", "t_scores", "total"))
    require_number("amount", amount, least=0)
    fit.recipe.require("time")
    fit.recipe.require("person")
    design = fit.design_for(new)
    frame = design.frame.iloc[design.position]
    person = design.rows.person
    start, end = _first_and_last(fit, frame, design) if between is None else _visits_at(fit, frame, design, between)
    others = np.setdiff1d(np.flatnonzero(np.isin(person, person[start])), np.r_[start, end])
    return VisitPairs(design, start, end, fit.specification.data(design.rows.take(np.r_[start, end, others])))


def _first_and_last(fit: Fitted, frame: pd.DataFrame, design: Design) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((visit_order(fit, frame), design.rows.person))
    order = order[design.answered[order]]
    if (study := fit.recipe.study).baseline is not None:  # a screening visit is no start
        start = study.order_of(pd.Series([study.baseline]))
        order = order[study.order_of(study.planned(frame[study.time]))[order] >= start]
    _, first, count = np.unique(design.rows.person[order], return_index=True, return_counts=True)
    if not (count > 1).any():
        raise LongirtError("Nobody has responses at two visits. Include the persons' earlier rows, or give between=.")
    return order[first[count > 1]], order[(first + count - 1)[count > 1]]


def _visits_at(fit: Fitted, frame: pd.DataFrame, design: Design, between: Any) -> tuple[np.ndarray, np.ndarray]:
    time = fit.recipe.time
    person = design.rows.person
    times = checked_grid(fit, pd.DataFrame({time: limited(between, MAX_SETTINGS, "between=")}))[time]
    if len(times) != 2 or not times.is_unique:
        raise LongirtError(f"between= takes two different values of {time!r}, such as (0, 12), not [{listed(times)}].")
    start, end = (rows_at_visit(fit, frame, person, visit) for visit in times)
    start = start[design.ever_answered[person[start]]]
    both, in_start, in_end = np.intersect1d(person[start], person[end], return_indices=True)
    if not len(both):
        raise LongirtError(f"Nobody has a row at both of {listed(times)}. Choose other values of {time!r}.")
    return start[in_start], end[in_end]
