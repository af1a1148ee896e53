"""The drift of the score, of partners' answers and of each column, overall and by period."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from parties.core.labels import Target
from parties.core.table import Column, Table
from parties.evaluation.profile import Profile
from parties.evaluation.stability import Distribution, Shift
from parties.inference.scorer import Observed
from protocol.messages.evaluation import ShownColumn
from vfl.reports.evaluation.result import Evaluation, Row
from vfl.reports.evaluation.segments import Segments

Kind = Literal["score", "answers", "column"]


@dataclass(frozen=True)
class Monitor:
    """A score, a partner's answers or a column, whose drift can be measured on any rows.

    `shift` takes the rows' positions.
    """

    kind: Kind
    party: str
    shift: Callable[[np.ndarray], Shift | None]
    column: str | None = None
    should_be_stable: bool = True  # False for dates and the --by column, which move with time


def column_monitors(
    party: str, table: Table, profile: Profile, by: Column | None
) -> Iterator[Monitor]:
    """Yield a monitor for each of this party's columns that the profile knows."""

    def shift(reference: Distribution, column: Column, rows: np.ndarray) -> Shift | None:
        return reference.shift(column.take(rows)) if len(rows) else None

    for column in table.columns:
        if (reference := profile.columns.get(column.name)) is not None:
            should_be_stable = column.kind != "date" and (by is None or by.name != column.name)
            yield Monitor(
                "column", party, partial(shift, reference, column), column.name, should_be_stable
            )


def score_monitors(
    party: str, observed: Observed, target: Target, profile: Profile
) -> Iterator[Monitor]:
    """Yield a monitor for the model's score, and one for each partner's answers."""
    outputs = target.outputs(observed.margins)
    yield Monitor("score", party, lambda rows: profile.score_shift(outputs[rows]))
    for partner in profile.answers:
        yield Monitor("answers", partner, partial(profile.answer_shift, partner, observed.answers))


def add_drift(
    evaluation: Evaluation, monitors: list[Monitor], compared: np.ndarray, periods: Segments
) -> None:
    """Add each monitor's stability index, overall and by period, and note what has moved.

    `compared` is True for the rows that every party holds, since training used only such rows.
    """
    overall = evaluation.tables.setdefault("drift", [])
    by_period = evaluation.tables.setdefault("drift_by_period", [])
    for monitor in monitors:
        if (shift := monitor.shift(np.flatnonzero(compared))) is None:
            continue
        row = _row(monitor, shift, evaluation.max_drift)
        if monitor.kind == "column":
            row["gaps_at_training"] = float(shift.expected[-1] / shift.expected.sum())
            row["gaps"] = float(shift.actual[-1] / shift.actual.sum())
        else:
            name = "score" if monitor.kind == "score" else f"{monitor.party} answers"
            evaluation.facts[f"{name} psi"] = shift.index
        parts = [
            {"period": period, **_row(monitor, part, evaluation.max_drift)}
            for period, rows in periods.items()
            if (part := monitor.shift(rows[compared[rows]])) is not None
        ]
        overall.append(row)
        by_period += parts
        # One broken month hardly shows among many sound ones.
        worst = row if row["status"] == "moved" else max(parts, key=_severity, default=row)
        if worst["status"] == "moved":
            evaluation.moved.append(_describe(worst))


def add_partner_drift(evaluation: Evaluation, partner: str, columns: list[ShownColumn]) -> None:
    """Add the indices that a partner agreed to report. Its columns go by their pseudonyms."""
    for column in sorted(columns, key=lambda column: -column.index):
        name = f"{partner}:{column.pseudonym}" + (f" ({column.code})" if column.code else "")
        status = "moved" if column.index > evaluation.max_drift else "stable"
        row = {"kind": "column", "party": partner, "column": name, "psi": column.index}
        evaluation.tables["drift"].append(row | {"status": status})
        if status == "moved":
            evaluation.moved.append(_describe(row))


def add_score_bins(
    evaluation: Evaluation, observed: Observed, target: Target, profile: Profile
) -> None:
    """Add the counts from which the score's index is computed. A bin includes its upper edge."""
    shift = profile.score_shift(target.outputs(observed.margins[observed.matched]))
    if shift is not None and target.width == 1:
        edges = [*profile.scores[0].edges, None]
        evaluation.tables["score_bins"] = [
            {"up_to": edge, "rows_at_training": int(expected), "rows": int(actual)}
            for edge, expected, actual in zip(edges, shift.expected, shift.actual, strict=False)
            if expected or actual
        ]


def subject(row: Row) -> str:
    """Name what a row of the drift table is about, as in "telco's answers"."""
    if row["kind"] == "column":
        return f"{row['party']}'s column {row['column']!r}"
    return "the score" if row["kind"] == "score" else f"{row['party']}'s answers"


def _row(monitor: Monitor, shift: Shift, limit: float) -> Row:
    if not shift.index > limit:  # an index of NaN, from no rows, is stable too
        status = "stable"
    elif not monitor.should_be_stable:
        status = "expected"
    elif shift.is_significant:
        status = "moved"
    else:
        status = "too few rows"
    names = {"kind": monitor.kind, "party": monitor.party, "column": monitor.column}
    return names | {"psi": shift.index, "status": status}


def _severity(row: Row) -> tuple[bool, float]:
    return row["status"] == "moved", row["psi"]


def _describe(row: Row) -> str:
    period = f" in {row['period']!r}" if "period" in row else ""
    return f"{subject(row)}{period} (stability index {row['psi']:.3g})"
