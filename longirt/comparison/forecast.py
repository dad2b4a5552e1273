"""Each visit's total: as observed, and as a fit predicts it from the person's earlier visits."""

from operator import itemgetter

import jax
import numpy as np

from longirt.data.scores import total_scores
from longirt.integration.forecast.filter import draw_given_earlier
from longirt.integration.prior.generate import responses_at
from longirt.model.predictor import Data
from longirt.results.core.fitted import Fitted

_PARAMETER_DRAWS = 20


def observed_totals(fit: Fitted) -> np.ndarray:
    """[row]: NaN where an item was skipped, since a prorated total is itself a prediction."""
    rows = fit.design.rows
    return np.where((rows.codes >= 0).all(1), fit.outcome.row_totals(rows), np.nan)


def scale_range(fit: Fitted) -> tuple[float, float] | None:
    """The lowest and highest possible total, unless the score is a column that was given as it is."""
    scale = fit.outcome.scale
    if scale is None or scale.points is None or scale.types:
        return None
    codes = np.array([(np.argmin(points), np.argmax(points)) for points in scale.points]).T
    lowest, highest = total_scores(codes, scale, score=fit.recipe.score)
    return lowest, highest


def forecast_totals(
    fit: Fitted, data: Data, visit_order: np.ndarray, n_draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws [row, draw], mixed over a posterior's parameters, or at the maximum of a likelihood."""
    estimate = fit.estimate
    is_posterior = fit.method == "nuts"
    sources = list(map(estimate.draws.take, fit.some_draws(_PARAMETER_DRAWS))) if is_posterior else [estimate.point]
    n_each = n_draws // len(sources)
    columns = []
    for parameters in sources:
        drawn = draw_given_earlier(fit.structure, parameters, data, visit_order, n_each, rng)
        for draw in range(n_each):
            at = jax.tree.map(itemgetter((slice(None), draw)), drawn)
            columns.append(fit.outcome.totals(responses_at(fit.structure, parameters, data, at, rng)))
    return np.column_stack(columns)
