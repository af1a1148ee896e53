"""The files of one table, which are either on this machine or fetched into memory."""

from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import BinaryIO

import pyarrow as pa
import pyarrow.dataset as ds

from protocol.errors import InputError

DELTA_LOG = "_delta_log"
DELTA_REFUSAL = "a Delta table's folder holds deleted rows too: export it as Parquet"


@dataclass(frozen=True)
class File:
    """A file that can be opened again and again. `content` is its path or its bytes."""

    name: str  # of a part, its path within the folder
    content: Path | pa.Buffer

    @property
    def suffix(self) -> str:
        return PurePath(self.name).suffix.lower()

    @property
    def size(self) -> int:
        return self.content.stat().st_size if isinstance(self.content, Path) else self.content.size

    def open(self) -> BinaryIO:
        if isinstance(self.content, Path):
            return self.content.open("rb")
        return pa.BufferReader(self.content)


def local_files(path: Path) -> File | list[File]:
    """Return the file at `path`, or the parts in that folder."""
    if path.is_file():
        return File(path.name, path)
    if not path.is_dir():
        raise InputError("it is not a regular file" if path.exists() else "no such file")
    if (path / DELTA_LOG).exists():
        raise InputError(DELTA_REFUSAL)
    folder = path.absolute()
    parts = map(Path, ds.dataset(folder, schema=pa.schema([])).files)
    return [File(part.relative_to(folder).as_posix(), part) for part in parts]
