"""Functions to write files that only their owner can read, and that a crash never truncates.

A stored JSON or MessagePack file begins with its `format` and a `digest`. The digest is the SHA-256
of the file with zeros in the digest's place. It reveals damage, but it is no defence against
someone who can write the file.
"""

import hashlib
import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from protocol.errors import InputError
from vfl import system
from vfl.store.migrations import FORMAT, predates_digests, upgrade
from vfl.system import open_private, sync

_BLANK_DIGEST = "0" * 64
S = TypeVar("S", bound=msgspec.Struct)


class Damaged(InputError):
    """The error for a stored file that neither this release nor an earlier one wrote as it is."""


class _Header(msgspec.Struct):
    format: int
    digest: str | None = None


def require_private(path: Path, what: str) -> None:
    """Raise `InputError` if other users have access to a file that holds a secret.

    `what` names the file in the message, as in "token file".
    """
    try:
        is_exposed = system.others_have_access(path)
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from None
    if is_exposed:
        advice = system.how_to_make_private(path)
        raise InputError(f"other users have access to the {what} {path}; {advice}")


def write_private(path: Path, content: bytes) -> None:
    """Replace a file atomically and durably with one that only its owner can read."""
    partial = path.with_name(path.name + ".partial")
    try:
        with open(partial, "wb", opener=open_private) as file:
            file.write(content)
            file.flush()
            system.sync_descriptor(file.fileno())
        move(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)


def move(source: Path, target: Path) -> None:
    """Rename a file or a folder atomically, replacing any file at `target`."""
    system.retry_while_in_use(lambda: source.replace(target))


def relative_path(path: Path, start: Path) -> str:
    """Return the way from the folder `start` to `path`, written so that every system reads it.

    Both are absolute. If they are on different drives there is no way, and `path` stays absolute.
    """
    is_on_same_drive = Path(path.drive) == Path(start.drive)
    return Path(os.path.relpath(path, start) if is_on_same_drive else path).as_posix()


def make_folder(path: Path) -> None:
    """Make a private folder and any missing parents, so that they outlast a power cut."""
    missing = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if missing:
        system.make_folder_private(path)  # Windows may ignore the mode
    for folder in missing:
        sync(folder.parent)


def write_stored(path: Path, content: msgspec.Struct, readable: bool = False) -> None:
    """Write a struct with its format and digest. `readable` indents a JSON file."""
    sealed = seal(content, path.suffix)
    write_private(path, msgspec.json.format(sealed) + b"\n" if readable else sealed)


def seal(content: msgspec.Struct, suffix: str) -> bytes:
    """Encode `content`, preceded by the current format and a digest.

    The result is JSON if `suffix` is ".json", and MessagePack otherwise.
    """
    encode = msgspec.json.encode if suffix == ".json" else msgspec.msgpack.encode
    header = {"format": FORMAT, "digest": _BLANK_DIGEST}
    # The header comes first, and its values override any fields of the same name.
    blank = encode(header | msgspec.structs.asdict(content) | header)
    return blank.replace(_BLANK_DIGEST.encode(), _digest(blank, suffix).encode(), 1)


def _digest(blank: bytes, suffix: str) -> str:
    """Hash a file's bytes. JSON's white space is ignored, so line endings may change."""
    compact = msgspec.json.format(blank, indent=-1) if suffix == ".json" else blank
    return hashlib.sha256(compact).hexdigest()


def _verify(path: Path, content: bytes, header: _Header) -> None:
    if not 1 <= header.format <= FORMAT:
        raise Damaged(
            f"{path} has format {header.format}, so it is damaged or from a later release of vfl; "
            f"this one reads up to {FORMAT}"
        )
    if predates_digests(header.format, header.digest):
        return
    blank = content.replace((header.digest or _BLANK_DIGEST).encode(), _BLANK_DIGEST.encode(), 1)
    if _digest(blank, path.suffix) != header.digest:
        raise Damaged(f"{path} is damaged: it does not match its digest. Restore it from a copy")


def _upgraded(path: Path, stored: dict[str, Any]) -> dict[str, Any]:
    try:
        return upgrade(path.stem.partition("-")[0], stored)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        # A file of format 1 has no digest, so damage may first show here.
        raise Damaged(f"{path} is damaged: it is not of format {stored['format']}") from error


def read_stored(path: Path, kind: type[S]) -> S:
    """Read a JSON or MessagePack file of a run folder, after checking its format and digest.

    A file of an earlier format is upgraded in memory.
    """
    codec = msgspec.json if path.suffix == ".json" else msgspec.msgpack
    try:
        content = system.retry_while_in_use(path.read_bytes)
        header = codec.decode(content, type=_Header)
        _verify(path, content, header)
        if header.format < FORMAT:
            content = codec.encode(_upgraded(path, codec.decode(content)))
        return codec.decode(content, type=kind)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None
