"""The options with which commands question a saved fit."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from longirt.cli import values
from longirt.cli.options import Text, Texts
from longirt.errors import LongirtError
from longirt.wording import listed

_asking = partial(typer.Option, rich_help_panel="The question", show_default=False)
_plan = partial(typer.Option, rich_help_panel="The analysis plan", show_default=False)

At = Annotated[Texts, _asking(help="Such as week=4,8. By default every visit.")]
Reference = Annotated[Text, _asking(help="The level that is subtracted. By default the control.")]
Confidence = Annotated[float, _asking(help="The intervals' level, by default 0.95.")]
Variable = Annotated[Text, _asking(help="What to compare. By default the arm.")]
Margin = Annotated[float | None, _plan(help="For non-inferiority: the difference to rule out.")]


@dataclass(frozen=True)
class Question:
    variable: Variable = None
    at: At = None
    levels: Annotated[Texts, _asking(help="The values to compare, such as 40,60. By default all.")] = None
    reference: Reference = None
    change: Annotated[bool, _asking("--change", help="Compare the changes from baseline.")] = False

    def keywords(self, fit: Any) -> dict[str, Any]:
        """As `Fit.contrast` takes them."""
        if self.variable is None and fit.recipe.arm is None:
            raise LongirtError("The fit has no arm. Say what to compare in --variable, or fit again with --arm.")
        at = values.lists_by_name(self.at, "--at") or None
        return vars(self) | {
            "variable": self.variable or fit.recipe.arm,
            "at": at,
            "levels": values.split(self.levels),
        }


@dataclass(frozen=True)
class Measure:
    """What is compared, where that is not the mean total. The fields are keywords of `Fit.contrast`."""

    of: Annotated[str, _asking(help="total, items, trait, t_scores, or after --visit-scale visit_sd.")] = "total"
    at_least: Annotated[float | None, _asking(help="Compare the shares with this total or more.")] = None
    at_most: Annotated[float | None, _asking(help="Compare the shares with this total or less.")] = None
    fall: Annotated[float | None, _plan(help="Responders: a fall by at least this fraction, such as 0.5.")] = None


@dataclass(frozen=True)
class Plan:
    by: Annotated[Texts, _plan(help="The column of subgroups. A report takes several.")] = None
    leavers: Annotated[Text, _plan(help="jump-to-reference, copy-reference, copy-increments, or a column.")] = None
    reason: Annotated[Texts, _plan(help="For --leavers' column, as in 'Adverse event=copy-reference'.")] = None
    subjects: Annotated[Path | None, _plan(help="A file with a row per person, for --by and --leavers.")] = None
    pool: Annotated[Texts, _plan(help="Levels to pool, such as low,high.")] = None
    average: Annotated[bool, _plan("--average", help="Average over the visits after baseline.")] = False
    margin: Margin = None
    standardized: Annotated[bool, _plan("--standardized", help="Add the difference in SDs at baseline.")] = False
    fall_points: Annotated[float | None, _plan(help="Responders: a fall of at least so many points.")] = None
    rise_points: Annotated[float | None, _plan(help="Responders: a rise of at least so many points.")] = None
    confidence: Confidence = 0.95

    def keywords(self, fit: Any) -> dict[str, Any]:
        """As `Fit.report` takes them. `by` is a list, or None."""
        from longirt.cli.trial_files import read_subjects

        subjects = {} if self.subjects is None else read_subjects(self.subjects, fit.design.person_ids.names)

        def column(name: str | None) -> Any:
            return subjects[name] if name in subjects and name not in fit.design.frame else name

        keywords = {name: value for name, value in vars(self).items() if name not in ("subjects", "reason")}
        keywords["pool"] = values.split(self.pool)
        keywords["by"] = self.by and [column(name) for name in values.split(self.by) or ()]
        keywords["leavers"] = self._by_reason(subjects) if self.reason else column(self.leavers)
        return keywords

    def _by_reason(self, subjects: Any) -> Any:
        """Those without a reason get no rule, which the contrast refuses if they left."""
        from longirt.data.table import as_text

        if self.leavers not in subjects:
            raise LongirtError("--reason needs --subjects, and in --leavers that file's column of reasons for leaving.")
        rules = {reason: rule.strip() for reason, rule in (values.assignments(self.reason, "--reason") or {}).items()}
        reasons = as_text(subjects[self.leavers].convert_dtypes()).str.strip()
        if unruled := [reason for reason in reasons.unique() if reason and reason not in rules]:
            raise LongirtError(f"{self.leavers!r} also has {listed(unruled)}. Give each reason its --reason.")
        return reasons.astype(object).map(rules)
