"""Follow docs/how-to/deployment.md from two folders that hold only tables, with real processes."""

import re
import shlex
import shutil
import signal
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path

import pandas as pd
import pytest

import vfl
from tests.helpers.agents import running_agent
from tests.helpers.processes import bank_and_telco, free_address, run_vfl
from tests.helpers.serving import Service

GUIDE = (Path(__file__).parents[3] / "docs/how-to/deployment.md").read_text()
# Not part of the guide: they only make training quick.
QUICK = {"train": ["--trees", "2", "--scheme", "lattice"], "tune": ["--scheme", "lattice"]}


def typed_lines():
    """Return who types each of the guide's commands, and its arguments, on loopback."""
    on_loopback = GUIDE.replace("10.0.0.1:7000", free_address())
    lines = re.findall(r"^(bank|telco)\$ +vfl (.*)", on_loopback, re.M)
    return [(who, shlex.split(line)) for who, line in lines]


def succeed(folder, command, *arguments):
    done = run_vfl(command, *arguments, *QUICK.get(command, ()), cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_two_organisations_go_from_their_tables_to_scores(tmp_path):
    bank = tmp_path / "bank"
    telco = tmp_path / "telco"
    bank.mkdir()
    telco.mkdir()
    labelled, columns = bank_and_telco(rows=400)
    labelled[:250].to_csv(bank / "bank.csv", index=False)
    labelled[200:].to_csv(bank / "new.csv", index=False)
    columns.rename(columns={"id": "msisdn"}).to_csv(telco / "telco.csv", index=False)
    lines = typed_lines()
    assert [line[0] for _, line in lines[:5]] == ["invite", "accept", "agent", "train", "predict"]

    printed = {}
    with ExitStack() as running:
        for who, (command, *arguments) in lines:
            here = tmp_path / who
            if command == "agent":
                shutil.copy(telco / "keys/telco.crt", bank / "keys")
                running.enter_context(running_agent(here / arguments[0]))
            elif command == "serve":
                service = Service(here, *arguments, "--port", "0")
                running.callback(service.process.kill)
                service.wait_for("ready")
                (served,) = service.post([{"id": "207"}]).json()["results"]
                service.stop(signal.SIGTERM)
            elif command == "evaluate":
                done = run_vfl(command, *arguments, cwd=here)
                assert done.returncode in (0, 3), done.stderr  # 3 if so few rows seem to drift
            else:
                printed[command] = succeed(here, command, *arguments)
            if command == "invite":
                shutil.copy(bank / "telco.invite", telco)

        refused = run_vfl("explain", "run", "--data", "new.csv", cwd=bank)
        assert f"```text\n{refused.stderr.splitlines()[-1]}\n```" in GUIDE

        too_many = ["--data", "bank.csv", "--label", "y", "--trees", "2000"]
        refused = run_vfl("check", "job.toml", *too_many, cwd=bank)
        assert "max_trees: the job needs 2,000 more" in refused.stderr

        # A calibrated run lies at another depth, and then the whole folder moves.
        succeed(bank, "calibrate", "tuned", "--data", "new.csv", "--out", "models/calibrated")
        moved = bank.rename(tmp_path / "moved")
        succeed(tmp_path, "predict", "moved/models/calibrated", "--data", "moved/new.csv")
        tuned = vfl.load(moved / "tuned").predict(moved / "new.csv")

    for name in ("bank", "telco"):
        fingerprint = sha256((moved / f"keys/{name}.crt").read_bytes()).hexdigest()
        assert f"fingerprint of {name}: {fingerprint}" in printed["accept"]
        assert (fingerprint in printed["invite"]) == (name == "bank")
    scores = pd.read_csv(moved / "scores.csv")
    assert (scores.prediction == labelled.y[200:].to_numpy()).mean() > 0.75
    assert served["probability"] == pytest.approx(tuned.probability[7])
    assert pd.read_csv(tmp_path / "scores.csv").probability.notna().all()
    assert (moved / "review/report.html").exists()
    assert "ready to train" in printed["check"]
    assert "bank, on the table customers" in printed["audit"]
