"""Arms' means if those who left then follow the control arm.

A leaver's missed visit has an expected total given their own answers. Each assumption (Carpenter and others 2013,
doi 10.1080/10543406.2013.834911) changes the rows behind it:

    jump-to-reference   the missed visit is the control arm's
    copy-reference      their earlier visits were the control arm's too
    copy-increments     it is the control arm's, plus the arms' difference at their last visit

Let d_i be what that adds to person i's total; it is 0 for those who stayed. An arm's mean gains the mean of its d_i,
adjusted for the covariates by least squares. For an MMRM this is exactly conditional mean imputation followed by an
ANCOVA (Wolbers and others 2022, doi 10.1002/pst.2234). For items the change passes through the items' curves.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.formula.levels import as_factor, plain
from longirt.integration.posterior.answers import expected_shares
from longirt.integration.posterior.normal import NormalPersons
from longirt.integration.posterior.persons import Persons
from longirt.model.parameters import Parameters, flatten
from longirt.model.predictor import Data
from longirt.results.core.answer_values import answer_values
from longirt.results.core.fitted import Fitted, once_per_fit
from longirt.results.core.following import moving_products, with_products
from longirt.results.core.grids import arm_places, enrolled, population, visit_order
from longirt.results.core.influence import mean_of_persons
from longirt.results.core.last_visits import visits_attended
from longirt.results.core.person_columns import person_column
from longirt.results.persons.over_draws import LEVEL
from longirt.wording import counted, joined, listed, shown

ASSUMPTIONS = AT_RANDOM, JUMP, COPY, INCREMENTS = "at-random", "jump-to-reference", "copy-reference", "copy-increments"

_FOLLOWING = JUMP, INCREMENTS, COPY
_DESIGNS = ("fixed", "person_design", "group_design", "item_design", "scale_design", "spread_design")
_ROUNDING = 1e-8
_MANY_LEAVERS = 100  # with fewer, a coarser rule for the slopes takes longer to compile than it saves


class Leavers(NamedTuple):
    assumption: pd.Series  # by id; it may have gaps for those who do not need one
    control: Any
    information_anchored: bool


def is_at_random(leavers: Any) -> bool:
    """Whether this value of `leavers=` is the fit's own assumption."""
    return leavers is None or (isinstance(leavers, str) and leavers == AT_RANDOM)


def read_leavers(fit: Fitted, given: Any, variable: str, reference: Any, information_anchored: bool) -> Leavers | None:
    """None if everyone left at random, as the fit itself assumes."""
    if is_at_random(given):
        return None
    fit.refuse_survey("leavers=", "weights", "cluster")
    study = fit.recipe.study
    if variable != study.require("arm"):
        raise LongirtError(f"leavers= is for comparing the arms, {study.arm!r}, and not {variable!r}.")
    if fit.structure.carries_state or fit.structure.has_visit_scale:
        raise LongirtError("leavers= takes no ar1(), visit_scale= or level within persons. Use tipping_point().")
    if study.crossover:
        raise LongirtError("leavers= needs each person in one arm, and some change arms. Use tipping_point().")
    if isinstance(given, str) and given in ASSUMPTIONS:
        values = pd.Series([given] * len(fit.design.person_ids))
    else:
        try:
            values = person_column(fit, given, "leavers")
        except LongirtError as reason:
            raise LongirtError(
                f"leavers= takes one of {listed(ASSUMPTIONS)}, or a column of them. {reason}"
            ) from reason
    if len(unknown := values.dropna()[lambda values: ~values.isin(ASSUMPTIONS)].unique()):
        raise LongirtError(f"leavers= has {listed(unknown)}. Give each person one of {listed(ASSUMPTIONS)}.")
    by_id = values.astype(object).set_axis(fit.design.person_ids)
    return Leavers(by_id, _control(fit, reference), bool(information_anchored))


def _control(fit: Fitted, reference: Any) -> Any:
    """The arm that leavers follow. A `reference` that contradicts an undeclared control leaves it in doubt."""
    study = fit.recipe.study
    if reference is None or fit.options.control is not None:
        return study.require("control")
    if study.control is not None and str(plain(reference)) != str(study.control):
        raise LongirtError(
            f"It is unclear whether leavers follow {shown(study.control)} or {shown(reference)}. Name the control arm "
            "in control= when fitting."
        )
    return reference


def added_by_leavers(
    fit: Fitted, leavers: Leavers, grid: pd.DataFrame, members: list[Any], means: np.ndarray
) -> tuple[np.ndarray, str]:
    """What to add to the `means` [point and then draws, grid row, subgroup] under dropout at random, and a note."""
    study = fit.recipe.study
    time = fit.recipe.require("time")
    if set(grid) != {time, study.arm}:
        raise LongirtError(f"With leavers=, at= takes {time!r} alone: each leaver keeps their own covariates. Try by=.")
    visit_of_row, times = pd.factorize(grid[time])
    arms = list(dict.fromkeys(map(str, map(plain, [leavers.control, *grid[study.arm], *study.arms]))))
    arm_of_row = as_factor(grid[study.arm], arms).codes
    arm = arm_places(fit, arms)
    has_left = visits_attended(fit).last < study.visit_of(pd.Series(times))[:, None]  # [time, person]
    has_left &= arm > 0
    assumption = leavers.assumption.reindex(fit.design.person_ids).to_numpy()
    if (lacking := has_left.any(0) & pd.isna(assumption)).any():
        raise LongirtError(
            f"leavers= has a gap for {listed(fit.design.person_ids[lacking])}, who left. Give each one of "
            f"{listed(ASSUMPTIONS)}."
        )
    counts = pd.Series(assumption[has_left.any(0)]).value_counts()
    note = joined([f"{name} for {counted(count, 'person')}" for name, count in counts.items()]) or "there are none"
    note = f"Leavers of arms other than {leavers.control}: {note}."
    note += " Errors are information-anchored." * leavers.information_anchored
    is_assumed = np.array([pd.Series(assumption).eq(name) for name in _FOLLOWING])[:, None]  # [assumption, 1, person]
    if not (has_left & is_assumed).any():
        return np.zeros(means.shape), note

    missed = _missed_visits(fit, pd.Series(times), arms)
    by_assumption = _gains(fit, missed, arm, has_left, leavers.control)
    kept = _kept_gains(fit)

    def gains(parameters: Parameters, *, rough: bool) -> np.ndarray:
        """d [time, person]"""
        level = 0 if rough and has_left.any(0).sum() >= _MANY_LEAVERS else LEVEL
        key = tuple(times), tuple(arms), level, flatten(parameters).tobytes()
        if key not in kept:
            kept[key] = by_assumption(parameters, level)
        found = np.zeros((len(_FOLLOWING), *has_left.shape))
        found[:, has_left] = kept[key]
        return (found * is_assumed).sum(0)

    fits = [
        [_Ancova(missed.data.fixed[rows[0]], arm, len(arms), persons) for persons in members] for rows in missed.row
    ]

    def by_cell(part: Callable[[_Ancova, np.ndarray], np.ndarray], gain: np.ndarray) -> np.ndarray:
        """[grid row, subgroup, ...]"""
        found = np.array([[part(ancova, gain[visit]) for ancova in row] for visit, row in enumerate(fits)])
        return found[visit_of_row, :, arm_of_row]

    added = mean_of_persons(
        fit,
        gains,
        lambda gain: by_cell(_Ancova.means, gain),
        None if leavers.information_anchored else lambda gain: by_cell(_Ancova.influence, gain),
        means,
    )
    return added, note


@once_per_fit
def _kept_gains(fit: Fitted) -> dict[Hashable, np.ndarray]:
    """The same contrast under another assumption asks for the same parameters' gains."""
    return {}


class _Missed(NamedTuple):
    data: Data
    row: np.ndarray  # [time, arm, person]: the control is the first arm


def _missed_visits(fit: Fitted, times: pd.Series, arms: list[str]) -> _Missed:
    study = fit.recipe.study
    labels = {str(label): label for label in study.arms}
    grid = pd.DataFrame({study.time: times}).merge(pd.DataFrame({study.arm: [labels[a] for a in arms]}), how="cross")
    persons = population(fit, grid)
    if np.reshape(persons.no_mean, (len(times), -1))[:, 0].any():
        raise LongirtError(f"Nobody answered in {study.empty_cells_in_words}, so leavers have nothing to follow there.")
    row = np.broadcast_to(persons.row, (len(grid), len(fit.design.person_ids)))
    return _Missed(persons.data, row.reshape(len(times), len(arms), -1))


def _gains(
    fit: Fitted, missed: _Missed, arm: np.ndarray, has_left: np.ndarray, control: Any
) -> Callable[[Parameters, int], np.ndarray]:
    """From parameters and a level of the integration rule to d [each of `_FOLLOWING`, visit in `has_left`]."""
    study = fit.recipe.study
    design = fit.design
    visit, person = np.nonzero(has_left)
    rows = np.flatnonzero(np.isin(design.rows.person, person))
    frame = enrolled(fit).iloc[rows]
    by_time = np.lexsort((visit_order(fit, frame), design.answered[rows], design.rows.person[rows]))
    rows = rows[by_time]
    frame = frame.iloc[by_time]
    own = fit.specification.data(design.rows.take(rows))
    frame = with_products(study, frame.assign(**{str(study.arm): control}), moving_products(study, [str(study.arm)]))
    as_control = fit.specification.data(fit.recipe.predictors(frame, allow_empty_cells=True))
    last = np.searchsorted(own.person, person, side="right") - 1  # the latest with responses, if there are any

    def missed_in(arms: Any) -> Data:
        data = missed.data.take(missed.row[visit, arms, person])
        return data._replace(person=person, group_level=own.group_level[last])

    stayed = missed_in(arm[person])
    jumped = missed_in(0)
    _require_shared_effects(fit, jumped, arm)
    copied = own._replace(**{name: getattr(as_control, name) for name in _DESIGNS})
    keeps_gain = design.ever_answered[person, None]
    gained = {name: keeps_gain * (getattr(own, name) - getattr(as_control, name))[last] for name in _DESIGNS}
    incremented = jumped._replace(**{name: getattr(jumped, name) + gain for name, gain in gained.items()})

    # A leaver is scored once for each reading of their earlier visits, under a person number of its own.
    histories = [own, copied]
    before_jump = 0
    if fit.structure.family.is_normal:  # residuals carry over as they do in the control arm, where covariances differ
        histories.append(own._replace(spread_design=as_control.spread_design))
        before_jump = 2
        incremented = incremented._replace(spread_design=jumped.spread_design)
    asked = [(0, stayed), (before_jump, jumped), (before_jump, incremented), (1, jumped)]
    parts = [data._replace(person=data.person + number * len(arm)) for number, data in (*asked, *enumerate(histories))]
    totals = _expected_totals(fit, Data(*map(np.concatenate, zip(*parts, strict=True))))

    def gains(parameters: Parameters, level: int) -> np.ndarray:
        by_assumption = totals(parameters, level)[: len(asked) * len(person)].reshape(len(asked), -1)
        return by_assumption[1:] - by_assumption[0]

    return gains


def _require_shared_effects(fit: Fitted, followed: Data, arm: np.ndarray) -> None:
    """Effects that only the control arm has would leave a leaver's own answers with no say in their later ones."""
    rows = fit.design.rows
    needed = np.abs(followed.person_design @ np.linalg.inv(fit.specification.scaling.person)).max(0) > _ROUNDING
    if (needed & ~rows.person_design[arm[rows.person] > 0].any(0)).any():
        raise LongirtError(
            "leavers= needs person effects that the arms share, and the control arm has some of its own. Take the arm "
            "out of the person terms."
        )


def _expected_totals(fit: Fitted, data: Data) -> Callable[[Parameters, int], np.ndarray]:
    """[row], given the same person's responses, and up to a constant."""
    if (values := answer_values(fit, "total")) is None:
        scores = NormalPersons(data)
        return lambda parameters, _: scores.posterior(parameters)[0]
    persons = Persons(fit.structure, data)
    unit = np.abs(values).sum()

    def totals(parameters: Parameters, level: int) -> np.ndarray:
        return unit * expected_shares(persons, parameters, values / unit, True, level)[0].mean.ravel()

    return totals


class _Ancova:
    """Least squares of some persons' values on their arm and covariates. Other persons get no weight."""

    def __init__(self, covariates: np.ndarray, arm: np.ndarray, n_arms: int, members: Any) -> None:
        inside = np.zeros(len(arm))
        inside[members] = 1.0
        self.in_arm = (arm == np.arange(n_arms)[:, None]) * inside
        self.averages = self.in_arm / self.in_arm.sum(1, keepdims=True).clip(1)
        arm_means = self.averages @ covariates
        left, sizes, right = np.linalg.svd((covariates - arm_means[arm]) * inside[:, None], full_matrices=False)
        kept = sizes > _ROUNDING * np.sqrt(len(arm))
        self.within = left[:, kept]
        imbalance = arm_means - np.average(covariates, 0, inside)
        adjusted = self.averages - imbalance @ (right[kept].T / sizes[kept]) @ self.within.T
        self.weights = adjusted - adjusted[0]  # nothing is added to the control arm
        self.for_fitting = np.sqrt(inside.sum() / max(inside.sum() - n_arms - kept.sum(), 1))

    def means(self, values: np.ndarray) -> np.ndarray:
        """[arm]: less the control's."""
        return self.weights @ values

    def influence(self, values: np.ndarray) -> np.ndarray:
        """[arm, person]: each person's part in the error of those means."""
        residuals = values - self.averages @ values @ self.in_arm - self.within @ (values @ self.within)
        return self.weights * residuals * self.for_fitting
