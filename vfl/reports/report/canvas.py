"""Matplotlib figures as inline SVG. Text stays text, so the browser can draw any alphabet."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

BLUE = "#1f5fbf"
ORANGE = "#d9730d"
GREY = "#8a94a3"
INK = "#1c2430"
COLOURS = (BLUE, ORANGE, "#0f8b7d", "#8e4ec6", "#c2385a", "#6b8e23", "#8a6a3b", "#3a9bd1")
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":"}

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "vfl",  # the same run gives the same page
    "text.parse_math": False,
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": "#c5ccd6",
    "axes.labelcolor": "#566173",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-3, 5),
    "grid.color": "#e9ecf1",
    "xtick.color": "#566173",
    "ytick.color": "#566173",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "ytick.minor.size": 0,
    "lines.linewidth": 1.8,
    "legend.frameon": False,
    "legend.handlelength": 1.4,
    "legend.columnspacing": 1.0,
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


@dataclass(frozen=True)
class Plot:
    """A rendered figure with its title and caption, ready for a template."""

    title: str
    caption: str
    svg: Markup


def plot(title: str, caption: str, draw: Callable[[Axes], object], height: float = 3.0) -> Plot:
    """Call `draw` on fresh axes in the report's style, and render them. `height` is in inches."""
    text = io.StringIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((3.7, height))
        axes = figure.add_axes((0.17, 0.42 / height, 0.8, 1 - 0.64 / height))
        axes.locator_params(nbins=5)
        draw(axes)
        figure.savefig(text, format="svg", metadata=_NO_METADATA, transparent=True)
    svg = text.getvalue()
    # Matplotlib has escaped every label. Its XML prologue has no place in HTML.
    return Plot(title, caption, Markup(svg[svg.index("<svg") :]))


def in_percent(axes: Axes, x: str, y: str) -> None:
    """Name both axes, and mark them in per cent."""
    axes.set(xlabel=x, ylabel=y)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
