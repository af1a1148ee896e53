"""Each group's approval rate, error rates and calibration, and the disparities between groups.

A row is bad if its label is the positive class, and the model flags it by declining it. So a false
positive is a good row that is declined, and a false negative is a bad row that is approved.
"""

import numpy as np

from parties.core.labels import Target
from vfl.reports.evaluation.estimates import Estimate, Rate, disparity, mean, ratio
from vfl.reports.evaluation.quality import Backtest
from vfl.reports.evaluation.result import Evaluation, Row
from vfl.reports.evaluation.segments import Segments
from vfl.reports.report.comparison import MIN_ROWS
from vfl.reports.report.held_out import HeldOut

_COMPARED = ("approval_rate", "false_positive_rate", "false_negative_rate")


def add_groups(
    evaluation: Evaluation, backtest: Backtest, groups: Segments, approved: np.ndarray | None
) -> None:
    """Add the tables of groups and disparities. A group of None stands for all rows.

    `approved` is a mask of all rows, or None without a cutoff.
    """
    has_labels = bool(len(backtest.labelled().y))
    table: dict[str | None, Row] = {}
    rates: dict[str | None, dict[str, Rate]] = {}
    for name, rows in [(None, np.arange(len(backtest.y))), *groups.items()]:
        scored = backtest.scored(rows)
        labelled = backtest.labelled(rows)
        row: Row = {"group": name, "rows": len(rows), "scored_rows": len(scored)}
        row["labelled_rows"] = len(labelled.y)
        if approved is not None:
            rates[name] = _decision_rates(backtest, scored, approved, has_labels)
            for measure, rate in rates[name].items():
                row |= rate.estimate().cells(measure)
        if has_labels:
            row |= _calibration(labelled)
        elif backtest.target.width == 1:
            scores = backtest.outputs[scored, 0]
            row |= _mean_score(backtest.target, scores, backtest.weights[scored]).cells(
                "mean_score"
            )
        table[name] = row
    evaluation.tables["groups"] = list(table.values())
    if approved is None:
        return
    for measure, rate in rates.pop(None).items():
        if rate.effective_rows:
            evaluation.facts[measure.replace("_", " ")] = rate.value
    _add_approval_ratios(evaluation, table, rates)
    _add_disparities(evaluation, rates)


def _decision_rates(
    backtest: Backtest, scored: np.ndarray, approved: np.ndarray, has_labels: bool
) -> dict[str, Rate]:
    """Return the approval rate of the `scored` rows, and the error rates of those with a label."""
    y = backtest.y[scored]
    weights = backtest.weights[scored]
    approved = approved[scored]
    rates = {"approval_rate": Rate.of(approved, weights)}
    if has_labels:
        rates["false_positive_rate"] = Rate.of(~approved, weights * (y == 0))
        rates["false_negative_rate"] = Rate.of(approved, weights * (y == 1))
        rates["approved_bad_rate"] = Rate.of(y == 1, weights * (approved & ~np.isnan(y)))
    return rates


def _calibration(rows: HeldOut) -> Row:
    """Return what the model expected of these rows, what happened, and the gap between the two."""
    weights = rows.weights
    scores = rows.outputs.max(axis=1)  # with several classes, that of the chosen one
    expected = _mean_score(rows.target, scores, weights)
    if rows.target.objective == "cox":  # a hazard ratio predicts neither a time nor a rate
        events = Rate.of(rows.y > 0, weights).estimate()
        return expected.cells("mean_score") | events.cells("event_rate")
    if not rows.target.classes:
        return (
            expected.cells("mean_score")
            | mean(rows.y, weights).cells("label_mean")
            | mean(rows.y - scores, weights).cells("calibration_gap")
        )
    name = "label_rate"
    happened = rows.y == 1
    if rows.target.objective == "multiclass":
        name = "accuracy"
        happened = rows.outputs.argmax(axis=1) == rows.y
    observed = Rate.of(happened, weights).estimate()
    gap = observed.minus(expected.value)
    return expected.cells("mean_score") | observed.cells(name) | gap.cells("calibration_gap")


def _mean_score(target: Target, scores: np.ndarray, weights: np.ndarray) -> Estimate:
    estimate = mean(scores, weights)
    return estimate.within(0, 1) if target.classes else estimate


def _add_approval_ratios(
    evaluation: Evaluation, table: dict[str | None, Row], rates: dict[str | None, dict[str, Rate]]
) -> None:
    """Divide each group's approval rate by the highest, which no small group may set."""
    approvals = {name: its_rates["approval_rate"] for name, its_rates in rates.items()}
    scored = [name for name in approvals if table[name]["scored_rows"]]
    if len(scored) < 2:
        return
    large = [name for name in scored if table[name]["scored_rows"] >= MIN_ROWS]
    reference = max(large or scored, key=lambda name: approvals[name].value)
    if not approvals[reference].value:
        return
    evaluation.facts["reference group"] = str(reference)
    table[None] |= Estimate().cells("approval_ratio")
    for name, rate in approvals.items():
        estimate = Estimate(1.0) if name == reference else ratio(rate, approvals[reference])
        table[name] |= estimate.cells("approval_ratio")


def _add_disparities(evaluation: Evaluation, rates: dict[str | None, dict[str, Rate]]) -> None:
    """Compare the groups on each measure, leaving out those for which it is undefined."""
    for measure in _COMPARED:
        known = {
            name: its_rates[measure]
            for name, its_rates in rates.items()
            if measure in its_rates and its_rates[measure].effective_rows
        }
        if len(known) < 2:
            continue
        ranked = sorted(known, key=lambda name: known[name].value)
        difference, quotient = disparity(list(known.values()))
        row = {"measure": measure, "lowest_group": ranked[0], "highest_group": ranked[-1]}
        row |= difference.cells("difference") | quotient.cells("ratio")
        evaluation.tables.setdefault("disparities", []).append(row)
