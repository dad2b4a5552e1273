"""Does the model fit? Five checks that stay valid when people leave because of their earlier answers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import gammaincc

from longirt.arguments import require_seed
from longirt.checks.estimated import person_scores
from longirt.checks.replicates import category_table, forecast_errors, n_replicates, replicate, total_table
from longirt.checks.residuals import Residuals, residuals_for
from longirt.checks.statement import statement
from longirt.checks.tally import ALPHA, Clusters, Tally, no_rows, ratio, sum_by, verdict
from longirt.integration.forecast.filter import follow, in_row_order
from longirt.results.core.fitted import Fitted, central
from longirt.results.core.occasions import Occasions, occasions
from longirt.results.persons.ids import id_columns
from longirt.results.subscales.tables import together

TOTAL = "(total)"
_TESTS_OF_AN_ITEM = 32  # roughly, beside those of its pairs


@dataclass(frozen=True, repr=False)
class Checks:
    """What `fit.check()` returns. Printing it gives the `statement`. A table that does not apply has no rows.

    `visit` and `arm` hold the user's values, or "all" where the fit has no such column. Times count for their planned
    visit, and more than 12 are cut into 8 equally full periods, named like "4 to 7". `expected`, `lower` and `upper`
    are the mean and the 95% band of simulations. `p_adjusted` is Holm's within the table, and `flagged` means that it
    is under 0.01.

    Attributes:
        categories: `visit`, `arm`, `item`, `category`, `n` answers, and the share `observed`, `expected`, `lower`,
            `upper`.
        totals: `visit`, `arm`, `n`, `statistic` ("mean", "sd" or "floor", the share at the lowest total), `observed`,
            `expected`, `lower`, `upper`, `p`, `p_adjusted`, `flagged`.
        items: `item`, `n`, `mean_square` (infit, near 1), `where` it fits worst (a visit, an arm, a trend, a level of
            the trait or a category), the `deviation` there (observed less expected, in the item's points or as a
            share), `p`, `p_adjusted`, `flagged`.
        persons: The ids' own column, `visits`, `responses`, `misfit` (a z score, high for unlikely answers), `p`,
            and `flagged` where `p` itself is under 0.01, as it is for up to 1% of persons by chance.
        item_pairs: `item`, `other`, `n`, the `correlation` of their residuals at the same visit, `p` for a positive
            one, `p_adjusted`, `flagged`.
        item_over_time: `item`, `n`, the `correlation` of its residuals at successive visits, `p` for a positive one,
            `p_adjusted`, `flagged`. The last row, "(total)", is for the errors in forecasting the total.
        misfits: The names of the tables whose check failed.
        statement: What misfits, one finding to a line, with the call that mends it. There `...` stands for the fit's
            other arguments. It names no person.
    """

    categories: pd.DataFrame
    totals: pd.DataFrame
    items: pd.DataFrame
    persons: pd.DataFrame
    item_pairs: pd.DataFrame
    item_over_time: pd.DataFrame
    misfits: tuple[str, ...]
    statement: str

    def __repr__(self) -> str:
        return self.statement


def check(fit: Fitted, *, seed: int | None = 0) -> Checks:
    """Compare the data with the model: totals, items, persons, pairs of items, and each item over time.

    Every visit is judged given the same person's earlier answers. A correct model fails one or more of the checks in
    about 5% of studies. The result prints as a short statement; see `Checks` for its tables.
    """
    require_seed(seed)
    if fit.subscales:
        return together({name: _of_one_trait(part, fit, seed) for name, part in fit.subscales.items()})
    return _of_one_trait(fit, fit, seed)


def _of_one_trait(fit: Fitted, whole: Fitted, seed: int | None) -> Checks:
    """`fit` is `whole`, or one of its traits."""
    parameters = central(fit)
    seen = occasions(fit)
    rng = np.random.default_rng(seed)
    n_rows, n_items = seen.data.response.shape
    n_draws = n_replicates(fit)
    most_tests = n_items * (n_items // 2 + _TESTS_OF_AN_ITEM)
    clusters = Clusters(seen.data.person, person_scores(fit, parameters), most_tests, fit.design)
    residuals = residuals_for(fit, parameters, seen, clusters)
    draws = []
    for visits in follow(fit.structure, parameters, seen.data, np.arange(n_rows)):
        draws.append((visits.rows, visits.draw(n_draws, rng)))
        residuals.add(visits)
    counts, totals = replicate(fit, parameters, seen, in_row_order(draws), clusters.weight, rng)
    totals[seen.on_another_form] = np.nan
    tables = {
        "totals": total_table(fit, seen, totals, clusters),
        "items": residuals.item_table(),
        "persons": _person_table(fit, seen, residuals.surprise),
        "item_pairs": residuals.pair_table(),
        "item_over_time": _over_time_table(seen, residuals, totals, clusters),
    }
    misfits, text = statement(fit, whole, seen, tables)
    return Checks(category_table(fit, seen, counts), **tables, misfits=misfits, statement=text)


def _person_table(fit: Fitted, seen: Occasions, surprise: np.ndarray) -> pd.DataFrame:
    """Drasgow's l_z with its sign turned, referred to a gamma distribution of the same skew."""
    persons, number, n_visits = np.unique(seen.data.person, return_inverse=True, return_counts=True)
    excess, variance, third = sum_by(number, len(persons), surprise).T
    misfit = ratio(excess, np.sqrt(variance))
    # At a floor the skew is too large for the cube root of `skewed_cdf` to hold so far out.
    shape = 4 / ratio(third, variance**1.5).clip(0.01) ** 2
    p = gammaincc(shape, (shape + np.sqrt(shape) * misfit).clip(0))
    columns = {**id_columns(fit.design).iloc[persons].reset_index(drop=True), "visits": n_visits}
    responses = np.bincount(number, seen.data.observed.sum(1)).astype(int)
    return pd.DataFrame(columns | {"responses": responses, "misfit": misfit, "p": p, "flagged": p < ALPHA})


def _over_time_table(seen: Occasions, residuals: Residuals, totals: np.ndarray, clusters: Clusters) -> pd.DataFrame:
    later = np.flatnonzero(~seen.is_first)
    if not (len(later) and seen.in_time_order):
        return no_rows("item", "n", "correlation")
    errors, variances = (np.nan_to_num(part)[:, None] for part in forecast_errors(totals))
    errors = np.hstack([residuals.mean, errors])
    variances = np.hstack([residuals.variance, variances])
    given = np.hstack([residuals.observed, np.isfinite(totals[:, :1])])
    now = errors[later]
    before = errors[later - 1]
    both = given[later] & given[later - 1]
    tally = Tally(clusters)
    tally.add(later, now * before, variances[later] * before**2)
    weight = clusters.weight[later]
    correlation = ratio(tally.total, np.sqrt((weight @ (now**2 * both)) * (weight @ (before**2 * both))))
    columns = {"item": [*residuals.items, TOTAL], "n": both.sum(0), "correlation": correlation}
    return pd.DataFrame(columns | verdict(tally.p_values(sides=1))).dropna(subset="correlation").reset_index(drop=True)
