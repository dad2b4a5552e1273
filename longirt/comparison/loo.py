"""PSIS-LOO and WAIC for posteriors. Persons are taken in blocks, so memory does not grow with their number."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax, logsumexp

from longirt.comparison.by_person import person_batches, standard_error
from longirt.comparison.same_data import Fits, against_first, require_same_persons
from longirt.errors import LongirtError
from longirt.integration.posterior.pointwise import Pointwise, of_persons, of_responses
from longirt.model.predictor import Data
from longirt.model.specification import by_person, distinct_persons
from longirt.results.core.fitted import Fitted
from longirt.wording import counted

_MOST_VALUES = 2_000_000  # draws times units held at once
_MAX_PARETO_K = 0.7
# Log weights whose largest is this close to their 95th percentile are left as they are. Most single responses have
# such even weights, and fitting a tail to each of them would take long and raise false alarms.
_NO_TAIL = {"person": 1e-9, "response": 0.5}


class _Estimates(NamedTuple):
    """Each is [person]: a sum over the person's units, or for k their largest."""

    elpd_loo: np.ndarray
    elpd_waic: np.ndarray
    p_loo: np.ndarray
    loglik: np.ndarray
    high_k: np.ndarray
    pareto_k: np.ndarray


def loo_table(fits: Fits, unit: str, n_draws: int) -> pd.DataFrame:
    """Best first. Standard errors treat persons as the independent units, also for single responses."""
    for names, first, other in against_first(fits):
        require_same_persons(names, first.design.used.person, other.design.used.person)
    found = {name: loo_by_person(fit, unit, n_draws) for name, fit in fits.items()}
    order = sorted(found, key=lambda name: -found[name]["elpd_loo"].sum())
    rows = [_row(found[name], found[order[0]]) | {"warning": _doubts(found[name], unit)} for name in order]
    return pd.DataFrame(rows, order)


def _doubts(persons: pd.DataFrame, unit: str) -> str:
    if not (n_high := int(persons["high_k"].sum())):
        return ""
    return (
        f"Pareto k is too high for {counted(n_high, unit)}, so LOO and WAIC may flatter this fit. Check a close result "
        "with by='total'."
    )


def _row(persons: pd.DataFrame, best: pd.DataFrame) -> dict[str, float | str]:
    total = persons.sum()
    apart = pd.DataFrame(persons.to_numpy() - best.to_numpy(), columns=persons.columns)
    return {
        "elpd_loo": total["elpd_loo"],
        "se": standard_error(persons["elpd_loo"].to_numpy()),
        "elpd_diff": apart["elpd_loo"].sum(),
        "se_diff": standard_error(apart["elpd_loo"].to_numpy()),
        "p_loo": total["p_loo"],
        "minus_2ll": -2 * total["loglik"],
        "loo": -2 * total["elpd_loo"],
        "waic": -2 * total["elpd_waic"],
        "waic_diff": 0.0 - 2 * apart["elpd_waic"].sum(),
        "waic_se_diff": 2 * standard_error(apart["elpd_waic"].to_numpy()),
        "max_pareto_k": persons["pareto_k"].max(),
        "high_k": int(total["high_k"]),
    }


def loo_by_person(fit: Fitted, unit: str = "person", n_draws: int = 400) -> pd.DataFrame:
    """Each person's share of LOO and WAIC, and their Pareto k, indexed by id in the order of the table."""
    if unit == "response" and not fit.recipe.has_items:
        raise LongirtError("by='response' is for item models. Compare score models by='person' or by='total'.")
    rows = fit.design.used
    person, numbers = pd.factorize(rows.person)
    data, _, copy_of = distinct_persons(by_person(fit.specification.data(rows)._replace(person=person))[0])
    draws = fit.some_draws(n_draws)
    table = _in_blocks(fit, data, draws, unit)
    doubtful = table["high_k"].to_numpy() > 0
    if unit == "person" and doubtful.any() and len(draws) < fit.n_draws:
        table[doubtful] = _in_blocks(fit, data.take(doubtful[data.person]), np.arange(fit.n_draws), unit).to_numpy()
    return (table if copy_of is None else table.iloc[copy_of]).set_axis(fit.design.person_ids[numbers])


def _in_blocks(fit: Fitted, data: Data, draws: np.ndarray, unit: str) -> pd.DataFrame:
    cells_per_unit = data.response.size / len(np.unique(data.person)) if unit == "person" else 1
    blocks = person_batches(data, int(_MOST_VALUES / len(draws) * cells_per_unit) + 1)
    pointwise = of_persons if unit == "person" else of_responses
    model = fit.structure, fit.estimate.point, fit.estimate.draws.take(draws)
    parts = [_estimates(pointwise(*model, by_person(data.take(rows))[0]), _NO_TAIL[unit]) for rows in blocks]
    return pd.DataFrame(np.hstack(parts).T, columns=_Estimates._fields)


def _estimates(units: Pointwise, no_tail: float) -> _Estimates:
    n_draws = len(units.held_out)
    log_weight, pareto_k = _smoothed(units.held_out, no_tail)
    elpd = logsumexp(units.held_out + log_weight, axis=0)
    within = logsumexp(units.log_mean, axis=0) - np.log(n_draws)
    p_waic = units.mean_log.var(0, ddof=1) + units.variance_log.mean(0)
    too_high = pareto_k > min(1 - 1 / np.log10(n_draws), _MAX_PARETO_K)  # Vehtari et al. 2024
    summed = (elpd, within - p_waic, within - elpd, units.mean_log.mean(0), too_high)
    largest = np.maximum.reduceat(pareto_k, np.flatnonzero(np.diff(units.person, prepend=-1)))
    return _Estimates._make([*(np.bincount(units.person, values) for values in summed), largest])


def _smoothed(loglik: np.ndarray, no_tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Normalised log weights [draw, unit] that take a unit out of the posterior, and their Pareto k."""
    from arviz_stats.base import array_stats

    has_tail = np.quantile(loglik, 0.05, axis=0) - loglik.min(0) > no_tail
    log_weight = log_softmax(-loglik, axis=0)
    pareto_k = np.zeros(len(has_tail))
    if has_tail.any():
        with np.errstate(all="ignore"):  # one draw can outweigh all others by more than a float holds
            smoothed, pareto_k[has_tail] = array_stats.psislw(loglik[:, has_tail].T, axis=-1)  # it negates its input
        log_weight[:, has_tail] = smoothed.T
    return log_weight, np.nan_to_num(pareto_k, nan=np.inf)
