"""SPSS, Stata and SAS files, through pyreadstat."""

import mmap
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from longirt.data.adam import ITEM_LABELS
from longirt.data.answers import VALUE_LABELS
from longirt.errors import LongirtError

_DAY = 86_400
# The display formats that make a number a date: its origin, and its unit in seconds. A duration has no origin.
_SAS_TIMES = {
    r"DATETIME|DATEAMPM|MDYAMPM|\w+8601D[TN]|DTDATE": ("1960-01-01", 1.0),
    r"DATE|WEEKDAT[EX]|(YYMMDD|DDMMYY|MMDDYY)\w?|\w+8601DA": ("1960-01-01", _DAY),
    r"TIME|TIMEAMPM|HHMM|TOD|\w+8601TM": (None, 1.0),
}
_TIMES: dict[str, dict[str, Any]] = {
    "sav": {r"[AEJS]?DATE|DATETIME|YMDHMS": ("1582-10-14", 1.0), r"D?TIME": (None, 1.0)},
    "dta": {r"%-?t?d.*": ("1960-01-01", _DAY), r"%-?t[cC].*": ("1960-01-01", 0.001)},
    "xport": _SAS_TIMES,
    "sas7bdat": _SAS_TIMES,
}
_CARD = 80  # bytes


def read_statistical(file: Path, kind: str, encoding: str | None) -> pd.DataFrame:
    """`kind` is pyreadstat's name for the format."""
    reader = getattr(pyreadstat, f"read_{kind}")
    declaring = {"user_missing": True} if kind == "sav" else {}
    try:
        # pyreadstat's own conversion of dates fails on the whole file for one that lies past the year 9999.
        frame, meta = reader(file, encoding=encoding, disable_datetime_conversion=True, **declaring)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise LongirtError(
            f"{file.name} is not a readable {file.suffix} file ({error}). Export it again, or if its text is the "
            "trouble, name the encoding, such as encoding='cp1252'."
        ) from error
    if kind == "xport":
        _require_whole_rows(file, sum(meta.variable_storage_width.values()), len(frame))
    labels = dict(meta.variable_value_labels)
    for name, ranges in meta.missing_ranges.items():
        for gap in ranges:
            frame[name] = frame[name].mask(frame[name].between(gap["lo"], gap["hi"]))
            labels[name] = {
                code: text for code, text in labels.get(name, {}).items() if not gap["lo"] <= code <= gap["hi"]
            }
    for name, display in meta.original_variable_types.items():
        for pattern, (origin, unit) in _TIMES[kind].items():
            if re.fullmatch(rf"({pattern})[\d.]*", display or "") and not pd.api.types.is_string_dtype(frame[name]):
                frame[name] = as_times(frame[name].astype(float), origin, unit)
    frame.attrs = {VALUE_LABELS: labels}
    if wording := {name: text for name, text in meta.column_names_to_labels.items() if text and text != name}:
        frame.attrs[ITEM_LABELS] = wording
    return frame


def as_times(numbers: pd.Series, origin: str | None, unit: float) -> pd.Series:
    """Dates from an origin, or else durations. If one is beyond any calendar all become text, so that none is lost."""
    microseconds = (numbers * unit * 1e6).round()
    vast = microseconds.abs() > 2.0**62
    elapsed = microseconds.mask(vast).to_numpy().astype("timedelta64[us]")
    times = pd.Series(elapsed if origin is None else np.datetime64(origin, "us") + elapsed, numbers.index)
    return times.astype("str").mask(vast, numbers.astype("str")).where(numbers.notna()) if vast.any() else times


def _require_whole_rows(file: Path, row_bytes: int, n_rows: int) -> None:
    """A transport file's rows follow its last header card end to end, and blanks fill up the last card.

    Only version 8 also counts its rows. See SAS's technical paper TS-140.
    """
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(b"HEADER RECORD*******OBS") + _CARD
        stated = content[start - _CARD + 48 : start - _CARD + 63].strip()
        left_over = (len(content) - start) % max(row_bytes, 1)
        rest = content[len(content) - left_over :]
        if (
            len(content) % _CARD
            or left_over >= _CARD
            or rest.strip(b" \0")
            or (stated.isdigit() and int(stated) > n_rows)
        ):
            raise LongirtError(
                f"{file.name} is cut short after {n_rows:,} rows, or holds several tables. Export it again."
            )
