"""What commands print to standard output when they finish."""

import math
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from vfl.console.display import duration
from vfl.console.text import show, visible
from vfl.reports.score_files import codes_path
from vfl.system import shell_quote

if TYPE_CHECKING:
    from vfl.reports.evaluation.result import Evaluation
    from vfl.reports.screening import Screening
    from vfl.store.summary import RunSummary
    from vfl.tasks.requests import Predictions

_DRIFT_STATUS = 3  # the exit status of `vfl evaluate`
_MAX_COLUMNS = 30
_NOTE_WIDTH = 100


def print_facts(facts: Mapping[str, int | float | str]) -> None:
    for name, value in facts.items():
        show(f"{name}: {_figure(value)}")


def print_evaluation(evaluation: "Evaluation") -> None:
    """Print an evaluation's figures, and exit with status 3 if anything has moved too far."""
    print_facts(evaluation.facts)
    if "groups" in evaluation.tables:
        _print_groups(evaluation)
    for text in evaluation.moved:
        show(f"moved past {evaluation.max_drift:g}: {text}")
    show(f"wrote {evaluation.report}, and summary.json beside it")
    if evaluation.moved:
        raise typer.Exit(_DRIFT_STATUS)


def print_summary(summary: "RunSummary", saved: Path) -> None:
    """Print a run's facts. Metrics of its training rows are left to summary.json."""
    print_facts(summary.facts_to_show())
    last_step = summary.history[-1] if summary.history else {}
    last = {name.replace("_", " "): value for name, value in last_step.items()}
    if not last.keys() & summary.facts.keys():
        shown = [f"{k} {_figure(v)}" for k, v in last.items() if not k.startswith("train ")]
        if shown:
            show(f"last {summary.unit}: {', '.join(shown)}")
    names = [*summary.facts, *last]
    is_validated = any(name.startswith(("validation ", "cross-validation ")) for name in names)
    if any(name.startswith("train ") for name in names) and not is_validated:
        show(
            "quality: not measured, since no rows were held out. Train with "
            "--validation-fraction 0.3, or run `vfl evaluate` on new rows"
        )
    show(f"trained in {duration(summary.wall_seconds)} and saved in {saved}")


def print_leaderboard(summary: "RunSummary") -> None:
    """Print the best trials, with their parameters and score. Only the active party has them."""
    if not (rows := summary.tables.get("leaderboard")):
        return
    names = list(rows[0])
    names = names[: names.index(f"validation_{summary.facts['ranked by']}") + 1]
    cells = [[_figure(row[name]) for name in names] for row in rows[:10]]
    _print_table([names, *cells])
    show("The best score is optimistic: the rows that measured it also chose the winner.", "")


def print_screening(screening: "Screening", folder: Path) -> None:
    """Print the most informative columns. A figure that is unknown stays empty."""
    lines = [["column", "iv", "missing", "vif"]]
    for place in screening.ranked()[:_MAX_COLUMNS]:
        column = screening.screened[place]
        values = (column.iv, column.missing, column.vif)
        figures = ["" if math.isnan(value) else f"{value:,.3f}" for value in values]
        lines.append([textwrap.shorten(column.title, 80), *figures])
    _print_table(lines)
    if screening.exclude:
        names = shell_quote(",".join(screening.exclude))
        show(f"to train without the weak or alike: --exclude {names}")
    show(f"screened {len(screening.screened):,} columns over {screening.rows:,} rows")
    show(f"wrote {folder / 'report.html'}, and the tables beside it")


def print_written(path: Path, predictions: "Predictions") -> None:
    """Say what predicting or explaining has written."""
    line = f"wrote {predictions.rows:,} rows to {path}"
    if predictions.empty_rows:
        line += f"; {predictions.empty_rows:,} have empty cells, because a partner lacks them"
    show(line)
    if predictions.has_codes:
        show(f"wrote partners' reason codes to {codes_path(path)}")


def _print_groups(evaluation: "Evaluation") -> None:
    from vfl.reports.evaluation.layout import printed_tables  # which is slow to import

    for table in printed_tables(evaluation):
        show("", f"{table.title}, with 95% intervals:")
        _print_table([table.header, *table.lines])
        show(*textwrap.wrap(table.note, _NOTE_WIDTH))
    show("")


def _print_table(lines: list[list[str]]) -> None:
    lines = [[*map(visible, line)] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        show("  ".join(cell.rjust(width) for cell, width in zip(line, widths, strict=True)))


def _figure(value: float | str | None) -> str:
    if value is None:
        return "none"
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1e4 else f"{value:.4g}"
