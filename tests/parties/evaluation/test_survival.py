"""Cox's likelihood and Harrell's C, against their definitions and XGBoost."""

import numpy as np
import pytest

from parties.core.labels import Target
from parties.evaluation import metrics, survival
from protocol.errors import InputError
from tests.helpers.trees import boost, fit_plain, fit_xgboost, matrix, sample, table


def tied_rows(seed, rows=60):
    random = np.random.default_rng(seed)
    y = random.integers(-5, 6, rows).astype(float)
    return y, random.normal(size=rows).round(1), random.integers(3, size=rows).astype(float)


def breslow_loss(y, margins):
    at_risk = np.abs(y) >= np.abs(y)[:, None]
    return (np.log(at_risk @ np.exp(margins)) - margins)[y > 0].sum()


@pytest.mark.parametrize("seed", range(3))
def test_the_derivatives_are_those_of_breslows_likelihood_when_times_tie(seed):
    y, margins, _ = tied_rows(seed)
    step = 1e-3
    up, down = (
        np.array([breslow_loss(y, margins + sign * step * unit) for unit in np.eye(len(y))])
        for sign in (1, -1)
    )
    gradient, hessian = survival.cox_derivatives(y, margins + 800)  # exp(800) would overflow
    np.testing.assert_allclose(gradient, (up - down) / (2 * step), atol=1e-5)
    curvature = (up + down - 2 * breslow_loss(y, margins)) / step**2
    np.testing.assert_allclose(hessian, curvature, atol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_the_metrics_count_a_weight_as_so_many_rows(seed):
    y, margins, weights = tied_rows(seed)
    actual = metrics.evaluate(Target("y", "cox"), y, np.exp(margins)[:, None], weights)
    y, margins = (np.repeat(values, weights.astype(int)) for values in (y, margins))
    pairs = [
        (np.sign(margins[i] - margins[j]) + 1) / 2
        for i in np.flatnonzero(y > 0)
        for j in np.flatnonzero((np.abs(y) > y[i]) | (y == -y[i]))
    ]
    loss = breslow_loss(y, margins) / (y > 0).sum()
    assert actual == pytest.approx({"concordance": np.mean(pairs), "cox_nloglik": loss})


def test_the_loss_is_xgboosts():
    frame, y = sample("cox", rows=300)
    parameters = boost(objective="cox")
    log = {}
    evals = [(matrix(frame, y), "rows")]
    fit_xgboost(frame, y, parameters, evals=evals, evals_result=log, verbose_eval=False)
    history = fit_plain(table(frame, y), parameters)[0].history
    losses = [entry["train_cox_nloglik"] for entry in history]
    assert losses == pytest.approx(log["rows"]["cox-nloglik"], rel=1e-5)


def test_labels_that_the_objective_cannot_have_are_refused():
    frame, _ = sample(rows=3)
    for objective, text in (("cox", "has no event"), ("gamma", "needs labels above 0")):
        with pytest.raises(InputError, match=text):
            Target.infer(table(frame, np.array([0.0, -1, -2])).labels, objective)
