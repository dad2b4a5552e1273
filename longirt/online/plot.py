"""A simulation's results by step."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from longirt.arguments import require_choice
from longirt.display import style

_TITLES = {
    "rmse": "Root mean squared error",
    "bias": "Bias",
    "mean_se": "Mean standard error",
    "mean_length": "Mean answers so far",
    "running": "Share of tests still running",
    "max_exposure": "Exposure of the most used item",
    "items_used": "Share of the items used",
}


def plot_steps(steps: pd.DataFrame, of: str, ax: Axes | None, label: str | None) -> Axes:
    require_choice("of", of, _TITLES)
    ax = style.axes(ax)
    name = None if label is None else style.literal(label)
    ax.plot(steps.index, steps[of], label=name, markersize=3, **style.series(len(ax.lines)))
    ax.set(xlabel="Step", ylabel=_TITLES[of])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.update_datalim([(0, 0)])  # every measure is read against zero
    ax.autoscale_view()
    style.legend(ax)
    return ax
