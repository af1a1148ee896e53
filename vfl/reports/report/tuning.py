"""The report's plots of a search: the trials' scores in order, and against each parameter."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from parties.evaluation.metrics import HIGHER_IS_BETTER
from vfl.reports.report.canvas import BLUE, GREY, ORANGE, Plot, plot
from vfl.reports.report.wording import METRICS
from vfl.store.manifest import Manifest
from vfl.store.summary import RunSummary

_MAX_PARAMETERS = 5
Row = dict[str, Any]


@dataclass(frozen=True)
class Trials:
    """A search's leaderboard, with the parameters that it varied and its plots."""

    rows: list[Row]  # best first
    varied: list[str]
    metric: str
    plots: list[Plot]


def trials(summary: RunSummary, manifest: Manifest) -> Trials | None:
    """Return the trials of the search that chose this model, or None if this party has none."""
    if not (manifest.search and (rows := summary.tables.get("leaderboard"))):
        return None
    search = manifest.search
    metric = str(summary.facts["ranked by"])
    varied = [*search["grid"], *search["ranges"]]
    score = f"validation_{metric}"
    scored = [row for row in rows if row[score] is not None]
    caption = "The winner's score is optimistic."
    if metric in METRICS:  # the direction of a user's function is not stored
        caption = f"{'Higher' if metric in HIGHER_IS_BETTER else 'Lower'} is better. {caption}"
    title = f"{METRICS.get(metric, metric)} of each trial"
    plots = [plot(title, caption, partial(_plot_by_trial, scored, score))]
    for name in varied[:_MAX_PARAMETERS]:
        draw = partial(_plot_by_parameter, scored, score, name, search["ranges"].get(name))
        plots.append(plot(f"By {name}", "Each dot is a trial. Orange marks the winner.", draw))
    return Trials(rows, varied, metric, plots if scored else [])


def _plot_by_trial(rows: list[Row], score: str, axes: Axes) -> None:
    folds = [
        (row["trial"], row[column]) for row in rows for column in row if column.startswith("fold_")
    ]
    if folds:
        axes.plot(*zip(*folds, strict=True), "_", color=GREY, markersize=5, label="folds")
    _dots([row["trial"] for row in rows], [row[score] for row in rows], axes)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.set_xlabel("Trial")


def _plot_by_parameter(
    rows: list[Row], score: str, name: str, bounds: list[Any] | None, axes: Axes
) -> None:
    """Plot scores against a parameter. `bounds` is its range, or None for a grid's even steps."""
    values = [row[name] for row in rows]
    if bounds is None:
        distinct = sorted(set(values), key=lambda value: (value is not None, value))
        values = [distinct.index(value) for value in values]
        ticks = range(0, len(distinct), len(distinct) // 8 + 1)
        axes.set_xticks(ticks, [str(distinct[tick]).lower() for tick in ticks])
        axes.set_xlim(-0.5, len(distinct) - 0.5)
    elif "log" in bounds:
        axes.set_xscale("log")
        digits = 1 if bounds[1] >= 10 * bounds[0] else 2
        axes.set_xticks(
            [float(f"{tick:.{digits}g}") for tick in np.geomspace(bounds[0], bounds[1], 4)]
        )
        # The usual labels of a log axis are mathtext.
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=isinstance(bounds[0], int)))
    _dots(values, [row[score] for row in rows], axes)
    axes.set_xlabel(name)


def _dots(places: list[float], scores: list[float], axes: Axes) -> None:
    axes.plot(places[1:], scores[1:], "o", color=BLUE, markersize=4.5, alpha=0.8, label="trials")
    axes.plot(places[:1], scores[:1], "D", color=ORANGE, markersize=6, label="winner")
