"""Weights, repeated rows and pooled tables in the scikit-learn estimators."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import vfl
from tests.helpers.in_memory import parties_in_memory
from tests.helpers.processes import SMALL_KEY, bank_and_telco
from vfl.api.samples import distinct_rows

BANK, TELCO = bank_and_telco()
X = BANK.drop(columns="y")
POOLED = X.merge(TELCO, on="id")
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(X))
REPEATS = np.random.default_rng(1).permutation(np.repeat(np.arange(len(X)), WEIGHTS))


@pytest.fixture(autouse=True, scope="module")
def _in_memory():
    with parties_in_memory():
        yield


def trees(**parameters):
    settings = {"trees": 2, "depth": 2, "bins": 4, "scheme": "paillier-open"}
    return vfl.SecureBoost(**settings | SMALL_KEY | parameters)


@pytest.mark.slow
def test_a_weight_equals_a_repeated_id_although_both_parties_have_more_values_than_bins():
    classifier = vfl.Classifier(trees(subsample=0.8), passive=TELCO)
    weighted = classifier.fit(X, BANK.y, WEIGHTS).predict_proba(X)
    assert classifier.model_.importance()["passive1"] > 0
    classifier.fit(X.iloc[REPEATS], BANK.y.iloc[REPEATS])
    assert np.array_equal(classifier.predict_proba(X.iloc[REPEATS]), weighted[REPEATS])
    assert np.array_equal(classifier.predict_proba(X), weighted)
    # The partner saw each customer once.
    assert classifier.model_.summary("passive1").facts["matched rows"] == np.count_nonzero(WEIGHTS)


@pytest.mark.slow
def test_a_weight_equals_further_customers_if_the_partner_has_a_bin_for_each_value():
    pooled = POOLED.assign(c=np.sign(POOLED.c), d=np.sign(POOLED.d))
    amounts = (pooled.a + pooled.c).to_numpy()
    regressor = vfl.Regressor(trees(), partner_columns=["c", "d"])
    weighted = regressor.fit(pooled, amounts, WEIGHTS).predict(pooled)
    regressor.fit(pooled.iloc[REPEATS], amounts[REPEATS])
    assert regressor.model_.summary().facts["matched rows"] == len(REPEATS)
    assert (regressor.model_.importance()[["a", "passive1"]] > 0).all()
    assert np.allclose(regressor.predict(pooled), weighted, rtol=0, atol=1e-9)


@pytest.mark.slow
def test_a_pooled_array_gives_the_model_of_two_tables():
    expected = vfl.Classifier(trees(), passive=TELCO).fit(X, BANK.y).predict_proba(X)
    array = POOLED.drop(columns="id").to_numpy()
    classifier = vfl.Classifier(trees(), partner_columns=slice(2, None)).fit(array, BANK.y)
    assert np.array_equal(classifier.predict_proba(array), expected)


@pytest.mark.slow
def test_a_regressor_keeps_a_function_as_its_objective_and_takes_a_polars_table():
    def squared_error(labels, margins):
        return margins - labels, np.ones(len(labels))

    expected = vfl.Regressor(trees(base_score=0), passive=TELCO).fit(X, X.a + X.b).predict(X)
    table = pl.from_pandas(X)
    regressor = vfl.Regressor(trees(base_score=0, objective=squared_error), passive=TELCO)
    assert np.allclose(regressor.fit(table, X.a + X.b).predict(table), expected)


def test_only_rows_with_the_same_id_and_values_are_repeats():
    table = pd.DataFrame({"id": [7, 3, 7, 5, 7], "a": [np.nan, 1, np.nan, 1, 2]})
    for form in (table, table.set_index("id")):
        distinct, positions = distinct_rows(form, ["id"])
        assert distinct.equals(form.iloc[[0, 1, 3, 4]]) and positions.tolist() == [0, 1, 0, 2, 3]
    assert len(distinct_rows(table[["a"]], ["id"])[0]) == 5


@pytest.mark.parametrize(
    ("columns", "weights", "message"),
    [
        ("c", None, "a list of names or positions"),
        (["e"], None, r"\['e'\] does not fit the 5 feature"),
        ([5], None, r"\[5\] does not fit"),
        (slice(None), None, "each party needs one"),
        (["c"], -WEIGHTS, "cannot be negative, and holds -3"),
    ],
)
def test_mistakes_are_named(columns, weights, message):
    with pytest.raises(vfl.InputError, match=message):
        vfl.Regressor(partner_columns=columns).fit(POOLED, BANK.y, weights)
