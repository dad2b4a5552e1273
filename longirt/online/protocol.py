"""What an update rule is: a function from the current estimates and new responses to new estimates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from longirt.errors import LongirtError
from longirt.online.bank import Bank

_UNCHANGED = np.zeros(0)  # a rule that builds its result anew need not pass the discriminations on


class Estimates(NamedTuple):
    """A rule gets its own copy, which it may change in place."""

    persons: np.ndarray  # [person]: traits
    items: np.ndarray  # [item]: difficulties
    se: np.ndarray  # [person]: NaN unless the rule gives one
    memory: np.ndarray  # [person, any]: what the rule keeps of earlier answers; it starts with no columns
    discriminations: np.ndarray = _UNCHANGED  # [item]: a bank's, or else 1 until a rule moves them

    @classmethod
    def starting_at(
        cls, persons: np.ndarray, items: np.ndarray, discriminations: np.ndarray | None = None
    ) -> Estimates:
        discriminations = np.ones(len(items)) if discriminations is None else discriminations
        return cls(persons, items, np.full(len(persons), np.nan), np.zeros((len(persons), 0)), discriminations)

    def memory_of(self, width: int) -> np.ndarray:
        """The memory, with `width` columns of zeros if nothing is in it yet."""
        if self.memory.shape[1] not in (0, width):
            raise LongirtError("These estimates come from another rule or bank. Continue with the one that made them.")
        return self.memory if self.memory.shape[1] else np.zeros((len(self.persons), width))

    def are_sound(self, n_persons: int, n_items: int) -> bool:
        shapes = [
            self.persons.shape,
            self.items.shape,
            self.se.shape,
            self.memory.shape[:-1],
            np.shape(self.discriminations),
        ]
        fits = shapes == [(n_persons,), (n_items,), (n_persons,), (n_persons,), (n_items,)]
        checked = self.persons, self.items, self.memory, self.discriminations
        return fits and all(np.isfinite(values).all() for values in checked)


class Responses(NamedTuple):
    """Answers that the rule has not seen before, in order."""

    person: np.ndarray  # int [answer]: a place in `Estimates.persons`
    item: np.ndarray  # int [answer]: a place in `Estimates.items`
    response: np.ndarray  # [answer]: with a bank, the category counted from 0
    bank: Bank | None = None


Rule = Callable[[Estimates, Responses], Estimates]


def updated(rule: Rule, estimates: Estimates, responses: Responses) -> Estimates:
    """Apply a rule to a copy and check its result, so that a failure leaves `estimates` as they were."""
    new = rule(Estimates(*(values.copy() for values in estimates)), responses)
    if isinstance(new, Estimates):
        if new.discriminations is _UNCHANGED:
            new = new._replace(discriminations=estimates.discriminations)
        new = Estimates(*(np.asarray(values, float) for values in new))
        if new.are_sound(len(estimates.persons), len(estimates.items)):
            return new
    raise LongirtError(
        "The update rule must return Estimates with a finite value for each person and item that it was given, "
        "such as estimates._replace(persons=...)."
    )
