"""Poisson, gamma and Tweedie regression, and offsets, against statsmodels on the pooled table."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.preprocessing import StandardScaler

from parties.algorithm import Workload
from parties.core.labels import Target
from parties.core.limits import Limits
from parties.inference.scorer import explain_table
from parties.linear.estimate import estimate
from parties.linear.families import Tweedie
from parties.linear.parameters import LinearParameters
from parties.linear.problem import Problem
from parties.linear.products.cross import CrossProducts
from protocol.errors import InputError, LimitError, ProtocolError
from protocol.messages import linear as messages
from tests.helpers.budgets import WatchedBudget
from tests.helpers.errors import raises_with_flags
from tests.helpers.linear import (
    NAMES,
    Killed,
    Mortal,
    Warnings,
    assert_equal_to,
    coefficients,
    correlated,
    fit,
    fit_exact,
    pooled_rows,
    predict,
    split,
    table,
    with_ones,
)
from tests.helpers.wire import Recorder, rewriting

LOG = sm.families.links.Log()
FAMILIES = {
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie": sm.families.Tweedie(LOG, var_power=1.5),
}


def claims(objective, rows=100, features=3, seed=0):
    """Columns, labels and log exposures. Most rows have no claim, and amounts have a heavy tail."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, features)) + random.normal(size=(rows, 1))
    offsets = np.log(random.uniform(0.05, 1, rows))
    risk = np.exp(x @ random.uniform(-0.4, 0.4, features) + offsets)
    counts = random.poisson(0.4 * risk)
    amounts = random.lognormal(8, 1.3, rows)
    labels = {"poisson": counts, "gamma": risk * amounts, "tweedie": counts * amounts}
    return (x + 3) * 10.0 ** random.integers(-2, 5, features), labels[objective], offsets


def pooled_fit(family, x, y, offsets=None, weights=None):
    """statsmodels would count rows of weight 0 as degrees of freedom, so they are left out."""
    weights = np.ones(len(y)) if weights is None else weights
    offsets = np.zeros(len(y)) if offsets is None else offsets
    kept = weights > 0
    model = sm.GLM(y[kept], with_ones(x)[kept], family, offsets[kept], var_weights=weights[kept])
    return model.fit(tol=1e-13, maxiter=500)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objective", "features"),
    [
        ("poisson", "plain"),
        ("poisson", "offsets weights arbiter"),
        ("gamma", "weights arbiter"),
        ("gamma", "offsets two-partners"),
        ("tweedie", "offsets weights"),
    ],
)
def test_coefficients_errors_and_predictions_are_those_of_statsmodels(objective, features):
    cuts = (1, 2) if "two-partners" in features else (1,)
    x, y, offsets = claims(
        objective, rows=60, features=3 if objective == "tweedie" else len(cuts) + 1
    )
    offsets = offsets if "offsets" in features else None
    weights = np.resize([0, 0.5, 1, 8, 3], len(y)) if "weights" in features else None
    tables = split(x, y, *cuts, weights=weights, offsets=offsets)
    trained = fit_exact(tables, arbiter="arbiter" in features, objective=objective)

    result = pooled_fit(FAMILIES[objective], x, y, offsets, weights)
    assert_equal_to(result, trained)
    assert pooled_rows(trained).relativity.tolist() == pytest.approx(np.exp(result.params), 1e-4)
    assert trained["bank"].summary.facts.get("dispersion", 1) == pytest.approx(result.scale, 1e-4)
    expected = result.predict(with_ones(x), offset=offsets)
    assert predict(trained, tables)["prediction"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_validation_the_baseline_and_explanations_have_the_power_and_the_offsets():
    x, y, offsets = claims("tweedie", rows=120, features=2)
    held_out = np.arange(120) >= 90
    tables = split(x, y, 1, offsets=offsets, held_out=held_out)
    trained = fit_exact(tables, objective="tweedie", tweedie_variance_power=1.2)
    summary = trained["bank"].summary

    def pooled_predictions(x):
        family = sm.families.Tweedie(LOG, var_power=1.2)
        result = pooled_fit(family, x[~held_out], y[~held_out], offsets[~held_out])
        return result.predict(with_ones(x), offset=offsets)

    expected = pooled_predictions(x)
    for name, rows in ("train", ~held_out), ("validation", held_out):
        deviance = mean_tweedie_deviance(y[rows], expected[rows], power=1.2)
        assert summary.facts[f"{name} deviance"] == pytest.approx(deviance, rel=1e-4)
    alone = pooled_predictions(x[:, :1])[held_out]
    assert np.sort(summary.validation.alone, axis=None) == pytest.approx(np.sort(alone), rel=1e-5)

    consent = {"telco": {"limits": Limits(allow_explain=True)}}
    parts, _ = predict(trained, tables, consent, ask=explain_table)
    assert sum(parts.values()) == pytest.approx(np.log(expected), abs=1e-5)


@pytest.mark.slow
def test_a_penalised_fit_that_is_resumed_is_scikit_learns_and_counts_each_pass_once():
    x, y, _ = claims("tweedie", rows=60, features=4)
    tables = split(x, y, 1)
    job = {"objective": "tweedie", "reg_lambda": 300}
    overrides = {name: {"checkpoints": Mortal()} for name in NAMES}
    counts = []
    overrides["telco"]["budget"] = WatchedBudget(scored=counts.append)
    overrides["bank"]["checkpoints"].fatal = 4  # so that it resumes with an earlier direction
    with pytest.raises(Killed):
        fit_exact(tables, overrides, **job)
    overrides["bank"]["checkpoints"].fatal = None
    resumed = fit_exact(tables, overrides, **job)

    model = TweedieRegressor(power=1.5, alpha=300 / 60, solver="newton-cholesky", tol=1e-10)
    model.fit(StandardScaler().fit_transform(x), y)
    assert coefficients(resumed, "standardised")[0] == pytest.approx(model.coef_, abs=1e-6)
    assert sum(counts) == 60 * resumed["bank"].summary.facts["passes"]


@pytest.mark.slow
def test_levels_without_claims_are_named_and_leave_the_other_coefficients_right():
    x, y, offsets = claims("poisson", features=1)
    island = (y == 0) & (np.arange(100) < 20)
    vintage = (y == 0) & (np.arange(100) >= 80)
    bank = table({"vintage": vintage}, y, offsets=offsets)
    telco = table({"island": island, "mileage": x[:, 0]})
    told = {name: {"progress": Warnings()} for name in NAMES}
    trained = fit_exact([bank, telco], told, objective="poisson")

    rows = pooled_rows(trained)[2:]
    others = ~(island | vintage)
    result = pooled_fit(FAMILIES["poisson"], x[others], y[others], offsets[others])
    assert rows.coefficient.tolist() == pytest.approx(result.params, rel=1e-4)
    assert rows.std_error.tolist() == pytest.approx(result.bse, rel=1e-3)
    assert "no standard error for 'vintage'" in told["bank"]["progress"].lines[-1]
    assert "no standard error for 'island':" in told["telco"]["progress"].lines[-1]


def test_the_weights_of_a_pass_follow_the_predictions_and_not_the_labels(monkeypatch):
    goals = []
    lead = CrossProducts.lead

    def recording(self, goal, step=None):
        goals.append(goal)
        lead(self, goal, step)

    monkeypatch.setattr(CrossProducts, "lead", recording)
    x, y, offsets = claims("tweedie", rows=40, features=1)
    trained = fit_exact([table({}, y, 40, offsets=offsets), table(x)], objective="tweedie")
    result = pooled_fit(FAMILIES["tweedie"], x, y, offsets)
    assert_equal_to(result, trained)
    roots = np.sqrt(result.mu)
    assert np.sort(goals[-1].weights) == pytest.approx(np.sort(roots / roots.mean()), rel=1e-4)


@pytest.mark.parametrize("power", [1, 1.0001, 1.5, 1.99, 2])
def test_a_family_has_scikit_learns_deviance_and_its_derivatives(power):
    random = np.random.default_rng(1)
    y = random.lognormal(3, 2, 50) * (random.random(50) < (0.5 if power < 2 else 1))
    margins = random.normal(3, 2, 50)
    family = Tweedie(power)
    deviance = mean_tweedie_deviance(y, np.exp(margins), power=power)
    assert 2 * family.losses(y, margins).mean() == pytest.approx(deviance)

    def slope(function):
        return (function(y, margins + 1e-5) - function(y, margins - 1e-5)) / 2e-5

    derivatives = family.derivatives(y, margins)
    assert derivatives.residuals == pytest.approx(-slope(family.losses), rel=1e-5)
    bend = -slope(lambda y, margins: family.derivatives(y, margins).residuals)
    assert derivatives.curvatures == pytest.approx(bend, rel=1e-5)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_the_fit_in_the_clear_converges_whatever_the_labels_unit(unit):
    x, y, offsets = claims("tweedie")
    parameters = LinearParameters(objective="tweedie", loss="exact")
    problem = Problem.of(table(x, y * unit, offsets=offsets), parameters, protected=False)
    start = np.array([0, 0, 0, problem.centre])
    best = problem.likelihood.fit(with_ones(x), np.zeros((4, 4)), start)
    expected = pooled_fit(FAMILIES["tweedie"], x, y, offsets).params
    expected[-1] += np.log(unit)
    assert best == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_the_exact_logistic_fit_takes_offsets_even_if_they_alone_separate_the_labels():
    x, _, y = correlated(3, rows=60, features=2)
    x = np.random.default_rng(0).permutation(x)
    offsets = 4 * y - 2
    tables = split(x, y, 1, offsets=offsets)
    trained = fit_exact(tables)
    result = pooled_fit(sm.families.Binomial(), x, y, offsets)
    assert_equal_to(result, trained)
    assert predict(trained, tables)["probability"] == pytest.approx(result.mu, abs=1e-6)


@pytest.mark.slow
def test_least_squares_takes_offsets_with_and_without_noise():
    x, y, _ = correlated(1, rows=200, features=2)
    offsets = np.random.default_rng(1).normal(500, 100, 200)
    tables = split(x, y + offsets, 1, offsets=offsets)
    result = sm.OLS(y, with_ones(x)).fit()
    assert_equal_to(result, fit_exact(tables))
    noisy = predict(fit(tables, arbiter=False), tables)["prediction"]
    assert np.abs(noisy - offsets - result.predict()).mean() < y.std()


def test_a_log_link_without_the_exact_loss_says_what_to_type_and_what_that_shows():
    with raises_with_flags(InputError, "only with --loss exact.*single labels.*--allow-exact"):
        LinearParameters(objective="gamma")


@pytest.mark.parametrize("party", ["bank", "telco"])
def test_each_data_party_must_consent(party):
    x, y, _ = claims("poisson")
    wire = Recorder()
    with raises_with_flags(LimitError, "single labels.*--allow-exact"):
        fit_exact(split(x, y, 1), {party: {"limits": Limits()}}, wire, objective="poisson")
    assert not wire.messages(messages.EncryptedFeatures)


@pytest.mark.parametrize(
    ("job", "text"),
    [({}, "cannot add --offset.*Pass --loss exact"), ({"woe": True}, "--offset or --woe")],
)
def test_fits_that_cannot_take_offsets_refuse_them(job, text):
    x, _, y = correlated(0, rows=40, features=2)
    wire = Recorder()
    with raises_with_flags(InputError, text):
        fit(split(x, y, 1, offsets=x[:, 0]), tap=wire, arbiter=False, **job)
    assert not wire.messages(messages.FittingRows)


@pytest.mark.parametrize(
    ("objective", "y", "fields", "text"),
    [
        ("poisson", [1, -2, 0], {}, "labels of 0 or more, but 'y' holds -2"),
        ("gamma", [1, 2, 0], {}, "labels above 0, but 'y' holds 0"),
        ("tweedie", [0, 0, 0], {}, "is 0 in every row"),
        ("tweedie", [0, 0, 5], {"weights": np.array([1.0, 1, 0])}, "every row of weight above 0"),
    ],
)
def test_labels_that_do_not_suit_are_refused(objective, y, fields, text):
    bank = replace(table(np.eye(3), y), **fields)
    with pytest.raises(InputError, match=text):
        Problem.of(bank, LinearParameters(objective=objective, loss="exact"), protected=False)


def test_the_estimate_counts_the_passes_that_a_fit_is_likely_to_take(monkeypatch):
    monkeypatch.setattr("parties.linear.estimate.reply_seconds", lambda bits: 1.0)

    def traffic(objective, **job):
        widths = [[1] * 5, [1] * 5]
        workload = Workload(10_000, Target("y", objective), widths, [10_000, 10_000], 1, True)
        parameters = LinearParameters(objective=objective, loss="exact", **job)
        return estimate(parameters, workload).traffic_bytes

    assert 2 * traffic("regression") < traffic("poisson") < traffic("tweedie")
    assert traffic("tweedie", max_passes=2) < traffic("poisson")


def test_a_blend_of_directions_that_were_never_offered_is_refused():
    x, y, _ = claims("poisson", rows=30, features=2)
    tap = rewriting(messages.Blend, lambda _: {"factors": [1.0, 1.0, 1.0]})
    with pytest.raises(ProtocolError, match="bank sent a blend of too few or many"):
        fit_exact(split(x, y, 1), tap=tap, objective="poisson")
