"""Read the result of a query, from any database that SQLAlchemy can reach."""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from protocol.errors import InputError, Transient
from vfl.tables import limits
from vfl.tables.cells import RowNumbers, Values, from_objects
from vfl.tables.locations import local_path, shown, without_secrets
from vfl.tables.schema import Notation
from vfl.tables.sheet import Sheet, column_names

BATCH_ROWS = 10_000
_TIMES = (datetime.date, datetime.datetime, datetime.timedelta)
_EXACT_IN_ARROW = {bool, int, float, str, Decimal, *_TIMES}

# One column of a batch of rows. It stays as the driver gave it if Arrow has no type for it.
_Chunk: TypeAlias = pa.Array | Sequence[Any]


def read_query(url: str, query: str, notation: Notation) -> Sheet:
    """Run `query` to its end, and return all its rows."""
    if (file := local_path(url)) and not file.is_file():  # the driver would create it
        raise InputError("no such file")
    try:
        names, columns, rows = _fetch(url, query)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # SQLAlchemy wraps only some of a driver's errors
        refusal = _refusal(error, url)
    else:
        loaders: list[Any] = [partial(_joined, chunks, notation.decimal) for chunks in columns]
        places = RowNumbers("row", np.arange(rows) + 1)
        return Sheet(column_names(names), loaders, places, notation, is_unordered=True)
    # Raised out here, so that the driver's error, which may quote the URL, is not attached.
    raise refusal


def _fetch(url: str, query: str) -> tuple[list[str], list[list[_Chunk]], int]:
    """Return the names of the columns, their chunks, and the number of rows.

    The transaction is rolled back. PostgreSQL and SQLite also refuse to write within it.
    """
    import sqlalchemy

    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        connection.execution_options(postgresql_readonly=True)
        if engine.name == "sqlite":
            connection.exec_driver_sql("PRAGMA query_only = ON")
        # Without parameters, neither SQLAlchemy nor the driver gives : or % a meaning.
        connection.execution_options(no_parameters=True, stream_results=True)
        with connection.exec_driver_sql(query) as result:
            names = list(result.keys())
            columns: list[list[_Chunk]] = [[] for _ in names]
            rows = 0
            while batch := result.fetchmany(BATCH_ROWS):
                rows += len(batch)
                limits.check_size(rows, len(names))
                for chunks, values in zip(columns, zip(*batch, strict=True), strict=True):
                    chunks.append(_packed(values))
    return names, columns, rows


def _refusal(error: Exception, url: str) -> InputError | Transient:
    """Turn a driver's error into one of ours, without the URL's secrets."""
    problem = without_secrets(_describe(error), url)
    if _is_lost_connection(error):
        return Transient(f"{shown(url)}: {problem}")
    return InputError(problem)


def _is_lost_connection(error: Exception) -> bool:
    return getattr(error, "connection_invalidated", False)


def _describe(error: Exception) -> str:
    if isinstance(error, ImportError):
        package = (error.name or "").partition(".")[0]
        extra = {"sqlalchemy": "sql", "psycopg": "postgresql"}.get(package)
        advice = f"install vfl's extra {extra!r}" if extra else "install this database's driver"
        return f"{error}: {advice}"
    from sqlalchemy.exc import NoSuchModuleError

    if isinstance(error, NoSuchModuleError):
        advice = "check how the URL begins, or install the SQLAlchemy dialect of this database"
        return f"{error}: {advice}"
    cause = " ".join(str(getattr(error, "orig", error)).split())
    if _is_lost_connection(error):
        return f"the connection was lost before the last row: {cause}"
    return f"the query failed: {cause}"


def _packed(values: Sequence[Any]) -> _Chunk:
    """Convert values that are all of one type, since Python's objects take far more memory."""
    kinds = set(map(type, values)) - {type(None)}
    zones = {value.tzinfo for value in values if value} if kinds == {datetime.datetime} else ()
    if len(kinds) <= 1 and len(zones) <= 1 and kinds <= _EXACT_IN_ARROW:
        with suppress(pa.ArrowException, OverflowError, TypeError):  # such as too many digits
            return pa.array(values, from_pandas=True)
    return values


def _joined(chunks: list[_Chunk], decimal: str) -> Values:
    """Join a column's chunks under one type."""
    if chunks and all(isinstance(chunk, pa.Array) for chunk in chunks):
        tables = [pa.table({"column": chunk}) for chunk in chunks]
        # Arrow makes room for the longest decimal, but would also round one to join it to a float.
        are_decimals = all(
            pa.types.is_decimal(kind) or pa.types.is_null(kind)
            for table in tables
            for kind in table.schema.types
        )
        with suppress(pa.ArrowException):
            promotion = "permissive" if are_decimals else "default"
            return pa.concat_tables(tables, promote_options=promotion)[0]
    lists = (chunk.to_pylist() if isinstance(chunk, pa.Array) else chunk for chunk in chunks)
    return from_objects([value for values in lists for value in values], decimal)
