"""Tables that queries give, from SQLite and from a real PostgreSQL server."""

import sqlite3
import sys
from contextlib import closing

import pandas as pd
import pyarrow.parquet as pq
import pytest

from protocol.errors import Transient
from tests.helpers.processes import customers
from tests.helpers.relay import Connection, Relay
from tests.helpers.servers import PostgreSQL
from tests.helpers.sources import READING, TYPES, as_read, refusal, sqlite_url, typed_table
from tests.helpers.tables import score, train, values

ROWS = customers(40)
ALL = "SELECT * FROM loans"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("vfl.tables.database.BATCH_ROWS", 7)


@pytest.fixture
def url(tmp_path):
    return sqlite_url(tmp_path / "bank.db", loans=ROWS)


@pytest.fixture(scope="module")
def server():
    return PostgreSQL()


@pytest.fixture(scope="module")
def typed(server):
    rows = [list(row.values()) for row in typed_table().to_pylist()]
    with server.table(", ".join(f"{name} {TYPES[name][0]}" for name in TYPES), rows) as name:
        yield name


def test_every_type_of_postgresql_is_read_as_from_parquet(server, typed, tmp_path):
    pq.write_table(typed_table(), tmp_path / "bank.parquet")
    expected = as_read(tmp_path / "bank.parquet", **READING)
    query = f"SELECT * FROM {typed} ORDER BY random();"
    for zone in ("UTC", "America/New_York"):
        url = f"{server.url}?options=-cTimeZone%3D{zone}"
        assert as_read(url, query=query, **READING) == expected


@pytest.mark.parametrize(
    ("cell", "id"),
    [
        ("12345678901234567890123456789012345678901", "12345678901234567890123456789012345678901"),
        ("1200.00::numeric(9, 2)", "1200"),
        ("'0000000A-0000-0000-0000-000000000001'::uuid", "0000000a-0000-0000-0000-000000000001"),
        ("'007'::char(9)", "007"),
    ],
)
def test_an_id_keeps_every_digit(server, cell, id):
    assert train(server.url, query=f"SELECT {cell} AS id, 1 AS x").table.ids.tolist() == [id]


def test_decimals_of_any_scale_and_their_nan_are_numbers(server):
    cell = "CASE WHEN i = 20 THEN 'NaN' WHEN i > 7 THEN i / 8.0 ELSE i * 1e9 END"
    query = f"SELECT i AS id, {cell} AS x FROM generate_series(1, 20) AS i"
    expected = [i / 8 if i > 7 else i * 1e9 for i in range(1, 20)]
    assert values(train(server.url, query=query).table) == {"x": [*expected, None]}


def test_a_column_of_documents_is_refused_unless_it_is_dropped(server):
    query = "SELECT 1 AS id, 2 AS x, '{}'::jsonb AS notes"
    refusal(server.url, "column 'notes': a cell holds a dict", query=query)
    assert values(train(server.url, query=query, drop="notes").table) == {"x": [2]}


def test_a_column_whose_type_changes_between_batches_is_read_as_a_whole(url):
    amount = "CASE WHEN id < 7 THEN NULL WHEN id < 14 THEN id ELSE id + 0.5 END"
    code = "CASE WHEN id < 30 THEN 1 ELSE 'b' END"
    query = f"SELECT id, {amount} AS amount, {code} AS code FROM loans"
    assert values(train(url, query=query, categorical="code").table) == {
        "amount": [None] * 7 + [*range(7, 14)] + [i + 0.5 for i in range(14, 40)],
        "code": ["1"] * 30 + ["b"] * 10,
    }


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_query_stays_as_it_was_typed(url, database):
    text = "50% :a %s %(b)s ? {c} $1"
    query = f"SELECT 7 % 4 AS id, '{text}' AS x -- a remark"
    loaded = train(url if database == "sqlite" else PostgreSQL().url, query=query, categorical="x")
    assert loaded.table.ids.tolist() == ["3"]
    assert values(loaded.table) == {"x": [text]}


@pytest.mark.parametrize("query", ["DROP TABLE loans", "DELETE FROM loans RETURNING *"])
def test_a_query_changes_nothing_in_sqlite(url, tmp_path, query):
    refusal(url, "the query failed: .*readonly", query=query)
    with closing(sqlite3.connect(tmp_path / "bank.db")) as connection:
        assert len(connection.execute(ALL).fetchall()) == len(ROWS)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM {0} RETURNING *",
        "SELECT 1; COMMIT; DELETE FROM {0}; COMMIT",
        "WITH gone AS (DELETE FROM {0} RETURNING *) SELECT * FROM gone",
    ],
)
def test_a_query_changes_nothing_in_postgresql(server, typed, query):
    refusal(server.url, "the query failed", query=query.format(typed))
    assert len(train(server.url, query=f"SELECT id, rate FROM {typed}").table) == 60


def test_training_does_not_depend_on_the_order_of_the_rows(url):
    assert as_read(url, query=f"{ALL} ORDER BY random()", label="y") == as_read(ROWS, label="y")
    without_ids = "SELECT random() AS noise, y, a, b FROM loans ORDER BY random()"
    options = {"query": without_ids, "label": "y", "drop": "noise", "id_required": False}
    assert as_read(url, **options) == as_read(url, **options)


def test_scores_follow_the_order_of_the_query_and_a_partner_has_its_own(url):
    trained = train(ROWS, label="y")
    query = f"{ALL} ORDER BY a, id"
    expected = ROWS.sort_values(["a", "id"]).id.astype(str).tolist()
    assert score(url, trained, query=query).table.ids.tolist() == expected
    ids = score(url, trained, partner=True, query=query).table.ids
    assert ids.tolist() == trained.table.ids.tolist()


def test_a_message_counts_rows_as_the_query_gave_them(url):
    query = "SELECT NULLIF(id, 37) AS id, a FROM loans ORDER BY loans.id DESC"
    refusal(url, "row 3: the id is empty", query=query)


def test_validation_rows_come_from_a_query_or_a_file(url, tmp_path):
    first = f"{ALL} WHERE id < 30"
    expected = as_read(ROWS[:30], validation=ROWS[30:], label="y")
    other = sqlite_url(tmp_path / "other.db", loans=ROWS[30:])
    for source, options in [
        (url, {"query": first, "validation": url, "validation_query": f"{ALL} WHERE id >= 30"}),
        (url, {"query": first, "validation": ROWS[30:]}),
        (ROWS[:30], {"query": ALL, "validation": other}),
    ]:
        assert as_read(source, label="y", **options) == expected
    refusal(url, "to select other rows", query=ALL, validation=url, label="y")


def test_a_mistake_is_named(url, tmp_path):
    refusal(url, "If it is a database, pass `query`")
    refusal(url, "the query failed: no such table: lones", query="SELECT * FROM lones")
    refusal(url, "no rows", query=f"{ALL} WHERE 0")
    refusal(url, "duplicate column name 'a'", query="SELECT id, a, b AS a FROM loans")
    refusal(pd.DataFrame(), "`query` needs the URL of a database", query=ALL)
    refusal(f"sqlite:///{tmp_path}/typo.db", "no such file", query=ALL)
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.parametrize(
    ("scheme", "module", "advice"),
    [
        ("postgresql", "sqlalchemy", "extra 'sql'"),
        ("postgresql", "psycopg", "extra 'postgresql'"),
        ("mysql+pymysql", "pymysql", "pymysql.*install this database's driver"),
        ("warehouse", "warehouse", "install the SQLAlchemy dialect"),
    ],
)
def test_a_missing_library_is_named(monkeypatch, scheme, module, advice):
    monkeypatch.setitem(sys.modules, module, None)
    assert "hunter2" not in refusal(f"{scheme}://ann:hunter2@127.0.0.1/a", advice, query=ALL)


def test_an_endless_query_is_refused_at_the_limit(url, monkeypatch):
    monkeypatch.setattr("vfl.tables.limits.MAX_ROWS", 100)
    query = "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n) SELECT * FROM n"
    refusal(url, "more than 100 rows", query=query)


def test_a_query_that_fails_halfway_gives_no_table(server):
    query = "SELECT i AS id, 1 / (50 - i) AS x FROM generate_series(1, 99) AS i"
    refusal(server.url, "the query failed: division by zero", query=query)


def test_a_connection_that_is_lost_halfway_gives_no_table(server, caplog):
    query = "SELECT i AS id, repeat('x', 200) AS x FROM generate_series(1, 200) AS i"
    with Relay(server.address, faults=[(20_000, Connection.reset)]) as relay:
        url = server.url.replace(server.address, relay.address)
        message = refusal(url, "the connection was lost", Transient, query=query)
        assert server.password not in message
        assert not caplog.text
        assert len(train(url, query=query, categorical="x").table) == 200


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hunter2@{}/postgres",
        "postgresql://{}/postgres?user=ann&password=hunter2",
        "postgresql://{}/postgres?sslmode=hunter2",
    ],
)
def test_no_refusal_quotes_a_password(server, url):
    assert "hunter2" not in refusal(url.format(server.address), "failed", query=ALL)
