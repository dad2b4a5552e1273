"""The checks' tables in a few plain sentences."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from scipy.special import bdtrc

from longirt.checks.advice import advice, written
from longirt.checks.remedies import Remedies
from longirt.checks.tally import ALPHA
from longirt.results.core.fitted import Fitted
from longirt.results.core.occasions import Occasions
from longirt.wording import counted, joined

_SHOWN = 3  # findings in a sentence
_TOPICS = {
    "totals": "totals",
    "items": "items",
    "persons": "persons",
    "item_pairs": "dependence between items",
    "item_over_time": "dependence over time",
}
_STATISTICS = {"mean": "mean", "sd": "SD", "floor": "share at the floor"}
_CLUSTERED = f"Check intervals against ones clustered by person: {written({'method': 'ml', 'se': 'robust'})}."


def statement(
    fit: Fitted, whole: Fitted, seen: Occasions, tables: dict[str, pd.DataFrame]
) -> tuple[tuple[str, ...], str]:
    """The names of the checks that failed, and the text. `fit` is `whole`, or one of its traits."""
    findings = _findings(fit, tables)
    remedies = Remedies(fit, whole, seen)
    mending = {
        "totals": lambda table: advice(whole, remedies.for_totals(table)),
        "items": lambda table: advice(whole, remedies.for_items(table)),
        "persons": lambda _: advice(whole, remedies.for_persons()),
        "item_pairs": lambda table: advice(whole, remedies.for_pairs(table)),
        "item_over_time": lambda table: advice(whole, remedies.for_time(table), _CLUSTERED),
    }
    misfits = tuple(name for name, finding in findings.items() if finding)
    lines = [f"{findings[name]} {mending[name](tables[name])}" for name in misfits]
    if passed := [topic for name, topic in _TOPICS.items() if tables[name]["p"].notna().any() and name not in misfits]:
        lines.append(f"No misfit found in: {', '.join(passed)}.")
    if not seen.in_time_order and not seen.is_first.all():
        lines.append(
            "The order of visits is unknown, so each person's rows were taken in the table's order, and dependence "
            "over time was not checked. Name the column in time=, and for labels their order in visits=."
        )
    if fit.outcome.has_totals and (count := int(seen.on_another_form.sum())):
        lines.append(f"Totals are left out for {counted(count, 'row')} at visits or in arms that lack an item.")
    return misfits, "\n".join(lines)


def _findings(fit: Fitted, tables: dict[str, pd.DataFrame]) -> dict[str, str]:
    """For each table a sentence, which is empty if the check is passed."""
    return {
        "totals": _sentence(
            tables["totals"],
            "Totals differ from the model's",
            lambda row: f"{_STATISTICS[row.statistic]} {row.observed:.3g} against {row.expected:.3g}{_cell(fit, row)}",
        ),
        "items": _sentence(
            tables["items"], "Items are off their curves", lambda row: f"{row.item} by {row.deviation:+.2g} {row.where}"
        ),
        "persons": _persons(tables["persons"]),
        "item_pairs": _sentence(
            tables["item_pairs"],
            "Items agree more than one trait explains",
            lambda row: f"{row.item} with {row.other} (r = {row.correlation:.2f})",
        ),
        "item_over_time": _sentence(
            tables["item_over_time"],
            "Answers resemble the previous visit's more than the model allows",
            lambda row: f"{row.item} (r = {row.correlation:.2f})",
        ),
    }


def _sentence(table: pd.DataFrame, opening: str, phrase: Callable[[Any], str]) -> str:
    flagged = table[table["flagged"]]
    if flagged.empty:
        return ""
    worst_first = (
        flagged.sort_values("correlation", ascending=False) if "correlation" in table else flagged.sort_values("p")
    )
    return f"{opening}: {joined(list(map(phrase, worst_first.itertuples())), _SHOWN, '; ')}."


def _cell(fit: Fitted, row: Any) -> str:
    parts = [f"{name} = {value}" for name, value in ((fit.recipe.time, row.visit), (fit.recipe.arm, row.arm)) if name]
    return f" at {', '.join(parts)}" if parts else ""


def _persons(table: pd.DataFrame) -> str:
    count = int(table["flagged"].sum())
    # The persons' p-values are approximate, and a large sample would show even a slight excess.
    if count <= 2 * ALPHA * len(table) or bdtrc(count - 1, len(table), ALPHA) >= ALPHA:
        return ""
    return (
        f"{count:,} of {len(table):,} persons ({count / len(table):.1%}) gave unlikely answers, where chance gives "
        f"{ALPHA:.0%}. Look at them in the table of persons."
    )
