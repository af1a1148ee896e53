"""Whole jobs whose tables are in databases, at URLs, or in Polars and Arrow."""

import pickle
import stat
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone

import vfl
from protocol.errors import InputError, PeerError
from tests.helpers.agents import running_agent, write_policy
from tests.helpers.jobs import PAIR
from tests.helpers.processes import (
    SMALL_KEY,
    bank_and_telco,
    customers,
    run_vfl,
    wait_until,
    write_job,
)
from tests.helpers.servers import S3, PostgreSQL
from tests.helpers.serving import Service
from tests.helpers.sources import files_holding, sqlite_url
from vfl.agent.source import PolicySource
from vfl.store.folder import RunFolder
from vfl.store.ledger import Ledger

pytestmark = pytest.mark.slow

BANK, TELCO = bank_and_telco(120)
TREES = {"trees": 2, "depth": 2, **SMALL_KEY}
FLAGS = ["--trees=2", "--depth=2", "--key-bits=512", "--insecure-small-key"]


def rows_of(frame):
    return list(frame.itertuples(index=False))


def test_a_model_is_trained_and_scores_from_postgresql_and_s3(tmp_path, monkeypatch):
    database = PostgreSQL()
    s3 = S3(monkeypatch)
    s3.put("telco/0.parquet", TELCO[:50].to_parquet(index=False))
    s3.put("telco/1.parquet", TELCO[50:].to_parquet(index=False))
    monkeypatch.setenv("VFL_TRACEBACK", "1")
    printed = []

    def run(*arguments, url=database.url):
        tables = ["--active", url, "--passive", f"s3://{s3.bucket}/telco/"]
        result = run_vfl(*arguments, *tables, cwd=tmp_path)
        printed.append(result.stdout + result.stderr)
        return result.returncode

    with database.table("id int, a numeric(5, 2), b float8, y int", rows_of(BANK)) as name:
        shuffled = f"--query=active=SELECT * FROM {name} ORDER BY random() -- remark"
        assert run("train", shuffled, "--label=y", "--subsample=0.7", *FLAGS) == 0, printed
        monkeypatch.setenv("PGPASSWORD", database.password)
        bare = database.url.replace(f":{database.password}", "")
        ordered = f"--query=SELECT * FROM {name} ORDER BY id"
        assert run("predict", "run", ordered, "--out=scores.csv", url=bare) == 0, printed
    assert run("predict", "run", ordered, "--out=none.csv") != 0
    assert f'the query failed: relation "{name}" does not exist' in printed[-1]

    with vfl.SecureBoost(subsample=0.7, **TREES) as model:
        model.fit(active=BANK, passive=TELCO, label="y", verbose=False)
        expected = model.predict(active=BANK, passive=TELCO)
    assert expected.probability.nunique() > 2
    assert np.allclose(pd.read_csv(tmp_path / "scores.csv").probability, expected.probability)
    (record,) = RunFolder(tmp_path / "run/active").manifest().sources
    assert record.name == f"postgresql://***@{database.address}/postgres"
    for secret in (database.password, s3.password, "remark"):
        assert secret not in "".join(printed)
        assert not files_holding(secret, tmp_path)


@pytest.mark.parametrize("command", [["train"], ["train", "job.toml"], ["predict"]])
def test_a_url_in_the_wrong_place_is_not_quoted(tmp_path, command):
    result = run_vfl(*command, "postgresql://ann:hunter2@db/loans", cwd=tmp_path)
    assert "***@db/loans" in result.stderr
    assert "hunter2" not in result.stderr


def test_python_takes_polars_arrow_and_queries(tmp_path):
    url = sqlite_url(tmp_path / "both.db", bank=BANK, telco=TELCO)
    with vfl.SecureBoost(**TREES) as model:
        fit = {"label": "y", "out": tmp_path / "run", "verbose": False}
        model.fit(
            active=url,
            query="SELECT * FROM bank WHERE id < 90",
            validation_query="SELECT * FROM bank WHERE id >= 90",
            passive=pl.DataFrame(TELCO).lazy(),
            **fit,
        )
        expected = model.predict(active=BANK, passive=TELCO).probability
        scores = model.predict(active=pa.table(BANK), passive=url, query="SELECT * FROM telco")
        assert scores.id.tolist() == BANK.id.tolist()
        assert scores.probability.tolist() == expected.tolist()
        with pytest.raises(InputError, match="needs a table that is the URL of a database"):
            model.predict(active=BANK, passive=TELCO, query="SELECT * FROM bank")
    assert len(RunFolder(tmp_path / "run/active").summary().validation.labels) == 30


def test_clients_read_any_source_and_a_model_scores_any(tmp_path):
    rows = customers(90).drop(columns="id")
    url = sqlite_url(tmp_path / "clients.db", first=customers(90)[:30])
    options = {"algorithm": "fedavg", "label": "y", "rounds": 2}
    expected = vfl.simulate(clients=[rows[:30], rows[30:60], rows[60:]], **options)
    query = "SELECT * FROM first ORDER BY random()"
    others = [pl.DataFrame(rows[30:60]), pa.table(rows[60:])]
    simulation = vfl.simulate(clients=[url, *others], query=query, **options)
    assert np.array_equal(simulation.weights, expected.weights)
    scores = expected.predict(rows[:30]).probability.tolist()
    assert simulation.predict(pl.DataFrame(rows[:30])).probability.tolist() == scores
    assert simulation.predict(url, query="SELECT * FROM first").probability.tolist() == scores


def test_an_estimator_takes_polars_and_a_query(tmp_path):
    url = sqlite_url(tmp_path / "telco.db", telco=TELCO)
    features = BANK.drop(columns="y")
    options = {"query": "SELECT * FROM telco"}
    with vfl.Classifier(vfl.SecureBoost(**TREES), passive=url, options=options) as estimator:
        estimator.fit(pl.DataFrame(features), pl.Series(BANK.y))
        assert estimator.score(pa.table(features), BANK.y) > 0.75


def test_an_estimator_pickles_neither_a_password_nor_a_table():
    url = "postgresql://ann:hunter2@db/telco"
    passive = {"telco": url, "shop": pl.DataFrame({"x": ["hunter2"]}), "mall": "s3://mall/a.csv"}
    estimator = vfl.Classifier(passive=passive)
    stored = pickle.dumps(estimator)
    assert b"hunter2" not in stored
    assert pickle.loads(stored).passive["mall"] == passive["mall"]
    assert clone(estimator).passive["telco"] == url


def test_an_accepted_invitation_keeps_a_password_to_its_owner(tmp_path):
    database = PostgreSQL()
    for name in PAIR:
        (tmp_path / name).mkdir()
    run_vfl("invite", "telco", "--name=bank", "--address=127.0.0.1:7000", cwd=tmp_path / "bank")
    query = "SELECT i AS id, i % 3 AS c FROM generate_series(1, 9) AS i"
    table = ["--data", database.url, "--query", query]
    result = run_vfl("accept", "../bank/telco.invite", *table, cwd=tmp_path / "telco")
    assert result.returncode == 0, result.stderr
    assert database.password not in result.stdout + result.stderr
    assert files_holding(database.password, tmp_path) == ["policy.toml"]
    policy = tmp_path / "telco/policy.toml"
    assert stat.S_IMODE(policy.stat().st_mode) == 0o600
    (grant,) = PolicySource(policy).policy.grants
    assert (grant.settings["data"], grant.settings["query"]) == (database.url, query)


def test_an_agent_trains_serves_and_erases_from_postgresql(tmp_path):
    database = PostgreSQL()
    job = write_job(tmp_path, PAIR, **TREES)
    BANK.to_csv(tmp_path / "bank.csv", index=False)
    side = {"name": "bank", "data": BANK, "identity": tmp_path / "keys", "out": tmp_path / "run"}

    def reported():
        with closing(Ledger(tmp_path / "telco-runs")) as ledger:
            return " ".join(ledger.problems().values())

    def status_of(number):
        response = client.post("/score", json={"records": [{"id": number}]})
        return response.json()["results"][0]["status"] if response.is_success else None

    with database.table("id int, c float8, d float8", rows_of(TELCO)) as name:
        table = {"data": database.url, "query": f"SELECT * FROM {name}"}
        policy = write_policy(job, settings=table | {"refresh": 1, "max_stale": 0})
        with running_agent(policy) as agent:
            database.execute(f"ALTER TABLE {name} RENAME TO {name}_away")
            with pytest.raises(PeerError) as refusal:
                vfl.run_party(job, **side, label="y", verbose=False)
            database.execute(f"ALTER TABLE {name}_away RENAME TO {name}")
            assert name not in str(refusal.value)
            assert "could not be read" in reported()
            vfl.run_party(job, **side, label="y", verbose=False)
            options = ["--name=bank", "--data=bank.csv", "--identity=keys", "--port=0"]
            service = Service(tmp_path, job, *options)
            try:
                service.wait_for("ready")
                with service.client(tmp_path) as client:
                    assert status_of(5) == "scored"
                    database.execute(f"ALTER TABLE {name} RENAME c TO lost")
                    wait_until(lambda: status_of(5) is None and reported(), 60)
                    database.execute(f"DELETE FROM {name} WHERE id = 5")
                    database.execute(f"ALTER TABLE {name} RENAME lost TO c")
                    wait_until(lambda: status_of(5) == "unmatched", 60)
                    assert not reported()

                    ids = ["--ids", database.url, "--query", "SELECT 7 AS id"]
                    erasure = run_vfl("erase", "telco-runs", *ids, cwd=tmp_path)
                    assert "the table customers still has 1 row" in erasure.stdout
                    assert [status_of(7), status_of(8)] == ["unmatched", "scored"]
            finally:
                service.process.kill()
    assert database.password not in erasure.stdout + erasure.stderr + agent.log()
    assert files_holding(database.password, tmp_path) == ["telco.toml"]
