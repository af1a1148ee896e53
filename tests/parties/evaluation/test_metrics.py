import numpy as np
import pytest
from sklearn import metrics as oracle

from parties.core.labels import Target
from parties.evaluation import metrics

BINARY = Target("y", "binary", ("0", "1"))


@pytest.fixture(params=[False, True], ids=["plain", "weighted"])
def weights(request):
    return np.random.default_rng(9).uniform(0.1, 3, 300) if request.param else None


def test_binary_with_ties(weights):
    rng = np.random.default_rng(0)
    p = rng.random(300).round(1)
    y = (rng.random(300) < 0.1 + 0.7 * p).astype(float)
    false_rate, true_rate, _ = oracle.roc_curve(y, p, sample_weight=weights)
    expected = {
        "auc": oracle.roc_auc_score(y, p, sample_weight=weights),
        "ks": np.abs(true_rate - false_rate).max(),
        "aucpr": oracle.average_precision_score(y, p, sample_weight=weights),
        "gini": 2 * oracle.roc_auc_score(y, p, sample_weight=weights) - 1,
        "logloss": oracle.log_loss(y, p, sample_weight=weights),
        "accuracy": oracle.accuracy_score(y, p > 0.5, sample_weight=weights),
        "f1": oracle.f1_score(y, p > 0.5, sample_weight=weights),
    }
    assert metrics.evaluate(BINARY, y, p[:, None], weights) == pytest.approx(expected)
    assert {name: getattr(metrics, name)(y, p, weights) for name in expected} == pytest.approx(
        expected
    )


def test_multiclass_with_a_class_that_never_occurs(weights):
    rng = np.random.default_rng(1)
    target = Target("y", "multiclass", tuple("abcd"))
    y = rng.integers(3, size=300)
    p = target.outputs(rng.normal(size=(300, 4)) + np.eye(4)[y] - [0, 0, 0, 20])
    expected = {
        "logloss": oracle.log_loss(y, p, sample_weight=weights, labels=range(4)),
        "accuracy": oracle.accuracy_score(y, p.argmax(1), sample_weight=weights),
        "f1": oracle.f1_score(y, p.argmax(1), sample_weight=weights, average="macro"),
    }
    assert metrics.evaluate(target, y.astype(float), p, weights) == pytest.approx(expected)


def test_numbers(weights):
    y, predicted = np.random.default_rng(2).normal(size=(2, 300))
    expected = {
        "rmse": oracle.root_mean_squared_error(y, predicted, sample_weight=weights),
        "mae": oracle.mean_absolute_error(y, predicted, sample_weight=weights),
    }
    actual = metrics.evaluate(Target("y", "regression"), y, predicted[:, None], weights)
    assert actual == pytest.approx(expected)


def test_the_precision_recall_curve(weights):
    rng = np.random.default_rng(3)
    p = rng.random(300).round(1)
    y = (rng.random(300) < p).astype(float)
    precision, recall, _ = oracle.precision_recall_curve(y, p, sample_weight=weights)
    actual = metrics.precision_recall_curve(y, p, weights)
    np.testing.assert_allclose(actual, [precision[-2::-1], recall[-2::-1]])


@pytest.mark.parametrize(
    ("objective", "power"), [("regression", 0), ("poisson", 1), ("tweedie", 1.3), ("gamma", 2)]
)
def test_deviance(objective, power, weights):
    rng = np.random.default_rng(4)
    means = rng.gamma(2, size=300)
    y = rng.poisson(means) + (objective == "gamma") / 2
    target = Target("y", objective).with_tweedie_power(power)
    expected = oracle.mean_tweedie_deviance(y, means, sample_weight=weights, power=power)
    actual = metrics.evaluate(target, y, means[:, None], weights, also="deviance")
    assert actual["deviance"] == pytest.approx(expected)


def test_the_gini_of_amounts_weighs_each_pair_of_rows_by_their_difference(weights):
    rng = np.random.default_rng(5)
    predicted = rng.normal(size=300).round(1)
    y = (predicted + rng.normal(size=300)).round()
    pairs = 1 if weights is None else np.outer(weights, weights)
    differences = pairs * np.subtract.outer(y, y)
    agreeing = differences * np.sign(np.subtract.outer(predicted, predicted))
    expected = agreeing.sum() / np.abs(differences).sum()
    assert metrics.gini(y, predicted, weights) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
def test_undefined_metrics_are_left_out():
    low = np.full((3, 1), 0.1)
    assert set(metrics.evaluate(BINARY, np.zeros(3), low)) == {"logloss", "accuracy"}
    assert metrics.evaluate(BINARY, np.zeros(3), low, np.zeros(3)) == {}
    assert metrics.evaluate(BINARY, np.zeros(0), low[:0]) == {}
