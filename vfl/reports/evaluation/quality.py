"""A model's quality on labelled rows, overall and by period, and against a challenger model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from parties.core.labels import Target
from parties.inference.scorer import Observed
from vfl.reports.evaluation.result import Evaluation, Row, defined
from vfl.reports.evaluation.segments import Segments
from vfl.reports.report.comparison import compare, intervals
from vfl.reports.report.held_out import HeldOut

_BANDS = 10
_SEED = 0  # of the bootstrap, so that the same rows give the same intervals


@dataclass(frozen=True)
class Backtest:
    """The encoded labels and final outputs of all rows. NaN marks a missing label or score."""

    target: Target
    y: np.ndarray
    weights: np.ndarray
    outputs: np.ndarray
    challenger: np.ndarray | None = None
    offsets: np.ndarray | None = None

    def scored(self, rows: np.ndarray) -> np.ndarray:
        """Return those of the positions `rows` that have a score and a weight above 0."""
        return rows[~np.isnan(self.outputs[rows, 0]) & (self.weights[rows] > 0)]

    def labelled(self, rows: np.ndarray | slice = slice(None), paired: bool = False) -> HeldOut:
        """Return those of `rows` that have a label and a score, from both models if `paired`."""
        y = self.y[rows]
        weights = self.weights[rows]
        outputs = self.outputs[rows]
        kept = ~np.isnan(y + outputs[:, 0]) & (weights > 0)
        challenger = None
        if paired and self.challenger is not None:
            kept &= ~np.isnan(self.challenger[rows, 0])
            challenger = self.challenger[rows][kept]
        names = "other model", "this model"
        offsets = None if self.offsets is None else self.offsets[rows][kept]
        return HeldOut(
            self.target, y[kept], weights[kept], outputs[kept], challenger, names, offsets
        )


def final_outputs(observed: Observed, target: Target) -> np.ndarray:
    """Return the outputs that users get: calibrated, and NaN for rows without a score."""
    outputs = target.outputs(target.calibrated(observed.margins))
    return np.where(observed.scored[:, None], outputs, np.nan)


def add_overview(
    evaluation: Evaluation, observed: Observed, backtest: Backtest, periods: Segments
) -> None:
    """Add the main figures: as facts for all rows, and as a table with a row for each period."""
    matched = observed.matched

    def figures(rows: np.ndarray) -> Row:
        row: Row = {"rows": len(rows), "match_rate": float(matched[rows].mean())}
        if len(observed.found) > 1:
            row |= {
                f"{name} match rate": float(held[rows].mean())
                for name, held in observed.found.items()
            }
        scored = rows[observed.scored[rows]]
        labelled = backtest.labelled(rows)
        if len(scored) and backtest.target.width == 1:
            row["mean_score"] = float(backtest.outputs[scored].mean())
        if len(labelled.y):
            row["labelled_rows"] = len(labelled.y)
            if labelled.target.objective == "cox":
                row["event_rate"] = float(np.average(labelled.y > 0, weights=labelled.weights))
            elif labelled.target.width == 1:
                name = "label_rate" if labelled.target.classes else "label_mean"
                row[name] = float(np.average(labelled.y, weights=labelled.weights))
        return row | labelled.metrics(labelled.outputs)

    overall = figures(np.arange(len(matched)))
    for key, value in overall.items():
        # A key with a space holds a party's name, whose underscores must stay.
        evaluation.facts[key if " " in key else key.replace("_", " ")] = value
    evaluation.tables["periods"] = [
        {"period": name, **figures(rows)} for name, rows in periods.items()
    ]


def add_models(
    evaluation: Evaluation, observed: Observed, backtest: Backtest, periods: Segments
) -> None:
    """If a local model scored the unmatched rows, add each model's figures on its own rows."""
    scored_by = {"federated": observed.matched, "local": observed.scored & ~observed.matched}
    if not scored_by["local"].any():
        return
    table = evaluation.tables.setdefault("models", [])
    for period, rows in [(None, np.arange(len(backtest.y))), *periods.items()]:
        for model, is_scored_by_model in scored_by.items():
            labelled = backtest.labelled(rows[is_scored_by_model[rows]])
            if not len(labelled.y):
                continue
            metrics = labelled.metrics(labelled.outputs)
            row = {"period": period, "model": model, "labelled_rows": len(labelled.y)}
            table.append(row | metrics)
            if period is None:
                evaluation.facts[f"{model} labelled rows"] = len(labelled.y)
                evaluation.facts |= {f"{model} {name}": value for name, value in metrics.items()}


def add_quality(evaluation: Evaluation, backtest: Backtest, periods: Segments) -> None:
    """Add the tables of metrics, comparison and gains. A period of None stands for all rows."""
    all_labelled = backtest.labelled()
    if not len(all_labelled.y):
        return
    # Every period has the same bands, so that a band's rate can be followed through time.
    scores = all_labelled.rates(all_labelled.outputs)[:, 0]
    edges = np.quantile(scores, np.arange(1, _BANDS) / _BANDS, method="lower")
    for period, rows in [(None, np.arange(len(backtest.y))), *periods.items()]:
        labelled = backtest.labelled(rows)
        if not len(labelled.y):
            continue
        tables = {
            "metrics": _metrics(labelled),
            "comparison": _comparison(backtest.labelled(rows, paired=True)),
        }
        if labelled.target.width == 1:
            tables["gains"] = _gains(
                labelled.per_exposure(), np.unique(edges[edges < scores.max()])
            )
        for name, table in tables.items():
            evaluation.tables.setdefault(name, []).extend(
                {"period": period, **row} for row in table
            )
    if first := next(iter(evaluation.tables["comparison"]), None):
        evaluation.facts[f"{first['metric']} of the other model"] = first["other"]
        evaluation.facts[f"{first['metric']} change"] = first["change"]
        evaluation.facts["against the other model"] = first["verdict"]


def _metrics(rows: HeldOut) -> Iterator[Row]:
    values = rows.metrics(rows.outputs)
    for name, interval in intervals(rows, _SEED).items():
        if name in values:
            low, high = interval or (None, None)
            yield {"metric": name, "value": values[name], "low": low, "high": high}


def _comparison(rows: HeldOut) -> Iterator[Row]:
    if not len(rows.y):
        return
    for lift in compare(rows, _SEED):
        low, high = lift.interval or (None, None)
        yield {
            "metric": lift.metric,
            "rows": len(rows.y),
            "value": lift.value,
            "other": lift.baseline,
            "change": lift.change,
            "low": low,
            "high": high,
            "verdict": lift.verdict,
        }


def _gains(rows: HeldOut, edges: np.ndarray) -> Iterator[Row]:
    """Yield the score bands, highest first. Approving a band approves all those below it too."""
    scores = rows.outputs[:, 0]
    weights = rows.weights
    band = len(edges) - np.searchsorted(edges, scores)
    sizes = np.bincount(band, weights, len(edges) + 1)
    events = np.bincount(band, weights * rows.y, len(edges) + 1)
    if rows.target.objective == "cox":  # the rate is that of events in the time at risk
        sizes = np.bincount(band, weights * np.abs(rows.y), len(edges) + 1)
        events = np.bincount(band, weights * (rows.y > 0), len(edges) + 1)
    for number in np.unique(band).tolist():
        inside = band == number
        rate = events[number] / (sizes[number] or np.nan)
        row = {"band": number + 1, "rows": int(inside.sum()), "rate": defined(rate)}
        row |= {"lowest": float(scores[inside].min()), "highest": float(scores[inside].max())}
        row["mean_score"] = float(np.average(scores[inside], weights=weights[inside]))
        if rows.target.classes:
            total = events.sum() or np.nan
            row["lift"] = defined(rate * sizes.sum() / total)
            row["captured"] = defined(events[: number + 1].sum() / total)
            row["approval_rate"] = float(sizes[number:].sum() / sizes.sum())
            row["approved_bad_rate"] = float(events[number:].sum() / sizes[number:].sum())
        yield row
