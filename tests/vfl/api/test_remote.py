import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import vfl
from tests.helpers.agents import running_agent, write_policy
from tests.helpers.processes import LENIENT, SMALL_KEY, bank_and_telco, write_job
from tests.helpers.sources import files_holding
from vfl.api.remote import Membership

BANK, TELCO = bank_and_telco()
X = BANK.drop(columns="y")
Y = BANK.y
ROLES = {"bank": "active", "telco": "passive"}
SMALL = {"trees": 2, "depth": 2, **SMALL_KEY}


@pytest.fixture(scope="module")
def side(tmp_path_factory):
    """The keywords of a bank whose telco runs an agent."""
    job = write_job(tmp_path_factory.mktemp("remote"), ROLES, **SMALL)
    settings = {"allow_explain": True}
    limits = {"depth": {"max": 3}}
    with running_agent(write_policy(job, TELCO, settings=settings, parameters=limits)):
        yield {"job": job, "identity": job.parent / "keys"}


@pytest.mark.slow
def test_a_model_with_a_job_gives_what_it_gives_with_the_tables(side, tmp_path):
    here = vfl.SecureBoost(**SMALL).fit(active={"bank": BANK}, passive={"telco": TELCO}, label="y")
    there = vfl.SecureBoost().fit(active=BANK, label="y", wait=60, **side)
    expected = here.predict(active=X, passive=TELCO)
    pd.testing.assert_frame_equal(there.predict(active=X), expected)
    pd.testing.assert_frame_equal(there.explain(active=X), here.explain(active=X, passive=TELCO))
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(there)).predict(active=X), expected)

    there.save(tmp_path / "run")
    assert [folder.name for folder in (tmp_path / "run").iterdir()] == ["bank"]
    loaded = vfl.load(tmp_path / "run")
    assert np.array_equal(loaded.predict_proba(active=X, **side)[:, 1], expected.probability)
    pd.testing.assert_frame_equal(loaded.predict(X), expected)  # the copy remembers the job
    with pytest.raises(vfl.PeerError, match="depth"):
        there.set_params(depth=4).fit(active=BANK, label="y", **side)
    pd.testing.assert_frame_equal(there.predict(active=X), expected)


@pytest.mark.slow
def test_a_search_in_parallel_takes_turns_at_the_address(side):
    here = vfl.Regressor(vfl.SecureBoost(**SMALL), passive=TELCO)
    there = vfl.Regressor(vfl.SecureBoost(), name="bank", **side)
    with joblib.parallel_config("threading"):
        found = cross_val_score(there, X, X.a + Y, cv=2, n_jobs=2, error_score="raise")
    assert found.tolist() == cross_val_score(here, X, X.a + Y, cv=2).tolist()


@pytest.mark.slow
def test_screening_with_a_job_finds_what_it_finds_with_the_tables(tmp_path):
    job = write_job(tmp_path, ROLES, **SMALL_KEY)
    side = {"job": job, "identity": tmp_path / "keys", "wait": 60, "allow_correlation": True}
    with ThreadPoolExecutor(1) as pool:
        pool.submit(
            vfl.run_party, name="telco", task="screen", data=TELCO, out=tmp_path, **side, **LENIENT
        )
        there = vfl.screen(active=BANK, label="y", **side)
    here = vfl.screen(active={"bank": BANK}, passive={"telco": TELCO}, label="y", **SMALL_KEY)
    pd.testing.assert_frame_equal(there.columns, here.columns)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "`passive`, or a `job`"),
        ({"job": "job.toml", "passive": TELCO}, "read their own tables"),
        ({"job": "job.toml", "min_iv": 0.1}, "`min_iv`: put it in the job file"),
    ],
)
def test_screening_takes_tables_or_a_job(given, message):
    with pytest.raises(vfl.InputError, match=message):
        vfl.screen(active=BANK, label="y", **given)


@pytest.mark.slow
def test_the_partner_may_run_the_job_file_itself(tmp_path):
    job = write_job(tmp_path, ROLES, "hetero-lr", **SMALL_KEY)
    side = {"job": job, "identity": tmp_path / "keys", "wait": 60}
    bank = vfl.HeteroLogistic()
    telco = vfl.HeteroLogistic()
    own = {"data": TELCO, "out": tmp_path / "telco", **side}
    with ThreadPoolExecutor(1) as pool:
        pool.submit(telco.fit, name="telco", **own)
        bank.fit(active=BANK, label="y", **side)
        pool.submit(vfl.run_party, name="telco", task="predict", **own)
        assert (bank.predict(active=X).prediction == Y).mean() > 0.8


def test_what_the_user_chose_goes_over_the_job_file_even_if_it_is_the_default(tmp_path):
    side = Membership(write_job(tmp_path, ROLES, trees=3, depth=2, scheme="lattice"), "bank", {})

    def agreed(model):
        job = side.training_job(model.algorithm, model._stated(model.get_params()), model._chosen)
        return job.algorithm.name, job.parameters.depth, job.parameters.scheme

    assert agreed(clone(vfl.SecureBoost())) == ("secureboost", 2, "lattice")
    assert agreed(clone(vfl.SecureBoost(max_depth=5))) == ("secureboost", 5, "lattice")
    assert agreed(clone(vfl.SecureBoost()).set_params(depth=5))[1] == 5
    assert agreed(vfl.Cart(depth=4)) == ("cart", 4, "lattice")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"passive": TELCO}, "the other parties read their own tables"),
        ({"settings": {"telco": {"id": "x"}}}, "only bank, so telco sets its own"),
        ({"name": "insurer"}, "no party 'insurer'"),
        ({"job": None, "name": "bank"}, "`name` goes with a `job`"),
        ({"job": "absent.toml"}, "cannot read the job file"),
        ({"identity": "absent"}, "cannot read the private key"),
    ],
)
def test_mistakes_are_named(tmp_path, given, message):
    with pytest.raises(vfl.InputError, match=message):
        vfl.SecureBoost().fit(active=BANK, label="y", **{"job": write_job(tmp_path, ROLES)} | given)


@pytest.mark.slow
def test_functions_work_with_an_agent_which_hears_nothing_of_their_errors(side):
    class Stopping:
        def after_iteration(self, model, epoch, evals_log):
            return True

    def failing(y, margins):
        raise KeyError("the bank's secret")

    with pytest.raises(KeyError, match="secret"):
        vfl.SecureBoost(objective=failing).fit(active=BANK, label="y", **side)
    model = vfl.SecureBoost(objective=lambda y, margins: (margins - y, np.ones(len(y))))
    model.fit(active=BANK, label="y", callbacks=[Stopping()], **side)
    built_in = vfl.SecureBoost(objective="regression", base_score=0.5, trees=1)
    built_in.fit(active=BANK, label="y", **side)
    pd.testing.assert_frame_equal(model.history(), built_in.history())
    assert files_holding("bank's secret", side["job"].parent) == []
