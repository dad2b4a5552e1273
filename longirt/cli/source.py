"""The options that turn a file into a table with one row per person and visit."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import longirt
from longirt.cli import values
from longirt.cli.options import Text, Texts, role
from longirt.errors import LongirtError

_reading = partial(typer.Option, rich_help_panel="Reading the file", show_default=False)
_layout = partial(typer.Option, rich_help_panel="Other layouts", show_default=False)
_windows = partial(typer.Option, rich_help_panel="Visit windows", show_default=False)


@dataclass(frozen=True)
class Source:
    file: Annotated[Path, typer.Argument(help="A CSV, TSV, xlsx, SPSS, Stata, SAS, R or Parquet file.")]
    person: Annotated[Text, role(help="The id column.")] = None
    sheet: Annotated[Texts, _reading(help="A workbook's sheet. Repeat it to stack several.")] = None
    header: Annotated[int | None, _reading(help="The row of column names, counted from 1.")] = None
    sep: Annotated[Text, _reading(help="The separator, or 'tab'.")] = None
    decimal: Annotated[Text, _reading(help="The decimal mark.")] = None
    encoding: Annotated[Text, _reading(help="Such as cp1252, for text that is not UTF-8.")] = None
    text: Annotated[Texts, _reading(help="Columns to keep as text.")] = None
    numbers: Annotated[Texts, _reading(help="Columns to read as numbers, although they look like ids.")] = None
    na: Annotated[Texts, _reading(help="Cells that mean a gap in any column.")] = None
    labelled: Annotated[Texts, _reading(help="Columns to replace by their value labels.")] = None
    fill: Annotated[Texts, _reading(help="Columns given once per person, to copy to all their rows.")] = None
    subjects: Annotated[Path | None, _reading(help="A file with a row per person, such as ADSL, to join.")] = None
    where: Annotated[Texts, _reading(help="Keep these rows, as in ITTFL=Y, DTYPE= or ANL01FL,ABLFL=Y.")] = None
    item: Annotated[Text, _layout(help="One row per answer: the column that names the item.")] = None
    response: Annotated[Text, _layout(help="One row per answer: the column of answers.")] = None
    pattern: Annotated[Text, _layout(help="One row per person: the columns' names, such as {item}_t{visit}.")] = None
    visit: Annotated[Texts, _layout(help="The visit's column: in the file, or else the new one.")] = None
    visits: Annotated[Texts, role(help="The planned visits in order. With --pattern, also as pre=0,post=12.")] = None
    day: Annotated[Text, _windows(help="The column of study days, such as ADY.")] = None
    windows: Annotated[Texts, _windows(help="NAME=FIRST:TARGET:LAST in days, such as 0=:1:1,4=2:29:43.")] = None
    tie: Annotated[Text, _windows(help="Of two days equally near the target: earlier or later.")] = None

    def table(self, formula: str, missing: Any = None) -> tuple[Any, list[str]]:
        """The file with one row per person and visit, and in words which of its rows were left out."""
        lists = {name: values.split(getattr(self, name)) for name in ("text", "numbers", "na", "labelled", "fill")}
        given = {name: getattr(self, name) for name in ("header", "decimal", "encoding", "person")}
        sheet = self.sheet[0] if self.sheet and len(self.sheet) == 1 else self.sheet
        sep = "\t" if self.sep in ("tab", r"\t") else self.sep
        data, notes = self._chosen(longirt.read(self.file, sheet=sheet, sep=sep, **lists, **given))
        if self.day or self.windows or self.tie:
            data, note = self._in_windows(data, formula, missing)
            notes.append(note)
        return self._reshaped(data), notes

    def keywords(self) -> dict[str, Any]:
        """As `longirt.fit` takes them. With --pattern, the new column has the order of --visits already."""
        visits = None if self.pattern else values.split(self.visits)
        return {"person": self.person, "visits": visits}

    def _chosen(self, data: Any) -> tuple[Any, list[str]]:
        from longirt.cli.trial_files import rows_where, with_subjects

        if self.subjects is not None:
            data = with_subjects(data, self.subjects, self.person, values.split(self.na))
        if not self.where:
            return data, []
        wanted = values.lists_by_name(self.where, "--where")
        kept = rows_where(data, wanted)
        rules = [
            f"{name if name in data else name.replace(',', ' or ')} = "
            + ("some" if name == self.person else " or ".join(value or "empty" for value in own or [""]))
            for name, own in wanted.items()
        ]
        return kept, [f"Kept {len(kept):,} of {len(data):,} rows, where {' and '.join(rules)}."]

    def _in_windows(self, data: Any, formula: str, missing: Any) -> tuple[Any, str]:
        from longirt.cli.windows import answered_rows, in_windows, read_windows

        visit = values.split(self.visit) or []
        if not (self.day and self.windows and self.person and len(visit) == 1) or self.pattern:
            raise LongirtError(
                "Visit windows need --day, --windows, --person, and in --visit one name for the new column. They do "
                "not go with --pattern."
            )
        windows = read_windows(values.split(self.windows) or [])
        keys = [self.person, *filter(None, [self.item])]
        answered = answered_rows(data, formula, missing, self.item, self.response)
        return in_windows(data, windows, day=self.day, visit=visit[0], keys=keys, answered=answered, tie=self.tie)

    def _reshaped(self, data: Any) -> Any:
        visit = values.split(self.visit)
        if not (self.item or self.response or self.pattern or (visit and not self.windows)):
            return data
        if self.person and self.item and self.response and not self.pattern:
            return longirt.from_long(data, person=self.person, visit=visit, item=self.item, response=self.response)
        if self.person and self.pattern and not (self.item or self.response) and len(visit or ()) < 2:
            visits = values.visits(self.visits)
            name = visit[0] if visit else "visit"
            return longirt.from_wide(data, person=self.person, pattern=self.pattern, visit=name, visits=visits)
        raise LongirtError(
            "A file with one row per answer needs --person, --item and --response, and takes --visit. One with a row "
            "per person needs --person and --pattern, and takes one --visit and --visits."
        )
