"""Expected totals, item means and category probabilities for persons and for the population."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from longirt.arguments import require_choice
from longirt.data.table import require_columns
from longirt.errors import LongirtError
from longirt.formula.grouping import distinct_rows, level_labels, match_levels, varies_within
from longirt.integration.posterior.answers import expected_shares
from longirt.integration.posterior.persons import Persons
from longirt.model.parameters import flatten
from longirt.model.predictor import Data
from longirt.results.core.answer_values import answer_values
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import (
    Population,
    checked_grid,
    crossed,
    enrolled,
    observed_times,
    observed_values,
    population,
    require_free_names,
)
from longirt.results.core.uncertainty import COLUMNS, CONFIDENCE, interval, tails
from longirt.results.persons.over_draws import LEVEL, moment_columns, over_draws
from longirt.results.persons.traits import trait_scale
from longirt.results.persons.unbounded import unbounded_expectations
from longirt.results.population.expected import expectation
from longirt.wording import listed

Columns = dict[str, np.ndarray]  # each [row, ...]

_BLOCK = 2**20  # draws times predictions that are summarised at once
_WORK = 5_000_000  # draws times predictions: a long table uses fewer draws
_MIN_DRAWS = 400


def predict(
    fit: Fitted,
    new: Any = None,
    *,
    at: Mapping[str, Any] | None = None,
    level: str | None = None,
    of: str = "total",
    confidence: float = CONFIDENCE,
) -> pd.DataFrame:
    """Expected responses: `estimate`, `se`, and the interval's `lower` and `upper`, on the input's index.

    `fit.predict()` gives each fitted row's expected total, and `fit.predict(level="population")` the population's
    mean total by arm and time. Intervals are for the expectation, and leave out the noise of single answers.

    Args:
        new: A table of rows to predict.
        at: Instead of `new`, values to cross, such as `{"week": [4, 8], "arm": ["placebo", "drug"]}`.
        level: For whom. By default `"person"` if the rows have ids or responses, and otherwise `"population"`.
            `"person"`: given their own responses. Those are the ones in `new` if it has any, and else the fit's.
            A person who never answered gets NaN.
            `"population"`: the mean over random effects, and over the enrolled persons' covariates that are not given.
            `"typical"`: the same with person and site effects at zero.
            `"new"`: someone not yet seen; the interval covers how persons differ.
        of: `"total"` (the sum or mean, as fitted), `"items"`, `"categories"` for probabilities, `"trait"` or
            `"t_scores"`. Items and categories get a row each.
        confidence: The interval's level.
    """
    require_choice("of", of, ("total", "items", "categories", "trait", "t_scores"))
    if new is not None and at is not None:
        raise LongirtError("Give the rows either as a table or in at=, not both.")
    frame = crossed(fit, at) if at is not None else None if new is None else fit.new_table(new)
    if level is None:
        level = "person" if frame is None or fit.recipe.person in frame or _has_responses(fit, frame) else "population"
    require_choice("level", level, ("person", "population", "typical", "new"))
    if level == "person":
        return _for_persons(fit, frame, of, confidence)
    frame = _arms_by_visits(fit) if frame is None else frame
    ids = [name for group in fit.recipe.groups for name in group.key] if level == "new" else []
    names = [name for name in frame if name in (*fit.recipe.variables, fit.recipe.time, fit.recipe.arm, *ids)]
    if new is not None and fit.recipe.variables and not names:
        require_columns(frame, fit.recipe.variables, "covariate")
    require_columns(frame, names, "covariate")
    grid, place = distinct_rows(frame[names])
    if level == "new":
        return _table(fit, frame[names], _for_new(fit, grid, of, confidence), place, of)
    persons = population(fit, grid)
    no_mean = np.broadcast_to(persons.no_mean, len(grid))[place]
    if no_mean.all():
        raise LongirtError(f"Nobody answered in {fit.recipe.study.empty_cells_in_words}, so the fit has no mean there.")
    columns = _averaged(fit, persons, of, confidence, typical=level == "typical")
    return _table(fit, frame[names], columns, np.where(no_mean, -1, place), of).assign(**persons.remarks())


def _has_responses(fit: Fitted, frame: pd.DataFrame) -> bool:
    if not set(fit.recipe.items) & set(frame):
        return False
    require_columns(frame, fit.recipe.items, "item")
    return bool(fit.outcome.any_response(frame).any())


def _arms_by_visits(fit: Fitted) -> pd.DataFrame:
    arm = fit.recipe.arm
    return crossed(fit, observed_times(fit) | ({arm: observed_values(fit, arm, f"at={{{arm!r}: ...}}")} if arm else {}))


def _averaged(fit: Fitted, persons: Population, of: str, confidence: float, *, typical: bool = False) -> Columns:
    values = answer_values(fit, of)
    n_rows = len(persons.row)
    kept = fit.some_draws(2 * max(_MIN_DRAWS // 2, flatten(fit.estimate.point).size, _WORK // n_rows // 2))
    stretch = None if fit.estimate.tail_scale is None else fit.estimate.tail_scale[kept]
    fit = replace(fit, estimate=replace(fit.estimate, draws=fit.estimate.draws.take(kept), tail_scale=stretch))
    step = max(1, _BLOCK // len(kept) // (1 if values is None else values[:, 0].size))
    parts = []
    for row in np.split(persons.row, range(step, n_rows, step)):
        means = expectation(fit, persons._replace(row=row), of, typical=typical)
        drawn = means(fit.estimate.draws)
        at_point = means(fit.estimate.point.take(None))[0]
        parts.append(interval(fit.estimate, drawn, at_point, bounded=values is not None, confidence=confidence))
    return {name: np.concatenate([getattr(part, name) for part in parts]) for name in COLUMNS}


def _for_new(fit: Fitted, grid: pd.DataFrame, of: str, confidence: float) -> Columns:
    data = fit.specification.data(fit.recipe.predictors(grid.assign(**{"": 0})))
    columns = _given_responses(fit, data._replace(person=np.arange(len(grid))), of, LEVEL + 1, confidence)
    if (data.group_level < 0).all():  # the same mean as the population's, which is known more exactly
        covariates = grid[[name for name in grid if name in fit.recipe.variables]]
        columns["estimate"] = _averaged(fit, population(fit, covariates), of, confidence)["estimate"]
    return columns


def _for_persons(fit: Fitted, frame: pd.DataFrame | None, of: str, confidence: float) -> pd.DataFrame:
    if frame is None or _has_responses(fit, frame):
        design = fit.design_for(frame)
        frame = design.frame
        data = fit.specification.data(design.rows)
        place = np.full(len(design.frame), -1)
        place[design.position] = np.where(design.ever_answered[design.rows.person], np.arange(len(design.position)), -1)
    else:
        data, place = _beside_own_rows(fit, frame)
        place = np.where(fit.design.ever_answered[_known_persons(fit, frame)], place, -1)
    labels = frame[[name for name in (*fit.recipe.person_key, fit.recipe.time) if name in frame]]
    return _table(fit, labels, _given_responses(fit, data, of, LEVEL, confidence), place, of)


def _beside_own_rows(fit: Fitted, frame: pd.DataFrame) -> tuple[Data, np.ndarray]:
    """The fitted rows of the table's persons and then the table's own, and where each of those is to be read."""
    recipe = fit.recipe
    rows = fit.design.rows
    person = _known_persons(fit, frame)
    own = enrolled(fit)
    first = np.unique(rows.person, return_index=True)[1]
    wanted = dict.fromkeys([*recipe.variables, *(name for key in recipe.parsed.keys for name in key)])
    lasting = [name for name in wanted if name not in frame and not varies_within(own[name], rows.person).any()]
    frame = frame.assign(**{name: own[name].array[first[person]] for name in lasting})
    kept = np.flatnonzero(np.isin(rows.person, person))
    both = rows.take(kept), replace(recipe.predictors(frame), person=person)
    data = Data(*map(np.concatenate, zip(*map(fit.specification.data, both), strict=True)))
    place = np.arange(len(kept), len(data.person))
    if recipe.time in frame:  # a visit that the fit has seen is that visit, not another one like it
        periods = [name for key in recipe.periods for name in key if name in frame and name not in recipe.person_key]
        names = list(dict.fromkeys([recipe.time, *recipe.variables, *periods]))
        visits = pd.concat([own[names].iloc[kept], checked_grid(fit, frame[names])]).assign(**{"": data.person})
        visit = distinct_rows(visits)[1]
        place = np.unique(visit, return_index=True)[1][visit[place]]
    return data, place


def _known_persons(fit: Fitted, frame: pd.DataFrame) -> np.ndarray:
    recipe = fit.recipe
    key = recipe.person_key if recipe.ids_repeat else (recipe.require("person"),)
    require_columns(frame, key, "person column")
    if frame[list(key)].isna().any(axis=None):
        raise LongirtError(f"{listed(key)} has gaps. Fill them, or use level='new' for persons not yet seen.")
    person = match_levels(frame, key, level_labels(fit.design.person_ids))
    if (person < 0).any():
        raise LongirtError(
            f"The fit has not seen {listed(frame[recipe.person][person < 0].unique())} in {recipe.person!r}. Add their "
            "responses to the table, or use level='new'."
        )
    return person


def _given_responses(fit: Fitted, data: Data, of: str, level: int, confidence: float) -> Columns:
    if not (fit.recipe.person_names or fit.recipe.groups or fit.recipe.periods or fit.structure.has_visit_term):
        # All uncertainty is the parameters', so it takes all of their draws.
        return _averaged(fit, Population(data, np.arange(len(data.person))[:, None], ()), of, confidence)
    persons = Persons(fit.structure, data)
    values = answer_values(fit, of)
    shown_as = trait_scale(fit, of)
    if values is None:
        (trait,) = over_draws(fit, lambda draw: persons.latents(draw, level)[:1])
        return moment_columns(trait, confidence, *shown_as)
    if fit.outcome.has_numbers and of != "categories":
        return unbounded_expectations(fit, persons, values, of == "total", level, confidence)
    exists = fit.outcome.item_coding().exists[..., None] | fit.outcome.item_coding().is_number[:, None, None]
    least = values.min(1, where=exists, initial=np.inf)
    span = values.max(1, where=exists, initial=-np.inf) - least
    summed = of == "total"
    origin, unit = (least.sum(), span.sum()) if summed else (least, np.where(span > 0, span, 1.0))
    shares = (values - least[:, None]) / (unit if summed else unit[:, None])
    share, logit = over_draws(fit, lambda draw: expected_shares(persons, draw, shares, summed, level), cost=3)
    # On the logit scale the posterior is nearly normal, and the limits stay within the scale's range.
    lower, upper = (expit(logit.quantile(probability)) for probability in tails(confidence))
    limits = {"lower": np.minimum(lower, share.mean), "upper": np.maximum(upper, share.mean)}
    return moment_columns(share, confidence, origin, unit) | {
        name: origin + unit * limit for name, limit in limits.items()
    }


def _table(fit: Fitted, labels: pd.DataFrame, columns: Columns, place: np.ndarray, of: str) -> pd.DataFrame:
    """Row `place` of the columns for each row of `labels`, or NaN where that is -1."""
    outputs = pd.DataFrame(index=range(1))
    kept = np.zeros(1, int)
    if of == "items":
        outputs = pd.DataFrame({"item": fit.recipe.items})
        kept = np.arange(len(fit.recipe.items))
    elif of == "categories":
        coding = fit.outcome.item_coding()
        outputs = pd.DataFrame({"item": coding.items, "category": coding.labels}).explode("category").dropna()
        kept = np.flatnonzero(coding.exists)
    require_free_names(labels, [*outputs, *COLUMNS])
    numbers = {
        name: np.where(place[:, None] < 0, np.nan, values.reshape(len(values), -1)[place][:, kept]).ravel()
        for name, values in columns.items()
    }
    table = labels.merge(outputs, how="cross").assign(**numbers)
    return table.set_axis(labels.index.repeat(len(outputs)))
