"""`compare`: choose the comparison that is valid for these fits, and refuse where none is."""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from longirt.arguments import require_choice, require_number, require_seed
from longirt.comparison.cross_validation import cross_validation_table
from longirt.comparison.likelihood_ratio import likelihood_table
from longirt.comparison.loo import loo_table
from longirt.comparison.same_data import Fits, require_same_likelihood
from longirt.errors import LongirtError, LongirtWarning
from longirt.results.core.fitted import Fitted


def compare(
    *fits: Any, by: str | None = None, draws: int = 400, folds: int | None = None, seed: int | None = 0
) -> pd.DataFrame:
    """One row for each of several fits to the same rows of the same table.

    - After `"ml"` or `"reml"`: `aic`, `bic`, and a likelihood-ratio test against the largest fit nested in each, with
      the boundary correction for added variances.
    - After `"nuts"`: PSIS-LOO and WAIC on the marginal likelihood of whole persons, best first.
    - Items beside scores, whose likelihoods are of different data: cross-validation over persons of each visit's
      total, predicted from that person's earlier visits.

    Args:
        *fits: A dict of fits by name, or the fits themselves.
        by: What is predicted: a whole `"person"`, one `"response"` given the person's others (item posteriors), or a
            visit's `"total"`. By default `"total"` for items beside scores, and otherwise `"person"`.
        draws: How many of a posterior's draws LOO and WAIC start with. Where they are too few, all are used.
        folds: The number of refits of each model for `by="total"`. By default 5, or 2 from 5,000 persons on.
        seed: For the folds and predictions of `by="total"`.

    Raises:
        LongirtError: For fits to different rows, sums against means, and likelihoods that cannot be compared: by
            different methods, of items and of scores, or by REML with different fixed effects.
    """
    named = _named(fits)
    if surveyed := [name for name, fit in named.items() if fit.recipe.survey]:
        raise LongirtError(
            f"{surveyed[0]!r} has weights= or cluster=, under which likelihood ratios, AIC and cross-validation over "
            "persons do not hold. Test terms in the larger fit: by p in summary(), or p_joint in contrast()."
        )
    require_number("draws", draws, 100, whole=True)
    if folds is not None:
        require_number("folds", folds, 2, whole=True)
    require_seed(seed)
    if by is None:
        by = "total" if len({fit.recipe.has_items for fit in named.values()}) > 1 else "person"
    require_choice("by", by, ("person", "response", "total"))
    if by != "person" and any(fit.subscales for fit in named.values()):
        raise LongirtError("Fits of several traits are compared by='person', with other fits of the same responses.")
    if by == "total":
        table = cross_validation_table(named, folds, seed)
    else:
        require_same_likelihood(named)
        if all(fit.method == "nuts" for fit in named.values()):
            table = loo_table(named, by, draws)
        elif by == "person":
            table = likelihood_table(named)
        else:
            raise LongirtError("by='response' needs posteriors. Fit with method='nuts', or drop by= for AIC and BIC.")
    return _with_warnings(table.rename_axis("model"), named)


def _named(given: tuple[Any, ...]) -> Fits:
    fits = given[0] if len(given) == 1 and isinstance(given[0], Mapping | list | tuple) else given
    values = list(fits.values() if isinstance(fits, Mapping) else fits)
    if len(values) < 2 or not all(isinstance(fit, Fitted) for fit in values):
        raise LongirtError("compare needs two or more results of longirt.fit: compare({'small': a, 'large': b}).")
    if isinstance(fits, Mapping):
        return dict(fits)
    return {f"{number} {fit.specification.name}": fit for number, fit in enumerate(values, 1)}


def _with_warnings(table: pd.DataFrame, fits: Fits) -> pd.DataFrame:
    """The `warning` column is issued, and kept only if it has any, so that it travels with the numbers."""
    for name, fit in fits.items():
        if not fit.estimate.converged:
            table.loc[name, "warning"] = f"The fit has NOT CONVERGED. {table.loc[name, 'warning']}".strip()
    for name, text in table["warning"].items():
        if text:
            warnings.warn(f"{name}: {text}", LongirtWarning, stacklevel=3)
    return table if any(table["warning"]) else table.drop(columns="warning")
