"""Linear models against scikit-learn and a plaintext solver."""

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from parties.core.holdout import held_out_rows
from parties.core.limits import Limits
from parties.inference.scorer import explain_table
from protocol.errors import InputError
from tests.helpers.errors import raises_with_flags
from tests.helpers.linear import (
    coefficients,
    correlated,
    fit,
    fit_unprotected,
    predict,
    split,
    table,
)


def standardised(x):
    return StandardScaler().fit_transform(x)


def taylor_optimum(x, y, weights, reg_lambda):
    """By a general optimiser on the loss as it is published, not by least squares."""
    design = np.column_stack([standardised(x), np.ones(len(y))])
    signs = 2 * y - 1

    def loss(w):
        z = design @ w
        return weights @ (np.log(2) - signs * z / 2 + z**2 / 8) + reg_lambda * w[:-1] @ w[:-1] / 2

    return minimize(loss, np.zeros(design.shape[1]), method="BFGS", jac="cs", tol=1e-10).x


@pytest.mark.parametrize("cuts", [(3,), (2, 6), (0,)], ids=["two", "three", "labels only"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.slow
def test_uncalibrated_coefficients_are_the_optimum_of_the_second_order_loss(cuts, weighted):
    x, _, y = correlated(len(cuts))
    weights = np.random.default_rng(0).choice([0, 0.3, 1, 25], len(y)) if weighted else None
    trained = fit_unprotected(split(x, y, *cuts, weights=weights), calibrate=False, reg_lambda=2.5)
    best = taylor_optimum(x, y, weights if weighted else np.ones(len(y)), 2.5)
    assert coefficients(trained, "standardised")[0] == pytest.approx(best[:-1], abs=1e-6)
    assert trained["bank"].share.bias == pytest.approx(best[-1], abs=1e-6)
    assert trained["bank"].summary.facts["converged"] == "yes"


@pytest.mark.parametrize(
    ("shift", "size", "weight"),
    [(0, 1, None), (1e9, 1e3, 1e6), (0, 1e-9, 1e-6), (5, 1, "mixed"), (0, 1, "all 3")],
)
@pytest.mark.slow
def test_regression_equals_ridge_in_the_owners_units(shift, size, weight):
    x, amount, _ = correlated(3)
    y = shift + size * amount
    random = np.random.default_rng(1)
    special = {None: None, "mixed": random.choice([1e6, 1e-6], 160), "all 3": np.full(160, 3.0)}
    weights = special[weight] if weight in special else weight * random.uniform(0.5, 2, 160)
    tables = split(x, y, 4, weights=weights)
    trained = fit_unprotected(tables, reg_lambda=7)
    ridge = Ridge(alpha=7).fit(standardised(x), y, weights)
    per_unit, intercept = coefficients(trained)
    assert per_unit * x.std(axis=0) == pytest.approx(ridge.coef_, abs=1e-6 * size)
    expected = pytest.approx(ridge.predict(standardised(x)), abs=1e-5 * size, rel=0)
    assert x @ per_unit + intercept == expected
    assert predict(trained, tables)["prediction"] == expected


def test_the_recorded_loss_is_that_of_the_model():
    x, y, _ = correlated(4)
    trained = fit_unprotected(split(x, y, 4), reg_lambda=7)
    ridge = Ridge(alpha=7).fit(standardised(x), y)
    best = ((ridge.predict(standardised(x)) - y) ** 2).sum() + 7 * ridge.coef_ @ ridge.coef_
    losses = [step["train_loss"] for step in trained["bank"].summary.history]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] == pytest.approx(best / len(y))


def test_missing_values_and_categories_match_a_pipeline_and_new_ones_go_as_missing():
    random = np.random.default_rng(5)
    rows = 300
    age, income = random.normal(size=(2, rows))
    city = random.choice(np.array(["Oslo", "Bern", "Graz", None]), rows)
    plan = random.choice(["gold", "basic"], rows)
    y = age + income + (city == "Bern") - (plan == "gold") + random.normal(size=rows)
    income[random.random(rows) < 0.2] = np.nan
    passive = {"income": income, "city": city, "plan": plan, "fixed": np.full(rows, 7)}
    trained = fit_unprotected(
        [table({"age": age}, y), table(passive | {"empty": np.full(rows, np.nan)})]
    )

    pooled = np.column_stack([age, income, city.astype(str), plan]).astype(object)
    pooled[:, :2] = np.column_stack([age, income])
    encoder = make_column_transformer(
        (SimpleImputer(add_indicator=True), [0, 1]), (OneHotEncoder(sparse_output=False), [2, 3])
    )
    expected = make_pipeline(encoder, StandardScaler(), Ridge()).fit(pooled, y).predict(pooled)
    later = passive | {"city": [c or "Lima" for c in city], "empty": age, "fixed": age}
    scores = predict(trained, [table({"age": age}), table(dict(reversed(later.items())))])
    assert scores["prediction"] == pytest.approx(expected, abs=1e-6)


def test_collinear_columns_without_a_penalty_share_their_coefficient():
    x, y, _ = correlated(6, features=4)
    x = np.column_stack([x[:, :2], x[:, 0] * 3, x[:, 2:], x[:, 1] + 1, x[:, 2]])
    trained = fit_unprotected(split(x, y, 3), reg_lambda=0)
    per_unit, intercept = coefficients(trained)
    expected = LinearRegression().fit(standardised(x), y).predict(standardised(x))
    assert x @ per_unit + intercept == pytest.approx(expected, abs=1e-6)
    own = coefficients(trained, "standardised")[0]
    assert own[0] == pytest.approx(own[2]) and abs(own).max() < 10


@pytest.mark.parametrize("case", ["constant partner", "constant label", "huge penalty"])
def test_jobs_with_nothing_to_learn_still_train(case):
    x, y, _ = correlated(7, rows=40, features=3)
    if case == "constant partner":
        x[:, :] = 4
    if case == "constant label":
        y[:] = 2.5
    tables = split(x, y, 1, weights=np.resize([1.0, 2.0], 40))
    trained = fit(tables, objective="regression", reg_lambda=1e15 if "penalty" in case else 1)
    mean = np.average(y, weights=tables[0].weights)
    assert predict(trained, tables)["prediction"] == pytest.approx(np.full(40, mean))
    assert trained["bank"].summary.facts["converged"] == "yes"


def test_income_beside_a_flag_with_rare_positives_is_calibrated():
    random = np.random.default_rng(8)
    income = random.normal(50_000, 15_000, 3000)
    flag = random.random(3000) < 0.3
    y = random.random(3000) < 1 / (1 + np.exp(5.2 + (income - 50_000) / 20_000 - flag))
    x = np.column_stack([income, flag])
    trained = fit_unprotected(split(x, y, 1))
    pooled = LogisticRegression().fit(standardised(x), y)
    per_unit, intercept = coefficients(trained)
    ours = 1 / (1 + np.exp(-x @ per_unit - intercept))
    assert ours.mean() == pytest.approx(y.mean(), rel=0.02)
    assert log_loss(y, ours) < 1.01 * log_loss(y, pooled.predict_proba(standardised(x)))
    assert per_unit == pytest.approx(pooled.coef_[0] / x.std(axis=0), rel=0.2)


def test_separable_classes_get_finite_probabilities():
    x = np.random.default_rng(9).normal(size=(60, 3))
    y = x[:, 0] > 0
    x[:, 0] += 10 * y
    tables = split(x, y, 1)
    probability = predict(fit(tables), tables)["probability"]
    assert ((probability > 0.5) == y).all()
    assert probability.min() > 1e-4 and probability.max() < 1 - 1e-4


def test_validation_compares_the_federation_with_the_active_party_alone():
    x, _, y = correlated(10, rows=300)
    tables = split(x, y, 2)
    trained = fit_unprotected(tables, validation_fraction=0.25, seed=3, calibration_rows=150)
    summary = trained["bank"].summary
    held_out = held_out_rows(tables[0], 0.25, 3)
    outputs = predict(trained, tables)["probability"][held_out]
    assert np.ravel(summary.validation.outputs).tolist() == outputs.tolist()
    assert summary.facts["validation auc"] == pytest.approx(roc_auc_score(y[held_out], outputs))
    assert summary.facts["calibration rows"] == 150

    useless = [tables[0], table({"fixed": np.ones(300)})]
    baseline = fit_unprotected(useless, validation_fraction=0.25, seed=3, calibration_rows=150)[
        "bank"
    ].summary
    assert np.ravel(summary.validation.alone) == pytest.approx(
        np.ravel(baseline.validation.outputs)
    )
    assert trained["telco"].summary.validation is None


def test_contributions_sum_to_the_margin_and_follow_reason_codes():
    x, y, _ = correlated(11)
    tables = split(x, y, 2, 5)
    trained = fit_unprotected(tables)
    limits = {
        "telco": {"limits": Limits(allow_explain=True, reason_codes={"x0": "use", "x2": "use"})},
        "shop": {"limits": Limits(allow_explain=True)},
    }
    columns, codes = predict(trained, tables, limits, ask=explain_table)
    ridge = Ridge().fit(standardised(x), y)
    parts = standardised(x) * ridge.coef_
    expected = {"bias": np.full(160, ridge.intercept_), "x0": parts[:, 0], "x1": parts[:, 1]}
    expected |= {"telco": parts[:, 2:5].sum(axis=1), "shop": parts[:, 5:].sum(axis=1)}
    expected |= {"telco:other": parts[:, 3], "telco:use": parts[:, 2] + parts[:, 4]}
    assert list(columns | codes) == list(expected)
    assert np.allclose(list((columns | codes).values()), list(expected.values()), atol=1e-6)
    margins = predict(trained, tables)["prediction"]
    assert sum(columns.values()) == pytest.approx(margins, abs=1e-12)

    sizes = abs(parts).mean(axis=0)
    assert list(trained["telco"].summary.importance.values()) == pytest.approx(sizes[2:5])
    worth = {"telco": sizes[2:5].sum(), "shop": sizes[5:].sum()}
    assert trained["bank"].summary.partner_importance == pytest.approx(worth)


def test_a_row_scores_the_same_in_any_batch():
    x, _, y = correlated(12, features=20)
    tables = split(x, y, 9)
    trained = fit(tables, max_iter=2)
    whole = predict(trained, tables)["probability"]
    for rows in ([0], [7, 3, 150]):
        part = predict(trained, [each.take(np.array(rows)) for each in tables])["probability"]
        assert part.tolist() == whole[rows].tolist()
    assert trained["bank"].summary.facts["converged"] == "no"


def test_a_fit_that_the_usual_number_of_steps_leaves_far_off_is_refused(monkeypatch):
    monkeypatch.setattr("parties.linear.fitting.least_squares.DEFAULT_MAX_ITER", 1)
    x, _, y = correlated(12)
    with raises_with_flags(InputError, "not converged after 1 steps: raise --max-iter"):
        fit(split(x, y, 3), max_iter=1)


@pytest.mark.parametrize(
    ("y", "fields", "parameter_values", "text"),
    [
        (np.arange(60) % 3, {}, {}, "3 classes"),
        (np.arange(60) % 2, {"weights": np.arange(60.0) % 2}, {}, "in every class"),
        (np.arange(60) % 2, {"monotone": {"x0": 1}}, {}, "monotone"),
        (np.arange(60) == 0, {}, {"calibration_rows": 10}, "all of one class"),
        (np.arange(60), {}, {"objective": "pseudo-huber"}, "no pseudo-huber"),
    ],
)
def test_jobs_that_a_linear_model_cannot_do_are_refused(y, fields, parameter_values, text):
    with raises_with_flags(InputError, text):
        fit(split(correlated(13, 60)[0], y, 2, **fields), **parameter_values)
