"""The range and step of items with whole-number codes, where nobody declared them.

Two questions are settled here: which codes are stray, and whether an item that lacks an end category has a shorter
scale or merely got no such answer. docs/data.md states the rules for users.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from longirt.errors import LongirtError

Counts = dict[int, int]
"""Responses by code. A code that has a label but was never chosen has the count 0."""

LONGEST_RATING = 11  # 0-10; anything longer is a wide scale, on which gaps are natural
_FEW = 10  # responses
_CUSTOMARY_MISSING = re.compile(r"-[789]|-?(66+|77+|88+|9+[5-9])")
_NOT_AN_ITEM = re.compile(r"(.*[_. ])?(p?id|u?subj(ect)?(id)?|person|participant|patient|age)|age[_. ].*", re.I)


class Span(NamedTuple):
    """Evenly spaced codes."""

    low: int
    high: int
    step: int

    @property
    def codes(self) -> range:
        return range(self.low, self.high + 1, self.step)

    @property
    def size(self) -> int:
        return (self.high - self.low) // self.step + 1


def is_customary_missing(code: int) -> bool:
    """Whether a code is one that surveys use for 'no answer': -9, 88, 99, 999 and the like."""
    return bool(_CUSTOMARY_MISSING.fullmatch(str(code)))


def steps_of(items: list[Counts]) -> list[int]:
    """The distance between neighbouring codes of each item: 25 for 0/25/50/75/100, and usually 1."""
    ordinary = [[code for code in counts if not is_customary_missing(code)] for counts in items]
    pooled = {code for codes in ordinary for code in codes}
    shared = _spacing(pooled)
    if shared != 2 and len(pooled) < 4 and not (shared % 5 == 0 and max(pooled, default=0) >= 10):
        shared = 1  # too few codes to tell 0, 3, 9 from a scale in threes
    round_steps = {step for codes in ordinary if len(codes) >= 3 and (step := _spacing(codes)) % 5 == 0}
    return [min((step for step in round_steps if _spacing(codes) % step == 0), default=shared) for codes in ordinary]


def _spacing(codes: Iterable[int]) -> int:
    spacing = math.gcd(*(high - low for low, high in pairwise(sorted(codes))))
    return spacing if 0 < spacing <= 100 else 1


def stray_codes(items: list[Counts], steps: list[int]) -> list[list[int]]:
    """By item, the codes that do not belong to its scale."""
    strays = [_far_codes(counts, step) for counts, step in zip(items, steps, strict=True)]
    kept = {code for counts, stray in zip(items, strays, strict=True) for code in counts if code not in stray}
    detached = _detached_codes(kept) if set(steps) == {1} else set()
    return [sorted({*stray, *(detached & set(counts))}) for counts, stray in zip(items, strays, strict=True)]


def _detached_codes(pooled: set[int]) -> set[int]:
    """A 9 beside 1-7, or a -1 beside 1-5: usual missing codes, beyond one step that no item uses."""
    low = min(pooled)
    high = max(pooled)
    if 0 not in pooled and -2 <= low < 0 and -low < high < LONGEST_RATING:
        return {code for code in pooled if code < 0}
    unused = [code for code in (6, 7, 8) if low < code < high <= 9 and code not in pooled]
    return {code for code in pooled if unused and code > unused[0]}


def _far_codes(counts: Counts, step: int) -> list[int]:
    """The codes of one item that lie beyond two or more unused steps; on a wide scale, far beyond the rest."""
    origin = max(counts, key=lambda code: (not is_customary_missing(code), counts[code]))
    on_grid = {code: count for code, count in counts.items() if (code - origin) % step == 0}
    runs = _runs(on_grid, step)
    # Missing codes can outnumber the answers, so a run made only of them is the last choice.
    main = max(runs, key=lambda run: (not _could_be_missing(run), len(run) > 1, _total(counts, run)))
    ordinary = [code for code in on_grid if not is_customary_missing(code)]
    scattered = len(_runs(ordinary, step)) > 3 and _total(counts, main) < 0.9 * _total(counts, ordinary)
    kept = _wide_scale(on_grid) if ordinary and (scattered or len(main) > LONGEST_RATING) else main
    return sorted(set(counts) - {*kept, *main})


def _could_be_missing(run: list[int]) -> bool:
    return all(code in (7, 8, 9) or is_customary_missing(code) for code in run)


def _runs(codes: Iterable[int], step: int) -> list[list[int]]:
    runs: list[list[int]] = []
    for code in sorted(codes):
        if not runs or code - runs[-1][-1] > 2 * step:
            runs.append([])
        runs[-1].append(code)
    return runs


def _total(counts: Counts, codes: Iterable[int]) -> int:
    return sum(counts[code] for code in codes)


def _wide_scale(counts: Counts) -> list[int]:
    """The codes that belong to a wide scale."""
    kept = sorted(code for code in counts if not is_customary_missing(code))
    while len(kept) > 2:
        gap, cut = max((high - low, at) for at, (low, high) in enumerate(pairwise(kept), start=1))
        few, most = sorted([kept[:cut], kept[cut:]], key=lambda side: _total(counts, side))
        if gap <= most[-1] - most[0] or _total(counts, few) > 0.1 * _total(counts, kept):
            break
        kept = most
    margin = (kept[-1] - kept[0]) / 4
    lowest = kept[0] - margin if kept[0] < 0 else 0
    return kept + [code for code in counts if is_customary_missing(code) and lowest <= code <= kept[-1] + margin]


def refuse_non_items(names: list[str], items: list[Counts]) -> None:
    """Refuse a column of ids or ages among the items."""
    for name, counts in zip(names, items, strict=True):
        others = [other for other in items if other is not counts]
        low = min(counts)
        high = max(counts)
        wide = len(counts) > LONGEST_RATING
        beside_ratings = bool(others) and 2 * sum(len(other) <= LONGEST_RATING for other in others) > len(others)
        apart = beside_ratings and low > 2 + sorted(max(other) for other in others)[len(others) // 2]
        numbered = wide and beside_ratings and len(counts) == high - low + 1 and set(counts.values()) == {1}
        named = (wide or (len(others) > 0 and high > max(map(max, others)))) and _NOT_AN_ITEM.fullmatch(name)
        if (apart and not all(map(is_customary_missing, counts))) or numbered or named:
            raise LongirtError(
                f"Column {name!r} looks like an id or a covariate, not an item: it has {len(counts)} different "
                f"values from {low} to {high}. Take it out of the items, or declare its codes with "
                f"categories={{{name!r}: range({low}, {high + 1})}}."
            )


def scale_spans(items: list[Counts], steps: list[int]) -> list[Span]:
    """Each item's scale: a wider one that its fellow items show, if its answers could come from that, else its own."""
    own = [Span(min(counts), max(counts), step) for counts, step in zip(items, steps, strict=True)]
    usual = {span for span, n_items in Counter(own).items() if 2 * n_items >= len(own)}
    scales = {_union([span for span in own if span.step == step]) for step in set(steps)}
    chosen = list(own)
    # Wide and well-filled items go first, since they establish the scales that the others may join.
    for at in sorted(range(len(own)), key=lambda at: (-own[at].size, -items[at][own[at].high], own[at])):
        fitting = [scale for scale in scales if _could_be(items[at], own[at], scale, scale in usual)]
        chosen[at] = min(fitting, key=lambda scale: (scale.size, scale), default=own[at])
        scales.add(chosen[at])
    return chosen


def _union(spans: list[Span]) -> Span:
    return Span(min(span.low for span in spans), max(span.high for span in spans), spans[0].step)


def _could_be(counts: Counts, own: Span, scale: Span, usual: bool) -> bool:
    below = (own.low - scale.low) // own.step
    above = (scale.high - own.high) // own.step
    if scale.step != own.step or (own.low - scale.low) % own.step or min(below, above) < 0:
        return False
    if own.size == 1:
        return usual or scale.size <= LONGEST_RATING
    if scale.size > LONGEST_RATING and scale.size > 2 * own.size:
        return False
    binary = own.size == 2 and below == 0

    def is_open(end: int, short: int) -> bool:
        few = counts[end] < _FEW
        just_short = short == 1 and not binary and (usual or few)
        return short == 0 or just_short or (few and counts[end] < 0.2 * sum(counts.values()))

    return (own.low > own.step or is_open(own.low, below)) and is_open(own.high, above)
