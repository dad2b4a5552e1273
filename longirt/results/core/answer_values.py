"""What answers are worth in points, and their chances at given values of the predictor."""

import numpy as np

from longirt.integration.prior.curves import probabilities
from longirt.model.parameters import Parameters
from longirt.model.predictor import Data, Predictor
from longirt.results.core.fitted import Fitted


def answer_values(fit: Fitted, of: str) -> np.ndarray | None:
    """[item, category, output] to weigh probabilities with; None where the answer is the trait itself."""
    return None if of in ("trait", "t_scores") else fit.outcome.answer_values(of)


def point_values(fit: Fitted, of: str = "total") -> np.ndarray:
    """[item, category]: what each answer adds to the "total" (a sum or a mean), or to its own one of the "items"."""
    values = fit.outcome.answer_values(of)
    assert values is not None, "callers have items"
    return values[..., 0]


def category_chances(fit: Fitted, parameters: Parameters, data: Data, at: Predictor) -> np.ndarray:
    """[row, item, category, node] for one set of parameters and a predictor [row, node], as in `probabilities`.

    A continuous or count item has the means of its powers 0 to 3 in the place of its categories.
    """
    item = np.broadcast_to(parameters.item, (len(at.trait), *parameters.item.shape))
    habit_sd = np.broadcast_to(parameters.item_sd, (len(item), len(parameters.item_sd)))
    return probabilities(fit.structure.family, item, habit_sd, data.item_design, at)


def expected_totals(fit: Fitted, parameters: Parameters, data: Data, at: Predictor) -> np.ndarray:
    """[row, node] at a predictor [row, node]."""
    if (values := answer_values(fit, "total")) is None:
        return at.trait
    return np.einsum("nkcg,kc->ng", category_chances(fit, parameters, data, at), values[..., 0])
