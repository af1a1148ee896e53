"""The tables of groups, disparities and swap sets as text, for both the terminal and the page."""

from collections.abc import Iterator
from dataclasses import dataclass

from vfl.reports.evaluation.result import Evaluation, Row
from vfl.reports.report.comparison import MIN_ROWS
from vfl.reports.report.wording import clipped, figure

_NAME_LENGTH = 60
_PERCENT = ".1%"
_RATIO = ".2f"
_DECISIONS = ("approval_rate", "false_positive_rate", "false_negative_rate", "approved_bad_rate")
_OUTCOMES = ("label_rate", "label_mean", "accuracy", "event_rate")


@dataclass(frozen=True)
class Cell:
    """A name or a figure, with any interval."""

    text: str
    interval: str = ""


@dataclass(frozen=True)
class PrintedTable:
    """A table as people read it, with a note that says what its figures mean."""

    title: str
    header: list[str]
    rows: list[list[Cell]]
    note: str

    @property
    def lines(self) -> list[list[str]]:
        """The rows, with each interval in brackets after its figure."""
        return [
            [f"{cell.text} ({cell.interval})" if cell.interval else cell.text for cell in cells]
            for cells in self.rows
        ]


def printed_tables(evaluation: Evaluation) -> list[PrintedTable]:
    tables = []
    if groups := evaluation.tables.get("groups"):
        has_cutoff = "approval_rate" in groups[0]
        if has_cutoff:
            tables.append(_decisions(groups, evaluation.facts.get("reference group")))
        if disparities := evaluation.tables.get("disparities"):
            tables.append(_disparities(disparities))
        if len(groups) > 1:
            tables.append(_calibration(groups, has_cutoff))
    if swaps := evaluation.tables.get("swaps"):
        tables.extend(_swaps(swaps))
    return tables


def _decisions(groups: list[Row], reference: object) -> PrintedTable:
    formats = {name: _PERCENT for name in _DECISIONS if name in groups[0]}
    note = "Error rates need labels."
    if "false_positive_rate" in formats:
        note = (
            "The false positive rate is the share of good rows that are declined, and the false "
            "negative rate is the share of bad rows that are approved."
        )
    if reference is not None:
        formats = {"approval_rate": _PERCENT, "approval_ratio": _RATIO} | formats
        note += (
            f" The approval ratio is a group's approval rate over that of {_name(str(reference))}. "
            "By the four-fifths rule of thumb, one under 0.8 calls for an explanation."
        )
    return _by_group("Approvals and errors", groups, "scored_rows", formats, note)


def _calibration(groups: list[Row], has_cutoff: bool) -> PrintedTable:
    first = groups[0]
    spec = _PERCENT if first.keys() & {"label_rate", "accuracy"} else ""
    formats = {
        name: spec for name in ("mean_score", *_OUTCOMES, "calibration_gap") if name in first
    }
    if "event_rate" in first:
        formats["event_rate"] = _PERCENT
        note = "The score is a hazard ratio, and the event rate is the share of uncensored rows."
    elif "accuracy" in first:
        note = "The gap is the accuracy minus the mean probability of the chosen class."
    elif "calibration_gap" in first:
        note = "The gap is the labels' mean minus the scores'. Above 0, the scores are too low."
    else:
        return _by_group("Scores", groups, "scored_rows", formats, "Calibration needs labels.")
    if "label_rate" in first and not has_cutoff:
        note += " Give a cutoff for approval and error rates."
    title = "Scores and events" if "event_rate" in first else "Calibration"
    return _by_group(title, groups, "labelled_rows", formats, note)


def _by_group(
    title: str, groups: list[Row], count: str, formats: dict[str, str], note: str
) -> PrintedTable:
    """Lay out a row for each group. `formats` holds each measure's format specification."""
    rows = []
    for row in groups:
        size = figure(row[count]) + ("*" if row[count] < MIN_ROWS else "")
        measures = [_cell(row, name, spec) for name, spec in formats.items()]
        rows.append([Cell(_name(row["group"])), Cell(size), *measures])
    if any(row[count] < MIN_ROWS for row in groups):
        note += f" A star marks fewer than {MIN_ROWS} rows, which show little."
    header = [name.replace("_", " ") for name in ("group", count, *formats)]
    return PrintedTable(title, header, rows, note)


def _disparities(disparities: list[Row]) -> PrintedTable:
    rows = [
        [
            Cell(row["measure"].replace("_", " ")),
            Cell(_name(row["lowest_group"])),
            Cell(_name(row["highest_group"])),
            _cell(row, "difference", _PERCENT),
            _cell(row, "ratio", _RATIO),
        ]
        for row in disparities
    ]
    note = (
        "The difference is the highest rate minus the lowest, and the ratio is the lowest over the "
        "highest. Small groups count too, but not a group for which the rate is undefined. The "
        "intervals allow for the number of groups."
    )
    header = ["measure", "lowest", "highest", "difference", "ratio"]
    return PrintedTable("Disparities", header, rows, note)


def _swaps(swaps: list[Row]) -> Iterator[PrintedTable]:
    notes = {
        "same cutoff": (
            "Swapped in are the rows that the model approves and that the same training without "
            "the partners' columns declines. Swapped out are the reverse. Only rows that every "
            "partner holds count. Any calibration is applied to both models."
        ),
        "same approval rate": (
            "The model without partners approves its best rows, as many as this one does. Rows "
            "that tie at its last score count in part. The partners' data helps if the rows "
            "swapped in have a lower bad rate than those swapped out."
        ),
    }
    for basis, note in notes.items():
        rows = [
            [
                Cell(row["set"]),
                Cell(figure(row["rows"])),
                _cell(row, "share", _PERCENT),
                _cell(row, "bad_rate", _PERCENT),
            ]
            for row in swaps
            if row["basis"] == basis and row["group"] is None
        ]
        header = ["set", "rows", "share", "bad rate"]
        yield PrintedTable(f"Swap sets at the {basis}", header, rows, note)
    by_group: dict[str, list[Cell]] = {}
    for row in swaps:
        if row["group"] is not None and row["set"] in ("swapped in", "swapped out"):
            by_group.setdefault(row["group"], []).append(_cell(row, "share", _PERCENT))
    if by_group:
        header = ["group", *(f"{way}, {basis}" for basis in notes for way in ("in", "out"))]
        rows = [[Cell(_name(group)), *cells] for group, cells in by_group.items()]
        note = "Each figure is the share of the group that is swapped in or out."
        yield PrintedTable("Swaps by group", header, rows, note)


def _cell(row: Row, name: str, spec: str) -> Cell:
    """Format a figure and its interval by `spec`, or without one to four significant digits."""

    def formatted(value: float) -> str:
        return format(value, spec) if spec else figure(value)

    if row[name] is None:
        return Cell("n/a")
    ends = [row[f"{name}_low"], row[f"{name}_high"]]
    return Cell(formatted(row[name]), "" if None in ends else " to ".join(map(formatted, ends)))


def _name(group: str | None) -> str:
    """Quote a group's name, so that none can pass for the row of all groups."""
    return "all" if group is None else f"'{clipped(group, _NAME_LENGTH)}'"
