"""Linear models of the total score on the rows of an item fit: with its formula, as an MMRM, and as an ANCOVA."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.formula.expressions import Expression
from longirt.formula.grouping import varies_within
from longirt.formula.syntax import Key, RandomTerm
from longirt.formula.terms import Term
from longirt.formula.text import quoted, split
from longirt.model.build import build_model, checked_design
from longirt.model.options import Options
from longirt.results.fitted import Fitted
from longirt.results.grids import FEW_VALUES, enrolled
from longirt.results.refit import fit_model
from longirt.wording import shown


def mixed_model(fit: Fitted, score: str | None = None) -> Fitted:
    """The fit's own formula for the total, by REML. `score` is "sum" or "mean", by default as fitted."""
    recipe = fit.recipe
    terms = split(recipe.formula, "~")[2] + " + 1" * recipe.parsed.intercept_added
    roles = {"person": recipe.person, "time": fit.options.time, "arm": recipe.arm, "randomized": recipe.randomized}
    return _reml(fit, enrolled(fit), _totals(fit, score or recipe.score), terms, **roles)


def mmrm(fit: Fitted, variable: str) -> Fitted:
    """A mean for each visit and value of `variable`, and an unstructured covariance over visits, by REML.

    Time becomes a factor wherever the fixed terms use it. The baseline is one of the visits.
    """
    recipe, frame, totals = fit.recipe, enrolled(fit), _totals(fit, fit.recipe.score)
    used = np.isfinite(totals) & frame[repeated_time(fit)].isin(_well_attended(fit, np.isfinite(totals))).to_numpy()
    visit = f"C({quoted(recipe.require('time'))})"
    terms = [f"{visit} * ({' + '.join(_own_factors(fit, variable))})" if variable != recipe.time else visit]
    terms += _rewritten(fit, visit)
    terms += [_random(term) for term in recipe.parsed.random if term.key != recipe.person_key]
    terms.append(f"(0 + {visit} | {_grouping(recipe.person_key)})")
    roles = {name: getattr(recipe, name) for name in ("person", "time", "arm", "randomized")}
    return _reml(fit, frame[used], totals[used], " + ".join(terms), **roles)


def _well_attended(fit: Fitted, scored: np.ndarray) -> list[Any]:
    """The visits, less the sparsest until every two share enough persons for a covariance."""
    time = enrolled(fit)[fit.recipe.time][scored]
    codes, values = pd.factorize(time, sort=True)
    if len(values) > FEW_VALUES:
        raise LongirtError(f"It needs at most {FEW_VALUES} planned visits, and {time.name!r} has {len(values)} values.")
    attended = np.zeros((len(fit.design.person_ids), len(values)))
    attended[fit.design.rows.person[scored], codes] = 1
    shared, kept = attended.T @ attended, list(range(len(values)))
    while sparse := [visit for visit in kept if shared[visit, kept].min() <= len(kept) + 1]:
        kept.remove(min(sparse, key=lambda visit: shared[visit, visit]))
    if len(kept) < 2:
        raise LongirtError("No two visits share enough persons for a covariance.")
    return values[kept].tolist()


def ancova(fit: Fitted, variable: str, visit: Any) -> Fitted:
    """The total at one visit on the baseline total and the fixed terms without time, for persons who have both."""
    recipe, frame, person = fit.recipe, enrolled(fit), fit.design.rows.person
    baseline, totals = recipe.require("baseline"), _totals(fit, recipe.score)
    if visit == baseline:
        raise LongirtError("The baseline is its covariate.")
    first, now = (np.isfinite(totals) & (frame[recipe.time] == value).to_numpy() for value in (baseline, visit))
    if any(np.bincount(person[rows], minlength=1).max() > 1 for rows in (first, now)):
        raise LongirtError(f"It needs one row for each person and {recipe.time!r}.")
    before = pd.Series(totals[first], person[first]).reindex(person).to_numpy()
    if (now := now & np.isfinite(before)).sum() < 4:
        raise LongirtError(f"Under 4 persons have totals at baseline and where {recipe.time!r} is {shown(visit)}.")
    name = _unused("baseline", frame)
    terms = " + ".join([name, *_own_factors(fit, variable), *_rewritten(fit, None)])
    return _reml(fit, frame.assign(**{name: before})[now], totals[now], terms)


def repeated_time(fit: Fitted) -> str:
    """The column of time. Refuses where persons have one visit each."""
    if fit.sizes.rows == fit.sizes.persons:
        raise LongirtError("It needs repeated visits, and each person has one.")
    return fit.recipe.require("time")


def _totals(fit: Fitted, score: str) -> np.ndarray:
    visit = enrolled(fit)[fit.recipe.time].to_numpy() if fit.recipe.time else None
    return replace(fit.outcome, score=score).row_totals(fit.design.rows, visit)


def _reml(fit: Fitted, frame: pd.DataFrame, totals: np.ndarray, terms: str, **roles: Any) -> Fitted:
    name, options = _unused("total", frame), Options(model="score", **roles)
    design = checked_design(f"{name} ~ {terms}", frame.assign(**{name: totals}), options)
    fitted = fit_model(build_model(design, options, bayesian=False), "reml")
    if not fitted.estimate.converged:
        raise LongirtError("NOT CONVERGED: the search stopped short of a maximum.")
    return type(fit)(**vars(fitted))


def _unused(name: str, frame: pd.DataFrame) -> str:
    return _unused(f"{name}_", frame) if name in frame else name


def _rewritten(fit: Fitted, visit: str | None) -> list[str]:
    """The fixed terms with `visit` in place of time and of whatever follows from time. None leaves those out."""
    frame = enrolled(fit)
    times = pd.factorize(frame[fit.recipe.time])[0]
    timed = {name for name in fit.recipe.parsed.fixed.variables if not varies_within(frame[name], times).any()}

    def factors(expression: Expression) -> list[str]:
        if timed.isdisjoint(expression.variables):
            return [_text(expression)]
        return [*filter(None, [visit]), *(quoted(name) for name in expression.variables if name not in timed)]

    return _products(fit.recipe.parsed.fixed.terms, factors)


def _products(terms: Iterable[Term], factors: Callable[[Expression], list[str]]) -> list[str]:
    products = (":".join(dict.fromkeys(text for part in term for text in factors(part))) for term in terms)
    return list(filter(None, products))


def _own_factors(fit: Fitted, variable: str) -> list[str]:
    """The variable as the formula has it, such as `C(dose)`."""
    own = [_text(part) for part in fit.recipe.parsed.fixed.expressions if part.variables == (variable,)]
    return own or [quoted(variable)]


def _text(expression: Expression) -> str:
    return quoted(expression.label) if expression.tree is None else f"{{{expression.label}}}"


def _random(term: RandomTerm) -> str:
    effects = [str(int(() in term.effects.terms)), *_products(term.effects.terms, lambda part: [_text(part)])]
    return f"({' + '.join(effects)} {'|' if term.correlated else '||'} {_grouping(term.key)})"


def _grouping(key: Key) -> str:
    return ":".join(map(quoted, key))
