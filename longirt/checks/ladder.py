"""The ladder of invariance that papers report, and what each item's departure from it is worth in points."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax, stdtrit

from longirt.checks.ladder_models import ITEMS, MEAN, SD, Constraints, Expansion, Levels
from longirt.checks.one_visit import one_visit
from longirt.data.scores import points_table
from longirt.errors import LongirtError
from longirt.integration.prior.curves import LANES, probabilities
from longirt.model.named import MODELS
from longirt.model.predictor import Predictor
from longirt.results.core.fitted import Fitted, central
from longirt.results.core.grids import enrolled
from longirt.results.core.occasions import grouped, occasions
from longirt.results.core.uncertainty import CONFIDENCE, tails
from longirt.wording import listed, shown

MAX_PARAMETERS = 1500  # of the configural model
_NODES = np.linspace(-8, 8, 4 * LANES)
_STEP = 1e-5


class _Rung(NamedTuple):
    constraints: Constraints
    at: Expansion
    converged: bool


class Ladder:
    """Over the levels of a column. The partial model frees the items with `own_slopes` or `own_locations` [item]."""

    def __init__(
        self,
        fit: Fitted,
        variable: str,
        own_slopes: np.ndarray,
        own_locations: np.ndarray,
        confidence: float = CONFIDENCE,
    ) -> None:
        self._confidence = confidence
        self._items = fit.recipe.items
        self._levels, self._labels, self._values, self._merged = _levels(fit, variable)
        self._every = np.ones(len(self._items), bool)
        anchors = ~own_locations & ~own_slopes
        self._anchors = anchors if anchors.any() else self._every
        self._equal_slopes = ~own_slopes | self._anchors
        # The others start from this maximum, at which the means and SDs that they fix lose nothing.
        self._scalar = self._fitted(self._every, self._every, np.tile(self._levels.start, (len(self._labels), 1)))
        self._last = self._scalar
        if not self._anchors.all():
            self._last = self._fitted(self._equal_slopes, self._anchors, self._scalar.at.values)

    def _fitted(self, equal_slopes: np.ndarray, equal_locations: np.ndarray, start: np.ndarray) -> _Rung:
        constraints = self._levels.constraints(equal_slopes, equal_locations)
        return _Rung(constraints, *self._levels.maximum(constraints, start))

    @cached_property
    def models(self) -> pd.DataFrame:
        rungs = {
            "configural": self._fitted(~self._every, ~self._every, self._scalar.at.values),
            "metric": self._fitted(self._every, ~self._every, self._scalar.at.values),
            "scalar": self._scalar,
        }
        against = {"metric": "configural", "scalar": "metric"}
        if self._last is not self._scalar:
            rungs["partial"] = self._last
            against["partial"] = "metric" if self._equal_slopes.all() else "configural"
        failed = [name for name, rung in rungs.items() if not rung.converged]
        return self._with_remarks(_model_table(self._levels, rungs, against), failed)

    @cached_property
    def points(self) -> pd.DataFrame:
        """Each item is set wholly free in its turn. The only anchor cannot be."""
        levels = self._levels
        found = np.full((len(self._items), len(self._labels) - 1, 2), np.nan)
        failed = []
        for item, name in enumerate(self._items):
            others = np.arange(len(self._items)) != item
            if not (self._anchors & others).any():
                continue
            constraints, at, converged = self._fitted(
                self._equal_slopes & others, self._anchors & others, self._last.at.values
            )
            failed += [name] * (not converged)
            scores = levels.by_person(constraints.scores(at))
            covariance = np.linalg.pinv(constraints.information(at), hermitian=True)
            for level in range(1, len(self._labels)):
                effect, slopes = _effect(levels, at.values, level, item, self._values[item])
                influence = scores @ (covariance @ constraints.gathered(slopes))
                found[item, level - 1] = effect, np.sqrt(len(influence)) * influence.std(ddof=1)
        estimate, se = found.reshape(-1, 2).T
        reach = stdtrit(levels.person.max(), tails(self._confidence)[1]) * se
        table = pd.DataFrame({"item": self._items, "anchor": self._anchors})
        table = table.merge(pd.DataFrame({"level": self._labels[1:], "reference": self._labels[0]}), how="cross")
        return self._with_remarks(
            table.assign(estimate=estimate, se=se, lower=estimate - reach, upper=estimate + reach), failed
        )

    def _with_remarks(self, table: pd.DataFrame, failed: list[str]) -> pd.DataFrame:
        if self._merged:
            table["note"] = f"Categories that some level never used were merged with the next: {listed(self._merged)}."
        if failed:
            table["warning"] = f"NOT CONVERGED for {listed(failed)}. Some level has too few answers."
        return table


def _levels(fit: Fitted, variable: str) -> tuple[Levels, list[Any], np.ndarray, list[str]]:
    """Also the levels' labels, the points [item, category], and the items whose categories were merged."""
    coding = fit.outcome.item_coding()
    seen = occasions(fit)
    if fit.outcome.responses != "ordered":
        raise LongirtError("The ladder needs ordered categories. For options without an order, use the table `items`.")
    groups = grouped(fit, enrolled(fit).iloc[seen.rows], variable)
    used, level = np.unique(groups.number, return_inverse=True)
    labels = [groups.labels[number] for number in used]
    size = len(labels) * sum(count or 3 for count in coding.n_categories)
    if size > MAX_PARAMETERS or len(labels) < 2:
        raise LongirtError(
            f"The ladder takes two or more levels and up to {MAX_PARAMETERS:,} parameters. Here {variable!r} has "
            f"{len(labels)}, with {size:,}. Fit fewer items or levels."
        )
    answers = np.where(seen.data.observed, seen.data.response, np.nan)
    points = points_table(coding)
    n_categories = list(coding.n_categories)
    for item, name in enumerate(coding.items):
        by_level = pd.Series(answers[:, item]).groupby(level).nunique()
        if n_categories[item] and by_level.min() > 1:
            n_categories[item] = _merge_unused(answers[:, item], level, points[item])
        if by_level.min() < 2 or n_categories[item] == 1:
            raise LongirtError(
                f"The ladder needs two different answers to {name!r} that every level gave, and {variable} = "
                f"{shown(labels[int(by_level.argmin())])} lacks them. Fit without that item or level."
            )
    merged = [name for name, old, new in zip(coding.items, coding.n_categories, n_categories, strict=True) if new < old]
    fitted = fit.quantities(central(fit).take(None))
    guessing = np.nan_to_num(fitted["guessing"].values[0]).tolist() if "guessing" in fitted else [0] * len(points)
    # Models whose effects skip the discrimination, or whose persons have a scale, have the graded model's ladder.
    own = {"model": fit.options.model} if "discrimination_effects" in MODELS[fit.options.model].options else {}
    model = one_visit(fit, answers, tuple(n_categories), guessing, **own)
    return Levels(model, level, seen.data.person), labels, points, merged


def _merge_unused(answers: np.ndarray, level: np.ndarray, points: np.ndarray) -> int:
    """Renumber one item's answers and points in place, so that every level has each category. Returns their number."""
    given = ~np.isnan(answers)
    category = answers[given].astype(int)
    counts = pd.crosstab(category, level[given]).reindex(range(category.max() + 1), fill_value=0).to_numpy()
    new = np.zeros(len(counts), int)
    so_far = 0 * counts[0]
    count = 0
    for old, by_level in enumerate(counts):
        new[old] = count
        so_far += by_level
        if so_far.all():
            so_far = 0 * so_far
            count = count + 1
    merged = new.clip(max=count - 1)[category]
    points[:count] = np.bincount(merged, points[category]) / np.bincount(merged)
    answers[given] = merged
    return count


def _model_table(levels: Levels, rungs: dict[str, _Rung], against: dict[str, str]) -> pd.DataFrame:
    rows = []
    for name, (constraints, at, _) in rungs.items():
        row = {"model": name, "loglik": at.loglik, "parameters": constraints.size}
        if levels.are_independent:
            row["aic"] = 2 * constraints.size - 2 * at.loglik
            row["bic"] = np.log(len(levels.person)) * constraints.size - 2 * at.loglik
        if name in against and (df := (large := rungs[against[name]]).constraints.size - constraints.size):
            statistic = max(2 * (large.at.loglik - at.loglik), 0.0)
            scaling, p = levels.test(statistic, constraints, large.constraints, at)
            row |= {"against": against[name], "chi2": statistic, "df": df, "scaling": scaling, "p": p}
        rows.append(row)
    columns = ["model", "loglik", "parameters", "aic", "bic", "against", "chi2", "df", "scaling", "p"]
    return pd.DataFrame(rows, columns=columns).fillna({"against": ""}).astype({"df": "Int64"})


def _effect(levels: Levels, values: np.ndarray, level: int, item: int, points: np.ndarray) -> tuple[float, np.ndarray]:
    """The level's mean answer less what its persons would give to the first level's item, and the slopes of that."""
    moved = np.r_[MEAN, SD, np.flatnonzero(levels.item == item)]
    steps = np.zeros((1 + len(moved), values.shape[1]))
    steps[1 + np.arange(len(moved)), moved] = _STEP
    as_at_first = np.r_[values[level, :ITEMS], values[0, ITEMS:]]
    parameters = levels.parameters(np.vstack([values[level] + steps, as_at_first + steps]))
    at = Predictor(parameters.coef + parameters.visit_sd[:, None] * _NODES, None, None)
    none = np.zeros((len(at.trait), 0))
    chances = probabilities(levels.structure.family, parameters.item[:, [item]], none, none, at)[:, 0]
    own, first = np.split(points[: chances.shape[1]] @ chances @ softmax(-(_NODES**2) / 2), 2)
    slopes = np.zeros(values.shape)
    slopes[level, moved] = (own[1:] - own[0]) / _STEP
    slopes[np.where(moved < ITEMS, level, 0), moved] -= (first[1:] - first[0]) / _STEP
    return own[0] - first[0], slopes
