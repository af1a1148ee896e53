"""The versions of a model that a party serves.

A version is a model and a table that were loaded together. Each reload makes a new one.
"""

import itertools
import threading
import time
from collections.abc import Callable
from hashlib import sha256
from typing import Generic, NamedTuple, TypeVar

import msgspec

from parties.core.context import Progress
from parties.core.labels import Target
from vfl.console.failures import explain_failure
from vfl.store.folder import RunFolder

T = TypeVar("T")


class ModelVersion(NamedTuple, Generic[T]):
    """The result of one load: a model and a table, in whatever form the party scores with."""

    number: int  # 0 for the first load, and higher for each later version
    run: str  # the id of the training run that made the model
    content: T


class ModelVersions(Generic[T]):
    """A party's loaded versions: `current` is in use, and `newest` was loaded last.

    A new table for the same model replaces the old one at once. A new model waits beside the old
    one until it is chosen, because all parties must switch at the same moment. `load` returns the
    run and the content of a version.
    """

    def __init__(self, load: Callable[[], tuple[str, T]], progress: Progress) -> None:
        self._load = load
        self._progress = progress
        run, content = load()
        self.current = ModelVersion(0, run, content)
        self.newest = self.current
        self.loaded_at = time.time()
        self.reload_failed = False
        self._by_run = {self.newest.run: self.newest}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._changing = threading.Lock()  # so that a slow reload cannot undo a revision

    def available(self) -> dict[str, ModelVersion[T]]:
        """Return the version in use and then any newer one, keyed by run."""
        with self._lock:
            return {version.run: version for version in (self.current, self.newest)}

    def choose(self, run: str) -> ModelVersion[T] | None:
        """Use the version of `run` from now on and return it, or None if it is not loaded.

        The run may be one that was offered just before a reload, and so neither current nor newest.
        """
        with self._lock:
            if run not in self._by_run:
                return None
            self.current = self._by_run[run]
            self._by_run = {version.run: version for version in (self.current, self.newest)}
            return self.current

    def is_replaced(self, version: ModelVersion[T]) -> bool:
        """Whether a later version of the same model has taken the place of `version`."""
        with self._lock:
            return self._by_run.get(version.run) is not version

    def revise(self, change: Callable[[T], T | None]) -> None:
        """Replace each version that can still be chosen, unless `change` returns None for it."""
        with self._changing:
            with self._lock:
                versions = list(self._by_run.values())
            for version in versions:
                if (content := change(version.content)) is not None:
                    self._replace(ModelVersion(next(self._numbers), version.run, content))

    def reload(self, prepare: Callable[[T], object] = lambda content: None) -> None:
        """Load a new version and pass its content to `prepare`. A failure changes nothing."""
        with self._changing:
            self._reload(prepare)

    def _replace(self, version: ModelVersion[T]) -> None:
        with self._lock:
            if version.run in self._by_run:
                self._by_run[version.run] = version
            if version.run == self.current.run:
                self.current = version
            if version.run == self.newest.run:
                self.newest = version

    def _reload(self, prepare: Callable[[T], object]) -> None:
        try:
            run, content = self._load()
            version = ModelVersion(next(self._numbers), run, content)
            prepare(content)
        except Exception as error:  # whatever is wrong with the new files, the old still serve
            self.reload_failed = True
            self._progress.warn("the reload failed, so nothing changed: " + explain_failure(error))
            return
        with self._lock:
            self.newest = version
            self._by_run[version.run] = version
            if version.run == self.current.run:
                self.current = version
        self.loaded_at = time.time()
        self.reload_failed = False
        self._progress.note(f"reloaded, with model {version.run}")


def resolved_folder(folder: RunFolder) -> RunFolder:
    """Resolve the symbolic links in the path of `folder`.

    A model counts the records that it has scored in its own folder. It must go on doing so after an
    operator has pointed the link at another model.
    """
    return RunFolder(folder.path.resolve())


def model_name(run: str, target: Target) -> str:
    """Return the name under which a model appears in replies and metrics.

    The name is the id of its run. A calibrated model keeps that id, so a digest of the calibration
    is added.
    """
    if target.calibration is None:
        return run
    digest = sha256(msgspec.json.encode(target.calibration)).hexdigest()
    return f"{run}-{digest[:8]}"
