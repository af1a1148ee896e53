"""A table with every type that a warehouse exports, and checks for tables from other sources."""

import datetime
import sqlite3
import traceback
import uuid
from contextlib import closing, suppress
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from protocol.errors import InputError
from tests.helpers.tables import train
from vfl.tasks.fingerprint import fingerprint

# The name of each column, with its type in PostgreSQL and in Arrow.
TYPES = {
    "id": ("bigint", pa.int64()),
    "account": ("bigint", pa.int64()),
    "token": ("uuid", pa.string()),
    "amount": ("numeric(12, 2)", pa.decimal128(12, 2)),
    "rate": ("double precision", pa.float64()),
    "is_new": ("boolean", pa.bool_()),
    "opened": ("date", pa.date32()),
    "seen": ("timestamp", pa.timestamp("us")),
    "paid": ("timestamptz", pa.timestamp("us", "Europe/Berlin")),
    "waited": ("interval", pa.duration("us")),
    "region": ("text", pa.string()),
    "unused": ("text", pa.string()),
    "y": ("integer", pa.int32()),
}
READING = {"label": "y", "categorical": ["account", "token"]}


def typed_table(rows=60):
    """Return a table in the order of its ids. The first rows of most columns are null."""
    rng = np.random.default_rng(0)
    start = datetime.datetime(2024, 1, 1, 0, 30)
    records = []
    for row in range(rows):
        moment = start + datetime.timedelta(days=int(rng.integers(365)), microseconds=row)
        features = {
            "account": 2**60 + row % 3,
            "token": str(uuid.UUID(int=2**100 + row % 4)),
            "amount": Decimal(int(rng.integers(10 ** (1 + row // 10)))) / 100,
            "rate": rng.normal(),
            "is_new": bool(rng.integers(2)),
            "opened": moment.date(),
            "seen": moment,
            "paid": moment.replace(tzinfo=ZoneInfo("Europe/Berlin")),
            "waited": datetime.timedelta(hours=int(rng.integers(99))),
            "region": ["north", "süd", "007"][row % 3],
        }
        present = {
            name: value for name, value in features.items() if row > 7 and rng.random() > 0.1
        }
        records.append({"id": 2**62 + row, "y": int(features["rate"] > 0), **present})
    return pa.Table.from_pylist(records, pa.schema({name: TYPES[name][1] for name in TYPES}))


def as_read(source, **options):
    """Return all that training takes from a source: its table's fingerprint, and its schema."""
    loaded = train(source, **options)
    return fingerprint(loaded.table), loaded.schema


def sqlite_url(path, **frames):
    """Save each DataFrame as a table of a SQLite file, and return that file's URL."""
    with closing(sqlite3.connect(path)) as connection:
        for name, frame in frames.items():
            frame.to_sql(name, connection, index=False, if_exists="replace")
    return f"sqlite:///{path}"


def refusal(source, match, kind=InputError, **options):
    """Return the traceback of the reader's refusal, with even the errors that it suppresses."""
    with pytest.raises(kind, match=match) as caught:
        train(source, **options)
    error = caught.value
    lines = []
    while error is not None:
        lines += traceback.format_exception_only(error)
        error = error.__context__
    return "".join(lines)


def files_holding(text, folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    holding = []
    for path in files:
        with suppress(FileNotFoundError):  # a running agent removes its locks and journals
            if text.encode() in path.read_bytes():
                holding.append(path.name)
    return holding
