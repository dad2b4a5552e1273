"""Differences between the levels of a variable, in points of the scale."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.arguments import require_choice
from longirt.errors import LongirtError
from longirt.formula.grouping import distinct_rows
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import (
    FEW_VALUES,
    Population,
    at_baseline,
    checked_grid,
    limited,
    population,
    require_free_names,
)
from longirt.results.core.heterogeneity import items_without_own_effect, uneven_between
from longirt.results.core.needed_habits import habit_term, with_needed_habits
from longirt.results.core.uncertainty import COLUMNS, CONFIDENCE, tails
from longirt.results.core.unconverged import failure
from longirt.results.population.contrast_arguments import (
    check_margin,
    compared_levels,
    other_settings,
    pooled_levels,
    pools_periods,
    read_cut_off,
    standardizer,
    visits_to_average,
)
from longirt.results.population.differences import centre, differences, either, from_reference, interaction_p, ratios
from longirt.results.population.expected import expectation
from longirt.results.population.leavers import added_by_leavers, read_leavers
from longirt.results.population.observed import observed_responders
from longirt.results.population.shares import CutOff, share
from longirt.results.population.subgroups import EVERYONE, persons_compared, relabelled, with_subgroups
from longirt.results.population.visit_sd import mean_visit_sd
from longirt.wording import listed

_STANDARDIZED = {"": "estimate", "_lower": "lower", "_upper": "upper"}

MAX_COMPARED = 2000  # levels times the combinations in at=; each is held for every draw


class Compared(NamedTuple):
    table: pd.DataFrame
    fit: Fitted  # the one that was used, which may be a refit
    by: str | None  # its column of subgroups
    means: np.ndarray  # [point and then draws, setting, subgroup, item, level]
    lacking: np.ndarray  # like one draw of those


def _as_table[**Arguments](function: Callable[Arguments, Compared]) -> Callable[Arguments, pd.DataFrame]:
    @wraps(function, assigned=("__module__", "__doc__"))
    def contrast(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> pd.DataFrame:
        return function(*arguments, **keywords).table

    contrast.__qualname__ = contrast.__name__
    return contrast


def compared_in_draws(
    fit: Fitted,
    variable: str,
    at: Mapping[str, Any] | None = None,
    *,
    levels: Any = None,
    reference: Any = None,
    of: str = "total",
    change: bool = False,
    typical: bool = False,
    at_least: float | None = None,
    at_most: float | None = None,
    fall: float | None = None,
    fall_points: float | None = None,
    rise_points: float | None = None,
    by: Any = None,
    leavers: Any = None,
    information_anchored: bool = False,
    pool: Any = None,
    average: bool = False,
    margin: float | None = None,
    standardized: bool | float = False,
    confidence: float = CONFIDENCE,
) -> Compared:
    """The difference in the expected score between each level of `variable` and a reference level.

    It is averaged over the random effects and over the enrolled persons' other covariates, each person counted once.
    For groups other than the arm, an item model is refitted as `heterogeneity` would fit them, unless that is False.

    Args:
        variable: A covariate, such as the arm. Time itself gives the change from baseline.
        at: Values of other covariates, such as `{"week": [4, 8]}`. Time defaults to every visit. In a crossover
            whose formula has one effect for all periods, the arms are compared on average over them.
        levels: The values to compare; needed for a numeric variable with more than a few.
        reference: The level that is subtracted. By default the control arm, the baseline, or else the first.
        of: `"total"` (the sum or mean, as fitted), `"items"` for each item's points, `"trait"` or `"t_scores"`;
            after `visit_scale=`, also `"visit_sd"` for how much persons vary between visits, in the trait's unit.
        change: Compare the changes from baseline.
        typical: For a person whose random effects are zero, instead of the population's mean.
        at_least, at_most: Compare the shares of persons whose total is this or more, or this or less.
        fall: Compare the shares whose total has fallen from baseline by at least this fraction, such as 0.5.
        fall_points, rise_points: Compare the shares whose total has changed from baseline by at least this much.
        by: Compare within each subgroup's own persons: a column, or a Series by id. Unless the formula lets
            `variable` act differently in them, the model is refitted so.
        leavers: What became of those who left: `"at-random"` (default), `"jump-to-reference"`, `"copy-reference"`,
            `"copy-increments"`, or one of these for each person, in a column or a Series by id.
        information_anchored: With `leavers`, keep the errors of dropout at random, as Rubin's rules nearly do.
        pool: Levels whose means are averaged with equal weights, such as the doses. True pools all but the reference.
        average: Average over the times in `at`, by default the visits after baseline.
        margin: For non-inferiority: the difference to rule out, on the side that is worse.
        standardized: Add the difference in SDs: True for the totals' SD at baseline within the arms, or a number.
        confidence: The interval's level.

    Returns:
        The `at` and `by` columns, `level`, `reference`, `estimate`, `se`, the interval's `lower` and `upper`, `df`,
        `p`, and the two means compared. Where they apply: `p_adjusted` (Holm) and `p_joint` among three or more
        levels, the one-sided `p_margin`, with `by` the `persons` compared and `p_interaction`, for shares
        `risk_ratio` and `odds_ratio` with their limits and the shares `level_observed` and `reference_observed` among
        the `level_seen` and `reference_seen` persons, `baseline_difference` unless the arms were randomized,
        `held_at_baseline` naming covariates that vary, `moved_along` naming columns that were made from those you set,
        a `note` on what was done or is lacking, and a `warning` if the fit has not converged.
    """
    require_choice("of", of, ("total", "items", "trait", "t_scores", "visit_sd"))
    tails(confidence)
    check_margin(margin)
    at = visits_to_average(fit, variable, at) if average else at
    compared = compared_levels(fit, variable, levels, reference)
    settings = other_settings(fit, variable, at)
    labels, pooling = pooled_levels(compared, pool, variable)
    cut_off = read_cut_off(
        of, change, at_least=at_least, at_most=at_most, fall=fall, fall_points=fall_points, rise_points=rise_points
    )
    if isinstance(by, str) and by in (at or ()):
        raise LongirtError(f"{by!r} is both in by= and set in at=. Take it out of at=.")
    sd, notes = standardizer(fit, standardized, of == "total" and cut_off is None)
    assumed = read_leavers(fit, leavers, variable, reference, information_anchored)
    if assumed and (of != "total" or cut_off or typical):
        raise LongirtError("leavers= is for the population's mean total. Drop it, or of=, typical= and any cut-off.")
    fit, subgroups, refits = (fit, EVERYONE, []) if by is None else with_subgroups(fit, variable, by)
    from_baseline = change or (cut_off is not None and len(cut_off.weights) > 1)
    limited(
        range(len(settings) * len(compared) * len(subgroups.members)), MAX_COMPARED, "at=, crossed with the levels,"
    )
    grid = checked_grid(fit, settings.merge(pd.DataFrame({variable: compared}), how="cross"))
    with_baseline = from_baseline or _shows_baseline(fit, variable, grid)
    grid, place = distinct_rows(pd.concat([grid, at_baseline(fit, grid, variable)]) if with_baseline else grid)
    place = place.reshape(1 + with_baseline, len(settings), len(compared))
    fit, added = _fit_for(fit, variable, of, cut_off)
    refits += added
    persons = population(fit, grid)
    own = [persons.among(members) for members in subgroups.members]
    means = np.stack([_means(fit, part, place, of, cut_off, typical) for part in own], axis=2)
    if assumed:
        gained, note = added_by_leavers(fit, assumed, grid, subgroups.members, means[..., 0])
        means = means + gained[..., None]
        notes.append(note)

    # [point and then draws, now or baseline, setting, subgroup, item, level]
    values = np.moveaxis(means[:, place], 3, -1) @ pooling
    no_mean = (np.broadcast_to(persons.no_mean, len(grid))[place] @ pooling > 0)[:, :, None, None]
    if average or pools_periods(fit, variable, at):
        times = settings[fit.recipe.time].unique()
        settings = settings[settings[fit.recipe.time] == times[0]].drop(columns=fit.recipe.time)
        if len(times) * len(settings) != values.shape[2] or settings.duplicated().any():
            raise LongirtError("Give each value in at= once.")
        values = values.reshape(*values.shape[:2], len(times), -1, *values.shape[3:]).mean(axis=2)
        no_mean = no_mean.reshape(len(no_mean), len(times), -1, *no_mean.shape[2:]).any(axis=1)
        with_baseline = with_baseline and average
        notes += [f"The average over {fit.recipe.time} {listed(times, FEW_VALUES)}."] * bool(average)
    now = values[:, 0] - values[:, 1] if change else values[:, 0]
    lacking = no_mean[: 1 + from_baseline].any(axis=0)
    table = _labels(fit, settings.merge(subgroups.labels, how="cross"), labels, of)
    table = table.assign(**differences(fit.estimate, now, lacking, confidence, margin))
    if by is not None:
        table["p_interaction"] = interaction_p(fit.estimate, now, lacking)
        require_free_names(settings.merge(subgroups.labels, how="cross"), ["persons"])
        sizes = persons_compared(fit, variable, compared, pooling, subgroups.members)
        table["persons"] = np.broadcast_to(sizes[:, None], now[0, ..., 1:].shape).ravel()
    if cut_off is not None:
        table = table.assign(**ratios(fit.estimate, now, lacking, confidence))
        if (
            variable == fit.recipe.arm
            and not average
            and (counts := observed_responders(fit, grid, subgroups.members, cut_off)) is not None
        ):
            table = table.assign(**_observed(counts[:, place[0]].swapaxes(2, 3) @ (pooling > 0)))
    if sd is not None:
        table = table.assign(**{f"standardized{end}": table[name] / sd for end, name in _STANDARDIZED.items()})
    if with_baseline and not from_baseline:
        difference = centre(fit.estimate, from_reference(values[:, 1]))
        table["baseline_difference"] = np.where(either(no_mean[1]), np.nan, difference).ravel()
    if lacking.any():
        reason = f"Nobody answered in {fit.recipe.study.empty_cells_in_words}, so the fit has no mean there."
        if either(lacking).all():
            raise LongirtError(f"{reason} Choose other values.")
        _add_note(table, reason, table["estimate"].isna())
    if of == "items":
        is_common = table["item"].isin(items_without_own_effect(fit, persons.data, persons.row[place[0]]))
        _add_note(table, "Not this item's own evidence: it repeats the common effect in its points.", is_common)
    for name in relabelled(fit, [name for name in at or () if name != fit.recipe.time]):
        notes.append(f"Everyone is relabelled with this {name}. For each subgroup's own persons, use by={name!r}.")
    if refits:
        notes.append(f"From a refit that {' and '.join(refits)}.")
    _add_note(table, " ".join(notes), bool(notes))
    if refits and (message := failure(fit)):
        table["warning"] = message
    return Compared(table.assign(**persons.remarks()), fit, next(iter(subgroups.labels), None), now, lacking)


contrast = _as_table(compared_in_draws)


def _means(
    fit: Fitted, persons: Population, place: np.ndarray, of: str, cut_off: CutOff | None, typical: bool
) -> np.ndarray:
    """[point and then draws, grid row, item]. `place` [now or baseline, setting, level] is in the grid."""
    if of == "visit_sd":
        means = mean_visit_sd(fit, persons, typical=typical)
    elif cut_off is None:
        means = expectation(fit, persons, of, typical=typical)
    else:
        baseline = np.empty(len(persons.row), int)
        baseline[place] = place[-1]
        means = share(fit, persons, cut_off, baseline, typical=typical)
    values = np.concatenate([means(fit.estimate.point.take(None)), means(fit.estimate.draws)])
    return values.reshape(len(values), len(persons.row), -1)


def _observed(counts: np.ndarray) -> dict[str, np.ndarray]:
    """From `observed_responders` [kind, setting, subgroup, level]."""
    passed, weight, seen = counts
    shares = np.divide(passed, weight, out=np.full(seen.shape, np.nan), where=seen > 0)
    columns = {}
    for name, values in (("observed", shares), ("seen", seen.astype(int))):
        columns[f"level_{name}"] = values[..., 1:].ravel()
        columns[f"reference_{name}"] = values[..., :1].repeat(values.shape[-1] - 1, axis=-1).ravel()
    return columns


def _fit_for(fit: Fitted, variable: str, of: str, cut_off: CutOff | None) -> tuple[Fitted, list[str]]:
    """The fit with the terms that this contrast needs, and in words those that were added."""
    added = []
    if of in ("total", "items") and (uneven := uneven_between(fit, variable)) is not fit:
        fit = uneven
        added.append(f"lets {variable} act unevenly over persons and items")
    if cut_off is not None and len(cut_off.weights) > 1 and (with_habits := with_needed_habits(fit)) is not fit:
        fit = with_habits
        added.append(f"adds {habit_term(fit)}, since persons have lasting habits on items")
    return fit, added


def _add_note(table: pd.DataFrame, text: str, rows: Any) -> None:
    if np.any(rows):
        notes = table["note"] if "note" in table else pd.Series("", table.index)
        table["note"] = (notes + np.where(rows, f" {text}", "")).str.strip()


def _shows_baseline(fit: Fitted, variable: str, grid: pd.DataFrame) -> bool:
    recipe = fit.recipe
    is_equal_by_design = recipe.randomized and variable == recipe.arm
    return recipe.baseline is not None and recipe.time in grid and variable != recipe.time and not is_equal_by_design


def _labels(fit: Fitted, settings: pd.DataFrame, compared: list[Any], of: str) -> pd.DataFrame:
    labels = pd.DataFrame({"level": compared[1:], "reference": compared[0]})
    if of == "items":
        labels = pd.DataFrame({"item": fit.recipe.items}).merge(labels, how="cross")
    require_free_names(settings, [*labels, *COLUMNS, "df", "p"])
    return settings.merge(labels, how="cross")
