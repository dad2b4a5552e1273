"""The left side of a formula: item names, numbered ranges, and traits that each have some of the items."""

import re
from collections import Counter

from longirt.data.limits import MAX_ITEMS
from longirt.errors import LongirtError
from longirt.formula.language.text import column_name, outer, shorten, split
from longirt.wording import listed

MAX_TRAITS = 8
TOTAL = "total"  # among traits, the name of their sum


def parse_traits(text: str) -> dict[str, str]:
    """Each trait's items as text, from `depression(q1:q7) + anxiety(q8:q14)`. Empty where no trait is named."""
    pieces = split(text, r"\+")[::2]
    calls = [re.fullmatch(r"([\w.]+)\s*\(_*\)", outer(piece)) for piece in pieces]
    if len(pieces) < 2 or not any(calls):
        return {}
    names = [column_name(piece[: call.end(1)]) if call else None for piece, call in zip(pieces, calls, strict=True)]
    if not all(names):
        raise LongirtError(
            f"The left side of the formula names traits, and {shorten(pieces[names.index(None)])!r} is in none of "
            "them. Put every item in one, as in depression(q1:q7) + anxiety(q8:q14)."
        )
    if len(set(names)) < len(names) or TOTAL in names or len(names) > MAX_TRAITS:
        raise LongirtError(f"Give up to {MAX_TRAITS} traits a different name each, other than {TOTAL!r}.")
    traits = {
        str(name): piece[call.end(1) :].strip()[1:-1]
        for name, piece, call in zip(names, pieces, calls, strict=True)
        if call
    }
    counts = Counter(item for items in traits.values() for item in parse_items(items))
    if shared := [item for item, count in counts.items() if count > 1]:
        raise LongirtError(f"{listed(shared)} is in two traits. An item measures one: keep it where it belongs most.")
    return traits


def parse_items(text: str) -> tuple[str, ...]:
    """The columns listed by `a + b + q1:q9`, or by all of the traits."""
    text = " + ".join(parse_traits(text).values()) or text
    items: list[str] = []
    for piece in split(text, r"\+")[::2]:
        ends = [column_name(end) or "" for end in split(piece, ":")[::2]]
        if not all(ends) or len(ends) > 2:
            raise LongirtError(
                f"The left side of the formula has {shorten(piece)!r} where an item belongs. List columns as "
                "a + b + c or q1:q9, with backticks around odd names, and compute new columns in the table. "
                "Only two or more traits get names, as in depression(q1:q7) + anxiety(q8:q14)."
            )
        items += ends if len(ends) == 1 else _numbered_range(*ends)
        _require_few(len(items))
    if repeated := [item for item, count in Counter(items).items() if count > 1]:
        raise LongirtError(f"The formula lists {listed(repeated)} more than once. List each item once.")
    return tuple(items)


def _numbered_range(first: str, last: str) -> list[str]:
    # Text and numbers alternate, so numbers are at the odd places.
    start, stop = (re.split(r"([0-9]{1,18})", end) for end in (first, last))
    differing = [place for place, pair in enumerate(zip(start, stop, strict=False)) if pair[0] != pair[1]]
    if len(start) == len(stop) and len(differing) == 1 and (place := differing[0]) % 2:
        low = int(start[place])
        high = int(stop[place])
        _require_few(high - low + 1)
        before = "".join(start[:place])
        after = "".join(start[place + 1 :])
        names = [f"{before}{number:0{len(start[place])}}{after}" for number in range(low, high + 1)]
        if names[-1:] == [last]:
            return names
    raise LongirtError(
        f"{shorten(f'{first}:{last}')!r} is not a range of items. Its ends must differ in one rising number only, "
        "as in q1:q9 or q01_pre:q12_pre. List other items with +."
    )


def _require_few(count: int) -> None:
    if count > MAX_ITEMS:
        raise LongirtError(
            f"The formula lists at least {count:,} items, and the limit is {MAX_ITEMS:,}. Check the ranges, or fit "
            "one scale at a time."
        )
