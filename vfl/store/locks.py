"""Exclusive locks between processes and threads. The system drops a lock when its holder dies.

NFS grants an exclusive lock only on a descriptor that is open for writing, so a folder is locked
through an empty file in it.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import lock_descriptor, unlock_descriptor

from protocol.errors import InputError
from vfl.system import open_private

_PATIENCE_SECONDS = 3  # a holder that was just told to stop may still be leaving
_POLL_SECONDS = 0.002


@contextmanager
def locked(path: Path, if_taken: str | None = None) -> Iterator[None]:
    """Hold the lock file at `path`. The holder may delete the file just before releasing it.

    `if_taken` is as for `locked_descriptor`.
    """
    while True:
        with (
            open(path, "ab", opener=open_private) as file,
            locked_descriptor(file.fileno(), if_taken),
        ):
            if _is_still_at(path, file.fileno()):
                yield
                return


@contextmanager
def locked_descriptor(descriptor: int, if_taken: str | None = None) -> Iterator[None]:
    """Hold an exclusive lock on a file that is open for writing.

    This waits while someone else holds the lock. If `if_taken` is given, it waits only a few
    seconds, and then raises `InputError` with that message.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not lock_descriptor(descriptor, blocking=False):
        if if_taken is not None and time.monotonic() > deadline:
            raise InputError(if_taken)
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        unlock_descriptor(descriptor)


def _is_still_at(path: Path, descriptor: int) -> bool:
    """Whether `path` still names the open file. A lock on a deleted file keeps nobody out."""
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except (FileNotFoundError, PermissionError):  # the second on Windows, until all have closed it
        return False
