"""Tables at fsspec URLs: in memory, over HTTP and on a real S3 server."""

import gzip
import io
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from protocol.errors import Transient
from tests.helpers.processes import customers
from tests.helpers.relay import Connection, Relay
from tests.helpers.servers import S3
from tests.helpers.sources import READING, as_read, refusal, typed_table
from tests.helpers.tables import train

ROWS = customers(40)
CSV = ROWS.to_csv(index=False).encode()


@pytest.fixture
def memory():
    files = fsspec.filesystem("memory")
    files.pipe("/bank/rows.csv", CSV)
    files.pipe({f"/bank/parts/k={k}/0.parquet": ROWS[k::2].to_parquet() for k in (0, 1)})
    yield files
    files.rm("/bank", recursive=True)


@pytest.fixture(scope="module")
def s3():
    with pytest.MonkeyPatch.context() as patch:
        yield S3(patch)


def test_every_kind_of_file_is_read_as_from_a_disk(memory, tmp_path):
    workbook = io.BytesIO()
    ROWS.to_excel(workbook, index=False)
    contents = {
        "a.csv": CSV,
        "a.csv.gz": gzip.compress(CSV),
        "a.xlsx": workbook.getvalue(),
        "a.parquet": ROWS.to_parquet(),
    }
    for name, content in contents.items():
        memory.pipe(f"/bank/{name}", content)
        (tmp_path / name).write_bytes(content)
        expected = as_read(tmp_path / name)
        assert as_read(f"memory://bank/{name}") == as_read(f"file://{tmp_path}/{name}") == expected


def test_a_folder_on_s3_is_read_as_from_a_disk(s3, tmp_path):
    table = typed_table().append_column("branch", [["007", "a/b", None] * 20])
    pq.write_to_dataset(table, tmp_path, partition_cols=["branch"])
    for path in tmp_path.rglob("*.parquet"):
        s3.put(f"typed/{path.relative_to(tmp_path)}", path.read_bytes())
    s3.put("typed/_SUCCESS", b"done")
    (tmp_path / "_SUCCESS").touch()
    options = READING | {"categorical": ["account", "token", "branch"]}
    expected = as_read(tmp_path, **options)
    assert expected[1].features[-1].categories == ("007", "a/b")
    assert as_read(f"s3://{s3.bucket}/typed/", **options) == expected


def test_a_folder_that_cannot_be_listed_gives_no_table(memory, monkeypatch):
    assert len(train("memory://bank/parts").table) == 40
    list_folder = MemoryFileSystem.ls

    def refuse_one(self, path, **options):
        if path.endswith("k=1"):
            raise PermissionError("denied")
        return list_folder(self, path, **options)

    monkeypatch.setattr(MemoryFileSystem, "ls", refuse_one)
    refusal("memory://bank/parts", "cannot read it: denied")


def test_a_folder_that_changes_while_it_is_read_gives_no_table(memory, monkeypatch):
    read = MemoryFileSystem.cat_file

    def read_and_add(self, path):
        self.pipe("/bank/parts/k=2/0.parquet", b"late")
        return read(self, path)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", read_and_add)
    with pytest.raises(Transient, match="changed while it was being read"):
        train("memory://bank/parts")


def test_a_file_that_arrives_in_part_gives_no_table(memory, monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "cat_file", lambda *_: CSV[: CSV.index(b"\n", 200)])
    refusal("memory://bank/rows.csv", "bytes arrived of a file that had")


def test_a_mistake_is_named(memory, monkeypatch):
    refusal("memory://bank/typo.csv", "no such file")
    memory.pipe("/bank/parts/_delta_log/0.json", b"{}")
    refusal("memory://bank/parts", "a Delta table")
    monkeypatch.setattr("vfl.tables.limits.MAX_TEXT_BYTES", 100)
    monkeypatch.delattr(MemoryFileSystem, "cat_file")
    refusal("memory://bank/rows.csv", "more than 100 bytes")


def test_a_missing_file_system_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.setattr(sys.modules["fsspec.registry"], "_registry", {})
    monkeypatch.setattr(sys.modules["fsspec.registry"], "registry", {})
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "none")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "none")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    refusal("s3://bucket/a.csv", "install vfl's extra 's3'")


def test_a_signed_link_is_read_and_never_quoted(tmp_path):
    ROWS.to_parquet(tmp_path / "a.parquet")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        assert as_read(f"{site}/a.parquet?signature=hunter2") == as_read(ROWS)
        assert "hunter2" not in refusal(f"{site}/b.parquet?signature=hunter2", "404")
        assert "hunter2" not in refusal(f"zip://a.csv::{site}/a.parquet?token=hunter2", "zip")
        server.shutdown()


def test_a_connection_to_s3_that_is_lost_halfway_gives_all_rows_or_none(s3, monkeypatch):
    url = s3.put("long.csv", customers(5000).to_csv(index=False).encode())
    with Relay(s3.address, faults=[(60_000, Connection.reset)]) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{relay.address}")
        assert len(train(url).table) == 5000  # s3fs tries again
        assert not relay.faults
        monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
        relay.faults = [(60_000, Connection.reset)] * 9
        refusal(url, "cannot read it")


def test_a_wrong_key_for_s3_is_an_error(s3, monkeypatch):
    url = s3.put("rows.csv", CSV)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    assert "hunter2" not in refusal(url, "cannot read it")
