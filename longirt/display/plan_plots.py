"""A trial's plots: change from baseline, the forest of subgroups, and the grid of tipping points."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from longirt.checks import tipping
from longirt.display import style
from longirt.display.plan_tables import by_subgroup, changes_from_baseline
from longirt.display.sources import question
from longirt.display.style import GREY, literal
from longirt.display.tables import settings_of
from longirt.display.text import contrast_unit, interval_name, label, number, p_phrase, span, total_name
from longirt.display.trend_plots import VisitAxis
from longirt.errors import LongirtError
from longirt.results.core.fitted import Fitted
from longirt.results.core.uncertainty import CONFIDENCE

GRID = 4.5, 4.3  # inches
FOREST_WIDTH = 8.0
_MOST_NUMBERED = 11  # shifts along a side of a grid whose cells show their estimates
_VERDICTS = {"below": "#9ccbe6", "holds": "#f2f2f2", "above": "#f2c09a"}
_COUNTS_BELOW = 40  # points
_LINE = 12  # points


def change_from_baseline(fit: Fitted, *, confidence: float = CONFIDENCE, ax: Axes | None = None) -> Axes:
    """Each arm's fitted change in the total with its interval, and below it the persons seen then and at baseline."""
    return draw_changes(fit, changes_from_baseline(fit, confidence), ax)


def draw_changes(fit: Fitted, table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    axis = VisitAxis(fit)
    arms = table.groupby("arm", sort=False)
    ax = style.axes(ax, size_for_changes(table))
    ax.axhline(0, color=GREY, linewidth=0.8)
    for arm, (name, rows) in enumerate(arms):
        at = axis.beside(rows["visit"], arm) if arms.ngroups > 1 else axis.place(rows["visit"])
        look = style.series(arm, label=literal(name, 24), markersize=5)
        ax.vlines(at, rows["lower"], rows["upper"], color=look["color"], linewidth=1.2)
        ax.plot(at, np.r_[0.0, rows["estimate"].iloc[1:]], **look)
        below = {"textcoords": "offset points", "fontsize": 8.5, "color": look["color"], "annotation_clip": False}
        drop = -_COUNTS_BELOW - _LINE * (arm + 0.5)
        ax.annotate(f"n, {literal(name, 16)}", (0, 0), (-6, drop), "axes fraction", ha="right", **below)
        for place, count in zip(axis.place(rows["visit"]), rows["n"], strict=True):
            ax.annotate(f"{count:,}", (place, 0), (0, drop), ("data", "axes fraction"), ha="center", **below)
    axis.finish(ax, f"change in {literal(total_name(fit), 24)}", with_legend=arms.ngroups > 1)
    return ax


def size_for_changes(table: pd.DataFrame) -> tuple[float, float]:
    return style.SIZE[0], 3.6 + table["arm"].nunique() * _LINE / 72


def forest(
    fit: Fitted,
    variable: str | None = None,
    at: Mapping[str, Any] | None = None,
    *,
    by: Any,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """One contrast for everyone and within subgroups, with their sizes and the tests of interaction.

    It takes the arguments of `fit.contrast`, and `by` may list several columns. By default it compares the arms at the
    last visit.
    """
    asked = question(fit, variable, at, last=True) | options
    if options.get("average"):
        asked["at"] = at
    return draw_subgroups(by_subgroup(fit, by, asked), contrast_unit(options), asked.get("margin"), ax)


def draw_subgroups(table: pd.DataFrame, unit: str, margin: float | None = None, ax: Axes | None = None) -> Axes:
    names = [
        f"{literal(row.factor, 16)}: " * bool(row.factor) + f"{literal(row.subgroup, 24)} (n = {row.persons:,})"
        for row in table.itertuples()
    ]
    tests = table.get("p_interaction", pd.Series(np.nan, table.index)).mask(table.duplicated(["level", "factor"]))
    remarks = ["" if np.isnan(p) else f"; interaction {p_phrase(p)}" for p in tests]
    return draw_forest(table, names, unit, margin, remarks, ax)


def draw_forest(
    table: pd.DataFrame,
    names: Sequence[str],
    unit: str,
    margin: float | None = None,
    remarks: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A line for each row of contrasts, under a heading for each `level`. The `names` are `literal` already."""
    ax = style.axes(ax, size_for_forest(table))
    level = pd.factorize(table["level"])[0]
    place = np.arange(len(table)) + level + 1
    left, right = np.full((2, place[-1] + 1), "", object)
    left[place] = names
    right[place] = [
        "" if np.isnan(row.estimate) else f"{number(row.estimate)} ({span(row.lower, row.upper)}){remark}"
        for row, remark in zip(table.itertuples(), remarks or [""] * len(table), strict=True)
    ]
    headings = np.setdiff1d(np.arange(len(left)), place)
    for series, heading in enumerate(headings):
        rows = table[level == series]
        at = place[level == series]
        left[heading] = f"{literal(rows['level'].iloc[0], 28)} − {literal(rows['reference'].iloc[0], 20)}"
        look = style.series(series, linestyle="", markersize=5)
        ax.hlines(at, rows["lower"], rows["upper"], color=look["color"])
        ax.plot(rows["estimate"], at, **look)
    ax.axvline(0, color=GREY, linewidth=0.8)
    if margin is not None:
        ax.axvline(margin, color=GREY, linewidth=0.8, linestyle="--")
    style.label_rows(ax, list(left))
    for heading in headings:
        ax.get_yticklabels()[heading].set_fontweight("bold")
    numbers = ax.secondary_yaxis("right")
    numbers.set_yticks(range(len(right)), list(right), fontsize=8.5)
    for side, axes in (("left", ax), ("right", numbers)):
        axes.tick_params(axis="y", length=0)
        axes.spines[side].set_visible(False)
    where = [f" at {literal(name, 16)} = {literal(table[name].iloc[0], 20)}" for name in settings_of(table)]
    ax.set_xlabel(f"difference in {unit}{','.join(where)}" + " (dashed: margin)" * (margin is not None))
    return ax


def size_for_forest(table: pd.DataFrame) -> tuple[float, float]:
    return FOREST_WIDTH, 0.8 + 0.22 * (len(table) + table["level"].nunique())


def tipping_point(
    fit: Fitted,
    at: Any = None,
    *,
    points: Any = None,
    reference: Any = None,
    margin: float | None = None,
    confidence: float = CONFIDENCE,
    ax: Any = None,
) -> np.ndarray:
    """A panel for each arm: its contrast for each pair of shifts in its own and in the reference's leavers.

    The colour says on which side of zero, or of the `margin`, the interval lies. It takes the arguments of
    `fit.tipping_point`.
    """
    options: dict[str, Any] = {"points": points, "reference": reference, "margin": margin, "confidence": confidence}
    table = tipping.tipping_point(fit, at, shifted="each", **options)
    arms = table.groupby("level", sort=False, observed=True)
    panels = style.panels(ax, arms.ngroups, GRID)
    for panel, (_, rows) in zip(panels, arms, strict=True):
        draw_grid(rows, confidence, panel, margin)
    return panels


def draw_grid(rows: pd.DataFrame, confidence: float, ax: Axes, margin: float | None = None) -> Axes:
    line = margin or 0.0
    rows = rows.assign(verdict=1 - (rows["upper"] < line) * 1 + (rows["lower"] > line))
    cells = rows.drop_duplicates(["reference_points", "points"]).set_index(["reference_points", "points"])
    estimates, verdicts = (cells[name].unstack() for name in ("estimate", "verdict"))
    if len(estimates) < 2:
        raise LongirtError("A grid needs two or more shifts. Give more in points=.")
    edges = np.arange(len(estimates) + 1) - 0.5
    is_numbered = len(estimates) <= _MOST_NUMBERED
    colours = ListedColormap(list(_VERDICTS.values()))
    ax.pcolormesh(edges, edges, verdicts, cmap=colours, vmin=0, vmax=2, edgecolor="white", linewidth=0.5 * is_numbered)
    decimals = int(np.clip(1 - np.floor(np.log10(estimates.abs().max(axis=None) or 1)), 0, 6))
    for (row, column), value in np.ndenumerate(estimates.to_numpy()) if is_numbered else ():
        weight = "bold" if estimates.index[row] == estimates.columns[column] == 0 else "normal"
        ax.text(column, row, f"{value:z.{decimals}f}", ha="center", va="center", fontsize=7.5, fontweight=weight)
    ticks = np.arange(0, len(estimates), -(-len(estimates) // _MOST_NUMBERED))
    level, reference = (literal(rows[name].iloc[0], 20) for name in ("level", "reference"))
    for axis, arm in ((ax.xaxis, level), (ax.yaxis, reference)):
        axis.set_ticks(ticks, [label(float(shift)) for shift in estimates.index[ticks]], fontsize=8.5)
        axis.set_label_text(f"points added to leavers of {arm}")
    named = f"{line:g}" if line else "zero"
    shown = [Patch(facecolor=colour, edgecolor=GREY, label=f"{text} {named}") for text, colour in _VERDICTS.items()]
    look: dict[str, Any] = {"fontsize": 8.5, "title_fontsize": 8.5, "borderpad": 0, "columnspacing": 1, "ncols": 3}
    title = f"{level} − {reference}, {literal(rows.columns[0], 16)} = {literal(rows.iloc[0, 0], 20)}"
    ax.legend(
        handles=shown,
        title=interval_name(confidence),
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        frameon=False,
        **look,
    )
    ax.set_title(title, fontsize=10, pad=34, y=1)
    return ax
