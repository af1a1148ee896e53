"""Trees from summed histograms, against trees grown on the pooled rows."""

import msgspec
import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from parties.core.limits import Limits
from parties.secureboost.parameters import VerticalBoostParameters, VerticalCartParameters
from parties.trees.binning import find_bins
from protocol.errors import InputError, PeerError
from protocol.messages.horizontal import BinCuts
from protocol.transport.channel import Frame
from tests.helpers.horizontal import deal, margins, train
from tests.helpers.trees import fit_plain, fit_xgboost, matrix, sample, table
from tests.helpers.wire import Recorder
from vfl.config.algorithms import find_algorithm, parameters_for


def outputs(name, pooled, **settings):
    limits = Limits(allow_categories=("d",))  # it has many values
    trained = train(name, deal(pooled, 100, 350), min_category_count=1, limits=limits, **settings)
    share = trained["c1"].share
    assert share == trained["server"].share
    return share.target.outputs(margins(name, trained, pooled)), trained["server"].summary


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["binary", "multiclass", "regression", "poisson", "tweedie"])
def test_boosting_equals_the_same_grower_on_the_pooled_rows(objective):
    frame, y = sample(objective, categories=True)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    pooled = table(frame, y, weights=weights, monotone={"a": 1} if objective == "poisson" else {})
    settings = {"objective": objective, "trees": 3, "depth": 3}
    actual, summary = outputs("secureboost", pooled, **settings)
    fit, expected = fit_plain(pooled, VerticalBoostParameters(**settings))
    np.testing.assert_allclose(actual, expected, rtol=1e-9)
    binned = {"train_auc", "train_ks", "train_aucpr", "train_gini"}
    for name in summary.history[-1].keys() - binned:
        assert summary.history[-1][name] == pytest.approx(fit.history[-1][name])


def test_boosting_equals_xgboost():
    frame, y = sample()
    settings = {"objective": "binary", "trees": 4, "depth": 3, "scale_pos_weight": 2.0}
    expected = fit_xgboost(frame, y, VerticalBoostParameters(**settings)).predict(matrix(frame))
    actual, _ = outputs("secureboost", table(frame, y), **settings)
    np.testing.assert_allclose(actual[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("objective", ["binary", "regression"])
def test_cart_equals_the_same_grower_on_the_pooled_rows(objective):
    pooled = table(*sample(objective, categories=True))
    settings = {"depth": 4, "ccp_alpha": 0.003}
    expected = fit_plain(pooled, VerticalCartParameters(**settings))[1]
    np.testing.assert_allclose(outputs("cart", pooled, **settings)[0], expected, atol=1e-9)


def test_cart_equals_scikit_learn_between_the_training_values_too():
    (frame, y) = sample("multiclass", missing=0)
    (new, _) = sample(seed=1, missing=0)
    new += np.random.default_rng(0).normal(size=new.shape) / 50
    trained = train("cart", deal(table(frame, y), 200), depth=3, objective="multiclass")
    actual = trained["server"].share.target.outputs(margins("cart", trained, table(new)))
    expected = DecisionTreeClassifier(max_depth=3).fit(frame, y).predict_proba(new)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_summed_counts_give_a_bin_for_each_of_few_values_and_else_even_bins():
    frame, y = sample(rows=4000)
    rng = np.random.default_rng(0)
    frame["a"] = rng.choice([-3e38, -1.5, -1e-40, -0.0, 0.0, 1, 1 + 2**-23, 3e38], 4000)
    frame["b"] = rng.normal(size=4000) * 1e6
    frame["c"] = 1.7e4 + rng.exponential(size=4000) * (rng.random(4000) < 0.2)
    frame["d"] = 7.0
    pooled = table(frame, y)
    tap = Recorder()
    train("cart", deal(pooled, 1000), depth=1, bins=16, tap=tap)
    cuts = [np.frombuffer(data, "<f4") for data in tap.messages(BinCuts)[0].cuts]
    for same in (0, 3, 5):
        assert cuts[same].tolist() == find_bins(pooled.columns[same], 16).cuts.tolist()
    for column, even in ((1, slice(None)), (2, slice(1, None))):
        values = pooled.columns[column].values.astype(np.float32)
        sizes = np.bincount(np.searchsorted(cuts[column], values, "right"))
        assert len(sizes) == 16 and sizes[even].max() < 1.6 * sizes[even].min()


@pytest.mark.slow
def test_early_stopping_keeps_the_best_round():
    settings = {"trees": 50, "learning_rate": 1, "validation_fraction": 0.3}
    pooled = table(*sample())
    actual, summary = outputs("secureboost", pooled, early_stopping_rounds=2, **settings)
    best = 1 + np.argmin([entry["validation_logloss"] for entry in summary.history])
    assert summary.facts["trees"] == best == len(summary.history) - 2
    assert np.array_equal(actual, outputs("secureboost", pooled, **settings | {"trees": best})[0])


def test_a_dropout_stops_the_run_before_any_sum_without_it_is_opened():
    histograms = []
    opened = []

    def tap(sender, receiver, data):
        kind = msgspec.msgpack.decode(data, type=Frame).kind
        if (receiver, kind) == ("c2", "SummedHistogramsRequest"):
            histograms.append(data)
        if len(histograms) == 2 and kind == "UnmaskingPoints":
            opened.append(sender)
        return [b"\xc1"] if len(histograms) == 2 and receiver == "c2" else [data]

    with pytest.raises(PeerError):
        train("secureboost", deal(table(*sample()), 100, 200), tap=tap)
    assert len(histograms) == 2 and not opened


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("secureboost", "key_bits", 3072),
        ("secureboost", "local_trees", 1),
        ("cart", "unmatched", "local"),
        ("cart", "folds", 3),
    ],
)
def test_vertical_parameters_are_refused_by_name(kind, name, value):
    with pytest.raises(InputError, match=f"{name} is for vertical jobs"):
        parameters_for(find_algorithm(kind, horizontal=True), {name: value})
