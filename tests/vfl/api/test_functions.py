"""Through real processes: offsets, and functions that stay in the caller's process."""

import numpy as np
import pytest
import xgboost
from sklearn.metrics import roc_auc_score

import vfl
from tests.helpers.trees import SMALL_KEY, boost, fit_xgboost, matrix, sample

pytestmark = pytest.mark.slow

SMALL = {"trees": 3, "depth": 2, "scheme": "paillier-open", **SMALL_KEY}


def dealt(frame, **own):
    frame = frame.assign(id=[f"c{i}" for i in range(len(frame))])
    bank = frame[["id", "a", "b"]].assign(**own)
    return {"active": {"bank": bank}, "passive": {"telco": frame[["id", *"cdef"]][::-1]}}


class Breaking:
    """A callback that records its rounds, and raises `error` after the second."""

    def __init__(self, error=None):
        self.error = error
        self.rounds = []

    def after_iteration(self, model, epoch, evals_log):
        self.rounds.append(epoch)
        if self.error and epoch == 1:
            raise self.error


def test_a_closure_fails_as_itself_resumes_and_leaves_a_model_that_needs_no_code(tmp_path):
    frame, y = sample("regression", rows=120, missing=0)
    costs = np.linspace(1, 3, len(y))  # by position in the bank's table
    run = tmp_path / "run"
    tables = {**dealt(frame, y=y), "label": "y", "out": run, "verbose": False}
    functions = {
        "objective": lambda y, margins: (costs * (margins - y), costs),
        "eval_metric": lambda y, outputs: np.max(np.abs(y - outputs)),
    }
    model = vfl.SecureBoost(**functions, **SMALL)
    error = ConnectionError("the caller's own")
    with pytest.raises(ConnectionError) as raised:
        model.fit(**tables, callbacks=[Breaking(error)])
    assert raised.value is error
    with pytest.raises(vfl.InputError, match="objective is a Python function"):
        vfl.SecureBoost(objective="custom", eval_metric="custom", **SMALL).fit(
            **tables, resume=True
        )
    callback = Breaking()
    with model.fit(**tables, resume=True, callbacks=[callback]):
        predictions = model.predict(**dealt(frame))["prediction"]
    assert callback.rounds == [0, 1, 2]

    parameters = boost(objective="regression", trees=3, depth=2, base_score=0.5)
    expected = fit_xgboost(frame, y, parameters, costs).predict(matrix(frame))
    np.testing.assert_allclose(predictions, expected, atol=1e-4)
    loaded = vfl.load(run)
    assert loaded.history()["train_metric"][3] == pytest.approx(np.abs(y - predictions).max())
    loaded.export(tmp_path / "model.json")
    exported = xgboost.Booster(model_file=tmp_path / "model.json").predict(matrix(frame))
    np.testing.assert_allclose(exported, predictions, atol=1e-4)


def test_scores_explanations_and_the_export_have_the_offset_of_the_new_rows(tmp_path):
    frame, y = sample("cox", rows=120, missing=0)
    offsets, new_offsets = np.random.default_rng(0).normal(0, 0.5, (2, len(y)))
    model = vfl.SecureBoost(objective="survival:cox", **SMALL)
    with model.fit(**dealt(frame, y=y, prior=offsets), label="y", offset="prior", verbose=False):
        new = dealt(frame, prior=new_offsets)
        predictions = model.predict(**new)["prediction"]
        parts = model.explain(**new).drop(columns="id")
    pooled = fit_xgboost(frame, y, boost(objective="cox", trees=3, depth=2), offsets=offsets)
    rows = matrix(frame, offsets=new_offsets)
    np.testing.assert_allclose(predictions, pooled.predict(rows), rtol=1e-4)
    assert list(parts) == ["bias", "a", "b", "telco"]
    np.testing.assert_allclose(parts.sum(axis=1), np.log(predictions), atol=1e-9)
    np.testing.assert_allclose(
        parts.bias, pooled.predict(rows, pred_contribs=True)[:, -1], atol=1e-4
    )
    model.export(tmp_path / "model.json")
    exported = xgboost.Booster(model_file=tmp_path / "model.json")
    np.testing.assert_allclose(exported.predict(rows), predictions, rtol=1e-4)


def test_calibration_counts_the_offset_which_an_export_then_cannot_hold(tmp_path):
    frame, y = sample(rows=200, missing=0)
    prior = 2 * y + np.random.default_rng(0).normal(size=len(y))
    tables = dealt(frame, y=y, prior=prior)
    with vfl.SecureBoost(**SMALL | {"trees": 1}) as model:
        model.fit(**tables, label="y", offset="prior", verbose=False)
        with model.calibrate(**tables, method="platt", keep_training_rows=True) as calibrated:
            probabilities = calibrated.predict(**tables)["probability"]
    assert probabilities.mean() == pytest.approx(y.mean(), abs=0.01)
    with pytest.raises(vfl.InputError, match="offset uncalibrated"):
        calibrated.export(tmp_path / "model.json")


def test_a_search_ranks_by_the_function_and_its_winner_keeps_it(tmp_path):
    frame, y = sample(rows=80, missing=0)
    model = vfl.SecureBoost(eval_metric=roc_auc_score, **SMALL | {"trees": 1})
    grid = {"gamma": [1e9, 0]}  # the first grows no split
    with vfl.tune(model, grid=grid, **dealt(frame, y=y), label="y", verbose=False) as best:
        leaderboard = best.leaderboard()
    assert (best.gamma, best.eval_metric) == (0, roc_auc_score)
    assert [*leaderboard.validation_roc_auc_score] == pytest.approx([*leaderboard.validation_auc])
    assert "ranked by roc_auc_score" in best.report(tmp_path / "report.html").read_text()


@pytest.mark.parametrize("kind", [vfl.Cart, vfl.HeteroLogistic])
def test_other_models_refuse_functions(kind):
    with pytest.raises(vfl.InputError, match="no custom objective"):
        kind(objective=lambda y, margins: None)
    with pytest.raises(vfl.InputError, match="callbacks are for"):
        kind().fit(**dealt(sample(rows=5)[0], y=1), label="y", callbacks=[Breaking()])
