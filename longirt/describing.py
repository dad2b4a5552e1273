"""What to see in a table before fitting it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from longirt.arguments import require_choice
from longirt.data.answers import as_list, missing_by_item
from longirt.data.coding import Coding
from longirt.data.responses import code_responses
from longirt.data.table import as_frame, require_columns
from longirt.data.tallies import answer_counts, item_table, row_measures, visit_table
from longirt.errors import LongirtError, LongirtWarning
from longirt.formula.covariates import check_covariate
from longirt.formula.grouping import number_levels
from longirt.formula.levels import as_factor, gaps, order_levels
from longirt.formula.notes import item_notes
from longirt.formula.outcome import has_answer
from longirt.formula.roles import find_person, time_candidates
from longirt.formula.syntax import Formula, parse_formula
from longirt.formula.text import quoted
from longirt.model.build import build_model, checked_design
from longirt.model.named import MODELS
from longirt.model.options import Options
from longirt.wording import wrapped

_MOST_VISITS = 20  # with more different times than this, a person's visits are counted 1, 2, 3
_RUN_OPTIONS = ("se", "seed", "chains", "draws", "progress")


@dataclass(frozen=True, repr=False, eq=False)
class Description:
    """What `describe` returns. Printing it shows everything."""

    persons: pd.DataFrame  # by arm
    visits: pd.DataFrame  # by arm and visit
    items: pd.DataFrame
    categories: pd.DataFrame  # counts by item and answer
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
        return "\n\n".join([*sections, "\n".join(lines)])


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
    frame, text = as_frame(data), _formula_text(formula, items, data)
    parsed = parse_formula(text)
    require_columns(frame, parsed.items, "item")
    require_columns(frame, [name for name in (checked.person, checked.time, checked.arm) if name is not None])

    refusals: list[str] = []
    notes = _check(text, parsed, frame, checked, None if formula is None else method, refusals)
    places = _places(parsed, frame, checked)
    coding = _coding(parsed, frame, checked, places["person"].to_numpy(), refusals)
    missing = missing_by_item(checked.missing, parsed.items)
    answered = pd.DataFrame(
        {item: has_answer(frame[item], codes) for item, codes in zip(parsed.items, missing, strict=True)}
    )
    codes = coding.encode(frame) if coding else None
    persons, visits = visit_table(places.join(row_measures(answered, coding, codes, checked.score)))
    if (time := places.attrs["visit"]) in frame and not order_levels(frame[time])[1]:
        visits = visits.drop(columns=["missed", "dropped_out"])
        notes.append(f"Dropout is not shown, since the order of {time!r} is unclear. Make it an ordered categorical.")
    return Description(
        persons=persons.rename_axis(checked.arm),
        visits=visits.rename_axis([checked.arm, time]),
        items=item_table(answered, coding, codes),
        categories=answer_counts(frame, parsed.items, coding, codes),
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
    with warnings.catch_warnings(record=True) as caught, _collecting(refusals):
        warnings.simplefilter("always", LongirtWarning)
        design = checked_design(text, frame, options)
        notes = build_model(design, options, bayesian=method == "nuts").notes if method else ()
    # `fit` stops at the first fault, and a reader wants all of them at once.
    for name in (name for name in parsed.variables if refusals and list(frame.columns).count(name) == 1):
        with _collecting(refusals):
            if f"Column {name!r}" not in refusals[0]:
                declared = name in parsed.declared_factors
                check_covariate(frame[name], declared_factor=declared, person=options.person, missing=options.missing)
    return [*notes, *(str(warning.message) for warning in caught)]


def _coding(
    parsed: Formula, frame: pd.DataFrame, options: Options, person: np.ndarray, refusals: list[str]
) -> Coding | None:
    """None if the responses are refused, or are a score's measurements rather than categories."""
    responses = MODELS[options.model].family.responses
    ordered = responses == "ordered" or (responses == "score" and options.key is None)
    given = {name: getattr(options, name) for name in ("categories", "reverse", "missing", "key")}
    with _collecting(refusals if refusals and responses != "score" else []):
        anchored = options.anchors is not None
        return code_responses(frame, parsed.items, ordered=ordered, allow_constant=anchored, person=person, **given)
    return None


def _places(parsed: Formula, frame: pd.DataFrame, options: Options) -> pd.DataFrame:
    """Each row's `person` (-1 without an id), `arm` and `visit`, as far as a faulty table shows them."""
    person, time = np.arange(len(frame)), options.time
    with suppress(LongirtError):
        require_columns(frame, [name for key in parsed.keys for name in key])
        named = [*(name for key in parsed.keys for name in key), *as_list(options.person)]
        known = ~np.any([np.zeros(len(frame), bool), *(gaps(frame[name]) for name in named)], axis=0)
        if known.any() and (key := find_person(parsed, frame[known], options.person)[1]):
            person[~known], person[known] = -1, number_levels(frame[known], key)[0]
            require_columns(frame, parsed.variables)
            times = time_candidates(parsed, frame[known], key, person[known], options.arm)
            time = time or (times[0] if len(times) == 1 else None)
    places = pd.DataFrame({"person": person, "arm": _factor(frame, options.arm), "visit": _factor(frame, time)})
    if time is None or len(places["visit"].cat.categories) > _MOST_VISITS:
        order = places["visit"].cat.codes.where(places["visit"].notna())
        places["visit"] = pd.Categorical(order.groupby(person).rank(method="first").astype("Int64"))
        time = "visit number"
    places.attrs["visit"] = time
    return places


def _factor(frame: pd.DataFrame, name: str | None) -> pd.Categorical:
    column = pd.Series("all", range(len(frame))) if name is None else frame[name]
    return as_factor(column, list({str(level): level for level in order_levels(column)[0]}.values()))
