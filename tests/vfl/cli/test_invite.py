"""`vfl invite` and `vfl accept`: what they write, and what they refuse."""

import re
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import vfl.cli.agent
import vfl.cli.invite  # noqa: F401, which add the commands
from protocol.errors import InputError
from protocol.transport.certificates import Identity
from tests.helpers.certificates import ending_in, expire
from vfl.agent.supervisor import check_policy
from vfl.cli.app import app
from vfl.config.file import load_job
from vfl.config.invitation import Invitation, read_invitation
from vfl.store.identity import create_identity

SAMPLE = Path(__file__).parents[2] / "samples/invitation-1.invite"
FINGERPRINT = "585038036eb2885166665e092b9e6487c4e0d2dd517c78014629489f5301cd20"
INVITE = ("invite", "telco", "--name", "bank", "--address", "127.0.0.1:7000")
ACCEPT = ("accept", "telco.invite", "--data", "telco.csv", "--id", "msisdn")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("telco.csv").write_text("msisdn,tenure,usage\n1,3,0.5\n2,4,1.5\n3,5,0.7\n")


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_an_invitation_of_version_1_gives_a_policy_that_an_agent_starts_with():
    shutil.copy(SAMPLE, "telco.invite")
    assert f"fingerprint of bank: {FINGERPRINT}" in run(*ACCEPT)
    policy = check_policy(Path("policy.toml")).policy
    (grant,) = policy.grants
    assert (policy.name, policy.problems) == ("telco", ())
    assert grant.tasks == ("check", "train", "predict", "evaluate", "serve")
    assert list(grant.settings["columns"]) == ["tenure", "usage"]
    assert grant.contacts[0].address == "127.0.0.1:7000"
    assert [pin.fingerprint for pin in grant.pins["bank"]] == [FINGERPRINT]


def test_checking_a_policy_shows_its_columns_and_a_consent_that_does_nothing():
    shutil.copy(SAMPLE, "telco.invite")
    run(*ACCEPT)
    assert "columns: tenure, usage\nthe policy is in order" in run(
        "agent", "policy.toml", "--check"
    )

    policy = Path("policy.toml")
    edited = re.sub(r"columns = \[.*?\]", 'columns = "usage"', policy.read_text(), flags=re.S)
    policy.write_text(edited.replace('"serve"', '"screen"') + "\nallow_explain = true\n")
    printed = run("agent", "policy.toml", "--check")
    assert "columns: usage\n" in printed
    assert "allow_explain has no effect" in printed


def test_an_invitation_survives_being_mailed():
    Path("mailed").write_text(SAMPLE.read_text(), "utf-8-sig", newline="\r\n")
    assert read_invitation(Path("mailed")) == read_invitation(SAMPLE)


def test_names_and_columns_stay_text():
    columns = ['a"]\ntasks = ["explain"]', "back\\slash", "# note", "'''", "esc\x1b[2J", "größe"]
    table = pd.DataFrame({name: [1.5, 2.5, 4.0] for name in ["private", *columns]})
    table.assign(msisdn=[1, 2, 3]).to_csv('my "table".csv', index=False, sep=";")
    run("invite", "télco.eu", "--name", "bank.a", "--address", "[::1]:7000")
    options = ["--id", "msisdn", "--separator", ";", "--drop", "private"]
    run("accept", "télco.eu.invite", "--data", 'my "table".csv', *options)
    policy = tomllib.loads(Path("policy.toml").read_text())
    written = policy["tables"]["customers"]
    assert [name.split() for name in written["columns"]] == [name.split() for name in columns]
    assert (written["data"], written["separator"]) == ('my "table".csv', ";")
    assert "explain" not in policy["grants"][0]["tasks"]
    assert load_job("job.toml").roles == {"bank.a": "active", "télco.eu": "passive"}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version = 1", "version = 2", "version = 1"),
        ("version = 1", 'version = 1\ntasks = ["explain"]', "unknown field `tasks`"),
        ("version = 1", "version = 1\n#" + "x" * 70_000, "too large"),
        ("version = 1", "version =", "not TOML"),
        ('"bank"', '"../bank"', "cannot name a party"),
        ('"telco"', '"telco\\nout = 1"', "cannot name a party"),
        ('"telco"', '"Bank"', "two parties are named"),
        ('"telco"', "5", "Expected `str`"),
        ("127.0.0.1:7000", "unix:/a/b", "HOST:PORT"),
        ("127.0.0.1", "0.0.0.0", "cannot dial"),
        ("BEGIN", "keys/bank.crt", "not a certificate"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_invitation_is_refused_and_nothing_is_written(old, new, cause):
    Path("telco.invite").write_text(SAMPLE.read_text().replace(old, new))
    before = files()
    with pytest.raises(InputError, match=cause):
        run(*ACCEPT)
    assert files() == before


def test_an_expired_invitation_or_a_wrong_id_writes_nothing():
    expired = ending_in(2020, Identity.create("bank")).certificate
    Path("old.invite").write_text(Invitation("bank", "telco", "127.0.0.1:7000", expired).to_toml())
    shutil.copy(SAMPLE, "telco.invite")
    before = files()
    with pytest.raises(InputError, match="certificate of bank expired on 2020-01-01"):
        run("accept", "old.invite", *ACCEPT[2:])
    with pytest.raises(InputError, match="phone"):
        run(*ACCEPT[:-1], "phone")
    assert files() == before


@pytest.mark.parametrize(
    ("command", "existing"),
    [
        (INVITE, "job.toml"),
        (INVITE, "telco.invite"),
        (INVITE, "keys/bank.crt"),
        (ACCEPT, "policy.toml"),
        (ACCEPT, "keys/bank.crt"),
        (ACCEPT, "keys/telco.crt"),
    ],
)
def test_no_file_is_replaced(command, existing):
    if command is ACCEPT:
        shutil.copy(SAMPLE, "telco.invite")
    Path("keys").mkdir()
    Path(existing).write_text("mine")
    before = files()
    with pytest.raises(InputError, match=f"{existing} exists"):
        run(*command)
    assert files() == before


def test_an_identity_that_exists_is_used_again():
    run(*INVITE)
    before = files()
    Path("job.toml").unlink()
    Path("telco.invite").unlink()
    run(*INVITE)
    assert files() == before


def test_inviting_a_known_partner_prints_its_fingerprint():
    known = create_identity("telco", Path("keys"))
    assert f"fingerprint of telco: {known.fingerprint}" in run(*INVITE)


def test_the_examples_in_a_policy_work_without_their_comment_signs():
    shutil.copy(SAMPLE, "telco.invite")
    run(*ACCEPT)
    policy = Path("policy.toml")
    text, examples = re.subn(r"^# (?=\w+ = )", "", policy.read_text(), flags=re.M)
    policy.write_text(text)
    (grant,) = check_policy(policy).policy.grants
    assert (examples, grant.expires.year) == (4, 2035)


@pytest.mark.parametrize("name", ["bank", "telco"])
def test_both_sides_say_that_a_certificate_has_expired(name):
    run(*INVITE)
    run(*ACCEPT)
    expire(Path(f"keys/{name}.crt"))
    for load, path in ((load_job, "job.toml"), (check_policy, Path("policy.toml"))):
        with pytest.raises(InputError, match=f"certificate of {name} expired on 2020-01-01"):
            load(path)
