"""The exact fit against statsmodels on the pooled table."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from parties.core.limits import Limits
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
    fit_exact,
    pooled_rows,
    predict,
    split,
    table,
    with_ones,
)
from tests.helpers.wire import Recorder, rewriting

pytestmark = pytest.mark.slow


def test_three_parties_with_weights_get_the_most_likely_coefficients_and_their_errors():
    x, _, y = correlated(0, rows=120, features=3)
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 8], len(y))
    tables = split(x, y, 1, 2, weights=weights)
    trained = fit_exact(tables)
    result = sm.GLM(y, with_ones(x), sm.families.Binomial(), freq_weights=weights).fit(tol=1e-12)
    assert_equal_to(result, trained)
    assert predict(trained, tables)["probability"] == pytest.approx(result.predict(), abs=1e-6)


def test_rare_positives_and_a_category_with_an_arbiter():
    random = np.random.default_rng(3)
    income = random.lognormal(10, 0.5, 1500)
    plan = random.choice(["a", "b", "b", "c"], 1500)
    risk = np.log(income) * 2 + (plan == "a") / 2 + random.logistic(size=1500)
    y = risk > np.quantile(risk, 0.99)
    trained = fit_exact([table({"income": income}, y), table({"plan": plan})], arbiter=True)
    x = with_ones(np.column_stack([income, plan == "a", plan == "c"]))
    assert_equal_to(sm.Logit(y, x).fit(disp=False, tol=1e-12), trained)
    assert pooled_rows(trained).level.tolist() == ["", "a", "c", ""]


def test_a_numeric_label_gets_students_tests_and_no_row_is_scored():
    x, y, _ = correlated(1, rows=40, features=3)
    weights = np.resize([1.0, 4], 40)
    wire = Recorder()
    trained = fit_exact(split(x, y, 1, weights=weights), tap=wire)
    assert_equal_to(sm.WLS(y, with_ones(x), weights).fit(), trained)
    assert {message.scores for message in wire.messages(messages.PartialScores)} == {b""}


def test_a_penalised_fit_that_is_resumed_is_scikit_learns_and_counts_each_pass_once():
    x, _, y = correlated(2, rows=60, features=3)
    tables = split(x, y, 1)
    counts = []
    whole = fit_exact(tables, reg_lambda=3)
    model = LogisticRegression(C=1 / 3, tol=1e-10).fit(StandardScaler().fit_transform(x), y)
    assert coefficients(whole, "standardised")[0] == pytest.approx(model.coef_[0], abs=1e-6)

    overrides = {name: {"checkpoints": Mortal()} for name in NAMES}
    overrides["telco"]["budget"] = WatchedBudget(scored=counts.append)
    overrides["bank"]["checkpoints"].fatal = 3
    with pytest.raises(Killed):
        fit_exact(tables, overrides, reg_lambda=3)
    overrides["bank"]["checkpoints"].fatal = None
    resumed = fit_exact(tables, overrides, reg_lambda=3)
    assert all(resumed[name].share == whole[name].share for name in whole)
    assert sum(counts) == 60 * whole["bank"].summary.facts["passes"] > 60


@pytest.mark.parametrize("fully", [True, False])
def test_separable_data_ends_with_a_warning_at_both_parties(fully):
    x, amount, y = correlated(4, rows=80, features=2)
    x[:, 1] = amount if fully else (y > 0) & (np.arange(80) < 30)
    tables = split(x, y, 1)
    told = {name: {"progress": Warnings()} for name in NAMES[:2]}
    trained = fit_exact(tables, told)
    for name in told:
        assert any("separa" in line for line in told[name]["progress"].lines)
    assert trained["telco"].summary.tables["coefficients"][0]["std_error"] is None
    assert (predict(trained, tables)["probability"][(x[:, 1] >= 1) & (y > 0)] > 0.5).all()


def with_sentinel(code):
    """The last of three columns has a `code` in three rows, all of them positive."""
    random = np.random.default_rng(9)
    x = random.normal(size=(150, 3))
    x[:, 2] += x[:, 0]
    y = random.logistic(size=150) < x @ [0.5, 0.5, 1]
    x[np.flatnonzero(y)[:3], 2] = code
    return x, y


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]], ids=["partner's", "active party's"])
def test_a_sentinel_leaves_every_coefficient_and_error_right(order):
    x, y = with_sentinel(999_999)
    x = x[:, order]
    rows = pooled_rows(fit_exact(split(x, y, 1)))
    with np.errstate(over="ignore"):
        result = sm.Logit(y, with_ones(x)).fit(disp=False, maxiter=200)
    assert rows.coefficient.tolist() == pytest.approx(result.params, abs=0.01 * result.bse.min())
    assert rows.std_error.tolist() == pytest.approx(result.bse, rel=1e-3)


def test_a_sentinel_that_fixed_point_cannot_resolve_is_refused_by_name():
    wire = Recorder()
    with pytest.raises(InputError, match="a few values of 'x1' lie so far"):
        fit_exact(split(*with_sentinel(1e9), 1), tap=wire)
    assert not wire.messages(messages.EncryptedFeatures)


@pytest.mark.parametrize(("owner", "tol"), [("bank", 1e-8), ("telco", 1e-8), ("telco", 1e-3)])
def test_a_flag_that_separates_some_labels_is_named_and_no_other(owner, tol):
    """Under the coarse `tol` the solver soon overlooks the flag, as it does in late passes."""
    x, _, y = correlated(4, rows=80, features=1)
    flags = {"roaming": np.arange(80) % 5 == 0, "prepaid": (y == 0) & (np.arange(80) < 30)}
    other = {"debt": x[:, 0]}
    bank, telco = (flags, other) if owner == "bank" else (other, flags)
    told = Warnings()
    fit_exact([table(bank, y), table(telco)], {owner: {"progress": told}}, max_passes=6, tol=tol)
    said = " ".join(told.lines)
    assert "'prepaid'" in said and "roaming" not in said


@pytest.mark.parametrize("party", ["bank", "telco"])
def test_each_data_party_must_consent(party):
    x, _, y = correlated(5, rows=40, features=2)
    wire = Recorder()
    with raises_with_flags(LimitError, "--allow-exact"):
        fit_exact(split(x, y, 1), {party: {"limits": Limits()}}, wire)
    assert not wire.messages(messages.EncryptedFeatures)


def test_passes_are_limited_by_the_job():
    x, _, y = correlated(6, rows=60, features=4)
    told = {"bank": {"progress": Warnings()}}
    wire = Recorder()
    trained = fit_exact(split(x, y, 1), told, wire, max_passes=1)
    assert trained["bank"].summary.facts["converged"] == "no"
    assert "raise --max-passes" in told["bank"]["progress"].lines[-1]
    assert sum(bool(message.scores) for message in wire.messages(messages.PartialScores)) == 1


def test_impossible_terms_of_the_penalty_are_refused():
    x, _, y = correlated(7, rows=40, features=2)
    impossible = np.array([[1.0, 5], [5, 1]])
    tap = rewriting(messages.PenaltyTerms, lambda _: {"products": impossible.tobytes()})
    with pytest.raises(ProtocolError, match="telco sent impossible terms"):
        fit_exact(split(x, y, 1), tap=tap, reg_lambda=1)


def test_too_few_rows_for_the_weights_of_a_pass_are_refused_before_any_is_sent():
    x, _, y = correlated(0, rows=60, features=11)
    wire = Recorder()
    with pytest.raises(InputError, match="It takes 66 rows with weights or the exact loss"):
        fit_exact(split(x, y, 1), tap=wire)
    assert not wire.messages(messages.EncryptedFeatures)


def test_markers_labels_and_weights_are_in_no_traffic_and_no_other_partys_results():
    x, _, y = correlated(8, rows=80, features=3)
    weights = np.resize([1.234567, 7.654321], 80)
    wire = Recorder()
    plan = np.resize(["HUSH_a", "HUSH_b"], 80)
    own = {"MARK_x": x[:, 0], "MARK_z": x[:, 1]}
    tables = [table(own, y, weights=weights), table({"HUSH_x": x[:, 2], "HUSH_plan": plan})]
    trained = fit_exact(tables, tap=wire)
    secrets = [b"MARK", b"HUSH", np.packbits(y > 0).tobytes(), y.tobytes()]
    secrets += [y.astype(np.uint8).tobytes(), np.packbits(y > 0, bitorder="little").tobytes()]
    values = [*x.ravel(), *weights[:2]]
    secrets += [np.array(value, form).tobytes() for value in values for form in ("<f8", ">f8")]
    traffic = wire.traffic()
    assert [secret for secret in secrets if secret in traffic] == []
    assert not wire.messages(messages.PartialScores, to="telco")
    assert "HUSH" not in repr(trained["bank"]) and "MARK" not in repr(trained["telco"])
