"""Results as tables of text for a page, and the templates that escape that text."""

from typing import Any, NamedTuple

import jinja2
import pandas as pd

from longirt.display.text import FIXED, interval_name, label, number, p_value, span
from longirt.results.core.uncertainty import CONFIDENCE

MAX_ROWS = 200
_PHONE_CHARACTERS = 37
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("longirt.display"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_P_VALUES = {
    "p": "p",
    "p_adjusted": "adjusted p",
    "p_joint": "joint p",
    "p_margin": "one-sided p",
    "p_interaction": "interaction p",
}
_HEADINGS = {"se": "SE", **_P_VALUES}
_REMARKS = {
    "warning": "{}",
    "note": "{}",
    "held_at_baseline": "Held at each person's baseline or first value: {}.",
    "moved_along": "Moved along with the columns that they were made from: {}.",
}


class Column(NamedTuple):
    heading: str
    cells: list[str]
    is_number: bool


class Table(NamedTuple):
    caption: str
    columns: list[Column]
    folded: bool  # behind its caption until clicked

    @property
    def is_wide(self) -> bool:
        """Whether a phone must stack the cells of a row."""
        longest = (max(map(len, [*column.cells, *column.heading.split()]), default=0) for column in self.columns)
        return sum(length + 1 for length in longest) > _PHONE_CHARACTERS


def table(
    caption: str,
    frame: pd.DataFrame,
    labels: int = 1,
    *,
    folded: bool = False,
    confidence: float = CONFIDENCE,
    whole: bool = False,
) -> Table:
    """The first `labels` columns say what a row is about, in the user's words. The others have this package's names."""
    caption, frame = (caption, frame) if whole else _shortened(caption, frame)
    columns = [Column(str(name), list(map(label, values)), False) for name, values in frame.iloc[:, :labels].items()]
    results = frame.iloc[:, labels:]
    if {"se", "lower", "upper"} <= set(results):
        results = results.assign(
            se=results["se"].mask(
                pd.Series(map(span, results["lower"], results["upper"], strict=True), results.index, object).eq(FIXED)
            )
        )
    columns += [_column(str(name), results, confidence) for name in results if not str(name).endswith("upper")]
    return Table(caption, [column for column in columns if any(column.cells)], folded)


def contrast_table(caption: str, frame: pd.DataFrame, confidence: float, *, whole: bool = False) -> Table:
    """Rows as `contrast` gives them, without their `remarks`."""
    labels = list(frame).index("reference") + 1
    return table(caption, without_remarks(frame), labels, confidence=confidence, whole=whole)


def settings_of(frame: pd.DataFrame) -> list[str]:
    """The columns of a contrast that say where its levels are compared, such as time."""
    return list(frame.columns[: list(frame).index("level")])


def without_remarks(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.drop(columns=list(_REMARKS), errors="ignore")


def remarks(frame: pd.DataFrame) -> list[str]:
    """What the rows of a contrast say in words, each thing once."""
    present = [name for name in _REMARKS if name in frame]
    return [_REMARKS[name].format(text) for name in present for text in frame[name].dropna().unique() if text]


def cross_table(caption: str, frame: pd.DataFrame, corner: str, *, folded: bool = False) -> Table:
    """A table of numbers whose index and columns both hold the user's labels."""
    caption, frame = _shortened(caption, frame)
    columns = [Column(label(name), list(map(_cell, values)), True) for name, values in frame.items()]
    return Table(caption, [Column(corner, list(map(label, frame.index)), False), *columns], folded)


def _shortened(caption: str, frame: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    return caption + f" (the first {MAX_ROWS} of {len(frame):,} rows)" * (len(frame) > MAX_ROWS), frame.head(MAX_ROWS)


def _column(name: str, frame: pd.DataFrame, confidence: float) -> Column:
    if name.endswith("lower"):
        cells = list(map(span, frame[name], frame[name.replace("lower", "upper")], strict=True))
        return Column(name.replace("lower", interval_name(confidence)).replace("_", " "), cells, True)
    form: Any = p_value if name in _P_VALUES else _cell
    is_number = pd.api.types.is_numeric_dtype(frame[name]) and not pd.api.types.is_bool_dtype(frame[name])
    return Column(_HEADINGS.get(name, name.replace("_", " ")), list(map(form, frame[name].astype(object))), is_number)


def _cell(value: Any) -> str:
    if pd.api.types.is_bool(value):
        return "yes" * bool(value)
    if pd.api.types.is_integer(value):
        return f"{value:,}"
    return number(value) if isinstance(value, float) or value is pd.NA or value is None else label(value)
