import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shap
from scipy.special import logit, softmax

import vfl
from tests.helpers.processes import SMALL_KEY, bank_and_telco
from vfl.runtime.pools import PoolHandle

BANK, TELCO = bank_and_telco()
BANK = BANK.sample(frac=1, random_state=0)
BANK["grade"] = np.where(BANK.b > 0, "prime", "near prime")
BANK.loc[BANK.id % 7 == 0, "grade"] = None
BANK["opened"] = pd.to_datetime(np.where(BANK.id % 2, "2020-07-02", "2023-01-01"))
BANK.loc[BANK.id == 9, "opened"] = pd.NaT
BANK = BANK.rename(columns={"b": "telco"})  # a column with a partner's name
FEATURES = ["a", "active:telco", "grade", "opened", "telco"]
TREES = {"trees": 2, "depth": 2, "scheme": "paillier-open"} | SMALL_KEY
POOL = PoolHandle()

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True, scope="module")
def _no_window_and_no_process():
    plt.switch_backend("agg")
    yield
    POOL.close()


def fitted(model, y=BANK.y, telco=TELCO):
    """Fit the model, and return it with the tables as keywords."""
    tables = {"active": BANK.assign(y=y), "passive": {"telco": telco}}
    model._pool = POOL
    return model.fit(**tables, label="y", verbose=False), tables


def labels_drawn(plot, *arguments, **options):
    plot(*arguments, show=False, **options)
    axes = plt.gcf().axes
    labels = [text for one in axes for text in (*one.get_xticklabels(), *one.get_yticklabels())]
    plt.close("all")
    return {label.get_text() for label in labels}


def margins(explanation):
    return explanation.base_values + explanation.values.sum(axis=1)


def test_shap_draws_binary_trees_with_the_own_values_and_none_of_a_partners():
    model, tables = fitted(vfl.SecureBoost(**TREES))
    explanation = model.explain(**tables, format="shap")
    assert np.allclose(margins(explanation), logit(model.predict(**tables).probability))
    assert np.array_equal(explanation.values, model.explain(**tables)[FEATURES])
    assert list(explanation.feature_names) == FEATURES

    data = pd.DataFrame(explanation.data, explanation.instance_names, FEATURES)
    assert data.a.to_dict() == BANK.a.to_dict()
    assert data["active:telco"].tolist() == BANK.telco.tolist()
    assert data.grade.tolist() == BANK.grade.fillna("(missing)").tolist()
    assert set(data.opened.dropna()) == {2020.5, 2023.0} and pd.isna(data.opened[9])
    assert data.telco.isna().all()

    row = explanation[BANK.grade.tolist().index("prime")]
    assert {"prime = grade", "(private) = telco"} <= labels_drawn(shap.plots.waterfall, row)
    assert set(FEATURES) <= labels_drawn(shap.plots.bar, explanation)
    assert set(FEATURES) <= labels_drawn(shap.plots.beeswarm, explanation)
    grades = labels_drawn(shap.plots.scatter, explanation[:, "grade"], color=explanation)
    assert {"prime", "near prime", "(missing)"} <= grades


def test_several_classes_are_outputs_by_name():
    sizes = np.array(["small", "medium", "large"])[np.digitize(BANK.a, [-0.5, 0.5])]
    model, tables = fitted(vfl.SecureBoost(**TREES | {"trees": 1}), sizes)
    explanation = model.explain(**tables, format="shap")
    assert explanation.shape == (len(BANK), len(FEATURES), 3)
    assert list(explanation.output_names) == list(model.classes_)
    assert np.allclose(softmax(margins(explanation), axis=1), model.predict_proba(**tables))
    assert "(private) = telco" in labels_drawn(shap.plots.waterfall, explanation[0, :, "small"])


def test_a_linear_regression_leaves_out_the_rows_that_a_partner_lacks():
    linear = vfl.HeteroLogistic(**SMALL_KEY, arbiter=False, objective="regression")
    with pytest.warns(UserWarning) as warned:
        model, tables = fitted(linear, BANK.a + BANK.y, TELCO[TELCO.id >= 5])
        explanation = model.explain(**tables, format="shap")
        predicted = model.predict(**tables).prediction.dropna()
    assert any("leaves out 5 of the 120 rows" in str(one.message) for one in warned)
    assert list(explanation.instance_names) == list(predicted.index)
    assert np.allclose(margins(explanation), predicted)
    assert explanation[:, "a"].data.tolist() == BANK.a[predicted.index].tolist()


def test_a_partner_adds_nothing_to_a_row_that_the_local_model_scores():
    with pytest.warns(UserWarning, match="the local model scores them"):
        model, tables = fitted(
            vfl.SecureBoost(**TREES, unmatched="local"), telco=TELCO[TELCO.id >= 5]
        )
        explanation = model.explain(**tables, format="shap")
        probabilities = model.predict(**tables).probability
    assert np.allclose(margins(explanation), logit(probabilities))
    partner = explanation[:, "telco"].values
    assert not partner[BANK.id < 5].any() and partner[BANK.id >= 5].all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "SHAP"}, "'frame' or 'shap', not 'SHAP'"),
        ({"format": "shap", "top": 3}, "`top` does not go with"),
        ({"format": "shap"}, r"pip install 'vfl\[shap\]'"),
    ],
)
def test_a_mistake_is_refused_before_any_party_starts(options, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(vfl.InputError, match=message):
        vfl.SecureBoost().explain(active=BANK, passive=TELCO, **options)
