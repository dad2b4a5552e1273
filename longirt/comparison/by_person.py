"""Persons as the independent units of a comparison."""

from collections.abc import Iterator

import numpy as np

from longirt.model.predictor import Data


def person_batches(data: Data, most_cells: int) -> Iterator[np.ndarray]:
    """Positions of whole persons' rows, in order of person, with about `most_cells` responses at a time."""
    order = np.argsort(data.person, kind="stable")
    person = data.person[order]
    size = np.ceil(len(order) / np.ceil(data.response.size / most_cells))  # equal blocks share compiled code
    yield from np.split(order, np.flatnonzero(np.diff(np.searchsorted(person, person) // size)) + 1)


def standard_error(by_person: np.ndarray) -> float:
    """Of a sum over independent persons."""
    return float(np.sqrt(len(by_person)) * by_person.std(ddof=1))
