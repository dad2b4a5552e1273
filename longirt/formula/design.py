"""From a formula and a table to checked arrays."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from longirt.arguments import require_choice
from longirt.data.scores import SCORES
from longirt.data.table import as_frame
from longirt.errors import LongirtError, LongirtWarning
from longirt.formula import checks
from longirt.formula.columns import learn_layout
from longirt.formula.covariates import check_covariate, cleaned, is_numeric, require_seen
from longirt.formula.empty_cells import without_empty_cells
from longirt.formula.grouping import check_ids, number_levels
from longirt.formula.language.matrices import undefined_rows
from longirt.formula.language.syntax import Formula, Key, parse_formula, trait_formulas
from longirt.formula.notes import formula_notes, item_notes, person_notes, reversal_notes, row_notes, study_notes
from longirt.formula.outcome import OUTCOMES, Responses
from longirt.formula.randomization import baseline_constraints
from longirt.formula.recipe import Recipe
from longirt.formula.rows import Rows
from longirt.formula.selection import (
    NO_RESPONSES,
    TOO_FEW_ITEMS,
    ZERO_WEIGHT,
    Table,
    left_out_table,
    select_table,
    spare_groups,
    tally,
)
from longirt.formula.study.repeats import check_repeats
from longirt.formula.study.resolve import Declared, factor_levels, with_arms, with_ties, with_visits
from longirt.formula.study.roles import find_person, time_candidates
from longirt.formula.study.study_design import StudyDesign
from longirt.formula.study.visits import declared_visits
from longirt.formula.survey import check_survey, person_clusters, person_weights, with_survey_columns
from longirt.formula.within_persons import check_within_persons
from longirt.wording import counted, listed, shown


@dataclass(frozen=True, eq=False)
class Design:
    """A table as a model sees it, and the way back to the user's rows and ids."""

    recipe: Recipe
    frame: pd.DataFrame  # every input row, with the columns in use
    position: np.ndarray  # [row of `rows`]: its place in `frame`
    rows: Rows  # those whose covariates and ids are complete
    answered: np.ndarray  # [row of `rows`]: whether it enters the likelihood
    person_ids: pd.Index  # [person]
    left_out: pd.DataFrame  # `row` (a place in `frame`) and `reason`, for each row outside the likelihood
    notes: tuple[str, ...] = ()
    spare: pd.DataFrame | None = None  # unused columns of groups, for `by=` and `leavers=`; never saved

    @cached_property
    def used(self) -> Rows:
        """The rows in the likelihood, in the table's order."""
        return self.rows if self.answered.all() else self.rows.take(self.answered)

    @cached_property
    def ever_answered(self) -> np.ndarray:
        """[person]: whether any of their rows enters the likelihood."""
        return np.bincount(self.rows.person[self.answered], minlength=len(self.person_ids)) > 0

    @cached_property
    def weights(self) -> np.ndarray:
        """[person]: as they were given, or 1."""
        return person_weights(self.recipe.weights, self.frame.iloc[self.position], self.rows.person)

    @cached_property
    def clusters(self) -> np.ndarray:
        """int [person]: the independent units, which without `cluster=` are the persons."""
        return person_clusters(self.recipe.cluster, self.frame.iloc[self.position], self.rows.person)

    @property
    def group_levels(self) -> tuple[pd.Index, ...]:
        return tuple(group.index for group in self.recipe.groups)

    @property
    def constraints(self) -> np.ndarray:
        """[constraint, term]: `constraints @ coef = 0` makes randomized arms equal at baseline."""
        shape = len(self.recipe.constraints), len(self.recipe.fixed_names)
        return np.array(self.recipe.constraints, dtype=float).reshape(shape)

    @classmethod
    def from_recipe(cls, recipe: Recipe, frame: pd.DataFrame, *, warn: bool = True) -> Design:
        """The design of new data, or of a loaded fit's own, in the columns of that fit."""
        data = as_frame(frame)
        roles = {role: name for role in ("time", "arm") if (name := getattr(recipe, role)) in data}
        table = select_table(recipe.parsed, data, {"person": recipe.person, **roles})
        table = with_survey_columns(table, data, recipe.weights, recipe.cluster)
        complete = table.complete
        for name in (name for name in table.covariates if name in recipe.levels):
            require_seen(complete[name], recipe.levels[name])
        design = _assemble(recipe, table, *recipe.outcome.read(complete))
        recipe.require_observed_cells(design.frame.iloc[design.position])
        if warn:
            _warn_of_gaps(design)
        return design


def build_design(
    formula: str,
    data: Any,
    *,
    responses: Responses,
    person: str | None = None,
    time: str | None = None,
    arm: str | None = None,
    visits: Any = None,
    baseline: Any = None,
    control: Any = None,
    randomized: bool = False,
    score: str = "sum",
    categories: Any = None,
    reverse: Any = None,
    missing: Any = None,
    key: Any = None,
    item_types: Any = None,
    discrimination_effects: Mapping[str, str] | None = None,
    item_effects: Mapping[str, str] | None = None,
    person_scale: str | None = None,
    visit_scale: str | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    allow_constant: bool = False,
    refit: bool = False,
) -> Design:
    """Check a table against a formula and turn it into arrays. The keywords are those of `longirt.fit`.

    `responses` is "ordered" or "options" for an item model, and "score" for a model of the items' total. Levels, knots
    and centres are learnt from the rows with responses alone, so an empty row changes nothing. `refit` is for rows of
    an earlier fit, which have lost the unused columns that told their repeats apart.
    """
    require_choice("responses", responses, OUTCOMES)
    require_choice("score", score, SCORES)
    kind = OUTCOMES[responses]
    if item_effects and not kind.has_items:
        raise LongirtError("A score has no items for item_effects to act on. Leave it out, or use an item model.")
    parsed = parse_formula(
        formula,
        needs_intercept=kind.has_items,
        item_effects=item_effects,
        person_scale=person_scale,
        visit_scale=visit_scale,
        discrimination_effects=discrimination_effects,
    )
    if trait_formulas(formula):
        raise LongirtError("This takes the formula of one trait. Give the items of one, without its name.")
    data = as_frame(data)
    declared = Declared(declared_visits(visits), baseline, control)
    table = select_table(parsed, data, {"person": person, "time": time, "arm": arm})
    table = with_survey_columns(table, data, weights, cluster)
    complete = table.complete
    person_name, person_key = find_person(parsed, complete, person)
    column_notes = _check_columns(parsed, table, person_name, missing)
    persons, ids = _number_persons(complete, person_key)
    times = [time] if time else time_candidates(parsed, complete, person_key, persons, arm)
    study = StudyDesign(person=person_name, time=times[0] if len(times) == 1 else None, arm=arm)

    options = {"categories": categories, "reverse": reverse, "missing": missing, "key": key, "item_types": item_types}
    outcome = kind.learn(
        complete, parsed.items, responses, score, **options, allow_constant=allow_constant, person=persons
    )
    codes, scores = outcome.read(complete)
    answered = outcome.answered(codes, scores)
    _require_responses(parsed.items, answered, scores, allow_constant)

    raw = complete[answered]
    in_use = [*parsed.variables, *(name for key in parsed.keys for name in key), *times, *parsed.clock]
    whole = data.iloc[table.position[answered]]
    repeat_notes = [] if refit else check_repeats(whole, parsed.items, person_key, times, arm, in_use)
    study = with_arms(with_visits(study, raw, persons[answered], declared), parsed, raw, declared)
    planned = {study.time: study.planned(complete[study.time]).array} if study.time else {}
    outcome.require_one_form(complete.assign(**planned), [*(times or parsed.fixed.variables), *filter(None, [arm])])
    levels = factor_levels(study, parsed, raw, table.covariates, declared)
    used = cleaned(raw, table.covariates, levels)
    with threadpool_limits(1, "blas"):
        study = with_ties(study, parsed, used, persons[answered])
    by_visit = visits is not None and study.numeric_time and study.time in parsed.declared_factors
    recipe = Recipe(
        formula=formula,
        outcome=outcome,
        item_effects=dict(item_effects or {}),
        discrimination_effects=dict(discrimination_effects or {}),
        person_scale=person_scale,
        visit_scale=visit_scale,
        randomized=bool(randomized),
        study=study,
        person_key=person_key,
        ids_repeat=len(person_key) > 1 and not ids.get_level_values(person_name).is_unique,
        levels=levels,
        weights=weights,
        cluster=cluster,
        **learn_layout(parsed, used, person_key, {study.time: list(study.visits or ())} if by_visit else None),
    )
    with threadpool_limits(1, "blas"):  # on thin matrices, threads mostly wait for each other
        design = _assemble(recipe, table, codes, scores)
        check_survey(recipe, table, design.rows, design.answered, design.position)
        design = _constrained(design, used)
        if (reduced := without_empty_cells(design.recipe, used, design.used, design.constraints)).study.empty_cells:
            design = _assemble(reduced, table, codes, scores)
        _check(design, used, anchored=allow_constant)
    _warn_of_gaps(design)
    notes = (
        *formula_notes(recipe, [role for role, name in (("person", person), ("time", time)) if name is None]),
        *study_notes(design.recipe, raw, persons[answered], declared.visits),
        *repeat_notes,
        *item_notes(recipe.coding),
        *reversal_notes(recipe.coding, codes, persons),
        *column_notes,
        *person_notes(recipe, complete, persons),
        *row_notes(design.left_out, design.position),
    )
    return replace(design, notes=notes, spare=spare_groups(data, table, len(ids)))


def _check_columns(formula: Formula, table: Table, person: str | None, missing: Any) -> list[str]:
    complete = table.complete
    for name in table.ids:
        check_ids(complete[name], is_person=name == person)
    if formula.serial and not is_numeric(complete[formula.serial.time]):
        raise LongirtError(
            f"{formula.serial.text} needs time as a number, and {formula.serial.time!r} is not. Convert it, for "
            "example to hours since each person's first row."
        )
    factors = formula.declared_factors
    return [
        note
        for name in table.covariates
        for note in check_covariate(table.frame[name], declared_factor=name in factors, person=person, missing=missing)
    ]


def _require_responses(items: tuple[str, ...], answered: np.ndarray, scores: np.ndarray, allow_constant: bool) -> None:
    if not answered.any():
        raise LongirtError(f"No complete row has enough responses to {listed(items)}. Check the columns and missing=.")
    if scores[answered].min() == scores[answered].max() and not allow_constant:
        raise LongirtError(
            f"The score of {listed(items)} is {shown(scores[answered][0])} in every row. Choose an outcome that varies."
        )


def _number_persons(frame: pd.DataFrame, key: Key) -> tuple[np.ndarray, pd.Index]:
    return number_levels(frame, key) if key else (np.arange(len(frame)), frame.index)


def persons_of(recipe: Recipe, frame: pd.DataFrame) -> tuple[np.ndarray, pd.Index]:
    """Each row's person as a number, and their ids."""
    person, ids = _number_persons(frame, recipe.person_key)
    return person, ids.get_level_values(recipe.person) if len(recipe.person_key) > 1 and not recipe.ids_repeat else ids


def _assemble(recipe: Recipe, table: Table, codes: np.ndarray, scores: np.ndarray) -> Design:
    """`codes` and `scores` are those of the table's complete rows."""
    frame = cleaned(table.frame, table.covariates, recipe.levels)
    reasons = table.reasons.copy()
    position = table.position
    answered = recipe.outcome.answered(codes, scores)
    empty = position[~answered]
    unscored = not recipe.has_items and recipe.outcome.any_response(frame.iloc[empty])
    reasons[empty] = np.where(unscored, TOO_FEW_ITEMS, NO_RESPONSES)
    kept = np.ones(len(position), dtype=bool)
    if answered.any() and len(empty):
        kept[~answered] = _within_reach(recipe, frame.iloc[empty], table.covariates)
    complete = frame.iloc[position[kept]]
    person, ids = persons_of(recipe, complete)
    rows = recipe.rows(complete, codes[kept], scores[kept], person)
    return Design(recipe, frame, position[kept], rows, answered[kept], ids, left_out_table(reasons))


def _within_reach(recipe: Recipe, empty: pd.DataFrame, covariates: tuple[str, ...]) -> np.ndarray:
    """Which rows without responses the model can predict: not those at a visit that nobody answered."""
    reachable = empty[list(covariates)].notna().to_numpy().all(axis=1) & ~recipe.study.in_empty_cell(empty)
    for expression in dict.fromkeys(expression for part in recipe.parsed.parts for expression in part.expressions):
        reachable &= ~undefined_rows(expression, empty, recipe.state)
    return reachable


def _constrained(design: Design, used: pd.DataFrame) -> Design:
    recipe = design.recipe
    if not recipe.randomized:
        return design
    return replace(design, recipe=replace(recipe, constraints=baseline_constraints(recipe, used, design.used)))


def _check(design: Design, used: pd.DataFrame, *, anchored: bool) -> None:
    recipe = design.recipe
    rows = design.used
    with checks.naming_lone_levels(recipe, used):
        checks.check_fixed(recipe, rows, design.constraints)
    checks.check_random(recipe, used, rows)
    checks.check_item_effects(recipe, rows)
    checks.check_person_scale(recipe, used, rows)
    check_within_persons(recipe, rows)
    if not anchored:
        checks.check_linked(recipe, rows)


def _warn_of_gaps(design: Design) -> None:
    gapped = design.left_out[~design.left_out["reason"].isin([NO_RESPONSES, TOO_FEW_ITEMS, ZERO_WEIGHT])]
    lost = gapped["reason"].to_numpy()[design.recipe.outcome.any_response(design.frame.iloc[gapped["row"]])]
    if len(lost):
        message = f"Left out {counted(len(lost), 'row')} with responses ({tally(lost)}). Fill the gaps to use them."
        warnings.warn(message, LongirtWarning, stacklevel=3)
