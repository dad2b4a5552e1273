"""Missing visits: who left, and when."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr

from longirt.checks.tally import ratio
from longirt.results.fitted import Fitted
from longirt.results.occasions import Occasions, occasions
from longirt.results.traits import scored

_N_BANDS = 4
_ASSUMPTION = (
    "The analysis assumes that visits are missing at random: leaving may depend on earlier answers and on the "
    "formula's covariates, but not on the answers that were missed. No data can confirm that; tipping_point() shows "
    "how much rests on it."
)


@dataclass(frozen=True, repr=False)
class Dropout:
    """What `fit.dropout()` returns. Printing it gives the `statement`.

    A person has left at a visit if they answered before it, and neither at it nor later. `visit` and `arm` are as in
    `Checks`. Persons who never answered are counted in the statement only.

    Attributes:
        by_visit: `visit`, `arm`, the arm's `persons`, how many were `seen`, how many have `left`, and `share_left`.
        by_last_score: `arm`, a band of scores from `lowest` to `highest`, the `visits` before the final one with such
            a score, after how many the person `left`, and `share_left`. The score is the total, or the estimated trait
            where items have no total.
        statement: The assumption and the findings, one to a line.
    """

    by_visit: pd.DataFrame
    by_last_score: pd.DataFrame
    statement: str

    def __repr__(self) -> str:
        return self.statement


def dropout(fit: Fitted) -> Dropout:
    """Who left, by visit and arm and by their last score. See `Dropout` for the tables."""
    seen = in_time_order(fit)
    scores = seen.totals(fit.outcome) if fit.outcome.has_totals else scored(fit).latents.trait.mean[seen.rows]
    arm = pd.Categorical.from_codes(seen.arm.number, pd.Index(seen.arm.labels))
    visits = pd.DataFrame({"arm": arm, "visit": seen.visit.number, "score": scores, "left": seen.is_last})
    visits = visits[visits["visit"] < seen.visit.final].dropna()
    band = np.searchsorted(np.quantile(scores[np.isfinite(scores)], np.arange(1, _N_BANDS) / _N_BANDS), visits["score"])
    bounds = visits["score"].groupby(band)
    visits = visits.assign(lowest=bounds.transform("min"), highest=bounds.transform("max"))
    by_score = visits.groupby(["arm", "lowest", "highest"], as_index=False)["left"].agg(visits="size", left="sum")
    by_score["share_left"] = by_score["left"] / by_score["visits"]
    by_visit = _by_visit(seen)
    final = by_visit[by_visit["visit"] == seen.visit.labels[seen.visit.final]]
    lines = [_count(fit, final), _last_scores(visits, "total" if fit.outcome.has_totals else "trait"), _ASSUMPTION]
    return Dropout(by_visit, by_score, "\n".join(filter(None, lines)))


def in_time_order(fit: Fitted) -> Occasions:
    for role in ("person", "time"):
        fit.recipe.require(role)
    if not (seen := occasions(fit)).in_time_order:
        fit.recipe.require("baseline")
    return seen


def _by_visit(seen: Occasions) -> pd.DataFrame:
    """Persons count in the arm of their last visit."""
    shape, number = (len(seen.visit.labels), len(seen.arm.labels)), seen.is_first.cumsum() - 1
    cell = seen.visit.number * shape[1] + seen.arm.number[seen.is_last][number]
    once = seen.is_first | (np.diff(cell, prepend=-1) != 0)
    n_seen, last = (np.bincount(cell[rows], minlength=np.prod(shape)).reshape(shape) for rows in (once, seen.is_last))
    persons, left = np.tile(last.sum(0), shape[0]), (last.cumsum(0) - last).ravel()
    return seen.cells().assign(persons=persons, seen=n_seen.ravel(), left=left, share_left=ratio(left, persons))


def _count(fit: Fitted, final: pd.DataFrame) -> str:
    never = len(fit.design.person_ids) - fit.sizes.persons
    counts = [
        f"{row.left:,} of {row.persons:,} ({row.share_left:.0%})"
        + (f" in {fit.recipe.arm} = {row.arm}") * (len(final) > 1)
        for row in final.itertuples()
    ]
    line = f"Had left by {fit.recipe.time} = {final['visit'].iloc[0]}: {'; '.join(counts)}."
    return line + (f" Another {never:,} never answered." if never else "")


def _last_scores(visits: pd.DataFrame, name: str) -> str:
    """The log-rank comparison, within visit and arm, of those who then left with those who stayed."""
    cells = visits.groupby(["visit", "arm"])
    spread, left = (visits[column] - cells[column].transform("mean") for column in ("score", "left"))
    variance = (spread**2 * cells["left"].transform("var")).sum()
    if not variance > 0:
        return ""
    total = (spread * left).sum()
    difference, p = total / (left**2).sum(), 2 * ndtr(-abs(total) / np.sqrt(variance))
    return (
        f"At their last visit, those who left had a {name} {abs(difference):.2g} {'higher' if total > 0 else 'lower'} "
        f"than those who stayed ({f'p = {p:.2g}' if p >= 0.001 else 'p < 0.001'})."
    )
