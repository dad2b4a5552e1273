"""Each response less what its visit's trait implies, averaged over that trait given this visit and earlier ones.

Any such residual, times anything known from the trait or the past, has mean zero under the model, whoever has left.

Axes: row n, item k, category c, node g.
"""

import numpy as np
import pandas as pd

from longirt.checks.number_residuals import NumberResiduals
from longirt.checks.tally import Clusters, Tally, no_rows, ratio, verdict
from longirt.integration.forecast.filter import Mixture, Visits
from longirt.integration.moments import weighted_moments
from longirt.model.parameters import Parameters
from longirt.model.predictor import Data, Predictor, reported_trait
from longirt.results.core.answer_values import point_values
from longirt.results.core.fitted import Fitted
from longirt.results.core.occasions import Occasions
from longirt.results.options.option_slopes import trait_slopes
from longirt.results.population.measurement import chances_after, item_moments, population_nodes

_LEVELS = {"very low": -1.5, "low": -0.5, "high": 0.5, "very high": 1.5}  # of the trait, in its SDs
_LEVEL_WIDTH = 0.6
_LEAST_KEPT = 0.6  # from simulation: one row's own estimate is too noisy to trust below this


def item_groups(fit: Fitted, seen: Occasions) -> dict[str, str]:
    """The sets of rows in which each item's residuals are summed, in words, and what sets each apart."""
    return {
        **{f"at {fit.recipe.time} = {label}": "visit" for label in seen.visit.labels},
        **{f"in {fit.recipe.arm} = {label}": "arm" for label in seen.arm.labels},
        "from the first visit to the last": "trend",
        **{f"at a {level} trait": "trait" for level in _LEVELS},
    }


class ItemResiduals:
    """Collects the item, pair and person statistics of an item model as the visits come."""

    def __init__(self, fit: Fitted, parameters: Parameters, seen: Occasions, clusters: Clusters) -> None:
        self.fit = fit
        self.parameters = parameters
        self.seen = seen
        self.row_weight = clusters.weight
        self.values = _category_values(fit, parameters)
        average, at, weight = population_nodes(fit, parameters, seen.data)
        self.trait = weighted_moments(reported_trait(parameters, average, at)[0], weight, 0)
        n_rows, n_items = seen.data.response.shape
        self.trend = (seen.visit.number - seen.visit.number.mean()) / max(len(seen.visit.labels) - 1, 1)
        self.pair = np.triu_indices(n_items, 1)
        self.by_group, self.by_category, self.by_pair, self.by_skew = (Tally(clusters) for _ in range(4))
        self.mean, self.variance = np.zeros((2, n_rows, n_items))  # the residuals, and their variances under the model
        self.surprise = np.zeros((n_rows, 3))  # the log-likelihood's shortfall, its variance and its third moment
        self.items = fit.recipe.items
        self.observed = seen.data.observed
        self.group_size = np.zeros((n_items, len(item_groups(fit, seen))))
        self.squares = np.zeros(n_items)
        self.pair_variance = np.zeros((n_items, n_items))

    def add(self, visits: Visits) -> None:
        rows = visits.rows
        data = self.seen.data.take(visits.rows)
        at, weight, chances = chances_after(self.fit, self.parameters, data, visits)
        chances *= data.observed[..., None, None]
        coding = self.fit.outcome.item_coding()
        expected, variance = item_moments(chances, self.values, coding.is_number)
        category = np.where(coding.is_number, 0, data.response).astype(int)
        points = np.where(coding.is_number, data.response, self.values[np.arange(len(self.values)), category])
        residual = (points * data.observed)[..., None] - expected
        numbers = NumberResiduals.of(coding, data.observed, residual, chances)
        chances[:, coding.is_number] = 0.0
        data = data._replace(response=category)
        self._add_groups(rows, data, at, weight, residual, variance)
        self._add_pairs(rows, data, weight[:, None], residual, variance)
        self._add_categories(rows, data._replace(observed=data.observed & ~coding.is_number), weight, chances)
        self.by_skew.add(rows, *numbers.skews(weight))
        self.surprise[rows] = _surprise(
            data._replace(observed=data.observed & ~coding.is_number), weight, chances, numbers
        )

    def _add_groups(
        self,
        rows: np.ndarray,
        data: Data,
        at: Predictor,
        weight: np.ndarray,
        residual: np.ndarray,
        variance: np.ndarray,
    ) -> None:
        standard = ((reported_trait(self.parameters, data, at) - self.trait.mean) / np.sqrt(self.trait.variance)).clip(
            -5, 5
        )
        levels = np.exp(-(((standard[..., None] - list(_LEVELS.values())) / _LEVEL_WIDTH) ** 2) / 2)
        factor = np.dstack([np.ones(weight.shape), levels / levels.sum(-1, keepdims=True)])  # [n, g, all or level]
        weighted = weight[..., None] * factor
        mean = residual @ weighted
        # The variance of a posterior mean is the whole variance less the posterior's.
        spread = (variance - residual**2) @ (weighted * factor) + mean**2
        self.mean[rows] = mean[..., 0]
        self.variance[rows] = spread[..., 0]
        self.squares += self.row_weight[rows] @ (residual**2 @ weight[..., None])[..., 0]
        member = [np.eye(len(part.labels))[part.number[rows]] for part in (self.seen.visit, self.seen.arm)]
        columns = np.column_stack([*member, self.trend[rows]])[:, None]

        def by_group(values: np.ndarray, power: int) -> np.ndarray:
            return np.dstack([values[..., :1] * columns**power, values[..., 1:]])

        self.by_group.add(rows, by_group(mean, 1), by_group(spread, 2))
        self.group_size += (data.observed.T * self.row_weight[rows]) @ by_group(weighted.sum(1, keepdims=True), 2)[:, 0]

    def _add_pairs(
        self, rows: np.ndarray, data: Data, weight: np.ndarray, residual: np.ndarray, variance: np.ndarray
    ) -> None:
        def mean_products(values: np.ndarray) -> np.ndarray:
            return ((values * weight) @ values.mT)[:, *self.pair]

        products = mean_products(residual)
        self.by_pair.add(rows, products, mean_products(variance) - mean_products(residual**2) + products**2)
        self.pair_variance += (variance * weight).sum(-1).T * self.row_weight[rows] @ data.observed

    def _add_categories(self, rows: np.ndarray, data: Data, weight: np.ndarray, chances: np.ndarray) -> None:
        chosen = (data.response[..., None] == np.arange(chances.shape[2])) & data.observed[..., None]
        mean = np.einsum("nkcg,ng->nkc", chances, weight)
        square = np.einsum("nkcg,ng->nkc", chances**2, weight)
        self.by_category.add(rows, chosen - mean, mean - 2 * square + mean**2)

    def item_table(self) -> pd.DataFrame:
        """Each item's worst test, with Bonferroni's correction for its others."""
        coding = self.fit.outcome.item_coding()
        n = self.seen.data.observed.sum(0)
        p = np.hstack([tally.p_values(sides=2) for tally in (self.by_group, self.by_skew, self.by_category)])
        n_visits = len(self.seen.visit.labels)
        n_arms = len(self.seen.arm.labels)
        p[:, [0] * (n_visits == 1) + [n_visits] * (n_arms == 1)] = np.nan  # a single group is no comparison
        answers = (self.row_weight @ self.observed)[:, None]
        by_answer = (ratio(tally.total, answers) for tally in (self.by_skew, self.by_category))
        deviation = np.hstack([ratio(self.by_group.total, self.group_size), *by_answer])
        worst = np.nan_to_num(p, nan=2.0).argmin(1)
        places = [
            [*item_groups(self.fit, self.seen), "in its skew", *(f"in the share of {label!r}" for label in labels)]
            for labels in coding.labels
        ]
        columns = {
            "item": coding.items,
            "n": n,
            "mean_square": ratio(self.squares, np.diag(self.pair_variance)),
            "where": [names[place] for names, place in zip(places, worst, strict=True)],
            "deviation": deviation[np.arange(len(p)), worst],
        }
        return pd.DataFrame(columns | verdict((p[np.arange(len(p)), worst] * np.isfinite(p).sum(1)).clip(max=1)))

    def pair_table(self) -> pd.DataFrame:
        items = np.array(self.fit.recipe.items)
        observed = self.seen.data.observed.astype(float)
        columns = {
            "item": items[self.pair[0]],
            "other": items[self.pair[1]],
            "n": (observed.T @ observed)[self.pair].astype(int),
            "correlation": ratio(self.by_pair.total, np.sqrt(self.pair_variance * self.pair_variance.T)[self.pair]),
        }
        return pd.DataFrame(columns | verdict(self.by_pair.p_values(sides=1)))


class NormalResiduals:
    """The same for a score, which has persons' statistics alone: a squared standardised error is chi-squared."""

    def __init__(self, fit: Fitted, parameters: Parameters, seen: Occasions, clusters: Clusters) -> None:
        self.score = seen.data.response[:, 0]
        self.noise = parameters.item[0, 0] ** 2
        self.surprise = np.tile([0.0, 2.0, 8.0], (len(self.score), 1))
        self.items = tuple[str, ...]()
        self.observed = seen.data.observed[:, :0]
        self.mean = self.variance = np.zeros(self.observed.shape)

    def add(self, visits: Visits) -> None:
        if isinstance(visits.forecast, Mixture):
            _, mean, variance = (np.ravel(field) for field in visits.forecast)
        else:
            mean, variance, _ = weighted_moments(visits.forecast.at.trait, visits.forecast.weight, 1)
        self.surprise[visits.rows, 0] = (self.score[visits.rows] - mean) ** 2 / (variance + self.noise) - 1

    def item_table(self) -> pd.DataFrame:
        return no_rows("item", "n", "mean_square", "where", "deviation")

    def pair_table(self) -> pd.DataFrame:
        return no_rows("item", "other", "n", "correlation")


Residuals = ItemResiduals | NormalResiduals


def residuals_for(fit: Fitted, parameters: Parameters, seen: Occasions, clusters: Clusters) -> Residuals:
    return (NormalResiduals if fit.structure.family.is_normal else ItemResiduals)(fit, parameters, seen, clusters)


def _surprise(data: Data, weight: np.ndarray, chances: np.ndarray, numbers: NumberResiduals) -> np.ndarray:
    """[n, 3]: how much less likely the answers are than answers usually are, and two moments of that."""
    cost = -np.log(chances.clip(1e-300))
    cost -= np.einsum("nkcg,nkcg->nkg", chances, cost)[:, :, None]
    given = np.take_along_axis(cost, data.response[..., None, None], axis=2)[:, :, 0] * data.observed[..., None]
    squares = chances * cost * cost
    more, more_variance, more_third = numbers.surprise()
    excess, unknown, _ = weighted_moments(given.sum(1) + more, weight, 1)
    variance = np.einsum("nkcg,ng->n", squares, weight)
    third = np.einsum("nkcg,ng->n", squares * cost, weight)
    variance = variance + more_variance
    third = third + more_third
    # Averaging over the trait takes its share out of the variance and the third moment.
    kept = (1 - unknown / variance.clip(1e-300)).clip(_LEAST_KEPT)
    return np.column_stack([excess, variance * kept, third * kept])


def _category_values(fit: Fitted, parameters: Parameters) -> np.ndarray:
    """[k, c]: points, or for options without a key their slopes."""
    if fit.outcome.item_coding().points is not None:
        return point_values(fit, "items")
    return trait_slopes(fit, parameters.take(None))[0]
