"""Which columns are the person and time, and which time is the baseline, where the formula leaves no doubt."""

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.formula.covariates import as_numbers, is_numeric
from longirt.formula.grouping import number_levels, varies_within
from longirt.formula.levels import Label, order_levels, plain
from longirt.formula.syntax import Formula, Key
from longirt.wording import listed


def find_person(formula: Formula, frame: pd.DataFrame, named: str | None) -> tuple[str | None, Key]:
    """The person's column, and the columns that together tell persons apart, such as site and id."""
    if named is not None:
        person, key = named, min((key for key in formula.keys if named in key), key=len, default=(named,))
    elif formula.keys:
        key = _finest(formula.keys, frame)
        person = _innermost(key, formula.keys, frame)
    else:
        return None, ()
    if within := [":".join(other) for other in formula.keys if person in other and other != key]:
        raise LongirtError(
            f"The grouping {listed(within)} lies within the person {person!r}. Remove it: each row already has a "
            "variance of its own. If the persons are another column, name it in person=."
        )
    if person in formula.variables:
        raise LongirtError(
            f"Column {person!r} marks persons, so it cannot also be a covariate. Keep it after the bar only, as in "
            f"(1 | {person}), or name the persons' column in person=."
        )
    return person, key


def _finest(keys: tuple[Key, ...], frame: pd.DataFrame) -> Key:
    if len(keys) == 1:
        return keys[0]
    inner = [key for key in keys if not any(set(key) < set(other) for other in keys)]
    sizes = {key: len(number_levels(frame, key)[1]) for key in inner}
    finest = [key for key in inner if sizes[key] == max(sizes.values())]
    if len(finest) > 1:
        raise LongirtError(
            f"The groupings {listed(':'.join(key) for key in finest)} have equally many levels, so it is unclear "
            "which are the persons. Name their column in person=."
        )
    return finest[0]


def _innermost(key: Key, keys: tuple[Key, ...], frame: pd.DataFrame) -> str:
    own = [name for name in key if sum(name in other for other in keys) == 1] or key
    return own[0] if len(own) == 1 else max(reversed(own), key=lambda name: frame[name].nunique())


def time_candidates(
    formula: Formula, frame: pd.DataFrame, person_key: Key, person: np.ndarray, arm: str | None
) -> list[str]:
    """The variables in the person's slopes, or else in the fixed terms, that change within persons."""
    slopes = [name for term in formula.terms_of(person_key) for name in term.effects.variables]
    for names in (dict.fromkeys(slopes), formula.fixed.variables):
        if changing := [name for name in names if name != arm and varies_within(frame[name], person).any()]:
            return changing
    return []


def find_baseline(time: pd.Series, person: np.ndarray) -> Label | None:
    """The first level or value. The youngest age in a cohort is first too, but is not where persons start."""
    if not is_numeric(time):
        levels, order_is_known = order_levels(time)
        return levels[0] if order_is_known else None
    values = as_numbers(time)
    first = values.min()
    starters = len(np.unique(person[values == first]))
    return plain(first) if first == 0 or 2 * starters >= len(np.unique(person)) else None
