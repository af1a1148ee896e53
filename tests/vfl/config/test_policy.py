import datetime
import re
from pathlib import Path

import pytest

from protocol.errors import InputError
from tests.helpers.agents import write_policy
from tests.helpers.jobs import PAIR
from tests.helpers.processes import write_job
from vfl.config.grant import Quota
from vfl.config.policy import load_policy
from vfl.config.settings import Settings
from vfl.tasks.requests import REQUEST_TYPES

ROOT = Path(__file__).parents[3]


@pytest.fixture
def job(tmp_path):
    (tmp_path / "telco.csv").touch()
    return write_job(tmp_path, PAIR)


def load(path):
    return load_policy(path, tuple(REQUEST_TYPES))


def limits(job, stored=None, **grant):
    return Settings(load(write_policy(job, **grant)).grants[0].settings).limits(stored)


@pytest.mark.parametrize(
    ("grant", "message"),
    [
        ({"max_tree": 5}, "grant 1: 'max_tree' is not a key of a grant; did you mean max_trees?"),
        ({"max_trees": -1}, "max_trees"),
        ({"max_trees": "500"}, "max_trees"),
        ({"tasks": []}, "tasks"),
        ({"tasks": ["trian"]}, "did you mean train?"),
        ({"algorithms": ["xgboost"]}, "'xgboost' is not an algorithm"),
        ({"schemes": ["rsa"]}, "schemes"),
        ({"table": "customer"}, "did you mean customers?"),
        ({"address": "bank"}, "an address is HOST:PORT"),
        ({"partner": "../bank"}, "cannot name a party"),
        ({"partner": "Telco"}, "two parties are named"),
        ({"expires": "2031-06-30"}, "expires is a date without quotes"),
        ({"parameters": {"dept": {"max": 5}}}, "did you mean depth?"),
        ({"parameters": {"depth": {"most": 5}}}, "parameter depth: 'most' is not an end"),
        ({"parameters": {"depth": {}}}, "give a range"),
        ({"parameters": {"rounds": 3}, "algorithms": ["cart"]}, "not a parameter of cart"),
        ({"allow_explain": "yes"}, "allow_explain"),
        ({"data": "other.csv"}, "'data' is not a key of a grant"),
        ({"settings": {"out": "elsewhere"}}, "table customers: out is not a setting of a table"),
        ({"settings": {"labl": "y"}}, "did you mean label?"),
    ],
)
def test_a_mistake_is_named(job, grant, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(write_policy(job, **grant))


def test_a_bad_certificate_costs_only_its_own_grant(job):
    policy = load(write_policy(job, more=[{"partner": "shop", "certificate": "keys/shop.crt"}]))
    assert [grant.partner for grant in policy.grants] == ["bank"]
    assert policy.problems[0].startswith("grant 2 is left out: cannot read shop's certificate")


def test_limits_come_from_the_grant_then_the_table_and_never_from_a_model(job):
    table = {"min_overlap": 10, "min_bin_rows": 3}
    stored = {"allow_explain": True}
    actual = limits(job, stored, settings=table, min_overlap=50, tasks=["predict"], max_scored=9)
    assert (actual.min_overlap, actual.min_bin_rows, actual.allow_explain) == (50, 3, False)
    assert actual.max_scored is None  # a grant's is a budget, and not a limit of one model
    assert limits(job, tasks=["explain"]).allow_explain
    assert not limits(job, tasks=["explain"], allow_explain=False).allow_explain
    assert limits(job, schemes=["lattice"]).hides_paths
    assert not limits(job).hides_paths


def test_a_day_of_expiry_is_included(job):
    today = datetime.datetime.now(datetime.UTC).date()
    (grant,) = load(write_policy(job, expires=today)).grants
    assert grant.expires == datetime.datetime.fromisoformat(f"{today}T23:59:59.999999Z")


def test_the_manuals_policy_and_the_stored_sample_load(job):
    shown = re.search(r"```toml\n(.*?)```", (ROOT / "docs/how-to/agent.md").read_text(), re.S)[1]
    sample = (ROOT / "tests/samples/agent-1/policy.toml").read_text()
    for text in shown, sample, "\ufeff" + sample.replace("\n", "\r\n").replace("max_", "max-"):
        job.with_name("policy.toml").write_text(text)
        policy = load(job.with_name("policy.toml"))
        assert (policy.problems, policy.out) == ((), job.with_name("runs"))
        budgets = policy.grants[0].budgets
        assert (budgets["trees"], budgets["scored"].amount) == (Quota(500), 100_000)
        assert budgets["lookups"] == Quota(20, monthly=True, per_row=True)
        assert 6 not in policy.grants[0].parameters["depth"]


@pytest.mark.parametrize(
    ("stated", "quota"),
    [
        ({}, Quota(1000, monthly=True)),
        ({"max_trees": 0}, Quota(0)),
        ({"max_trees": {"per_month": 7}}, Quota(7, monthly=True)),
        ({"max-trees": {"per-month": 7}}, Quota(7, monthly=True)),
        ({"max_trees": "unlimited"}, None),
    ],
)
def test_a_budget_is_monthly_unless_it_says_otherwise(job, stated, quota):
    assert load(write_policy(job, **stated)).grants[0].budgets.get("trees") == quota


@pytest.mark.parametrize("stated", [-1, 1.5, True, "none", {}, {"per_day": 1}, {"per_month": "1"}])
def test_a_mistyped_budget_is_never_an_unlimited_one(job, stated):
    with pytest.raises(InputError, match=r"max_scored is \{ per_month = N \}, a whole number"):
        load(write_policy(job, max_scored=stated))


def test_a_later_version_is_refused(job):
    path = write_policy(job)
    path.write_text(path.read_text().replace("version = 1", "version = 2"))
    with pytest.raises(InputError, match="`version = 1`"):
        load(path)
