"""How well the items measure the trait: information, reliability, and the trait that a total stands for."""

import math
from typing import Any

import jax
import numpy as np
import pandas as pd

from longirt.data.scores import item_points
from longirt.errors import LongirtError
from longirt.formula.covariates import as_numbers
from longirt.formula.survey import in_proportion
from longirt.integration.forecast.filter import Mixture, Visits, follow, pooled_normal
from longirt.integration.moments import weighted_moments
from longirt.integration.prior.curves import LANES
from longirt.integration.prior.totals import possible_totals, total_chances
from longirt.model.parameters import Parameters
from longirt.model.predictor import Data, Predictor, reported_trait
from longirt.results.core.answer_values import category_chances, point_values
from longirt.results.core.fitted import Fitted, central
from longirt.results.core.occasions import occasions
from longirt.results.core.uncertainty import CONFIDENCE
from longirt.results.persons.over_draws import moment_columns
from longirt.results.population.consistency import alpha_and_omega

TEST = "(test)"
_STEP = 1e-4
_IMPOSSIBLE = 1e-9  # a category that nobody chose is never more likely
_MAX_TOTALS = 20_000  # rows of a score table


def information(fit: Fitted, at: Any = None) -> pd.DataFrame:
    """Fisher information about the trait from one visit. The standard error of measurement is 1 / sqrt of it.

    Args:
        at: Values of the trait, on the scale of `traits()`. By default 81, over 4 SDs either side of its mean.

    Returns:
        A table indexed by `trait`, with a column for each item and their sum in "(test)". It is for the average
        covariates and, where persons have a scale of their own, for the median person.
    """
    trait = _trait_range(fit, 81) if at is None else _finite_numbers(at)
    values = np.pad(trait, (0, -len(trait) % LANES)) + np.array([[-_STEP], [_STEP]])
    below, above = np.split(_curves(fit, values.ravel()), 2, axis=-1)
    is_number = fit.outcome.item_coding().is_number
    by_item = np.empty((len(below), below.shape[-1]))
    # P'^2 / P is 4 times the square of sqrt(P)'
    by_item[~is_number] = (((np.sqrt(above[~is_number]) - np.sqrt(below[~is_number])) / _STEP) ** 2).sum(1)
    for item in np.flatnonzero(is_number):  # mean'^2 / variance, as in any exponential family
        mean, square = (below[item, 1:3] + above[item, 1:3]) / 2
        by_item[item] = ((above[item, 1] - below[item, 1]) / (2 * _STEP)) ** 2 / (square - mean**2)
    by_item = by_item.T[: len(trait)]
    table = pd.DataFrame(by_item, pd.Index(trait, name="trait"), list(fit.recipe.items))
    return table.assign(**{TEST: by_item.sum(1)})


def reliability(fit: Fitted) -> pd.DataFrame:
    """The share of variance that is not measurement error, from one visit's answers and covariates.

    Returns:
        `visit` (each one, and then "all"), its `n` rows, the reliability of the estimated `trait`, and that of the
        `total` of all items (NaN where items have no total). A score model cannot tell error from real
        fluctuation, so both its figures count all residual variance as error. Cronbach's `alpha` and McDonald's `omega`
        for the total come from the complete rows' answers alone, whatever the model.
    """
    fit.refuse_survey("reliability()", "weights")
    has_level = fit.recipe.person_names or fit.structure.carries_state
    if fit.structure.family.is_normal and not (fit.specification.has_residual and has_level):
        raise LongirtError(
            "This score model cannot tell a person's level from the residual, so it has no reliability. Fit an item "
            "model, or repeated scores with a term such as (1 | id)."
        )
    parameters = central(fit)
    seen = occasions(fit)
    alone = seen.data._replace(person=np.arange(len(seen.rows)))
    parts = np.full((len(seen.rows), 5), np.nan)
    for visits in follow(fit.structure, parameters, alone, alone.person):
        data = alone.take(visits.rows)
        trait = weighted_moments(reported_trait(parameters, data, visits.at), visits.weight, 1)
        parts[visits.rows] = np.column_stack([*trait[:2], *_true_total(fit, parameters, data, visits)])

    def shares(rows: np.ndarray) -> tuple[float, ...]:
        between = parts[rows].var(0)
        _, unknown, _, within, error = parts[rows].mean(0)
        by_model = 1 - unknown / (between[0] + unknown), 1 - error / (between[2] + within + error)
        return int(rows.sum()), *by_model, *_classical(fit, seen.rows[rows])

    by_visit = [(label, *shares(seen.visit.number == n)) for n, label in enumerate(seen.visit.labels)]
    rows = [*(by_visit if len(by_visit) > 1 else []), ("all", *shares(np.ones(len(parts), bool)))]
    return pd.DataFrame(rows, columns=["visit", "n", "trait", "total", "alpha", "omega"])


def _classical(fit: Fitted, rows: np.ndarray) -> tuple[float, float]:
    coding = fit.recipe.coding
    if coding is None or coding.points is None or not fit.outcome.has_totals:
        return np.nan, np.nan
    points = item_points(fit.design.rows.codes[rows], coding, fit.design.rows.score[rows]).T
    return alpha_and_omega(points[np.isfinite(points).all(1)])


def score_table(fit: Fitted, *, confidence: float = CONFIDENCE) -> pd.DataFrame:
    """The trait that each total of a complete visit stands for (Lord and Wingersky 1984).

    Returns:
        `total`, the trait's posterior mean `estimate`, its SD `se`, the interval's `lower` and `upper`, and the
        `share` of visits expected to have that total. The prior is normal, with the trait's mean and variance over
        the fit's visits. A total that the fit makes impossible has no row.
    """
    parameters, average, nodes, weight = _population(fit, "score table")
    if fit.structure.n_testlets:
        raise LongirtError("A score table takes items as independent given the trait. Fit without testlets=.")
    if fit.outcome.has_numbers:
        raise LongirtError("With continuous or count items the totals cannot be listed. Use traits() to score persons.")
    exists = fit.outcome.item_coding().exists
    chances = category_chances(fit, parameters, average, nodes)[0, :, : exists.shape[1]]
    totals, before = possible_totals(point_values(fit), exists & (chances.max(-1) > _IMPOSSIBLE), _MAX_TOTALS)
    joint = np.asarray(total_chances(before, chances)) * weight
    share = joint.sum(1)
    trait = weighted_moments(reported_trait(parameters, average, nodes), joint / share[:, None], 1)
    return pd.DataFrame({"total": totals, **moment_columns(trait, confidence), "share": share})


def chances_after(fit: Fitted, parameters: Parameters, data: Data, visits: Visits) -> tuple[Predictor, Any, Any]:
    """The visits' nodes that matter, their weights, and probabilities [row, item, category, node] there."""
    at = visits.at
    weight = visits.weight
    if isinstance(visits.forecast, Mixture):  # a grid's far nodes weigh nothing, unlike sampled points
        kept = np.argsort(-weight, axis=1)[:, : LANES * math.ceil(weight.shape[1] / 2 / LANES)]
        at, weight = jax.tree.map(lambda values: np.take_along_axis(values, kept, 1), (at, weight))
    return at, weight / weight.sum(1, keepdims=True), category_chances(fit, parameters, data, at)


def item_moments(
    chances: np.ndarray, values: np.ndarray, is_number: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance [row, item, node] of `values` [item, category], which are as in `points_table`."""
    squares = values**2
    if is_number is not None:  # such an item's second moment lies next to its first
        squares[is_number] = np.roll(squares[is_number], 1, axis=1)
    mean, square = (np.einsum("nkcg,kc->nkg", chances, weights) for weights in (values, squares))
    return mean, (square - mean**2).clip(0)


def population_nodes(fit: Fitted, parameters: Parameters, data: Data) -> tuple[Data, Predictor, np.ndarray]:
    """The average row, and nodes [1, node] and weights [node] for the predictor over all rows."""
    average = data._replace(item_design=data.item_design.mean(0, keepdims=True))
    return average, *pooled_normal(fit.structure, parameters, data)


def category_curves(fit: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """Traits over the range of `information`, and probabilities [item, category, trait] for the same person."""
    trait = _trait_range(fit, 6 * LANES)
    return trait, _curves(fit, trait)


def _trait_range(fit: Fitted, size: int) -> np.ndarray:
    parameters, average, nodes, weight = _population(fit, "information")
    mean, variance, _ = weighted_moments(reported_trait(parameters, average, nodes)[0], weight, 0)
    return mean + np.sqrt(variance) * np.linspace(-4, 4, size)


def _curves(fit: Fitted, trait: np.ndarray) -> np.ndarray:
    """[item, category, trait] for average covariates."""
    parameters, average, nodes, weight = _population(fit, "information")
    centre = jax.tree.map(lambda values: np.full((1, len(trait)), values @ weight), nodes)
    return category_chances(
        fit, parameters, average, centre.shifted(trait - reported_trait(parameters, average, centre))
    )[0]


def _population(fit: Fitted, result: str) -> tuple[Parameters, Data, Predictor, np.ndarray]:
    fit.outcome.item_coding(f"items, so it has no {result}")
    parameters = central(fit)
    rows = in_proportion(fit.design.used, fit.design.weights)
    return parameters, *population_nodes(fit, parameters, fit.specification.data(rows))


def _true_total(fit: Fitted, parameters: Parameters, data: Data, visits: Visits) -> tuple[np.ndarray, ...]:
    """[row]: the posterior mean and variance of the expected total, and the variance of the total about it."""
    if fit.structure.family.is_normal:
        mean, variance, _ = weighted_moments(visits.at.trait, visits.weight, 1)
        return mean, variance, np.full(len(mean), parameters.item[0, 0] ** 2)
    if not fit.outcome.has_totals:
        return (np.full(len(data.person), np.nan),) * 3
    of_trait = visits._replace(at=visits.at._replace(habit=None))  # a habit is error in measuring the trait
    _, weight, chances = chances_after(fit, parameters, data, of_trait)
    values = point_values(fit), fit.outcome.item_coding().is_number
    mean, variance = (part.sum(1) for part in item_moments(chances, *values))
    if fit.structure.n_testlets:  # what a testlet adds to its items is one error, which they share
        chances = chances_after(fit, parameters, data, visits)[2]
        given, variance = (part.sum(1) for part in item_moments(chances, *values))
        variance += (given - mean) ** 2
    return *weighted_moments(mean, weight, 1)[:2], (variance * weight).sum(1)


def _finite_numbers(at: Any) -> np.ndarray:
    values = as_numbers(pd.Series(np.ravel(at), name="at"))
    if not len(values) or np.isnan(values).any():
        raise LongirtError("at= must be one or more values of the trait, without gaps, such as [-1, 0, 1].")
    return values
