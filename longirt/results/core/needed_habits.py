"""Results about persons' change rest on how their answers hang together over visits, so they add habits if need be.

Without the term, a habit passes for noise that is new at every visit, which overstates the SD of the total's change.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from longirt.errors import LongirtError
from longirt.formula.language.syntax import ITEM
from longirt.formula.language.text import quoted
from longirt.integration.posterior.habits import habit_scores
from longirt.model.build import build_model
from longirt.results.core.directions import free_directions
from longirt.results.core.fitted import Fitted, central, once_per_fit
from longirt.results.core.refit import fit_model, rebuilt

_ALPHA = 0.01


def habit_term(fit: Fitted) -> str:
    return f"(1 | {':'.join(map(quoted, fit.recipe.person_key))}:{ITEM})"


def with_needed_habits(fit: Fitted) -> Fitted:
    """The fit, or by the same method one with habits, where a score test finds that the data have them."""
    return _refit_with_habits(fit) or fit


@once_per_fit
def _refit_with_habits(fit: Fitted) -> Fitted | None:
    if fit.structure.has_habits or len(fit.estimate.point.item) < 2 or not fit.recipe.person_names:
        return None
    recipe = replace(fit.recipe, formula=f"{fit.recipe.formula} + {habit_term(fit)}")
    try:
        model = build_model(replace(fit.design, recipe=recipe), fit.options, bayesian=fit.method == "nuts")
    except LongirtError:  # some item was never answered twice
        return None
    if not _score_statistic(fit) > ndtri(1 - _ALPHA):
        return None
    return fit_model(model, fit.method, robust=fit.estimate.robust)


def _score_statistic(fit: Fitted) -> float:
    """For one variance common to all items, less the part that the other parameters' scores explain."""
    model = rebuilt(fit)
    own, others = habit_scores(fit.structure, central(fit), model.data)
    weights = fit.design.weights[model.persons]
    own = own * weights
    others = others @ free_directions(model, central(fit)) * weights[:, None]
    if len(own) > 3 * others.shape[1]:  # with fewer persons, ignoring them errs on the quiet side
        own = own - others @ np.linalg.lstsq(others - others.mean(0), own, rcond=1e-6)[0]
    return float(own.sum() / np.linalg.norm(own - own.mean()))
