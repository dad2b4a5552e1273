"""Plots along the trait: category curves, information, and persons' totals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from longirt.display import style
from longirt.display.sources import chosen_items, question
from longirt.display.style import GREY, literal
from longirt.display.text import total_name, trait_name
from longirt.results.core.answer_values import answer_values
from longirt.results.core.fitted import Fitted
from longirt.results.core.occasions import occasions
from longirt.results.persons.traits import traits
from longirt.results.population import measurement
from longirt.results.population.measurement import category_curves
from longirt.results.scores import beside_scores


def curves(fit: Fitted, items: Any = None, *, ax: Any = None) -> np.ndarray:
    """A panel for each item: the probability of each category or option against the trait. A key's line is thick.

    They are for the average covariates and, where persons have a scale of their own, for the median person.
    """
    names = chosen_items(fit, items)
    along = category_curves(fit)
    panels = style.panels(ax, len(names))
    labels = {draw_curves(fit, along, item, panel) for panel, item in zip(panels, names, strict=True)}
    for panel, item in zip(panels, names, strict=True):
        style.legend(panel, literal(item, style.TITLE), shown=len(labels) > 1 or panel is panels[0])
    return panels


def draw_curves(fit: Fitted, along: tuple[np.ndarray, np.ndarray], item: str, ax: Axes) -> tuple[str, ...]:
    """One item's lines from `category_curves`. Returns their labels."""
    coding = fit.outcome.item_coding()
    trait, chances = along
    number = coding.items.index(item)
    if coding.is_number[number]:
        mean = chances[number, 1]
        sd = np.sqrt(chances[number, 2] - mean**2)
        ax.plot(trait, mean, label="mean ± SD", **style.series(0, marker=""))
        ax.fill_between(trait, mean - sd, mean + sd, color=GREY, alpha=0.25, linewidth=0)
        ax.set(xlabel=trait_name(fit), ylabel="answer", xlim=trait[[0, -1]])
        return ()
    for category, name in enumerate(coding.labels[number]):
        is_key = coding.key is not None and coding.key[number] == category
        look = style.series(category, marker="", linewidth=3 if is_key else 1.4)
        ax.plot(trait, chances[number, category], label=literal(name, 24), **look)
    ax.set(xlabel=trait_name(fit), ylabel="probability", xlim=trait[[0, -1]], ylim=(0, 1.02), yticks=[0, 0.5, 1])
    return coding.labels[number]


def information(fit: Fitted, items: Any = None, *, test: bool = True, ax: Axes | None = None) -> Axes:
    """Information about the trait from one visit: the whole test's, unless `test=False`, and each item's.

    More than seven items are drawn alike, in grey. Name some in `items` to tell them apart.
    """
    names = chosen_items(fit, items)
    table = measurement.information(fit)
    ax = style.axes(ax)
    if test:
        ax.plot(table[measurement.TEST], color="black", linewidth=2.5, label="whole test")
    if len(names) > len(style.COLOURS):
        ax.plot(table[names], color=GREY, linewidth=0.7)[0].set_label("single items")
    else:
        for number, item in enumerate(names):
            ax.plot(table[item], label=literal(item, 24), **style.series(number, marker=""))
    ax.set(xlabel=trait_name(fit), ylabel="information", ylim=(0, None))
    style.legend(ax)
    return ax


def scores(fit: Fitted, *, ax: Axes | None = None) -> Axes:
    """Each visit's estimated trait against its total score. The spread at one total is what the total leaves out."""
    answer_values(fit, "total")  # refuses items that cannot be summed
    seen = occasions(fit)
    trait = traits(fit)["estimate"].to_numpy()[fit.design.position[seen.rows]]
    ax = style.axes(ax)
    style.cloud(ax, seen.totals(fit.outcome), trait)
    ax.set(xlabel=literal(total_name(fit)), ylabel=trait_name(fit))
    return ax


def compare_with_scores(
    fit: Fitted, variable: str | None = None, at: Mapping[str, Any] | None = None, *, ax: Any = None, **options: Any
) -> Axes:
    """One contrast with its interval, from this fit and from the usual analyses of the total score.

    It takes the arguments of `fit.compare_with_scores`. By default it compares the arms at the last visit, or without
    arms the last visit with baseline.
    """
    asked = question(fit, variable, at, last=True) | options
    return draw_comparison(beside_scores.compare_with_scores(fit, **asked), asked["variable"], ax)


def draw_comparison(table: pd.DataFrame, variable: str, ax: Axes | None = None) -> Axes:
    table = table.dropna(subset="estimate").reset_index(drop=True)
    settings = list(table.columns[1 : list(table).index("estimate")])
    ax = style.axes(ax, style.size_for_rows(len(table)))
    for number, (key, rows) in enumerate(table.groupby(settings, observed=True, sort=False)):
        *values, level, reference = key
        where = [f"{literal(name, 16)} = {literal(value, 24)}" for name, value in zip(settings, values, strict=False)]
        parts = [f"{literal(level, 20)} − {literal(reference, 20)}", *where]
        text = (", " if sum(map(len, parts)) < 40 else ",\n").join(parts)
        look = style.series(number, linestyle="", label=text)
        ax.hlines(rows.index, rows["lower"], rows["upper"], color=look["color"])
        ax.plot(rows["estimate"], rows.index, **look)
    ax.axvline(0, color=GREY, linewidth=0.8)
    style.label_rows(ax, table["analysis"].mask(table["analysis"].duplicated(), "").tolist())
    ax.set(xlabel=f"difference by {literal(variable, 16)}, in points", ylabel="analysis")
    style.legend(ax)
    return ax
