"""Opens whatever a user hands in as a `Sheet`. A file's extension says what it is."""

import itertools
import os
import warnings
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from protocol.errors import InputError
from vfl.tables import limits
from vfl.tables.cells import (
    Places,
    Values,
    from_arrow,
    from_objects,
    from_series,
    listed,
    quote,
    spell,
)
from vfl.tables.delimited import TextFile
from vfl.tables.numbers import declared_notation
from vfl.tables.options import FileOptions
from vfl.tables.schema import Notation, Schema
from vfl.tables.sheet import HEADER_SEARCH_ROWS, Sheet, Wanted, column_names, find_header

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_UNREADABLE = {".xls", ".xlsb", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".json", ".pkl"}


def open_sheet(
    source: Source, options: FileOptions, wanted: Wanted, trained: Schema | None
) -> Sheet:
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, _notation(options, trained, None))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a path or a pandas DataFrame, not {type(source).__name__}")
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    try:
        if not path.exists():
            raise InputError("no such file")
        if not path.is_file():
            raise InputError("it is a folder" if path.is_dir() else "it is not a regular file")
        if suffix in (".parquet", ".pq"):
            return _from_parquet(path, _notation(options, trained, None))
        if suffix in (".xlsx", ".xlsm"):
            return _from_workbook(path, options, wanted, _notation(options, trained, None))
        if suffix in _UNREADABLE:
            raise InputError(f"{suffix} files are not read: save it as CSV, Parquet or xlsx")
        return _from_text(path, options, wanted, trained)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read it: {getattr(error, 'strerror', None) or error}") from None


def _notation(options: FileOptions, trained: Schema | None, separator: str | None) -> Notation:
    """Missing marks carry over from training; number marks only to the same kind of source."""
    if trained is None:
        return declared_notation(options)
    if trained.separator == separator:
        return declared_notation(options, trained.notation)
    return declared_notation(options, Notation(missing=trained.notation.missing))


def _from_text(path: Path, options: FileOptions, wanted: Wanted, trained: Schema | None) -> Sheet:
    file = TextFile.open(path, options, wanted)
    notation = _notation(options, trained, file.separator)
    if options.decimal is None and options.thousands is None:
        settled = trained is not None and trained.separator == file.separator
        notation = file.evident_notation(notation, wanted, settled)
    return file.read(notation, wanted)


def _from_frame(frame: pd.DataFrame, notation: Notation) -> Sheet:
    limits.check_size(*frame.shape)
    names = column_names([_label_text(name) for name in frame.columns])
    columns = [series for _, series in frame.items()]
    width = len(names)
    for level, name in enumerate(frame.index.names):
        if name is not None and _label_text(name) not in names:
            names.append(_label_text(name))
            columns.append(pd.Series(frame.index.get_level_values(level)))
    return Sheet(
        names,
        [partial(from_series, series, notation.decimal) for series in columns],
        Places("position", np.arange(len(frame))),
        notation,
        not_features=frozenset(range(width, len(names))),
    )


def _label_text(name: Any) -> str:
    if isinstance(name, tuple):
        return "_".join(filter(None, map(spell, name)))
    return spell(name)


def _from_parquet(path: Path, notation: Notation) -> Sheet:
    try:
        file = pyarrow.parquet.ParquetFile(path)
    except pa.ArrowException as error:
        raise InputError(f"it is not a readable Parquet file: {error}") from None
    rows, schema = file.metadata.num_rows, file.schema_arrow
    limits.check_size(rows, len(schema))

    def load(name: str) -> tuple[Values, bool]:
        return from_arrow(file.read([name], use_threads=False)[name], notation.decimal)

    names = column_names(schema.names)
    sheet = Sheet(
        names,
        [partial(load, n) for n in schema.names],
        Places("row", np.arange(rows) + 1),
        notation,
    )
    # pandas stores an index as a column or, if it counts in steps, as a description alone.
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, str):
            sheet.not_features |= set(schema.get_all_field_indices(index))
        elif index["name"] is not None and _label_text(index["name"]) not in names:
            sheet.not_features |= {len(names)}
            sheet.names.append(_label_text(index["name"]))
            sheet.columns.append(pa.array(index["start"] + index["step"] * np.arange(rows)))
    return sheet


def _from_workbook(path: Path, options: FileOptions, wanted: Wanted, notation: Notation) -> Sheet:
    try:
        title, rows = _workbook_rows(path, options.sheet, wanted)
    except InputError:
        raise
    except (zipfile.BadZipFile, LookupError, ValueError, TypeError, SyntaxError) as error:
        raise InputError(f"it is not a readable xlsx workbook: {error}") from None
    rows = [(number, row) for number, row in rows if number > (options.skip_rows or 0)]
    searched = rows[: HEADER_SEARCH_ROWS if options.skip_rows is None else 1]
    position, _ = find_header([list(map(spell, row)) for _, row in searched], wanted)
    width = max((len(row) for _, row in rows[position:]), default=0)
    padded = [row + (None,) * (width - len(row)) for _, row in rows[position:]]
    by_column = list(zip(*padded, strict=True))
    sheet = Sheet(
        column_names([spell(column[0]) for column in by_column]),
        [from_objects(column[1:], notation.decimal) for column in by_column],
        Places("sheet row", np.array([number for number, _ in rows[position + 1 :]], np.int64)),
        notation,
    )
    if rows:
        sheet.notes.append(f"sheet {quote(title)}, with the header on row {rows[position][0]}")
    return sheet


def _workbook_rows(
    path: Path, title: str | None, wanted: Wanted
) -> tuple[str, list[tuple[int, tuple[Any, ...]]]]:
    """The sheet's title, and its rows that are not empty with their numbers."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        unzipped = sum(entry.file_size for entry in archive.infolist())
    limits.check_limit(unzipped, limits.MAX_WORKBOOK_BYTES, "bytes when unzipped")
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and drawings, not values
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        for worksheet in book.worksheets:
            worksheet.reset_dimensions()  # some programs store wrong ones
        worksheet = _choose_worksheet(book.worksheets, title, wanted)
        rows, width = [], 0
        for number, row in enumerate(worksheet.values, 1):
            if _has_values(row):
                rows.append((number, tuple(row)))
                width = max(width, len(row))
                limits.check_size(len(rows), width)
        return worksheet.title, rows


def _choose_worksheet(worksheets: list[Any], title: str | None, wanted: Wanted) -> Any:
    titles = [worksheet.title for worksheet in worksheets]
    if title is not None:
        if title not in titles:
            raise InputError(f"no sheet {quote(title)} for --sheet. It has {listed(titles)}")
        return worksheets[titles.index(title)]
    used = [w for w in worksheets if w.sheet_state == "visible" and any(map(_has_values, w.values))]
    found = [_names_found(worksheet, wanted) for worksheet in used]
    used = [w for w, count in zip(used, found, strict=True) if count == max(found)]
    if len(used) > 1:
        raise InputError(f"it has the sheets {listed(w.title for w in used)}: pass --sheet")
    return (used or worksheets)[0]


def _names_found(worksheet: Any, wanted: Wanted) -> int:
    rows = itertools.islice(worksheet.values, HEADER_SEARCH_ROWS)
    return find_header([list(map(spell, row)) for row in rows], wanted)[1]


def _has_values(row: tuple[Any, ...]) -> bool:
    return any(cell is not None and str(cell).strip() for cell in row)
