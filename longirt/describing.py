"""What to see in a table before fitting it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from longirt.arguments import require_choice
from longirt.data.answers import as_list, missing_by_item
from longirt.data.caught import caught_warnings
from longirt.data.coding import Coding
from longirt.data.responses import code_responses
from longirt.data.scores import on_another_form
from longirt.data.table import as_frame, gaps, named_column, require_columns
from longirt.data.tallies import answer_counts, item_table, row_measures
from longirt.errors import LongirtError, LongirtWarning
from longirt.formula.covariates import check_covariate
from longirt.formula.grouping import number_levels
from longirt.formula.language.syntax import Formula, parse_formula
from longirt.formula.language.text import quoted
from longirt.formula.levels import Label, as_factor, order_levels
from longirt.formula.notes import item_notes
from longirt.formula.outcome import has_answer
from longirt.formula.study.attendance import attendance
from longirt.formula.study.resolve import Declared, with_arms, with_visits
from longirt.formula.study.roles import find_person, time_candidates
from longirt.formula.study.study_design import StudyDesign
from longirt.formula.survey import checked_weights, person_weights
from longirt.model.build import build_model, checked_design
from longirt.model.named import MODELS
from longirt.model.options import Options
from longirt.model.subscales.build import any_model, subscale_options
from longirt.results.subscales.tables import together
from longirt.wording import wrapped

_RUN_OPTIONS = ("se", "seed", "chains", "draws", "progress")


@dataclass(frozen=True, repr=False, eq=False)
class Description:
    """What `describe` returns. Printing it shows everything."""

    design: tuple[str, ...]  # the planned visits, the baseline and the arms, in words
    persons: pd.DataFrame  # by arm
    visits: pd.DataFrame  # by arm and visit
    items: pd.DataFrame
    categories: pd.DataFrame  # counts by item and answer; with weights, shares
    refusals: tuple[str, ...]  # what `fit` would raise
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        tables = {
            "Persons": self.persons,
            "Visits (missed: came back later; floor, ceiling: share of visits with every answer there)": self.visits,
            "Items (skipped: at visits with other answers; item_rest: correlation with the other items)": self.items,
            "Answers": self.categories,
        }
        sections = [
            f"{title}\n{table.to_string(float_format='{:.2f}'.format, na_rep='', max_rows=120, max_cols=16)}"
            for title, table in tables.items()
            if not table.empty
        ]
        verdict = [f"fit would refuse: {refusal}" for refusal in self.refusals] or ["Nothing that fit would refuse."]
        lines = map(wrapped, (*self.notes, *verdict))
        return "\n\n".join(filter(None, ["\n".join(self.design), *sections, "\n".join(lines)]))


def describe(formula: Any = None, data: Any = None, *, items: Any = None, **options: Any) -> Description:
    """Persons and visits by arm, dropout, skipped items, answers, floors, ceilings and item-rest correlations.

    Call it as you would call `fit`, or with a table alone: `describe(data, items="q1:q9", person="id", time="week")`.
    Faults in the data raise nothing. They are listed in `refusals`, and what they would make wrong is left out.
    """
    if not isinstance(formula, str) and data is None:
        formula, data = None, formula
    method = options.pop("method", "nuts")
    checked = Options.from_keywords({name: value for name, value in options.items() if name not in _RUN_OPTIONS})
    require_choice("model", checked.model, MODELS)
    frame = as_frame(data)
    text = _formula_text(formula, items, data)
    if subscales := subscale_options(text, frame, checked):
        found = together(
            {name: describe(own, frame, method=method, **vars(kept)) for name, (own, kept) in subscales.items()}
        )
        return replace(found, refusals=found.refusals or _joint_refusals(text, frame, checked, method))
    parsed = parse_formula(text)
    require_columns(frame, parsed.items, "item")
    require_columns(frame, [name for name in (checked.person, checked.time, checked.arm) if name is not None])

    refusals: list[str] = []
    notes = _check(text, parsed, frame, checked, None if formula is None else method, refusals)
    person, time = _person_and_time(parsed, frame, checked)
    coding = _coding(parsed, frame, checked, person, refusals)
    missing = missing_by_item(frame, checked.missing, parsed.items)
    answered = pd.DataFrame(
        {item: has_answer(frame[item], codes) for item, codes in zip(parsed.items, missing, strict=True)}
    )
    codes = coding.encode(frame) if coding else None
    numbers = coding.numbers(frame) if coding else None
    measures = row_measures(answered, coding, codes, checked.score, numbers)
    came = measures.pop("seen").to_numpy() & (person >= 0)
    study = _study(parsed, frame, checked, time, person, came, refusals)
    arm = _factor(frame, study.arm, study.arms)
    visit = _visit(frame, study, person, came)
    if "mean_total" in measures and (short := on_another_form(answered.to_numpy().T, visit.codes, arm.codes)).any():
        measures.loc[short, "mean_total"] = np.nan
        notes.append("Visits or arms that lack an item have no mean total, since it would not compare with the others.")
    weight = _weights(frame, checked.weights, person, refusals)
    if weight is not None:
        notes.append(f"Means, shares and correlations are weighted by {checked.weights!r}. Counts are of the sample.")
    visits = _visit_table(measures, person, visit, arm, came, weight)
    if study.visits is None:
        visits = visits.drop(columns=["missed", "dropped_out"])
        if len(np.unique(person[came])) < came.sum():
            reasons: list[str] = []
            with _collecting(reasons):
                study.require("visits")
            notes.append(f"Dropout is not shown. {reasons[0]}")
    by_number = study.time is None or (study.numeric_time and study.visits is None)
    return Description(
        design=tuple(study.lines()),
        persons=_person_table(person, arm, came, weight).rename_axis(checked.arm),
        visits=visits.rename_axis([checked.arm, "visit number" if by_number else time]),
        items=item_table(answered, coding, codes, numbers, weight),
        categories=answer_counts(frame, parsed.items, coding, codes, weight),
        refusals=tuple(dict.fromkeys(refusals)),
        notes=tuple(dict.fromkeys([*notes, *item_notes(coding)])),
    )


def _formula_text(formula: Any, items: Any, data: Any) -> str:
    if (formula is None) == (items is None):
        raise LongirtError("Give describe either a formula or items=, as in describe(data, items='q1:q9').")
    if formula is not None:
        return formula
    is_range = isinstance(items, str) and items not in data.columns
    return (items if is_range else " + ".join(quoted(str(item)) for item in as_list(items))) + " ~ 1"


@contextmanager
def _collecting(refusals: list[str]) -> Iterator[None]:
    try:
        yield
    except LongirtError as error:
        refusals.append(str(error))


def _check(
    text: str, parsed: Formula, frame: pd.DataFrame, options: Options, method: str | None, refusals: list[str]
) -> list[str]:
    """Run `fit`'s own checks, those of the model too if there is a `method`. Returns their notes and warnings."""
    notes: tuple[str, ...] = ()
    with caught_warnings(LongirtWarning) as caught, _collecting(refusals):
        design = checked_design(text, frame, options)
        notes = build_model(design, options, bayesian=method == "nuts").notes if method else ()
    # `fit` stops at the first fault, and a reader wants all of them at once.
    for name in (name for name in parsed.variables if refusals and list(frame.columns).count(name) == 1):
        with _collecting(refusals):
            if f"Column {name!r}" not in refusals[0]:
                declared = name in parsed.declared_factors
                check_covariate(frame[name], declared_factor=declared, person=options.person, missing=options.missing)
    return [*notes, *caught]


def _joint_refusals(text: str, frame: pd.DataFrame, options: Options, method: str) -> tuple[str, ...]:
    """Traits that could each be fitted alone may not go together."""
    refusals: list[str] = []
    with caught_warnings(LongirtWarning), _collecting(refusals):
        any_model(text, frame, options, bayesian=method == "nuts")
    return tuple(refusals)


def _coding(
    parsed: Formula, frame: pd.DataFrame, options: Options, person: np.ndarray, refusals: list[str]
) -> Coding | None:
    """None if the responses are refused, or are a score's measurements rather than categories."""
    responses = MODELS[options.model].family.responses
    ordered = responses == "ordered" or (responses == "score" and options.key is None)
    given = {name: getattr(options, name) for name in ("categories", "reverse", "missing", "key", "item_types")}
    with _collecting(refusals if refusals and responses != "score" else []):
        anchored = options.anchors is not None
        return code_responses(frame, parsed.items, ordered=ordered, allow_constant=anchored, person=person, **given)
    return None


def _person_and_time(parsed: Formula, frame: pd.DataFrame, options: Options) -> tuple[np.ndarray, str | None]:
    """Each row's person (-1 without an id) and the column of time, as far as a faulty table shows them."""
    person = np.arange(len(frame))
    time = options.time
    with suppress(LongirtError):
        require_columns(frame, [name for key in parsed.keys for name in key])
        named = [*(name for key in parsed.keys for name in key), *as_list(options.person)]
        known = _without_gaps(frame, named)
        if known.any() and (key := find_person(parsed, frame[known], options.person)[1]):
            person[~known] = -1
            person[known] = number_levels(frame[known], key)[0]
            require_columns(frame, [*parsed.variables, *parsed.clock])
            if time is None and (rows := known & _without_gaps(frame, parsed.variables)).any():
                times = time_candidates(parsed, frame[rows], key, person[rows], options.arm)
                time = times[0] if len(times) == 1 else None
    return person, time


def _without_gaps(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    return ~np.any([np.zeros(len(frame), bool), *(gaps(frame[name]) for name in names)], axis=0)


def _study(
    parsed: Formula,
    frame: pd.DataFrame,
    options: Options,
    time: str | None,
    person: np.ndarray,
    came: np.ndarray,
    refusals: list[str],
) -> StudyDesign:
    """The design as `fit` resolves it, less the parts that a fault hides."""
    study = StudyDesign(time=time, arm=options.arm)
    declared = Declared(options.visits, options.baseline, options.control)
    with _collecting([] if refusals else refusals):
        if time is not None and (rows := came & ~gaps(frame[time])).any():
            study = with_visits(study, frame[rows], person[rows], declared)
    with _collecting([] if refusals else refusals):
        if options.arm is not None and (rows := ~gaps(frame[options.arm])).any():
            study = with_arms(study, parsed, frame[rows], declared)
    return study


def _weights(frame: pd.DataFrame, name: Any, person: np.ndarray, refusals: list[str]) -> np.ndarray | None:
    """[row]: its person's weight. None without weights, or if they cannot be read."""
    if name is not None:
        with _collecting([] if refusals else refusals):
            column = named_column(frame, "weights", name)
            own = checked_weights(column)
            known = person >= 0
            own[known] = person_weights(name, frame[known], person[known])[person[known]]
            return np.nan_to_num(own)
    return None


def _factor(frame: pd.DataFrame, name: str | None, levels: Sequence[Label] | None) -> pd.Categorical:
    column = pd.Series("all", range(len(frame))) if name is None else frame[name]
    return as_factor(column, list({str(level): level for level in levels or order_levels(column)}.values()))


def _visit(frame: pd.DataFrame, study: StudyDesign, person: np.ndarray, came: np.ndarray) -> pd.Categorical:
    """Each row's planned visit or label. Where there is neither, a person's visits are counted 1, 2, 3."""
    if study.time is not None and study.visits is not None:
        return pd.Categorical.from_codes(study.visit_of(frame[study.time]), pd.Index(study.visits))
    if study.time is not None and not study.numeric_time:
        return _factor(frame, study.time, None)
    order = pd.Series(0.0 if study.time is None else study.order_of(frame[study.time]), range(len(frame)))
    return pd.Categorical(order.where(came).groupby(person).rank(method="first").astype("Int64"))


def _person_table(person: np.ndarray, arm: pd.Categorical, came: np.ndarray, weight: np.ndarray | None) -> pd.DataFrame:
    rows = pd.DataFrame({"person": person, "arm": arm})
    enrolled = rows[person >= 0].groupby("arm", observed=True)["person"].nunique()
    visits = rows[came].groupby(["arm", "person"], observed=True).size().groupby("arm", observed=True)
    table = pd.DataFrame({"persons": enrolled, "visits": visits.sum(), "median_visits": visits.median()})
    if weight is None:
        return table
    each = rows.assign(weight=weight, square=weight**2)[person >= 0].drop_duplicates(["person", "arm"])
    sums = each.groupby("arm", observed=True)[["weight", "square"]].sum()
    return table.assign(weight=sums["weight"], effective_persons=sums["weight"] ** 2 / sums["square"])  # Kish's


def _visit_table(
    measures: pd.DataFrame,
    person: np.ndarray,
    visit: pd.Categorical,
    arm: pd.Categorical,
    came: np.ndarray,
    weight: np.ndarray | None,
) -> pd.DataFrame:
    rows = came & (visit.codes >= 0) & (arm.codes >= 0)
    counts = attendance(person[rows], visit.codes[rows], arm.codes[rows], (len(visit.categories), len(arm.categories)))
    names = {"persons": "seen", "missed": "missed", "dropped_out": "left"}
    cells = pd.MultiIndex.from_product([arm.categories, visit.categories])
    table = pd.DataFrame({column: counts[name].T.ravel() for column, name in names.items()}, cells)
    cell = arm.codes[rows].astype(int) * len(visit.categories) + visit.codes[rows]
    counted = measures[rows].notna().mul(1.0 if weight is None else weight[rows], axis=0)
    means = ((measures[rows] * counted).groupby(cell).sum() / counted.groupby(cell).sum()).reindex(range(len(cells)))
    return pd.concat([table, means.set_axis(cells)], axis=1)
