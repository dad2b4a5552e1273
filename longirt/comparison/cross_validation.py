"""Cross-validation over persons of each visit's total: the one scale on which items and scores can be compared."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from longirt.comparison.by_person import person_batches, standard_error
from longirt.comparison.forecast import forecast_totals, observed_totals, scale_range
from longirt.comparison.same_data import SAME_ROWS, Fits, against_first, require_same_persons, require_same_score
from longirt.errors import LongirtError
from longirt.formula.checks import check_fixed, check_item_effects
from longirt.model.build import build_model
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import enrolled, visit_order
from longirt.results.core.refit import fit_model

_MOST_CELLS = 20_000  # responses forecast at once
_REFIT_CHAINS = 2
_REFIT_DRAWS = 100  # the forecast mixes over only a few of them
# Half of so many persons give estimates as good as any, and the noise of each visit's few draws averages out.
_MANY_PERSONS = 5000
_FOLDS = {"few": 5, "many": 2}
_FORECAST_DRAWS = {"few": 400, "many": 80}


def cross_validation_table(fits: Fits, n_folds: int | None, seed: int | None) -> pd.DataFrame:
    """Best first, by CRPS."""
    _require_same_totals(fits)
    timed = max(fits.values(), key=lambda fit: fit.recipe.time is not None)  # a model need not have a time term
    person = pd.factorize(timed.design.rows.person)[0]
    order = _visit_order(timed)
    size = "many" if timed.sizes.persons >= _MANY_PERSONS else "few"
    n_folds = n_folds or _FOLDS[size]
    totals = _targets(fits, person, order)
    is_target = np.isfinite(totals)
    if (n_persons := len(np.unique(person[is_target]))) < n_folds:
        raise LongirtError(
            f"Items and scores are compared by predicting a complete visit from the person's earlier ones, and only "
            f"{n_persons} persons have such a visit. It takes at least folds={n_folds}."
        )
    split, *streams = np.random.default_rng(seed).spawn(1 + len(fits))
    fold = (split.permutation(person.max() + 1) % n_folds)[person]
    ends = next((ends for fit in fits.values() if (ends := scale_range(fit))), (np.nan, np.nan))
    found = {
        name: _held_out(fit, fold, order, totals, ends, _FORECAST_DRAWS[size], rng)
        for (name, fit), rng in zip(fits.items(), streams, strict=True)
    }
    names = sorted(found, key=lambda name: found[name]["crps"].mean())
    return pd.DataFrame([_row(found[name], found[names[0]], person[is_target]) for name in names], names)


def _row(visits: pd.DataFrame, best: pd.DataFrame, person: np.ndarray) -> dict[str, float | str]:
    mean = visits.mean()
    apart = (visits["crps"] - best["crps"]).to_numpy()
    by_person = np.bincount(pd.factorize(person)[0], apart - apart.mean())
    return {
        "rmse": np.sqrt(max(mean["squared_error"], 0.0)),
        "crps": mean["crps"],
        "crps_diff": apart.mean(),
        "se_diff": standard_error(by_person) / len(visits),
        **mean[["coverage", "width", "out_of_range"]],
        "visits": len(visits),
        "warning": "Some refits did not converge, which may understate how well it predicts." * bool(mean["failed"]),
    }


def _require_same_totals(fits: Fits) -> None:
    for names, first, other in against_first(fits):
        require_same_score(names, first, other)
        ours = observed_totals(first)
        theirs = observed_totals(other)
        if len(ours) != len(theirs):
            raise LongirtError(f"{names} were fitted to different rows, {len(ours):,} and {len(theirs):,}. {SAME_ROWS}")
        if (abs(ours - theirs) > 1e-6 * np.nanmax(abs(ours), initial=1.0)).any():
            raise LongirtError(
                f"{names} do not have the same totals. Use the same items, score= and reverse= in both. {SAME_ROWS}"
            )
        require_same_persons(names, first.design.rows.person, other.design.rows.person)


def _visit_order(fit: Fitted) -> np.ndarray:
    if fit.sizes.persons == fit.sizes.rows:
        return np.zeros(len(fit.design.rows))
    return visit_order(fit, enrolled(fit))


def _targets(fits: Fits, person: np.ndarray, order: np.ndarray) -> np.ndarray:
    """[row]: the total of each complete visit that follows a visit which every fit can use, and otherwise NaN."""
    totals = np.array([observed_totals(fit) for fit in fits.values()])
    usable = np.all([fit.design.answered for fit in fits.values()], axis=0)
    earliest = pd.Series(np.where(usable, order, np.inf)).groupby(person).transform("min")
    return np.where(np.isfinite(totals).all(0) & (order > earliest), totals[0], np.nan)


def _held_out(
    fit: Fitted,
    fold: np.ndarray,
    order: np.ndarray,
    totals: np.ndarray,
    ends: tuple[float, float],
    n_draws: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """The measures for each target, in the order of the rows."""
    parts = []
    for refit, rows in _refits(fit, fold, rng):
        data = refit.specification.data(fit.design.rows.take(rows))
        for block in person_batches(data, _MOST_CELLS):
            is_target = np.isfinite(totals[rows[block]])
            forecast = forecast_totals(refit, data.take(block), order[rows[block]], n_draws, rng)[is_target]
            targets = rows[block][is_target]
            failed = not refit.estimate.converged and fit.method != "nuts"  # short chains never pass the full check
            parts.append(pd.DataFrame(measures(forecast, totals[targets], ends), targets).assign(failed=failed))
    return pd.concat(parts).sort_index()


def _refits(fit: Fitted, fold: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[Fitted, np.ndarray]]:
    """A fit without each fold's persons, and their rows."""
    for number in np.unique(fold):
        design = replace(fit.design, answered=fit.design.answered & (fold != number))
        try:
            check_fixed(design.recipe, design.used, design.constraints)
            check_item_effects(design.recipe, design.used)
            model = build_model(design, fit.options, bayesian=fit.method == "nuts")
        except LongirtError as error:
            raise LongirtError(
                f"Without one fold's persons the model cannot be fitted; more folds= may help. {error}"
            ) from error
        seed = int(rng.integers(2**62))
        yield (
            fit_model(model, fit.method, seed=seed, chains=_REFIT_CHAINS, draws=_REFIT_DRAWS),
            np.flatnonzero(fold == number),
        )


def measures(forecast: np.ndarray, observed: np.ndarray, ends: tuple[float, float]) -> dict[str, np.ndarray]:
    """How well draws [visit, draw] predict each visit's total. The errors are those of infinitely many, on average."""
    forecast = np.sort(forecast)
    n_draws = forecast.shape[1]
    half_mean_gap = forecast @ (2 * np.arange(n_draws) - n_draws + 1) / (n_draws * (n_draws - 1))
    rank = round(0.025 * (n_draws + 1))  # a new value falls below the rank-th draw with the chance rank / (n + 1)
    lower = forecast[:, rank - 1]
    upper = forecast[:, -rank]
    rounding = 1e-9 * abs(observed).max(initial=1.0)  # a mean score is summed in more than one order
    outside = (forecast < ends[0] - rounding) | (forecast > ends[1] + rounding)
    return {
        "squared_error": (forecast.mean(1) - observed) ** 2 - forecast.var(1, ddof=1) / n_draws,
        "crps": abs(forecast - observed[:, None]).mean(1) - half_mean_gap,
        "coverage": (lower - rounding <= observed) & (observed <= upper + rounding),
        "width": upper - lower,
        "out_of_range": np.where(np.isnan(ends[0]), np.nan, outside.mean(1)),
    }
