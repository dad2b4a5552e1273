"""Parameter values that a user states, for simulation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from longirt.errors import LongirtError


class Stated:
    """Hands out the user's values by name, checked and broadcast, and knows which were never asked for."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._asked = set[str]()

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def numbers(self, name: str, shape: tuple[int, ...], default: Any = None) -> np.ndarray:
        self._asked.add(name)
        if name not in self._values and default is None and 0 not in shape:
            raise LongirtError(f"Simulating this model needs {name}=.")
        return _broadcast(name, self._values.get(name, 0.0 if default is None else default), shape)

    def by_item(self, name: str, n_items: int, default: Any = None) -> list[np.ndarray]:
        """One list for all items, or one for each; they may differ in length."""
        self._asked.add(name)
        if (given := self._values.get(name, default)) is None:
            raise LongirtError(f"Simulating this model needs {name}=.")
        shared = np.isscalar(given) or all(np.isscalar(part) for part in given)
        if not shared and len(given) != n_items:
            raise LongirtError(f"{name}= has {len(given)} rows for {n_items} items. Give one row, or one per item.")
        return [_broadcast(name, row, (np.size(row),)) for row in ([given] * n_items if shared else given)]

    def by_term(self, name: str, terms: Sequence[str], shape: tuple[int, ...] = ()) -> np.ndarray:
        """[term, *shape], zero for terms left out."""
        self._asked.add(name)
        given = self._values.get(name, {})
        if not hasattr(given, "keys") or not set(given.keys()) <= set(terms):
            raise LongirtError(
                f"{name}= must be a dict by term. The formula's terms are {', '.join(map(repr, terms))}."
            )
        return np.array([_broadcast(name, given.get(term, 0.0), shape) for term in terms]).reshape(len(terms), *shape)

    def require_all_used(self) -> None:
        if unused := sorted(set(self._values) - self._asked):
            raise LongirtError(f"This model has no {', '.join(unused)}. It takes {', '.join(sorted(self._asked))}.")


def _broadcast(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        values = np.broadcast_to(np.asarray(value, float), shape).copy()
    except TypeError, ValueError:
        raise LongirtError(f"{name}= must be a number, or numbers of shape {shape}.") from None
    if not np.isfinite(values).all():
        raise LongirtError(f"{name}= must be finite.")
    return values
