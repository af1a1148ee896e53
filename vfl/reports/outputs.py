"""Check and write the files that commands produce: scores, pages, tables and exported models.

A command checks its outputs before it does any work, so that no partner scores records for a
result that cannot be kept. An output replaces only an earlier output of its own kind. It is
readable only by its owner, and appears whole or not at all.
"""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from protocol.errors import InputError
from protocol.text import Option
from vfl.console.failures import is_transient
from vfl.store.files import move
from vfl.system import open_private, sync
from vfl.tables.locations import local_path, refuse_url

Content = bytes | Callable[[BinaryIO], object]  # the bytes, or a function that writes them

_OPENING_BYTES = 4096


@dataclass(frozen=True)
class OutputKind:
    """A kind of output: what its files may be called, and how to recognise an earlier one."""

    description: str  # completes "the file is not ..."
    suffixes: tuple[str, ...]  # the empty one allows a name without a suffix
    recognises: Callable[[Path], bool]

    def allows_name(self, path: Path) -> bool:
        name = path.name.lower()
        return any(name.endswith(suffix) if suffix else not path.suffix for suffix in self.suffixes)


def opening(path: Path) -> bytes:
    """Return the first bytes of a file, by which most kinds are recognised."""
    with path.open("rb") as file:
        return file.read(_OPENING_BYTES)


def check_output(path: Path, kind: OutputKind) -> None:
    """Raise `InputError` unless an output of `kind` can be written to `path` and loses nothing."""
    refuse_url(path)
    with _refusing(path):
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if is_stream(path):
            return
        if not kind.allows_name(path):
            *others, last = filter(None, kind.suffixes)
            endings = f"{', '.join(others)} or {last}" if others else last
            raise InputError(f"cannot write {path}: its name must end in {endings}")
        if not path.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {path.parent}")
        if path.exists() and path.stat().st_size and not kind.recognises(path):
            raise InputError(
                "{} exists and is not {}; move it, or choose another {}",
                path,
                kind.description,
                Option("out"),
            )
        _try_writing_in(path.resolve().parent)


def check_output_folder(folder: Path, files: Mapping[str, OutputKind]) -> None:
    """Like `check_output`, for a folder that may not exist yet and the named files in it."""
    refuse_url(folder)
    with _refusing(folder):
        nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
        if not nearest.is_dir():
            raise InputError("{} is a file, and {} names a folder", nearest, Option("out"))
        _try_writing_in(nearest)
    if nearest == folder:
        for name, kind in files.items():
            check_output(folder / name, kind)


def refuse_input(path: Path, inputs: Iterable[object]) -> None:
    """Raise `InputError` if `path` is one of a command's inputs, or lies in one that is a folder.

    `inputs` may hold DataFrames, None and tables on other machines, which no output can harm.
    """
    places = [place for source in inputs if (place := local_path(source))]
    with _refusing(path):
        for place in filter(Path.exists, places):
            if path.exists() and path.samefile(place):
                raise InputError(f"{path} is an input of this command; write the results elsewhere")
            if path.resolve().is_relative_to(place.resolve()):
                raise InputError(f"{path} would become part of the table {place}; write elsewhere")


def write_outputs(files: Mapping[Path, Content | None]) -> None:
    """Write files that belong together, and delete those whose content is None.

    All are written beside their places before the first is renamed, so a failure to write any of
    them leaves every earlier file as it was.
    """
    drafts: dict[Path, Path] = {}
    try:
        for path, content in files.items():
            if content is not None:
                _write_draft(path, content, drafts)
        for place, draft in drafts.items():
            _put_in_place(draft, place)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
    for path, content in files.items():
        if content is None:
            path.unlink(missing_ok=True)
    for folder in {place.parent for place in drafts}:
        sync(folder)


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, which is written to and never replaced."""
    return path.exists() and not (path.is_file() or path.is_dir())


def _write_draft(path: Path, content: Content, drafts: dict[Path, Path]) -> None:
    """Write a private file beside `path`, and enter it in `drafts` under the place it is for."""
    write = content if callable(content) else lambda file: file.write(content)
    try:
        if is_stream(path):
            with path.open("wb") as stream:
                write(stream)
            return
        place = path.resolve()  # a symbolic link stays, and its target is replaced
        draft = place.with_name(f".{secrets.token_hex(8)}.part")
        with open(draft, "xb", opener=open_private) as file:
            drafts[place] = draft
            write(file)
        sync(draft)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _put_in_place(draft: Path, place: Path) -> None:
    try:
        move(draft, place)
    except OSError as error:  # as on Windows, while a spreadsheet program has the file open
        raise OSError(error.errno, error.strerror, str(place)) from None


def _try_writing_in(folder: Path) -> None:
    """Permissions do not show a read-only mount or a full disk, so this writes a byte."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(b"\0")


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_transient(error):  # a full disk, which has an exit status of its own
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise InputError(f"cannot write {path}: {error.strerror}") from None
