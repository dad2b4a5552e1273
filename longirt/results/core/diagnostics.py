"""Whether a fit's numbers can be trusted, as data and as plain sentences."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from longirt.engines.optimize.levels import LOGLIK_TOLERANCE
from longirt.engines.optimize.tilt import GENERAL_TOLERANCE
from longirt.engines.sample.convergence import MAX_RHAT, MIN_ESS
from longirt.formula.separation import separating_terms
from longirt.integration.posterior.likelihood import needs_general_route
from longirt.results.core.entries import entries
from longirt.results.core.fitted import Fitted, once_per_fit
from longirt.wording import joined

_BOUNDARY = 0.02  # an SD under this share of all random variation's counts as zero
_PRIOR_DECIDES = 0.35  # the posterior SD as a share of the prior's


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics(Mapping[str, Any]):
    """Fields can be read as attributes or as keys. Those that belong to another method are None."""

    converged: bool
    problems: tuple[str, ...]  # what the user must know before using the numbers; each is also a warning
    notes: tuple[str, ...]  # what was inferred or fixed, and boundaries: no failure
    boundary: tuple[str, ...]  # variances at zero and correlations at 1 or -1
    rhat: float | None  # the worst over the structural parameters, as are the next two
    ess_bulk: float | None
    ess_tail: float | None
    divergences: int | None
    by_parameter: pd.DataFrame | None  # R-hat and ESS of each
    integration_error: float | None  # of the log-likelihood: the last refinement's change, or 3 Monte Carlo SEs
    no_finite_estimate: tuple[str, ...]
    prior_decides: tuple[str, ...]
    understated: tuple[str, ...]  # coefficients whose person-robust error is clearly larger than the model's
    unused_categories: tuple[str, ...]
    left_out: pd.DataFrame  # rows that did not enter the likelihood: position in the input, and reason
    missing_cells: int  # skipped items in the rows that did

    def __getitem__(self, name: str) -> Any:
        if name not in list(self):
            raise KeyError(name)
        return getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))

    def __len__(self) -> int:
        return len(fields(self))

    def __repr__(self) -> str:
        shown = {
            name: f"{len(v)} rows" if isinstance(v, pd.DataFrame) else v for name, v in self.items() if v is not None
        }
        return "\n".join(f"{name}: {value}" for name, value in shown.items())


@once_per_fit
def diagnose(fit: Fitted) -> Diagnostics:
    table = entries(fit)
    estimate = fit.estimate
    sampled = fit.method == "nuts"
    unbounded = () if sampled else tuple(table.index[table["unbounded"].eq(1)])
    judged = table["name"].isin(["coef", "item_coef"]) & sampled
    parts = {f"{name}, ": part for name, part in fit.subscales.items()} or {"": fit}
    separating = [
        label + term
        for label, part in parts.items()
        if sampled and fit.stored_design
        for term in separating_terms(part.design)
    ]
    wide = (table["se"] > _PRIOR_DECIDES * table["prior_sd"]) | table.index.isin([f"coef[{t}]" for t in separating])
    by_prior = tuple(table.index[judged & wide & (table["prior_sd"] > 0)])
    understated = table[table["understated"]]
    boundary = (_joint_boundaries if fit.subscales else _boundaries)(fit)
    unused = tuple(category for part in parts.values() for category in _unused_categories(part))
    mixing = table[["rhat", "ess_bulk", "ess_tail"]].dropna() if sampled else None
    divergences = int(estimate.statistics["diverging"].sum()) if sampled else None

    problems = _sampling_problems(mixing, divergences) if mixing is not None else _maximum_problems(fit, unbounded)
    if len(understated):
        problems.append(_understated(fit, understated))
    if by_prior and not fit.options.replaced_priors:
        problems.append(
            f"The prior decides {joined(by_prior, 6)}: the data set no bound, as when a covariate separates the "
            "answers."
        )
    notes = list(fit.notes)
    if boundary:
        notes.append(f"The best fit is on a boundary, which is no failure: {'; '.join(boundary)}.")
    if unused:
        treatment = "Each keeps its place" if sampled else "Each keeps its place and has probability zero"
        notes.append(f"Nobody chose {joined(unused, 6)}. {treatment}.")
    left_out = pd.DataFrame({"row": [], "reason": []}) if fit.stored_design is None else fit.design.left_out
    return Diagnostics(
        converged=estimate.converged and not unbounded and not _is_inaccurate(fit),
        problems=tuple(problems),
        notes=tuple(notes),
        boundary=boundary,
        rhat=None if mixing is None else float(mixing["rhat"].max()),
        ess_bulk=None if mixing is None else float(mixing["ess_bulk"].min()),
        ess_tail=None if mixing is None else float(mixing["ess_tail"].min()),
        divergences=divergences,
        by_parameter=mixing,
        integration_error=estimate.integration_error,
        no_finite_estimate=unbounded,
        prior_decides=by_prior,
        understated=tuple(understated.index),
        unused_categories=unused,
        left_out=left_out,
        missing_cells=fit.sizes.rows * len(estimate.point.item) - fit.sizes.responses,
    )


def _sampling_problems(mixing: pd.DataFrame, divergences: int | None) -> list[str]:
    problems = []
    ess = mixing[["ess_bulk", "ess_tail"]].min(axis=1)
    if not (mixing["rhat"].max() < MAX_RHAT and ess.min() > MIN_ESS):
        problems.append(
            f"NOT CONVERGED: R-hat reaches {mixing['rhat'].max():.3f} ({mixing['rhat'].idxmax()}) and the effective "
            f"sample size falls to {ess.min():.0f} ({ess.idxmin()}); they should be under {MAX_RHAT} and over "
            f"{MIN_ESS}. Ask for more draws=, or simplify the model."
        )
    if divergences:
        problems.append(
            f"NOT CONVERGED: {divergences} transitions diverged, even with short steps, so part of the posterior may "
            "be missing. Simplify the random terms, or give tighter priors."
        )
    return problems


def _maximum_problems(fit: Fitted, unbounded: tuple[str, ...]) -> list[str]:
    problems = []
    error = fit.estimate.integration_error or 0.0
    if unbounded:
        problems.append(
            f"NOT CONVERGED: no finite estimate exists for {joined(unbounded, 6)}. The likelihood keeps rising or "
            "stays level as they grow (separation). Use method='nuts', or merge the levels or categories concerned."
        )
    elif not fit.estimate.converged:
        problems.append(
            "NOT CONVERGED: the search stopped short of a maximum. Use method='nuts', or simplify the model."
        )
    if _is_inaccurate(fit):
        problems.append(
            f"NOT CONVERGED: the finest integration rule leaves an error of up to {error:.2g} in the log-likelihood. "
            "Use method='nuts', which needs no integration."
        )
    return problems


def _is_inaccurate(fit: Fitted) -> bool:
    is_general = fit.estimate.is_of_several or needs_general_route(fit.structure, len(fit.recipe.person_names))
    return (fit.estimate.integration_error or 0.0) > (GENERAL_TOLERANCE if is_general else LOGLIK_TOLERANCE)


def _understated(fit: Fitted, rows: pd.DataFrame) -> str:
    recipe = fit.recipe
    terms = list(dict.fromkeys(key[-1] for key in rows["key"]))
    text = (
        f"The model's standard errors look too small for {joined(terms, 6)}: clustered by person they are up to "
        f"{rows['robust_ratio'].max():.1f} times as large. Report the robust intervals in summary()"
    )
    if fit.stored_design is None or recipe.person is None or fit.subscales:
        return f"{text}."
    data = fit.design.rows
    varies = pd.DataFrame(data.fixed, columns=list(recipe.fixed_names)).groupby(data.person).std().max() > 0
    frame = fit.design.frame.iloc[fit.design.position]
    within = [name for name in recipe.variables if frame[name].groupby(data.person).nunique().max() > 1]
    factors = [factor for term in terms if varies[term] for factor in term.split(":")]
    slopes = [factor.split("[")[0] for factor in factors if any(name in factor for name in within)]
    present = [name.split("[")[0] for name in recipe.person_names if name != "Intercept"]
    if missing := [slope for slope in slopes if slope not in present]:
        effects = " + ".join(dict.fromkeys(present + missing))
        return f"{text}, or add the slope that the data have: (1 + {effects} | {recipe.person})."
    return f"{text}." if recipe.person_names else f"{text}, or add (1 | {recipe.person})."


def _boundaries(fit: Fitted) -> tuple[str, ...]:
    """At the maximum or mode. Designs are whitened, so each effect's SD is comparable with the total."""
    point = fit.estimate.point
    recipe = fit.recipe
    specification = fit.specification
    residual = point.item[0, 0] if specification.has_residual else 0.0
    small = _BOUNDARY * np.linalg.norm(
        [*point.person_factor.ravel(), *point.group_factor.ravel(), point.visit_sd, *point.period_sd, residual]
    )
    terms = [(recipe.person, point.person_factor, recipe.person_blocks, dict(enumerate(recipe.person_names)))]
    terms += [(g.name, point.group_factor, g.blocks, dict(zip(g.columns, g.names, strict=True))) for g in recipe.groups]
    found = []
    for label, factor, blocks, names in terms:
        for block in map(list, blocks):
            if np.linalg.svd(factor[block], compute_uv=False)[-1] <= small:
                zero = [names[effect] for effect in block if np.linalg.norm(factor[effect]) <= small]
                together = f"{' and '.join(names[effect] for effect in block)} by {label} are perfectly correlated"
                found.append(f"the variance of {' and '.join(zero)} by {label} is zero" if zero else together)
    if specification.structure.has_visit_term and abs(point.visit_sd) <= small:
        found.append("the visit-to-visit variance is zero")
    found += [
        f"the variance by {':'.join(key)} is zero"
        for key, sd in zip(recipe.periods, point.period_sd, strict=True)
        if abs(sd) <= small
    ]
    if specification.has_residual and abs(residual) <= small:
        found.append("the residual variance is zero")
    return tuple(found)


def _joint_boundaries(fit: Fitted) -> tuple[str, ...]:
    if found := tuple(f"in {name}, {text}" for name, part in fit.subscales.items() for text in _boundaries(part)):
        return found
    point = fit.estimate.point
    factors = {
        "persons' effects": point.person_factor,
        "visit terms": point.visit_sd,
        "sites' effects": point.group_factor,
    }
    return tuple(
        f"some combination of the traits' {name} has no variance"
        for name, factor in factors.items()
        if factor.any() and np.linalg.svd(factor / np.linalg.norm(factor, axis=1, keepdims=True))[1][-1] <= _BOUNDARY
    )


def _unused_categories(fit: Fitted) -> tuple[str, ...]:
    if not fit.recipe.has_items or fit.stored_design is None or fit.options.anchors is not None:
        return ()
    coding = fit.outcome.item_coding()
    return tuple(
        f"{label} on {item}"
        for item, labels, codes in zip(coding.items, coding.labels, fit.design.rows.codes.T, strict=True)
        for label, count in zip(labels, np.bincount(codes + 1, minlength=len(labels) + 1)[1:], strict=False)
        if not count
    )
