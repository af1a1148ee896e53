"""The `vfl` command, with every party in a real process."""

import contextlib
import json
import multiprocessing
import random
import signal
import subprocess
import sys

import pandas as pd
import psutil
import pytest

from protocol.errors import InputError
from tests.helpers.errors import raises_with_flags
from tests.helpers.processes import (
    SMALL_KEY,
    SMALL_KEY_FLAGS,
    bank_and_telco,
    customers,
    parties_of,
    run_vfl,
    start_vfl,
    succeeded,
    together,
    wait_until,
    write_job,
)
from vfl.cli import audit, demo, predict, report, train  # noqa: F401 (they add their commands)
from vfl.cli.app import app
from vfl.runtime.local import LocalRunner

FILES = ["--active", "bank.csv", "--passive", "telco=telco.csv"]
TRAIN = ["train", *FILES, "--label", "y", "--depth", "2", *SMALL_KEY_FLAGS]
CLIENTS = [text for number in range(4) for text in ("--client", f"c{number}.csv")]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, table in zip(("bank", "telco"), bank_and_telco(), strict=True):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    for number in range(4):
        customers(60, number).to_csv(tmp_path / f"c{number}.csv", index=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def call(*arguments):
    """Run a command in this process. Its parties still get their own."""
    app(list(map(str, arguments)), standalone_mode=False)


def running(processes):
    alive = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            alive += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return alive


def after_line(process, start):
    assert any(line.startswith(start) for line in process.stderr), f"no line {start!r}"


@pytest.mark.slow
def test_train_and_predict_beside_modules_named_like_ours(folder):
    for name in ("protocol", "parties", "numpy"):
        (folder / f"{name}.py").write_text("raise SystemExit('shadowed')")
    telco = pd.read_csv("telco.csv").rename(columns={"id": "msisdn", "d": "MARKER"})
    telco[3:].to_csv("telco.csv", index=False)
    own = ["--id", "telco=msisdn", "--drop", "MARKER", "--positive-label", "1"]
    trained = run_vfl(*TRAIN, "--trees", "2", *own, cwd=folder, cold=True)
    assert trained.returncode == 0, trained.stderr
    assert "matched rows: 117" in trained.stdout and "tree 2/2" in trained.stderr
    assert not any(b"MARKER" in path.read_bytes() for path in folder.glob("run/active/*"))
    assert "label" not in json.loads((folder / "run/telco/manifest.json").read_text())["settings"]

    # As if the run had been killed after the active party's commit and before the telco's.
    (folder / "run/telco/training").mkdir()
    for name in ("manifest.json", "share.json", "summary.json"):
        (folder / "run/telco" / name).rename(folder / "run/telco/training" / name)
    unnamed = ["--active", "bank.csv", "--passive", "telco.csv"]
    scored = run_vfl("predict", "run", *unnamed, "--out", "scores.csv", cwd=folder, cold=True)
    assert "3 have empty cells" in scored.stdout, scored.stderr
    scores = pd.read_csv("scores.csv")
    bank = pd.read_csv("bank.csv")
    assert list(scores) == ["id", "prediction", "probability"] and scores.id.equals(bank.id)
    assert (scores.prediction == bank.y).mean() > 0.75

    for arguments, cause in [
        (TRAIN, "already holds a model"),
        (["predict", "run", *unnamed, "--out", "./bank.csv"], "is an input"),
        (["predict", "run", *unnamed, "--out", "run/telco/share.json"], "is an input"),
        (["predict", "run", "--active", "bank.csv"], "one --passive table for each of: telco"),
        (["predict", "run", "--data", "bank.csv"], "use --active and --passive"),
    ]:
        with raises_with_flags(InputError, match=cause):
            call(*arguments)


@pytest.mark.slow
def test_a_bad_file_gives_one_message_and_may_be_tried_again(folder):
    (folder / "telco.csv").write_text("id,c\n1,2\n1,3\n")
    failed = run_vfl(*TRAIN, cwd=folder)
    (message,) = [line for line in failed.stderr.splitlines() if not line.startswith("active: ")]
    assert message.startswith("error: telco, telco.csv: ") and "duplicate" in message
    assert (failed.returncode, failed.stdout) == (1, "")
    (folder / "telco.csv").write_text("id,c\n1,2\n2,3\n")
    with pytest.raises(InputError, match="no party has a column 'zip'"):
        call(*TRAIN, "--drop", "a,zip")
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*TRAIN, "--mu", "1"], r"--mu\) does not apply to secureboost"),
        ([*TRAIN, "--trees", "many"], r"--trees\) cannot be 'many'"),
        ([*TRAIN, "--algorithm", "fedavg"], "fedavg needs clients"),
        ([*TRAIN, "--monotone", "a"], "takes COLUMN=SIGN"),
        ([*TRAIN, "--passive", "telco=c0.csv"], "two parties are named telco"),
        ([*TRAIN, "--client", "c0.csv"], "either --client"),
        (["train", *CLIENTS, "--key-bits", "3072"], "for vertical jobs"),
        (["predict", "nowhere", *FILES], "holds no trained model"),
    ],
)
def test_a_mistake_on_the_command_line_is_named_before_any_party_starts(folder, arguments, cause):
    with raises_with_flags(InputError, match=cause):
        call(*arguments)
    assert not (folder / "run").exists()


def test_settings_go_to_all_parties_or_to_the_one_named(folder, monkeypatch):
    def stop(runner, request):
        given.update({party.name: runner.settings.of_party(party) for party in runner.plan.parties})
        given["optional"] = runner.settings.optional_columns("telco")
        raise StopIteration

    given = {}
    monkeypatch.setattr(LocalRunner, "run", stop)
    (folder / "own.toml").write_text("min_overlap = 7")
    flags = "--encoding gbk --encoding telco=latin-1 --drop a,b --drop telco=c --monotone telco=1"
    flags += " --monotone telco=d=-1 --validation c0.csv --settings telco=own.toml"
    with pytest.raises(StopIteration):
        call(*TRAIN, *flags.split())
    shared = {"label": "y", "drop": ("a", "b"), "monotone": {"telco": 1}, "encoding": "gbk"}
    assert given["active"] == shared | {"data": "bank.csv", "validation": "c0.csv"}
    assert given["telco"] == shared | {
        "data": "telco.csv",
        "encoding": "latin-1",
        "drop": ("a", "b", "c"),
        "monotone": {"telco": 1, "d": -1},
        "min_overlap": 7,
    }
    assert given["optional"] == ["a", "b", "telco"]


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_party_outlives_the_launcher(folder, ending):
    process = start_vfl(*TRAIN, "--trees", "100000", cwd=folder, cold=True)
    try:
        after_line(process, "telco: ")
        parties = psutil.Process(process.pid).children()
    finally:
        process.send_signal(ending)
    errors = process.communicate()[1]
    wait_until(lambda: not running(parties), seconds=30)
    assert len(parties) == 2 and "Traceback" not in errors
    if ending == signal.SIGTERM:
        assert process.returncode == 130 and errors.endswith("error: interrupted\n")


@pytest.mark.slow
def test_parties_killed_at_seeded_points_resume_to_the_same_model(folder):
    parameters = {"trees": 40, "depth": 2, "subsample": 0.7, "colsample_bytree": 0.7, **SMALL_KEY}
    flags = ["--trees", "40", "--subsample", "0.7", "--colsample-bytree", "0.7", "--resume"]
    rng = random.Random(0)
    for victim, tree in (("telco", rng.randint(1, 5)), ("active", rng.randint(20, 25))):
        process = start_vfl(*TRAIN, *flags, cwd=folder)
        try:
            after_line(process, f"tree {tree}/")
            parties = parties_of(process)
            parties[victim].kill()
            errors = process.communicate()[1]
        finally:
            process.kill()
        assert f"error: {victim}: its process was killed" in errors
        assert "--resume" in errors
        assert process.returncode == 75 and not running(parties.values())
    job = write_job(folder, {"active": "active", "telco": "passive"}, **parameters)
    tables = {"active": {"data": "bank.csv", "label": "y"}, "telco": {"data": "telco.csv"}}
    outcomes = together(
        job, tables, lenient=False, resume=True
    )  # with the limits that it began with
    assert succeeded(outcomes)["active"].steps[0].done >= 19
    succeeded(together(job, tables, out="unbroken"))
    resumed, unbroken = (together(job, tables, task="predict", out=o) for o in ("run", "unbroken"))
    assert resumed["active"].equals(unbroken["active"])


@pytest.mark.slow
def test_a_horizontal_run_goes_on_without_a_killed_client(folder):
    flags = ["--algorithm", "fedavg", "--label", "y", "--rounds", "40"]
    process = start_vfl("train", *CLIENTS, *flags, cwd=folder)
    try:
        after_line(process, "round 1/")
        parties_of(process)["client2"].kill()
        errors = process.communicate()[1]
    finally:
        process.kill()
    assert process.returncode == 0 and "round 40/40" in errors and "client2" in errors, errors
    new = customers(1000, seed=9)
    new.to_csv("new.csv", index=False)
    call("predict", "run", "--data", "new.csv")
    assert (pd.read_csv("scores.csv").prediction == new.y).mean() > 0.8


@pytest.mark.slow
def test_the_launcher_and_the_help_import_nothing_heavy():
    script = """
import contextlib, sys, vfl.cli
sys.argv = ["vfl", "train", "--help"]
with contextlib.suppress(SystemExit):
    vfl.cli.main()
import vfl.runtime.local
assert not {"pandas", "numba", "grpc", "matplotlib"} & set(sys.modules)
"""
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert shown.returncode == 0 and "--reg-lambda" in shown.stdout, shown.stderr


@pytest.mark.slow
def test_the_demo_shows_what_the_partner_adds(capsys):
    call("demo")
    alone, joint = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[1:3])
    assert 0.55 < alone < joint - 0.1
