"""Tables of item parameters, as publications and other packages write them, read by the names of their columns.

Three forms describe one graded item: logit P(Y > c) = a (trait - b_c) = a trait + d_c = a trait - tau_c.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.wording import listed, shown

Anchor = tuple[float, np.ndarray]  # a, and b [cut]
Row = Mapping[Any, Any]  # one item's cells, by column

FORM = (
    "Give anchors= a fit, its summary(), or a table with a row per item and the columns a, b1, b2... for "
    "a * (trait - b), or a1, d1, d2... for a * trait + d."
)

# Names are compared in lower case, with letters and digits only.
_SLOPES = ("a", "a1", "slope", "discrimination", "discrim", "dscrmn", "alpha", "alphaj")
_CUTS = {
    **dict.fromkeys(("b", "cb", "threshold", "thresholds", "difficulty", "diff", "dffclt", "extrmt"), "b"),
    **dict.fromkeys(("beta", "betaj"), "b"),
    **{symbol: symbol for symbol in ("c", "d", "tau")},
}
_ASYMPTOTES = {"g": 0, "guessing": 0, "gussng": 0, "u": 1}  # as the graded model has them
_ASYMPTOTES_BESIDE_B = {"c": 0, "d": 1}
_METRICS = (1, 1.7, 1.701, 1.702)
_MODEL_COLUMNS = ("model", "itemmodel", "itemtype")
_GRADED = ("gr", "grm", "graded", "gradedresponse", "gradedresponsemodel", "1pl", "2pl", "1plm", "2plm")
_UNUSED = re.compile(r"(item)?(id|no|number|)|unnamed\d+|se(\d*|[abcd]\d*|slope)|\w*(a|\d|slope)se")
_OWN_CUT = re.compile(r".+\|.+")
_SUMMARY_LABEL = re.compile(r"(\w+)\[(.*)\]")
_OTHER_MODELS = ("item_coef", "item_scale", "option_slope")
_BLANK = ("", "-", "\N{EN DASH}", "\N{EM DASH}", ".", "na", "n/a")
_ROUNDING = 0.05  # of a logit, and as a share of it


def rows_by_item(table: pd.DataFrame, items: Sequence[str]) -> dict[str, Row]:
    """The items' names are in the index or the column that has the most of them."""
    repeated = table.columns.duplicated()
    if twice := [name for name in table.columns[repeated] if not _UNUSED.fullmatch(_plain(name))]:
        raise LongirtError(f"anchors= has several columns named {listed(twice)}. Number them, as in b1, b2.")
    table = table.loc[:, ~repeated]
    columns = {None: table.index.to_flat_index().to_series(), **dict(table.items())}
    texts = {name: pd.Index([str(cell).strip() for cell in column]) for name, column in columns.items()}
    for labels in texts.values() if "estimate" in table else ():
        if labels.str.startswith(("discrimination[", "threshold[", "coef[")).any():
            return _rows_of_summary(dict(zip(labels, table["estimate"], strict=True)))
    place = max(texts, key=lambda name: (texts[name].isin(items).sum(), _plain(name).startswith("item")))
    names = texts[place]
    if (repeated := names.duplicated() & names.isin(items)).any():
        raise LongirtError(f"anchors= lists item {names[repeated][0]!r} more than once. {FORM}")
    cells = table if place is None else table.drop(columns=place)
    return dict(zip(names, cells.to_dict("records"), strict=False))


def _rows_of_summary(estimates: Mapping[str, Any]) -> dict[str, Row]:
    """From labels such as `discrimination[q1]` and `threshold[q1, 0|1]`."""
    parts = [
        (*found.groups(), value) for label, value in estimates.items() if (found := _SUMMARY_LABEL.fullmatch(label))
    ]
    if other := [name for name, _, _ in parts if name in _OTHER_MODELS]:
        raise LongirtError(
            f"anchors= is a summary with {other[0]}, so slopes and thresholds do not describe its items in full. Use "
            "a graded fit without item_effects."
        )
    rows: dict[str, Any] = {item: {"a": value} for name, item, value in parts if name == "discrimination"}
    if not rows:
        raise LongirtError(f"anchors= is a summary without discriminations. {FORM}")
    for item, row in rows.items():
        for name, key, value in parts:
            if name == "threshold" and key.startswith(f"{item}, "):
                row[key.removeprefix(f"{item}, ")] = value
    return rows


def read_row(item: str, row: Row) -> Anchor:
    """Each number is known by its column's name, and one whose name is not known is refused."""
    slopes: dict[str, float] = {}
    cuts: dict[str, dict[int, float]] = defaultdict(dict)  # by form, and by number from 1; 0 where there is none
    others: dict[str, float] = {}
    own_cuts = []
    for column, cell in _cells(row).items():
        name = _plain(column)
        form = _form(column)
        digits = name.lstrip(ascii_lowercase)
        if column == "D" and "b" in map(_form, row):  # the constant of the normal metric, and no intercept
            others[column] = _number(item, column, cell)
        elif name in _MODEL_COLUMNS:
            _require_graded(item, column, cell)
        elif _OWN_CUT.fullmatch(column):
            own_cuts.append(_number(item, column, cell))
        elif name in _SLOPES:
            slopes[column] = _number(item, column, cell)
        elif name in (*_ASYMPTOTES, "ncat"):
            others[name] = _number(item, column, cell)
        elif form and digits != "0" and int(digits or 0) not in cuts.get(form, ()):
            cuts[form][int(digits or 0)] = _number(item, column, cell)
        elif not _UNUSED.fullmatch(name) and not np.isnan(_as_float(cell)):
            raise LongirtError(
                f"anchors= has the column {column!r}, which is no parameter of a graded item by a name that longirt "
                f"knows, or repeats one. Rename it, or drop it if it is no parameter. {FORM}"
            )
    if own_cuts:
        cuts["tau"] = dict(enumerate(sorted(own_cuts), 1))
    if len(slopes) != 1 or not cuts:
        raise LongirtError(f"The anchor for item {item!r} needs one slope and its thresholds, by name. {FORM}")
    if others.get("D", 1) not in _METRICS:
        raise LongirtError(
            f"anchors= has D = {others['D']:g}. Beside b it is the scaling constant: {listed(_METRICS)}."
        )
    _require_plain_names(slopes, row)
    for form, value in _ASYMPTOTES_BESIDE_B.items():
        if "b" in cuts and cuts.get(form) == {0: value}:
            del cuts[form]
    if any(others.get(name, value) != value for name, value in _ASYMPTOTES.items()):
        raise LongirtError(
            f"The anchor for item {item!r} has a guessing parameter or an upper asymptote, and the graded model has "
            "neither. Leave that item out of anchors=."
        )
    slope = next(iter(slopes.values())) * others.get("D", 1.0)
    thresholds = _thresholds(item, slope, cuts)
    if others.get("ncat", len(thresholds) + 1) != len(thresholds) + 1:
        raise LongirtError(
            f"The anchor for item {item!r} has NCAT {others['ncat']:g} and {len(thresholds)} thresholds. Empty the "
            "cells of thresholds that it lacks."
        )
    return slope, thresholds


def _plain(name: Any) -> str:
    """'Threshold 1', 'threshold_1' and 'Threshold.1' are one name, and 'Slope (a)' is named by its symbol."""
    text = re.sub(r"[\W_]", "", str(name).casefold())
    glossed = re.fullmatch(r"(?:slope|discrimination|threshold|difficulty|location)\d*([ab]\d*)", text)
    return glossed[1] if glossed else text


def _form(column: Any) -> str | None:
    return _CUTS.get(_plain(column).rstrip("0123456789"))


def _cells(row: Row) -> dict[str, Any]:
    """Those that are not blank, with a column for each entry of a list."""
    cells: dict[str, Any] = {}
    for column, cell in row.items():
        parts = {f"{column}{n}": part for n, part in enumerate(cell, 1)} if np.ndim(cell) == 1 else {str(column): cell}
        cells |= parts
    return {name: cell for name, cell in cells.items() if pd.isna(cell) is not True and not _is_blank(cell)}


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and cell.strip().casefold() in _BLANK


def _as_float(cell: Any) -> float:
    """Tables copied from print have typographic minus signs."""
    try:
        return float(re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", cell) if isinstance(cell, str) else cell)
    except TypeError, ValueError:
        return np.nan


def _number(item: str, column: str, cell: Any) -> float:
    if np.isnan(number := _as_float(cell)):
        raise LongirtError(f"The anchor for item {item!r} has {shown(cell)} in {column!r}. Give a plain number.")
    return number


def _require_graded(item: str, column: str, model: Any) -> None:
    if _plain(model) not in _GRADED:
        raise LongirtError(
            f"The anchor for item {item!r} has {shown(model)} in {column!r}. Anchors are parameters of the graded "
            "model or the 2PL; if these are, drop that column."
        )


def _require_plain_names(slopes: Mapping[str, float], row: Row) -> None:
    if "discrimination" in map(_plain, slopes) and any(_plain(name).startswith("threshold") for name in row):
        raise LongirtError(
            "anchors= has the columns discrimination and threshold. In longirt's own tables a threshold is a * b, and "
            "in most others it is b. Name them b1, b2... for a * (trait - b), or tau1, tau2... for a * trait - tau."
        )


def _thresholds(item: str, slope: float, cuts: Mapping[str, Mapping[int, float]]) -> np.ndarray:
    """As b. A table that gives two forms must agree with itself."""
    if not (np.isfinite(slope) and slope):
        raise LongirtError(f"The anchor for item {item!r} has the slope {slope:g}. Give a finite one that is not zero.")
    found = []
    for form, by_number in sorted(cuts.items()):
        if sorted(by_number) not in ([0], list(range(1, len(by_number) + 1))):
            raise LongirtError(
                f"The anchor for item {item!r} has thresholds numbered {listed(sorted(filter(None, by_number)))}. "
                "Give them all, numbered from 1."
            )
        values = np.array([by_number[number] for number in sorted(by_number)])
        found.append(values / {"b": 1.0, "c": -slope, "d": -slope, "tau": slope}[form])
    for other in found[1:]:
        if other.shape != found[0].shape or not np.allclose(slope * other, slope * found[0], _ROUNDING, _ROUNDING):
            raise LongirtError(
                f"The anchor for item {item!r} has {' and '.join(sorted(cuts))}, and they are not one graded item's "
                f"thresholds in two forms. The graded model has no guessing or asymptotes. {FORM}"
            )
    return found[0]
