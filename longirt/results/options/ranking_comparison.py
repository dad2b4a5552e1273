"""Where two fits rank the same options differently, and whether sampling error can explain it."""

import warnings
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from longirt.arguments import require_choice
from longirt.errors import LongirtError, LongirtWarning
from longirt.results.core.fitted import Fitted
from longirt.results.core.uncertainty import CONFIDENCE, holm, interval, tails
from longirt.results.options.option_slopes import Ranked, ranked_items
from longirt.results.options.ranking import ranking_table

_ALPHA = 0.05
_OUTLYING = 3.0  # a pair that differs by this many standard errors takes no part in linking the units


class _Gaps(NamedTuple):
    """Differences of slopes within one fit, for each pair of options."""

    estimate: np.ndarray
    variance: np.ndarray
    draws: np.ndarray  # [draw, pair]
    fit: Fitted

    def relative(self, weight: np.ndarray) -> _Gaps:
        """As multiples of their weighted sum, in which the trait's unit and its sampling error cancel."""
        return _gaps(self.fit, self.estimate / (self.estimate @ weight), self.draws / (self.draws @ weight)[:, None])


def compare_rankings(fit: Fitted, other: Fitted, *, by: str = "pair", confidence: float = CONFIDENCE) -> pd.DataFrame:
    """Compare the ranking of options in two fits, on the items and options that they share.

    Each fit has its own unit of the trait, so the other's slopes are first stretched to this fit's. The two are taken
    as independent samples, which errs on the cautious side when they have persons in common.

    Args:
        other: A fit to another group, data set or occasion, or of the other model for options.
        by: `"pair"` gives a row for each two options of an item: the `gap` by which `option` leads `versus`
            here, the `other_gap`, their difference as `estimate`, `se`, `lower` and `upper`, and `p_adjusted` by
            Holm's method over all rows. `swapped` marks a different order, and `exceeds_error` an adjusted p under
            0.05. `"item"` gives both rankings of each item, the number of pairs `swapped`, how many of those
            are `swapped_beyond_error`, and whether any gap's difference `exceeds_error`.
        confidence: The level of the intervals. It changes no flag.
    """
    require_choice("by", by, ("pair", "item"))
    tails(confidence)
    if not isinstance(other, Fitted):
        raise LongirtError(f"compare_rankings needs a second fit, not a {type(other).__name__}.")
    ours = ranked_items(fit)
    theirs = ranked_items(other)
    pairs = _shared_pairs(ours, theirs)
    table = pairs.assign(**_differences(_pair_gaps(fit, ours, pairs), _pair_gaps(other, theirs, pairs), confidence))
    if by == "pair":
        return table
    table["swapped_beyond_error"] = table["swapped"] & table["exceeds_error"]
    totals = {"swapped": "sum", "swapped_beyond_error": "sum", "exceeds_error": "any"}
    items = table.groupby("item", sort=False).agg(totals)
    items.insert(0, "other_ranking", ranking_table(other, theirs).groupby("item")["ranking"].first())
    items.insert(0, "ranking", ranking_table(fit, ours).groupby("item")["ranking"].first())
    return items.reset_index()


def _shared_pairs(ours: dict[str, Ranked], theirs: dict[str, Ranked]) -> pd.DataFrame:
    pairs = [
        (item, *pair)
        for item in ours
        if item in theirs
        for pair in combinations([label for label in ours[item].labels if label in theirs[item].labels], 2)
    ]
    if len(pairs) < 2:
        raise LongirtError(
            "The two fits have too few options in common to compare. Items are matched by column name and options "
            "by label, so name and code them alike in both tables."
        )
    return pd.DataFrame(pairs, columns=["item", "option", "versus"])


def _pair_gaps(fit: Fitted, items: dict[str, Ranked], pairs: pd.DataFrame) -> _Gaps:
    options = pd.MultiIndex.from_tuples([(item, label) for item, ranked in items.items() for label in ranked.labels])
    first, second = (options.get_indexer(pd.MultiIndex.from_frame(pairs[["item", n]])) for n in ("option", "versus"))
    slopes = np.hstack([ranked.slopes for ranked in items.values()])
    draws = np.hstack([ranked.draws for ranked in items.values()])
    return _gaps(fit, slopes[first] - slopes[second], draws[:, first] - draws[:, second])


def _gaps(fit: Fitted, estimate: np.ndarray, draws: np.ndarray) -> _Gaps:
    return _Gaps(estimate, interval(fit.estimate, draws, estimate).se ** 2, draws, fit)


def _differences(ours: _Gaps, theirs: _Gaps, confidence: float) -> dict[str, np.ndarray]:
    other_gap, se = _linked(ours, theirs)
    difference = ours.estimate - other_gap
    half_width = ndtri(tails(confidence)[1]) * se
    p_adjusted = holm(2 * ndtr(-np.abs(difference) / se))
    return {
        "gap": ours.estimate,
        "other_gap": other_gap,
        "estimate": difference,
        "se": se,
        "lower": difference - half_width,
        "upper": difference + half_width,
        "p_adjusted": p_adjusted,
        "swapped": other_gap < 0,
        "exceeds_error": p_adjusted < _ALPHA,
    }


def _linked(ours: _Gaps, theirs: _Gaps) -> tuple[np.ndarray, np.ndarray]:
    """The other fit's gaps in this fit's unit, and the standard error of the difference."""
    precision = 1 / (ours.variance + theirs.variance)
    direction = 1 if (ours.estimate * theirs.estimate) @ precision >= 0 else -1
    if direction < 0:
        message = "The two traits point opposite ways, so the other fit's gaps were turned round. Fit both with key=."
        warnings.warn(message, LongirtWarning, stacklevel=4)
    weight = (ours.estimate + direction * theirs.estimate) * precision
    for _ in range(4):
        here = ours.relative(weight)
        there = theirs.relative(weight)
        unit = ours.estimate @ weight
        se = np.sqrt(here.variance + there.variance)
        z = np.abs(here.estimate - there.estimate) / se
        weight = (ours.estimate + direction * theirs.estimate) * precision * (z <= max(_OUTLYING, np.quantile(z, 0.7)))
    return there.estimate * unit, se * abs(unit)
