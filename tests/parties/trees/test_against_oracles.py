"""The grower, in the clear, against XGBoost and scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import vfl
from parties.core.labels import Target
from parties.secureboost.parameters import VerticalCartParameters
from parties.trees import walk
from protocol.errors import InputError
from tests.helpers.trees import (
    XGBOOST_OBJECTIVES,
    boost,
    fit_plain,
    fit_xgboost,
    matrix,
    sample,
    table,
)

SETTINGS = {
    "defaults": {},
    "deep": {"depth": 5, "trees": 8, "min_child_weight": 3},
    "penalised": {"reg_lambda": 4, "reg_alpha": 0.7, "gamma": 0.4, "learning_rate": 0.8},
    "capped": {"max_delta_step": 0.3, "reg_alpha": 0.2},
    "shaped": {"huber_slope": 2.0, "tweedie_variance_power": 1.2},
    "started": {"base_score": 0.3},
}


def assert_matches_xgboost(frame, y, parameters, weights=None, monotone=None, offsets=None):
    pooled = table(frame, y, weights=weights, monotone=monotone or {}, offsets=offsets)
    _, outputs = fit_plain(pooled, parameters)
    booster = fit_xgboost(frame, y, parameters, weights, monotone, offsets)
    expected = booster.predict(matrix(frame, offsets=offsets))
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(outputs, expected.reshape(outputs.shape), atol=1e-4, rtol=0)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("objective", XGBOOST_OBJECTIVES)
def test_each_objective_matches_xgboost(objective, settings):
    frame, y = sample(objective, rows=2000)
    assert_matches_xgboost(frame, y, boost(objective=objective, **SETTINGS[settings]))


@pytest.mark.parametrize("objective", XGBOOST_OBJECTIVES)
def test_weights_match_xgboost(objective):
    frame, y = sample(objective, rows=2000, seed=1)
    weights = np.random.default_rng(1).gamma(2, size=len(y))
    assert_matches_xgboost(frame, y, boost(objective=objective), weights)


@pytest.mark.parametrize("objective", sorted(XGBOOST_OBJECTIVES.keys() - {"multiclass"}))
def test_offsets_match_xgboosts_base_margin(objective):
    frame, y = sample(objective, rows=1000, seed=6)
    offsets = np.random.default_rng(6).normal(0.2, 0.3, len(y))
    assert_matches_xgboost(frame, y, boost(objective=objective), offsets=offsets)


def test_scale_pos_weight_matches_xgboost():
    frame, y = sample(rows=2000)
    assert_matches_xgboost(frame, y, boost(objective="binary", scale_pos_weight=2.5))


@pytest.mark.parametrize("objective", sorted(XGBOOST_OBJECTIVES.keys() - {"binary"}))
def test_scale_pos_weight_is_refused_without_a_positive_class(objective):
    pooled = table(*sample(objective, rows=50))
    with pytest.raises(InputError, match=f"for binary labels, and the objective is {objective}"):
        fit_plain(pooled, boost(objective=objective, scale_pos_weight=2.5))


@pytest.mark.parametrize("estimator", [vfl.SecureBoost, vfl.Cart])
def test_xgboost_s_unlimited_depth_is_refused(estimator):
    with pytest.raises(vfl.InputError, match="depth"):
        estimator(max_depth=0)


@pytest.mark.parametrize("parameters", [boost(bins=8), VerticalCartParameters(bins=8)])
def test_rows_of_weight_zero_change_no_score(parameters):
    frame, y = sample(rows=400)
    weights = (frame.index < 200).astype(float)
    frame.loc[200:, "a"] += 10
    _, with_them = fit_plain(table(frame, y, weights=weights), parameters)
    _, without = fit_plain(table(frame[:200], y[:200], weights=weights[:200]), parameters)
    np.testing.assert_allclose(with_them[:200], without, atol=1e-12, rtol=0)


@pytest.mark.parametrize("objective", ["binary", "regression", "poisson"])
def test_monotone_constraints_match_xgboost(objective):
    frame, y = sample(objective, rows=2000, seed=2)
    monotone = {"a": 1, "c": -1, "e": -1}  # c's is against the data
    assert_matches_xgboost(frame, y, boost(objective=objective, depth=5), monotone=monotone)


@pytest.mark.parametrize("settings", [{}, {"max_cat_threshold": 5}, {"max_cat_to_onehot": 10}])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_categories_match_xgboost(settings, missing):
    frame, y = sample("regression", rows=3000, missing=missing, categories=True)
    assert_matches_xgboost(frame, y, boost(objective="regression", **settings))


@pytest.mark.parametrize("missing", [0, 0.1])
def test_new_rows_and_unforeseen_missing_values_go_as_in_xgboost(missing):
    frame, y = sample("regression", rows=3000, missing=missing)
    fresh, _ = sample("regression", seed=9, missing=0.2)
    parameters = boost(objective="regression", min_child_weight=20)
    margins = walk.margins(fit_plain(table(frame, y), parameters)[0].forest, table(fresh))
    expected = fit_xgboost(frame, y, parameters).predict(matrix(fresh))
    np.testing.assert_allclose(margins[:, 0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("objective", "metric"), [*((name, None) for name in XGBOOST_OBJECTIVES), ("binary", "auc")]
)
@pytest.mark.parametrize("patience", [1, 3])
@pytest.mark.slow
def test_early_stopping_picks_xgboosts_round(objective, metric, patience):
    frame, y = sample(objective, rows=1500, seed=3)
    training = np.arange(len(y)) < 1000
    parameters = boost(
        objective=objective,
        trees=80,
        learning_rate=0.6,
        min_child_weight=5,
        early_stopping_rounds=patience,
        eval_metric=metric,
    )
    fit, outputs = fit_plain(table(frame, y), parameters, training)
    held_out = [(matrix(frame[~training], y[~training]), "held")]
    options = {"evals": held_out, "early_stopping_rounds": patience, "verbose_eval": False}
    model = fit_xgboost(frame[training], y[training], parameters, **options)
    assert fit.kept_rounds == model.best_iteration + 1 == len(fit.history) - patience
    assert len(fit.forest.trees) == fit.kept_rounds * outputs.shape[1]
    expected = model[: fit.kept_rounds].predict(matrix(frame)).reshape(outputs.shape)
    np.testing.assert_allclose(outputs, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("offset", "scale", "weight"), [(1e9, 1, 1), (0, 1e9, 1e6), (0, 1, 1e-6)])
def test_extreme_labels_and_weights_only_rescale_the_model(offset, scale, weight):
    frame, y = sample("regression")
    free = boost(objective="regression", reg_lambda=0, min_child_weight=10)
    _, expected = fit_plain(table(frame, y), free)
    scaled = boost(objective="regression", reg_lambda=0, min_child_weight=9.5 * weight)
    weights = np.full(len(y), float(weight))
    _, outputs = fit_plain(table(frame, offset + scale * y, weights=weights), scaled)
    np.testing.assert_allclose((outputs - offset) / scale, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("objective", "metric", "oracle"),
    [
        ("binary", "aucpr", metrics.average_precision_score),
        ("binary", "gini", metrics.roc_auc_score),
        ("gamma", "deviance", lambda y, means: -metrics.mean_gamma_deviance(y, means)),
        ("poisson", "deviance", lambda y, means: -metrics.mean_poisson_deviance(y, means)),
    ],
)
def test_early_stopping_keeps_the_round_that_scikit_learn_scores_best(objective, metric, oracle):
    frame, y = sample(objective, rows=900, seed=3)
    training = np.arange(len(y)) < 600
    settings = {"objective": objective, "learning_rate": 0.9, "min_child_weight": 5}
    parameters = boost(trees=40, early_stopping_rounds=2, eval_metric=metric, **settings)
    fit, _ = fit_plain(table(frame, y), parameters, training)
    rounds = len(fit.history)
    model = fit_xgboost(frame[training], y[training], boost(trees=rounds, **settings))
    held_out = matrix(frame[~training])
    scores = [oracle(y[~training], model[: n + 1].predict(held_out)) for n in range(rounds)]
    assert 1 < fit.kept_rounds == 1 + np.argmax(scores) == rounds - 2


def test_a_metric_that_does_not_suit_the_label_is_refused():
    pooled = table(*sample("regression", rows=50))
    parameters = boost(objective="regression", eval_metric="aucpr", early_stopping_rounds=1)
    with pytest.raises(InputError, match=r"measure aucpr\. These allow .* rmse, mae"):
        fit_plain(pooled, parameters, np.arange(50) < 40)


def test_pseudo_huber_learns_labels_that_are_far_from_zero():
    frame, y = sample("regression")
    fit, _ = fit_plain(table(frame, y + 500), boost(objective="pseudo-huber", trees=10))
    assert fit.history[-1]["train_rmse"] < 0.8 * y.std()


@pytest.mark.parametrize("alpha", [0, 0.003, 0.02])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("objective", ["binary", "multiclass", "regression"])
@pytest.mark.slow
def test_cart_matches_scikit_learn(objective, weighted, alpha):
    if weighted:
        pytest.importorskip(
            "sklearn", "1.8"
        )  # earlier ones grow other trees on rows with missing values
    frame, y = sample(objective, rows=3000, seed=4, missing=0.1 * weighted)
    fresh = sample(objective, seed=5)[0] + 0.013  # between the values that were seen
    weights = np.random.default_rng(0).gamma(2, size=len(y)) if weighted else None
    shared = {"min_samples_leaf": 15, "min_samples_split": 60, "ccp_alpha": alpha}
    pooled = table(frame, y, weights=weights)
    fit, outputs = fit_plain(pooled, VerticalCartParameters(objective=objective, depth=5, **shared))
    kind = DecisionTreeRegressor if objective == "regression" else DecisionTreeClassifier
    model = kind(max_depth=5, random_state=0, **shared).fit(frame, y, sample_weight=weights)
    predict = getattr(model, "predict_proba", model.predict)
    assert len(fit.forest.trees[0].nodes) == model.tree_.node_count
    new = Target.infer(pooled.labels, objective).outputs(walk.margins(fit.forest, table(fresh)))
    for ours, rows in ((outputs, frame), (new, fresh)):
        expected = predict(rows).reshape(len(rows), -1)[:, -ours.shape[1] :]
        np.testing.assert_allclose(ours, expected, atol=1e-8)
