"""Plots that set an evaluation's groups side by side, each figure with its interval."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from vfl.reports.evaluation.result import Evaluation, Row
from vfl.reports.report.canvas import BLUE, GREY, Plot, plot
from vfl.reports.report.wording import clipped

_MAX_GROUPS = 12
_CAPTIONS = {
    "approval_rate": "Rows approved.",
    "false_positive_rate": "Good rows declined.",
    "false_negative_rate": "Bad rows approved.",
}


def group_plots(evaluation: Evaluation) -> list[Plot]:
    """Plot the approval and error rates of the largest groups."""
    overall, *groups = evaluation.tables.get("groups") or [{}]
    largest = sorted(groups, key=lambda row: -row["scored_rows"])[:_MAX_GROUPS]
    shown = [row for row in groups if row in largest]
    which = f" The {_MAX_GROUPS} largest groups." if len(shown) < len(groups) else ""
    return [
        plot(
            measure.replace("_", " ").capitalize(),
            f"{caption} The dotted line is all rows.{which}",
            partial(_draw, shown, measure, overall[measure]),
            height=1.2 + 0.2 * len(shown),
        )
        for measure, caption in _CAPTIONS.items()
        if shown and overall.get(measure) is not None
    ]


def _draw(groups: list[Row], measure: str, overall: float, axes: Axes) -> None:
    value, low, high = (
        np.array([row[measure + end] for row in groups], float) for end in ("", "_low", "_high")
    )
    places = np.arange(len(groups))
    axes.axvline(overall, color=GREY, linewidth=0.8, linestyle=":")
    axes.hlines(places, low, high, color=BLUE, alpha=0.3, linewidth=6)
    axes.plot(value, places, "o", color=BLUE, markersize=4)
    axes.set_yticks(places, [clipped(row["group"], 12) for row in groups])
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _, bottom, _, height = axes.get_position().bounds
    axes.set_position((0.27, bottom, 0.7, height))  # room for the names
