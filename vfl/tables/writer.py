"""Our own CSV files: UTF-8, floats at full precision, gaps as empty cells."""

import itertools
import os
import re
import secrets
from pathlib import Path
from typing import Any

import pandas as pd

from protocol.errors import InputError

_FORMULA = re.compile(r"\s*[=+\-@].|[\t\r]", re.DOTALL)
_SIGNED_NUMBER = re.compile(r"[+-](\d[\d ]*\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Writes all of the file or none of it. The index is not written."""
    safe = frame.rename(columns=_as_text).reset_index(drop=True)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = [_as_text(cell) for cell in frame.iloc[:, position].tolist()]
            safe.isetitem(position, pd.Series(cells, dtype=object))
    path = Path(path)
    try:
        if path.exists() and not path.is_file():
            _write(safe, path, path.name)  # a pipe or a device, which must not be replaced
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{secrets.token_hex(8)}.part")
        try:
            draft.touch(path.stat().st_mode & 0o777 if path.exists() else 0o666, exist_ok=False)
            _write(safe, draft, path.name)
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def _write(frame: pd.DataFrame, path: Path, name: str) -> None:
    compression = "gzip" if name.lower().endswith(".gz") else None
    # Python's csv quotes a carriage return only if its own lines end in one.
    text = itertools.chain(frame.columns, *(c for _, c in frame.items() if c.dtype == object))
    ending = "\r\n" if any(isinstance(cell, str) and "\r" in cell for cell in text) else "\n"
    with path.open("wb") as file:
        frame.to_csv(file, index=False, lineterminator=ending, compression=compression)


def _as_text(cell: Any) -> Any:
    """An apostrophe stops a spreadsheet from running a cell. +4412 and -1 need none."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell):
        return "'" + cell
    return cell
