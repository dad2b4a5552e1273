"""Lists, codes and priors from the text of options. Each option may be repeated, so each function takes a list."""

import csv
import re
from collections.abc import Callable
from typing import Any

from longirt.data.limits import MAX_CATEGORIES
from longirt.errors import LongirtError

NUMBER = r"-?\d{1,9}(?:\.\d+)?"


def split(texts: list[str] | None) -> list[str] | None:
    """Entries between commas. Double quotes protect a comma, as in a CSV file."""
    if texts is None:
        return None
    rows = csv.reader((" ".join(text.splitlines()) for text in texts), skipinitialspace=True)
    return [entry.strip() for row in rows for entry in row]


def by_item(texts: list[str] | None, items: tuple[str, ...], read: Callable[..., Any], *, adding: bool = False) -> Any:
    """Text that starts with `ITEM=` is for that item, in place of what all items get or, if `adding`, beside it."""
    own: dict[str, list[str]] = {}
    shared = []
    for text in texts or ():
        name, equals, rest = text.partition("=")
        if equals and (name.strip() in items or re.fullmatch(r"[^\W\d]\w*", name)):
            own.setdefault(name.strip(), []).append(rest)
        else:
            shared.append(text)
    if not own:
        return read(shared) if shared else None
    everywhere = dict.fromkeys(items, read(shared)) if shared else {}
    return everywhere | {item: read(given + shared * adding) for item, given in own.items()}


def categories(texts: list[str]) -> Any:
    """A range such as `0:3`, codes with labels such as `1=Never,2=Often`, or a list."""
    entries = split(texts) or []
    if len(entries) == 1 and (ends := re.fullmatch(r"(-?\d{1,9}):(-?\d{1,9})", entries[0])):
        return range(int(ends[1]), int(ends[2]) + 1)[: MAX_CATEGORIES + 1]
    pairs = [pair for entry in entries if (pair := re.fullmatch(rf"({NUMBER})\s*=\s*(.+)", entry))]
    return {float(pair[1]): pair[2] for pair in pairs} if pairs and len(pairs) == len(entries) else entries


def key(texts: list[str]) -> Any:
    """One option, or one for each item."""
    entries = split(texts) or []
    return entries[0] if len(entries) == 1 else entries


def visits(texts: list[str] | None) -> Any:
    """Names in order, or names with times."""
    entries = split(texts) or []
    pairs = [pair for entry in entries if (pair := re.fullmatch(rf"(.+?)\s*=\s*({NUMBER})", entry))]
    return {pair[1]: float(pair[2]) for pair in pairs} if pairs and len(pairs) == len(entries) else entries or None


def assignments(texts: list[str] | None, option: str) -> dict[str, str] | None:
    """`NAME=VALUE`, each name once."""
    pairs = {name.strip(): value for name, equals, value in (text.partition("=") for text in texts or ()) if equals}
    if len(pairs) < len(texts or ()):
        raise LongirtError(f"Write {option} as NAME=VALUE, once for each name. It was given {texts}.")
    return pairs or None


def lists_by_name(texts: list[str] | None, option: str) -> dict[str, list[str]]:
    """`NAME=A,B`, each name once."""
    return {name: split([entries]) or [] for name, entries in (assignments(texts, option) or {}).items()}


def numbers(texts: list[str] | None, option: str) -> Any:
    """A list of numbers."""
    try:
        return None if texts is None else list(map(_number, split(texts) or ()))
    except ValueError as error:
        raise LongirtError(f"{option} takes numbers between commas. It was given {texts}.") from error


def by_arm(texts: list[str], option: str) -> Any:
    """One number, a list, or a dict from `ARM=NUMBER`."""
    entries = split(texts) or []
    if any("=" in entry for entry in entries):
        pairs = assignments(entries, option) or {}
        return {arm: numbers([value or "none"], option)[0] for arm, value in pairs.items()}
    found = numbers(texts, option)
    return found[0] if len(found) == 1 else found


def guessing(texts: list[str]) -> Any:
    """A fixed asymptote, or True to estimate it."""
    if texts == ["estimate"]:
        return True
    if len(texts) == 1 and re.fullmatch(r"\d*\.?\d+", texts[0].strip()):
        return float(texts[0])
    raise LongirtError(f"--guessing takes one number such as 0.25, or the word estimate. It was given {texts}.")


def testlets(texts: list[str] | None) -> Any:
    """Each text is a list of items or a range, and perhaps `NAME=` before it."""
    found: dict[str, Any] = {}
    for text in texts or ():
        name, _, members = text.rpartition("=")
        items = split([members]) or []
        name = name.strip() or " + ".join(items)
        if name in found:
            raise LongirtError(f"--testlets has {name!r} twice. Give each a name of its own.")
        found[name] = " + ".join(items) if any(":" in item for item in items) else items
    return found or None


def priors(texts: list[str] | None) -> Any:
    """`paper`, or distributions by name such as `week=Normal(0, 1)`."""
    if texts in (None, ["paper"]):
        return texts and texts[0]
    return {name: _prior(call) for name, call in (assignments(texts, "--priors") or {}).items()}


def _prior(call: str) -> Any:
    from longirt.results.storage.stored_options import named_prior

    name, _, arguments = call.strip().removesuffix(")").partition("(")
    try:
        return named_prior(name, list(map(_number, arguments.split(","))))
    except LongirtError:
        raise
    except (ValueError, TypeError, AttributeError, AssertionError) as error:
        raise LongirtError(
            f"The prior {call!r} cannot be made. Give all of its arguments as valid numbers, as in Normal(0, 0.5)."
        ) from error


def _number(text: str) -> float:
    return int(text) if text.strip().isdecimal() else float(text)
