"""The folder of an evaluation, which holds report.html, summary.json and any groups.csv."""

import io
from pathlib import Path

import msgspec

from parties.core.context import Role
from vfl.reports.evaluation.result import Evaluation
from vfl.reports.outputs import OutputKind, check_output_folder, opening, write_outputs

REPORT = "report.html"
_SUMMARY = "summary.json"
_GROUPS = "groups.csv"


def evaluation_folder(out: Path, party: str, role: Role) -> Path:
    """Return a party's folder. A partner's lies inside `out`, so that all can share one --out."""
    return out / party if role == "passive" else out


def check_folder(folder: Path, with_groups: bool = False) -> None:
    """Refuse a folder that cannot be written, or in which other files would be replaced."""
    from vfl.reports.report.page import page_kind  # a launcher needs no plotting library

    kinds = {
        # Pages that earlier releases wrote are recognised by this title too.
        REPORT: page_kind("a review's", title="Review of "),
        _SUMMARY: OutputKind("a review's", (".json",), _is_evaluation),
    }
    if with_groups:
        kinds[_GROUPS] = OutputKind("a review's", (".csv",), _is_groups)
    check_output_folder(folder, kinds)


def write_evaluation(evaluation: Evaluation, page: bytes, folder: Path) -> None:
    summary = msgspec.json.format(msgspec.json.encode(evaluation)) + b"\n"
    files = {folder / REPORT: page, folder / _SUMMARY: summary}
    if len(evaluation.tables.get("groups", [])) > 1:
        files[folder / _GROUPS] = _groups_csv(evaluation)
    _write(files)


def publish_evaluations(staging: Path, out: Path) -> None:
    """Copy all parties' evaluations from `staging` to their places in `out`, or none of them."""
    files = (file for file in staging.rglob("*") if file.is_file())
    _write({out / file.relative_to(staging): file.read_bytes() for file in files})


def _groups_csv(evaluation: Evaluation) -> bytes:
    """Return the table of groups. Its first row, which has no name, is that of all rows."""
    from vfl.tables.writer import write_table

    file = io.BytesIO()
    write_table(evaluation.table("groups"), _GROUPS, file)
    return file.getvalue()


def _write(files: dict[Path, bytes]) -> None:
    """Write the files, and delete an earlier evaluation's groups.csv that none of them replaces."""
    tables = [path.with_name(_GROUPS) for path in files if path.name == _SUMMARY]
    outdated = [path for path in tables if path.is_file() and _is_groups(path)]
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
    write_outputs(dict.fromkeys(outdated) | files)


def _is_groups(path: Path) -> bool:
    return opening(path).startswith(b"group,rows,scored_rows,labelled_rows")


def _is_evaluation(path: Path) -> bool:
    try:
        msgspec.json.decode(path.read_bytes(), type=Evaluation)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return True
