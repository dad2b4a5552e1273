"""Rules that choose the next item. Each takes the running test and returns a place among the bank's items."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from longirt.arguments import require_choice, require_number
from longirt.errors import LongirtError


class RunningTest(Protocol):
    """What a rule reads of an `AdaptiveTest`."""

    available: np.ndarray
    answers: Any

    @property
    def information(self) -> np.ndarray: ...

    @property
    def rng(self) -> np.random.Generator: ...


Selection = Callable[[RunningTest], Any]


def _most_informative(test: RunningTest, allowed: Any = True) -> int:
    return int(np.where(test.available & allowed, test.information, -1.0).argmax())


def _sequential(test: RunningTest) -> int:
    return int(test.available.argmax())


def _random(test: RunningTest) -> int:
    return int(test.rng.choice(np.flatnonzero(test.available)))


_SELECTIONS: dict[str, Selection] = {"information": _most_informative, "sequential": _sequential, "random": _random}


class ExposureLimited:
    """The most informative item among those given in under `limit` of the tests so far, or else the least used.

    It counts the tests that it serves, so give the same object to all tests on one bank.
    """

    def __init__(self, limit: float = 0.25) -> None:
        require_number("limit", limit, 0.001, 1)
        self.limit = limit
        self.n_tests = 0
        self.given = np.zeros(0, int)  # [item]

    def __call__(self, test: RunningTest) -> int:
        given = self.given = self.given if self.n_tests else np.zeros(len(test.available), int)
        if len(given) != len(test.available):
            raise LongirtError("This ExposureLimited has counted another bank's items. Make a new one for this bank.")
        self.n_tests = max(self.n_tests + (not test.answers), 1)
        most = max(math.ceil(self.limit * self.n_tests) - 1, given[test.available].min())
        place = _most_informative(test, given <= most)
        given[place] += 1
        return place


def as_selection(select: Any) -> Selection:
    if callable(select) and not isinstance(select, type):
        return select
    require_choice("select", select, _SELECTIONS)
    return _SELECTIONS[select]
