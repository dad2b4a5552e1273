"""`fit.plot`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from matplotlib import rcParams

from longirt.arguments import require_choice
from longirt.display import check_plots, item_plots, plan_plots, scale_plots, trend_plots
from longirt.display.style import literal
from longirt.results.core.fitted import Fitted
from longirt.results.core.unconverged import failure


def _marked(axes: Any, fit: Fitted) -> Any:
    """The same axes, which say so if the fit has not converged."""
    if failure(fit):
        ax = np.ravel(axes)[0]
        ax.text(0.02, 0.02, "NOT CONVERGED", transform=ax.transAxes, color="firebrick", fontweight="bold")
    return axes


def _method(plot: Callable[..., Any]) -> Callable[..., Any]:
    """A method of `Plots`, from a function that draws a fit of one trait."""

    @wraps(plot)
    def method(plots: Plots, *arguments: Any, **keywords: Any) -> Any:
        fit = plots._fit
        if not fit.subscales:
            return _marked(plot(fit, *arguments, **keywords), fit)
        trait = keywords.pop("trait", None)
        if trait is None and keywords.get("ax") is None:
            return {name: method(plots, *arguments, trait=name, **keywords) for name in fit.subscales}
        require_choice("trait", trait, fit.subscales)
        axes = _marked(plot(fit.subscales[trait], *arguments, **keywords), fit.subscales[trait])
        first = np.ravel(axes)[0]
        first.set_title(f"{literal(trait, 30)}: {first.get_title(loc=rcParams['axes.titlelocation'])}".rstrip(": "))
        return axes

    return method


class Plots:
    """A fit's Matplotlib plots. Each draws on `ax=`, or on a new figure, and returns the axes.

    A plot with several panels takes and returns an array of axes. With several traits, a plot is of the one in
    `trait=`, or else returns a dict with a figure's axes for each.
    """

    def __init__(self, fit: Fitted) -> None:
        self._fit = fit

    def __repr__(self) -> str:
        return f"Plots of this fit: {', '.join(f'{name}()' for name in vars(Plots) if not name.startswith('_'))}"

    trajectories = _method(trend_plots.trajectories)
    persons = _method(trend_plots.persons)
    item_trends = _method(trend_plots.item_trends)
    change_from_baseline = _method(plan_plots.change_from_baseline)
    forest = _method(plan_plots.forest)
    tipping_point = _method(plan_plots.tipping_point)
    curves = _method(item_plots.curves)
    information = _method(item_plots.information)
    scores = _method(item_plots.scores)
    compare_with_scores = _method(item_plots.compare_with_scores)
    epsilon = _method(scale_plots.epsilon)
    distributions = _method(scale_plots.distributions)
    checks = _method(check_plots.checks)
    totals = _method(check_plots.totals)
    category_shares = _method(check_plots.category_shares)
    item_fit = _method(check_plots.item_fit)
    person_fit = _method(check_plots.person_fit)
    item_pairs = _method(check_plots.item_pairs)
    item_over_time = _method(check_plots.item_over_time)
