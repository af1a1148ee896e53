"""One party's folder, run/NAME/, which holds all that the party writes and needs for scoring.

A new model is built in training/, which leaves the earlier model untouched. Renaming training/ to
commit/ is the one atomic step that replaces the model. Whoever next opens the folder then moves the
files up from commit/.
"""

import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from parties.algorithm import Contents
from protocol.errors import InputError
from protocol.text import Option, Text
from vfl.store.auditlog import audit_lines, rotated_files
from vfl.store.checkpoints import FolderCheckpoints
from vfl.store.files import (
    make_folder,
    move,
    read_stored,
    write_private,
    write_stored,
)
from vfl.store.locks import locked
from vfl.store.manifest import Manifest
from vfl.store.scored import ScoredCount
from vfl.store.summary import RunSummary, finite
from vfl.system import make_folder_private, open_private, sync

_MANIFEST = "manifest.json"
_SHARE = "share.json"
_SUMMARY = "summary.json"
_AUDIT = "audit.jsonl"
_SCORED = "scored.json"
_TRAINING_LOCK = "training.lock"
_COMMIT_LOCK = "commit.lock"
_LOCKS = (_TRAINING_LOCK, _COMMIT_LOCK, "scored.lock")
MARKER_FILES = (_AUDIT, _SHARE)  # either file shows that a folder belongs to a party


class _Share(msgspec.Struct):
    run: str
    share: msgspec.Raw


class RunFolder:
    """A party's folder, with its finished model, any training in progress and its audit log.

    A training holds `locked` and calls `begin`, `stage` and `commit`, in that order.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.audit_path = self.path / _AUDIT
        self._training = self.path / "training"
        self._commit = self.path / "commit"
        self.checkpoints = FolderCheckpoints(self._training)

    # The finished model.

    def has_model(self) -> bool:
        self._finish_commit()
        return (self.path / _MANIFEST).is_file()

    def manifest(self) -> Manifest:
        if not self.has_model():
            problem = Text(f"{self.path} holds no trained model")
            if self.has_progress():
                problem += Text("; its training was interrupted: use {}", Option("resume", True))
            raise InputError(problem)
        return read_stored(self.path / _MANIFEST, Manifest)

    def share(self, manifest: Manifest | None = None) -> Any:
        """Load this party's share of the model. Pass `manifest` if it has been read already."""
        manifest = manifest or self.manifest()
        kind = manifest.definition.share_type(manifest.role)
        if kind is None:
            raise InputError(f"the {manifest.role} holds no share of the model")
        stored = read_stored(self.path / _SHARE, _Share)
        if stored.run != manifest.run:
            raise InputError(f"the files in {self.path} come from different runs of training")
        try:
            return msgspec.json.decode(stored.share, type=kind)
        except msgspec.DecodeError as error:
            raise InputError(f"{self.path / _SHARE} is damaged: {error}") from None

    def contents(self, manifest: Manifest | None = None) -> Contents:
        """Describe this party's share in the terms that reports and exports use."""
        manifest = manifest or self.manifest()
        if manifest.definition.share_type(manifest.role) is None:
            return Contents()
        return manifest.definition.contents(self.share(manifest), manifest.role)

    def summary(self) -> RunSummary:
        self.manifest()
        return read_stored(self.path / _SUMMARY, RunSummary)

    def scored(self, run: str | None = None, limit: int | None = None) -> ScoredCount:
        """Return the counter of records scored by the finished model, or by the model `run`."""
        return ScoredCount(self.path / _SCORED, self.manifest().run if run is None else run, limit)

    def looked_up(self, run: str, limit: int | None = None) -> ScoredCount:
        """Return the counter of ids that a partner has looked up for the model `run`."""
        return ScoredCount(self.path / _SCORED, run, limit, "max_lookups")

    # Training.

    def refuse_foreign(self) -> None:
        """Raise `InputError` if something that is not a party's folder lies in this place."""
        is_party_folder = any((self.path / name).exists() for name in MARKER_FILES)
        if is_party_folder or not self.path.exists():
            return
        if self.path.is_file() or any(self.path.iterdir()):
            raise InputError(
                "{} exists and is not a run folder; choose another {}", self.path, Option("out")
            )

    def create(self) -> None:
        """Make the folder, or check that an existing one is ours to write in."""
        self.refuse_foreign()
        make_folder(self.path)
        make_folder_private(self.path)
        os.close(open_private(self.audit_path, os.O_WRONLY | os.O_CREAT))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep any other training out. The system drops the lock when its holder dies."""
        self.create()
        with locked(self.path / _TRAINING_LOCK, f"another run is already training in {self.path}"):
            yield

    def unfinished(self) -> Manifest | None:
        """Return the manifest of a training that was begun and not committed, if there is one."""
        path = self._training / _MANIFEST
        return read_stored(path, Manifest) if path.is_file() else None

    def is_staged(self) -> bool:
        """Whether a complete new model is waiting to be committed."""
        return (self._training / _SUMMARY).is_file()

    def has_progress(self) -> bool:
        """Whether starting afresh would lose the work of an interrupted run."""
        return any(step > 0 for step in self.checkpoints.steps()) or self.is_staged()

    def begin(self, manifest: Manifest) -> None:
        """Start a training with an empty training/ folder, discarding any interrupted one."""
        self._finish_commit()
        (self._training / _MANIFEST).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.rmtree(self._training)
        make_folder(self._training)
        write_stored(self._training / _MANIFEST, manifest, readable=True)

    def stage(self, manifest: Manifest, share: msgspec.Struct | None, summary: RunSummary) -> None:
        """Write the new model beside the earlier one.

        The summary is written last, so its presence shows that the model is complete.
        """
        manifest.tables = [f"{name}.csv" for name in summary.tables]
        for name, rows in zip(manifest.tables, summary.tables.values(), strict=True):
            _write_table(self._training / name, rows)
        stored = _Share(manifest.run, msgspec.Raw(msgspec.json.encode(share)))
        write_stored(self._training / _SHARE, stored)
        write_stored(self._training / _MANIFEST, manifest, readable=True)
        write_stored(self._training / _SUMMARY, finite(summary))

    def stage_copy(
        self,
        source: "RunFolder",
        changed: tuple[Manifest, msgspec.Struct, RunSummary] | None = None,
    ) -> None:
        """Stage another folder's model, and take over its audit log and its counters.

        `changed` holds a manifest, a share and a summary to store in place of the source's.
        """
        manifest = source.manifest() if changed is None else changed[0]
        has_same_run = self.has_model() and self.manifest().run == manifest.run
        if manifest.job is not None:
            manifest.job = manifest.job.copied(source.path, self.path)
        self.begin(manifest)
        if changed is not None:
            self.stage(*changed)
        else:
            for name in (*manifest.tables, _SHARE, _SUMMARY):
                write_private(self._training / Path(name).name, (source.path / name).read_bytes())
        if not has_same_run:
            with self.audit_path.open("ab") as log:
                log.writelines(audit_lines(source.audit_path))
            self.scored(manifest.run).add(source.scored().total())
            self.looked_up(manifest.run).add(source.looked_up(manifest.run).total())

    def commit(self) -> None:
        """Replace the finished model with the staged one, atomically."""
        move(self._training, self._commit)
        sync(self.path)
        self._finish_commit()

    def awaits_commit(self, run: str) -> bool:
        """Whether this party's share of `run` is written but not yet in place."""
        unfinished = self.unfinished() if self.is_staged() else None
        return unfinished is not None and unfinished.run == run

    def discard_progress(self) -> bool:
        """Delete an unfinished training, and return whether there was one with checkpoints.

        A staged model stays, since its partners may have committed theirs. Hold `locked`.
        """
        checkpoints = list(self._training.glob("step-*"))
        for path in checkpoints:
            path.unlink()
        if self._training.is_dir() and not self.is_staged():
            shutil.rmtree(self._training)
        sync(self._training if self._training.is_dir() else self.path)
        return bool(checkpoints)

    def change_summary(self, change: Callable[[RunSummary], RunSummary]) -> bool:
        """Rewrite the summary of a finished or staged model, and return whether it changed."""
        path = (self.path if self.has_model() else self._training) / _SUMMARY
        before = read_stored(path, RunSummary)
        after = change(before)
        if after != before:
            write_stored(path, after)
        return after != before

    def remove(self) -> None:
        """Delete the party's run, but keep any file that the user put in the folder."""
        shutil.rmtree(self._training, ignore_errors=True)
        for file in self.own_files():
            file.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def own_files(self) -> list[Path]:
        """Return the paths that vfl may have written for the finished model and its log."""
        tables = self.manifest().tables if self.has_model() else []
        names = (_MANIFEST, *tables, _SUMMARY, _SHARE, _SCORED, _AUDIT, *_LOCKS)
        return [self.path / Path(name).name for name in names] + rotated_files(self.audit_path)

    def _finish_commit(self) -> None:
        """Move a committed model's files into place.

        Every step can be repeated safely, after a kill or by two processes at once.
        """
        if not (self._commit.is_dir() and self.audit_path.exists()):
            return
        with locked(self.path / _COMMIT_LOCK):
            if (self._commit / _MANIFEST).is_file():
                tables = read_stored(self._commit / _MANIFEST, Manifest).tables
                with suppress(InputError):  # there may be no earlier model
                    for name in set(read_stored(self.path / _MANIFEST, Manifest).tables):
                        if name not in tables:
                            (self.path / Path(name).name).unlink(missing_ok=True)
                for name in (*tables, _SHARE, _SUMMARY, _MANIFEST):
                    with suppress(FileNotFoundError):
                        move(self._commit / name, self.path / name)
                sync(self.path)
            shutil.rmtree(self._commit, ignore_errors=True)


def _write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    import pandas as pd

    from vfl.tables.writer import write_table

    content = io.BytesIO()
    write_table(pd.DataFrame(rows, dtype=object), path.name, content)
    write_private(path, content.getvalue())
