"""Persons side by side with their visits padded to one number, so that their algebra is plain array arithmetic."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from longirt.model.parameters import Array
from longirt.model.predictor import Data
from longirt.runtime import pad, padded_sizes

_MOST_PADDING = 2.5  # cells for each real one; persons with far fewer visits than the rest get a panel of their own


class Panel(NamedTuple):
    """Row `visit * n_persons + person` of `data` is that person's visit. Padding has no responses and no loadings."""

    data: Data
    rows: Array  # int [visit, person]: where each came from, or -1 for padding
    persons: Array  # int [person]: likewise

    @property
    def rank(self) -> Array:
        """[visit, person]: each row's place among the person's rows as they came. Padding is last."""
        xp = self.rows.__array_namespace__()
        return xp.where(
            self.rows < 0, len(self.rows), self.rows - self.rows.min(0, where=self.rows >= 0, initial=2**30)
        )

    def emptied(self) -> Panel:
        """Of the same shape, and all padding."""
        data = Data(*map(np.zeros_like, self.data))._replace(person=self.data.person)
        return Panel(data, np.full_like(self.rows, -1), np.full_like(self.persons, -1))


def panels(data: Data, order: np.ndarray, most_responses: int) -> list[Panel]:
    """For rows sorted by person, and each person's visits in `order`.

    Which persons share a panel depends on their rows alone, and not on their ids.
    """
    n_visits = np.bincount(data.person)
    first = n_visits.cumsum() - n_visits
    content = np.hstack([data.response + data.observed, data.fixed, data.item_design, data.person_design])
    mean_answer = np.bincount(data.person, data.response.sum(1)) / np.bincount(data.person, data.observed.sum(1)).clip(
        1
    )
    fingerprint = np.bincount(data.person, content @ np.sqrt(2.0 + np.arange(content.shape[1])))
    found = []
    for members in _alike_in_visits(n_visits):
        members = members[np.lexsort((fingerprint[members], mean_answer[members]))]
        length = int(n_visits[members].max())
        n_panels = max(np.ceil(len(members) * length * data.response.shape[1] / most_responses), 1)
        kind = (Panel, length, *(field.shape[1:] for field in data))
        (width,) = padded_sizes(
            kind, int(np.ceil(len(members) / n_panels)), least=1 if n_panels > len(members) / 8 else 8
        )
        for start in range(0, len(members), width):
            persons = pad(members[start : start + width], width, -1)
            visit = np.arange(length)[:, None]
            is_real = (visit < n_visits[persons]) & (persons >= 0)
            rows = np.where(is_real, order[(first[persons] + visit) * is_real], -1)
            padded = Data(*(pad(field, len(field) + 1)[rows.ravel()] for field in data))
            found.append(Panel(padded._replace(person=np.tile(np.arange(width), length)), rows, persons))
    return found


def _alike_in_visits(n_visits: np.ndarray) -> Iterator[np.ndarray]:
    left = np.argsort(-n_visits, kind="stable")
    while len(left):
        cells = n_visits[left[0]] * np.arange(1, len(left) + 1)
        fits = cells <= _MOST_PADDING * n_visits[left].cumsum()
        ends_a_length = np.append(np.diff(n_visits[left]) != 0, True)
        size = np.flatnonzero(fits & ends_a_length)[-1] + 1
        yield left[:size]
        left = left[size:]


def joined(group: list[Panel]) -> Panel:
    """Panels of one length, side by side."""
    rows = np.hstack([panel.rows for panel in group])
    persons = np.hstack([panel.persons for panel in group])
    by_visit = ([field.reshape(*panel.rows.shape, *field.shape[1:]) for field in panel.data] for panel in group)
    data = Data(*(np.hstack(fields).reshape(rows.size, *fields[0].shape[2:]) for fields in zip(*by_visit, strict=True)))
    return Panel(data._replace(person=np.tile(np.arange(len(persons)), len(rows))), rows, persons)


def in_order(parts: list[np.ndarray], places: list[np.ndarray]) -> np.ndarray:
    """The panels' values by row or by person, without the padding and in the order of the data."""
    place = np.concatenate([part.ravel() for part in places])
    return np.concatenate(parts)[np.argsort(place)[np.count_nonzero(place < 0) :]]
