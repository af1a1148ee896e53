"""A cache of a party's recent id alignments, in the folder NAME.alignments.

Any file in it may be deleted. The parties then align afresh.
"""

import hashlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

import msgspec

from parties.core.context import S
from protocol.errors import InputError
from protocol.text import Option, Text
from vfl.store.files import read_stored, write_stored
from vfl.store.locks import locked
from vfl.system import sync

MAX_FILES = 32
_LOCK = "saving.lock"
_CACHED = "*.msgpack*"  # with any left half written by a kill


class _CacheFile(msgspec.Struct, Generic[S]):
    name: str  # the file's own name, because a renamed file would pair the wrong rows
    kept: S


@dataclass(frozen=True)
class AlignmentFolder:
    """A folder of cached alignments, with one file for each partner, key and type of entry."""

    path: Path
    certificates: Mapping[str, str]  # by party, to tell apart two partners with the same name
    warn: Callable[[Text], None]

    def load(self, party: str, key: bytes, kind: type[S]) -> S | None:
        """Return a cached entry and mark it as recently used, or return None if there is none."""
        path = self._path_of(party, key, kind)
        try:
            cached = read_stored(path, _CacheFile[kind])  # type: ignore[valid-type]
        except InputError:  # absent, damaged or from a later release: the parties align afresh
            return None
        with suppress(OSError):
            os.utime(path)
        return cached.kept if cached.name == path.name else None

    def save(self, party: str, key: bytes, kept: msgspec.Struct) -> None:
        """Cache an entry and evict the least recently used ones. A failure only warns."""
        file = self._path_of(party, key, type(kept))
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with locked(self.path / _LOCK):  # jobs may run side by side
                write_stored(file, _CacheFile(file.name, kept))
                cached_paths = self.path.glob(_CACHED)
                oldest_first = sorted(cached_paths, key=lambda path: path.stat().st_mtime_ns)
                for path in oldest_first[:-MAX_FILES]:
                    path.unlink()
        except OSError as error:
            self.warn(
                Text(
                    "cannot keep the alignment in {} ({}), so the next job aligns afresh: name "
                    "another folder with {}",
                    self.path,
                    error.strerror,
                    Option("alignments"),
                )
            )

    def _path_of(self, party: str, key: bytes, kind: type) -> Path:
        identity = msgspec.msgpack.encode([party, self.certificates.get(party), key])
        return self.path / f"{kind.__name__.lower()}-{hashlib.sha256(identity).hexdigest()}.msgpack"


def clear_alignments(folder: Path) -> int:
    """Delete all alignments in a folder for good, and return how many files that was."""
    with locked(folder / _LOCK):
        cached_paths = list(folder.glob(_CACHED))
        for path in cached_paths:
            path.unlink()
    sync(folder)
    return len(cached_paths)
