"""Tables of Polars and Arrow."""

import uuid

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from protocol.errors import InputError
from tests.helpers.sources import READING, as_read, typed_table
from vfl.config.settings import Settings
from vfl.runtime import pipe

TABLE = typed_table()
TABLE = TABLE.append_column("grade", pa.array(["1", "2", None] * 20).dictionary_encode())
TABLE = TABLE.append_column("notes", [[[1]] * 60])


def with_uuids(table):
    tokens = [text and uuid.UUID(text).bytes for text in table["token"].to_pylist()]
    return table.set_column(2, "token", pa.array(tokens, pa.uuid()))


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.to_reader(7),
        pytest.param(with_uuids, marks=pytest.mark.skipif(not hasattr(pa, "uuid"), reason="old")),
        pl.from_arrow,
        lambda table: pl.from_arrow(table).lazy(),
    ],
)
def test_a_table_is_read_as_from_parquet_here_and_in_another_process(convert, tmp_path):
    pq.write_table(TABLE, tmp_path / "bank.parquet")
    options = READING | {"drop": "notes"}
    expected = as_read(tmp_path / "bank.parquet", **options)
    frame = Settings({"data": convert(TABLE)}).data
    assert as_read(frame, **options) == expected
    assert as_read(pipe.decode(pipe.encode(frame), object), **options) == expected


def test_a_lazy_table_that_fails_is_an_input_error():
    with pytest.raises(InputError, match=r"the LazyFrame cannot be read.*typo"):
        _ = Settings({"data": pl.LazyFrame({"a": [1]}).select("typo")}).data
