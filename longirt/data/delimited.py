"""CSV and its relatives as a header and columns of text."""

import csv
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from longirt.data.cells import HEAD_ROWS, header_row
from longirt.errors import LongirtError
from longirt.wording import counted, shown

_SEPARATORS = "\t;|,"  # a comma comes last, since it also turns up in decimals and sentences


def read_delimited(
    path: Path, encoding: str, sep: str | None, header: int | None
) -> tuple[list[str], list[pd.Series], str]:
    """The column names, the cells under them, and the separator."""
    n_rows = HEAD_ROWS + (header if isinstance(header, int) and header > 0 else 0)
    head = _lines(path, encoding, 20 * n_rows)  # a cell may span lines
    if sep is None:
        sep = max(_SEPARATORS, key=lambda candidate: _regularity(_first_rows(head, candidate, n_rows)[0]))
    elif len(sep) != 1 or not sep.isascii() or sep in '"\r\n':
        raise LongirtError(f"sep= must be one character, such as ';' or '\\t', not {shown(sep)}.")
    rows, ends = _first_rows(head, sep, n_rows)
    at = header_row(rows, header)
    names = rows[at]
    widths = Counter(len(row) for row in rows[at + 1 :] if any(cell.strip() for cell in row))
    # Rows and header may differ by empty cells at the end of the line.
    named = max(position for position, name in enumerate(names, start=1) if name.strip())
    width = widths.most_common(1)[0][0] if widths else named
    width = width if width >= named else len(names)
    quoted = head[ends[at] - 1].strip() == sep.join(f'"{name}"' for name in names)
    repeating = [_repeats([row[position] for row in rows[at + 1 :] if len(row) == width]) for position in range(width)]
    cells = _cells(path, encoding, sep, ends[at], repeating, quoted)
    if any((column.dropna().astype("str").str.strip() != "").any() for column in cells[len(names) :]):
        raise LongirtError(
            f"The header names {len(names)} columns, but the rows have {width}. Name every column (R's row names too), "
            "or give the row of the names in header= and the separator in sep=."
        )
    return (names + [""] * width)[:width], cells, sep


def _lines(path: Path, encoding: str, most: int | None = None) -> list[str]:
    remedy = "Save it as UTF-8, or name its encoding: encoding='cp1252' for Excel on Windows, 'utf-16' for Unicode."
    try:
        with path.open(encoding=encoding) as file:
            lines = [line.lstrip("\ufeff") for line in islice(file, most)]
    except UnicodeError as error:
        raise LongirtError(f"{path.name} is not {encoding} text ({error}). {remedy}") from error
    except LookupError as error:
        raise LongirtError(f"encoding={shown(encoding)} is unknown. Use a name such as 'utf-8' or 'cp1252'.") from error
    if any("\0" in line for line in lines):
        raise LongirtError(f"{path.name} is not {encoding} text (it holds zero bytes). {remedy}")
    return lines


def _first_rows(lines: list[str], sep: str, n_rows: int) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    try:
        found = [(row, reader.line_num) for row in islice(reader, n_rows)]
    except csv.Error as error:
        raise LongirtError(f"The file is not a table ({error}). Look for an unclosed quotation mark.") from error
    return [row for row, _ in found], [end for _, end in found]


def _regularity(rows: list[list[str]]) -> int:
    """How many rows share one number of cells, more than one."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _repeats(sample: list[str]) -> bool:
    """Whether to store a column by its distinct values. For row numbers and measurements that only costs time."""
    return len(set(sample)) < 0.9 * HEAD_ROWS or not all(text.replace(".", "").lstrip("-").isdigit() for text in sample)


def _cells(path: Path, encoding: str, sep: str, skip: int, repeating: list[bool], quoted: bool) -> list[pd.Series]:
    """The lines after the first `skip`, as columns of text."""
    width = len(repeating)
    uneven: list[Any] = []

    def judge(row: Any) -> str:
        if not row.text.replace(sep, "").strip(" \t\x1a"):
            return "skip"
        uneven.append(row)
        return "error"

    names = [str(position) for position in range(width)]
    by_value = pa.dictionary(pa.int32(), pa.string())
    # A program that quotes all its text, as R does, means a bare NA as a gap.
    as_text = arrow_csv.ConvertOptions(
        column_types={
            name: by_value if repeats else pa.large_string() for name, repeats in zip(names, repeating, strict=True)
        },
        null_values=["NA"],
        strings_can_be_null=quoted,
        quoted_strings_can_be_null=False,
    )

    def parse(handler: Any) -> pa.Table:
        reading = arrow_csv.ReadOptions(column_names=names, skip_rows=skip, encoding=encoding, block_size=1 << 22)
        reading.use_threads = handler is None and encoding == "utf-8"  # only where Arrow never calls back into Python
        parsing = arrow_csv.ParseOptions(delimiter=sep, newlines_in_values=True, invalid_row_handler=handler)
        return arrow_csv.read_csv(path, reading, parsing, as_text)

    try:
        try:
            table = parse(None)
        except pa.ArrowInvalid:
            table = parse(judge)
    except (pa.ArrowInvalid, UnicodeError) as error:
        lines = [line.rstrip("\n") for line in _lines(path, encoding)]
        if not any(lines[skip:]):
            return [pd.Series([], dtype="str")] * width
        if not uneven:
            raise LongirtError(f"The file is not a table ({error}). Look for an unclosed quotation mark.") from error
        start = uneven[0].text.splitlines()[0]
        line = next((number for number, text in enumerate(lines, start=1) if text == start), "?")
        raise LongirtError(
            f"Line {line} has {counted(uneven[0].actual_columns, 'cell')} where the table has {width}: {shown(start)}. "
            f"Mend or delete that line. If the separator is not {sep!r}, give sep=."
        ) from error
    cells = [column.to_pandas() for column in table.columns]
    _refuse_swallowed_rows(pd.Index(cells[-1].cat.categories if repeating[-1] else cells[-1], dtype="str"), sep, width)
    return cells


def _refuse_swallowed_rows(last: pd.Index, sep: str, width: int) -> None:
    """An unclosed quote in the last column takes in the rows below it and leaves every row its proper width."""
    for cell in last[last.str.contains("[\r\n]")]:
        if all(line.count(sep) >= width - 1 for line in cell.strip().splitlines()[1:] or [""]):
            raise LongirtError(f"A quotation mark is never closed, so rows ran together in {shown(cell)}. Close it.")
