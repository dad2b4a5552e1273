"""Who answers more erratically than others do."""

import numbers
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from longirt.errors import LongirtError, LongirtWarning
from longirt.formula.design import Design
from longirt.integration.moments import Moments, SkewNormal
from longirt.integration.posterior.persons import Persons
from longirt.model.parameters import Parameters
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import require_free_names
from longirt.results.persons.ids import id_columns
from longirt.results.persons.over_draws import LEVEL, over_draws
from longirt.results.persons.scale_reliability import scale_reliability, too_unreliable

_TINY = 1e-6  # stands in for an SD of zero


def erratic(fit: Fitted, quantile: float = 0.9, new: Any = None) -> pd.DataFrame:
    """For each person, the `probability` that their epsilon is above this quantile of the fitted population's.

    Without any evidence it is `1 - quantile`. `reliability` is the share of the variance of ln epsilon that the fit's
    responses reveal. Under 0.2, as with few items or with persons who do not differ, a ranking would be noise: the
    probabilities are then NaN, and a `warning` column says why. `new` is a table of persons to score without refitting.
    It also picks up extreme response styles, and it misses straight-lining, which looks consistent.
    """
    require_scale(fit, "erratic")
    if not isinstance(quantile, numbers.Real) or not 0 < float(quantile) < 1:
        raise LongirtError(f"quantile={quantile!r} must lie between 0 and 1, such as 0.9 for the most erratic tenth.")
    design = fit.design_for(new)
    own = fit.specification.data(fit.design.used)
    answered, first_rows = np.unique(own.person, return_index=True)
    population = own.scale_design[first_rows]
    chance = partial(_probability, population, quantile)
    probability, reliability = _averaged(fit, fit.design, chance, partial(scale_reliability, population, answered))
    if new is not None:
        (probability,) = _averaged(fit, design, chance)
    reliability = max(float(reliability), 0.0)
    table = id_columns(design)
    require_free_names(table, ["probability", "reliability"])
    table = table.assign(probability=probability, reliability=reliability)
    unnamed = [None] * design.person_ids.nlevels  # a name would clash with the column's
    table.index = design.person_ids.set_names(unnamed)
    if (message := too_unreliable(reliability)) is None:
        return table
    warnings.warn(message, LongirtWarning, stacklevel=2)
    return table.assign(probability=np.nan, warning=message)


def require_scale(fit: Fitted, purpose: str) -> None:
    if not fit.structure.has_scale:
        raise LongirtError(f"{purpose}() is about each person's scale, and this model has none. Fit model='irem'.")


def mean_epsilon(fit: Fitted) -> np.ndarray:
    """The posterior mean for each person with a response."""
    (epsilon,) = _averaged(fit, fit.design, lambda _, log_scale: SkewNormal.matching(log_scale).mean_exp())
    return epsilon[np.unique(fit.design.rows.person[fit.design.answered])]


def _probability(population: np.ndarray, quantile: float, parameters: Parameters, log_scale: Moments) -> np.ndarray:
    """`population` is the scale's design [person, scale term]."""
    from scipy.optimize import brentq  # slow to import, and no fit needs it

    means = population @ parameters.scale_coef
    sd = max(abs(parameters.scale_sd), _TINY)
    cut = brentq(lambda at: ndtr((at - means) / sd).mean() - quantile, means.min() - 40 * sd, means.max() + 40 * sd)
    return SkewNormal.matching(log_scale).chance_above(cut)


def _averaged(fit: Fitted, design: Design, *functions: Callable[[Parameters, Moments], np.ndarray]) -> list[Any]:
    """Functions of the persons' ln epsilon, averaged over a posterior's draws or taken at a likelihood's maximum."""
    persons = Persons(fit.structure, fit.specification.data(design.rows))

    def at(parameters: Parameters) -> list[Moments]:
        log_scale = persons.latents(parameters, LEVEL).log_scale
        assert log_scale is not None
        values = (function(parameters, log_scale) for function in functions)
        return [Moments(value, 0 * value, 0 * value) for value in values]

    return [part.mean for part in (over_draws(fit, at) if fit.method == "nuts" else at(fit.estimate.point))]
