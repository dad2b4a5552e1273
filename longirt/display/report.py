"""One self-contained page or Word document about a fit."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from longirt.data.adam import ITEM_LABELS
from longirt.data.writing import checked_target, write_file
from longirt.display.sources import question
from longirt.display.tables import TEMPLATES
from longirt.errors import LongirtError
from longirt.model.named import MODELS
from longirt.results.core.fitted import Fitted
from longirt.results.core.uncertainty import CONFIDENCE, tails
from longirt.results.subscales.contrast import any_contrast
from longirt.wording import listed

Place = str | os.PathLike[str]

WORD = ".docx"


def report(
    fit: Fitted,
    path: Place | Sequence[Place],
    ids: bool = False,
    *,
    title: str | None = None,
    variable: str | None = None,
    at: Mapping[str, Any] | None = None,
    labels: Mapping[str, str] | None = None,
    confidence: float = CONFIDENCE,
    pool: Any = None,
    average: bool = False,
    margin: float | None = None,
    standardized: bool | float = False,
    by: Any = None,
    leavers: Any = None,
    fall_points: float | None = None,
    rise_points: float | None = None,
    reword: Callable[[str], str] = str,
) -> None:
    """Write the answer in points, its sensitivity, the data, the model, its checks and a methods paragraph to one file.

    The page runs no script and loads nothing. A part that this fit cannot give is replaced by the reason.

    Args:
        path: A file name that ends in .html, or in .docx for Word; or a list of them.
        ids: List the persons who fit worst, by id. Without it the page names no person.
        title: The page's heading. By default the model's name.
        variable, at: What to compare and where, as in `contrast`. By default the arms at every visit, or without arms
            each visit with baseline, or without visits the levels of the first covariate.
        labels: The items' wording, by name. By default the file's variable labels, or CDISC's `PARAM` or `QSTEST`.
        confidence: The level of the estimates' intervals.
        pool, average, margin, standardized: As in `contrast`. Each adds a table to the answer.
        by: One or several columns of subgroups, for a forest plot.
        leavers: A rule for each person, as in `contrast`, to show beside the rules for everyone.
        fall_points, rise_points: Add the responders.
        reword: Applied to each note and caption. The command line uses it to advise its options in place of Python.
    """
    from longirt.display.blocks import Request  # a fit does not wait for Matplotlib
    from longirt.display.sections import filled_sections

    paths = list(path) if isinstance(path, list | tuple) and path else [path]
    tails(confidence)
    targets = {_checked_place(place): Path(place).suffix.lower() for place in paths}  # type: ignore[arg-type]
    if variable is not None or at is not None:  # the user's own mistake is an error, not a line in the page
        any_contrast(fit, **question(fit, variable, at, last=False), of="trait")
    plan = pool, average, margin, standardized, by, leavers, fall_points, rise_points
    sections = filled_sections(Request(fit, ids, variable, at, _item_labels(fit, labels), confidence, *plan, reword))
    title = MODELS[fit.specification.name].title if title is None else str(title)
    for target, suffix in targets.items():
        write_file(target, (_document if suffix == WORD else _page)(title, fit.recipe.formula, sections))


def _checked_place(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in (".html", ".htm", WORD):
        raise LongirtError(
            f"A report cannot be written to {str(path)!r}. Give a file name that ends in .html, or in .docx for Word."
        )
    return checked_target(path)


def _item_labels(fit: Fitted, given: Any) -> dict[str, str]:
    found = {} if fit.stored_design is None else fit.design.frame.attrs.get(ITEM_LABELS, {})
    if not (given is None or isinstance(given, Mapping)):
        raise LongirtError("labels= is a dict of the items' wording, such as {'q1': 'Little interest'}.")
    if unknown := [name for name in given or () if name not in fit.recipe.items]:
        raise LongirtError(f"labels= has {listed(unknown)}, and the items are {listed(fit.recipe.items)}.")
    return {name: str(text) for name, text in {**found, **(given or {})}.items()}


def _page(title: str, formula: str, sections: dict[str, Any]) -> bytes:
    page = TEMPLATES.get_template("report.html").render(title=title, formula=formula, sections=sections)
    return page.encode(errors="xmlcharrefreplace")


def _document(title: str, formula: str, sections: dict[str, Any]) -> bytes:
    from longirt.display.word import word_bytes

    return word_bytes(title, formula, sections)
