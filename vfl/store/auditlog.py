"""The audit log, in which a party records every message as a line of JSON, without its content.

When audit.jsonl is full, it is renamed to audit.000001.jsonl, and so on. Each rotation compresses
the parts that were rotated before it, because no process is still writing those.
"""

import contextlib
import datetime
import gzip
import os
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from protocol.errors import InputError
from protocol.transport.channel import Direction
from vfl.store.files import move, write_private
from vfl.store.locks import locked_descriptor
from vfl.system import open_private, retry_while_in_use

FORMAT = 1  # of a line, which has no digest

_CONTROL_KINDS = ("Goodbye", "Stop", "Waiting")
_GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)


class Entry(msgspec.Struct):
    """One line of the log: a message's time, task, direction, peer, type and size."""

    time: str
    task: str
    direction: Direction
    peer: str
    kind: str
    bytes: int
    format: int = FORMAT


def now() -> str:
    """Return the current time in UTC, as ISO 8601 with microseconds."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")


class AuditLog:
    """A writer of the audit log, which several threads and processes may use at once.

    It appends each line with one unbuffered write, so killing the process loses no line.
    """

    def __init__(self, path: Path, task: str, max_bytes: int | None = None) -> None:
        self._path = path
        self._task = task
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._line_is_torn = False  # whether the last line lacks its end
        self._open()

    def observe(self, direction: Direction, peer: str, kind: str, size: int) -> None:
        """Log one message, and raise `OSError` if that fails.

        A party that cannot log must stop. Control messages are the exception, so that a full disk
        does not keep the party from telling its peers why it stops.
        """
        line = msgspec.json.encode(Entry(now(), self._task, direction, peer, kind, size)) + b"\n"
        tolerated = [OSError] if kind in _CONTROL_KINDS else []
        with self._lock, contextlib.suppress(*tolerated):
            if self._file.closed:
                return
            while not self._append_if_current(line):
                earlier = self._file
                self._open()
                earlier.close()

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _open(self) -> None:
        self._file = open(self._path, "a+b", buffering=0, opener=open_private)  # noqa: SIM115
        self._opened_stat = os.fstat(self._file.fileno())
        self._line_is_torn = False
        if self._opened_stat.st_size:
            self._file.seek(-1, os.SEEK_END)
            self._line_is_torn = self._file.read(1) != b"\n"

    def _append(self, line: bytes) -> None:
        if self._line_is_torn:
            line = b"\n" + line
        self._line_is_torn = True
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None
        self._line_is_torn = False

    def _append_if_current(self, line: bytes) -> bool:
        """Append the line, unless the open file is full or another process has rotated it."""
        with locked_descriptor(self._file.fileno()):
            size = self._size_if_current()
            if size is None and self._path.parent.is_dir():
                return False
            if size is not None and self._max_bytes is not None and size >= self._max_bytes:
                self._rotate()
                return False
            # Without a size, the folder was moved, and the open file with it.
            self._append(line)
            return True

    def _rotate(self) -> None:
        parts = _parts(self._path)
        number = max(parts, default=0) + 1
        move(self._path, self._path.with_suffix(f".{number:06}{self._path.suffix}"))
        # A folder is known as a party's by its log.
        os.close(open_private(self._path, os.O_WRONLY | os.O_CREAT))
        threading.Thread(target=_compress, args=([*parts.values()],), daemon=True).start()

    def _size_if_current(self) -> int | None:
        """Return the open file's size, or None if it is no longer the file at the log's path."""
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return status.st_size if os.path.samestat(status, self._opened_stat) else None


def rotated_files(path: Path) -> list[Path]:
    """Return the files of a log's earlier parts, both plain and compressed."""
    pattern = f"{path.stem}.{'[0-9]' * 6}{path.suffix}"
    return [file for file in path.parent.glob(f"{pattern}*") if file.suffix in (path.suffix, ".gz")]


def audit_lines(path: Path) -> Iterator[bytes]:
    """Yield every line of the log, oldest first, except any that a full disk cut short.

    This takes no lock, so it also reads a folder that cannot be written.
    """
    while True:
        parts = _parts(path)
        with _open_to_read(path) as current:
            if _parts(path).keys() != parts.keys():  # a rotation came between
                continue
            for part in parts.values():
                with _open_part(part) as file:
                    yield from filter(_is_whole, file)
            yield from filter(_is_whole, current)
            return


def read_audit(path: Path) -> Iterator[Entry]:
    """Yield the log's entries, oldest first. Raise `InputError` if the log cannot be read."""
    try:
        for entry in map(msgspec.json.Decoder(Entry).decode, audit_lines(path)):
            if entry.format != FORMAT:
                raise InputError(f"the audit log {path} is from another release of vfl")
            yield entry
    except (msgspec.DecodeError, UnicodeDecodeError, *_GZIP_ERRORS) as error:
        raise InputError(f"the audit log {path} is damaged: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read the audit log {path}: {error.strerror}") from None


def _parts(path: Path) -> dict[int, Path]:
    """Return the rotated parts by rising number. If a kill left two forms, the plain one wins."""
    files = sorted(rotated_files(path), reverse=True)
    by_number = {int(file.name.split(".")[1]): file for file in files}
    return dict(sorted(by_number.items()))


def _compress(parts: list[Path]) -> None:
    for part in parts:
        if part.suffix != ".gz":
            # After a failure the part stays as it is, and the next rotation tries again.
            with (
                contextlib.suppress(OSError),
                open(part, "r+b", opener=open_private) as file,
                locked_descriptor(file.fileno()),
            ):
                write_private(Path(f"{part}.gz"), gzip.compress(file.read(), compresslevel=3))
                part.unlink()


def _open_part(part: Path) -> BinaryIO | gzip.GzipFile:
    if part.suffix == ".gz":
        return gzip.open(part)
    try:
        return _open_to_read(part)
    except FileNotFoundError:  # compressed since it was listed
        return gzip.open(f"{part}.gz")


def _open_to_read(path: Path) -> BinaryIO:
    """Open a plain part of the log in such a way that writers can still rotate and compress it."""
    file = open(path, "rb", opener=open_private)  # noqa: SIM115
    retry_while_in_use(file.peek)  # on Windows, a writer's lock bars reading the first byte
    return file


def _is_whole(line: bytes) -> bool:
    return line.rstrip().endswith(b"}")
