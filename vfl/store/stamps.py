"""Functions to notice that a file has been written or replaced."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from stat import S_ISREG

from protocol.errors import Transient
from vfl.tables.locations import is_url


def file_stamp(path: str | os.PathLike[str]) -> tuple[int, ...]:
    """Return a value that changes when the file does.

    It is empty for a pipe, a missing file or a URL, whose reader sees to a whole table itself.
    """
    if is_url(path):
        return ()
    with suppress(OSError):
        status = os.stat(path)
        if S_ISREG(status.st_mode):
            return status.st_ino, status.st_size, status.st_mtime_ns
    return ()


@contextmanager
def require_unchanged(*tables: object) -> Iterator[None]:
    """Raise `Transient` after the block if any file among `tables` changed while it ran."""
    before = {path: file_stamp(path) for path in tables if isinstance(path, str | os.PathLike)}
    yield
    for path, stamp in before.items():
        if file_stamp(path) != stamp:
            raise Transient(f"{path} changed while it was being read: try again when it is whole")
