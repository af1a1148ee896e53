"""The steps of "Renew a certificate" in docs/how-to/deployment.md, while a service runs."""

import signal
from contextlib import ExitStack

import pytest

from tests.helpers.agents import jobs_of, running_agent, write_policy
from tests.helpers.processes import bank_and_telco, run_vfl, wait_until, write_job
from tests.helpers.serving import Service
from vfl.store.identity import create_identity


def edit(path, old, new):
    partial = path.with_suffix(".partial")
    assert old in path.read_text()
    partial.write_text(path.read_text().replace(old, new))
    partial.replace(path)


@pytest.mark.slow
def test_a_renewal_keeps_the_link_and_a_revocation_ends_it(tmp_path):
    labelled, columns = bank_and_telco(rows=200)
    labelled.to_csv(tmp_path / "bank.csv", index=False)
    roles = {"bank": "active", "telco": "passive"}
    job = write_job(tmp_path, roles, trees=1, depth=2, scheme="lattice")
    policy = write_policy(job, columns)
    with running_agent(policy) as agent, ExitStack() as ending:
        side = ["--name", "bank", "--data", "bank.csv", "--label", "y"]
        assert run_vfl("train", job, *side, cwd=tmp_path).returncode == 0
        service = Service(tmp_path, "run", "--data", "bank.csv", "--port", "0")
        ending.callback(service.process.kill)
        service.wait_for("ready")
        expected = service.post([{"id": "7"}]).json()

        def change_job(old, new):
            reloads = service.text.count("reloaded")
            edit(job, old, new)
            service.process.send_signal(signal.SIGHUP)
            service.wait_for("reloaded", reloads + 1)

        def change_policy(old, new):
            readings = agent.log().count("policy read")
            edit(policy, old, new)
            wait_until(lambda: agent.log().count("policy read") > readings)

        for name in ("bank", "telco"):
            create_identity(f"{name}-2027", tmp_path / "keys")
        change_policy('"keys/bank.crt"', '["keys/bank.crt", "keys/bank-2027.crt"]')
        change_job('"keys/telco.crt"', '["keys/telco.crt", "keys/telco-2027.crt"]')
        change_policy('identity = "keys"', 'identity = "keys/telco-2027.key"')
        change_job('"keys/bank.crt"', '"keys/bank-2027.crt"')
        assert service.post([{"id": "7"}]).json() == expected
        assert [job.task for job in jobs_of(tmp_path / "telco-runs")] == ["train", "serve"]
        assert "connect again" not in service.text

        # The link was opened under the old certificates, so the agent ends it. Only the new ones
        # can open the next.
        change_policy('"keys/bank.crt", ', "")
        service.wait_for("ready", times=2)
        change_job('"keys/telco.crt", ', "")
        assert service.post([{"id": "7"}]).json() == expected
        assert service.text.count("connect again") == 1

        change_job('"keys/telco-2027.crt"', '"keys/telco.crt"')
        service.wait_for("waiting for telco.*a certificate is rejected")
        wait_until(lambda: "this party's certificate is rejected" in agent.log())
        assert service.post([{"id": "7"}]).status_code == 503
        service.stop(signal.SIGTERM)
