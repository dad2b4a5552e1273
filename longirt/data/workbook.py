"""An Excel sheet as a header and columns of text."""

import datetime
import re
import warnings
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd

from longirt.data.cells import HEAD_ROWS, header_row
from longirt.errors import LongirtError
from longirt.wording import listed, shown

Grid = dict[tuple[int, int], str]
"""The filled cells by row and column, counted from 1."""


def read_sheets(path: Path, sheets: list[Any], header: int | None) -> dict[str, tuple[list[str], list[pd.Series]]]:
    """The column names and the cells under them, for each sheet asked for or else for the only one with a table."""
    book = _load(path, data_only=False)
    chosen = [_sheet(book, name) for name in sheets] or [_only_table(book)]
    has_formulas = any(cell.data_type == "f" for sheet in chosen for cell in _filled(sheet))
    results = _load(path, data_only=True) if has_formulas else book
    return {sheet.title: _columns(_grid(sheet, results[sheet.title]), header) for sheet in chosen}


def _load(path: Path, data_only: bool) -> Any:
    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, which hold no data
        try:
            return openpyxl.load_workbook(file, data_only=data_only)
        except Exception as error:  # a damaged file fails in zipfile, the XML parser or anywhere in openpyxl
            raise LongirtError(
                f"{path.name} is not a readable workbook ({error}). Save it again as .xlsx, without a password."
            ) from error


def _filled(sheet: Any) -> list[Any]:
    # The public `iter_rows` would create every cell up to the last formatted one, which may be in row 1,048,576.
    return [cell for cell in sheet._cells.values() if cell.value is not None]


def _sheet(book: Any, name: Any) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name not in sheets:
        raise LongirtError(f"The workbook has no sheet named {shown(name)}. Give one of {listed(sheets)} in sheet=.")
    return sheets[name]


def _only_table(book: Any) -> Any:
    def is_table(sheet: Any) -> bool:
        cells = _filled(sheet)
        return min(len({cell.row for cell in cells}), len({cell.column for cell in cells})) > 1

    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tables = [sheet for sheet in visible if is_table(sheet)] or [sheet for sheet in visible if _filled(sheet)]
    if len(tables) > 1:
        raise LongirtError(
            f"The workbook has tables on {len(tables)} sheets: {listed([sheet.title for sheet in tables])}. Name one "
            "in sheet=, or give a list of names to stack them."
        )
    return (tables or book.worksheets)[0]


def _grid(sheet: Any, results: Any) -> Grid:
    grid = {}
    for cell in _filled(sheet):
        result = results.cell(cell.row, cell.column)
        if result.value is None and result.data_type == "n":
            raise LongirtError(
                f"Cell {cell.coordinate} of sheet {sheet.title!r} holds a formula that was never calculated. Open the "
                "workbook in a spreadsheet program and save it."
            )
        grid[cell.row, cell.column] = _text(result.value, cell.number_format)
    # An id or an arm merged down over a person's visits belongs to each of them.
    last_row = max((row for row, _ in grid), default=0)
    for merged in sheet.merged_cells.ranges:
        if text := grid.get((merged.min_row, merged.min_col)):
            rows = range(merged.min_row, min(merged.max_row, last_row) + 1)
            grid.update({(row, merged.min_col): text for row in rows})
    return grid


def _text(value: Any, number_format: str) -> str:
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if value == int(value):
        return str(int(value)).zfill(len(number_format) if re.fullmatch("0+", number_format) else 0)
    # A fourth decimal keeps a true 1.234 from looking like a thousand.
    return repr(value) + ("0" if re.fullmatch(r"-?\d+\.\d{3}", repr(value)) else "")


def _columns(grid: Grid, header: int | None) -> tuple[list[str], list[pd.Series]]:
    rows, columns = sorted({row for row, _ in grid}), sorted({column for _, column in grid})
    n_rows = min(max(rows, default=0), HEAD_ROWS + (header if isinstance(header, int) else 0))
    head = [[grid.get((row, column), "") for column in columns] for row in range(1, n_rows + 1)]
    at = header_row(head, header)
    body = [row for row in rows if row > at + 1]
    return head[at], [pd.Series([grid.get((row, column), "") for row in body], dtype="str") for column in columns]
