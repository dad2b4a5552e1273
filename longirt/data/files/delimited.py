"""CSV and its relatives as a header and columns of text.

The first rows show the separator and the header. Arrow then parses the rows under the header.
"""

import codecs
import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import webencodings
from pyarrow import csv as arrow_csv

from longirt.data.files.cells import HEAD_ROWS, Column, header_row
from longirt.data.files.packing import unpacked
from longirt.errors import LongirtError
from longirt.wording import counted, shown

_SEPARATORS = "\t;|, "  # commas and spaces come last, since they also turn up in decimals and sentences
_DITTO = "Look for a quotation mark that is not closed, and write out any value that is given as a ditto mark."


def read_delimited(path: Path, encoding: str, sep: str | None, header: int | None) -> tuple[list[Column], str]:
    """The columns, and the separator."""
    content = _as_utf8(path, encoding)
    n_rows = HEAD_ROWS + (header if isinstance(header, int) and header > 0 else 0)
    head = _first_lines(content, n_rows)
    if sep is None:
        sep = max(_SEPARATORS, key=lambda candidate: _regularity(head, candidate, n_rows))
    elif len(sep) != 1 or not sep.isascii() or sep in '"\r\n':
        raise LongirtError(f"sep= must be one character, such as ';' or '\\t', not {shown(sep)}.")
    if sep in " \t":
        content = _plain_spacing(content, sep)
        head = _first_lines(content, n_rows)
    rows, ends = _first_rows(head, sep, n_rows)
    at = header_row(rows, header)
    names = rows[at]
    start = len("".join(head[: ends[at]]).encode())
    widths = Counter(len(row) for row in rows[at + 1 :] if any(cell.strip() for cell in row))
    # Rows and header may differ by empty cells at the end of the line.
    named = max(position for position, name in enumerate(names, start=1) if name.strip())
    width = widths.most_common(1)[0][0] if widths else named
    width = width if width >= named else len(names)
    quoted = head[ends[at] - 1].strip() == sep.join(f'"{name}"' for name in names)
    sample = [row for row in rows[at + 1 :] if len(row) == width]
    columns = _columns(content, start, sep, [_repeats([row[k] for row in sample]) for k in range(width)], quoted)
    if len(columns) > len(names):
        columns, names = _with_row_names(columns, names, sep, quoted, head[ends[at] :][:1])
    return [column._replace(name=name) for column, name in zip(columns, names, strict=False)], sep


def _as_utf8(path: Path, encoding: str) -> bytes:
    remedy = "Save it as UTF-8, or name its encoding, such as encoding='cp1252' for Excel on Windows."
    try:
        "a".encode(encoding)  # refuses codecs that are not for text
        unless_marked = webencodings.Encoding(encoding, codecs.lookup(encoding))
        text = webencodings.decode(unpacked(path), unless_marked, errors="strict")[0]
    except UnicodeError as error:
        raise LongirtError(f"{path.name} is not {encoding} text ({error}). {remedy}") from error
    except LookupError as error:
        raise LongirtError(f"encoding={shown(encoding)} is unknown. Use a name such as 'utf-8' or 'cp1252'.") from error
    if "\0" in text[:1000]:  # UTF-16 without its mark
        raise LongirtError(f"{path.name} is not {encoding} text (it holds zero bytes). {remedy}")
    return text.replace("\ufeff", "").encode()  # files joined end to end have further marks


def _plain_spacing(content: bytes, sep: str) -> bytes:
    """Without the backslash by which R's `write.table` escapes a quote, or the spaces that align columns."""
    if content.startswith(b'"'):
        return re.sub(rb'\\"(?=[^\t\r\n])', b'""', content)
    return re.sub(rb'("[^"]*")|(?<![^\r\n]) +| +(?![^\r\n])| (?= )', rb"\1", content) if sep == " " else content


def _first_lines(content: bytes, n_rows: int) -> list[str]:
    return list(islice(io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""), 20 * n_rows))  # cells span lines


def _first_rows(lines: list[str], sep: str, n_rows: int) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=sep != " ")
    try:
        found = [(row, reader.line_num) for row in islice(reader, n_rows)]
    except csv.Error as error:
        raise LongirtError(f"The file is not a table ({error}). {_DITTO}") from error
    return [row for row, _ in found], [end for _, end in found]


def _regularity(lines: list[str], sep: str, n_rows: int) -> float:
    """How many rows share one number of cells, more than one. Spaces count only where little else does."""
    if sep == " " and re.match('"[^"]*" "', "".join(lines[:1])):
        return math.inf
    rows = _first_rows(lines, sep, n_rows)[0]
    widths = Counter(sum(map(bool, row)) if sep == " " else len(row) for row in rows)
    return max((count for width, count in widths.items() if width > 1), default=0) - (sep == " ") * len(rows) / 2


def _repeats(sample: list[str]) -> bool:
    """Whether to store a column by its distinct values. For row numbers and measurements that only costs time."""
    return len(set(sample)) < 0.9 * HEAD_ROWS or not all(text.replace(".", "").lstrip("-").isdigit() for text in sample)


def _columns(content: bytes, start: int, sep: str, repeating: list[bool], quoted: bool) -> list[Column]:
    """The rows from byte `start` on."""
    uneven: list[Any] = []

    def skip_if_blank(row: Any) -> str:
        if not row.text.replace(sep, "").strip(" \t\x1a"):
            return "skip"
        uneven.append(row)
        return "error"

    by_value = pa.dictionary(pa.int32(), pa.large_string())
    types = {str(position): by_value if repeats else pa.large_string() for position, repeats in enumerate(repeating)}
    rows = pa.BufferOutputStream()  # Arrow's own memory, so that its threads never need Python
    rows.write(memoryview(content)[start:] if start < len(content) else b"\n")
    source = rows.getvalue()

    def parsed(handler: Callable[[Any], str] | None) -> pa.Table:
        return arrow_csv.read_csv(
            pa.BufferReader(source),
            arrow_csv.ReadOptions(column_names=list(types), use_threads=handler is None, block_size=1 << 22),
            arrow_csv.ParseOptions(delimiter=sep, newlines_in_values=True, invalid_row_handler=handler),
            # A program that quotes all its text, as R does, means a bare NA as a gap.
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                null_values=["NA"],
                strings_can_be_null=quoted,
                quoted_strings_can_be_null=False,
            ),
        )

    try:
        try:
            table = parsed(None)
        except pa.ArrowInvalid:  # a row has another width, and only Python can judge it
            table = parsed(skip_if_blank)
    except pa.ArrowInvalid as error:
        if not uneven:
            raise LongirtError(f"The file is not a table ({error}). {_DITTO}") from error
        text = uneven[0].text.encode().splitlines()[0]
        line = next((number for number, other in enumerate(content.splitlines(), start=1) if other == text), "?")
        raise LongirtError(
            f"Line {line} has {counted(uneven[0].actual_columns, 'cell')} where the table has {len(types)}: "
            f"{shown(text.decode())}. Mend or delete that line. If the separator is not {sep!r}, give sep=."
            + f" {_DITTO}"
            * (b'"' in text)
        ) from error
    columns = [cells.combine_chunks() for cells in table.columns]
    for position, cells in enumerate(columns if b'"' in content else []):
        _refuse_swallowed_rows(cells.dictionary if repeating[position] else cells, sep, position, len(columns))
    return [Column.of("", cells) for cells in columns]


def _refuse_swallowed_rows(cells: pa.Array, sep: str, position: int, width: int) -> None:
    """A ditto mark or an unclosed quote takes in the rows below it, and can leave every row its proper width.

    The cell then holds the rest of its own row, whole rows, and the start of the row in which it ends.
    """
    for cell in cells.filter(pc.match_substring_regex(cells, "[\r\n]")).to_pylist():
        lines = re.split(r"[\r\n](?: *[\r\n])*", cell.rstrip("\r\n ") if position else cell)
        needed = [width - 1 - position, *[width - 1] * (len(lines) - 2), position]
        is_prose = sep != " " and cell.count(sep) == cell.count(f"{sep} ")
        if lines[1:] and not is_prose and all(line.count(sep) >= n for line, n in zip(lines, needed, strict=True)):
            raise LongirtError(f"Rows ran together in {shown(cell)}. {_DITTO}")


def _with_row_names(
    columns: list[Column], names: list[str], sep: str, quoted: bool, first_line: list[str]
) -> tuple[list[Column], list[str]]:
    """Rows longer than the header: R's `write.table` starts each with a name, or each ends in a separator."""
    first = columns[0].texts
    counts_rows = first.tolist() == [str(number) for number in range(1, len(columns[0].rows) + 1)]
    trailing = "".join(first_line).rstrip("\r\n ").endswith(sep)
    trailing = (trailing or not quoted) and not any((column.texts != "").any() for column in columns[len(names) :])
    if trailing and not (quoted and counts_rows):
        return columns, names
    from_r = quoted or (sep in " \t" and first.str.isdigit().all())
    if trailing or not from_r or len(columns) > len(names) + 1 or first.nunique() < len(columns[0].rows):
        raise LongirtError(
            f"The header names {len(names)} columns, but the rows have {len(columns)}. Name every column, or give the "
            "row of the names in header= and the separator in sep=."
        )
    return (columns[1:], names) if counts_rows else (columns, ["", *names])
