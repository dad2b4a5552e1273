"""How different those who left would have to be to change the answer."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.arguments import require_choice
from longirt.checks.dropout import attended
from longirt.errors import LongirtError
from longirt.formula.covariates import as_numbers
from longirt.formula.levels import as_factor, plain
from longirt.integration.forecast.filter import draw_given_earlier
from longirt.integration.prior.curves import LANES
from longirt.model.predictor import Data, Predictor
from longirt.results.core.answer_values import expected_totals
from longirt.results.core.fitted import Fitted, central
from longirt.results.core.grids import enrolled, population
from longirt.results.core.occasions import Occasions, occasions
from longirt.results.core.uncertainty import CONFIDENCE
from longirt.results.population.contrast import contrast
from longirt.results.population.contrast_arguments import check_margin

_SEARCHED = np.linspace(-4, 4, 17)  # deltas, in the trait's SDs or logits
_DRAWS = 10_000  # of the trait, over all who left
_MOST_SHIFTS = 500


class _Leavers(NamedTuple):
    share: float  # of their arm
    points: np.ndarray  # [delta]: what it adds to a leaver's total, on average


def tipping_point(
    fit: Fitted,
    at: Any = None,
    *,
    points: Any = None,
    deltas: Any = None,
    shifted: str = "level",
    reference: Any = None,
    margin: float | None = None,
    confidence: float = CONFIDENCE,
) -> pd.DataFrame:
    """The contrast between arms if those who had left differ from what their earlier answers predict.

    Args:
        at: The time of the contrast. By default the last visit.
        points: Added to the leavers' totals. Worse is positive on a scale of symptoms. By default round steps that
            reach past the tipping point.
        deltas: In place of `points`: added to their trait, in the units of `traits()`.
        shifted: Whose leavers differ: those of each `"level"`, those of the `"reference"` arm, `"both"` alike, or
            `"each"` for every pair of `points` in the level and `reference_points` in the reference.
        reference: The arm that is subtracted. By default the control.
        margin: For non-inferiority, as in `contrast`: find where the interval stops ruling this out.
        confidence: The interval's level.

    Returns:
        The time, `level`, `reference`, the shift as `delta` on the trait and in `points`, and `estimate`, `se`,
        `lower`, `upper`; the interval keeps the width that it has without a shift. `tipping_delta` and
        `tipping_points` are where it reaches zero, or the `margin`: NaN if no shift of up to 4 SDs or logits does that,
        or if the interval does not rule that value out from the start.
    """
    fit.refuse_survey("tipping_point()", "weights")
    require_choice("shifted", shifted, ("level", "reference", "both", "each"))
    check_margin(margin)
    if deltas is not None and (points is not None or shifted == "each"):
        raise LongirtError("deltas= goes with neither points= nor shifted='each'. Give the shifts in points=.")
    arm = fit.recipe.require("arm")
    time = fit.recipe.require("time")
    last_seen = attended(fit)[0]
    seen = occasions(fit)
    visits = fit.recipe.require("visits")
    reference = fit.recipe.require("control") if reference is None else reference
    when = at if isinstance(at, dict) else {time: visits[-1] if at is None else at}
    if list(when) != [time] or np.ndim(when[time]):
        raise LongirtError(f"at= is one value of {time!r}, such as at={visits[-1]!r}.")
    table = contrast(fit, arm, when, reference=reference, confidence=confidence).loc[:, :"upper"]
    deltas = _shifts(deltas, "deltas")
    points = _shifts(points, "points")
    grid = np.union1d(fit.outcome.trait_size(seen.data.response) * _SEARCHED, [] if deltas is None else deltas)
    leavers_of = cache(_leavers(fit, seen, last_seen, when, grid))
    parts = []
    for row in table.dropna(subset="estimate").to_dict("records"):
        own = leavers_of(row["level"])
        other = leavers_of(row["reference"])
        if shifted == "each":
            parts += _in_each_arm(row, margin, grid, own, other, points)
        else:
            weights = own.share * (shifted != "reference"), -other.share * (shifted != "level")
            parts.append(_along(row, margin, grid, weights, (own.points, other.points), points, deltas))
    return pd.concat(parts, ignore_index=True)


def _shifts(given: Any, name: str) -> np.ndarray | None:
    if given is None:
        return None
    values = as_numbers(pd.Series(np.ravel(given), name=name))
    if not 0 < len(values) <= _MOST_SHIFTS or np.isnan(values).any():
        raise LongirtError(f"{name}= must be 1 to {_MOST_SHIFTS:,} numbers without gaps, such as [0, 0.5, 1].")
    return values


def _along(
    row: dict,
    margin: float | None,
    grid: np.ndarray,
    weights: tuple[float, float],
    curves: tuple[np.ndarray, np.ndarray],
    points: np.ndarray | None,
    deltas: np.ndarray | None,
    already: float = 0.0,
) -> pd.DataFrame:
    """One contrast's rows. The level's and the reference's leavers' points, `curves` [delta], enter by `weights`."""
    moves = already + np.dot(weights, curves)
    curve = np.average(curves, 0, np.abs(weights)) if any(weights) else 0 * grid
    if deltas is None:
        points = _round_steps(row, margin, sum(weights), curve) if points is None else points
        added = already + sum(weights) * points
        deltas = _deltas_for(points, grid, curve) if curve.any() else np.where(points, np.nan, 0.0)
    else:
        points, added = (np.interp(deltas, grid, values) for values in (curve, moves))
    columns = {name: row[name] + added for name in ("estimate", "lower", "upper")}
    limits = row["lower"] + already, row["upper"] + already
    columns["tipping_delta"] = _crossing(grid, moves - already, *limits, margin)
    columns["tipping_points"] = _crossing(curve, sum(weights) * curve, *limits, margin)
    table = pd.DataFrame(row | columns)
    table.insert(3, "delta", deltas)
    table.insert(4, "points", points)
    return table


def _in_each_arm(
    row: dict, margin: float | None, grid: np.ndarray, own: _Leavers, other: _Leavers, points: np.ndarray | None
) -> list[pd.DataFrame]:
    points = (
        _round_steps(row, margin, max(own.share, other.share), own.points + other.points) if points is None else points
    )
    parts = []
    for shift in points:
        parts.append(
            _along(row, margin, grid, (own.share, 0.0), (own.points, other.points), points, None, -other.share * shift)
        )
        parts[-1].insert(5, "reference_points", shift)
    return parts


def _round_steps(row: dict, margin: float | None, share: float, curve: np.ndarray) -> np.ndarray:
    """Nine points about zero that move the estimate to the interval's nearer end, and by a standard error at least."""
    move = max(min(abs(row[limit] - (margin or 0.0)) for limit in ("lower", "upper")), row["se"])
    reach = min(move / abs(share), np.abs(curve).max()) if share and move else 4.0
    steps = 10 ** np.floor(np.log10(reach / 4)) * np.array([1, 2, 5, 10])
    return steps[steps >= reach / 4][0] * np.arange(-4, 5)


def _deltas_for(points: np.ndarray, grid: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """NaN past the shifts that were searched, as at the scale's ends."""
    from scipy.interpolate import PchipInterpolator

    if np.allclose(curve, grid):  # a score's trait is in points
        return points
    fine = np.union1d(grid, np.linspace(grid[0], grid[-1], 801))
    return np.interp(points, np.maximum.accumulate(PchipInterpolator(grid, curve)(fine)), fine, np.nan, np.nan)


def _leavers(
    fit: Fitted, seen: Occasions, last_seen: np.ndarray, when: dict[str, Any], deltas: np.ndarray
) -> Callable[[Any], _Leavers]:
    """A function from an arm to its leavers."""
    ((time, value),) = when.items()
    last = np.flatnonzero(seen.is_last)
    final = enrolled(fit).iloc[seen.rows[last]]
    has_left = last_seen[seen.data.person[last]] < fit.recipe.study.visit_of(pd.Series([value]))[0]

    def of_arm(level: Any) -> _Leavers:
        in_arm = as_factor(final[fit.recipe.arm], [plain(level)]).codes == 0
        if not len(leavers := last[in_arm & has_left]):
            return _Leavers(0.0, np.zeros(len(deltas)))
        persons = population(fit, pd.DataFrame({time: [value], fit.recipe.arm: [level]}))
        place = np.broadcast_to(persons.row[0], len(fit.design.person_ids))[seen.data.person[leavers]]
        points = _points_per_leaver(fit, seen.data, leavers, persons.data.take(place), deltas)
        return _Leavers(len(leavers) / in_arm.sum(), points)

    return of_arm


def _points_per_leaver(fit: Fitted, data: Data, last: np.ndarray, missed: Data, deltas: np.ndarray) -> np.ndarray:
    """[delta]. `missed` is the visit in question for the persons whose `last` rows those are."""
    if fit.structure.family.is_normal:
        return deltas
    structure = fit.structure
    parameters = central(fit)
    n_draws = LANES * math.ceil(_DRAWS / len(last) / LANES)
    missed = missed._replace(person=data.person[last], group_level=data.group_level[last])
    rows = Data(*map(np.concatenate, zip(missed, data.take(np.isin(data.person, missed.person)), strict=True)))
    order = np.roll(np.arange(len(rows.person)), len(last))  # the missed visits come last
    drawn = draw_given_earlier(structure, parameters, rows, order, n_draws, np.random.default_rng(0))
    at = Predictor(*(field if field is None else field[: len(last)] for field in drawn))
    means = np.array([expected_totals(fit, parameters, missed, at.shifted(delta)).mean() for delta in deltas])
    return means - means[deltas == 0]


def _crossing(deltas: np.ndarray, moves: np.ndarray, lower: float, upper: float, margin: float | None) -> float:
    """The delta nearest to zero at which the interval stops ruling out the margin, or without one zero."""
    is_below = upper < 0 if margin is None else margin > 0
    room = (margin or 0.0) - upper if is_below else lower - (margin or 0.0)
    if not room > 0:
        return np.nan
    left = room - moves if is_below else room + moves
    before = np.flatnonzero(np.diff(left > 0))
    found = deltas[before] - left[before] * np.diff(deltas)[before] / np.diff(left)[before]
    return min(found, key=abs, default=np.nan)
