"""Read one Parquet file, or a folder of parts as Spark and Hive write it."""

from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from protocol.errors import InputError
from protocol.text import Option
from vfl.tables import limits
from vfl.tables.cells import RowNumbers, Values, quote
from vfl.tables.files import File
from vfl.tables.schema import Notation
from vfl.tables.sheet import Expected, Sheet, column_names, label_text, name_key


def read_parquet(files: File | list[File], notation: Notation, expected: Expected) -> Sheet:
    is_folder = isinstance(files, list)
    parts = files if isinstance(files, list) else [File("", files.content)]
    if not parts:
        raise InputError("it is a folder without Parquet files")
    try:
        table = _dataset(parts, expected.version)
        rows = table.count_rows()
    except pa.ArrowException as error:
        raise InputError(f"it is not a readable Parquet file or folder: {error}") from None
    schema = table.schema
    limits.check_size(rows, len(schema))

    def load(name: str) -> Values:
        return table.to_table({name: ds.field(name)}, use_threads=False)[0]

    columns: list[Any] = [partial(load, name) for name in schema.names]
    places = RowNumbers("row", np.arange(rows) + 1)
    sheet = Sheet(column_names(schema.names), columns, places, notation)
    # pandas stores an index as a column or, if it counts in steps, as a description alone.
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, str):
            sheet.not_features.update(schema.get_all_field_indices(index))
            continue
        steps = range(index["start"], index["stop"], index["step"])
        name = label_text(index["name"])
        if len(steps) == rows and not is_folder:
            sheet.add_index(name, pa.array(steps))
        elif name and name_key(name) in expected.ids and not sheet.matches(name):
            problem = f"its index {quote(name)} is stored as a range that no longer fits its rows"
            advice = "Save them with to_parquet(index=True), or pass another " + Option("id")
            raise InputError("{}, so the ids are lost. {}", problem, advice)
    return sheet


def _dataset(parts: list[File], version: int) -> ds.Dataset:
    """Join the parts, with a column for each key in their paths, as in year=2024/part.parquet."""
    # In nanoseconds, INT96 times wrap around after the year 2262.
    file_format = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us" if version > 1 else "ns")

    def fragment(part: File, keys: ds.Expression | None = None) -> ds.Fragment:
        if isinstance(part.content, Path):
            return file_format.make_fragment(str(part.content.absolute()), LocalFileSystem(), keys)
        return file_format.make_fragment(part.content, partition_expression=keys)

    schemas = [fragment(part).physical_schema for part in parts]
    stored = pa.unify_schemas(schemas, promote_options="permissive")
    folders = (folder for part in parts for folder in part.name.split("/")[:-1])
    keys = [unquote(folder.partition("=")[0]) for folder in folders if "=" in folder]
    # The folder branch=007 does not hold the number 7, so such keys are taken as text.
    types = dict.fromkeys([*schemas[0].names, *keys], pa.string())
    schema = pa.schema(types | {field.name: field.type for field in stored}, stored.metadata)
    hive = ds.partitioning(schema, flavor="hive")
    fragments = [fragment(part, hive.parse(part.name)) for part in parts]
    return ds.FileSystemDataset(fragments, schema, file_format)
