"""Plots of a model's quality on held-out rows. Every mark stands for a group of rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from parties.core.labels import LOG_LINKED
from vfl.reports.report import ranking
from vfl.reports.report.canvas import BLUE, GUIDE, Plot, in_percent, plot
from vfl.reports.report.held_out import HeldOut
from vfl.reports.report.wording import clipped

_GROUPS = 10
_MAX_CLASSES = 12


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix, with the number of rows of each class.

    `fractions[i][j]` is the fraction of the rows of class i for which the model chose class j.
    """

    classes: list[str]
    rows: list[int]
    fractions: list[list[float]]


def quality_plots(rows: HeldOut) -> list[Plot]:
    """Return the plots that suit the model's objective."""
    objective = rows.target.objective
    by_tenth = "By tenth of the rows. Ideal: on the diagonal."
    means = (
        "Predicted and actual",
        "Means by tenth. Ideal: on the diagonal.",
        _predicted_and_actual,
    )
    if objective == "cox":
        plots = ranking.survival_plots()
    elif objective in LOG_LINKED:
        plots = [*ranking.amount_plots(rows), means]
    elif objective == "multiclass":
        plots = [("Calibration", by_tenth, _confidence), *ranking.class_plots(rows)]
    elif objective == "binary":
        plots = [*ranking.class_plots(rows), ("Calibration", by_tenth, _calibration)]
    else:
        plots = [
            means,
            ("Residuals by prediction", "Ideal: a narrow band around zero.", _residual_bands),
            ("Sizes of residuals", "The outer bins hold all beyond them.", _residual_sizes),
        ]
    return [plot(title, caption, partial(draw, rows)) for title, caption, draw in plots]


def confusion(rows: HeldOut) -> Confusion:
    """Compute the confusion matrix. With more than a dozen classes, the rarest are merged."""
    classes = rows.target.classes
    truth = rows.y.astype(np.intp)
    shown = np.arange(len(classes))
    if len(classes) > _MAX_CLASSES:
        sizes = np.bincount(truth, minlength=len(classes))
        shown = np.sort(np.argsort(-sizes, kind="stable")[: _MAX_CLASSES - 1])
    names = [classes[i] for i in shown]
    if rest := len(classes) - len(shown):
        names.append(f"({rest} others)")
    position = np.full(len(classes), len(shown))
    size = len(names)
    position[shown] = np.arange(len(shown))
    cells = position[truth] * size + position[rows.outputs.argmax(axis=1)]
    matrix = np.bincount(cells, rows.weights, size * size).reshape(size, size)
    totals = matrix.sum(axis=1, keepdims=True)
    fractions = matrix / np.where(totals > 0, totals, 1)
    return Confusion(
        names, np.bincount(position[truth], minlength=size).tolist(), fractions.tolist()
    )


def _calibration(rows: HeldOut, axes: Axes) -> None:
    for name, outputs, colour in ranking.models(rows):
        _group_means(axes, outputs[:, 0], rows.y, rows.weights, name, colour)
    _diagonal(axes)
    in_percent(axes, "Predicted probability", f"Rate of “{clipped(rows.target.classes[1], 12)}”")


def _confidence(rows: HeldOut, axes: Axes) -> None:
    for name, outputs, colour in ranking.models(rows):
        right = outputs.argmax(axis=1) == rows.y
        _group_means(axes, outputs.max(axis=1), right, rows.weights, name, colour)
    _diagonal(axes)
    in_percent(axes, "Probability of the chosen class", "Rate of right choices")


def _predicted_and_actual(rows: HeldOut, axes: Axes) -> None:
    for name, outputs, colour in ranking.models(rows):
        _group_means(axes, outputs[:, 0], rows.y, rows.weights, name, colour)
    _diagonal(axes)
    axes.set(xlabel="Predicted", ylabel=f"Actual {clipped(rows.target.label, 16)}")


def _residual_bands(rows: HeldOut, axes: Axes) -> None:
    predicted = rows.outputs[:, 0]
    weights = rows.weights
    groups = _groups(predicted)
    residuals = rows.y - predicted
    middles = [np.average(predicted[group], weights=weights[group]) for group in groups]
    bands = [_quantiles(residuals[group], weights[group], [0.1, 0.5, 0.9]) for group in groups]
    low, median, high = np.transpose(bands)
    axes.axhline(0, **GUIDE)
    axes.vlines(middles, low, high, color=BLUE, alpha=0.3, linewidth=6, label="middle 80%")
    axes.plot(middles, median, color=BLUE, marker="o", markersize=4, label="median")
    axes.set(xlabel="Predicted", ylabel="Actual less predicted")
    axes.margins(y=0.2)
    axes.legend(loc="upper left", ncols=2)


def _residual_sizes(rows: HeldOut, axes: Axes) -> None:
    residuals = [rows.y - outputs[:, 0] for _, outputs, _ in ranking.models(rows)]
    reach = max(_quantiles(np.abs(values), rows.weights, [0.99])[0] for values in residuals) or 1.0
    for (name, _, colour), values in zip(ranking.models(rows), residuals, strict=True):
        bounds = (-reach, reach)
        sizes, edges = np.histogram(values.clip(*bounds), 31, bounds, weights=rows.weights)
        axes.stairs(sizes / sizes.sum(), edges, color=colour, linewidth=1.8, label=name)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.set(xlabel="Actual less predicted", ylabel="Share of the rows")
    axes.legend(loc="upper right", reverse=True)


def _group_means(
    axes: Axes, x: np.ndarray, y: np.ndarray, weights: np.ndarray, name: str, colour: str
) -> None:
    points = [
        (np.average(x[group], weights=weights[group]), np.average(y[group], weights=weights[group]))
        for group in _groups(x)
    ]
    axes.plot(*np.transpose(points), color=colour, marker="o", markersize=4, label=name)


def _groups(values: np.ndarray) -> list[np.ndarray]:
    """Divide the rows into deciles, or fewer groups if the rows are few. Ties stay together."""
    count = min(_GROUPS, max(len(values) // 10, 1))
    group = np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)
    return [np.flatnonzero(group == number) for number in np.unique(group)]


def _quantiles(values: np.ndarray, weights: np.ndarray, levels: list[float]) -> np.ndarray:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def _diagonal(axes: Axes) -> None:
    ends = [axes.dataLim.get_points().min(), axes.dataLim.get_points().max()]
    axes.plot(ends, ends, **GUIDE)
    axes.legend(loc="lower right", reverse=True)
