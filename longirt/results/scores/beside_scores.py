"""One contrast from the item model, beside the usual analyses of the total score."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from longirt.arguments import require_choice
from longirt.data.answers import as_list
from longirt.errors import LongirtError
from longirt.formula.recipe import Recipe
from longirt.results.core.answer_values import answer_values
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import checked_grid, enrolled
from longirt.results.core.uncertainty import COLUMNS, CONFIDENCE
from longirt.results.population.contrast import contrast
from longirt.results.population.contrast_arguments import check_margin
from longirt.results.scores.score_models import ancova, mixed_model, mmrm, protocol_mmrm, repeated_time
from longirt.results.scores.statsmodels_fits import gee, mixedlm, ols, refitted
from longirt.wording import listed, shown

_NUMBERS = [*COLUMNS, "df", "p"]
_FALLBACK = "An unstructured covariance cannot be fitted, so this has compound symmetry and errors clustered by person."


class Comparison(pd.DataFrame):
    """A table whose `results` holds the fitted models by analysis. ANCOVA's are a dict by visit."""

    _metadata: ClassVar[list[str]] = ["results"]
    results: dict[str, Any]


@dataclass(frozen=True)
class _Question:
    fit: Fitted
    variable: str
    change: bool
    confidence: float
    margin: float | None

    @property
    def numbers(self) -> list[str]:
        return _NUMBERS + ["p_margin"] * (self.margin is not None)

    @cached_property
    def mixed(self) -> Fitted:
        return mixed_model(self.fit)

    def ancova(self, visit: Any) -> tuple[Fitted, Any]:
        if self.variable == (time := repeated_time(self.fit)):
            raise LongirtError("It compares groups at one visit, not visits.")
        if visit is None:
            raise LongirtError("It needs a visit. Give one in at=.")
        (visit,) = checked_grid(self.fit, pd.DataFrame({time: [visit]}))[time].tolist()
        ours = ancova(self.fit, self.variable, visit)
        return _own(ours) if ours.recipe.survey else refitted(ours, ols)


class _Analysis(NamedTuple):
    model: Callable[[_Question, Any], tuple[Fitted, Any]]  # for a visit: what to contrast, and the result to hand over
    dropout: str  # what it assumes
    by_visit: bool = False
    has_sites: bool = True
    of_change: bool = False  # the baseline is its covariate, and not a visit


def _own(fit: Fitted) -> tuple[Fitted, Fitted]:
    return fit, fit


_AT_RANDOM = "at random"
_COMPLETELY = "completely at random"
ANALYSES = {
    "items": _Analysis(lambda asked, _: _own(asked.fit), _AT_RANDOM),
    "mixed": _Analysis(lambda asked, _: _own(asked.mixed), _AT_RANDOM),
    "MixedLM": _Analysis(lambda asked, _: refitted(asked.mixed, mixedlm), _AT_RANDOM),
    "MMRM": _Analysis(lambda asked, _: _own(mmrm(asked.fit, asked.variable)), _AT_RANDOM),
    "MMRM-change": _Analysis(
        lambda asked, _: _own(protocol_mmrm(asked.fit, asked.variable)), _AT_RANDOM, of_change=True
    ),
    "ANCOVA": _Analysis(
        _Question.ancova, "at random given baseline only", by_visit=True, has_sites=False, of_change=True
    ),
    "GEE": _Analysis(lambda asked, _: refitted(asked.mixed, gee), _COMPLETELY, has_sites=False),
}


def compare_with_scores(
    fit: Fitted,
    variable: str,
    at: Mapping[str, Any] | None = None,
    *,
    levels: Any = None,
    reference: Any = None,
    change: bool = False,
    analyses: Any = None,
    margin: float | None = None,
    confidence: float = CONFIDENCE,
) -> pd.DataFrame:
    """The same contrast in points from this fit and from analyses of the total score on its rows.

    Args:
        variable, at, levels, reference, change, margin, confidence: As in `contrast`.
        analyses: Some of `"items"` (this fit), `"mixed"` (its formula for the total, by REML), `"MixedLM"` (the same
            from statsmodels), `"MMRM"`, `"MMRM-change"` (as protocols have it), `"ANCOVA"` and `"GEE"`. By default all.

    Returns:
        `analysis`, the `at` columns, `level`, `reference`, `estimate`, `se`, `lower`, `upper`, `df`, `p`, any
        `p_margin`, the `persons` and `rows` used, how `dropout` is assumed to happen, and a `note`. An analysis that
        does not apply has its reason there, and no numbers. The table's `results` holds the fitted models,
        statsmodels' included.
    """
    names = chosen_analyses(fit.recipe, analyses, ANALYSES)
    check_margin(margin)
    answer_values(fit, "total")  # refuses items that cannot be summed
    asked = contrast(
        fit, variable, at, levels=levels, reference=reference, change=change, of="trait", confidence=confidence
    )
    labels = asked.loc[:, :"reference"]  # type: ignore[misc]
    if clash := [name for name in labels if name in ("analysis", "persons", "rows", "dropout", "note")]:
        raise LongirtError(f"The column {shown(clash[0])} has the name of a column of the result. Rename it and refit.")
    question = _Question(fit, variable, change, confidence, margin)
    answers = {name: _answer(question, ANALYSES[name], labels) for name in names}
    parts = pd.concat({name: part for name, (part, _) in answers.items()}, names=["analysis", None])
    table = Comparison(parts.reset_index("analysis").reset_index(drop=True))
    table.results = {name: result for name, (_, result) in answers.items() if result is not None}
    return table


def chosen_analyses(recipe: Recipe, analyses: Any, default: Iterable[str]) -> list[str]:
    """A model of scores has no row for items."""
    known = [name for name in ANALYSES if name != "items" or recipe.has_items]
    analyses = [name for name in default if name in known] if analyses is None else analyses
    spelt = {name.lower(): name for name in known}
    names = [spelt.get(str(name).lower(), name) for name in as_list(analyses)]
    for name in names or [""]:
        require_choice("analyses", name, known)
    return list(dict.fromkeys(names))


def _answer(question: _Question, analysis: _Analysis, labels: pd.DataFrame) -> tuple[pd.DataFrame, Any]:
    """An analysis's rows, and its result or None."""
    if not analysis.by_visit or (time := question.fit.recipe.time) not in labels:
        return _fitted_rows(question, analysis, None, labels)
    answers = {
        visit: _fitted_rows(question, analysis, visit, part)
        for visit, part in labels.groupby(time, observed=True, sort=False)
    }
    results = {visit: result for visit, (_, result) in answers.items() if result is not None}
    return pd.concat(rows for rows, _ in answers.values()).sort_index(), results or None


def _fitted_rows(
    question: _Question, analysis: _Analysis, visit: Any, labels: pd.DataFrame
) -> tuple[pd.DataFrame, Any]:
    def rows(labels: pd.DataFrame, found: Any) -> pd.DataFrame:
        if isinstance(found, LongirtError):
            found = dict.fromkeys([*question.numbers, "persons", "rows"], np.nan) | {"note": str(found)}
        table = labels.assign(**found).astype({"persons": "Int64", "rows": "Int64"})
        table.insert(len(table.columns) - 1, "dropout", analysis.dropout)
        return table

    if isinstance(fitted := _or_reason(analysis.model, question, visit), LongirtError):
        return rows(labels, fitted), None
    numbers = partial(_or_reason, _numbers, question, analysis, fitted[0])
    if isinstance(found := numbers(labels), LongirtError):  # some of the visits may still have an answer
        parts = labels.groupby(
            time if (time := question.fit.recipe.time) in labels else "level", observed=True, sort=False
        )
        return pd.concat(rows(part, numbers(part)) for _, part in parts).sort_index(), fitted[1]
    return rows(labels, found), fitted[1]


def _or_reason(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except LongirtError as reason:
        return reason


def _numbers(question: _Question, analysis: _Analysis, model: Fitted, labels: pd.DataFrame) -> dict[str, Any]:
    recipe = question.fit.recipe
    settings = labels.iloc[:, :-2]
    at = {name: settings[name].unique() for name in settings if not (analysis.by_visit and name == recipe.time)}
    # Adjusted for baseline, a difference in change is the difference itself.
    change = question.change and not analysis.of_change
    levels = [labels["reference"].iloc[0], *labels["level"].unique()]
    with_baseline = analysis.of_change and not recipe.study.without_baseline
    if with_baseline and recipe.baseline in list(at.get(recipe.time, ())):
        raise LongirtError("The baseline is its covariate.")
    table = contrast(
        model,
        question.variable,
        at,
        levels=levels,
        change=change,
        margin=question.margin,
        confidence=question.confidence,
    )
    if len(table) != len(labels):
        raise LongirtError("Give each value in at= once.")
    notes = ["NOT CONVERGED"] * (not model.estimate.converged)
    if recipe.groups and not analysis.has_sites:
        notes.append(f"Ignores {listed(group.name for group in recipe.groups)}.")
    if analysis.of_change and not analysis.by_visit and len(model.recipe.person_names) == 1:
        notes.append(_FALLBACK)
    if not analysis.of_change and (absent := _absent_visits(question.fit, model)):
        notes.append(f"Leaves out {recipe.time} {listed(absent)}, seen in too few persons.")
    if analysis.of_change and not with_baseline:
        notes.append("With baseline=False it adjusts for the formula's covariates alone.")
    note = np.where(table["estimate"].isna(), table.get("note", ""), " ".join(notes))
    sizes = {"persons": model.sizes.persons, "rows": model.sizes.rows + with_baseline * model.sizes.persons}
    return {name: table[name].to_numpy() for name in question.numbers} | sizes | {"note": note}


def _absent_visits(fit: Fitted, model: Fitted) -> list[Any]:
    if (time := fit.recipe.time) is None or len(model.design.rows) == len(fit.design.rows):
        return []
    planned = fit.recipe.study.planned
    seen = planned(enrolled(fit)[time][fit.design.answered])
    return seen[~seen.isin(planned(enrolled(model)[time]))].drop_duplicates().sort_values().tolist()
