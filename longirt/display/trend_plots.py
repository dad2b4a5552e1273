"""Plots over time: arms, chosen persons, and items."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from longirt.arguments import require_choice
from longirt.data.answers import as_list
from longirt.display import style
from longirt.display.sources import checked, chosen_items, outcome
from longirt.display.style import GREY, PLAIN, literal
from longirt.display.text import total_name, trait_name
from longirt.errors import LongirtError
from longirt.formula.grouping import number_levels
from longirt.results.core.answer_values import point_values
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import enrolled
from longirt.results.core.occasions import occasions
from longirt.results.core.uncertainty import CONFIDENCE
from longirt.results.population.predict import predict
from longirt.wording import listed

_MOST_TIMES = 24  # at which a curve is computed
_FIRST_PERSONS = 6
_SIDE_BY_SIDE = 0.5  # of the distance between times


class VisitAxis:
    """Where visits and arms go. Numeric times keep their distances, and other visits are spaced evenly.

    A period that pools several times stands at its median.
    """

    def __init__(self, fit: Fitted) -> None:
        self.fit = fit
        seen = occasions(fit)
        self.visits = seen.visit.values
        self.arms = seen.arm.values
        self.labels = {"visit": seen.visit.labels, "arm": seen.arm.labels}
        self.has_markers = False
        self.is_numeric = all(isinstance(visit, Real) for visit in self.visits)

    def place(self, visits: Any) -> np.ndarray:
        return np.asarray(visits, float) if self.is_numeric else pd.Index(self.visits).get_indexer(visits)

    def beside(self, visits: Any, arm: int) -> np.ndarray:
        """Places nudged apart by arm, so that bars do not cover each other."""
        step = 0.015 * np.ptp(self.place(self.visits)) if len(self.visits) > 1 else 0.5 / len(self.arms)
        return self.place(visits) + step * (arm - (len(self.arms) - 1) / 2)

    def by_arm(self, table: pd.DataFrame, column: str | None) -> list[pd.DataFrame]:
        return [table if column is None else table[table[column] == arm] for arm in self.arms]

    def arm_label(self, arm: int) -> str | None:
        name = self.fit.recipe.arm
        return name and f"{literal(name, 16)} = {literal(self.arms[arm], 24)}"

    def fitted(self, of: str, confidence: float) -> pd.DataFrame:
        """The population's means by arm, at times that occur in the data."""
        recipe = self.fit.recipe
        time = recipe.require("time")
        recipe.require("order")
        if self.is_numeric and time not in recipe.levels:
            seen = np.unique(recipe.study.planned(enrolled(self.fit)[time]).to_numpy()[self.fit.design.answered])
            times = np.unique(seen[np.linspace(0, len(seen) - 1, _MOST_TIMES).round().astype(int)]).tolist()
        else:
            times = list(recipe.levels.get(time, self.visits))
        times = sorted(times) if self.is_numeric else times
        at = {time: times} | ({recipe.arm: self.arms} if recipe.arm else {})
        return predict(self.fit, at=at, level="population", of=of, confidence=confidence)

    def draw_fitted(self, ax: Axes, table: pd.DataFrame) -> None:
        for arm, rows in enumerate(self.by_arm(table.dropna(subset="estimate"), self.fit.recipe.arm)):
            look = style.series(arm, markevery=[])  # the marker is for the legend
            _band(ax, self.place(rows[self.fit.recipe.time]), rows, label=self.arm_label(arm) or "fitted", **look)

    def draw_observed(self, ax: Axes, table: pd.DataFrame) -> None:
        """A check's rows: a marker at `observed`, with a bar over the expected range or a dash at `expected`."""
        self.has_markers = True
        value = dict(zip(self.labels["visit"], self.visits, strict=True))
        for arm, label in enumerate(self.labels["arm"]):
            rows = table[table["arm"] == label]
            at = self.beside(rows["visit"].map(value), arm)
            look = style.series(arm, linestyle="")
            if "lower" in rows:
                ax.vlines(at, rows["lower"], rows["upper"], color=look["color"], linewidth=4, alpha=0.35)
            else:
                ax.plot(at, rows["expected"], "_", color=look["color"], markersize=10)
            ax.plot(at, rows["observed"], markersize=4.5, **look)

    def finish(self, ax: Axes, ylabel: str, title: str | None = None, *, with_legend: bool = True) -> None:
        study = self.fit.recipe.study
        remark = " (order not known)" * (study.time is not None and not study.ordered)
        remark += " (markers pool periods)" * (self.labels["visit"] != self.visits and self.has_markers)
        ax.set(xlabel=literal(study.time or "visit") + remark, ylabel=ylabel)
        if not self.is_numeric:
            style.label_ticks(ax, self.visits)
        elif len(self.visits) <= 7 and (np.diff(sorted(self.visits)) > np.ptp(self.visits) / 9).all():
            ax.set_xticks(self.visits, list(map(literal, self.visits)))
        style.legend(ax, title, shown=with_legend)


def _band(ax: Axes, at: np.ndarray, rows: pd.DataFrame, **look: Any) -> None:
    ax.fill_between(at, rows["lower"], rows["upper"], color=look["color"], alpha=0.15, linewidth=8 * (len(at) == 1))
    ax.plot(at, rows["estimate"], **look)


def explain_observed(ax: Axes, expected: str = "|") -> None:
    ax.plot([], [], "o", color=GREY, markersize=4.5, label="observed")
    look: dict[str, Any] = {"markeredgewidth": 4, "alpha": 0.5} if expected == "|" else {}
    ax.plot([], [], expected, color=GREY, markersize=10, label="expected of those seen", **look)


def trajectories(fit: Fitted, *, of: str | None = None, confidence: float = CONFIDENCE, ax: Axes | None = None) -> Axes:
    """The fitted mean of everyone by arm and time with its band, and the observed means.

    Those who stayed may differ from everyone. So each observed mean has a bar to be judged by: the 95% range that the
    model expects of the persons seen at that visit, given their earlier answers.

    Args:
        of: `"total"` or `"trait"`. By default the total, if the items have one.
    """
    require_choice("of", of := of or outcome(fit), ("total", "trait"))
    axis = VisitAxis(fit)
    table = axis.fitted(of, confidence)
    ax = style.axes(ax)
    axis.draw_fitted(ax, table)
    if of == "total":
        axis.draw_observed(ax, checked(fit).totals.query("statistic == 'mean'"))
        explain_observed(ax)
    axis.finish(ax, literal(total_name(fit)) if of == "total" else trait_name(fit))
    return ax


def persons(
    fit: Fitted, ids: Any = None, *, of: str | None = None, confidence: float = CONFIDENCE, ax: Any = None
) -> np.ndarray:
    """A panel for each person: their expected total with its band, given all their answers, and observed totals.

    Each period of a term such as `(1 | id/day)` has a line of its own. Several rows at one time stand side by side in
    the table's order, each with its interval, and the line goes through their mean.

    Args:
        ids: The persons, by default the first six. Where ids repeat between sites, give a list of (site, id).
        of: `"total"` or `"trait"`. By default the total, if the items have one.
    """
    require_choice("of", of := of or outcome(fit), ("total", "trait"))
    fit.recipe.require("person")
    design = fit.design
    time = fit.recipe.require("time")
    axis = VisitAxis(fit)
    numbers = person_numbers(fit, ids)
    fit.recipe.require("order")
    kept = np.flatnonzero(np.isin(design.rows.person, numbers))
    kept = kept[np.argsort(axis.place(enrolled(fit)[time].iloc[kept]), kind="stable")]
    table = predict(fit, enrolled(fit).iloc[kept], level="person", of=of, confidence=confidence)
    if of == "total":
        seen = occasions(fit)
        table["observed"] = pd.Series(seen.totals(fit.outcome), seen.rows).reindex(kept).to_numpy()
    periods = fit.recipe.periods
    period = number_levels(enrolled(fit).iloc[kept], periods[-1])[0] if periods else np.zeros(len(kept))
    panels = style.panels(ax, len(numbers))
    for panel, person in zip(panels, numbers, strict=True):
        own = design.rows.person[kept] == person
        _draw_person(panel, table[own], axis.place(table[own][time]), period[own])
        title = f"{literal(fit.recipe.person, 12)} {literal(design.person_ids[person], 20)}"
        ylabel = literal(total_name(fit), 24) if of == "total" else trait_name(fit)
        axis.finish(panel, ylabel, title, with_legend=panel is panels[0])
    _same_limits(panels)
    return panels


def _draw_person(ax: Axes, rows: pd.DataFrame, time: np.ndarray, period: np.ndarray) -> None:
    ties = pd.Series(time).groupby([period, time])
    count = ties.transform("size").to_numpy()
    gap = min(np.diff(np.unique(time)), default=1.0)
    at = time + _SIDE_BY_SIDE * gap * ((ties.cumcount().to_numpy() + 0.5) / count - 0.5)
    for number, name in enumerate(np.unique(period)):
        own = period == name
        look: dict[str, Any] = {"color": PLAIN, "label": None if number else "fitted"}
        if count[own].max() == 1:
            _band(ax, time[own], rows[own], marker=".", **look)
            continue
        ax.plot(rows["estimate"][own].groupby(time[own]).mean(), **look)
        ax.vlines(at[own], rows["lower"][own], rows["upper"][own], color=PLAIN, alpha=0.25)
        ax.plot(at[own], rows["estimate"][own], ".", color=PLAIN)
    if "observed" in rows:
        ax.plot(at, rows["observed"], "x", color="black", label="observed")


def person_numbers(fit: Fitted, ids: Any) -> np.ndarray:
    known = fit.design.person_ids
    if ids is None:
        return np.unique(fit.design.rows.person[fit.design.answered])[:_FIRST_PERSONS]
    wanted = list(dict.fromkeys(as_list(ids)))
    numbers = known.to_flat_index().get_indexer(pd.Index(wanted, dtype=object, tupleize_cols=False))
    if not wanted or (numbers < 0).any():
        absent = listed(value for value, number in zip(wanted, numbers, strict=True) if number < 0)
        raise LongirtError(f"The fit has no person [{absent}]. Give a list of ids, such as [{listed(known[:2], 2)}].")
    return numbers


def _same_limits(panels: Sequence[Axes] | np.ndarray) -> None:
    limits = np.array([(panel.get_xlim(), panel.get_ylim()) for panel in panels])
    xlim, ylim = zip(limits[..., 0].min(0), limits[..., 1].max(0), strict=True)
    for panel in panels:
        panel.set(xlim=xlim, ylim=ylim)


def item_trends(fit: Fitted, items: Any = None, *, confidence: float = CONFIDENCE, ax: Any = None) -> np.ndarray:
    """A panel for each item: everyone's fitted mean by arm and time with its band, and the observed means.

    Each observed mean is to be judged by its dash: what the model expects of those seen, given their earlier answers.
    """
    names = chosen_items(fit, items)
    axis = VisitAxis(fit)
    fitted = axis.fitted("items", confidence)
    observed = _item_means(fit)
    panels = style.panels(ax, len(names))
    for panel, item in zip(panels, names, strict=True):
        axis.draw_fitted(panel, fitted[fitted["item"] == item])
        axis.draw_observed(panel, observed[observed["item"] == item])
        explain_observed(panel, "_")
        axis.finish(panel, "mean points", literal(item, style.TITLE), with_legend=panel is panels[0])
    if not fit.outcome.has_numbers:  # those have units of their own
        _same_limits(panels)
    return panels


def _item_means(fit: Fitted) -> pd.DataFrame:
    shares = checked(fit).categories
    keys = ["visit", "arm", "item"]
    place = pd.Index(fit.recipe.items).get_indexer(shares["item"]), shares.groupby(keys, observed=True).cumcount()
    points = shares[["observed", "expected"]].mul(
        np.where(fit.outcome.item_coding().is_number[place[0]], 1.0, point_values(fit, "items")[place]), axis=0
    )
    return points.join(shares[keys]).groupby(keys, observed=True, as_index=False).sum()
