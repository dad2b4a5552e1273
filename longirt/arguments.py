"""Checks of the single values that users pass."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from longirt.errors import LongirtError


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise LongirtError(f"{name}={value!r} is not known. Choose from {', '.join(map(repr, choices))}.")


def require_number(
    name: str, value: Any, least: float = -math.inf, most: float = math.inf, *, whole: bool = False
) -> None:
    is_number: Any = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= most and abs(value) < math.inf):
        limit = (
            f" from {least:g} to {most:,.15g}" if most < math.inf else f" of at least {least:g}" * (least > -math.inf)
        )
        raise LongirtError(f"{name}={value!r} must be a {'whole' if whole else 'finite'} number{limit}.")


def require_seed(seed: Any) -> None:
    """None takes a fresh one."""
    require_number("seed", 0 if seed is None else seed, 0, whole=True)
