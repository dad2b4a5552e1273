"""What all plots share: colours that survive colour blindness, users' text kept as text, axes and legends."""

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from longirt.display.text import label
from longirt.errors import LongirtError
from longirt.wording import counted

# Okabe and Ito's palette, without its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
PLAIN = COLOURS[0]
ALERT = COLOURS[1]
GREY = "#777777"
SIZE = 6.0, 4.0  # inches
PANEL = 3.0, 2.4
MAX_PANELS = 60
TITLE = 26  # characters above a panel
_LINE = 11.5  # points, of a legend
_MARKERS = "osD^v"
_DASHES = ("-", "--", "-.", ":")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class OwnFigure(Figure):
    """A figure that is not the user's, and so may grow to hold a long legend."""

    legend_rows = 2  # that it has room for

    def make_room(self, legend_rows: int, panel_rows: int) -> None:
        if legend_rows > self.legend_rows:
            self.set_figheight(self.get_figheight() + (legend_rows - self.legend_rows) * panel_rows * _LINE / 72)
            self.legend_rows = legend_rows


def series(number: int, **changes: Any) -> dict[str, Any]:
    """The colour, dashes and marker of one of several lines, so that colour is never the only difference."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
        **changes,
    }


def literal(value: Any, most: int = 40) -> str:
    """A user's label in the form that Matplotlib draws as it is. One over `most` characters loses its middle."""
    text = _UNPRINTABLE.sub(" ", label(value))
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"
    # Dollar signs start mathematics, and legends skip labels that start with an underscore.
    return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text.replace("$", r"\$")


def axes(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    """The user's axes, or those of a new figure."""
    return panels(ax, 1, size)[0]


def panels(ax: Any, count: int, size: tuple[float, float] = PANEL, columns: int = 0) -> np.ndarray:
    """`count` of the user's axes, or a new figure's, as a flat array."""
    if ax is not None:
        given = np.ravel(np.array(ax, dtype=object))
        if len(given) < count or not all(isinstance(panel, Axes) for panel in given):
            raise LongirtError(f"This plot has {counted(count, 'panel')}. Give ax= as many Matplotlib axes, or none.")
        return given[:count]
    if count > MAX_PANELS:
        raise LongirtError(f"A figure holds up to {MAX_PANELS} panels, not {count:,}. Choose some, in a list.")
    from matplotlib import pyplot

    columns = min(count, columns or max(3, round(math.sqrt(count * 0.75))))
    rows = math.ceil(count / columns)
    width, height = size
    size = max(columns * width, 4.5), max(rows * height, 3.0)
    figure = pyplot.figure(figsize=size, layout="constrained", FigureClass=OwnFigure)
    grid = figure.add_gridspec(rows, columns)
    made = [figure.add_subplot(grid[number]) for number in range(count)]
    for panel in made:
        panel.spines[["top", "right"]].set_visible(False)
    return np.array(made)


def characters(ax: Axes) -> int:
    """About how many characters fit across the axes."""
    return max(int(ax.bbox.width / ax.figure.dpi * 14), 1)


def legend(ax: Axes, title: str | None = None, *, shown: bool = True) -> None:
    """Put the legend between the axes and their title, where it hides no data."""
    labels = ax.get_legend_handles_labels()[1]
    rows = 0
    if labels and shown:
        widths = np.array([len(text) + 5 for text in labels])
        columns = next((n for n in range(len(labels), 1, -1) if _width(widths, n) <= characters(ax)), 1)
        rows = math.ceil(len(labels) / columns)
        spacing = {"borderpad": 0, "borderaxespad": 0.4, "columnspacing": 1, "handletextpad": 0.4, "labelspacing": 0.3}
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, fontsize=8.5, **spacing)
    if isinstance(ax.figure, OwnFigure) and (grid := ax.get_gridspec()):
        ax.figure.make_room(rows, grid.nrows)
    if title is not None:
        ax.set_title(title, fontsize=10, pad=6 + _LINE * rows, y=1)


def _width(widths: np.ndarray, columns: int) -> int:
    return sum(column.max() for column in np.array_split(widths, columns))


def label_ticks(ax: Axes, labels: Sequence[Any]) -> None:
    """Name the places 0, 1, 2 and so on of the horizontal axis: on several lines or slanted if they would touch."""
    texts = [literal(value, 24) for value in labels]
    room = max(int(0.9 * characters(ax) / len(labels)) - 1, 1)
    wrapped = [textwrap.wrap(text, room, break_long_words=False) for text in texts]
    if all(len(lines) <= 3 and all(len(line) <= room for line in lines) for lines in wrapped):
        ax.set_xticks(range(len(texts)), ["\n".join(lines) for lines in wrapped], fontsize=9)
    else:
        places = range(0, len(texts), math.ceil(4 * len(texts) / characters(ax)))
        ax.set_xticks(places, texts[:: places.step], fontsize=9, rotation=45, ha="right", rotation_mode="anchor")
    ax.set_xlim(-0.5, len(texts) - 0.5)


def label_rows(ax: Axes, labels: Sequence[str]) -> None:
    """Name the places 0, 1, 2 and so on of the vertical axis, from the top, with text that is already `literal`."""
    ax.set_yticks(range(len(labels)), labels, fontsize=9)
    ax.set_ylim(len(labels) - 0.5, -0.5)


def size_for_rows(count: int, width: float = SIZE[0]) -> tuple[float, float]:
    return width, max(1.1 + 0.18 * count, 2.6)


def cloud(ax: Axes, x: Any, y: Any) -> None:
    """Points that grow fainter with their number. In a vector file they are one image, whatever their number."""
    alpha = float(np.clip(12 / math.sqrt(len(x) + 1), 0.05, 0.8))
    ax.plot(x, y, "o", color=PLAIN, markersize=3.5, markeredgewidth=0, alpha=alpha, rasterized=True)
