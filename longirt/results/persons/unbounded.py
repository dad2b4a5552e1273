"""Persons' expected answers where continuous or count items leave the scale without ends."""

import numpy as np

from longirt.data.numbers import CONTINUOUS
from longirt.integration.moments import lognormal_quantile
from longirt.integration.posterior.answers import expected_shares
from longirt.integration.posterior.persons import Persons
from longirt.results.core.fitted import Fitted
from longirt.results.core.uncertainty import tails
from longirt.results.persons.over_draws import moment_columns, over_draws


def unbounded_expectations(
    fit: Fitted, persons: Persons, values: np.ndarray, summed: bool, level: int, confidence: float
) -> dict[str, np.ndarray]:
    """The columns of `predict` [row, item or 1, 1], for the items or, if `summed`, for their total."""
    (found,) = over_draws(fit, lambda draw: expected_shares(persons, draw, values, summed, level)[:1], cost=3)
    coding = fit.outcome.item_coding()
    exists = coding.exists[..., None]
    lowest = values.min(1, where=exists, initial=np.inf)
    highest = values.max(1, where=exists, initial=-np.inf)
    lowest[coding.is_number] = 0.0
    lowest[np.equal(coding.types, CONTINUOUS)] = -np.inf
    highest[coding.is_number] = np.inf
    ends = (lowest.sum(), highest.sum()) if summed else (lowest, highest)
    lower, upper = (lognormal_quantile(found, probability).clip(*ends) for probability in tails(confidence))
    return moment_columns(found, confidence) | {"lower": lower, "upper": upper}
