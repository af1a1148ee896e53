"""The report's metrics and plots for models of counts, amounts and times to an event."""

import numpy as np
import pytest
from sklearn.metrics import mean_tweedie_deviance
from statsmodels.duration.survfunc import SurvfuncRight

from parties.core.labels import Target
from parties.evaluation.metrics import gini
from parties.evaluation.survival import concordance, concordance_gradient
from vfl.reports.evaluation.quality import Backtest, add_quality
from vfl.reports.evaluation.result import Evaluation
from vfl.reports.report.held_out import HeldOut
from vfl.reports.report.quality import quality_plots
from vfl.reports.report.ranking import kaplan_meier
from vfl.reports.report.weighted_metrics import WeightedMetrics

POISSON = Target("claims", "poisson")
COX = Target("months", "cox")


def claims(target=POISSON, rates=(0.5, 2.0), rows=120):
    random = np.random.default_rng(0)
    exposures = random.uniform(0.1, 3, rows)
    expected = random.choice(rates, rows) * exposures
    y = random.poisson(expected) + (target.objective == "gamma")
    weights = random.uniform(0.5, 2, rows)
    return HeldOut(target, y * 1.0, weights, expected[:, None], None, offsets=np.log(exposures))


def lifetimes(rows=60):
    random = np.random.default_rng(0)
    hazards = random.choice([0.5, 1, 2, 4], rows)
    times = np.ceil(random.exponential(5 / hazards))  # with ties
    y = np.where(random.random(rows) < 0.3, -times, times)
    return HeldOut(COX, y, random.integers(1, 4, rows) * 1.0, hazards[:, None], None)


def tables_of(rows, monkeypatch):
    monkeypatch.setattr("vfl.reports.report.comparison.resample_count", lambda rows: 25)
    evaluation = Evaluation(party="bank", run="", evaluated="", max_drift=0.25)
    backtest = Backtest(rows.target, rows.y, rows.weights, rows.outputs, None, rows.offsets)
    add_quality(evaluation, backtest, {})
    return evaluation.table("metrics"), evaluation.table("gains")


@pytest.mark.parametrize(
    "target", [POISSON, Target("y", "gamma"), Target("y", "tweedie", tweedie_power=1.4)]
)
def test_a_resample_has_the_deviance_and_gini_of_its_rows(target):
    rows = claims(target)
    weights = rows.weights * np.random.default_rng(1).integers(0, 3, len(rows.y))
    found = WeightedMetrics(rows, rows.outputs).metrics(weights)
    predicted = rows.outputs[:, 0]
    exposures = np.exp(rows.offsets)
    options = {"sample_weight": weights, "power": target.variance_power}
    assert found["deviance"] == pytest.approx(mean_tweedie_deviance(rows.y, predicted, **options))
    by_rate = gini(rows.y / exposures, (predicted / exposures).round(6), weights * exposures)
    assert found["gini"] == pytest.approx(by_rate)
    assert gini(rows.y, predicted, weights, exposures) == pytest.approx(by_rate)


def test_knowing_only_the_exposure_earns_no_gini():
    rows = claims(rates=[0.7])
    assert gini(rows.y, rows.outputs, rows.weights) > 0.3
    assert rows.metrics(rows.outputs)["gini"] == pytest.approx(0, abs=1e-12)


def test_bands_are_of_claims_per_exposure(monkeypatch):
    rows = claims()
    _, bands = tables_of(rows, monkeypatch)
    exposures = np.exp(rows.offsets)
    is_risky = rows.outputs[:, 0] > exposures
    rates = [
        (rows.weights * rows.y)[band].sum() / (rows.weights * exposures)[band].sum()
        for band in (is_risky, ~is_risky)
    ]
    assert bands.mean_score.tolist() == pytest.approx([2, 0.5])
    assert bands.rate.tolist() == pytest.approx(rates)


def test_a_cox_model_is_judged_by_order_and_by_events_in_the_time_at_risk(monkeypatch):
    rows = lifetimes()
    metrics, bands = tables_of(rows, monkeypatch)
    (row,) = metrics.itertuples()
    assert row.metric == "concordance" and 0.5 < row.low < row.value < row.high < 1
    riskiest = rows.outputs[:, 0] == 4
    y = rows.y[riskiest]
    weights = rows.weights[riskiest]
    assert bands.rate[0] == pytest.approx(weights[y > 0].sum() / (weights @ np.abs(y)))


def test_the_gradient_of_the_concordance_equals_finite_differences():
    rows = lifetimes(25)
    before = concordance(rows.y, rows.outputs, rows.weights)
    nudged = [concordance(rows.y, rows.outputs, rows.weights + step) for step in 1e-6 * np.eye(25)]
    found = concordance_gradient(rows.y, rows.outputs, rows.weights)
    assert found == pytest.approx((np.array(nudged) - before) / 1e-6, abs=1e-7)


def test_survival_equals_that_of_statsmodels():
    rows = lifetimes()
    expected = SurvfuncRight(np.abs(rows.y), rows.y > 0, freq_weights=rows.weights)
    times, surviving = kaplan_meier(rows.y, rows.weights)
    assert surviving[np.isin(times, expected.surv_times)] == pytest.approx(
        expected.surv_prob, abs=1e-12
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "titles"),
    [
        (claims(), ["Lorenz curve", "Lift chart", "Predicted and actual"]),
        (claims(rates=[1e-9], rows=1), ["Lift chart", "Predicted and actual"]),
        (lifetimes(), ["Survival"]),
    ],
)
def test_the_plots_suit_the_objective(rows, titles):
    assert [plot.title for plot in quality_plots(rows)] == titles
