"""The tables of `fit.check()` as plots."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from longirt.arguments import require_choice
from longirt.checks.replicates import MEAN
from longirt.display import style
from longirt.display.sources import checked
from longirt.display.style import ALERT, GREY, MAX_PANELS, PLAIN, literal
from longirt.display.text import total_name
from longirt.display.trend_plots import VisitAxis, explain_observed
from longirt.errors import LongirtError
from longirt.results.core.fitted import Fitted

_STATISTICS = {  # titles and axis labels
    "mean": ("Means", "mean of {}"),
    "sd": ("Spread", "SD of {}"),
    "floor": ("Floor", "share at the lowest total"),
}
_NEEDS = {
    "totals": "a total score on a known scale",
    "categories": "an item model",
    "items": "an item model",
    "persons": "persons",
    "item_pairs": "an item model with several items",
    "item_over_time": "repeated visits in a known order",
}
_MOST_TICKS = 16
_HEIGHT = 3.3


def _rows(fit: Fitted, name: str, query: str | None = None) -> pd.DataFrame:
    table = getattr(checked(fit), name)
    table = table if query is None else table.query(query)
    if table.empty:
        raise LongirtError(f"This check needs {_NEEDS[name]}. plot.checks() draws those that apply to this fit.")
    return table


def totals(fit: Fitted, statistic: str = "mean", *, ax: Axes | None = None) -> Axes:
    """The total's `"mean"`, `"sd"` or share at the `"floor"` by visit and arm, on the 95% range that the model expects.

    Each visit is simulated given the person's earlier answers, so dropout that follows from those is allowed for.
    """
    require_choice("statistic", statistic, _STATISTICS)
    table = _rows(fit, "totals", f"statistic == {statistic!r}")
    axis = VisitAxis(fit)
    ax = style.axes(ax)
    axis.draw_observed(ax, table)
    for arm in range(len(axis.arms)):
        ax.plot([], [], label=axis.arm_label(arm), **style.series(arm, linestyle=""))
    explain_observed(ax)
    axis.finish(ax, _STATISTICS[statistic][1].format(literal(total_name(fit), 20)))
    return ax


def category_shares(fit: Fitted, *, ax: Axes | None = None) -> Axes:
    """Each category's observed share against the simulated one, for every item, visit and arm."""
    table = _rows(fit, "categories").query(f"category != {MEAN!r}")
    ax = style.axes(ax)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    outside = ~table["observed"].between(table["lower"], table["upper"])
    name = f"outside the 95% range ({outside.mean():.1%})"
    for rows, marker, colour, text in ((table[~outside], ".", PLAIN, "inside"), (table[outside], "x", ALERT, name)):
        ax.plot(rows["expected"], rows["observed"], marker, color=colour, markersize=4, rasterized=True, label=text)
    ax.set(xlabel="expected share of a category", ylabel="observed share")
    style.legend(ax)
    return ax


def item_fit(fit: Fitted, *, ax: Axes | None = None) -> Axes:
    """Each item's mean square, which is near 1 if it fits. A flag may also come from one visit, arm or category."""
    return _by_item(_rows(fit, "items"), "mean_square", 1.0, "mean square (infit)", ax)


def item_over_time(fit: Fitted, *, ax: Axes | None = None) -> Axes:
    """The correlation of each item's residuals at successive visits, which is near 0 if the model fits."""
    return _by_item(_rows(fit, "item_over_time"), "correlation", 0.0, "correlation with previous visit", ax)


def _by_item(table: pd.DataFrame, column: str, ideal: float, xlabel: str, ax: Axes | None) -> Axes:
    """Of very many items, those with the smallest p."""
    shown = table.sort_values("p").head(MAX_PANELS).sort_index().reset_index(drop=True)
    ax = style.axes(ax, style.size_for_rows(len(shown)))
    flagged = shown["flagged"].astype(bool)
    ax.axvline(ideal, color=GREY, linewidth=0.8)
    ax.hlines(shown.index, ideal, shown[column], color=GREY, linewidth=0.8)
    for rows, marker, colour, name in ((shown[~flagged], "o", PLAIN, "fits"), (shown[flagged], "X", ALERT, "flagged")):
        ax.plot(rows[column], rows.index, marker, color=colour, label=name)
    style.label_rows(ax, [literal(item, 18) for item in shown["item"]])
    reach = 1.15 * np.fmax((shown[column] - ideal).abs().max(), 0.2)  # so that small deviations look small
    ylabel = "item" if len(shown) == len(table) else f"the worst {len(shown)} of {len(table):,} items"
    ax.set(xlabel=xlabel, ylabel=ylabel, xlim=(ideal - reach, ideal + reach))
    style.legend(ax)
    return ax


def person_fit(fit: Fitted, *, ax: Axes | None = None) -> Axes:
    """How unlikely each person's answers are, as a z score. Chance flags up to 1% of persons."""
    table = _rows(fit, "persons").dropna(subset="misfit")
    ax = style.axes(ax)
    misfit = table["misfit"]
    flagged = table["flagged"]
    names = ["fits", f"flagged ({flagged.mean():.1%})"]
    ax.hist(
        [misfit[~flagged], misfit[flagged]], 30, histtype="stepfilled", stacked=True, color=[PLAIN, ALERT], label=names
    )
    ax.set(xlabel="person misfit (z)", ylabel="persons")
    ax.locator_params(axis="y", integer=True)
    style.legend(ax)
    return ax


def item_pairs(fit: Fitted, *, ax: Axes | None = None) -> Axes:
    """The correlation of two items' residuals at the same visit. A flagged pair agrees more than one trait explains."""
    table = _rows(fit, "item_pairs")
    items = pd.Index(fit.recipe.items)
    ax = style.axes(ax, (5.0, 4.4))
    column = items.get_indexer(table["item"])
    row = items.get_indexer(table["other"]) - 1
    matrix = np.full((len(items) - 1,) * 2, np.nan)
    flagged = table["flagged"].to_numpy(bool)
    matrix[row, column] = table["correlation"]
    reach = np.fmax(table["correlation"].abs().max(), 0.3)
    image = ax.imshow(matrix, cmap="PuOr_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="none")
    ax.figure.colorbar(image, ax=ax, label="correlation of residuals")
    ax.plot(
        column[flagged], row[flagged], "X", color="black", mec="white", mew=0.5, markersize=min(8, 240 / len(items))
    )
    ax.plot([], [], "X", color="black", label="flagged")
    ticks = np.arange(0, len(matrix), -(-len(matrix) // _MOST_TICKS))
    ax.set_xticks(ticks, [literal(item, 12) for item in items[ticks]], rotation=90, fontsize=8)
    ax.set_yticks(ticks, [literal(item, 12) for item in items[ticks + 1]], fontsize=8)
    ax.set(xlabel="item", ylabel="other item")
    style.legend(ax)
    return ax


class CheckPlot(NamedTuple):
    title: str
    reading: str
    draw: Callable[..., Axes]
    height: float  # inches


def applicable(fit: Fitted) -> list[CheckPlot]:
    """The plots of the checks that have rows."""
    found = checked(fit)
    on_bars = "Markers should lie on their bars."
    tall = max(_HEIGHT, style.size_for_rows(min(len(found.items), MAX_PANELS))[1])
    plots = [
        CheckPlot(_STATISTICS[name][0], on_bars, partial(totals, fit, name), _HEIGHT)
        for name in found.totals["statistic"].unique()
    ]
    others = (
        (
            found.categories,
            category_shares,
            _HEIGHT,
            "Category shares",
            "A point for each item, answer, visit and arm.",
        ),
        (found.persons, person_fit, _HEIGHT, "Person fit", "Chance flags up to 1% of persons."),
        (found.item_pairs, item_pairs, _HEIGHT, "Dependence between items", "Correlations should be near 0."),
        (
            found.items,
            item_fit,
            tall,
            "Item fit",
            "Mean squares should be near 1; one visit or answer can flag an item.",
        ),
        (found.item_over_time, item_over_time, tall, "Dependence over time", "Correlations should be near 0."),
    )
    return plots + [
        CheckPlot(title, reading, partial(draw, fit), height)
        for rows, draw, height, title, reading in others
        if len(rows)
    ]


def checks(fit: Fitted, *, ax: Any = None) -> np.ndarray:
    """A panel for each check that applies to this fit; there are up to eight."""
    plots = applicable(fit)
    columns = 3
    heights = [max(plot.height for plot in plots[start : start + columns]) for start in range(0, len(plots), columns)]
    panels = style.panels(ax, len(plots), (4.3, float(np.mean(heights))), columns)
    if ax is None:
        panels[0].get_gridspec().set_height_ratios(heights)
    for panel, plot in zip(panels, plots, strict=True):
        style.legend(plot.draw(ax=panel), plot.title)
    return panels
