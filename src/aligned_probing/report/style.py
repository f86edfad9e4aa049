"""The one look of every figure: two columns of print wide, in Okabe and Ito's colours.

Planning imports this, so matplotlib is imported only once something is drawn.
"""

from __future__ import annotations

import math
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.statistics.curves import THIRDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

WIDTH = 7.0  # inches
BLUE, RED, GREEN, PINK, ORANGE, SKY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)
BLACK, GREY = "#1A1A1A", "#777777"
COLOURS = (BLUE, RED, GREEN, PINK, ORANGE, SKY)
DASHES = ("-", "--", "-.", ":")
MARKERS = "osD^vP"
HOLLOW: dict[str, Any] = {"marker": "o", "markerfacecolor": "white", "linestyle": ""}
NO_INTERVAL = "too few prompts for an interval"
MAX_ANNOTATED = 10  # rows of a square; beyond that the numbers don't fit their cells
MAX_NOTES = 700  # characters in a figure; its record and the report have them all

SETTINGS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.labelsize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#E8E8E8",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,  # a $ in a name is a $
}


def panels(
    rows: int, columns: int, height: float = 1.9, sharey: Any = "row", **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure and its axes (rows, columns). `finish` adds room for the legend and the notes."""
    from matplotlib.figure import Figure

    size = (WIDTH if columns > 1 else 0.65 * WIDTH, 0.3 + rows * height)
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, sharey=sharey, **options)


def wrapped_panels(
    count: int, columns: int = 3, height: float = 2.0, **options: Any
) -> tuple[Figure, list[Axes]]:
    """`count` panels, `columns` to a row."""
    columns = min(count, columns)
    figure, grid = panels(math.ceil(count / columns), columns, height, **options)
    for axes in grid.flat[count:]:
        axes.remove()
    return figure, list(grid.flat[:count])


def look(index: int) -> dict[str, Any]:
    """Colour and dashes for one of many lines; no two of the first twelve are alike."""
    dashes = DASHES[(index + index // len(COLOURS)) % len(DASHES)]
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": dashes}


def shades(count: int) -> list[tuple[float, ...]]:
    """Colours for lines that have an order, from light to dark."""
    from matplotlib import colormaps

    return list(map(tuple, colormaps["viridis"](np.linspace(0.85, 0.25, count))))


def third(which: int) -> dict[str, Any]:
    """The look of the lower, middle or upper layers."""
    colour, label = (ORANGE, GREEN, BLACK)[which], f"{THIRDS[which]} layers"
    return {"color": colour, "marker": MARKERS[which], "markersize": 3, "label": label}


def curve(axes: Axes, x: Any, y: Any, low: Any, high: Any, **line: Any) -> None:
    """A line in its band."""
    axes.fill_between(x, low, high, color=line["color"], linewidth=0)
    axes.plot(x, y, **line)
    known = np.pad(np.isfinite(np.asarray(y, float)), 1)
    if (lone := known[1:-1] & ~known[:-2] & ~known[2:]).any():  # a line would not show these
        places, *ends = (np.asarray(each)[lone] for each in (x, y, low, high))
        dots(axes, places, ends, color=line["color"])
    if (bare := _without_interval(y, low, high)).any():
        axes.plot(np.asarray(x)[bare], np.asarray(y)[bare], color=line["color"], **HOLLOW)
        axes.plot([], [], color=GREY, label=NO_INTERVAL, **HOLLOW)


def dots(axes: Axes, places: Any, ends: Any, across: bool = False, **line: Any) -> None:
    """Values with their intervals: `ends` is (3, places). With `across`, values run along x."""
    value, low, high = ends
    (axes.hlines if across else axes.vlines)(places, low, high, color=line["color"], linewidth=0.9)
    points = (value, places) if across else (places, value)
    axes.plot(*points, **{"marker": "o", "linestyle": "", **line})
    if (bare := _without_interval(value, low, high)).any():
        # A dot with no bar would look like the most precise of all.
        hollow = {**HOLLOW, **line, "linestyle": "", "label": None}
        axes.plot(*(np.asarray(side)[bare] for side in points), **hollow)
        for place in np.asarray(places)[bare]:
            (axes.axhline if across else axes.axvline)(place, color=line["color"], lw=0.6, ls=":")
        axes.plot([], [], color=GREY, label=NO_INTERVAL, **HOLLOW)


def _without_interval(*ends: Any) -> np.ndarray:
    value, low, high = (np.isfinite(np.asarray(end, float)) for end in ends)
    return value & ~(low & high)


def categories(axes: Axes, names: Sequence[str]) -> None:
    """Names down the y axis, the first at the top."""
    axes.set_yticks(range(len(names)), [wrap(name, 22) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(False, axis="y")
    axes.grid(True, axis="x")
    ticks(axes, 4, steps=[1, 2, 5, 10])


def ticks(axes: Axes, most: int, **options: Any) -> None:
    """At most so many intervals along x."""
    from matplotlib.ticker import MaxNLocator

    axes.xaxis.set_major_locator(MaxNLocator(most, **options))


def correlations(axes: Axes, r: np.ndarray, names: Sequence[str]) -> AxesImage:
    """A square of correlations between the names."""
    image = axes.imshow(r, cmap="RdBu_r", vmin=-1, vmax=1)
    labels = [wrap(name, 22) for name in names]
    axes.set_xticks(range(len(names)), labels, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), labels)
    axes.grid(False)
    for (row, column), value in np.ndenumerate(r) if len(r) <= MAX_ANNOTATED else ():
        colour, size = "white" if abs(value) > 0.65 else BLACK, 7 if len(r) < 8 else 5.5
        axes.text(
            column,
            row,
            wording.number(value, digits=2),
            ha="center",
            va="center",
            color=colour,
            fontsize=size,
        )
    return image


def rule(axes: Axes, value: float = 0, across: bool = False) -> None:
    (axes.axvline if across else axes.axhline)(value, color=GREY, linewidth=0.6, zorder=1)


def say(axes: Axes, reason: str) -> None:
    """Fill a panel that the data cannot support with the reason."""
    text = wrap(reason, 24 if len(axes.figure.axes) > 1 else 60)
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color=GREY)
    axes.grid(False)
    axes.tick_params(left=False, bottom=False, labelleft=False, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.set_xlabel("")
    axes.set_label("reason")


def is_blank(figure: Figure) -> bool:
    """Whether its panels hold nothing but reasons."""
    return all(axes.get_label() == "reason" for axes in figure.axes)


def message(reason: str) -> Figure:
    """A whole figure that the data cannot support."""
    figure, axes = panels(1, 1, 0.8)
    say(axes[0, 0], reason)
    return figure


def wrap(text: str, width: int) -> str:
    return "\n".join(textwrap.wrap(text, width))


def finish(figure: Figure, basis: str, notes: Sequence[str]) -> None:
    """Add one legend for all panels at the top, and the basis and the notes at the bottom."""
    width, height = figure.get_size_inches()
    _tidy(figure)
    lines = [line for axes in figure.axes for line in axes.lines]
    named = {str(line.get_label()): line for line in lines}
    # Matplotlib's own rule would also hide a model whose name starts with an underscore.
    named = {name: line for name, line in named.items() if not name.startswith("_child")}
    if named:
        labels = [wrap(name, 50) for name in named]
        longest = max(_width(part) for label in labels for part in label.split("\n"))
        fits = sum(0.55 + 0.06 * _width(label) for label in labels) < width
        rows = 1 if fits else math.ceil(len(labels) / max(1, width // (0.55 + 0.06 * longest)))
        columns = math.ceil(len(labels) / rows)
        figure.legend(named.values(), labels, loc="outside upper center", ncols=columns)
        height += 0.17 * rows
    said = textwrap.shorten(" ".join(notes), MAX_NOTES, placeholder=" … (see the report)")
    footer = "\n".join(wrap(text, int(width * 20.5)) for text in (basis, said) if text)
    if footer:
        figure.supxlabel(footer, x=0.01, ha="left", fontsize=6.2, color="#444444")
        height += 0.11 * (1 + footer.count("\n"))
    figure.set_size_inches(width, height)


def _width(text: str) -> int:
    """In Latin letters."""
    return sum(1 + (unicodedata.east_asian_width(sign) in ("W", "F")) for sign in text)


def _tidy(figure: Figure) -> None:
    """Settle what depends on which panels are blank, and on how many bands overlap."""
    from matplotlib.collections import PolyCollection

    drawn = {
        (place.rowspan.start, place.colspan.start): axes
        for axes in figure.axes
        if (place := axes.get_subplotspec()) and axes.spines["left"].get_visible()
    }
    for (row, column), axes in drawn.items():
        if (row, column - 1) not in drawn:
            axes.tick_params(labelleft=True)
        below = drawn.get((row + 1, column))
        if below and below.get_xlabel() == axes.get_xlabel():
            axes.set_xlabel("")
        bands = [band for band in axes.collections if isinstance(band, PolyCollection)]
        for band in bands:
            band.set_alpha(min(0.16, 0.4 / len(bands)))
