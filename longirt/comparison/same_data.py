"""Whether fits are of the same data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.results.core.fitted import Fitted
from longirt.wording import listed

Fits = dict[Any, Fitted]

SAME_ROWS = (
    "Fit every model to one table, in one order, after dropping the rows that have a gap in any model's covariates."
)


def against_first(fits: Fits) -> Iterator[tuple[str, Fitted, Fitted]]:
    """Each later fit with the first, and their names for a message."""
    (first_name, first), *others = fits.items()
    for name, fit in others:
        yield f"{first_name!r} and {name!r}", first, fit


def require_same_likelihood(fits: Fits) -> None:
    for names, first, other in against_first(fits):
        if first.recipe.has_items != other.recipe.has_items:
            raise LongirtError(
                f"{names} are likelihoods of different data, the items and their score. Use by='total', which "
                "compares how well they predict totals."
            )
        if first.method != other.method:
            raise LongirtError(
                f"{names} were fitted by different methods, {first.method!r} and {other.method!r}. Refit with one."
            )
        _require_same_responses(names, first, other)
        if first.method == "reml" and not _same_fixed_effects(first, other):
            raise LongirtError(
                f"{names} have different fixed effects, so their REML likelihoods cannot be compared. Refit both with "
                "method='ml'."
            )


def require_same_score(names: str, first: Fitted, other: Fitted) -> None:
    if first.recipe.score != other.recipe.score and len(first.recipe.items) > 1 < len(other.recipe.items):
        raise LongirtError(
            f"{names} are on different scales, such as the items' sum and their mean. Refit with one score=."
        )


def require_same_persons(names: str, first: np.ndarray, other: np.ndarray) -> None:
    if not _same_up_to_labels(first, other):
        raise LongirtError(
            f"{names} divide the rows into different persons, so leaving one out means different things. Name the same "
            "column in person= for every fit."
        )


def _require_same_responses(names: str, first: Fitted, other: Fitted) -> None:
    rows = first.design.used
    other_rows = other.design.used
    if len(rows) != len(other_rows):
        raise LongirtError(f"{names} were fitted to different rows, {len(rows):,} and {len(other_rows):,}. {SAME_ROWS}")
    ours, theirs = (fit.specification.data(fit.design.used) for fit in (first, other))
    if not first.recipe.has_items:
        require_same_score(names, first, other)
        same = ours.response.shape == theirs.response.shape and np.allclose(ours.response, theirs.response, rtol=1e-12)
    elif apart := sorted(set(first.recipe.items) ^ set(other.recipe.items)):
        raise LongirtError(f"{names} are of different items: only one has {listed(apart)}. Fit the same items.")
    else:  # reversing or renaming categories leaves the data the same
        order = [other.recipe.items.index(item) for item in first.recipe.items]
        codes, other_codes = (np.where(data.observed, data.response, np.nan) for data in (ours, theirs))
        same = np.array_equal(ours.observed, theirs.observed[:, order]) and _numbers(first) == _numbers(other)
        same = same and all(map(_same_up_to_labels, codes.T, other_codes[:, order].T, strict=True))
    if not same:
        raise LongirtError(f"{names} were fitted to different rows or responses. {SAME_ROWS} Use one missing= too.")


def _numbers(fit: Fitted) -> dict[str, tuple[str, bytes]]:
    """The type and values of each continuous or count item. A density compares only with another in the same units."""
    codings = [part.outcome.item_coding() for part in fit.subscales.values() or [fit]]
    kinds = {item: kind for coding in codings for item, kind in zip(coding.items, coding.types, strict=False) if kind}
    columns = dict(zip(fit.recipe.items, fit.specification.data(fit.design.used).response.T, strict=True))
    return {item: (kind, columns[item].tobytes()) for item, kind in kinds.items()}


def _same_up_to_labels(first: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(pd.factorize(first)[0], pd.factorize(other)[0])


def _same_fixed_effects(first: Fitted, other: Fitted) -> bool:
    """In any order, but in the same units: REML depends on those too."""
    ours, theirs = (np.unique(fit.design.used.fixed.T, axis=0) for fit in (first, other))
    return np.array_equal(ours, theirs) and first.recipe.randomized == other.recipe.randomized
