"""Plots of each person's own scale under the IREM."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import AutoLocator, LogLocator

from longirt.display import style
from longirt.display.style import literal
from longirt.display.text import trait_name
from longirt.display.trend_plots import person_numbers
from longirt.errors import LongirtError, LongirtWarning
from longirt.results.core.fitted import Fitted
from longirt.results.persons.person_scale import require_scale
from longirt.results.persons.traits import traits

_QUANTILES = [0.05, 0.35, 0.65, 0.95]  # of epsilon, for the persons who are shown by default
_MOST_PERSONS = 14
_NODES = np.linspace(-3, 3, 121)


def _by_person(fit: Fitted, plot: str) -> tuple[pd.DataFrame, str]:
    """Each person's `epsilon` and the `estimate` of their trait over their visits, and any warning about those."""
    require_scale(fit, plot)
    design = fit.design
    rows = traits(fit).iloc[design.position[design.answered]]
    table = rows[["estimate", "epsilon"]].groupby(design.rows.person[design.answered]).mean()
    return table, rows["warning"].iloc[0] if "warning" in rows else ""


def epsilon(fit: Fitted, *, ax: Axes | None = None) -> Axes:
    """Each person's epsilon (its posterior median, on a log axis) against their trait, averaged over their visits."""
    table, _ = _by_person(fit, "plot.epsilon")
    ax = style.axes(ax)
    style.cloud(ax, table["estimate"], table["epsilon"])
    ax.set(xlabel=trait_name(fit), ylabel="epsilon (higher is more erratic)", yscale="log")
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if np.ptp(np.log10(ax.get_ylim())) > 0.7 else AutoLocator())
    ax.yaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    return ax


def distributions(fit: Fitted, ids: Any = None, *, ax: Axes | None = None) -> Axes:
    """For the IREM, each person's own distribution: normal about their trait, with their epsilon as its SD.

    It shows how they vary from answer to answer, and not how well their trait is known. The trait is averaged over
    their visits.

    Args:
        ids: Up to 14 persons. By default four, from a steady one to an erratic one.
    """
    table, warning = _by_person(fit, "plot.distributions")
    if ids is None:
        places = np.unique(np.rint(np.multiply(_QUANTILES, len(table) - 1)).astype(int))
        table = table.sort_values("epsilon").iloc[places]
    else:
        table = table.reindex(person_numbers(fit, ids))
    if len(table) > _MOST_PERSONS or table.isna().any(axis=None):
        raise LongirtError(f"ids= takes up to {_MOST_PERSONS} persons, each of whom has answered.")
    if warning:
        warnings.warn(warning, LongirtWarning, stacklevel=2)
    ax = style.axes(ax)
    for number, (person, trait, epsilon) in enumerate(table.itertuples()):
        name = f"{literal(fit.recipe.person or 'row', 12)} {literal(fit.design.person_ids[person], 20)}"
        density = np.exp(-(_NODES**2) / 2) / (epsilon * np.sqrt(2 * np.pi))
        ax.plot(
            trait + epsilon * _NODES, density, label=f"{name}: ε = {epsilon:.2f}", **style.series(number, marker="")
        )
    ax.set(xlabel=trait_name(fit), ylabel="density", ylim=(0, None))
    style.legend(ax)
    return ax
