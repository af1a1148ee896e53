"""Three serving parties in threads: reasons, the fallback, reloads and leaving."""

import copy
import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from parties.inference.reasons import adverse_reasons
from protocol.errors import InputError, MismatchError
from protocol.messages.session import Hello
from tests.helpers.processes import SMALL_KEY, customers, succeeded, together, wait_until, write_job
from tests.helpers.serving import ServiceLog
from vfl.config.file import load_job
from vfl.config.settings import Settings
from vfl.runtime.party import PartyRunner
from vfl.serving import reconnect
from vfl.serving.controls import Controls
from vfl.serving.party import serve
from vfl.serving.passive import PassiveSide
from vfl.store.folder import RunFolder
from vfl.store.identity import create_identity
from vfl.tasks.requests import ServeRequest

pytestmark = pytest.mark.slow

ROWS = customers(100)
TABLES = {"bank": ROWS[["id", "a", "b", "y"]], "telco": ROWS[["id", "c"]][:90]}
TABLES["shop"] = ROWS[["id", "d"]]
ROLES = {"bank": "active", "telco": "passive", "shop": "passive"}
EVERYONE = [{"id": number} for number in range(100)]


class Model:
    """A trained run, and its scores in batch."""

    def __init__(self, folder, **parameters):
        self.job = write_job(folder, ROLES, **SMALL_KEY, depth=2, **parameters)
        self.path = folder / "run"
        self.tables = {n: {"data": t} for n, t in TABLES.items()}
        succeeded(together(self.job, self.tables, label="y"))
        self.scores = self.run("predict").probability.tolist()
        folder = RunFolder(self.path / "bank")
        self.name = folder.manifest().run
        self.target = folder.share().target

    def run(self, task, **settings):
        return succeeded(together(self.job, self.tables, task=task, **settings))["bank"]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("first"), trees=2, unmatched="local")


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("second"), trees=3)


class Party(ServiceLog):
    def __init__(self, folder, name, model, web, settings):
        super().__init__()
        self.data = folder / f"{name}.csv"
        self.out = folder / name
        TABLES[name].to_csv(self.data, index=False)
        self.name = name
        self.controls = Controls()
        self.outcome = None
        self.point_at(model)
        paths = {"data": self.data, "identity": folder / "keys", "out": self.out}
        runner = PartyRunner(load_job(folder / "job.toml"), name, Settings(paths | settings), self)
        request = ServeRequest(web={"port": 0, **web} if name == "bank" else {})
        self.thread = threading.Thread(target=self._serve, args=(runner, request), daemon=True)
        self.thread.start()

    def _serve(self, runner, request):
        try:
            serve(runner.party, request, self.controls)
        except BaseException as error:
            self.outcome = error
            self.note(f"ended with {error!r}")
            self.ended = True

    def point_at(self, model):
        copy = self.out.with_name(f"{self.name}-{model.name}")
        link = self.out.with_suffix(".new")
        if not copy.exists():
            shutil.copytree(model.path / self.name, copy / self.name)
        link.symlink_to(copy)
        link.replace(self.out)

    def reload(self):
        done = self.text.count("reload")
        self.controls.reload()
        self.wait_for("reload", done + 1)


@pytest.fixture
def start(tmp_path, first, monkeypatch):
    monkeypatch.setattr(reconnect, "_PAUSE_SECONDS", 0.05)
    monkeypatch.setattr("vfl.serving.connections._IDLE_GRACE_SECONDS", 0.2)
    write_job(tmp_path, ROLES)  # whose parameters are those of neither model
    parties = []

    def start_one(name, model=first, web=None, **settings):
        parties.append(Party(tmp_path, name, model, web or {}, settings))
        return parties[-1]

    yield start_one
    for party in parties:
        with suppress(KeyboardInterrupt):
            party.controls.stop()
    for party in parties:
        party.thread.join(60)
        assert not party.thread.is_alive()


def results(client, records=EVERYONE, **more):
    response = client.post("/score", json={"records": records, **more})
    assert response.status_code == 200, response.text
    return response.json()["results"]


def probabilities(client):
    return [result.get("probability") for result in results(client)]


@contextmanager
def load_on(client):
    """Four callers, who go on until the block ends. Gives their responses."""
    responses = []
    done = threading.Event()

    def ask(first):
        for number in itertools.islice(itertools.cycle(range(first, 80)), 5000):
            responses.append(client.post("/score", json={"records": [{"id": number}]}))
            if done.wait(0.01):
                return

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(ask, first) for first in range(4)]
        try:
            wait_until(lambda: len(responses) > 4)
            yield responses
        finally:
            done.set()
    for caller in callers:
        caller.result()


def test_reasons_are_those_of_a_batch_and_need_every_partners_consent(start, first):
    bank = start("bank")
    shop = start("shop")
    start("telco", allow_explain=True, reason_codes={"c": "little use"})
    bank.wait_for("ready")
    with bank.client() as client:
        refused = client.post("/score", json={"records": EVERYONE, "top": 2})
        assert refused.status_code == 403
        assert refused.json()["detail"] == "reasons need --allow-explain at shop"
        assert probabilities(client) == first.scores
        assert "warning" not in bank.text

        shop.controls.stop()
        shop.thread.join()
        start("shop", allow_explain=True)
        bank.wait_for("ready", 2)
        explained = results(client, top=2)
        assert results(client, [{"id": 5}] * 3, top=1)[2]["reasons"] == explained[5]["reasons"][:1]

    batch = first.run("explain", allow_explain=True).drop(columns="id")
    parts = {name.replace("telco", "telco:little use"): batch[name].to_numpy() for name in batch}
    ranked = adverse_reasons(parts, {}, first.target, 2)
    assert [result["probability"] for result in explained] == first.scores
    assert {"a", "telco:little use"} <= set(ranked["reason_1"])
    for row, result in enumerate(explained):
        assert result["reasons"] == [
            {"reason": name, "contribution": pytest.approx(ranked[f"contribution_{rank}"][row])}
            for rank in (1, 2)
            if (name := ranked[f"reason_{rank}"][row])
        ]


def test_the_local_model_answers_while_a_partner_is_down(start, first):
    bank = start("bank", web={"fallback": True}, wait=0.2)
    bank.wait_for("gave up on")
    with bank.client() as client:
        assert client.get("/health").json() == {"status": "degraded", "model": first.name}
        alone = results(client, top=1)
        assert {(r["scored_by"], r["fallback"]) for r in alone} == {("local", "unavailable")}
        # A batch gives the local model the ten rows that telco lacks.
        assert [result["probability"] for result in alone[90:]] == first.scores[90:]


def test_a_partner_that_leaves_costs_no_request(start, first):
    bank = start("bank", web={"fallback": True})
    telco = start("telco")
    _ = start("shop")
    bank.wait_for("ready")
    with bank.client() as client:
        with load_on(client) as responses:
            telco.controls.stop()
            telco.thread.join()
            wait_until(lambda: "fallback" in responses[-1].text)
            start("telco")
            wait_until(lambda: "federated" in responses[-1].text)
        assert probabilities(client) == first.scores
    assert isinstance(telco.outcome, KeyboardInterrupt)
    assert {response.status_code for response in responses} == {200}
    assert "warning: telco is stopping" in bank.text


def test_tables_and_then_the_model_are_reloaded_under_load(start, first, second):
    bank, telco, shop = map(start, ROLES)
    bank.wait_for("ready")
    with bank.client() as client, load_on(client) as responses:
        telco.data.write_text("id,c\n1,2\n1,3\n")
        telco.reload()
        assert "warning: the reload failed, so nothing changed" in telco.text
        assert probabilities(client) == first.scores

        ROWS[["id", "c"]].to_csv(telco.data, index=False)
        telco.reload()
        wait_until(lambda: results(client)[95]["scored_by"] == "federated")
        TABLES["bank"][:99].to_csv(bank.data, index=False)
        bank.reload()
        wait_until(lambda: results(client)[99]["status"] == "unknown")

        for party in (telco, bank, shop):
            assert probabilities(client)[:90] == first.scores[:90]
            assert client.get("/health").json()["model"] == first.name
            party.point_at(second)
            party.reload()
        wait_until(lambda: responses[-1].json()["model"] == second.name)
        assert client.get("/health").json()["model"] == second.name
    for reply in (response.raise_for_status().json() for response in responses):
        model = first if reply["model"] == first.name else second
        (result,) = reply["results"]
        assert result["probability"] == model.scores[result["id"]]
    assert "warning" not in bank.text + shop.text
    assert RunFolder(telco.out / "telco").scored().total() > 90  # a batch had scored 90


@pytest.fixture
def uncaught(monkeypatch):
    """The exceptions that have ended a thread, each of which would print a traceback."""
    errors = []
    monkeypatch.setattr(threading, "excepthook", errors.append)
    return errors


def test_a_stop_during_a_handshake_prints_no_traceback(start, monkeypatch, uncaught):
    threads = {}

    def never_answered(channel, terms, offer):
        threads[channel.peer] = threading.current_thread()
        channel.receive(Hello, timeout=60)

    monkeypatch.setattr("vfl.session.links.shake_hands", never_answered)
    bank = start("bank")
    start("telco")
    bank.wait_for("waiting for telco.*connected but not yet answered")
    wait_until(lambda: "telco" in threads)
    bank.controls.stop()
    threads["telco"].join(60)
    bank.wait_for("ended with KeyboardInterrupt")
    assert uncaught == []


def signalling(monkeypatch, owner, method):
    """Return an event that is set whenever the method has returned or raised."""
    event = threading.Event()
    original = getattr(owner, method)

    def call_and_signal(self):
        try:
            original(self)
        finally:
            event.set()

    monkeypatch.setattr(owner, method, call_and_signal)
    return event


def test_a_reload_that_ends_after_a_stop_prints_no_traceback(start, monkeypatch, uncaught):
    stopped = signalling(monkeypatch, reconnect.ReconnectLoop, "end")
    reloaded = signalling(monkeypatch, PassiveSide, "_reload")
    monkeypatch.setattr("vfl.serving.passive.DRAIN_SECONDS", 0)
    # The partners hold on to their links until the reload has ended.
    monkeypatch.setattr("vfl.serving.passive.answer_requests", lambda *_, **__: reloaded.wait(60))
    parties = {name: start(name) for name in ROLES}
    telco = parties["telco"]
    telco.wait_for("answering bank")
    telco.controls.stop()
    assert stopped.wait(60)
    telco.reload()
    telco.wait_for("ended with KeyboardInterrupt")
    assert uncaught == []


@pytest.fixture
def dialling_after_a_renewal(start, tmp_path):
    """The telco, which has been told of the bank's new certificate while it waits for the bank."""
    telco = start("telco")
    telco.wait_for("waiting for bank")
    create_identity("bank", tmp_path / "new")
    job = tmp_path / "job.toml"
    job.write_text(job.read_text().replace("keys/bank.crt", "new/bank.crt"))
    telco.reload()
    telco.wait_for("certificates read")
    return telco


def test_a_party_that_is_dialling_takes_a_new_certificate(
    start, tmp_path, dialling_after_a_renewal
):
    start("bank", identity=tmp_path / "new")
    start("shop")
    dialling_after_a_renewal.wait_for("answering bank")


def test_a_party_that_is_dialling_refuses_a_revoked_one(start, tmp_path, dialling_after_a_renewal):
    telco = dialling_after_a_renewal
    job = tmp_path / "job.toml"
    job.write_text(job.read_text().replace("new/bank.crt", "keys/bank.crt"))  # for the others only
    start("bank")
    start("shop")
    assert telco.wait_for("is rejected|connected to bank") == "is rejected"


def test_parties_with_different_models_both_say_so(start, second):
    bank = start("bank")
    telco = start("telco", second)
    _ = start("shop")
    for party in (bank, telco):
        party.thread.join(60)
        assert isinstance(party.outcome, MismatchError)
        assert "different run of training" in str(party.outcome)


def test_settings_that_would_fail_later_are_refused_at_the_start(start, second):
    bank = start("bank", second, web={"fallback": True})
    telco = start("telco", reason_codes={"absent": "x"})
    for party, cause in (bank, "--unmatched local"), (telco, "'absent'"):
        party.thread.join(60)
        assert isinstance(party.outcome, InputError)
        assert cause in party.outcome.text.flags


def test_a_calibration_takes_over_by_the_active_partys_reload_alone(start, first, tmp_path):
    calibrated = copy.copy(first)
    calibrated.path = tmp_path / "run2"
    calibrated.name = "calibrated"
    asked = {"task": "calibrate", "results": calibrated.path, "target_rate": 0.05}
    settings = first.tables | {"bank": first.tables["bank"] | asked}
    succeeded(together(first.job, settings, task="predict"))
    bank = start("bank")
    _ = start("telco")
    _ = start("shop")
    bank.wait_for("ready")
    with bank.client() as client:
        bank.point_at(calibrated)
        bank.reload()
        bank.wait_for(f"scoring with model {first.name}-")
        assert sum(probabilities(client)) == pytest.approx(5)
        assert client.get("/health").json()["model"].startswith(f"{first.name}-")


@pytest.mark.parametrize(("settings", "loads"), [({}, len(ROLES)), ({"hide_paths": False}, 0)])
def test_hidden_routing_loads_its_kernel_before_any_request(start, monkeypatch, settings, loads):
    calls = []
    monkeypatch.setattr("protocol.crypto.paths.load_kernels", lambda: calls.append(1))
    parties = {name: start(name, **settings) for name in ROLES}
    parties["bank"].wait_for("ready")
    assert len(calls) == loads


def test_a_partner_stops_answering_from_a_table_that_it_cannot_read(start, first):
    bank = start("bank", web={"fallback": True})
    telco = start("telco", max_stale=0)
    shop = start("shop")
    bank.wait_for("ready")
    with bank.client() as client, load_on(client) as responses:
        shop.data.unlink()
        shop.wait_for("old copy serves for 3600 s more")
        assert probabilities(client) == first.scores

        telco.data.write_text("id,c\n1,2\n1,3\n")
        telco.reload()
        wait_until(lambda: "reason" in client.get("/health").json())
        health = client.get("/health").json()
        assert (health["status"], health["reason"]) == (
            "degraded",
            "a partner cannot read its table",
        )
        assert {result["fallback"] for result in results(client)} == {"unavailable"}

        TABLES["telco"].to_csv(telco.data, index=False)
        telco.controls.reload()
        bank.wait_for("ready", times=2)
        assert probabilities(client) == first.scores
        assert "reason" not in client.get("/health").json()
    assert {response.status_code for response in responses} == {200}


def test_a_partner_cuts_off_an_active_party_that_ignores_a_stale_table(start, monkeypatch):
    monkeypatch.setattr("vfl.serving.active._stale_partner", lambda offers: None)
    monkeypatch.setattr("vfl.serving.passive.DRAIN_SECONDS", 0)
    bank = start("bank")
    telco = start("telco", max_stale=0)
    start("shop")
    bank.wait_for("ready")
    telco.data.unlink()
    telco.wait_for("bank went on with a table that cannot be read")
    telco.wait_for("the choice of a model while none is offered")
    with bank.client() as client:
        assert client.post("/score", json={"records": EVERYONE}).status_code == 503


def test_the_active_partys_own_stale_table_stops_the_fallback_too(start):
    bank = start("bank", web={"fallback": True}, max_stale=0)
    with bank.client() as client:
        wait_until(lambda: client.get("/health").is_success)
        bank.data.unlink()
        bank.wait_for("the table is stale")
        assert client.get("/health").json()["reason"] == "this party cannot read its table"
        assert client.post("/score", json={"records": EVERYONE}).status_code == 503
        TABLES["bank"].to_csv(bank.data, index=False)
        bank.wait_for("read again")
        assert len(results(client)) == len(EVERYONE)
