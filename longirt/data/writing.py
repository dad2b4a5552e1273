"""Writing files so that an interruption harms nothing and users' text stays text."""

import csv
import io
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from longirt.errors import LongirtError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")

_FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_SHEET_ROWS = 1_048_576
_SHEET_COLUMNS = 16_384


def checked_target(
    path: str | os.PathLike[str], may_hold: Callable[[Path], bool] = bool, content: str = "", example: str = ""
) -> Path:
    """The place of a file to write. `may_hold` keeps the `content` from replacing a file of another kind."""
    if not isinstance(path, str | os.PathLike):
        raise LongirtError(f"A {type(path).__name__} is no place to write to. Give the name of a file.")
    with writing_to(path):
        target = Path(path).expanduser().resolve()
        if not target.parent.is_dir():
            raise LongirtError(f"The folder {str(target.parent)!r} does not exist. Create it, or save somewhere else.")
        if target.exists() and not target.is_file():
            raise LongirtError(f"{str(target)!r} is a folder or a device. Give the name of a file.")
        if not may_hold(target):
            raise LongirtError(
                f"{str(target)!r} is the name of another kind of file than {content}, so nothing was written. Give a "
                f"name such as {example!r} that no other file has."
            )
    return target


@contextmanager
def writing_to(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the system's failures into a message."""
    try:
        yield
    except OSError as error:
        raise LongirtError(
            f"{os.fspath(path)!r} cannot be written ({error.strerror or error}). Check the permissions and the free "
            "space, and close the file if it is open."
        ) from error


@contextmanager
def staged(path: str | os.PathLike[str], content: bytes) -> Iterator[Path]:
    """Write `content` to a sibling of `path`, which replaces `path` only if the block finishes.

    The content comes whole and the sibling is not hidden, so a killed process seldom leaves one, and never unseen.
    """
    target = checked_target(path)
    sibling = target.with_name(f"{target.name[:40]}.{secrets.token_hex(4)}.partial")
    with writing_to(target):
        try:
            with sibling.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, sibling)  # a private file stays private
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            yield sibling
            sibling.replace(target)
        finally:
            sibling.unlink(missing_ok=True)


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file whole or not at all."""
    with staged(path, content):
        pass


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table as .csv, .tsv or .xlsx. Its index comes first, unless that only numbers the rows.

    No text becomes a formula: a workbook stores it as text, and in a CSV file an apostrophe goes before text that
    starts with =, +, - or @.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise LongirtError(f"A table cannot be written as {Path(path).name!r}. End the name in .csv, .tsv or .xlsx.")
    with writing_to(path):  # openpyxl builds a sheet in a temporary file
        write_file(path, table_bytes(frame, suffix))


def table_bytes(frame: pd.DataFrame, suffix: str = ".csv") -> bytes:
    """The content of the file that `write_table` writes."""
    numbered = frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame)))
    table = frame if numbered else frame.reset_index(allow_duplicates=True)
    names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in table.columns]
    rows = ([_cell(value) for value in row] for row in table.itertuples(index=False, name=None))
    if suffix == ".xlsx" and (len(table) >= _SHEET_ROWS or len(names) > _SHEET_COLUMNS):
        raise LongirtError(f"{len(table):,} rows by {len(names):,} columns do not fit on a sheet. Write a .csv file.")
    if suffix == ".xlsx":
        return _sheet_bytes(names, rows)
    return _text_bytes(names, rows, "," if suffix == ".csv" else "\t")


def _cell(value: Any) -> float | int | str | None:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    if pd.api.types.is_bool(value):
        return bool(value)
    if pd.api.types.is_integer(value):
        return int(value)
    return float(value) if pd.api.types.is_float(value) else str(value)


def _text_bytes(names: list[str], rows: Iterator[list[Any]], separator: str) -> bytes:
    def inert(cell: Any) -> Any:
        risky = isinstance(cell, str) and _FORMULA_START.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
        return f"'{cell}" if risky else cell

    file = io.StringIO(newline="")
    writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(inert, names))
    writer.writerows(map(inert, row) for row in rows)
    return file.getvalue().encode("utf-8-sig")  # the byte-order mark makes Excel read the file as UTF-8


def _sheet_bytes(names: list[str], rows: Iterator[list[Any]]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def inert(value: Any) -> Any:
        # A sheet has no infinity, and keeps 15 digits of a long id.
        if not isinstance(value, str) and not (
            value and (abs(value) == float("inf") or (isinstance(value, int) and abs(value) >= 10**15))
        ):
            return value
        cell = WriteOnlyCell(sheet, _CONTROL.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value)))
        cell.data_type = "s"
        cell.quotePrefix = True
        return cell

    sheet.append([inert(name) for name in names])
    for row in rows:
        sheet.append([inert(value) for value in row])
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()
