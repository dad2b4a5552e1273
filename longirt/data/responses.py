"""Check a table's responses and the options about them, and settle their `Coding`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.adam import refuse_derived_rows
from longirt.data.answers import (
    Answers,
    Code,
    as_list,
    by_item,
    code_of,
    folded,
    missing_by_item,
    require_items,
    too_many_categories,
)
from longirt.data.categories import Categories, declared_categories, ordered_categories, unordered_categories
from longirt.data.coding import Coding, all_answers, bare_label
from longirt.data.direction import opposed_items
from longirt.data.limits import MAX_CATEGORIES, MAX_ITEMS
from longirt.data.numbers import as_ranks, check_numbers, types_by_item
from longirt.data.ranges import LONGEST_RATING
from longirt.data.table import require_columns
from longirt.errors import LongirtError
from longirt.wording import listed, shown


def code_responses(
    frame: pd.DataFrame,
    items: Iterable[str],
    *,
    ordered: bool = True,
    categories: Any = None,
    reverse: Any = None,
    missing: Any = None,
    key: Any = None,
    item_types: Any = None,
    allow_constant: bool = False,
    person: np.ndarray | None = None,
) -> Coding:
    """Check the responses and settle each item's categories.

    `categories`, `missing` and `key` are for all items, or by item in a dict; `key` may be a list in item order.
    `ordered=False` is for options with no order; otherwise a key scores them as wrong or right. `allow_constant`
    accepts items that got one answer only.
    `person` labels each row's person, so that the search for opposed items does not count visits as independent.
    """
    names = _item_names(frame, items)
    refuse_derived_rows(frame)
    if types := types_by_item(item_types, names):
        if key is not None or not ordered:
            raise LongirtError("item_types= goes with ordered items, and not with key= or options without an order.")
        given = {"categories": categories, "reverse": reverse, "missing": missing, "allow_constant": allow_constant}
        return _with_numbers(frame, names, types, person, **given)
    if ordered and key is not None:
        given = {"categories": categories, "reverse": reverse, "missing": missing, "key": key}
        return _wrong_or_right(code_responses(frame, names, ordered=False, allow_constant=allow_constant, **given))
    gaps = missing_by_item(frame, missing, names)
    keys = _keys(key, names)
    turned = _reversed(reverse, names, ordered)
    answers = all_answers(frame, names, gaps)
    declared = categories_by_item(categories, names)
    found = _categories(answers, declared, gaps, keys, ordered, allow_constant)
    for name, item, given in zip(names, found, declared, strict=True):
        if name in turned and given is None:
            _require_known_ends(name, item)
    correct = None if key is None else tuple(map(_key_index, names, found, keys, strict=True))
    directions = [-1 if name in turned else 1 for name in names]
    coding = Coding(
        items=names,
        labels=tuple(item.labels[::way] for item, way in zip(found, directions, strict=True)),
        points=tuple(map(_points, found, directions, strict=True)) if ordered else _key_points(found, correct),
        key=correct,
        reversed=turned,
        opposed=(),
        values=tuple(item.codes[::way] for item, way in zip(found, directions, strict=True)),
        missing=gaps,
    )
    codes = coding.encode_answers(answers)
    _refuse_total(codes, coding)
    if not ordered or reverse is not None:
        return coding
    return replace(coding, opposed=tuple(names[at] for at in np.flatnonzero(opposed_items(codes, person))))


def _wrong_or_right(choices: Coding) -> Coding:
    """The categories are words, so that an option's code is never taken for one."""
    words = (("wrong", "right"),) * len(choices.items)
    return replace(choices, labels=words, values=words, points=((0.0, 1.0),) * len(words), key=None, choices=choices)


def _with_numbers(
    frame: pd.DataFrame, names: tuple[str, ...], types: tuple[str, ...], person: np.ndarray | None, **given: Any
) -> Coding:
    """The items with categories are coded as a scale of their own, and the others are put in their places."""
    rated = tuple(name for name, kind in zip(names, types, strict=True) if not kind)
    gaps = missing_by_item(frame, given["missing"], names)
    turned = _reversed(given["reverse"], names, True)
    named = given["categories"] if isinstance(given["categories"], Mapping) else ()
    if wrong := [name for name in names if name not in rated and (name in turned or name in named)]:
        raise LongirtError(
            f"A continuous or count item has no categories to declare or reverse, so take {listed(wrong)} out of "
            "categories= and reverse=. To turn a continuous item round, subtract it from its maximum in the data."
        )
    ranks = {
        name: as_ranks(check_numbers(frame, name, kind, given["missing"], codes))
        for name, kind, codes in zip(names, types, gaps, strict=True)
        if kind
    }
    fields: dict[str, Any] = dict.fromkeys(("labels", "points", "values"), ((),) * len(names))
    if rated:
        missing = {name: codes for name, codes in zip(names, gaps, strict=True) if name in rated}
        theirs: dict[str, Any] = {**given, "missing": missing, "reverse": list(turned)}
        own = code_responses(frame, rated, **theirs)
        ranks |= dict(zip(rated, own.encode(frame).T, strict=True))
        for field in fields:
            fields[field] = tuple(getattr(own, field)[rated.index(name)] if name in rated else () for name in names)
    opposed = opposed_items(np.column_stack([ranks[name] for name in names]), person) & (given["reverse"] is None)
    against = tuple(names[at] for at in np.flatnonzero(opposed))
    return Coding(names, **fields, key=None, reversed=turned, opposed=against, missing=gaps, types=types)


def _refuse_total(codes: np.ndarray, coding: Coding) -> None:
    """Refuse a total among its own items, as CDISC and REDCap exports invite."""
    widest = int(np.argmax(coding.n_categories))
    if len(coding.items) < 3 or sorted(coding.n_categories)[-2] == coding.n_categories[widest] or coding.points is None:
        return
    complete = codes[(codes >= 0).all(axis=1)]
    _, agreeing = np.unique(complete.sum(axis=1) - 2 * complete[:, widest], return_counts=True)
    # Recorded totals have the odd slip, so nine rows in ten are enough. Rows at the floor agree by chance.
    varied = len(complete) and np.bincount(complete[:, widest]).max() < 0.7 * len(complete)
    if varied and len(np.unique(complete[:, widest])) > 4 and agreeing.max() >= 0.9 * len(complete):
        raise LongirtError(
            f"Column {coding.items[widest]!r} is the total of the other items. Take it out of the items."
        )


def _item_names(frame: pd.DataFrame, items: Iterable[str]) -> tuple[str, ...]:
    names = tuple(as_list(items))
    if not 0 < len(names) <= MAX_ITEMS:
        raise LongirtError(f"{len(names):,} items were listed. Give at least one and at most {MAX_ITEMS}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise LongirtError(f"The items list {listed(repeated)} more than once. List each item once.")
    require_columns(frame, names, "item")
    return names


def categories_by_item(categories: Any, items: tuple[str, ...]) -> list[Any]:
    """The `categories=` option per item. A dict whose keys are numbers is one `{code: label}` for all items."""
    codebook = isinstance(categories, Mapping) and categories and not any(isinstance(code, str) for code in categories)
    return [categories] * len(items) if codebook else by_item(categories, items, "categories")


def _keys(key: Any, items: tuple[str, ...]) -> list[Any]:
    if key is None:
        return [None] * len(items)
    if isinstance(key, pd.Series) and set(items) <= set(key.index):
        key = {item: key[item] for item in items}
    keys = (
        as_list(key) if isinstance(key, Iterable) and not isinstance(key, str | Mapping) else by_item(key, items, "key")
    )
    if len(keys) != len(items):
        raise LongirtError(f"key= has {len(keys)} entries for {len(items)} items. Give one per item, in their order.")
    if absent := [
        item for item, option in zip(items, keys, strict=True) if as_list(option) != [option] or pd.isna(option)
    ]:
        raise LongirtError(f"key= needs exactly one correct option for every item. Give one for {listed(absent)}.")
    return keys


def _reversed(reverse: Any, items: tuple[str, ...], ordered: bool) -> tuple[str, ...]:
    if isinstance(reverse, bool):
        reverse = items if reverse else ()
    names = as_list(reverse)
    require_items(names, items, "reverse")
    turned = tuple(item for item in items if item in names and (not isinstance(reverse, Mapping) or reverse[item]))
    if turned and not ordered:
        raise LongirtError("reverse= has no meaning for options with no order. Leave it out; key= sets the direction.")
    return turned


def _categories(
    answers: list[Answers],
    declared: list[Any],
    missing: tuple[tuple[Code, ...], ...],
    keys: list[Any],
    ordered: bool,
    allow_constant: bool,
) -> list[Categories]:
    for item, given in zip(answers, declared, strict=True):
        if not allow_constant or (given is None and not item.counts):
            _require_variation(item)
    free = [at for at, given in enumerate(declared) if given is None]
    undeclared = [answers[at] for at in free]
    inferred = iter(
        ordered_categories(undeclared) if ordered else unordered_categories(undeclared, [keys[at] for at in free])
    )
    found = [
        next(inferred) if given is None else declared_categories(item, given, gaps)
        for item, given, gaps in zip(answers, declared, missing, strict=True)
    ]
    for item, categories in zip(answers, found, strict=True):
        if len(categories.codes) > MAX_CATEGORIES:
            raise too_many_categories(item.item, f"{len(categories.codes)} categories")
    return found


def _require_known_ends(item: str, categories: Categories) -> None:
    """On a wide scale the extreme answers are seldom its ends, and reversing between them would shift the totals."""
    low = categories.points[0]
    high = categories.points[-1]
    if len(categories.codes) > LONGEST_RATING and not (low in (0, 1, -high) and high % 10 == 0):
        raise LongirtError(
            f"Item {item!r} cannot be reversed until its scale is known: the answers run from {shown(low)} to "
            f"{shown(high)}. Declare it, as in categories={{{item!r}: range(0, 101)}}."
        )


def _require_variation(answers: Answers) -> None:
    if not answers.counts:
        raise LongirtError(f"Item {answers.item!r} has no responses. Take it out of the items, or check missing=.")
    cells = list(answers.counts)
    if len(set(map(folded, cells))) == 1 or (len(set(map(code_of, cells))) == 1 and float in map(type, cells)):
        raise LongirtError(
            f"Item {answers.item!r} has only one observed value, {answers.tally(cells)}, so it cannot tell persons "
            "apart. Take it out of the items."
        )


def _key_index(item: str, categories: Categories, key: Any) -> int:
    index = categories.find(key)
    if index is None:
        raise LongirtError(
            f"The key of item {item!r} is {shown(key)}, but its options are "
            f"{listed(map(bare_label, categories.labels), 12)}. Give one of those in key=."
        )
    return index


def _points(categories: Categories, direction: int) -> tuple[float, ...]:
    points = categories.points
    return points if direction > 0 else tuple(points[0] + points[-1] - point for point in points[::-1])


def _key_points(found: list[Categories], key: tuple[int, ...] | None) -> tuple[tuple[float, ...], ...] | None:
    if key is None:
        return None
    return tuple(
        tuple(float(at == correct) for at in range(len(item.codes))) for item, correct in zip(found, key, strict=True)
    )
