"""Values, lists and counts as messages quote them."""

import difflib
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any


def nearest(name: Any, names: Iterable[str]) -> list[str]:
    """Up to three of `names` that look like `name`, whatever their case."""
    folded = {other.casefold(): other for other in names}
    return [folded[match] for match in difflib.get_close_matches(str(name).casefold(), folded, n=3, cutoff=0.5)]


def shown(value: Any) -> str:
    """A value as a message quotes it: 3 and not 3.0, text in quotes and cut short."""
    if isinstance(value, str):
        return repr(str(value) if len(value) <= 60 else value[:57] + "...")
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def listed(values: Iterable[Any], most: int = 8) -> str:
    """The first few values for a message, and how many more there are."""
    return joined([shown(value) for value in values], most)


def joined(phrases: Sequence[str], most: int = 8, separator: str = ", ") -> str:
    """The first few phrases for a message, and how many more there are."""
    return separator.join(phrases[:most]) + (f" and {len(phrases) - most} more" if len(phrases) > most else "")


def counted(number: int, noun: str) -> str:
    """'1 row' or '3 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def wrapped(text: str) -> str:
    """A note for the terminal."""
    return textwrap.fill(text, 100, subsequent_indent="  ")
