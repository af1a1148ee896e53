"""Plots of how well a model ranks held-out rows: by class, by amount, or by time to an event."""

from collections.abc import Callable, Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from parties.evaluation.metrics import (
    auc,
    aucpr,
    gini,
    lorenz_curve,
    precision_recall_curve,
    roc_curve,
)
from vfl.reports.report.canvas import BLUE, COLOURS, GREY, GUIDE, INK, ORANGE, in_percent
from vfl.reports.report.held_out import HeldOut
from vfl.reports.report.wording import clipped

PlotPlan = tuple[str, str, Callable[[HeldOut, Axes], None]]  # a title, a caption, and what draws it

_CURVE_POINTS = 400
_MAX_CLASSES = 5
_BANDS = 10
_RISK_BANDS = 4
_TAKEN = "Rows taken, highest score first"


def class_plots(rows: HeldOut) -> list[PlotPlan]:
    """Return the plots for a model of classes, which need rows of two classes or more."""
    if rows.y.min() == rows.y.max():
        return []
    if rows.target.objective == "multiclass":
        caption = "Each of the commonest classes against the rest."
        return [("Precision and recall", caption, _precision_recall), ("Gains", caption, _gains)]
    return [
        ("ROC curve", "The nearer the top left, the better the ranking.", _roc),
        ("Precision and recall", "The nearer the top right, the better.", _precision_recall),
        ("KS", "The wider the gap, the better the separation.", _ks),
        ("Gains", "The steeper the start, the better.", _gains),
        ("Lift", "The rate in the rows taken, over that in all rows.", _lift),
    ]


def amount_plots(rows: HeldOut) -> list[PlotPlan]:
    """Return the plots for a Poisson, gamma or Tweedie model."""
    lift = (
        "Lift chart",
        f"By tenth of the {_measure(rows)}. Ideal: steep, and alike.",
        _lift_chart,
    )
    if not rows.y.any():
        return [lift]
    return [("Lorenz curve", "The further below the diagonal, the better.", _lorenz), lift]


def survival_plots() -> list[PlotPlan]:
    """Return the plots for a Cox model."""
    return [("Survival", "Kaplan-Meier, by quarter of the hazard ratio.", _survival)]


def models(rows: HeldOut) -> list[tuple[str, np.ndarray, str]]:
    """Return the name, outputs and colour of the baseline, if there is one, and of the model."""
    baseline = [] if rows.baseline is None else [(rows.names[0], rows.baseline, GREY)]
    return [*baseline, (rows.names[1], rows.outputs, BLUE)]


def _roc(rows: HeldOut, axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], **GUIDE)
    for name, outputs, colour in models(rows):
        false_rate, true_rate = roc_curve(rows.y, outputs, rows.weights)
        shown = _sample_curve(false_rate + true_rate)
        area = auc(rows.y, outputs, rows.weights)
        axes.plot(
            false_rate[shown], true_rate[shown], color=colour, label=f"{name}, AUC {area:.3f}"
        )
    in_percent(axes, "False positive rate", "True positive rate")
    axes.legend(loc="lower right", reverse=True)


def _ks(rows: HeldOut, axes: Axes) -> None:
    false_rate, true_rate = roc_curve(rows.y, rows.outputs, rows.weights)
    rate = np.average(rows.y, weights=rows.weights)
    taken = rate * true_rate + (1 - rate) * false_rate
    widest = np.abs(true_rate - false_rate).argmax()
    shown = np.union1d(_sample_curve(false_rate + true_rate), [widest])
    for curve, name, colour in zip(
        (false_rate, true_rate), rows.target.classes, (BLUE, ORANGE), strict=True
    ):
        # The quotes also keep a name with a leading underscore in the legend.
        axes.plot(taken[shown], curve[shown], color=colour, label=f"“{clipped(name, 12)}”")
    ends = [false_rate[widest], true_rate[widest]]
    label = f"KS {abs(ends[1] - ends[0]):.3f}"
    axes.plot([taken[widest]] * 2, ends, color=INK, linewidth=1.2, linestyle="--", label=label)
    in_percent(axes, "Rows taken, highest score first", "Share of the class taken")
    axes.legend(loc="lower right", reverse=True)


def _events(rows: HeldOut) -> Iterator[tuple[str, np.ndarray, np.ndarray, str]]:
    """Yield a name, 0/1 labels, scores and a colour: for each model, or with many, each class."""
    if rows.target.objective == "binary":
        for name, outputs, colour in models(rows):
            yield name, rows.y, outputs[:, 0], colour
        return
    sizes = np.bincount(rows.y.astype(np.intp))
    commonest = np.argsort(-sizes, kind="stable")[: min(_MAX_CLASSES, np.count_nonzero(sizes))]
    for position, colour in zip(commonest, COLOURS, strict=False):
        name = f"“{clipped(rows.target.classes[position], 12)}”"
        yield name, (rows.y == position).astype(np.float64), rows.outputs[:, position], colour


def _precision_recall(rows: HeldOut, axes: Axes) -> None:
    if rows.target.objective == "binary":
        axes.axhline(np.average(rows.y, weights=rows.weights), **GUIDE)
    for name, y, scores, colour in _events(rows):
        precision, recall = precision_recall_curve(y, scores, rows.weights)
        shown = _sample_curve(recall)
        label = f"{name}, AUC-PR {aucpr(y, scores, rows.weights):.3f}"
        # In steps, as the area is taken: a straight line between two points would flatter.
        recall = np.append(0, recall[shown])
        precision = np.append(precision[0], precision[shown])
        axes.step(recall, precision, where="pre", color=colour, label=label)
    axes.set_ylim(-0.05, 1.05)
    in_percent(axes, "Recall", "Precision")
    axes.legend(loc="best", reverse=True)


def _gains(rows: HeldOut, axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], **GUIDE)
    for name, y, scores, colour in _events(rows):
        taken, caught = lorenz_curve(y, -scores, rows.weights)
        shown = _sample_curve(taken + caught)
        axes.plot(taken[shown], caught[shown], color=colour, label=name)
    in_percent(axes, _TAKEN, "Share of the class caught")
    axes.legend(loc="lower right", reverse=True)


def _lift(rows: HeldOut, axes: Axes) -> None:
    axes.axhline(1, **GUIDE)
    shares = np.arange(1, _BANDS + 1) / _BANDS
    for name, y, scores, colour in _events(rows):
        caught = np.interp(shares, *lorenz_curve(y, -scores, rows.weights))
        axes.plot(shares, caught / shares, color=colour, marker="o", markersize=4, label=name)
    axes.set(xlabel=_TAKEN, ylabel="Lift")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper right", reverse=True)


def _lorenz(rows: HeldOut, axes: Axes) -> None:
    rates = rows.per_exposure()
    axes.plot([0, 1], [0, 1], **GUIDE)
    for name, outputs, colour in models(rates):
        taken, amount = lorenz_curve(rates.y, outputs, rates.weights)
        shown = _sample_curve(taken + amount)
        coefficient = gini(rates.y, outputs, rates.weights)
        label = name if np.isnan(coefficient) else f"{name}, Gini {coefficient:.3f}"
        axes.plot(taken[shown], amount[shown], color=colour, label=label)
    ordered = f"{_measure(rows).capitalize()}, lowest prediction first"
    in_percent(axes, ordered, f"Share of {clipped(rows.target.label, 16)}")
    axes.legend(loc="upper left", reverse=True)


def _lift_chart(rows: HeldOut, axes: Axes) -> None:
    rates = rows.per_exposure()
    predicted = rates.outputs[:, 0]
    bands = _bands(predicted, rates.weights, _BANDS)
    numbers = np.arange(1, len(bands) + 1)
    for name, values, colour in (("predicted", predicted, BLUE), ("actual", rates.y, ORANGE)):
        means = [np.average(values[band], weights=rates.weights[band]) for band in bands]
        axes.plot(numbers, means, color=colour, marker="o", markersize=4, label=name)
    label = clipped(rows.target.label, 16)
    mean = f"Mean {label}" if rows.exposures is None else f"{label} per exposure"
    axes.set(xticks=numbers, xlabel="Lowest to highest prediction", ylabel=mean)
    axes.legend(loc="upper left")


def _survival(rows: HeldOut, axes: Axes) -> None:
    hazards = rows.outputs[:, 0]
    for band, colour in zip(_bands(hazards, rows.weights, _RISK_BANDS), COLOURS, strict=False):
        times, surviving = kaplan_meier(rows.y[band], rows.weights[band])
        shown = np.union1d(_sample_curve(-surviving), [len(times) - 1])
        label = f"{hazards[band].min():.3g} to {hazards[band].max():.3g}"
        axes.step(times[shown], surviving[shown], where="post", color=colour, label=label)
    axes.set(xlabel=clipped(rows.target.label, 30), ylabel="Rows without the event")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="best")


def kaplan_meier(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return 0 and the distinct times, with the share that has had no event by each."""
    times, time = np.unique(np.abs(y), return_inverse=True)
    at_risk = np.bincount(time, weights)[::-1].cumsum()[::-1]
    events = np.bincount(time, weights * (y > 0))
    return np.append(0, times), np.append(1, np.cumprod(1 - events / at_risk))


def _measure(rows: HeldOut) -> str:
    return "rows" if rows.exposures is None else "exposure"


def _bands(scores: np.ndarray, weights: np.ndarray, count: int) -> list[np.ndarray]:
    """Divide the rows by score into up to `count` bands of equal weight. Ties stay together."""
    levels = np.arange(1, count) / count
    edges = np.quantile(scores, levels, weights=weights, method="inverted_cdf")
    band = np.searchsorted(edges, scores)
    return [np.flatnonzero(band == number) for number in np.unique(band)]


def _sample_curve(rising: np.ndarray) -> np.ndarray:
    """Choose the points of a curve to draw: both sides of even steps, so a jump keeps its ends."""
    after = np.searchsorted(rising, np.linspace(rising[0], rising[-1], _CURVE_POINTS))
    return np.union1d(after, np.maximum(after - 1, 0))
