"""Total scores, and the outcome of a score model.

- Category numbers already in hand: `total_scores`.
- Several items whose values may be fractions: `code_for_totals`, and then `frame_totals`.
"""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.answers import Code, as_list, folded, missing_by_item
from longirt.data.coding import Coding
from longirt.data.numbers import types_by_item
from longirt.data.numeric_column import numbers_and_words
from longirt.data.responses import categories_by_item, code_responses
from longirt.data.table import require_columns
from longirt.errors import LongirtError
from longirt.wording import counted, listed

SCORES = ("sum", "mean", "percent")  # the last runs from 0 at the lowest total to 100 at the highest


def total_scores(
    codes: np.ndarray,
    coding: Coding,
    *,
    score: str = "sum",
    visit: np.ndarray | None = None,
    numbers: np.ndarray | None = None,
) -> np.ndarray:
    """Each row's sum or mean in the user's codes, from category numbers [row, item].

    A row with at least half its items answered is prorated by the share of the scale's range that they span; any
    other row is NaN. `visit` labels each row's visit, so that an item absent from a whole visit can be refused.
    Continuous and count items take their values from `numbers`. They have no range, so a gap in one leaves no total.
    """
    return _prorated(item_points(codes, coding, numbers), coding, score, visit)


def item_points(codes: np.ndarray, coding: Coding, numbers: np.ndarray | None = None) -> np.ndarray:
    """[item, row], NaN in the gaps, and for continuous and count items without their `numbers` [row, item]."""
    found = np.stack(
        [np.array([*points, np.nan])[column] for points, column in zip(_points(coding), codes.T, strict=True)]
    )
    if coding.types and numbers is not None:
        found[coding.is_number] = np.where(codes < 0, np.nan, numbers).T[coding.is_number]
    return found


def points_table(coding: Coding, score: str = "sum") -> np.ndarray:
    """[item, category]: what each answer adds to the sum or mean. Zero for a category that an item lacks.

    A continuous or count item has its moments in place of probabilities, so its row picks the mean.
    """
    table = np.zeros(coding.exists.shape)
    table[coding.exists] = np.concatenate(_points(coding))
    table[coding.is_number, 1:2] = 1.0
    origins, unit = origins_and_unit(coding, score)
    return (table - origins[:, None] * coding.exists) / unit


def origins_and_unit(coding: Coding, score: str) -> tuple[np.ndarray, float]:
    """A total is the sum over the items of their points less their origins [item], over the unit."""
    if score != "percent":
        return np.zeros(len(coding.items)), len(coding.items) if score == "mean" else 1
    if coding.is_number.any():
        raise LongirtError("score='percent' needs a highest total, and continuous or count items have none.")
    low, high = (np.array(list(map(end, _points(coding)))) for end in (min, max))
    return low, (high - low).sum() / 100


def _points(coding: Coding) -> tuple[tuple[float, ...], ...]:
    if coding.points is None:
        raise LongirtError(
            "Option codes are not points, so these items have no total. Give the correct options in key=, or ask for "
            "of='trait'."
        )
    return coding.points


def _prorated(points: np.ndarray, coding: Coding, score: str, visit: np.ndarray | None) -> np.ndarray:
    coding.require_aligned("A total score")
    if visit is not None:
        refuse_absent_items(~np.isnan(points), np.asarray(visit), coding.items)
    rated = points[~coding.is_number]
    answered = ~np.isnan(rated)
    scored = 2 * answered.sum(axis=0) >= len(rated)
    low = np.array([min(item) for item in _points(coding) if item])
    span = np.array([max(item) for item in _points(coding) if item]) - low
    totals = np.where(scored, np.nansum(rated, axis=0), np.nan)
    partial = scored & ~answered.all(axis=0)
    given = answered[:, partial]
    spanned = span @ given
    share = np.divide(totals[partial] - low @ given, spanned, out=np.zeros(len(spanned)), where=spanned > 0)
    totals[partial] = low.sum() + share * span.sum()
    totals += points[coding.is_number].sum(axis=0)
    origins, unit = origins_and_unit(coding, score)
    return (totals - origins.sum()) / unit


def on_another_form(answered: np.ndarray, *groupings: np.ndarray) -> np.ndarray:
    """[row]: whether its whole visit or group lacks an item, so that no total compares. `answered` is [item, row]."""
    numbered = [pd.factorize(labels, use_na_sentinel=False)[0] for labels in groupings]
    return np.logical_or.reduce([_absent_items(answered, group)[0][:, group].any(axis=0) for group in numbered])


def _absent_items(answered: np.ndarray, visits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[item, visit]: whether no row with a total has it; and [visit]: how many such rows there are."""
    scored = 2 * answered.sum(axis=0) >= len(answered)
    sizes = np.bincount(visits, scored)
    # Where times are nearly unique, a "visit" of one or two rows that lacks an item is only a skipped item.
    shared = (sizes >= 10) | ((sizes >= 2) & (sizes >= 0.1 * sizes.sum()))
    return np.stack([shared & (np.bincount(visits, given & scored) == 0) for given in answered]), sizes


def refuse_absent_items(answered: np.ndarray, visit: np.ndarray, items: tuple[str, ...]) -> None:
    """`answered` is [item, row], and `visit` labels each row's visit or group."""
    visits = pd.factorize(visit, use_na_sentinel=False)[0]
    absent, sizes = _absent_items(answered, visits)
    if absent.any():
        first = np.argmax(absent.any(axis=0))
        names = [item for item, gone in zip(items, absent[:, first], strict=True) if gone]
        raise LongirtError(
            f"Nobody answered {listed(names)} at one whole visit or arm ({counted(int(sizes[first]), 'row')}, from "
            f"row {np.argmax(visits == first) + 1}). A prorated total would mistake the absent item's difficulty for "
            "change. Total only the items asked at every visit, leave that visit out, or use an item model."
        )


def code_for_totals(
    frame: pd.DataFrame, items: Iterable[str], *, categories: Any = None, missing: Any = None, **options: Any
) -> Coding:
    """`code_responses` for items that are only summed: a fraction is checked as the code nearest to it."""
    names = tuple(as_list(items))
    require_columns(frame, names, "item")
    declared = [[folded(code) for code in as_list(codes)] for codes in categories_by_item(categories, names)]
    types = types_by_item(options.get("item_types"), names)
    snapped, _ = _without_fractions(frame, names, missing_by_item(frame, missing, names), declared, types)
    return code_responses(snapped, names, categories=categories, missing=missing, **options)


def frame_totals(
    frame: pd.DataFrame, coding: Coding, *, score: str = "sum", visit: np.ndarray | None = None
) -> np.ndarray:
    """`total_scores` straight from a table, in which items may hold fractions between their codes."""
    require_columns(frame, coding.items, "item")
    snapped, remainders = _without_fractions(frame, coding.items, coding.missing, coding.values, coding.types)
    points = item_points(coding.encode(snapped), coding, coding.numbers(frame))
    for item, remainder in remainders.items():
        points[coding.items.index(item)] += -remainder if item in coding.reversed else remainder
    return _prorated(points, coding, score, visit)


def _without_fractions(
    frame: pd.DataFrame,
    items: Sequence[str],
    missing: Sequence[Sequence[Code]],
    known: Sequence[Sequence[Code]],
    types: Sequence[str],
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """The frame with each fraction moved to its nearest code, and by item what that took off."""
    frame = frame.copy(deep=False)
    remainders = {}
    for item, gaps, codes, kind in zip_longest(items, missing, known, types):
        if kind or frame[item].dtype.kind not in "fO":
            continue
        numbers, words = numbers_and_words(frame[item], gaps)
        fraction = np.isfinite(numbers) & (numbers != np.round(numbers))
        if fraction.any() and not words.any():
            nearest = _nearest_codes(numbers, np.sort([code for code in codes if isinstance(code, float)]))
            frame[item] = np.where(fraction, nearest, numbers)
            remainders[item] = np.subtract(numbers, nearest, out=np.zeros(len(numbers)), where=fraction)
    return frame, remainders


def _nearest_codes(numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    if not len(codes):
        # Outward at the ends, so that the scale covers every value.
        finite = numbers[np.isfinite(numbers)]
        low = finite.min()
        high = finite.max()
        return np.select([numbers == low, numbers == high], [np.floor(low), np.ceil(high)], np.round(numbers))
    nearest = codes[np.searchsorted((codes[1:] + codes[:-1]) / 2, numbers)]
    return np.where((codes[0] <= numbers) & (numbers <= codes[-1]), nearest, numbers)
