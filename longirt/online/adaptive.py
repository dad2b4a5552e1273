"""One person's adaptive test, an answer at a time."""

import numbers
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from longirt.arguments import require_number
from longirt.errors import LongirtError
from longirt.online.bank import as_bank
from longirt.online.by_id import numbers_by_id
from longirt.online.likelihood import posterior
from longirt.online.protocol import Estimates, Responses, updated
from longirt.online.rules import as_rule
from longirt.online.selection import as_selection
from longirt.wording import shown


class AdaptiveTest:
    """Ask `next_item()`, `record` the answer, and read `estimate` and `se`, until `next_item()` is None.

    Args:
        bank: A `Bank`, or an item fit.
        today, history: With a fit, this visit's covariates and the person's earlier rows; see `Bank.from_fit`.
        method: The update rule: `"bayes"`, `"ml"`, `"maths-garden"`, `"prowise"`, a rule object or your own function.
        select: `"information"`, `"sequential"`, `"random"`, an `ExposureLimited`, or your own function, which takes
            this test and returns the place of an `available` item.
        se: Stop once the standard error is this small, but not before `min_items` answers.
        min_items, max_items: Limits on the number of answers. The test also ends when the bank is used up.
        difficulties, discriminations: The items' starting estimates, for a rule that moves them. By default the bank's.
        seed: For random selection. By default each test is different.
    """

    def __init__(
        self,
        bank: Any,
        *,
        today: Mapping[str, Any] | None = None,
        history: Any = None,
        method: Any = "bayes",
        select: Any = "information",
        se: float | None = None,
        min_items: int = 1,
        max_items: int | None = None,
        difficulties: Any = None,
        discriminations: Any = None,
        seed: Any = None,
    ) -> None:
        require_number("min_items", min_items, 0, whole=True)
        if max_items is not None:
            require_number("max_items", max_items, min_items, whole=True)
        if se is not None:
            require_number("se", se, 0)
        self._rule = as_rule(method)
        self._select = as_selection(select)
        self._seed = seed
        self._target = se
        self._min_items = min_items
        self._max_items = max_items
        self.bank = as_bank(bank, today, history)
        items, slopes = (
            getattr(self.bank, name) if given is None else numbers_by_id(name, given, self.bank.items).to_numpy()
            for name, given in (("difficulties", difficulties), ("discriminations", discriminations))
        )
        mean, sd = posterior(self.bank, np.zeros((1, 1, 1)))
        self.estimates = Estimates.starting_at(mean, items, slopes)
        self.se = float(sd[0])
        self.available: np.ndarray = np.ones(len(items), bool)
        self.answers: dict[Any, Any] = {}  # by item, in the order given; None for a skipped one
        self.length = 0  # the answers, without skipped items
        self._pending: Any = None

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    @property
    def estimate(self) -> float:
        """The trait now. Before any answer it is the prior's mean."""
        return float(self.estimates.persons[0])

    @property
    def information(self) -> np.ndarray:
        """Each item's Fisher information at the current estimates."""
        own = self.bank.discriminations
        distance = self.estimate - self.estimates.items
        if self.estimates.discriminations is own:  # no rule has moved them
            return self._information_at(distance)
        steeper = np.divide(self.estimates.discriminations, own, out=np.ones(len(own)), where=own != 0)
        return steeper**2 * self._information_at(steeper * distance)

    def _information_at(self, distance: np.ndarray) -> np.ndarray:
        """Of the bank's items, so far above each one's difficulty."""
        return self.bank.information[np.arange(len(distance)), self.bank.node(self.bank.difficulties + distance)]

    @property
    def finished(self) -> bool:
        precise = self._target is not None and self.se <= self._target and self.length >= self._min_items
        long = self._max_items is not None and self.length >= self._max_items
        return precise or long or not self.available.any()

    def next_item(self) -> Any:
        """The item to ask, or None at the end. It stays the same until something is recorded."""
        if self._pending is None and not self.finished:
            place = self._select(self)
            if not (isinstance(place, numbers.Integral) and 0 <= int(place) < len(self.available)):
                raise LongirtError(f"The selection rule gave {shown(place)}. It must give an item's place, from 0.")
            self._pending = self.bank.items[self._unused(int(place))]
        return self._pending

    def record(self, item: Any, response: Any) -> None:
        """Take a response in the fitted data's codes or labels. None skips the item. A refusal changes nothing."""
        place = self._unused(self.bank.place(item))
        category = self.bank.category(place, response)
        if category >= 0:
            responses = Responses(np.zeros(1, int), np.array([place]), np.array([category]), self.bank)
            estimates = updated(self._rule, self.estimates, responses)
            if self._target is not None and np.isnan(estimates.se[0]):
                raise LongirtError("This update rule gives no standard error. Stop by max_items= instead of se=.")
            self.estimates = estimates
            self.se = float(estimates.se[0])
            self.length = self.length + 1
        self.available[place] = False
        self._pending = None
        self.answers[item] = response if category >= 0 else None

    def _unused(self, place: int) -> int:
        if not self.available[place]:
            raise LongirtError(f"Item {shown(self.bank.items[place])} has been given already. Choose another.")
        return place

    def __repr__(self) -> str:
        state = "finished" if self.finished else "running"
        return f"Adaptive test, {state}: trait {self.estimate:.2f} (se {self.se:.2f}) from {self.length} answers"
