"""Observed category shares and totals beside those of visits simulated from the person's earlier responses."""

from operator import itemgetter

import jax
import numpy as np
import pandas as pd

from longirt.checks.tally import Clusters, Tally, no_rows, ratio, sum_by, verdict
from longirt.data.scores import origins_and_unit
from longirt.integration.prior.generate import responses_at
from longirt.model.parameters import Parameters
from longirt.model.predictor import Predictor
from longirt.results.core.fitted import Fitted
from longirt.results.core.occasions import Occasions

MEAN = "(mean)"  # stands for the categories of a continuous or count item
BAND = ["observed", "expected", "lower", "upper"]
_CHUNK = 2**21  # responses simulated at once


def n_replicates(fit: Fitted) -> int:
    """One less than a multiple of 40, so that a 95% band ends on ranks. Large samples have narrow bands anyway."""
    return 40 * int(np.clip(150_000 // fit.sizes.responses, 1, 5)) - 1


def replicate(
    fit: Fitted, parameters: Parameters, seen: Occasions, at: Predictor, weight: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Category counts [cell, item, category, replicate] and totals [row, replicate]. Replicate 0 is the data.

    `at` is [row, replicate], and `weight` [row]. An item that a person skipped is skipped in every replicate.
    """
    n_rows, n_draws = at.trait.shape
    n_items = seen.data.response.shape[1]
    structure = fit.structure
    cell = seen.cell
    n_categories = structure.family.n_categories(parameters.item.shape[1] - seen.data.item_design.shape[1])
    counts = np.zeros((len(seen.cells()), n_items, n_categories, 1 + n_draws))
    as_numbers = np.zeros_like(counts)
    totals = np.full((n_rows, 1 + n_draws), np.nan)
    for rows in np.array_split(np.arange(n_rows), min(n_rows * n_draws * n_items // _CHUNK + 1, n_rows)):
        data = seen.data.take(rows)
        repeated = data._replace(person=rows.repeat(n_draws), item_design=data.item_design.repeat(n_draws, axis=0))
        flat = jax.tree.map(itemgetter(rows), at).flat()
        drawn = responses_at(structure, parameters, repeated, flat, rng).reshape(len(rows), n_draws, n_items)
        responses = np.concatenate([data.response[:, None], drawn], axis=1, dtype=data.response.dtype)
        observed = np.broadcast_to(data.observed[:, None], responses.shape)
        if fit.outcome.has_totals:
            found = fit.outcome.totals(responses.reshape(-1, n_items), observed.reshape(-1, n_items))
            totals[rows] = found.reshape(len(rows), -1)
        for category in range(n_categories):
            chosen = ((responses == category) & observed) * weight[rows, None, None]
            counts[:, :, category] += sum_by(cell[rows], len(counts), chosen).mT
        if fit.outcome.has_numbers:  # the second place gets the sum, and all places together the number of answers
            is_number = fit.outcome.item_coding().is_number
            given, summed = (
                sum_by(cell[rows], len(counts), part * weight[rows, None, None]).mT
                for part in (observed, responses * observed)
            )
            as_numbers[:, is_number, :2] += np.stack([given - summed, summed], axis=2)[:, is_number]
    if fit.outcome.has_numbers:
        counts[:, is_number] = as_numbers[:, is_number]
    return counts, totals


def category_table(fit: Fitted, seen: Occasions, counts: np.ndarray) -> pd.DataFrame:
    if not fit.recipe.has_items:
        return pd.DataFrame(columns=["visit", "arm", "item", "category", "n", *BAND])
    coding = fit.outcome.item_coding()
    answers = [
        (item, label) for item, labels in zip(coding.items, coding.labels, strict=True) for label in labels or [MEAN]
    ]
    shown = coding.exists | np.outer(coding.is_number, np.arange(counts.shape[2]) == 1)
    n = np.broadcast_to(counts.sum(2, keepdims=True), counts.shape)[:, shown]
    table = seen.cells().merge(pd.DataFrame(answers, columns=["item", "category"]), how="cross")
    n_answers = sum_by(seen.cell, len(counts), seen.data.observed)[:, np.nonzero(shown)[0]]
    table = table.assign(n=n_answers.ravel().astype(int), **_band(ratio(counts[:, shown], n)))
    return table[table["n"] > 0].reset_index(drop=True)


def total_table(fit: Fitted, seen: Occasions, totals: np.ndarray, clusters: Clusters) -> pd.DataFrame:
    rows = np.flatnonzero(np.isfinite(totals[:, 0]))
    if not len(rows):
        return no_rows("visit", "arm", "statistic", "n", *BAND)
    totals = totals[rows]
    cell = seen.cell[rows]
    n_cells = len(seen.cells())
    n = np.bincount(cell, minlength=n_cells)[:, None]
    weight = clusters.weight[rows, None]
    weight = weight * ratio(n, sum_by(cell, n_cells, weight))[cell]  # 1 on average in each cell
    means = ratio(sum_by(cell, n_cells, weight * totals), n)
    terms = {"mean": totals, "sd": (totals - means[cell]) ** 2}
    if (floor := _floor(fit)) is not None:
        terms["floor"] = 1.0 * (totals < floor)
    found = {name: ratio(sum_by(cell, n_cells, weight * values), n - (name == "sd")) for name, values in terms.items()}
    found["sd"] = np.sqrt(found["sd"])

    errors, variances = (np.stack(part, axis=1) for part in zip(*map(forecast_errors, terms.values()), strict=True))
    tallies = [Tally(clusters) for _ in range(n_cells)]
    for number, tally in enumerate(tallies):
        tally.add(rows[cell == number], errors[cell == number], variances[cell == number])
    table = seen.cells().assign(n=n).merge(pd.DataFrame({"statistic": list(terms)}), how="cross")
    p = np.concatenate([tally.p_values(sides=2) for tally in tallies])
    table = table.assign(**_band(np.stack(list(found.values()), axis=1)), **verdict(p))
    return table.dropna(subset="observed").reset_index(drop=True)


def forecast_errors(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[row]: the data less the mean of the other replicates, and the variance of that."""
    simulated = values[:, 1:]
    return values[:, 0] - simulated.mean(1), simulated.var(1, ddof=1) * (1 + 1 / simulated.shape[1])


def _band(values: np.ndarray) -> dict[str, np.ndarray]:
    values = values.reshape(-1, values.shape[-1])
    lower, upper = np.quantile(values[:, 1:], [0.025, 0.975], axis=1, method="weibull")
    return dict(zip(BAND, (values[:, 0], values[:, 1:].mean(1), lower, upper), strict=True))


def _floor(fit: Fitted) -> float | None:
    """Totals below this round to the scale's lowest. A score that was given as one column has no known scale."""
    if (coding := fit.recipe.coding) is None or coding.points is None or coding.types:
        return None
    step = min(np.diff(np.unique(points)).min(initial=np.inf) for points in coding.points)
    origins, unit = origins_and_unit(coding, fit.recipe.score)
    return (sum(map(min, coding.points)) + step / 2 - origins.sum()) / unit
