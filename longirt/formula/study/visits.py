"""The planned visits, their order and the baseline."""

from collections.abc import Mapping, Sequence, Set
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.formula.covariates import as_numbers, is_numeric
from longirt.formula.levels import (
    Label,
    alphabetical,
    as_factor,
    find_label,
    is_baseline,
    is_screening,
    label_numbers,
    nearest_places,
    order_levels,
    plain,
)
from longirt.wording import counted, listed

MAX_VISITS = 10_000

_SHARED = 0.1  # of the persons at the emptier of two successive visits: the least who came to both
_STRAY = 0.05  # of the fullest visit's persons
_BURST = 3  # times at every visit, from which they are a burst of measurements and not a visit left off the list
_MOST_STEPS = 0.8  # of an evenly spaced series, whose thin end may lack that evidence


def declared_visits(visits: Any) -> tuple[Label, ...] | None:
    """The value of `visits=` as plain labels."""
    if visits is None:
        return None
    if isinstance(visits, str | Mapping | Set) or not np.iterable(visits):
        raise LongirtError(f"visits= is a list in order, such as [0, 4, 8], not a {type(visits).__name__}.")
    labels = tuple(map(plain, islice(visits, MAX_VISITS + 1)))
    if not 0 < len(labels) <= MAX_VISITS:
        raise LongirtError(f"visits= takes from 1 to {MAX_VISITS:,} visits. List the planned ones.")
    if len(set(map(str, labels))) < len(labels):
        raise LongirtError(f"visits=[{listed(labels)}] has a visit twice. List each once.")
    return labels


def find_visits(time: pd.Series, person: np.ndarray, declared: tuple[Label, ...] | None) -> tuple[Label, ...] | None:
    """The planned visits with responses, in order, or None. Pass the rows with responses."""
    if is_numeric(time):
        times = as_numbers(time)
        return _shared_times(times, person) if declared is None else _attended(times, person, declared, str(time.name))
    levels = order_levels(time)
    if declared is not None:
        places = as_factor(pd.Series(levels, dtype=object), declared).codes
        if unlisted := [level for level, place in zip(levels, places, strict=True) if place < 0]:
            raise LongirtError(
                f"Column {time.name!r} has {listed(unlisted)}, which visits=[{listed(declared)}] leaves out. Add it "
                "in its place, correct the spelling, or drop those rows."
            )
        return tuple(levels[place] for place in np.argsort(places))
    own = _order_in_labels(levels)
    if isinstance(time.dtype, pd.CategoricalDtype) and time.cat.ordered:
        # `ordered=True` without categories sorts by the alphabet, and puts Week 12 before Week 4.
        return None if own not in (None, levels) and alphabetical(levels) else levels
    return own


def find_baseline(time: pd.Series, visits: tuple[Label, ...] | None, declared: Any) -> Label | None:
    """The declared visit, or else time 0 or the label Baseline. Pass the rows with responses."""
    seen = visits or order_levels(time)
    if declared is not None:
        return find_label(declared, seen, "baseline", str(time.name))
    if is_numeric(time):
        return 0 if 0 in seen else None
    numbers = label_numbers([label for label in seen if not is_screening(label)]) or {}
    at_zero = (label for label, number in numbers.items() if number == 0)
    return next(filter(is_baseline, seen), next(at_zero, None))


def _order_in_labels(labels: Sequence[Label]) -> tuple[Label, ...] | None:
    """Screening, then Baseline as time 0, among labels that differ in one number."""
    screening = [label for label in labels if is_screening(label)]
    baseline = [label for label in labels if is_baseline(label)]
    others = [label for label in labels if label not in (*screening, *baseline)]
    early, numbers = (label_numbers(part) for part in (screening, others))
    if len(screening) == 1:
        early = {screening[0]: 0}
    if len(others) == 1:
        numbers = numbers or {others[0]: 1}
    if early is None or numbers is None:
        return None
    if (baseline and 0 in numbers.values()) or (screening and min(numbers.values(), default=0) < 0):
        return None
    numbers |= dict.fromkeys(baseline, 0)
    return (*sorted(early, key=early.__getitem__), *sorted(numbers, key=numbers.__getitem__))


def _shared_times(times: np.ndarray, person: np.ndarray) -> tuple[Label, ...] | None:
    """The distinct times, if each is a visit of its own.

    A person who is a day late is not seen on the day itself, so two times that no one has both of may be one visit.
    A time that few persons have, off the steps of the others, may be an unscheduled visit.
    """
    values, place = np.unique(times, return_inverse=True)
    if len(values) > MAX_VISITS:
        return None
    owner, visit = np.divmod(np.sort(pd.unique(person.astype(np.int64) * len(values) + place)), len(values))
    persons = np.bincount(visit)
    both = np.bincount(visit[:-1][(np.diff(owner) == 0) & (np.diff(visit) == 1)], minlength=len(values))[:-1]
    apart = both >= _SHARED * np.minimum(persons[:-1], persons[1:])
    steps = np.diff(values)
    if len(steps) and np.allclose(steps, steps[0], rtol=1e-3):
        planned = apart.mean() >= _MOST_STEPS and (apart.all() or apart[: len(apart) // 2].all())
    else:
        planned = apart.all() and persons.min() >= _STRAY * persons.max()
    return tuple(map(plain, values)) if planned else None


def _attended(times: np.ndarray, person: np.ndarray, declared: tuple[Label, ...], name: str) -> tuple[Label, ...]:
    visits = pd.to_numeric(pd.Series(declared, dtype=object), errors="coerce").to_numpy(float)
    steps = np.diff(visits)
    if not np.isfinite(visits).all() or (steps <= 0).any():
        raise LongirtError(
            f"{name!r} holds numbers, so visits=[{listed(declared)}] must be numbers in its unit, in rising order."
        )
    reach = steps.max() if len(steps) else np.inf
    if 2 * (beyond := ((times < visits[0] - reach) | (times > visits[-1] + reach)).sum()) > len(times):
        raise LongirtError(
            f"{name!r} runs from {times.min():g} to {times.max():g}, and {counted(beyond, 'row')} lie far outside "
            f"visits=[{listed(declared)}]. Give all planned visits, in the column's unit."
        )
    place = nearest_places(times, visits)
    rows = pd.DataFrame({"visit": visits[place], "person": person, "time": times}).drop_duplicates()
    usual = rows.groupby(["visit", "person"]).size().groupby("visit").median()
    if usual.max() >= 2 and usual.min() < _BURST:
        crowded = rows["time"][rows["visit"] == usual.idxmax()].value_counts().index
        raise LongirtError(
            f"Most persons have several values of {name!r} that would count for the one visit {usual.idxmax():g}: "
            f"{listed(sorted(crowded[:4]))}. List every planned visit in visits=, screening and baseline too, or drop "
            "the other rows."
        )
    # A time nearer to an unattended visit would have made it attended, so leaving those out moves no row.
    return tuple(map(plain, visits[np.unique(place)]))
