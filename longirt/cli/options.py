"""The groups of options that commands share, and the keywords that their text stands for."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import longirt
from longirt.cli import values
from longirt.cli.advice import for_command_line
from longirt.errors import LongirtError

Text = str | None
Texts = list[str] | None

_KEYWORDS: set[str] = set()  # of all commands

_reading = partial(typer.Option, rich_help_panel="Reading the file", show_default=False)
_layout = partial(typer.Option, rich_help_panel="Other layouts", show_default=False)
_role = partial(typer.Option, rich_help_panel="Columns", show_default=False)
_model = partial(typer.Option, rich_help_panel="Model")
_codes = partial(typer.Option, rich_help_panel="Responses: for all items, or ITEM=... and repeated", show_default=False)
_windows = partial(typer.Option, rich_help_panel="Visit windows", show_default=False)
_run = partial(typer.Option, rich_help_panel="Estimation")


@dataclass(frozen=True)
class Source:
    file: Annotated[Path, typer.Argument(help="A CSV, TSV, xlsx, SPSS, Stata, SAS, R or Parquet file.")]
    person: Annotated[Text, _role(help="The id column.")] = None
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
    visits: Annotated[Texts, _role(help="The planned visits in order. With --pattern, also as pre=0,post=12.")] = None
    day: Annotated[Text, _windows(help="The column of study days, such as ADY.")] = None
    windows: Annotated[Texts, _windows(help="NAME=FIRST:TARGET:LAST in days, such as 0=:1:1,4=2:29:43.")] = None
    tie: Annotated[Text, _windows(help="Of two days equally near the target: earlier or later.")] = None

    def table(self, items: Sequence[str]) -> tuple[Any, list[str]]:
        """The file with one row per person and visit, and in words which of its rows were left out."""
        lists = {name: values.listed(getattr(self, name)) for name in ("text", "numbers", "na", "labelled", "fill")}
        given = {name: getattr(self, name) for name in ("header", "decimal", "encoding", "person")}
        sheet = self.sheet[0] if self.sheet and len(self.sheet) == 1 else self.sheet
        sep = "\t" if self.sep in ("tab", r"\t") else self.sep
        data, notes = self._chosen(longirt.read(self.file, sheet=sheet, sep=sep, **lists, **given))
        if self.day or self.windows or self.tie:
            data, note = self._in_windows(data, items)
            notes.append(note)
        return self._reshaped(data), notes

    def keywords(self) -> dict[str, Any]:
        """As `longirt.fit` takes them. With --pattern, the new column has the order of --visits already."""
        visits = None if self.pattern else values.listed(self.visits)
        return {"person": self.person, "visits": visits}

    def _chosen(self, data: Any) -> tuple[Any, list[str]]:
        from longirt.cli.trial_files import rows_where, with_subjects

        if self.subjects is not None:
            data = with_subjects(data, self.subjects, self.person)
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

    def _in_windows(self, data: Any, items: Sequence[str]) -> tuple[Any, str]:
        from longirt.cli.windows import in_windows, read_windows

        visit = values.listed(self.visit) or []
        if not (self.day and self.windows and self.person and len(visit) == 1) or self.pattern:
            raise LongirtError(
                "Visit windows need --day, --windows, --person, and in --visit one name for the new column. They do "
                "not go with --pattern."
            )
        windows = read_windows(values.listed(self.windows) or [])
        keys = [self.person, *filter(None, [self.item])]
        answers = [self.response] if self.response else items
        return in_windows(data, windows, day=self.day, visit=visit[0], keys=keys, answers=answers, tie=self.tie)

    def _reshaped(self, data: Any) -> Any:
        visit = values.listed(self.visit)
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


@dataclass(frozen=True)
class Model:
    time: Annotated[Text, _role(help="The column of time.")] = None
    arm: Annotated[Text, _role(help="The column of the arm.")] = None
    baseline: Annotated[Text, _role(help="The baseline visit, or none if the table has no such rows.")] = None
    control: Annotated[Text, _role(help="The control arm.")] = None
    model: Annotated[str, _model(help="Or liu-hedeker, irem, score, partial-credit, nominal, nested-logit.")] = "graded"
    randomized: Annotated[bool, _model("--randomized", help="Make the arms equal at baseline.")] = False
    heterogeneity: Annotated[bool | None, _model(help="With --arm, let treatment work unevenly. On for items.")] = None
    discrimination: Annotated[str, _model(help="Or equal.")] = "free"
    thresholds: Annotated[Text, _model(help="item or common.", show_default=False)] = None
    score: Annotated[str, _model(help="Or mean, or percent for 0 to 100. By trait: mood=sum,worry=mean.")] = "sum"
    item_effects: Annotated[Texts, _model(help="Such as 'q3=week + arm'. Repeat it by item.")] = None
    discrimination_effects: Annotated[Texts, _model(help="As --item-effects, on an item's discrimination.")] = None
    guessing: Annotated[Texts, _model(help="A number, or estimate. For all items, or ITEM=... and repeated.")] = None
    item_types: Annotated[Texts, _model(help="Such as recall=continuous,falls=count.")] = None
    testlets: Annotated[Texts, _model(help="Items that share a residual: q4,q7 or sleep=q4,q7. Repeatable.")] = None
    visit_scale: Annotated[Text, _model(help="Terms for ln of the visit term's SD, such as '~ arm'.")] = None
    visit_term: Annotated[bool, _model(help="Give the trait a part that is new at each visit.")] = True
    person_scale: Annotated[Text, _model(help="For the IREM, terms for ln epsilon.")] = None
    anchors: Annotated[Path | None, _model(help="A file with the columns item, a, b1, b2...")] = None
    priors: Annotated[Texts, _model(help="paper, or such as 'week=Normal(0, 1)' and repeated.")] = None
    weights: Annotated[Text, _model(help="The column of persons' weights, with --method ml.")] = None
    cluster: Annotated[Text, _model(help="The column of clusters for robust errors, with --method ml.")] = None
    categories: Annotated[Texts, _codes(help="Lowest first: 0:3 or Never,Often or 1=Never,2=Often.")] = None
    missing: Annotated[Texts, _codes(help="Codes that mean no response, such as 8,9.")] = None
    key: Annotated[Texts, _codes(help="The correct options in item order, such as B,D,A.")] = None
    reverse: Annotated[Texts, _model(help="Reverse-keyed items, such as q3,q5, or none to keep the coding.")] = None

    def keywords(self, items: tuple[str, ...]) -> dict[str, Any]:
        """As `longirt.fit` takes them."""
        return vars(self) | {
            "baseline": False if (self.baseline or "").lower() in ("none", "false") else self.baseline,
            "score": values.assignments(values.listed([self.score]), "--score") if "=" in self.score else self.score,
            "item_effects": values.assignments(self.item_effects, "--item-effects"),
            "discrimination_effects": values.assignments(self.discrimination_effects, "--discrimination-effects"),
            "guessing": values.by_item(self.guessing, items, values.guessing),
            "item_types": values.assignments(values.listed(self.item_types), "--item-types"),
            "testlets": values.testlets(self.testlets),
            "anchors": self.anchors and longirt.read(self.anchors),
            "priors": values.priors(self.priors),
            "categories": values.by_item(self.categories, items, values.categories),
            "missing": values.by_item(self.missing, items, values.listed, adding=True),
            "key": values.by_item(self.key, items, values.key),
            "reverse": [] if self.reverse == ["none"] else values.listed(self.reverse),
        }


@dataclass(frozen=True)
class Run:
    method: Annotated[str, _run(help="Or ml, or reml for scores.")] = "nuts"
    se: Annotated[str, _run(help="Or robust, after ml or reml.")] = "model"
    seed: Annotated[int, _run(min=0, help="The same seed gives the same draws.")] = 0
    chains: Annotated[int, _run(help="The number of NUTS chains.")] = 4
    draws: Annotated[int | None, _run(help="Draws per chain. By default, until converged.")] = None
    progress: Annotated[bool, _run(help="Show progress on standard error.")] = True


def advised(message: str) -> str:
    """With options in place of Python."""
    return for_command_line(message, _KEYWORDS, explained=True)


def reworded(text: str) -> str:
    """`advised` for text that may hold a formula, whose own keywords are no options."""
    return for_command_line(text, _KEYWORDS, explained=False)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass that the command takes, and hand the command the dataclass."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: part.annotation for name, part in own.items() if is_dataclass(part.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def run(**given: Any) -> None:
        built = {name: group(**{field: given.pop(field) for field in members[name]}) for name, group in groups.items()}
        command(**built, **given)

    flat = [part for name in own for part in members.get(name, {name: own[name]}).values()]
    _KEYWORDS.update(part.name for part in flat)
    run.__signature__ = inspect.Signature([part.replace(kind=part.KEYWORD_ONLY) for part in flat])  # type: ignore
    run.__annotations__ = {part.name: part.annotation for part in flat}
    return run
