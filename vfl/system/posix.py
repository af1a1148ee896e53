"""The calls of `vfl.system` on Linux and macOS."""

import fcntl
import os
import resource
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

assert sys.platform != "win32"  # which tells a type checker when to skip this module

T = TypeVar("T")

SUPERUSER = "0"
RELOAD_SIGNAL = signal.SIGHUP


def current_user() -> str:
    """Return the id of the user as whom this process runs."""
    return str(os.geteuid())


def owner_of(path: Path) -> str:
    """Return the id of the user who owns a file or a folder."""
    return str(path.stat().st_uid)


def is_mine(path: Path) -> bool:
    """Whether the user as whom this process runs owns a file or a folder."""
    return owner_of(path) == current_user()


def open_private(path: Path | str, flags: int) -> int:
    """Open a file as `os.open` does, but create it readable only by its owner.

    The file may be renamed or deleted while it is open.
    """
    return os.open(path, flags, 0o600)


def make_folder_private(path: Path) -> None:
    """Close a folder to all but its owner."""
    path.chmod(0o700)


def others_have_access(path: Path) -> bool:
    """Whether a file is open to anyone but its owner and the superuser."""
    return bool(path.stat().st_mode & 0o077)


def how_to_make_private(path: Path) -> str:
    """Return advice on closing a file to other users."""
    return f"run `chmod 600 {path}`"


def is_reserved_name(name: str) -> bool:
    """Whether the system keeps a folder from having this name, which is of ordinary characters."""
    return False


def retry_while_in_use(action: Callable[[], T]) -> T:
    """Call `action`. Here, no other process can obstruct it merely by using the same file."""
    return action()


def sync(path: Path) -> None:
    """Make a file, or the names in a folder, outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def sync_descriptor(descriptor: int) -> None:
    """Make what was written to an open file outlast a power cut."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's own cache
        with suppress(OSError):  # a network share has no such cache, and refuses
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def signal_self(number: int) -> None:
    """Have the main thread handle a signal. Any thread may call this."""
    os.kill(os.getpid(), number)  # unlike `raise_signal`, this wakes the main thread from a wait


def after_fork(action: Callable[[], None]) -> None:
    """Have each fork of this process call `action` as it starts."""
    os.register_at_fork(after_in_child=action)


def interpreter() -> tuple[str, dict[str, str]]:
    """Return the program that starts another Python like this one, and the variables it needs."""
    return sys.executable, {}


def peak_memory() -> int:
    """Return the most bytes of memory that this process has had resident."""
    if sys.platform == "linux":  # where getrusage would include the peak of the parent process
        status = Path("/proc/self/status").read_bytes()
        kibibytes = status.split(b"VmHWM:")[1].split()[0]
        return 1024 * int(kibibytes)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def raise_socket_limit(wanted: int) -> int:
    """Return how many sockets and files a server may have open, up to `wanted`.

    The limit is often 1,024, so it is first raised as far as is needed and permitted.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return files


def prepare_output() -> None:
    """Set the encoding of a command's output. Here, the user's locale has done so."""


def shell_quote(word: str) -> str:
    """Quote one argument of a command that the user is to type."""
    return shlex.quote(word)


def sha256_command(path: Path) -> str:
    """Return the system's own command that prints a file's SHA-256."""
    program = "shasum -a 256" if sys.platform == "darwin" else "sha256sum"
    return f"{program} {shell_quote(str(path))}"
