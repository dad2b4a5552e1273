"""Linear models of the total score on the rows of an item fit: with its formula, as an MMRM, and as an ANCOVA."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from longirt.engines.optimize.linear import LinearModel
from longirt.errors import LongirtError
from longirt.formula.language.expressions import Expression
from longirt.formula.language.syntax import Key, RandomTerm, terms_for_scores
from longirt.formula.language.terms import Term
from longirt.formula.language.text import quoted, split
from longirt.model.build import build_model, checked_design
from longirt.model.options import Options
from longirt.results.core.fitted import Fitted
from longirt.results.core.following import moving_products
from longirt.results.core.grids import FEW_VALUES, enrolled, rows_at_visit
from longirt.results.core.refit import fit_model
from longirt.results.core.term_text import factor_text, own_factors
from longirt.wording import listed, shown


def mixed_model(fit: Fitted, score: str | None = None) -> Fitted:
    """The fit's own formula for the total, by REML. `score` is "sum" or "mean", by default as fitted."""
    recipe = fit.recipe
    terms = terms_for_scores(recipe.formula) if recipe.parsed.has_habits else split(recipe.formula, "~")[2]
    terms += " + 1" * recipe.parsed.intercept_added
    return _reml(fit, enrolled(fit), _totals(fit, score or recipe.score), terms, **_design_of(fit))


def mmrm(fit: Fitted, variable: str) -> Fitted:
    """A mean for each visit and value of `variable`, and an unstructured covariance over visits, by REML.

    Time becomes a factor wherever the fixed terms use it. The baseline is one of the visits. Of a person's several
    times at one visit, the nearest is used.
    """
    recipe = fit.recipe
    frame, totals, person = _by_planned_visit(fit)
    used = frame[recipe.time].isin(_well_attended(frame[recipe.time], person)).to_numpy()
    design = _design_of(fit)
    if not (frame[recipe.time][used] == recipe.baseline).any():
        design["baseline"] = False
    terms = [*_by_visit(fit, variable), f"(0 + {_visit(fit)} | {_grouping(recipe.person_key)})"]
    return _reml(fit, frame[used], totals[used], " + ".join(terms), **design)


def protocol_mmrm(fit: Fitted, variable: str) -> Fitted:
    """The change from baseline at the later visits, with the baseline total by visit, and Kenward-Roger errors.

    After baseline=False the table is taken to be in that form already. Where the unstructured covariance cannot be
    fitted, it falls back on compound symmetry with errors clustered by person, and its estimate is `robust`.
    """
    recipe = fit.recipe
    study = recipe.study
    if variable == (time := repeated_time(fit)):
        raise LongirtError("It compares groups at each visit, not visits.")
    frame, totals, person = _by_planned_visit(fit)
    terms = _by_visit(fit, variable)
    if not study.without_baseline:
        after = study.order_of(frame[time]) - study.order_of(pd.Series([study.require("baseline")]))
        before = pd.Series(totals[after == 0], person[after == 0]).reindex(person).to_numpy()
        used = (after > 0) & np.isfinite(before)
        name = _unused("baseline", frame)
        frame = frame.assign(**{name: before})[used]
        totals = (totals - before)[used]
        person = person[used]
        if frame[name].nunique() > 1:
            terms.append(f"{_baseline_covariate(fit, frame, name, _rewritten(fit, None))} * {_visit(fit)}")
    if frame[time].nunique() < 2:
        raise LongirtError("It needs two visits after baseline. With one it is the ANCOVA.")
    design = _design_of(fit) | {"baseline": False, "randomized": False}
    if design["visits"] is not None:
        design["visits"] = [visit for visit in study.require("visits") if (frame[time] == visit).any()]
    persons = _grouping(recipe.person_key)
    with suppress(LongirtError):
        if len(_well_attended(frame[time], person)) == frame[time].nunique():
            unstructured = " + ".join([*terms, f"(0 + {_visit(fit)} | {persons})"])
            return _with_kenward_roger(_reml(fit, frame, totals, unstructured, **design))
    return _reml(fit, frame, totals, " + ".join([*terms, f"(1 | {persons})"]), robust=True, **design)


def _with_kenward_roger(fit: Fitted) -> Fitted:
    """The coefficients' draws stretched to that covariance. One contrast keeps Satterthwaite's degrees of freedom."""
    if fit.recipe.survey:  # its sandwich has a correction of its own
        return fit
    linear = LinearModel(build_model(fit.design, fit.options, bayesian=False), restricted=True)
    estimate = fit.estimate
    assert estimate.satterthwaite is not None
    plain, adjusted = map(np.linalg.cholesky, (estimate.satterthwaite.covariance, linear.kenward_roger(linear.mode())))
    coef = estimate.point.coef + (estimate.draws.coef - estimate.point.coef) @ np.linalg.solve(plain.T, adjusted.T)
    return replace(fit, estimate=replace(estimate, draws=estimate.draws._replace(coef=coef), clustering=None))


def _by_planned_visit(fit: Fitted) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """One scored row for each person and planned visit, with its total and its person."""
    recipe = fit.recipe
    frame = enrolled(fit)
    totals = _totals(fit, recipe.score)
    time = repeated_time(fit)
    rows = _at_visits(fit, np.isfinite(totals), recipe.require("visits"))
    frame = frame.assign(**{time: recipe.study.planned(frame[time]).array})
    return frame.iloc[rows], totals[rows], fit.design.rows.person[rows]


def _visit(fit: Fitted) -> str:
    return f"C({quoted(fit.recipe.require('time'))})"


def _by_visit(fit: Fitted, variable: str) -> list[str]:
    """An MMRM's terms, apart from the person's."""
    recipe = fit.recipe
    visit = _visit(fit)
    terms = [f"{visit} * ({' + '.join(own_factors(fit, variable))})" if variable != recipe.time else visit]
    terms += _rewritten(fit, visit)
    return terms + [_random(term) for term in recipe.parsed.random if not set(recipe.person_key) <= set(term.key)]


def _baseline_covariate(fit: Fitted, frame: pd.DataFrame, name: str, terms: list[str]) -> str:
    """The column `name`, unless the terms have the baseline total already, as in AVAL ~ BASE + ..."""
    recipe = fit.recipe
    numeric = [
        other for other in recipe.parsed.fixed.variables if quoted(other) in terms and other not in recipe.levels
    ]
    return next((quoted(other) for other in numeric if np.allclose(frame[other], frame[name])), name)


def _at_visits(fit: Fitted, scored: np.ndarray, visits: Sequence[Any]) -> np.ndarray:
    """The places of the scored rows that stand for each person at these visits."""
    if len(visits) > FEW_VALUES:
        raise LongirtError(f"It needs at most {FEW_VALUES} planned visits, and there are {len(visits)}.")
    frame = enrolled(fit)[scored]
    person = fit.design.rows.person[scored]
    return np.flatnonzero(scored)[np.sort(np.concatenate([rows_at_visit(fit, frame, person, at) for at in visits]))]


def _design_of(fit: Fitted) -> dict[str, Any]:
    """The keywords that give another fit to these rows the same study."""
    study = fit.recipe.study
    keywords = {name: getattr(study, name) for name in ("person", "time", "arm")}
    keywords["visits"] = fit.options.visits if study.numeric_time else study.visits
    keywords["baseline"] = False if study.baseline is None else study.baseline
    return keywords | {"control": fit.options.control, "randomized": fit.recipe.randomized}


def _well_attended(time: pd.Series, person: np.ndarray) -> list[Any]:
    """The visits, less the sparsest until every two share enough persons for a covariance."""
    codes, values = pd.factorize(time, sort=True)
    attended = np.zeros((person.max() + 1, len(values)))
    attended[person, codes] = 1
    shared = attended.T @ attended
    kept = list(range(len(values)))
    while sparse := [visit for visit in kept if shared[visit, kept].min() <= len(kept) + 1]:
        kept.remove(min(sparse, key=lambda visit: shared[visit, visit]))
    if len(kept) < 2:
        raise LongirtError("No two visits share enough persons for a covariance.")
    return values[kept].tolist()


def ancova(fit: Fitted, variable: str, visit: Any) -> Fitted:
    """The total at one visit on the baseline total and the fixed terms without time, for persons who have both.

    After baseline=False it is on those terms alone.
    """
    recipe = fit.recipe
    frame = enrolled(fit)
    person = fit.design.rows.person
    study = recipe.study
    totals = _totals(fit, recipe.score)
    if study.numeric_time and visit not in study.require("visits"):
        raise LongirtError(f"It needs one of the planned visits: {listed(study.require('visits'))}.")
    now = np.isin(np.arange(len(frame)), _at_visits(fit, np.isfinite(totals), [visit]))
    terms = [*own_factors(fit, variable), *_rewritten(fit, None)]
    if study.without_baseline:  # the formula has the baseline, if anything does, as in CHG ~ BASE + ...
        return _reml(fit, frame[now], totals[now], " + ".join(terms))
    if visit == study.require("baseline"):
        raise LongirtError("The baseline is its covariate.")
    if study.ordered and np.diff(study.order_of(pd.Series([study.baseline, visit]))) < 0:
        raise LongirtError("This visit comes before the baseline.")
    first = _at_visits(fit, np.isfinite(totals), [study.baseline])
    before = pd.Series(totals[first], person[first]).reindex(person).to_numpy()
    if (now := now & np.isfinite(before)).sum() < 4:
        raise LongirtError(f"Under 4 persons have totals at baseline and where {recipe.time!r} is {shown(visit)}.")
    name = _unused("baseline", frame)
    frame = frame.assign(**{name: before})[now]
    if _baseline_covariate(fit, frame, name, terms) == name and frame[name].nunique() > 1:
        terms.insert(0, name)
    return _reml(fit, frame, totals[now], " + ".join(terms))


def require_repeated_visits(fit: Fitted) -> None:
    if fit.sizes.rows == fit.sizes.persons:
        raise LongirtError("It needs repeated visits, and each person has one.")


def repeated_time(fit: Fitted) -> str:
    """The column of time."""
    require_repeated_visits(fit)
    return fit.recipe.require("time")


def _totals(fit: Fitted, score: str) -> np.ndarray:
    study = fit.recipe.study
    frame = enrolled(fit)
    outcome = replace(fit.outcome, score=score)
    if study.arm is not None:
        outcome.row_totals(fit.design.rows, frame[study.arm].to_numpy())  # refuses arms with different forms
    return outcome.row_totals(fit.design.rows, study.planned(frame[study.time]).to_numpy() if study.time else None)


def _reml(
    fit: Fitted, frame: pd.DataFrame, totals: np.ndarray, terms: str, robust: bool = False, **roles: Any
) -> Fitted:
    name = _unused("total", frame)
    options = Options(model="score", **roles, **fit.recipe.survey)
    design = checked_design(f"{name} ~ {terms}", frame.assign(**{name: totals}), options, refit=True)
    fitted = fit_model(build_model(design, options, bayesian=False), "reml", robust=robust)
    if not fitted.estimate.converged:
        raise LongirtError("NOT CONVERGED: the search stopped short of a maximum.")
    return type(fit)(**vars(fitted))


def _unused(name: str, frame: pd.DataFrame) -> str:
    return _unused(f"{name}_", frame) if name in frame else name


def _rewritten(fit: Fitted, visit: str | None) -> list[str]:
    """The fixed terms with `visit` in place of time and of whatever follows from time. None leaves those out."""
    study = fit.recipe.study
    timed = {study.time, *study.timed}
    products = {name: study.products[name] for name in moving_products(study, list(filter(None, timed)))}

    def untimed(name: str) -> list[str]:
        if name in products:
            return [text for source in products[name].sources for text in untimed(source)]
        return [] if name in timed else own_factors(fit, name)[:1] if name == study.arm else [quoted(name)]

    def factors(expression: Expression) -> list[str]:
        if {*timed, *products}.isdisjoint(expression.variables):
            return [factor_text(expression)]
        return [*filter(None, [visit]), *(text for name in expression.variables for text in untimed(name))]

    return _products(fit.recipe.parsed.fixed.terms, factors)


def _products(terms: Iterable[Term], factors: Callable[[Expression], list[str]]) -> list[str]:
    products = (":".join(dict.fromkeys(text for part in term for text in factors(part))) for term in terms)
    return list(filter(None, products))


def _random(term: RandomTerm) -> str:
    effects = [str(int(() in term.effects.terms)), *_products(term.effects.terms, lambda part: [factor_text(part)])]
    return f"({' + '.join(effects)} {'|' if term.correlated else '||'} {_grouping(term.key)})"


def _grouping(key: Key) -> str:
    return ":".join(map(quoted, key))
