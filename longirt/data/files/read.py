"""Opening a data file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from longirt.data.answers import VALUE_LABELS, as_list, folded
from longirt.data.constants import fill_constants
from longirt.data.files.cells import Column, data_rows
from longirt.data.files.numerals import Typing, typed_table
from longirt.data.files.packing import PACKED_SUFFIXES
from longirt.data.no_answer import refuse_unanswered
from longirt.data.reshaping import with_labels, without_labels
from longirt.data.table import as_frame, as_text, require_columns, whole_if_possible
from longirt.errors import LongirtError
from longirt.wording import listed, shown

_DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".dat")
_WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
_R = (".rds", ".rda", ".rdata")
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
    numbers: str | Sequence[str] | None = None,
    na: str | Sequence[str] | None = None,
    labelled: str | Sequence[str] | None = None,
    fill: str | Sequence[str] | None = None,
    person: str | None = None,
) -> pd.DataFrame:
    """Open a CSV, TSV, xlsx, SPSS, Stata, SAS, R or Parquet file as a pandas table.

    The separator, the decimal mark and the row of column names are found where the file leaves no doubt. Ids keep
    their leading zeros. Value labels travel in `attrs`, and values that an SPSS file declares missing become gaps.

    Args:
        path: The file. Its extension gives its format. A text file may be compressed, as in `trial.csv.gz`.
        sheet: A workbook's sheet, or several to stack under a new column, `sheet`. Or an R file's data frame.
        header: The row that holds the column names, counted from 1.
        sep: The separator of a text file.
        decimal: The decimal mark, "." or ",".
        encoding: The encoding of the file's text. Without a byte-order mark, text files are taken as UTF-8.
        text: Columns of a text file or sheet to keep as text although they look like numbers.
        numbers: Columns of a text file or sheet to read as numbers although they look like ids, as `04` does.
        na: The words or codes that mean an empty cell in any column. A value label stands for its code.
        labelled: Columns, such as the arm, whose codes are to be replaced by their value labels.
        fill: Columns given once per person, as in REDCap, to copy to all of the person's rows.
        person: The id column for `fill`. In a REDCap export it is the first column by default.
    """
    file, suffix = _existing(path)
    if decimal not in (None, ".", ","):
        raise LongirtError(f"decimal= must be '.' or ',', not {shown(decimal)}.")
    typing = Typing(decimal, as_list(text), as_list(numbers), None if na is None else list(map(str, as_list(na))))
    try:
        if suffix in _DELIMITED:
            from longirt.data.files.delimited import read_delimited

            _refuse_options(suffix, sheet=sheet)
            columns, sep = read_delimited(file, encoding or "utf-8", sep, header)
            frame = typed_table(data_rows(columns, typing.text, typing.na), typing, sep)
        elif suffix in _WORKBOOKS:
            _refuse_options(suffix, sep=sep, encoding=encoding)
            frame = typed_table(_sheet_columns(file, sheet, header, typing), typing, None)
        else:
            _refuse_options(suffix, header=header, sep=sep, decimal=decimal, text=text, numbers=numbers)
            frame = _typed_file(file, suffix, sheet, encoding)
            frame = frame if suffix in _PARQUET and na is None else _tidied(frame, as_list(na))
    except OSError as error:
        raise LongirtError(
            f"{file} cannot be opened ({error}). Check that it is yours to read and not in use."
        ) from error
    frame = as_frame(frame)
    require_columns(frame, typing.text, "text= column")
    require_columns(frame, typing.numbers, "numbers= column")
    frame = _with_labels(frame, as_list(labelled))
    if fill is not None:
        frame = fill_constants(frame, person=person or _redcap_id(frame), columns=fill)
    # Built column by column, a wide table would make pandas warn at each column that the user adds.
    return frame.copy() if frame.shape[1] > 50 else frame


def _existing(path: Any) -> tuple[Path, str]:
    """The file, and the extension that gives its format."""
    if not isinstance(path, str | os.PathLike):
        raise LongirtError(f"read needs the path of a file, not a {type(path).__name__}.")
    file = Path(path).expanduser()
    if not os.path.isfile(file):
        raise LongirtError(f"There is no file {str(file)!r}. Check the name and the folder.")
    suffix = file.suffix.lower()
    if suffix in PACKED_SUFFIXES and Path(file.stem).suffix.lower() in _DELIMITED:
        return file, Path(file.stem).suffix.lower()
    known = [*_DELIMITED, *_WORKBOOKS, *_STATISTICAL, *_R, *_PARQUET]
    if suffix not in known:
        raise LongirtError(f"{file.name} is not in a format that longirt reads. Save it as one of {', '.join(known)}.")
    return file, suffix


def _refuse_options(suffix: str, **options: Any) -> None:
    if given := [f"{name}=" for name, value in options.items() if value is not None]:
        raise LongirtError(f"A {suffix} file has no use for {' or '.join(given)}. Leave that out.")


def _sheet_columns(file: Path, sheet: Any, header: int | None, typing: Typing) -> list[Column]:
    from longirt.data.files.workbook import read_sheets

    grids = read_sheets(file, as_list(sheet), header)
    sheets = {title: data_rows(columns, typing.text, typing.na) for title, columns in grids.items()}
    if sheet is None or isinstance(sheet, str):
        return next(iter(sheets.values()))
    # Stacked as text and typed once, so that id 007 on one sheet and 100 on another are both text.
    parts = {}
    for title, columns in sheets.items():
        parts[title] = typed_table(columns, Typing(None, [column.name for column in columns], [], []), None)
        require_columns(parts[title], parts[title].columns)
        if "sheet" in parts[title]:
            raise LongirtError(f"Sheet {title!r} already has a column named 'sheet'. Rename it to stack the sheets.")
    stacked = pd.concat(parts, names=["sheet", None]).reset_index("sheet")
    return [Column.of(name, pa.array(as_text(stacked[name]).tolist())) for name in stacked]


def _typed_file(file: Path, suffix: str, sheet: Any, encoding: str | None) -> pd.DataFrame:
    """A format that stores each column's type."""
    if suffix in _R:
        from longirt.data.files.r_files import read_r

        return read_r(file, sheet, encoding)
    _refuse_options(suffix, sheet=sheet)
    if suffix in _STATISTICAL:
        from longirt.data.files.statistical import read_statistical

        return read_statistical(file, _STATISTICAL[suffix], encoding)
    try:
        frame = pd.read_parquet(file)
    except pa.ArrowException as error:
        raise LongirtError(f"{file.name} is not a readable Parquet file ({error}). Export it again.") from error
    if pq.read_schema(file).pandas_metadata is None:  # other writers list unordered levels in the order of the rows
        unordered = [name for name in frame.select_dtypes("category") if not frame[name].cat.ordered]
        frame = frame.astype(dict.fromkeys(unordered, object))
    return frame.reset_index([name for name in frame.index.names if name is not None and name not in frame] or [])


def _tidied(typed: pd.DataFrame, na: list[Any]) -> pd.DataFrame:
    """With gaps for empty text and for what `na` names, and whole numbers as integers."""
    frame, labels = without_labels(typed)
    labels = dict(labels)
    unwanted = set(map(folded, na))
    for name in frame:
        column = frame[name].infer_objects()
        named = {
            code: text for code, text in (labels.get(name) or {}).items() if unwanted & {folded(code), folded(text)}
        }
        labels[name] = {code: text for code, text in (labels.get(name) or {}).items() if code not in named}
        if na or pd.api.types.is_string_dtype(column.dropna()):
            column = column.mask(column.isin(["", *na, *unwanted, *named]))
        frame[name] = whole_if_possible(column) if column.dtype in ("float64", "int32") else column
    frame.attrs = {name: entry for name, entry in typed.attrs.items() if name != VALUE_LABELS}
    return with_labels(frame, labels)


def _with_labels(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    require_columns(frame, names, "labelled= column")
    for name in dict.fromkeys(names):
        refuse_unanswered(frame[name])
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
