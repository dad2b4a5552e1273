"""Several traits' results as one."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from longirt.errors import LongirtError

TRAIT = "trait"


def together(by_trait: Mapping[str, Any]) -> Any:
    """Tables gain a column `trait`, and sentences the trait's name. Other results are joined field by field."""
    by_trait = {name: value for name, value in by_trait.items() if value is not None}
    first = next(iter(by_trait.values()), None)
    values = by_trait.values()
    if isinstance(first, pd.DataFrame):
        return _stacked(by_trait)
    if is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in fields(first)]
        return replace(
            first, **{name: together({t: getattr(own, name) for t, own in by_trait.items()}) for name in names}
        )
    if isinstance(first, str):
        return "\n".join(f"{name}: {line}" for name, text in by_trait.items() for line in text.splitlines())
    if isinstance(first, tuple):
        return tuple(dict.fromkeys(entry for entries in values for entry in entries))
    if isinstance(first, Mapping):
        return {key: entry for entries in values for key, entry in entries.items()}
    if callable(first):  # a part that is computed on demand
        return partial(_called_together, by_trait)
    return None if first is None else dict(by_trait)


def _called_together(by_trait: Mapping[str, Callable[[], Any]]) -> Any:
    return together({name: part() for name, part in by_trait.items()})


def _stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """A result that has a column `trait` of its own, such as a reliability, names the traits in `subscale`."""
    first = next(iter(tables.values()))
    label = "subscale" if TRAIT in (*first.columns, *first.index.names) else TRAIT
    if label in first.columns:
        raise LongirtError(f"The result has a column {label!r} of its own. Rename yours, and fit again.")
    table = pd.concat([pd.DataFrame(own).assign(**{label: name}) for name, own in tables.items()])
    for name in {"note", "warning"} & set(table):
        table[name] = table[name].fillna("")
    table = table[[label, *table.columns.drop(label)]]
    if hasattr(first, "results"):  # of `compare_with_scores`
        table = type(first)(table)
        table.results = {name: own.results for name, own in tables.items()}
    return table
