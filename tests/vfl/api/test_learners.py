import copy
import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from joblib.externals.loky import get_reusable_executor
from joblib.externals.loky.backend import reduction
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import vfl
from tests.helpers.processes import SMALL_KEY, bank_and_telco, run_python

BANK, TELCO = bank_and_telco()
BANK = BANK.sample(frac=1, random_state=0)
X = BANK.drop(columns="y")
Y = BANK.y


def trees(**parameters):
    return vfl.SecureBoost(**{"trees": 2, "depth": 2} | SMALL_KEY | parameters)


def by_hand(train, test, **parameters):
    model = trees(**parameters).fit(active=BANK.iloc[train], passive=TELCO, label="y")
    return roc_auc_score(
        Y.iloc[test], model.predict_proba(active=X.iloc[test], passive=TELCO)[:, 1]
    )


@pytest.mark.slow
def test_a_search_scores_as_a_loop_over_the_model_does():
    folds = KFold(2)
    classifier = vfl.Classifier(trees(), passive=[TELCO])
    expected = [by_hand(*fold) for fold in folds.split(X)]
    assert cross_val_score(classifier, X, Y, cv=folds, scoring="roc_auc").tolist() == expected

    grid = {"estimator__max_depth": [1, 2]}
    search = GridSearchCV(classifier, grid, cv=folds, scoring="roc_auc", error_score="raise")
    shallow, deep = search.fit(X, Y).cv_results_["mean_test_score"]
    assert deep == pytest.approx(np.mean(expected)) and shallow != deep
    assert search.best_estimator_.model_.depth == search.best_params_["estimator__max_depth"]
    assert not hasattr(classifier, "model_") and "Classifier" in search._repr_html_()


@pytest.mark.slow
def test_it_is_calibrated_in_a_pipeline_and_survives_a_pickle():
    labels = Y.map({0: "NA", 1: "bad"})  # which a file would spell for a missing label
    inner = vfl.Classifier(vfl.HeteroLogistic(**SMALL_KEY, arbiter=False), passive={"t": TELCO})
    steps = make_pipeline(FunctionTransformer(), CalibratedClassifierCV(inner, cv=2))
    before = steps.fit(X, labels).predict_proba(X)
    stored = pickle.dumps(steps)
    assert b"PosixPath" not in stored  # which Windows could not load
    assert roc_auc_score(Y, before[:, 1]) > 0.9
    folder = steps[-1].calibrated_classifiers_[0].estimator.model_._run
    del steps
    assert not folder.exists()
    assert TELCO.c.to_numpy()[:4].tobytes() not in stored
    loaded = pickle.loads(stored)
    with pytest.raises(vfl.InputError, match=r"holds no partner's table.*set_params\(passive="):
        loaded.predict(X)
    for calibrated in loaded[-1].calibrated_classifiers_:
        calibrated.estimator.set_params(passive={"t": TELCO})
    assert np.allclose(loaded.predict_proba(X), before, atol=1e-9)
    assert (loaded.predict(X) == labels).mean() > 0.8


def test_hazard_ratios_have_no_prior():
    regressor = vfl.Regressor(vfl.SecureBoost(objective="cox"), passive=TELCO, if_unmatched="prior")
    with pytest.raises(vfl.InputError, match="no hazard ratio"):
        regressor.fit(X, Y + 1)


@pytest.mark.slow
def test_rows_that_a_partner_lacks_get_the_prior_on_request():
    labels = np.digitize(X.a, [-0.5, 0.5]) * 10.0
    weights = np.where(X.b > 0, 2.0, 1.0)
    lacking = (X.id < 20).to_numpy()
    labels[X.id < 5] = 5  # a class that training never sees
    classifier = vfl.Classifier(trees(), passive=TELCO[TELCO.id >= 20], if_unmatched="prior")
    probabilities = classifier.fit(X, labels, weights).predict_proba(X)
    prior = pd.Series(weights).groupby(labels).sum() / weights.sum()
    assert np.allclose(probabilities[lacking], prior) and np.allclose(probabilities.sum(axis=1), 1)
    assert not probabilities[~lacking, 1].any()
    assert (classifier.predict(X[~lacking]) == labels[~lacking]).mean() > 0.9
    for choice in ("raise", "local"):  # it was fitted without a local model
        with pytest.raises(vfl.InputError, match=f"lacks 20 .* at position {lacking.argmax()},"):
            classifier.set_params(if_unmatched=choice).predict(X)


@pytest.mark.slow
def test_rows_that_a_partner_lacks_are_scored_from_the_own_columns():
    labels = X.a > 0
    lacking = (X.id < 30).to_numpy()
    classifier = vfl.Classifier(trees(), passive=TELCO[TELCO.id >= 30]).fit(X, labels)
    with pytest.warns(UserWarning, match="the local model scores them"):
        probabilities = classifier.predict_proba(X)
    assert roc_auc_score(labels[lacking], probabilities[lacking, 1]) > 0.95
    with pytest.warns(UserWarning, match="the local model scores them"):
        assert classifier.predict_proba(X[lacking][:1]) == pytest.approx(probabilities[lacking][:1])
        with pytest.raises(vfl.InputError, match="lacks all 120 rows: check that the ids"):
            classifier.predict(X.assign(id=X.id + 1000))


@pytest.mark.slow
def test_a_class_weight_goes_to_the_class_that_it_names():
    labels = Y + 1
    classifier = vfl.Classifier(trees(trees=1), passive=TELCO)
    expected = classifier.fit(X, labels, np.where(labels == 1, 10, 1)).predict_proba(X)
    classifier.set_params(options={"class_weight": {1: 10}})
    assert np.allclose(classifier.fit(X, labels).predict_proba(X), expected, atol=1e-6)


SECRET = pd.DataFrame({"id": ["only-at-the-telco"], "c": [1.5]})


@pytest.mark.parametrize("kind", [vfl.Classifier, vfl.Regressor])
@pytest.mark.parametrize(
    "arguments",
    [
        {"passive": SECRET},
        {"passive": [SECRET, "insurer.csv"]},
        {"passive": {"telco": SECRET}},
        {"passive": "telco.csv", "options": {"validation": (BANK, SECRET)}},
        {"passive": "telco.csv", "settings": {"passive1": {"validation": SECRET}}},
    ],
)
def test_no_stored_pickle_holds_a_partners_table(kind, arguments):
    search = GridSearchCV(kind(**arguments), {})
    file = io.BytesIO()
    joblib.dump(search, file)
    assert b"only-at-the-telco" not in pickle.dumps(search) + file.getvalue()
    assert b"only-at-the-telco" in bytes(reduction.dumps(search))  # for joblib's own workers
    with pytest.raises(vfl.InputError, match="comes from a pickle"):
        pickle.loads(pickle.dumps(search)).estimator.fit(X, Y)


def test_copies_keep_the_tables_and_a_pickle_keeps_paths():
    learner = vfl.Regressor(passive={"telco": TELCO, "insurer": "insurer.csv"})
    for twin in (copy.copy(learner), copy.deepcopy(learner), learner):
        assert twin.passive["telco"] is TELCO
    assert pickle.loads(pickle.dumps(learner)).passive["insurer"] == "insurer.csv"


@pytest.mark.slow
def test_cross_validation_runs_in_worker_processes():
    classifier = vfl.Classifier(trees(trees=1), passive=[TELCO])
    with joblib.parallel_config("loky"):
        folds = cross_validate(classifier, X, Y, cv=2, n_jobs=2, return_estimator=True)
    get_reusable_executor(reuse=True).shutdown()  # or its idle workers would outlive this test
    assert folds["test_score"].min() > 0.6
    assert folds["estimator"][0].passive[0].equals(TELCO)


@pytest.mark.slow
def test_a_regressor_takes_small_whole_numbers_for_amounts():
    indexed = X.set_index("id")
    stars = np.digitize(X.a, [-1, 0, 1])
    regressor = vfl.Regressor(trees(learning_rate=1, depth=3), passive=TELCO[TELCO.id > 0])
    with pytest.warns(UserWarning, match="the local model scores them"):
        predicted = regressor.fit(indexed, stars).predict(indexed)
    assert np.abs(predicted - stars)[X.id == 0].item() < 0.2
    assert np.abs(predicted - stars).mean() < 0.1


def test_a_clone_has_its_own_model_and_the_same_tables():
    first = vfl.Classifier(trees(), passive=TELCO)
    second = clone(first).set_params(estimator__depth=4)
    assert (first.estimator.depth, second.estimator.depth) == (2, 4) and second.passive is TELCO
    assert is_classifier(second) and is_regressor(vfl.Regressor())
    with pytest.raises(NotFittedError):
        second.predict(X)


@pytest.mark.parametrize(
    ("learner", "table", "labels", "message"),
    [
        (vfl.Classifier(), X, Y, "either partners' tables as `passive`, or a `job`"),
        (vfl.Classifier(passive=TELCO), X.to_numpy(), Y, "DataFrame with the id, not a ndarray"),
        (vfl.Classifier(passive=TELCO), X, Y[1:], "X has 120 rows"),
        (vfl.Classifier(passive=TELCO), X, X.a, "Unknown label type"),
        (vfl.Classifier(passive=TELCO), X, Y.where(X.a > 0), "missing labels"),
        (vfl.Classifier(passive=TELCO, if_unmatched="drop"), X, Y, "not 'drop'"),
        (vfl.Classifier(passive=TELCO, options={"class_weight": {0: 2}}), X, Y + 1, "names 0"),
        (vfl.Classifier(passive=TELCO, settings={"active": {"positive_label": 5}}), X, Y, "names"),
        (vfl.Regressor(passive=TELCO, options={"id": "a"}), X, Y, "cannot hold id"),
        (vfl.Classifier("trees", passive=TELCO), X, Y, "such as vfl.SecureBoost"),
        (vfl.Regressor(trees(objective="binary:logistic"), passive=TELCO), X, Y, "objective"),
    ],
)
def test_mistakes_are_named(learner, table, labels, message):
    with pytest.raises(ValueError, match=message):
        learner.fit(table, labels)


@pytest.mark.slow
def test_nothing_else_imports_scikit_learn():
    source = (
        "import sys, vfl, vfl.cli.app, vfl.runtime.child; vfl.SecureBoost, vfl.run_party;"
        "print('sklearn' in sys.modules); vfl.Classifier; print('sklearn' in sys.modules)"
    )
    assert run_python("-c", source, cwd=".", cold=True).stdout.split() == ["False", "True"]
