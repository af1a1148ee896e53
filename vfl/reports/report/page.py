"""The training report's page, and the rendering that all of vfl's HTML pages share."""

import os
import re
from pathlib import Path
from typing import Any

import jinja2

from parties.algorithm import Contents
from parties.core.labels import Target
from vfl.console.text import visible
from vfl.reports.audit import PROTECTIONS
from vfl.reports.outputs import OutputKind, check_output, opening, write_outputs
from vfl.reports.report import wording
from vfl.reports.report.canvas import COLOURS
from vfl.reports.report.comparison import compare, resample_count
from vfl.reports.report.held_out import HeldOut
from vfl.reports.report.importance import importance
from vfl.reports.report.learning import learning_curves
from vfl.reports.report.quality import confusion, quality_plots
from vfl.reports.report.traffic import exchanges, phases
from vfl.reports.report.tree import TreeDrawing
from vfl.reports.report.tuning import trials
from vfl.store.folder import RunFolder
from vfl.store.manifest import Manifest
from vfl.store.runs import leading_folder
from vfl.store.summary import RunSummary

_OPENING = b"<!doctype html>\n<!-- vfl report -->\n"  # marks a page as vfl's own


def write_report(run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Path:
    """Write the report of `run`'s active party or server, or of the party whose folder `run` is.

    `out` defaults to report.html in `run`. No other party's share, summary or log is opened.
    """
    folder = leading_folder(run)
    manifest = folder.manifest()
    path = Path(run) / "report.html" if out is None else Path(out)
    check_output(path, page_kind("a report", title=".* report for "))
    write_outputs({path: render_page("page.html", _contents(folder, manifest))})
    return path


def render_page(template: str, contents: dict[str, Any]) -> bytes:
    """Fill a template, escaping all text, and mark the page as one that vfl wrote."""
    lines = _templates().get_template(template).render(contents).split("\n")
    return _OPENING + "\n".join(map(visible, lines)).encode()


def page_kind(description: str, title: str) -> OutputKind:
    """Return the kind of page that vfl writes with a title that starts like the pattern `title`."""

    def recognises(path: Path) -> bool:
        start = opening(path)
        return start.startswith(_OPENING) and bool(re.search(f"<title>{title}".encode(), start))

    return OutputKind(description, (".html", ".htm"), recognises)


def colours_of(parties: list[str]) -> dict[str, str]:
    """Give each party a colour. List the active party first, so that all parties' pages agree."""
    return {name: COLOURS[i % len(COLOURS)] for i, name in enumerate(parties)}


def _contents(folder: RunFolder, manifest: Manifest) -> dict[str, Any]:
    summary = folder.summary()
    contents = folder.contents(manifest)
    target = contents.target
    tree_per_class = summary.unit == "tree" and target and target.width > 1
    parties = sorted(manifest.roles, key=lambda name: manifest.roles[name] != "active")
    colours = colours_of(parties)
    features = contents.features if manifest.role == "passive" else []
    return {
        "run": manifest,
        "algorithm": manifest.definition.title,
        "summary": summary,
        "target": target,
        "colours": dict.fromkeys(parties, COLOURS[0]) if manifest.horizontal else colours,
        "partners": [name for name, role in manifest.roles.items() if role == "passive"],
        **_validation(summary, manifest, target),
        "trials": trials(summary, manifest),
        "curves": learning_curves(summary, "round" if tree_per_class else summary.unit),
        "importance": importance(summary, manifest.name),
        "pseudonyms": {feature.name: number for number, feature in enumerate(features, 1)},
        "tree": _tree(contents, manifest.name),
        "phases": phases(folder, manifest, summary),
        "exchanges": exchanges(folder, manifest),
    }


def _validation(summary: RunSummary, manifest: Manifest, target: Target | None) -> dict[str, Any]:
    rows = HeldOut.of(summary.validation, target) if summary.validation and target else None
    if rows is None or not len(rows.y):
        return {"held_out": 0, "lifts": []}
    return {
        "held_out": len(rows.y),
        "lifts": compare(rows, manifest.parameters["seed"]),
        "resamples": resample_count(len(rows.y)),
        "plots": quality_plots(rows),
        "confusion": confusion(rows) if rows.target.objective == "multiclass" else None,
    }


def _tree(contents: Contents, party: str) -> TreeDrawing | None:
    if not (contents.target and contents.forest and contents.forest.trees):
        return None
    kinds = {feature.name: feature.kind for feature in contents.features}
    return TreeDrawing(contents.forest, contents.target, kinds, party, contents.lone_tree)


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("vfl.reports.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in (
        "clipped",
        "counted",
        "figure",
        "in_sentence",
        "listed",
        "percent",
        "score",
        "seconds",
        "setting",
        "size",
    ):
        templates.filters[name] = getattr(wording, name)
    templates.globals |= {"METRICS": wording.METRICS, "PROTECTIONS": PROTECTIONS}
    return templates
