"""The launcher: what it imports, and two commands that write into one folder."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pandas as pd
import pytest

import vfl
from parties.core.context import Progress
from protocol.errors import InputError
from tests.helpers.processes import bank_and_telco
from vfl.runtime.local import LocalRunner
from vfl.runtime.plan import LocalParty, LocalSettings, Plan
from vfl.store.runs import locked_run
from vfl.tasks.requests import TrainRequest


def test_of_two_trainings_into_one_folder_only_one_starts_its_parties(tmp_path, monkeypatch):
    started = []
    one_has_ended = Event()

    def run_processes(runner, request, starts):
        started.append(starts)
        assert one_has_ended.wait(20)

    def train():
        parties = [
            LocalParty("bank", "active", "bank.csv"),
            LocalParty("telco", "passive", "telco.csv"),
        ]
        plan = Plan.for_training("cart", {}, parties, tmp_path)
        try:
            LocalRunner(plan, LocalSettings(), Progress()).run(TrainRequest(overwrite=True))
        finally:
            one_has_ended.set()

    monkeypatch.setattr(LocalRunner, "_run_processes", run_processes)
    monkeypatch.setattr("vfl.store.locks._PATIENCE_SECONDS", 0)
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(train) for _ in range(2)]
    winner, loser = sorted(calls, key=lambda call: call.exception() is not None)
    winner.result()
    with pytest.raises(InputError, match="another run is already training"):
        loser.result()
    assert len(started) == 1


@pytest.mark.slow
def test_importing_the_local_runner_loads_nothing_heavy():
    script = "import sys; from vfl.runtime.local import LocalRunner; print(*sys.modules)"
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    loaded = set(shown.stdout.split())
    assert "vfl.runtime.local" in loaded, shown.stderr
    assert not {"pandas", "numba", "grpc"} & loaded


@pytest.mark.parametrize("action", ["save", "calibrate"])
def test_saving_and_calibrating_keep_out_of_a_run_that_is_being_written(
    tmp_path, monkeypatch, action
):
    monkeypatch.setattr("vfl.store.locks._PATIENCE_SECONDS", 0)
    x = np.arange(40.0).reshape(-1, 1)
    clients = [(x[start::2], x[start::2, 0] > 20) for start in (0, 1)]
    model = vfl.FedSGD(rounds=1).fit(clients=clients, verbose=False)
    out = tmp_path / "out"
    with locked_run(out), pytest.raises(InputError, match="another run is already training"):
        if action == "save":
            model.save(out)
        else:
            model.calibrate(pd.DataFrame(x), target_rate=0.1, out=out)
    assert not any(out.iterdir())


def test_a_value_that_cannot_reach_a_party_is_an_error_and_no_hang():
    bank, telco = bank_and_telco()
    with pytest.raises(InputError, match="cannot be passed to active"):
        vfl.SecureBoost().fit(
            active=bank, passive=[telco], settings={"active": {"label": "\ud800"}}
        )
