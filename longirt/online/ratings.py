"""Running estimates of persons and items over a stream of answers."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.online.bank import as_bank
from longirt.online.by_id import numbers_by_id
from longirt.online.elo import Elo
from longirt.online.events import Ids, checked_ids, event_frame, ids_of, joined_ids, refuse_rows, response_numbers
from longirt.online.protocol import Estimates, Responses, Rule, updated
from longirt.online.rules import as_rule
from longirt.online.saving import State, read_state, write_state

_WORTH_A_THREAD = 100_000  # events


def rate(events: Any, method: Any = "maths-garden", **options: Any) -> Ratings:
    """Rate persons and items from a table with `person`, `item` and `response`, using each row once, in order.

    Read `.persons` and `.items` on the result, continue with `.update(events)`, and keep it with `.save(path)`.
    `method` and the options are those of `Ratings`.
    """
    return Ratings(method, **options).update(events)


class Ratings:
    """The state of a rating system. New persons and items join at 0.

    Args:
        method: `"maths-garden"` or `"prowise"` for responses of 0 and 1; `"ml"` or `"bayes"` with a bank; a rule
            object; or your own function of `(estimates, responses)`.
        k_person, k_item: The Elo rates, 0.1 by default.
        batch: For the Elo rules, add up the moves of one call, all taken from the estimates before it.
        persons, items: Starting estimates, as a Series or dict by id.
        discriminations: Starting values for a rule of your own: one for all `items`, or by id. By default 1.
        bank: A `Bank` or an item fit. Only its items are accepted then, with responses in its codes or labels.
        history: Keep every event, with the person's and the item's estimate after it.
    """

    def __init__(
        self,
        method: Any = "maths-garden",
        *,
        k_person: float | None = None,
        k_item: float | None = None,
        batch: bool | None = None,
        persons: Any = None,
        items: Any = None,
        discriminations: Any = None,
        bank: Any = None,
        history: bool = False,
    ) -> None:
        rule = _with_settings(as_rule(method), k_person=k_person, k_item=k_item, batch=batch)
        self._bank = None if bank is None else as_bank(bank)
        if self._bank is not None:
            if items is not None or discriminations is not None:
                raise LongirtError("A bank brings its own items. Drop items= and discriminations=, or bank=.")
            items = pd.Series(self._bank.difficulties, self._bank.items)
        traits, difficulties = (
            numbers_by_id(name, {} if given is None else given)
            for name, given in (("persons", persons), ("items", items))
        )
        ids = checked_ids(traits.index, "person"), checked_ids(difficulties.index, "item")
        slopes = (
            _starting_slopes(rule, discriminations, difficulties.index)
            if self._bank is None
            else self._bank.discriminations
        )
        estimates = Estimates.starting_at(traits.to_numpy(copy=True), difficulties.to_numpy(copy=True), slopes.copy())
        self._state = State(rule, *ids, estimates, 0)
        self._history: list[pd.DataFrame] | None = [] if history else None

    @property
    def persons(self) -> pd.Series:
        """Traits by id, in the order of first appearance."""
        return pd.Series(self._state.estimates.persons, self._state.persons, name="trait", copy=True)

    @property
    def items(self) -> pd.Series:
        """Difficulties by id."""
        return pd.Series(self._state.estimates.items, self._state.items, name="difficulty", copy=True)

    @property
    def discriminations(self) -> pd.Series:
        """By item. They are a bank's, or else 1 until a rule of your own moves them."""
        return pd.Series(self._state.estimates.discriminations, self._state.items, name="discrimination", copy=True)

    @property
    def se(self) -> pd.Series:
        """The traits' standard errors. The Elo rules have none."""
        return pd.Series(self._state.estimates.se, self._state.persons, name="se", copy=True)

    @property
    def n_events(self) -> int:
        return self._state.n_events

    @property
    def history(self) -> pd.DataFrame:
        """The events since this object was made or loaded, with `trait` and `difficulty` after each."""
        if self._history is None:
            raise LongirtError("No history was kept. Pass history=True.")
        return pd.concat(self._history) if self._history else pd.DataFrame()

    def update(self, events: Any) -> Ratings:
        """Apply more events, in place. If any is refused, none is applied."""
        frame = event_frame(events)
        state = self._state
        if frame.empty:
            return self
        person, item = _numbered_ids(frame)
        persons, rows = joined_ids(state.persons, person.distinct)
        items, places = self._joined_items(item.distinct)
        item_place = item.number if np.array_equal(places, np.arange(len(places))) else places[item.number]
        responses = Responses(person.number, item_place, self._coded(item_place, frame["response"]), self._bank)
        trace = np.empty((0 if self._history is None else len(frame), 2))
        everyone = _grown(state.estimates, len(persons), len(items))
        everyone = _for_persons(partial(_applied, state.rule, trace=trace), everyone, rows, responses)
        self._state = State(state.rule, persons, items, everyone, state.n_events + len(frame))
        if self._history is not None:
            self._history.append(frame.assign(trait=trace[:, 0], difficulty=trace[:, 1]))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state as JSON, without the history. An interruption leaves any earlier file whole."""
        write_state(path, self._state, self._bank)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, method: Any = None, bank: Any = None, history: bool = False
    ) -> Ratings:
        """Open what `save` wrote. A rule of your own and a bank are not in the file: pass them again."""
        ratings = cls(bank=bank, history=history)
        ratings._state = read_state(path, None if method is None else as_rule(method), ratings._bank)
        return ratings

    def _joined_items(self, ids: pd.Index) -> tuple[pd.Index, np.ndarray]:
        if self._bank is None:
            return joined_ids(self._state.items, ids)
        return self._state.items, np.array([self._bank.place(item) for item in ids])

    def _coded(self, item: np.ndarray, column: pd.Series) -> np.ndarray:
        if self._bank is None:
            return response_numbers(column, binary=isinstance(self._state.rule, Elo))
        categories = self._bank.encode(item, column)
        if (categories < 0).any():
            refuse_rows(column, categories < 0, "an answer")
        return categories

    def __repr__(self) -> str:
        rule, persons, items, _, n_events = self._state
        return f"Ratings of {len(persons):,} persons and {len(items):,} items from {n_events:,} events, by {rule!r}"


def _with_settings(rule: Rule, **settings: Any) -> Rule:
    given = {name: value for name, value in settings.items() if value is not None}
    if isinstance(rule, Elo):
        return replace(rule, **given)
    if given:
        raise LongirtError(f"{next(iter(given))}= is for method='maths-garden' or 'prowise'. Drop it.")
    return rule


def _starting_slopes(rule: Rule, given: Any, items: pd.Index) -> np.ndarray:
    if given is None:
        return np.ones(len(items))
    if isinstance(rule, Elo) or items.empty:
        raise LongirtError("discriminations= goes with items= and a rule of your own. The Elo rules take them as 1.")
    return numbers_by_id("discriminations", given, items).to_numpy()


def _numbered_ids(frame: pd.DataFrame) -> list[Ids]:
    columns = frame["person"], frame["item"]
    if len(frame) < _WORTH_A_THREAD:
        return list(map(ids_of, columns))
    with ThreadPoolExecutor(2) as pool:  # hashing the ids takes longer than the rule, and releases the lock
        return list(pool.map(ids_of, columns))


def _grown(estimates: Estimates, n_persons: int, n_items: int) -> Estimates:
    def grown(values: np.ndarray, size: int, fill: float = 0.0) -> np.ndarray:
        added = np.full((size - len(values), *values.shape[1:]), fill)
        return np.concatenate([values, added]) if len(added) else values

    persons, items, se, memory, discriminations = estimates
    return Estimates(
        grown(persons, n_persons),
        grown(items, n_items),
        grown(se, n_persons, np.nan),
        grown(memory, n_persons),
        grown(discriminations, n_items, 1.0),
    )


def _applied(rule: Rule, estimates: Estimates, responses: Responses, trace: np.ndarray) -> Estimates:
    """For a history, a rule that keeps no trace itself gets one event at a time."""
    if isinstance(rule, Elo):
        return updated(partial(rule, trace=trace), estimates, responses)
    if not len(trace):
        return updated(rule, estimates, responses)
    for event, (person, item) in enumerate(zip(responses.person, responses.item, strict=True)):
        one = Responses(np.zeros(1, int), np.array([item]), responses.response[[event]], responses.bank)
        estimates = _for_persons(partial(updated, rule), estimates, np.array([person]), one)
        trace[event] = estimates.persons[person], estimates.items[item]
    return estimates


def _for_persons(rule: Rule, everyone: Estimates, rows: np.ndarray, responses: Responses) -> Estimates:
    """Show a rule only the persons at `rows`, so that its work does not grow with the rest. Changes `everyone`."""
    new = rule(
        everyone._replace(persons=everyone.persons[rows], se=everyone.se[rows], memory=everyone.memory[rows]), responses
    )
    everyone = everyone._replace(
        items=new.items, discriminations=new.discriminations, memory=everyone.memory_of(new.memory.shape[1])
    )
    everyone.persons[rows] = new.persons
    everyone.se[rows] = new.se
    everyone.memory[rows] = new.memory
    return everyone
