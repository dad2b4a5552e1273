"""A user's table as arrays of numbers plus plain JSON, whatever its index and the types of its columns."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.adam import ITEM_LABELS
from longirt.data.answers import VALUE_LABELS
from longirt.formula.levels import plain

Arrays = dict[str, np.ndarray]


def pack_table(frame: pd.DataFrame, labelled: Sequence[str] = ()) -> tuple[dict[str, Any], Arrays]:
    """The index's levels and then the columns, by position. Value labels are kept for the `labelled` columns only."""
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    packed = [_pack(values) for values in (*levels, *(frame[name] for name in frame))]
    labels = frame.attrs.get(VALUE_LABELS, {})
    record = {
        "index": [None if name is None else plain(name) for name in frame.index.names],
        "columns": list(frame.columns),
        "types": [kind for kind, _ in packed],
        "value_labels": {
            name: [[plain(code), str(label)] for code, label in labels[name].items()]
            for name in labelled
            if name in labels
        },
        "item_labels": {name: str(text) for name, text in frame.attrs.get(ITEM_LABELS, {}).items() if name in labelled},
    }
    return record, {str(place): array for place, (_, array) in enumerate(packed)}


def unpack_table(record: dict[str, Any], arrays: Arrays) -> pd.DataFrame:
    """The reverse of `pack_table`."""
    values = [_unpack(kind, arrays[str(place)]) for place, kind in enumerate(record["types"])]
    names = record["index"]
    index = pd.MultiIndex.from_arrays(values[: len(names)], names=names) if names[1:] else values[0].rename(names[0])
    columns = zip(record["columns"], values[len(names) :], strict=True)
    frame = pd.DataFrame({name: pd.Series(column) for name, column in columns}).set_axis(index)
    if labels := record["value_labels"]:
        frame.attrs[VALUE_LABELS] = {name: dict(pairs) for name, pairs in labels.items()}
    if wording := record.get("item_labels"):
        frame.attrs[ITEM_LABELS] = dict(wording)
    return frame


def _pack(values: pd.Series | pd.Index) -> tuple[dict[str, Any] | None, np.ndarray]:
    """Plain numbers as they are, and anything else as codes into a list of labels."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf" and values.dtype != np.float16:
        return None, values.to_numpy()
    ordered = None
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes = values.array.codes
        labels = values.dtype.categories
        ordered = bool(values.dtype.ordered)
    else:
        codes, labels = pd.factorize(values)
    return {"labels": list(map(plain, labels)), "dtype": str(labels.dtype), "ordered": ordered}, codes


def _unpack(kind: dict[str, Any] | None, array: np.ndarray) -> pd.Index:
    if kind is None:
        return pd.Index(array)
    labels = pd.Index(kind["labels"], dtype=object)
    with suppress(TypeError, ValueError, NotImplementedError):  # ids of a rarer type stay text, as fitting saw them
        labels = labels.astype(kind["dtype"])
    if kind["ordered"] is not None:
        return pd.CategoricalIndex(pd.Categorical.from_codes(array, labels, ordered=kind["ordered"]))
    return pd.Index(labels.array.take(array, allow_fill=True), dtype=labels.dtype)
