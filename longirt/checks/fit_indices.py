"""Limited-information fit at single visits: C2 (Cai and Monroe 2014) and the indices that are built on it.

The moments are each category's share and each pair's mean product. With their residuals r, their covariance V under
the model, and N spanning the directions in which no parameter moves them, C2 = n r'N (N'VN)^-1 N'r. For independent
items, the baseline of CFI and TLI, that is n times the sum of the pairs' squared correlations.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.special import chdtrc, chndtrinc

from longirt.checks.one_visit import one_visit
from longirt.errors import LongirtError
from longirt.model.build import Model
from longirt.model.item_family import guessing_by_item
from longirt.model.parameters import Parameters, flatten, unflatten
from longirt.results.core.answer_values import category_chances
from longirt.results.core.directions import free_directions
from longirt.results.core.fitted import Fitted
from longirt.results.core.occasions import occasions
from longirt.results.core.refit import fit_model
from longirt.results.population.measurement import item_moments, population_nodes

MAX_ITEMS = 60  # the moments' covariance grows with the fourth power
_COLUMNS = ["visit", "n", "C2", "df", "p", "RMSEA", "RMSEA_lower", "RMSEA_upper", "SRMSR", "CFI", "TLI"]
_STEP = 1e-5


def fit_indices(fit: Fitted) -> pd.DataFrame:
    """Whether one trait explains the items at each visit: C2 with RMSEA, SRMSR, CFI and TLI.

    The fit's kind of item model is fitted anew to each visit's complete rows, as `items ~ 1` by maximum likelihood.
    Covariates, anchors and item effects play no part. It is for ordered items.

    Returns:
        `visit`, the `n` persons who answered every item there, `C2`, `df`, `p`, `RMSEA` with its 90% interval's
        `RMSEA_lower` and `RMSEA_upper`, `SRMSR`, `CFI` and `TLI`. A `warning` column says why a visit has no figures.
    """
    fit.refuse_survey("fit_indices()", "weights")
    n_items = len(fit.outcome.item_coding("items, so it has no fit indices").items)
    if fit.outcome.responses != "ordered" or fit.outcome.has_numbers:
        raise LongirtError("Fit indices need ordered categories on every item. Use check() for other items.")
    if not 3 <= n_items <= MAX_ITEMS:
        raise LongirtError(f"Fit indices take 3 to {MAX_ITEMS} items, and this fit has {n_items}. Use check().")
    seen = occasions(fit)
    rows = []
    for number, label in enumerate(seen.visit.labels):
        complete = np.flatnonzero((seen.visit.number == number) & seen.data.observed.all(1))
        first = np.unique(seen.data.person[complete], return_index=True)[1]  # the test needs independent rows
        try:
            found = _at_visit(fit, seen.data.response[complete[first]])
        except LongirtError as refusal:
            found = {"warning": str(refusal)}
        rows.append({"visit": label, "n": len(first), **found})
    table = pd.DataFrame(rows, columns=[*_COLUMNS, "warning"])
    return table.fillna({"warning": ""}) if table["warning"].notna().any() else table[_COLUMNS]


def _at_visit(fit: Fitted, response: np.ndarray) -> dict[str, Any]:
    n, n_items = response.shape
    if n <= n_items or not np.ptp(response, axis=0).all():
        raise LongirtError("Too few persons answered every item, or they all gave one item the same answer.")
    model = _one_visit(fit, response)
    alone = fit_model(model, "ml")
    if not alone.estimate.converged:
        raise LongirtError("The item model did not converge on this visit alone.")
    statistic, df, correlations = _c2(alone, model)
    pairs = np.triu_indices(n_items, 1)
    observed = np.corrcoef(response.T)[pairs]
    baseline = n * observed @ observed
    excess = max(statistic - df, 0.0)
    limits = [_noncentrality(statistic, df, below) for below in (0.95, 0.05)]
    rmsea = np.sqrt(np.array([excess, *limits]) / df / (n - 1))
    return {
        "C2": statistic,
        "df": df,
        "p": chdtrc(df, statistic),
        **dict(zip(("RMSEA", "RMSEA_lower", "RMSEA_upper"), rmsea, strict=True)),
        "SRMSR": np.sqrt(((observed - correlations[pairs]) ** 2).mean()),
        "CFI": 1 - excess / max(baseline - len(observed), excess) if excess else 1.0,
        "TLI": (baseline / len(observed) - statistic / df) / (baseline / len(observed) - 1),
    }


def _noncentrality(statistic: float, df: int, below: float) -> float:
    """That of the chi-square which lies under the statistic with the chance `below`, or else zero."""
    return float(chndtrinc(statistic, df, below)) if 1 - chdtrc(df, statistic) > below else 0.0


def _one_visit(fit: Fitted, response: np.ndarray) -> Model:
    coding = fit.outcome.item_coding()
    guessing = [bool(np.isnan(value)) or value for value in guessing_by_item(fit.options.guessing, coding)]
    same = {name: getattr(fit.options, name) for name in ("model", "discrimination", "thresholds")}
    return one_visit(fit, response, coding.n_categories, guessing, **same)


def _c2(fit: Fitted, model: Model) -> tuple[float, int, np.ndarray]:
    """The statistic, its degrees of freedom, and the items' correlations under the model."""
    point = fit.estimate.point
    response = model.data.response

    def curves(parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        average, nodes, weight = population_nodes(fit, parameters, model.data.take(slice(1)))
        return category_chances(fit, parameters, average, nodes)[0], weight

    chances, weight = curves(point)
    answers = (response.T[:, None] == np.arange(chances.shape[1])[:, None]).astype(float)
    is_used = answers.any(2)
    has_share = is_used & (is_used.cumsum(1) > 1)  # the first category's follows from the others

    def expected(flat: np.ndarray) -> np.ndarray:
        return _mean_moments(*curves(unflatten(flat, model.layout.shapes)), has_share)

    centre = flatten(point)
    slopes = [expected(centre + step) - expected(centre - step) for step in _STEP * free_directions(model, point).T]
    beyond = null_space(np.array(slopes), rcond=1e-7)
    if not beyond.size:
        raise LongirtError("The item model has a parameter for every moment, so there is nothing to test. Add an item.")
    residuals = (
        _mean_moments(answers, np.full(len(response), 1 / len(response)), has_share) - expected(centre)
    ) @ beyond
    covariance = beyond.T @ _moment_covariance(chances, weight, has_share) @ beyond
    statistic = len(response) * residuals @ np.linalg.solve(covariance, residuals)

    mean, variance = _given_node(chances)
    items = np.cov(mean, aweights=weight, ddof=0) + np.diag(variance @ weight)
    return float(statistic), beyond.shape[1], items / np.sqrt(np.outer(np.diag(items), np.diag(items)))


def _given_node(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance [item, node] of the category's number."""
    mean, variance = item_moments(chances[None], np.indices(chances.shape[:2])[1])
    return mean[0], variance[0]


def _mean_moments(chances: np.ndarray, weight: np.ndarray, has_share: np.ndarray) -> np.ndarray:
    """`chances` is [item, category, node]. For the data, each person is a node."""
    mean = _given_node(chances)[0]
    return np.r_[chances[has_share] @ weight, ((mean * weight) @ mean.T)[np.triu_indices(len(mean), 1)]]


def _moment_covariance(chances: np.ndarray, weight: np.ndarray, has_share: np.ndarray) -> np.ndarray:
    """Items are independent given the node, so it has three parts: between nodes, of single items, and of pairs."""
    mean, variance = _given_node(chances)
    first, second = np.triu_indices(len(mean), 1)
    share_item, share_category = np.nonzero(has_share)
    covariance = np.cov(np.vstack([chances[has_share], mean[first] * mean[second]]), aweights=weight, ddof=0)
    categories = np.arange(chances.shape[1])[:, None]
    for item, own in enumerate(chances):
        shares = np.flatnonzero(share_item == item)
        pairs = np.flatnonzero((first == item) | (second == item))
        chosen = share_category[shares]
        by_share = (chosen[:, None, None] == categories) - own[chosen, None]
        by_pair = mean[first[pairs] + second[pairs] - item, None] * (categories - mean[item])
        moved = (np.concatenate([by_share, by_pair]) * np.sqrt(own * weight)).reshape(-1, own.size)
        places = np.r_[shares, len(share_item) + pairs]
        covariance[np.ix_(places, places)] += moved @ moved.T
    return covariance + np.diag(np.r_[np.zeros(len(share_item)), (variance[first] * variance[second]) @ weight])
