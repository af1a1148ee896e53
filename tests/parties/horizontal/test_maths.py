"""Gradients against finite differences, attacks against closed forms, and metric sums."""

from dataclasses import replace

import numpy as np
import pytest

from parties.core.labels import Target
from parties.evaluation import metrics
from parties.horizontal import attacks
from parties.horizontal.learner import Learner, Rows
from parties.horizontal.methods import FedAvg, FedProx, FedRobust
from parties.horizontal.metric_sums import MetricSums
from parties.horizontal.models import Network, ScoringNetwork
from parties.horizontal.optimizers import SGD, Adam
from parties.horizontal.parameters import FedAvgParameters, FedProxParameters, FedRobustParameters
from protocol.messages.horizontal import Agreement, Encoding

CLASSES = {"binary": ("a", "b"), "multiclass": ("a", "b", "c"), "regression": ()}
MODELS = [("linear", "regression"), ("mlp", "regression")]
MODELS += [(m, o) for m in ("logistic", "svm", "mlp") for o in ("binary", "multiclass")]


def problem(model, objective, kind=FedAvgParameters, **settings):
    rng = np.random.default_rng(0)
    classes = CLASSES[objective]
    totals = (1.0,) * len(classes)
    agreement = Agreement(
        Encoding((), (4,)), objective, "y", classes, totals, False, 0.0, 1.0, 2, 20, 20.0, 20.0, {}
    )
    parameters = kind(model=model, hidden=(5, 3) if model == "mlp" else (), **settings)
    learner = Learner(parameters, agreement, None)
    y = rng.integers(len(classes), size=12).astype(float) if classes else rng.normal(size=12)
    rows = Rows(rng.normal(size=(12, 4)), y, rng.uniform(0.5, 2, 12))
    return learner, rng.normal(size=len(learner.initial)), rows


def loss(learner, weights, rows):
    margins = learner.margins(weights, rows.x)
    y = rows.y
    signs = np.where(y[:, None] == (np.arange(3) if margins.shape[1] == 3 else 1), 1, -1)
    if not learner.target.classes:
        row_losses = (margins[:, 0] - y) ** 2 / 2
    elif learner.parameters.model == "svm":
        row_losses = np.maximum(1 - signs * margins, 0).sum(axis=1)
    elif margins.shape[1] == 1:
        row_losses = np.logaddexp(0, -signs * margins)[:, 0]
    else:
        row_losses = np.logaddexp.reduce(margins, axis=1) - margins[signs == 1]
    return np.mean(rows.weights * row_losses)


def differences(function, at):
    nudges = 1e-6 * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([(function(at + n) - function(at - n)) / 2e-6 for n in nudges], at.shape)


def close(actual, expected):
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(("model", "objective"), MODELS)
def test_gradients_by_weights_and_by_inputs(model, objective):
    learner, weights, rows = problem(model, objective, reg_lambda=3.0)

    def penalised(w):
        matrices, _ = learner.model.layers(w)
        return loss(learner, w, rows) + 3 / 20 * sum((m**2).sum() for m in matrices) / 2

    close(learner.gradient(weights, rows), differences(penalised, weights))
    by_x = differences(lambda x: loss(learner, weights, replace(rows, x=x)), rows.x)
    close(learner.input_gradient(weights, rows), by_x)


def test_fedprox_adds_half_mu_times_the_squared_distance():
    learner, weights, rows = problem("mlp", "multiclass", FedProxParameters, mu=0.7)
    shared = weights[::-1].copy()
    expected = differences(
        lambda w: loss(learner, w, rows) + 0.7 / 2 * ((w - shared) ** 2).sum(), weights
    )
    close(FedProx(learner, rows).gradient(weights, rows, shared), expected)


def test_fedrobust_ascends_in_the_shift_and_descends_in_the_weights():
    learner, weights, rows = problem(
        "mlp", "multiclass", FedRobustParameters, shift_penalty=0.8, ascent_rate=0.3
    )
    rng = np.random.default_rng(1)
    matrix = np.eye(4) + rng.normal(size=(4, 4)) / 5
    offset = rng.normal(size=4) / 5
    method = FedRobust(learner, rows)
    method.state[0][:] = matrix - np.eye(4)
    method.state[1][:] = offset

    def flra(w, matrix, offset):
        cost = ((matrix - np.eye(4)) ** 2).sum() + (offset**2).sum()
        return loss(learner, w, replace(rows, x=rows.x @ matrix.T + offset)) - 0.8 * cost

    gradient = method.gradient(weights, rows, weights)
    matrix, offset = (
        matrix + 0.3 * differences(lambda m: flra(weights, m, offset), matrix),
        offset + 0.3 * differences(lambda d: flra(weights, matrix, d), offset),
    )
    close(method.state[0], matrix - np.eye(4))
    close(method.state[1], offset)
    close(gradient, differences(lambda w: flra(w, matrix, offset), weights))


@pytest.mark.parametrize("name", ["fgsm", "pgd"])
def test_on_a_linear_model_an_attack_reaches_the_worst_corner(name):
    learner, weights, rows = problem("logistic", "binary", epsilon=0.3, adversarial=name)
    worst = replace(rows, x=rows.x - 0.3 * (2 * rows.y[:, None] - 1) * np.sign(weights[:4]))
    close(attacks.ATTACKS[name](learner, weights, rows).x, worst.x)
    close(FedAvg(learner, rows).gradient(weights, rows, weights), learner.gradient(weights, worst))


def test_the_affine_attack_keeps_its_bounds_and_beats_random_shifts():
    learner, weights, rows = problem("mlp", "multiclass")
    moved = attacks.affine(learner, weights, rows)
    design = np.column_stack([rows.x, np.ones(12)])
    shift, residuals, *_ = np.linalg.lstsq(design, moved.x - rows.x)
    assert residuals.max() < 1e-20
    assert np.linalg.norm(shift[:4]) <= 0.2 + 1e-9 and np.linalg.norm(shift[4]) <= 0.5 + 1e-9
    for draw in np.random.default_rng(0).normal(size=(200, 5, 4)):
        draw[:4] *= 0.2 / np.linalg.norm(draw[:4])
        draw[4] *= 0.5 / np.linalg.norm(draw[4])
        other = replace(rows, x=rows.x + design @ draw)
        assert loss(learner, weights, other) < loss(learner, weights, moved)


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_optimisers_step_as_scikit_learns_do(name):
    from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer

    ours = np.ones(5)
    theirs = [np.ones(5)]
    if name == "adam":
        optimizer = Adam(ours)
        oracle = AdamOptimizer(theirs, 0.1, epsilon=1e-10)
    else:
        optimizer = SGD(ours, 0.9)
        oracle = SGDOptimizer(theirs, 0.1, nesterov=False)
    for gradient in np.random.default_rng(0).normal(size=(20, 5)):
        oracle.update_params(theirs, [gradient])
        optimizer.step(ours, gradient, 0.1)
    close(ours, theirs[0])


@pytest.mark.parametrize("objective", CLASSES)
def test_metric_sums_give_the_metrics_of_the_pooled_rows(objective):
    rng = np.random.default_rng(0)
    target = Target("y", objective, CLASSES[objective])
    margins = rng.normal(-2, 1.5, (3000, target.width))
    weights = rng.uniform(0, 2, 3000)
    noisy = margins + rng.gumbel(size=margins.shape)
    y = {"binary": noisy[:, 0] > 0, "multiclass": noisy.argmax(axis=1)}.get(objective, noisy[:, 0])
    metric_sums = MetricSums(target, ("train",))
    y = y.astype(float)
    parts = np.split(np.arange(3000), [100, 100, 2000])
    actual = metric_sums.read(sum(metric_sums.compute(margins[p], y[p], weights[p]) for p in parts))
    expected = metrics.evaluate(target, y, target.outputs(margins), weights)
    assert len(actual) == len(expected)
    for name, value in expected.items():
        tolerance = {"auc": 5e-4, "gini": 1e-3, "ks": 1e-2, "aucpr": 1e-2}.get(name, 1e-9)
        assert actual[f"train_{name}"] == pytest.approx(value, abs=tolerance)


@pytest.mark.parametrize("sizes", [(5, 1), (37, 4), (101, 33, 17, 3)])
def test_a_rows_score_is_the_same_to_the_last_bit_in_any_batch(sizes):
    rng = np.random.default_rng(0)
    network = ScoringNetwork(sizes)
    weights = rng.normal(size=network.size)
    x = rng.normal(size=(150, sizes[0]))
    whole = network.margins(weights, np.asfortranarray(x))
    np.testing.assert_allclose(whole, Network(sizes).margins(weights, x), atol=1e-9)
    for size in (1, 2, 7):
        parts = [network.margins(weights, x[i : i + size].copy()) for i in range(0, len(x), size)]
        np.testing.assert_array_equal(np.concatenate(parts), whole)
