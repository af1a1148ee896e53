import inspect
import shutil
import warnings
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone

import vfl
from tests.helpers.processes import SMALL_KEY, bank_and_telco, customers, run_python
from vfl.api.aliases import XGBoostObjective


@pytest.mark.slow
def test_the_example_runs_without_a_main_guard_beside_a_users_protocol_module(tmp_path):
    script = shutil.copy(Path(__file__).parents[3] / "examples/secureboost.py", tmp_path)
    for name in ("protocol", "parties"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    ran = run_python(script, cwd=tmp_path, cold=True)
    assert ran.returncode == 0 and "Warning" not in ran.stderr, ran.stderr
    assert float(ran.stdout.split()[-1]) > 0.75


def test_every_public_name_loads():
    assert all(getattr(vfl, name).__doc__ for name in vfl.__all__)


def test_parameters_behave_as_in_scikit_learn():
    model = vfl.SecureBoost(trees=np.int64(3))
    assert clone(model.set_params(depth=2)).get_params() == model.get_params()
    assert (model.depth, model.get_params()["bins"]) == (2, 32)
    assert inspect.signature(vfl.FedProx).parameters["mu"].default == vfl.FedProx().mu
    for wrong, cause in [({"depth": 0}, "depth"), ({"tress": 1}, "trees"), ({"mu": 1}, "fedprox")]:
        with pytest.raises(vfl.InputError, match=cause):
            model.set_params(**wrong)
    assert model.depth == 2
    with pytest.raises(vfl.InputError, match="not fitted"):
        model.predict(active="a.csv", passive=["b.csv"])


def test_xgboosts_names_are_aliases():
    theirs = {"n_estimators": 3, "max_depth": 2, "eta": 0.1, "lambda": 2, "random_state": 7}
    ours = vfl.SecureBoost(trees=3, depth=2, learning_rate=0.1, reg_lambda=2, seed=7)
    model = clone(vfl.SecureBoost(**theirs, max_bin=None))
    assert model.get_params() == ours.get_params()
    model.set_params(max_depth=4, objective="count:poisson").n_estimators = 6
    assert (model.depth, model.max_depth, clone(model).trees) == (4, 4, 6)
    assert "objective='poisson'" in repr(clone(model))
    for name in get_args(XGBoostObjective):
        assert clone(vfl.SecureBoost(objective=name)).objective == name
    for wrong, cause in [
        ({"trees": 10, "n_estimators": 7}, "another name for trees"),
        ({"n_jobs": 2}, "pass `threads` to fit"),
        ({"objective": "rank:pairwise"}, "choose from"),
        ({"dept": 2}, "did you mean depth"),
    ]:
        with pytest.raises(vfl.InputError, match=cause):
            vfl.SecureBoost(**wrong)


def test_models_do_not_share_a_default():
    vfl.FedAvg().categories["ward"] = ("a",)
    assert clone(vfl.FedAvg()).categories == {}


def as_clients(frame):
    return vfl.partition(frame[list("abcd")].to_numpy(), frame.y.to_numpy(), 2)


@pytest.mark.parametrize(
    ("labels", "objective", "positive"),
    [([2, 0, 1], "multiclass", None), (["b", "a"], None, "b"), ([True, False], None, None)],
)
def test_probabilities_follow_the_classes_and_the_export(labels, objective, positive, tmp_path):
    frame = customers()
    frame["y"] = np.array(labels)[pd.qcut(frame.c, len(labels), labels=False)]
    model = vfl.SecureBoost(n_estimators=2, max_depth=2, objective=objective)
    assert not hasattr(model, "classes_")
    model.fit(clients=as_clients(frame), positive_label=positive, verbose=False)
    x = frame[list("abcd")].to_numpy()
    chances = model.predict_proba(x)
    assert model.classes_.tolist() == sorted(labels) and model.best_iteration_ == 1
    assert (model.classes_[chances.argmax(axis=1)] == model.predict(x).prediction).all()
    assert (model.predict(x).prediction == frame.y).mean() > 0.9
    assert model.feature_importances_.argmax() == 2
    names = model.export(tmp_path / "model.json")
    assert names == model.feature_names_in_.tolist()
    theirs = xgboost.XGBClassifier()
    theirs.load_model(tmp_path / "model.json")
    np.testing.assert_allclose(chances, theirs.predict_proba(x), atol=1e-6)


def test_a_regression_has_no_classes_and_only_trees_have_iterations():
    frame = customers().eval("y = a + c")
    model = vfl.FedAvg(rounds=1, objective="reg:squarederror").fit(clients=as_clients(frame))
    assert not hasattr(model, "classes_") and not hasattr(model, "best_iteration_")
    with pytest.raises(vfl.InputError, match="no probabilities"):
        model.predict_proba(np.zeros((1, 4)))


def test_a_simulation_gives_typed_labels_and_keeps_the_index():
    frame = customers().drop(columns="id")
    run = vfl.simulate("cart", [frame[:60], frame[60:]], label="y", max_depth=3)
    shuffled = frame.sample(frac=1, random_state=0)
    with warnings.catch_warnings(action="error"):
        in_order = run.predict(frame)
        kept = run.predict(shuffled)
        numbered = run.predict(shuffled, keep_index=False)
    assert (in_order.prediction == frame.y).mean() > 0.75
    assert kept.probability.sort_index().equals(in_order.probability)
    assert kept.reset_index(drop=True).equals(numbered)


@pytest.mark.parametrize("index", ["id", ["id", "y"], "y"])
def test_results_on_an_index_of_ids_can_be_assigned_and_merged(index):
    frame = customers().astype({"id": str})
    run = vfl.simulate("cart", [frame[:60], frame[60:]], id="id", label="y", depth=1)
    table = frame.sample(frac=1, random_state=0).set_index(index)
    scores = run.predict(table)
    assert table.assign(scored=scores["id"]).scored.tolist() == table.reset_index().id.tolist()
    assert len(scores.merge(frame, on="id")) == len(frame)


def test_set_params_gives_what_the_constructor_gives_or_refuses():
    exact = vfl.HeteroLogistic().set_params(loss="exact")
    assert exact.get_params() == vfl.HeteroLogistic(loss="exact").get_params()
    assert exact.reg_lambda == 0
    assert exact.set_params(loss="taylor").reg_lambda == 1
    assert vfl.HeteroLogistic(reg_lambda=1).set_params(loss="exact").reg_lambda == 1

    model = vfl.SecureBoost(max_depth=2, n_estimators=None)
    with pytest.raises(vfl.InputError, match="max_depth=None stands for XGBoost's default"):
        model.set_params(max_depth=None, eta=0.1)
    with pytest.raises(vfl.InputError, match="max_depth is another name for depth"):
        vfl.tune(model, grid={"depth": [1, 2], "max_depth": [3, 4]})
    assert model.set_params(random_state=None).get_params() == vfl.SecureBoost(depth=2).get_params()


@pytest.mark.slow
def test_a_vertical_model_keeps_the_index_and_stops_where_its_history_is_best(tmp_path):
    bank, telco = bank_and_telco(200)
    bank = bank.assign(band=pd.cut(bank.b, 3)).sample(frac=1, random_state=0)
    stopping = {"early_stopping_rounds": 1, "validation_fraction": 0.3, "eta": 1}
    model = vfl.SecureBoost(n_estimators=30, max_depth=2, **stopping, **SMALL_KEY)
    model.fit(active=bank, passive=[telco], label="y", positive_label=0, verbose=False)
    assert model.best_iteration_ == model.history().validation_logloss.argmin() < 29
    assert model.feature_names_in_.tolist() == ["a", "b", "band", "passive1"]
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.export(tmp_path / "model.json") == ["a", "b", "band", "c", "d"]

    tables = {"active": {"active": bank}, "passive": telco[1:]}
    with pytest.warns(UserWarning, match="a partner lacks 1 of") as caught:
        scores = model.predict(**tables)
    assert [one.filename for one in caught if "lacks" in str(one.message)] == [__file__]
    assert scores.id.equals(bank.id)
    assert model.explain(**tables).id.equals(bank.id)
    chances = model.predict_proba(**tables)
    assert model.classes_.tolist() == [1, 0] and np.isnan(chances).sum() == 2
    np.testing.assert_array_equal(chances.T, [1 - scores.probability, scores.probability])


@pytest.mark.slow
def test_logistic_regression_gets_an_arbiter_and_explains_its_margins(tmp_path):
    bank, telco = bank_and_telco(300)
    model = vfl.HeteroLogistic(**SMALL_KEY)
    model.fit(active=bank, passive=[telco], label="y", out=tmp_path, verbose=False)
    assert {path.name for path in tmp_path.iterdir()} == {"active", "passive1", "arbiter"}
    reasons = model.explain(active=bank, passive=[telco])
    assert reasons.id.equals(bank.id)
    assert ((reasons.drop(columns="id").sum(axis=1) > 0) == bank.y).mean() > 0.75
    assert model.importance().index[0] == "passive1"


def test_arrays_train_in_this_process_and_the_model_is_saved(tmp_path):
    frame = customers()
    x, y = frame[list("abcd")].to_numpy(), frame.y.to_numpy()
    model = vfl.FedAvg(rounds=5).fit(clients=vfl.partition(x, y, 3))
    assert (model.predict(x).prediction == y).mean() > 0.75 and len(model.history()) == 5
    assert "<svg" in model.report(tmp_path / "report.html").read_text()
    model.save(tmp_path)
    loaded = vfl.load(tmp_path)
    assert repr(loaded).startswith("<FedAvg(rounds=5), fitted by server, ")
    assert loaded.predict(x).equals(model.predict(x))
    other = vfl.FedAvg(rounds=1).fit(clients=vfl.partition(x, y, 3))
    with pytest.raises(vfl.InputError, match="already holds a model"):
        other.save(tmp_path)
    other.save(tmp_path, overwrite=True)
    with pytest.raises(vfl.InputError, match="holds another model"):
        loaded.predict(x)
