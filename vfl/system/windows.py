"""The calls of `vfl.system` on Windows. `posix` says what each one is for.

Windows ignores file modes. A private file gets an access control list instead, which inherits
nothing from its folder and names only the user, the system and the administrators.
"""

import io
import msvcrt
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pywintypes
import win32api
import win32file
import win32process
import win32security

assert sys.platform == "win32"  # which tells a type checker when to skip this module

T = TypeVar("T")

SUPERUSER = "S-1-5-32-544"  # the administrators
RELOAD_SIGNAL = signal.SIGBREAK  # Ctrl-Break

_SYSTEM = "S-1-5-18"
_OWNER_RIGHTS = "S-1-3-4"  # stands for whoever owns the file
_SHARE_ALL = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE | win32file.FILE_SHARE_DELETE
_ACCESS = {
    os.O_RDONLY: win32file.GENERIC_READ,
    os.O_WRONLY: win32file.GENERIC_WRITE,
    os.O_RDWR: win32file.GENERIC_READ | win32file.GENERIC_WRITE,
}
_CREATION = {
    0: win32file.OPEN_EXISTING,
    os.O_CREAT: win32file.OPEN_ALWAYS,
    os.O_CREAT | os.O_EXCL: win32file.CREATE_NEW,
    os.O_CREAT | os.O_TRUNC: win32file.CREATE_ALWAYS,
}
_RESERVED_NAME = re.compile(r"(con|prn|aux|nul|com[1-9¹²³]|lpt[1-9¹²³])(\..*)?|.*\.", re.IGNORECASE)
_IN_USE_SECONDS = 3.0
_POLL_SECONDS = 0.01
_MAX_SOCKETS = 512  # that Python's `select` can watch


def current_user() -> str:
    return _own_id(win32security.TokenUser)


def owner_of(path: Path) -> str:
    owner = _security(path, win32security.OWNER_SECURITY_INFORMATION).GetSecurityDescriptorOwner()
    return win32security.ConvertSidToStringSid(owner) if owner else ""


def is_mine(path: Path) -> bool:
    # What an elevated process creates belongs to the administrators, and not to its user.
    return owner_of(path) in (current_user(), _own_id(win32security.TokenOwner))


def open_private(path: Path | str, flags: int) -> int:
    access = _ACCESS[flags & (os.O_WRONLY | os.O_RDWR)]
    creation = _CREATION[flags & (os.O_CREAT | os.O_EXCL | os.O_TRUNC)]
    attributes = pywintypes.SECURITY_ATTRIBUTES()
    attributes.SECURITY_DESCRIPTOR = _private_descriptor(inherited_by="")

    def open_handle() -> Any:
        with _as_os_error(path):
            return win32file.CreateFile(str(path), access, _SHARE_ALL, attributes, creation, 0, 0)

    handle = retry_while_in_use(open_handle).Detach()
    return msvcrt.open_osfhandle(handle, flags & os.O_APPEND | os.O_NOINHERIT)


def make_folder_private(path: Path) -> None:
    access_list = _private_descriptor(inherited_by="OICI")  # files and folders in it
    parts = (
        win32security.DACL_SECURITY_INFORMATION | win32security.PROTECTED_DACL_SECURITY_INFORMATION
    )
    with _as_os_error(path):
        win32security.SetFileSecurity(str(path), parts, access_list)


def others_have_access(path: Path) -> bool:
    security = _security(path, win32security.DACL_SECURITY_INFORMATION)
    access_list = security.GetSecurityDescriptorDacl()
    if access_list is None:  # which lets everyone in
        return True
    trusted = {current_user(), owner_of(path), SUPERUSER, _SYSTEM, _OWNER_RIGHTS}
    for index in range(access_list.GetAceCount()):
        (kind, _), *_, user = access_list.GetAce(index)
        is_grant = kind != win32security.ACCESS_DENIED_ACE_TYPE
        if is_grant and win32security.ConvertSidToStringSid(user) not in trusted:
            return True
    return False


def how_to_make_private(path: Path) -> str:
    file = shell_quote(str(path))
    return (
        f"run `icacls {file} /reset` and then "
        f"`icacls {file} /inheritance:r /grant:r *{current_user()}:F`"
    )


def is_reserved_name(name: str) -> bool:
    """Whether `name` is that of a device, or ends in a dot, which Windows would drop."""
    return _RESERVED_NAME.fullmatch(name) is not None


def retry_while_in_use(action: Callable[[], T]) -> T:
    """Call `action`, and try again for a few seconds while it is denied access to a file.

    That happens for a moment while another process, such as a virus scanner, has the file open.
    """
    deadline = time.monotonic() + _IN_USE_SECONDS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return action()
        time.sleep(_POLL_SECONDS)
    return action()


def sync(path: Path) -> None:
    # Flushing needs the right to write, which a user may lack in a folder such as C:\, and some
    # file systems cannot flush a folder at all.
    tolerated = [OSError] if path.is_dir() else []
    with suppress(*tolerated), _as_os_error(path):
        handle = win32file.CreateFile(
            str(path),
            win32file.GENERIC_WRITE,
            _SHARE_ALL,
            None,
            win32file.OPEN_EXISTING,
            win32file.FILE_FLAG_BACKUP_SEMANTICS,  # without which no folder opens
            0,
        )
        with closing(handle):
            win32file.FlushFileBuffers(handle)


def sync_descriptor(descriptor: int) -> None:
    os.fsync(descriptor)


def signal_self(number: int) -> None:
    """The main thread handles the signal only when it next runs, so its waits must be short."""
    signal.raise_signal(number)  # `os.kill` would end the process


def after_fork(action: Callable[[], None]) -> None:
    """Windows has no forks."""


def interpreter() -> tuple[str, dict[str, str]]:
    """Bypass a virtual environment's python.exe, as `multiprocessing` does.

    That program only starts the real one, whose process id its own parent would not learn.
    """
    return vars(sys)["_base_executable"], {"__PYVENV_LAUNCHER__": sys.executable}


def peak_memory() -> int:
    return win32process.GetProcessMemoryInfo(win32api.GetCurrentProcess())["PeakWorkingSetSize"]


def raise_socket_limit(wanted: int) -> int:
    return min(wanted, _MAX_SOCKETS)


def prepare_output() -> None:
    """Write UTF-8 to files and pipes too. The default is a code page that lacks most letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def shell_quote(word: str) -> str:
    """Use double quotes, which both cmd and PowerShell understand."""
    if re.fullmatch(r"[\w.:/\\-]+", word):
        return word
    return '"' + word.replace('"', '""') + '"'


def sha256_command(path: Path) -> str:
    return f"certutil -hashfile {shell_quote(str(path))} SHA256"


@cache
def _own_id(kind: int) -> str:
    """Return the security identifier of the user or the default owner in this process's token."""
    process = win32api.GetCurrentProcess()
    with closing(win32security.OpenProcessToken(process, win32security.TOKEN_QUERY)) as token:
        found = win32security.GetTokenInformation(token, kind)
    identifier = found[0] if kind == win32security.TokenUser else found
    return win32security.ConvertSidToStringSid(identifier)


def _private_descriptor(inherited_by: str) -> Any:
    """Return a security descriptor that gives full access (FA) to three, and is protected (P)."""
    users = (current_user(), _SYSTEM, SUPERUSER)
    grants = "".join(f"(A;{inherited_by};FA;;;{user})" for user in users)
    return win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(
        f"D:P{grants}", win32security.SDDL_REVISION_1
    )


def _security(path: Path, parts: int) -> Any:
    with _as_os_error(path):
        return win32security.GetFileSecurity(str(path), parts)


@contextmanager
def _as_os_error(path: Path | str) -> Iterator[None]:
    """Turn pywin32's exception into the `OSError` that Python itself would raise."""
    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror, str(path), error.winerror) from None
