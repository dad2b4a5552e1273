"""The groups of options that commands share, and the keywords that their text stands for."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import longirt
from longirt.cli import values
from longirt.cli.advice import for_command_line

Text = str | None
Texts = list[str] | None

_KEYWORDS: set[str] = set()  # of all commands

role = partial(typer.Option, rich_help_panel="Columns", show_default=False)
_model = partial(typer.Option, rich_help_panel="Model")
_codes = partial(typer.Option, rich_help_panel="Responses: for all items, or ITEM=... and repeated", show_default=False)
_run = partial(typer.Option, rich_help_panel="Estimation")


@dataclass(frozen=True)
class Model:
    time: Annotated[Text, role(help="The column of time.")] = None
    arm: Annotated[Text, role(help="The column of the arm.")] = None
    baseline: Annotated[Text, role(help="The baseline visit, or none if the table has no such rows.")] = None
    control: Annotated[Text, role(help="The control arm.")] = None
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
            "score": values.assignments(values.split([self.score]), "--score") if "=" in self.score else self.score,
            "item_effects": values.assignments(self.item_effects, "--item-effects"),
            "discrimination_effects": values.assignments(self.discrimination_effects, "--discrimination-effects"),
            "guessing": values.by_item(self.guessing, items, values.guessing),
            "item_types": values.assignments(values.split(self.item_types), "--item-types"),
            "testlets": values.testlets(self.testlets),
            "anchors": self.anchors and longirt.read(self.anchors),
            "priors": values.priors(self.priors),
            "categories": values.by_item(self.categories, items, values.categories),
            "missing": values.by_item(self.missing, items, values.split, adding=True),
            "key": values.by_item(self.key, items, values.key),
            "reverse": [] if self.reverse == ["none"] else values.split(self.reverse),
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
