"""Missing visits: who left, and when."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr

from longirt.checks.tally import ratio
from longirt.formula.study.attendance import attendance
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import enrolled
from longirt.results.core.last_visits import visits_attended
from longirt.results.core.occasions import occasions
from longirt.results.persons.traits import scored

_N_BANDS = 4
_ASSUMPTION = (
    "The analysis assumes that visits are missing at random: leaving may depend on earlier answers and on the "
    "formula's covariates, but not on the answers that were missed. No data can confirm that; tipping_point() and "
    "contrast(leavers=) show how much rests on it."
)


@dataclass(frozen=True, repr=False)
class Dropout:
    """What `fit.dropout()` returns. Printing it gives the `statement`.

    A person has left at a visit if they answered before it, and neither at it nor later. Each time counts for its
    nearest planned visit. Persons who never answered are counted in the statement only.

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
    last, by_visit = attended(fit)
    seen = occasions(fit)
    final_visit = len(fit.recipe.require("visits")) - 1
    scores = seen.totals(fit.outcome) if fit.outcome.has_totals else scored(fit).latents.trait.mean[seen.rows]
    arm = pd.Categorical.from_codes(seen.arm.number, pd.Index(seen.arm.labels))
    visit = fit.recipe.study.visit_of(enrolled(fit)[fit.recipe.time].iloc[seen.rows])
    is_latest = seen.is_last | (np.roll(visit, -1) != visit)  # of the person's rows at that visit
    visits = pd.DataFrame({"arm": arm, "visit": visit, "score": scores, "left": visit == last[seen.data.person]})
    visits = visits[is_latest & (visit < final_visit)].dropna()
    band = np.searchsorted(np.quantile(scores[np.isfinite(scores)], np.arange(1, _N_BANDS) / _N_BANDS), visits["score"])
    bounds = visits["score"].groupby(band)
    visits = visits.assign(lowest=bounds.transform("min"), highest=bounds.transform("max"))
    by_score = visits.groupby(["arm", "lowest", "highest"], observed=True, as_index=False)["left"].agg(
        visits="size", left="sum"
    )
    by_score["share_left"] = by_score["left"] / by_score["visits"]
    final = by_visit.tail(len(seen.arm.labels))
    lines = [_count(fit, final), _last_scores(visits, "total" if fit.outcome.has_totals else "trait"), _ASSUMPTION]
    return Dropout(by_visit, by_score, "\n".join(filter(None, lines)))


def attended(fit: Fitted) -> tuple[np.ndarray, pd.DataFrame]:
    """[person]: the place of their last planned visit with responses; and the table `by_visit`."""
    person, visit, came, last = visits_attended(fit)
    design = fit.design
    seen = occasions(fit)
    visits = fit.recipe.require("visits")
    arm_of = np.zeros(len(design.person_ids), int)
    arm_of[seen.data.person[seen.is_last]] = seen.arm.number[seen.is_last]
    arm = arm_of[person]
    arm[design.position[seen.rows]] = seen.arm.number
    counts = attendance(person[came], visit[came], arm[came], (len(visits), len(seen.arm.labels)))
    table = pd.DataFrame({"visit": visits}).merge(pd.DataFrame({"arm": seen.arm.labels}), how="cross")
    table = table.assign(**{name: counts[name].ravel() for name in ("persons", "seen", "left")})
    return last, table.assign(share_left=ratio(counts["left"], counts["persons"]).ravel())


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
    cells = visits.groupby(["visit", "arm"], observed=True)
    spread, left = (visits[column] - cells[column].transform("mean") for column in ("score", "left"))
    variance = (spread**2 * cells["left"].transform("var")).sum()
    if not variance > 0:
        return ""
    total = (spread * left).sum()
    difference = total / (left**2).sum()
    p = 2 * ndtr(-abs(total) / np.sqrt(variance))
    return (
        f"At their last visit, those who left had a {name} {abs(difference):.2g} {'higher' if total > 0 else 'lower'} "
        f"than those who stayed ({f'p = {p:.2g}' if p >= 0.001 else 'p < 0.001'})."
    )
