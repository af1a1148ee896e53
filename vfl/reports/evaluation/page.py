"""The HTML page of an evaluation."""

import math
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from vfl.reports.evaluation.drift import subject
from vfl.reports.evaluation.group_plots import group_plots
from vfl.reports.evaluation.layout import printed_tables
from vfl.reports.evaluation.quality import Backtest
from vfl.reports.evaluation.result import Evaluation, Row
from vfl.reports.report.canvas import BLUE, GREY, ORANGE, Plot, plot
from vfl.reports.report.page import render_page
from vfl.reports.report.quality import confusion, quality_plots
from vfl.reports.report.wording import METRICS, clipped
from vfl.store.manifest import Manifest

_MAX_COLUMNS = 60
_MAX_TICKS = 4


def render_evaluation(
    evaluation: Evaluation, manifest: Manifest, backtest: Backtest | None
) -> bytes:
    contents = {"evaluation": evaluation, "run": manifest, "subject": subject}
    contents["printed_tables"] = printed_tables(evaluation)
    contents["group_plots"] = group_plots(evaluation)
    return render_page(
        "evaluation.html",
        contents | _drift_contents(evaluation) | _quality_contents(evaluation, backtest),
    )


def _drift_contents(evaluation: Evaluation) -> dict[str, Any]:
    cells: dict[str, dict[str, Row]] = {}
    for row in evaluation.tables["drift_by_period"]:
        cells.setdefault(subject(row), {})[row["period"]] = row

    def sort_key(row: Row) -> tuple[bool, bool, float]:
        """Put the score and answers first, then columns that moved, by falling index."""
        parts = [row, *cells.get(subject(row), {}).values()]
        is_column = row["kind"] == "column"
        is_stable = all(part["status"] != "moved" for part in parts)
        return is_column, is_column and is_stable, -row["psi"] if is_column else 0

    rows = sorted(evaluation.tables["drift"], key=sort_key)
    plots = []
    if bins := evaluation.tables.get("score_bins"):
        caption = "By tenth of the rows of training. A common score has its own bar."
        plots.append(plot("Scores, then and now", caption, partial(_plot_score_bins, bins)))
    if periods := evaluation.tables.get("periods"):
        means = {"mean_score": BLUE, "label_rate": ORANGE, "label_mean": ORANGE}
        if any("mean_score" in row for row in periods):
            caption = "Where the model is calibrated, labels follow the score."
            if "event rate" in evaluation.facts:
                caption = "The score is a hazard ratio."
            plots.append(
                plot("Mean score by period", caption, partial(_plot_period_means, periods, means))
            )
        if any(row["match_rate"] < 1 for row in periods):
            draw = partial(_plot_period_means, periods, {"match_rate": BLUE})
            plots.append(plot("Match rate by period", "The rows that every partner holds.", draw))
    return {
        "drift": rows[:_MAX_COLUMNS],
        "drift_left_out": max(len(rows) - _MAX_COLUMNS, 0),
        "drift_cells": cells,
        "periods": list(
            dict.fromkeys(period for by_period in cells.values() for period in by_period)
        ),
        "drift_plots": plots,
    }


def _quality_contents(evaluation: Evaluation, backtest: Backtest | None) -> dict[str, Any]:
    target = backtest.target if backtest else None
    if backtest is None or "metrics" not in evaluation.tables:
        return {"target": target, "plots": []}
    rows = backtest.labelled(paired=bool(evaluation.tables["comparison"]))
    plots: list[Plot] = quality_plots(rows)
    if rows.target.objective == "binary":
        caption = "Lowest scores are approved first."
        if evaluation.tables["periods"]:
            caption += " Grey lines are periods."
        plots.append(
            plot("Bad rate by approval rate", caption, partial(_plot_approvals, evaluation))
        )
    metric = next((row["metric"] for row in evaluation.tables["metrics"]), "")
    metric_by_period = [
        row for row in evaluation.tables["metrics"] if row["metric"] == metric and row["period"]
    ]
    if metric_by_period:
        title = f"{METRICS[metric]} by period"
        plots.append(
            plot(title, "With 95% intervals.", partial(_plot_metric_by_period, metric_by_period))
        )
    matrix = confusion(rows) if rows.target.objective == "multiclass" else None
    return {
        "target": target,
        "plots": plots,
        "confusion": matrix,
        "by_exposure": rows.exposures is not None,
    }


def _plot_score_bins(bins: list[Row], axes: Axes) -> None:
    places = np.arange(1, len(bins) + 1)
    bars = ("rows_at_training", "training", GREY, -0.2), ("rows", "now", BLUE, 0.2)
    for key, name, colour, offset in bars:
        counts = np.array([row[key] for row in bins])
        axes.bar(places + offset, counts / counts.sum(), 0.4, color=colour, label=name)
    axes.set(xticks=places, xlabel="Lowest to highest score", ylabel="Part of the rows")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.margins(y=0.2)
    axes.legend(loc="upper left", ncols=2)


def _plot_period_means(periods: list[Row], colours: dict[str, str], axes: Axes) -> None:
    for key, colour in colours.items():
        if any(key in row for row in periods):
            values = [row.get(key, np.nan) for row in periods]
            name = key.replace("_", " ")
            axes.plot(values, color=colour, marker="o", markersize=4, label=name)
    _label_periods(periods, axes)
    axes.margins(y=0.25)
    axes.legend(loc="upper left", ncols=2)


def _plot_metric_by_period(rows: list[Row], axes: Axes) -> None:
    value = np.array([row["value"] for row in rows], float)
    low = np.array([row["low"] for row in rows], float)
    high = np.array([row["high"] for row in rows], float)
    axes.vlines(range(len(rows)), low, high, color=BLUE, alpha=0.3, linewidth=6)
    axes.plot(value, color=BLUE, marker="o", markersize=4)
    _label_periods(rows, axes)


def _plot_approvals(evaluation: Evaluation, axes: Axes) -> None:
    curves: dict[str | None, list[tuple[float, float]]] = {}
    for row in evaluation.tables["gains"]:
        curves.setdefault(row["period"], []).append(
            (row["approval_rate"], row["approved_bad_rate"])
        )
    overall = curves.pop(None)
    for curve in curves.values():
        axes.plot(*np.transpose(curve), color=GREY, linewidth=0.7)
    axes.plot(*np.transpose(overall), color=BLUE, marker="o", markersize=4)
    axes.set(xlabel="Rows approved", ylabel="Bad rate among them")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _label_periods(rows: list[Row], axes: Axes) -> None:
    places = range(0, len(rows), math.ceil(len(rows) / _MAX_TICKS))
    axes.set_xticks(places, [clipped(rows[place]["period"], 10) for place in places])
