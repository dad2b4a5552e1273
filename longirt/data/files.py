"""Opening a data file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from longirt.data.answers import VALUE_LABELS, as_list
from longirt.data.cells import typed_table
from longirt.data.constants import fill_constants
from longirt.data.table import as_frame, require_columns, whole_if_possible
from longirt.errors import LongirtError
from longirt.wording import listed, shown

_DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".dat")
_WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
_STATISTICAL = {".sav": "sav", ".zsav": "sav", ".dta": "dta", ".xpt": "xport", ".sas7bdat": "sas7bdat"}


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | Sequence[str] | None = None,
    header: int | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    text: str | Sequence[str] | None = None,
    na: str | Sequence[str] | None = None,
    labelled: str | Sequence[str] | None = None,
    fill: str | Sequence[str] | None = None,
    person: str | None = None,
) -> pd.DataFrame:
    """Open a CSV, TSV, xlsx, SPSS, Stata, SAS or Parquet file as a pandas table.

    The separator, the decimal mark and the row of column names are found where the file leaves no doubt. Ids keep
    their leading zeros. Value labels travel in `attrs`, and values that an SPSS file declares missing become gaps.

    Args:
        path: The file. Its extension gives its format.
        sheet: A workbook's sheet, or several to stack under a new column, `sheet`.
        header: The row that holds the column names, counted from 1.
        sep: The separator of a text file.
        decimal: The decimal mark, "." or ",".
        encoding: The encoding of the file's text. Text files are otherwise taken as UTF-8.
        text: Columns of a text file or sheet to keep as text although they look like numbers.
        na: The words that mean an empty cell in any column of a text file or sheet.
        labelled: Columns, such as the arm, whose codes are to be replaced by their value labels.
        fill: Columns given once per person, as in REDCap, to copy to all of the person's rows.
        person: The id column for `fill`. In a REDCap export it is the first column by default.
    """
    file = _existing(path)
    suffix = file.suffix.lower()
    if decimal not in (None, ".", ","):
        raise LongirtError(f"decimal= must be '.' or ',', not {shown(decimal)}.")
    typing = {"decimal": decimal, "text": as_list(text), "na": None if na is None else list(map(str, as_list(na)))}
    try:
        if suffix in _DELIMITED:
            _refuse_options(file, sheet=sheet)
            frame = _delimited(file, encoding or "utf-8", sep, header, typing)
        elif suffix in _WORKBOOKS:
            _refuse_options(file, sep=sep, encoding=encoding)
            frame = _workbook(file, sheet, header, typing)
        else:
            _refuse_options(file, sheet=sheet, header=header, sep=sep, decimal=decimal, text=text, na=na)
            frame = _parquet(file) if suffix in _PARQUET else _statistical(file, _STATISTICAL[suffix], encoding)
    except OSError as error:
        raise LongirtError(
            f"{file} cannot be opened ({error}). Check that it is yours to read and not in use."
        ) from error
    frame = as_frame(frame)
    require_columns(frame, as_list(text), "text= column")
    frame = _with_labels(frame, as_list(labelled))
    if fill is not None:
        frame = fill_constants(frame, person=person or _redcap_id(frame), columns=fill)
    # Built column by column, a wide table would make pandas warn at each column that the user adds.
    return frame.copy() if frame.shape[1] > 50 else frame


def _existing(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise LongirtError(f"read needs the path of a file, not a {type(path).__name__}.")
    file = Path(path).expanduser()
    if not os.path.isfile(file):
        raise LongirtError(f"There is no file {str(file)!r}. Check the name and the folder.")
    known = [*_DELIMITED, *_WORKBOOKS, *_STATISTICAL, *_PARQUET]
    if file.suffix.lower() not in known:
        raise LongirtError(f"{file.name} is not in a format that longirt reads. Save it as one of {', '.join(known)}.")
    return file


def _refuse_options(file: Path, **options: Any) -> None:
    if given := [f"{name}=" for name, value in options.items() if value is not None]:
        raise LongirtError(f"A {file.suffix} file has no use for {' or '.join(given)}. Leave that out.")


def _delimited(file: Path, encoding: str, sep: str | None, header: int | None, typing: dict[str, Any]) -> pd.DataFrame:
    from longirt.data.delimited import read_delimited

    names, cells, sep = read_delimited(file, encoding, sep, header)
    # Semicolons are the habit of countries that write a thousand as 1.000.
    return typed_table(names, cells, usual_decimal=None if sep == ";" else ".", **typing)


def _workbook(file: Path, sheet: Any, header: int | None, typing: dict[str, Any]) -> pd.DataFrame:
    from longirt.data.workbook import read_sheets

    sheets = read_sheets(file, as_list(sheet), header)
    if sheet is None or isinstance(sheet, str):
        return typed_table(*next(iter(sheets.values())), usual_decimal=".", **typing)
    # Stacked as text and typed once, so that id 007 on one sheet and 100 on another are both text.
    parts = {}
    for title, (names, cells) in sheets.items():
        parts[title] = typed_table(names, cells, decimal=None, usual_decimal=".", text=None, na=[])
        require_columns(parts[title], parts[title].columns)
        if "sheet" in parts[title]:
            raise LongirtError(f"Sheet {title!r} already has a column named 'sheet'. Rename it to stack the sheets.")
    stacked = pd.concat(parts, names=["sheet", None]).reset_index("sheet")
    return typed_table(list(stacked), [stacked[name] for name in stacked], usual_decimal=".", **typing)


def _parquet(file: Path) -> pd.DataFrame:
    import pyarrow

    try:
        frame = pd.read_parquet(file)
    except pyarrow.ArrowException as error:
        raise LongirtError(f"{file.name} is not a readable Parquet file ({error}). Export it again.") from error
    return frame.reset_index([name for name in frame.index.names if name is not None and name not in frame] or [])


def _statistical(file: Path, kind: str, encoding: str | None) -> pd.DataFrame:
    import pyreadstat

    reader = getattr(pyreadstat, f"read_{kind}")
    try:
        frame, meta = reader(file, encoding=encoding, dates_as_pandas_datetime=True)
        # SPSS's declared missing values are already gaps; this second look finds which labels were theirs.
        missing = (
            reader(file, encoding=encoding, metadataonly=True, user_missing=True)[1].missing_ranges
            if kind == "sav"
            else {}
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise LongirtError(
            f"{file.name} is not a readable {file.suffix} file ({error}). Export it again, or if its text is the "
            "trouble, name the encoding, such as encoding='cp1252'."
        ) from error
    for name in frame:
        if frame[name].dtype.kind == "f":
            frame[name] = whole_if_possible(frame[name])
        elif pd.api.types.is_string_dtype(frame[name]):
            frame[name] = frame[name].mask(frame[name] == "")
        elif frame[name].dtype == object:
            frame[name] = frame[name].infer_objects()
    labels = {name: _answer_labels(codes, missing.get(name, [])) for name, codes in meta.variable_value_labels.items()}
    if labels:
        frame.attrs[VALUE_LABELS] = labels
    return frame


def _answer_labels(labels: dict[Any, str], missing: list[dict[str, Any]]) -> dict[Any, str]:
    return {code: label for code, label in labels.items() if not any(gap["lo"] <= code <= gap["hi"] for gap in missing)}


def _with_labels(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    require_columns(frame, names, "labelled= column")
    for name in dict.fromkeys(names):
        labels = frame.attrs.get(VALUE_LABELS, {}).pop(name, {})
        codes = sorted(frame[name].dropna().unique().tolist())
        if bare := [code for code in codes if code not in labels]:
            raise LongirtError(f"Column {name!r} has no value label for {listed(bare)}. Take it out of labelled=.")
        frame[name] = pd.Categorical(frame[name].map(labels), list(dict.fromkeys(labels[code] for code in codes)))
    return frame


def _redcap_id(frame: pd.DataFrame) -> str:
    if not {"redcap_event_name", "redcap_repeat_instance", "Event Name"} & set(frame.columns):
        raise LongirtError("fill= needs to know whose rows belong together. Name the id column in person=.")
    return str(frame.columns[0])
