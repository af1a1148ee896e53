"""The report's learning curves, drawn from the metrics after each tree, round or step."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from parties.algorithm import Summary
from parties.evaluation.metrics import HIGHER_IS_BETTER
from vfl.reports.report.canvas import BLUE, GREY, ORANGE, Plot, plot
from vfl.reports.report.wording import METRICS

_MAX_PLOTS = 3
_MAX_POINTS = 500
_CURVE_STYLES = {"train_": ("training", GREY), "validation_": ("validation", BLUE), "": ("", BLUE)}
_METRICS_BY_PRIORITY = (
    "custom",
    "auc",
    "concordance",
    "cox_nloglik",
    "deviance",
    "loss",
    "logloss",
    "aucpr",
    "gini",
    "rmse",
    "mae",
    "ks",
    "accuracy",
    "gradient",
)


def learning_curves(summary: Summary, unit: str) -> list[Plot]:
    """Plot the most important metrics in the history. `unit` names a step, such as "tree"."""
    if len(summary.history) < 2:
        return []
    keys = {key for entry in summary.history for key in entry}
    metrics = [
        metric
        for metric in _METRICS_BY_PRIORITY
        if any(prefix + metric in keys for prefix in _CURVE_STYLES)
    ]
    return [
        plot(
            METRICS[metric],
            "Higher is better." if metric in HIGHER_IS_BETTER else "Lower is better.",
            partial(_draw, summary, metric, unit),
            height=2.5,
        )
        for metric in metrics[:_MAX_PLOTS]
    ]


def _draw(summary: Summary, metric: str, unit: str, axes: Axes) -> None:
    for prefix, (label, colour) in _CURVE_STYLES.items():
        key = prefix + metric
        steps = enumerate(summary.history, 1)
        points = np.array([(step, entry[key]) for step, entry in steps if key in entry])
        if len(points):
            shown = np.linspace(0, len(points) - 1, min(len(points), _MAX_POINTS)).round()
            marker = "." if len(points) <= 25 else ""
            axes.plot(*points[shown.astype(int)].T, color=colour, label=label, marker=marker)
    if isinstance(best := summary.facts.get("best round"), int):
        axes.axvline(best, color=ORANGE, linewidth=1, linestyle="--", label="model kept")
    if metric != "gradient":
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)
    elif axes.dataLim.ymax > 0:
        axes.set_yscale("log")
        # The usual labels of a log axis are mathtext.
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.set_xlabel(unit.capitalize())
