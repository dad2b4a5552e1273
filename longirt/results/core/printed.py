"""A fit as text."""

from contextlib import suppress

import numpy as np
import pandas as pd

from longirt.model.named import MODELS
from longirt.model.specification import POINTS
from longirt.results.core.diagnostics import diagnose
from longirt.results.core.entries import entries, entries_at
from longirt.results.core.fitted import Fitted
from longirt.results.core.heterogeneity import findings
from longirt.results.core.uncertainty import CONFIDENCE
from longirt.results.population.headline import headline
from longirt.wording import wrapped

_METHODS = {"nuts": "Bayesian (NUTS)", "ml": "Maximum likelihood", "reml": "Restricted maximum likelihood"}
_VARIATION = {
    "person_sd": "SD between persons",
    "person_corr": "Correlation between persons' effects",
    "group_sd": "SD",
    "group_corr": "Correlation",
    "visit_sd": "SD from visit to visit",
    "visit_corr": "Correlation from visit to visit",
    "period_sd": "SD",
    "serial_corr": "Serial correlation over one unit of time",
    "serial_half_life": "Time for it to halve",
    "visit_scale_coef": "Effect on ln visit SD",
    "visit_scale_sd": "SD between persons of ln visit SD",
    "visit_scale_corr": "Its correlation with their effect",
    "testlet_sd": "SD in logits of the testlet",
    "change_sd": "SD of change from the first visit to the last",
    "trait_sd": "SD of the trait",
    "residual_sd": "Residual SD",
    "scale_spread": "SD between persons of ln scale",
    "scale_coef": "Effect on ln epsilon",
}
_ITEM_PARAMETERS = {
    "discrimination": "discrimination",
    "guessing": "guessing",
    "item_intercept": "intercept",
    "dispersion": "dispersion",
    "habit_sd": "SD of persons' habits",
    "item_coef": "effects",
    "threshold": "thresholds",
    "option_slope": "options' slopes",
}
_MAX_PRINTED_ITEMS = 60
_MOST_DECIMALS = 10


def printed(fit: Fitted) -> str:
    table = entries(fit)
    diagnostics = diagnose(fit)
    parts = {f"{name}: ": part for name, part in fit.subscales.items()} or {"": fit}
    sections = [
        heading(fit),
        [wrapped(f"WARNING: {problem}") for problem in diagnostics.problems],
        _answer(fit),
        *([caption, *_rows(rows)] for caption, rows in main_estimates(fit).items()),
        [wrapped(f"{label}{finding}") for label, part in parts.items() for finding in findings(part)],
        _items(fit, table),
        [wrapped(note) for note in diagnostics.notes],
        ["Priors", *(f"  {site}: {prior}" for site, prior in fit.priors.items())] if fit.priors else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def heading(fit: Fitted) -> list[str]:
    recipe = fit.recipe
    sizes = fit.sizes
    estimate = fit.estimate
    diagnostics = diagnose(fit)
    size = f"{sizes.persons:,} persons, {sizes.rows:,} visits"
    if recipe.has_items:
        size += f", {sizes.responses:,} responses to {len(recipe.items)} item{'s' * (len(recipe.items) > 1)}"
    roles = [f"{role} = {getattr(recipe, role)}" for role in ("person", "time", "arm") if getattr(recipe, role)]
    if diagnostics.rhat is None:
        state = f"log-likelihood {fit.loglik:,.2f}"
        state += f", weighted by {recipe.weights}" if recipe.weights else f", AIC {fit.aic:,.1f}, BIC {fit.bic:,.1f}"
        state += f", errors clustered by {recipe.cluster or 'person'}" * estimate.robust
    else:
        state = (
            f"{estimate.n_chains} x {fit.n_draws // estimate.n_chains:,} draws, R-hat {diagnostics.rhat:.3f}, ESS "
            f"{diagnostics.ess_bulk:,.0f} bulk and {diagnostics.ess_tail:,.0f} tail, "
            f"{diagnostics.divergences} divergences"
        )
    lines = [MODELS[fit.specification.name].title, recipe.formula, size + (f" ({', '.join(roles)})" if roles else "")]
    lines += recipe.study.lines()
    lines += [
        f"{count:,} rows left out: {reason}" for reason, count in diagnostics.left_out["reason"].value_counts().items()
    ]
    return [*lines, f"{_METHODS[fit.method]}: {'converged' if diagnostics.converged else 'NOT CONVERGED'}; {state}"]


def _answer(fit: Fitted) -> list[str]:
    found = headline(fit)
    return [] if found is None else [found.caption, *_rows(found.table)]


def _rows(table: pd.DataFrame) -> list[str]:
    cells = pd.DataFrame(map(_cells, table.to_dict("records")), [f"  {label}" for label in table.index])
    if "understated" not in table or not table["understated"].any():
        cells = cells.drop(columns="robust 95% interval", errors="ignore")
    return cells.to_string(col_space=10).splitlines()


def _cells(row: dict) -> dict[str, str]:
    """A row's numbers, to the precision that its standard error gives them."""
    se = row["se"]
    is_fixed = se <= 1e-12 * abs(row["estimate"]) or max(se, abs(row["estimate"])) < 1e-14
    decimals = max(3, 1 - int(np.floor(np.log10(se)))) if np.isfinite(se) and not is_fixed else 3

    def number(value: float) -> str:
        if decimals > _MOST_DECIMALS or abs(value) >= 1e9:
            return f"{value:.2e}"
        return f"{round(value, decimals) + 0.0:.{decimals}f}" if np.isfinite(value) else ""

    def span(lower: float, upper: float, otherwise: str) -> str:
        return (
            f"{number(lower)} to {number(upper)}" if np.isfinite([lower, upper]).all() and not is_fixed else otherwise
        )

    cells = {"estimate": number(row["estimate"]), "se": number(se) if np.isfinite(se) and not is_fixed else ""}
    cells["95% interval"] = span(row["lower"], row["upper"], "fixed" if is_fixed else "not bounded")
    if "robust_lower" in row:
        cells["robust 95% interval"] = span(row["robust_lower"], row["robust_upper"], "")
    if "p" in row:
        cells["p"] = "" if np.isnan(row["p"]) else f"{row['p']:.3f}" if row["p"] >= 0.001 else "< 0.001"
    return cells


def main_estimates(fit: Fitted, confidence: float = CONFIDENCE) -> dict[str, pd.DataFrame]:
    """The effects and the variances among `entries`, by caption, and indexed by their names for a reader."""
    table = entries_at(fit, confidence)
    unit = fit.specification.trait_unit
    effects = table[table["name"] == "coef"]
    sloped = table[table["name"] == "discrimination_coef"]
    spread = table[table["name"].isin(_VARIATION) & (table.index != "scale_coef[Intercept]") & (table["se"] > 0)]
    sources = [": ".join([_VARIATION[name], *key]) for name, key in zip(spread["name"], spread["key"], strict=True)]
    title = f"Effects, in {unit}" + ", averaged over items" * fit.structure.effects_on_offset
    title += " (not points: contrast() gives those)" * (unit != POINTS)
    parts = {
        title: effects.set_axis(pd.Index(list(map(": ".join, effects["key"])), name="term")),
        "Effects on discriminations": sloped.set_axis(pd.Index(map(": ".join, sloped["key"]), name="term")),
        "Variation that the effects do not explain": spread.set_axis(pd.Index(sources, name="source")),
    }
    return {caption: rows for caption, rows in parts.items() if len(rows)}


def _items(fit: Fitted, table: pd.DataFrame) -> list[str]:
    names = [name for name in _ITEM_PARAMETERS if name in fit.posterior]
    if not names:
        return []
    # The first item may lack some of the columns, so their order is the posterior's.
    columns = [label for name in names for label in item_columns(fit, name)]
    cells: dict[str, dict[str, float]] = {label: {} for label in columns}
    for name, (item, *rest), value in table.loc[table["name"].isin(names), ["name", "key", "estimate"]].values:
        cells.setdefault(rest[0] if rest else name, {})[item] = value
    wide = (
        pd.DataFrame(cells)
        .dropna(axis=1, how="all")
        .reindex(list(fit.recipe.items))
        .rename(index=lambda item: f"  {item}")
    )
    text = wide.to_string(
        float_format=lambda value: f"{round(value, 2) + 0.0:.2f}",
        na_rep="",
        max_rows=_MAX_PRINTED_ITEMS,
        max_cols=12,
        line_width=110,
    )
    return [
        f"Items: {', '.join(_ITEM_PARAMETERS[name] for name in names)} (summary() has their intervals)",
        *text.splitlines(),
    ]


def item_columns(fit: Fitted, name: str) -> list[str]:
    axis = fit.posterior[name].dims[-1]
    labels = [name] if axis == "item" else fit.posterior[axis].values.tolist()
    with suppress(ValueError):  # items with different ranges of points
        return sorted(labels, key=lambda label: [float(end) for end in str(label).split("|")])
    return labels
