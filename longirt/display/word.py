"""A report, or one table, as a Word document."""

import io
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.shared import Inches, Pt, RGBColor

from longirt.display.blocks import Block, Note
from longirt.display.pictures import Gallery
from longirt.display.tables import Column, Table

_MARGIN = 0.8  # inches
_SMALL = 2.9  # inches: three panels to a line
_CHARACTER = 0.074  # inches, in a table; enough for the wider fonts that stand in for Arial
_PADDING = 0.17  # inches
_LONGEST_CELL = 44  # characters
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COLOURS = {"warning": RGBColor(0xA0, 0x3C, 0x00), "absent": RGBColor(0x55, 0x55, 0x55)}


def word_bytes(title: str, formula: str, sections: Mapping[str, Sequence[Block]]) -> bytes:
    document = _blank(title)
    document.add_heading(_text(title), 0)
    document.add_paragraph(_text(formula))
    for name, blocks in sections.items():
        document.add_heading(name, 1)
        for block in blocks:
            _add(document, block)
    return _saved(document)


def table_document(table: Table, footnotes: Sequence[str]) -> bytes:
    document = _blank(table.caption)
    _add_table(document, table)
    for footnote in footnotes:
        _add(document, footnote)
    return _saved(document)


def _saved(document: Any) -> bytes:
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()


def _text(text: str) -> str:
    return _NOT_XML.sub("\N{REPLACEMENT CHARACTER}", text)


def _blank(title: str) -> Any:
    document: Any = docx.Document()
    properties = document.core_properties
    properties.title = _text(title)[:255]
    properties.author = properties.comments = ""
    page = document.sections[0]
    page.orientation = WD_ORIENT.LANDSCAPE
    page.page_width, page.page_height = page.page_height, page.page_width
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Inches(_MARGIN)
    document.styles["Normal"].font.name = "Arial"
    document.styles["Normal"].font.size = Pt(10)
    cells = document.styles.add_style("Table Text", document.styles["Normal"].type)
    cells.base_style = document.styles["Normal"]
    cells.font.size = Pt(8)
    cells.paragraph_format.space_before = cells.paragraph_format.space_after = Pt(1)
    cells.paragraph_format.line_spacing = 1
    return document


def _width(document: Any) -> float:
    return document.sections[0].page_width.inches - 2 * _MARGIN


def _add(document: Any, block: Block) -> None:
    if isinstance(block, Table):
        _add_table(document, block)
    elif isinstance(block, Gallery):
        _add_pictures(document, block)
    elif isinstance(block, Note):
        run = document.add_paragraph().add_run(_text(block.text))
        run.bold = block.role == "lead"
        run.font.color.rgb = _COLOURS.get(block.role)
    else:
        document.add_paragraph(_text(block))


def _add_table(document: Any, table: Table) -> None:
    document.add_paragraph(_text(table.caption), "Caption").paragraph_format.keep_with_next = True
    style = document.styles["Table Text"].style_id
    for columns in _parts(table.columns, _width(document)):
        made = document.add_table(0, len(columns), "Table Grid")
        made.autofit = False
        squeeze = min(1, _width(document) / sum(map(_inches, columns)))
        for place, column in zip(made.columns, columns, strict=True):
            place.width = Inches(squeeze * _inches(column))
        for number, texts in enumerate(zip(*([column.heading, *column.cells] for column in columns), strict=True)):
            for cell, text, column in zip(made.add_row().cells, texts, columns, strict=True):
                paragraph = cell.paragraphs[0]
                paragraph._p.style = style  # the public setter searches all styles for every cell
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT if column.is_number else WD_ALIGN_PARAGRAPH.LEFT
                paragraph.add_run(_text(text)).bold = number == 0
        made.rows[0]._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))  # repeats on each page
        document.add_paragraph()


def _inches(column: Column) -> float:
    """Room for its cells and for the longest word of its heading. Long text wraps."""
    cells = min(max(map(len, column.cells), default=0), _LONGEST_CELL)
    heading = min(max(map(len, column.heading.split()), default=0), _LONGEST_CELL // 2)
    return _PADDING + _CHARACTER * max(cells, 1.1 * heading + 0.5)


def _parts(columns: list[Column], width: float) -> list[list[Column]]:
    """A table that is too wide for the page goes in parts, each with the columns that label the rows."""
    labels = list(takewhile(lambda column: not column.is_number, columns))
    parts = [labels.copy()]
    for column in columns[len(labels) :]:
        if len(parts[-1]) > len(labels) and sum(map(_inches, [*parts[-1], column])) > width:
            parts.append(labels.copy())
        parts[-1].append(column)
    return parts if columns else []


def _add_pictures(document: Any, gallery: Gallery) -> None:
    line = document.add_paragraph() if gallery.small else None
    for picture in gallery.pictures:
        paragraph = line or document.add_paragraph()
        width = _SMALL if gallery.small else min(picture.figure.get_figwidth(), _width(document))
        paragraph.add_run().add_picture(io.BytesIO(picture.png), Inches(width))
        if not gallery.small:
            paragraph.paragraph_format.keep_with_next = True
            document.add_paragraph(_text(picture.caption), "Caption")
