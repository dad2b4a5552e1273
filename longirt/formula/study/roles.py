"""Which columns are the person and time, where the formula leaves no doubt."""

import re

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.formula.grouping import distinct_rows, number_levels, varies_within
from longirt.formula.language.syntax import Formula, Key
from longirt.wording import listed

_PERSON = re.compile(r"^(p|sub)?_?id$|^(study|record)_?id$|subj|patient|patno|person|particip|respondent|pupil|student")


def find_person(formula: Formula, frame: pd.DataFrame, named: str | None) -> tuple[str | None, Key]:
    """The person's column, and the columns that together tell persons apart, such as site and id."""
    if named is not None:
        person = named
        key = min((key for key in formula.keys if named in key), key=len, default=(named,))
    elif formula.keys:
        key = _finest(formula.keys, frame)
        person = _innermost(key, formula.keys, frame)
        _require_no_doubt(formula, frame, person, key)
    else:
        return None, ()
    if within := [":".join(other) for other in formula.keys if person in other and not set(key) <= set(other)]:
        raise LongirtError(
            f"The persons are {':'.join(key)!r}, and {listed(within)} names only a part of that. For a level within "
            f"them write (1 | {':'.join(key)}:day). If the persons are another column, name it in person=."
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
        raise _unclear(keys)
    return finest[0]


def _innermost(key: Key, keys: tuple[Key, ...], frame: pd.DataFrame) -> str:
    own = [name for name in key if sum(name in other for other in keys) == 1] or key
    return own[0] if len(own) == 1 else max(reversed(own), key=lambda name: frame[name].nunique())


def _require_no_doubt(formula: Formula, frame: pd.DataFrame, person: str, key: Key) -> None:
    """`site/id` and `id/day` have one form, so the finest grouping is the person only on further evidence."""
    names = dict.fromkeys(name for other in formula.keys for name in other)
    named = [name for name in names if _PERSON.search(name.lower())]
    if len(formula.keys) == 1 and set(named) <= {person}:
        return
    if named != [person] and (named or not _side_by_side(formula, frame, person, key)):
        raise _unclear(formula.keys)


def _side_by_side(formula: Formula, frame: pd.DataFrame, person: str, key: Key) -> bool:
    """Whether units with labels of their own pass through the same times within each of the other groupings."""
    unit = number_levels(frame, key)[0]
    times = time_candidates(formula, frame, key, unit, None)

    def holds_several(outer: Key) -> bool:
        is_nested = not varies_within(distinct_rows(frame[list(outer)])[1], unit).any()
        cells = (distinct_rows(frame[list(dict.fromkeys([*outer, time]))])[1] for time in times)
        return is_nested and any(varies_within(unit, cell).any() for cell in cells)

    is_unique = frame[person].nunique() == unit.max() + 1
    return is_unique and all(holds_several(outer) for outer in formula.keys if outer != key)


def _unclear(keys: tuple[Key, ...]) -> LongirtError:
    return LongirtError(
        f"Among the groupings {listed(':'.join(key) for key in keys)} it is unclear which are the persons. Name their "
        "column in person=."
    )


def time_candidates(
    formula: Formula, frame: pd.DataFrame, person_key: Key, person: np.ndarray, arm: str | None
) -> list[str]:
    """The time of `ar1`, or the variables in the person's slopes, or else fixed terms, that change within persons."""
    if formula.serial:
        return [formula.serial.time]
    slopes = [name for term in formula.terms_of(person_key) for name in term.effects.variables]
    for names in (dict.fromkeys(slopes), formula.fixed.variables):
        if changing := [name for name in names if name != arm and varies_within(frame[name], person).any()]:
            return changing
    return []
