"""Open a DataFrame, a database, a file or a folder as a `Sheet`.

A file's extension says what it is.
"""

import os
import zlib
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from protocol.errors import InputError
from protocol.text import Option
from vfl.tables import limits
from vfl.tables.cells import RowNumbers, from_series
from vfl.tables.database import read_query
from vfl.tables.delimited import TextFile
from vfl.tables.files import File, local_files
from vfl.tables.locations import is_database, local_path
from vfl.tables.options import FileOptions, by_column
from vfl.tables.parquet import read_parquet
from vfl.tables.schema import Notation, Schema
from vfl.tables.sheet import Expected, Sheet, column_names, label_text
from vfl.tables.workbook import read_workbook

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_UNREADABLE = {".xls", ".xlsb", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".json", ".pkl"}


def open_sheet(source: Source, options: FileOptions, expected: Expected, trained: Schema) -> Sheet:
    notation = _notation(options, trained, None)
    if is_database(source):
        if not options.query:
            problem = "this URL names no kind of file system. If it is a database, pass"
            raise InputError("{} {} with a SELECT", problem, Option("query"))
        return read_query(source, options.query, notation)
    if options.query:
        example = "such as sqlite:///bank.db"
        raise InputError("{} needs the URL of a database, {}", Option("query"), example)
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, notation)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a path, a URL or a DataFrame, not {type(source).__name__}")
    try:
        files = _files(source)
        if isinstance(files, list) or files.suffix in (".parquet", ".pq"):
            return read_parquet(files, notation, expected)
        if files.suffix in (".xlsx", ".xlsm"):
            return read_workbook(files, options, expected, notation)
        if files.suffix in _UNREADABLE:
            raise InputError(f"{files.suffix} files are not read: save it as CSV, Parquet or xlsx")
        file = TextFile(files, options, expected)
        settled = trained.separator == file.separator
        return file.read(_notation(options, trained, file.separator), settled)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read it: {getattr(error, 'strerror', None) or error}") from None


def _files(source: str | os.PathLike[str]) -> File | list[File]:
    if path := local_path(source):
        return local_files(path)
    from vfl.tables.remote import fetch_files

    return fetch_files(os.fspath(source))


def _notation(options: FileOptions, trained: Schema, separator: str | None) -> Notation:
    """Merge options with training's notation, whose number marks suit only a like source."""
    marks = trained.notation if trained.separator == separator else Notation()
    if options.decimal or options.thousands:
        decimal = options.decimal or ("," if options.thousands == "." else ".")
        marks = Notation(decimal, options.thousands)
    missing = dict.fromkeys(mark.strip() for mark in (*trained.notation.missing, *options.missing))
    date_format = by_column(options.date_format).get("")
    return Notation(marks.decimal, marks.thousands, tuple(missing), date_format)


def _from_frame(frame: pd.DataFrame, notation: Notation) -> Sheet:
    limits.check_size(*frame.shape)
    load = partial(from_series, decimal=notation.decimal)
    names = column_names(map(label_text, frame.columns))
    columns: list[Any] = [partial(load, series) for _, series in frame.items()]
    sheet = Sheet(names, columns, RowNumbers("position", np.arange(len(frame))), notation)
    for level, name in enumerate(frame.index.names):
        sheet.add_index(
            label_text(name), partial(load, pd.Series(frame.index.get_level_values(level)))
        )
    return sheet
