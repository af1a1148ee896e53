"""The summary is what the active party tells its user about a finished run of trees."""

from collections.abc import Sequence

import msgspec
import numpy as np

from parties.algorithm import Summary, Validation
from parties.core.labels import Target
from parties.core.table import Table
from parties.evaluation.profile import Profile
from parties.evaluation.row_digests import RowDigests
from parties.evaluation.stability import Distribution
from parties.secureboost.fitting import Fit, Fitter
from parties.secureboost.shares import ActiveShare
from parties.trees.questions import question, watched_splits


class Fold(msgspec.Struct):
    """The results of one model on the rows that it did not train on."""

    rounds: int
    metrics: dict[str, float]
    rows: list[int]
    outputs: list[list[float]]
    # The outputs of a model without partners. It is empty where a comparison would be unfair.
    baseline: list[list[float]] = msgspec.field(name="alone")


def validate(fitter: Fitter, fit: Fit, baseline: np.ndarray | None) -> Fold:
    """Return a finished fit's results on its validation rows, beside a baseline's outputs."""
    rows = np.flatnonzero(~fitter.training)
    kept = fit.history[fit.kept_rounds - 1]
    metrics = {name: value for name, value in kept.items() if name.startswith("validation_")}
    outputs = fitter.outputs(fit)[rows].tolist()
    baseline_outputs = [] if baseline is None else baseline[rows].tolist()
    return Fold(fit.kept_rounds, metrics, rows.tolist(), outputs, baseline_outputs)


def profile_of(table: Table, fitter: Fitter, fit: Fit, training_rows: RowDigests) -> Profile:
    """Return the profile of the matched rows, whether they trained or validated."""
    answers: dict[str, dict[str, Distribution]] = {}
    for party, tree, node in watched_splits(fit.forest):
        if counts := fit.direction_counts.get(question(tree, node)):
            answers.setdefault(party, {})[question(tree, node)] = Distribution(counts, (0.5, 1.0))
    profile = Profile.of(table, with_rows=False).with_scores(fitter.outputs(fit), ~fitter.training)
    return msgspec.structs.replace(profile, answers=answers, training_rows=[training_rows])


def summarise(
    share: ActiveShare,
    fit: Fit,
    folds: Sequence[Fold],
    whole: Table,
    matched: np.ndarray,
    partners: Sequence[str],
) -> Summary:
    """Summarise a run.

    `matched` lists the shared rows of the `whole` table. A single fold is a plain validation.
    """
    forest = share.forest
    target = share.target
    summary = Summary(unit="tree", history=fit.history)
    summary.facts = {"objective": target.describe(), "matched rows": len(matched)}
    if len(matched) < len(whole):
        summary.facts["unmatched rows"] = len(whole) - len(matched)
        summary.facts |= _label_rates(whole, matched, target)
    summary.facts["trees"] = len(forest.trees)
    if fit.kept_rounds < len(fit.history):
        summary.facts["best round"] = fit.kept_rounds
    kept = fit.history[fit.kept_rounds - 1]
    summary.facts |= {name.replace("_", " "): value for name, value in kept.items()}
    if len(folds) > 1:
        summary.tables["folds"] = [
            {"fold": number, "rows": len(fold.rows), "rounds": fold.rounds, **fold.metrics}
            for number, fold in enumerate(folds, 1)
        ]
        for name in folds[0].metrics:
            values = [fold.metrics[name] for fold in folds if name in fold.metrics]
            summary.facts[f"cross-{name}".replace("_", " ")] = float(np.mean(values))
    if folds:
        rows = matched[[row for fold in folds for row in fold.rows]]
        summary.validation = Validation(
            labels=target.encode(whole.labelled().take(rows)).tolist(),
            outputs=[row for fold in folds for row in fold.outputs],
            alone=[row for fold in folds for row in fold.baseline] or None,
            weights=None if whole.weights is None else whole.weights[rows].tolist(),
            offsets=None if whole.offsets is None else whole.offsets[rows].tolist(),
        )

    total = sum(node.gain for tree in forest.trees for node in tree.splits()) or 1.0
    summary.facts["importance"] = "share of gain"
    summary.importance = dict.fromkeys((feature.name for feature in share.features), 0.0)
    for node in forest.splits(None):
        summary.importance[share.features[node.column].name] += node.gain / total
    for party in partners:
        summary.partner_importance[party] = sum(node.gain for node in forest.splits(party)) / total
    return summary


def _label_rates(whole: Table, matched: np.ndarray, target: Target) -> dict[str, float | str]:
    """Return the label's rate or mean in the matched rows and in the others.

    A difference means that the model was trained on an unusual part of the customers.
    """
    labels = whole.labelled()
    rates = {}
    name = "label rate" if target.classes else "label mean"
    if target.objective == "cox":
        name = "event rate"
    is_matched = np.zeros(len(whole), bool)
    is_matched[matched] = True
    if target.objective == "multiclass":
        target = Target.infer(labels, "multiclass")  # unmatched rows may have further classes
    for part, rows in (("matched", is_matched), ("unmatched", ~is_matched)):
        y = target.encode(labels.take(rows))
        rate: float | str = float(np.mean(y > 0 if target.objective == "cox" else y))
        if target.objective == "multiclass":
            rate = ", ".join(f"{c} {np.mean(y == i):.1%}" for i, c in enumerate(target.classes))
        rates[f"{name} of {part} rows"] = rate
    return rates
