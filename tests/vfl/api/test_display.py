import shutil
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline

import vfl
from tests.helpers.in_memory import parties_in_memory
from tests.helpers.processes import SMALL_KEY, bank_and_telco, customers
from vfl.runtime import pipe

MARKUP = "<script>alert(1)</script>"
MODELS = [kind for kind in vfl.Model.__subclasses__() if kind.__name__ in vfl.__all__]


@pytest.fixture(autouse=True)
def _no_process(monkeypatch):
    monkeypatch.setattr("vfl.runtime.processes.start_python", pytest.fail)


def shown(model):
    """Return the pieces of text in the model's summary."""
    texts = []
    parser = HTMLParser()
    parser.handle_data = lambda text: texts.append(text.strip())
    parser.feed(model._repr_html_())
    return [text for text in texts if text]


@pytest.mark.parametrize("kind", [*MODELS, vfl.Classifier, vfl.Regressor])
def test_an_unfitted_model_says_so(kind):
    assert shown(kind()) == [f"{kind.__name__}()", "— not fitted"]


def test_a_fitted_model_shows_the_active_partys_facts_as_text(tmp_path):
    bank, telco = bank_and_telco(60)
    bank = bank.rename(columns={"a": MARKUP, "y": "<b>y"})
    telco = telco.rename(columns={"c": "private-column"})
    model = vfl.SecureBoost(trees=1, depth=2, scheme="paillier-open", **SMALL_KEY)
    with parties_in_memory():
        model.fit(active={"bank": bank}, passive={"telco": telco}, label="<b>y", out=tmp_path)
    texts = shown(model)
    assert texts[texts.index("matched rows") + 1] == "60"
    assert {MARKUP, "bank (active), telco (passive)", "telco (partner)"} <= set(texts)
    for hidden in ("<script", "<b>", "private-column", str(tmp_path)):
        assert hidden not in model._repr_html_()
    assert "fitted by bank, telco: binary, label '<b>y'" in repr(model)

    shutil.rmtree(tmp_path)
    assert "its run folder is gone" in repr(model) and "its run folder is gone" in shown(model)[1]


def test_a_horizontal_model_has_a_summary():
    frame = customers()
    model = vfl.FedAvg(rounds=2).fit(clients=vfl.partition(frame[["a"]].values, frame.y.values, 3))
    texts = shown(model)
    assert texts[texts.index("rounds") + 1] == "2"


@pytest.mark.parametrize(
    "arguments",
    [
        {"passive": "postgresql://analyst:secret@warehouse/telco"},
        {"passive": {"telco": pd.DataFrame({"id": ["secret"]})}},
        {"job": Path("job.toml"), "settings": {"bank": {"validation": "s3://me:secret@bucket/x"}}},
    ],
)
def test_an_estimator_shows_no_password_and_no_partners_row(arguments):
    classifier = vfl.Classifier(vfl.Cart(depth=2), id="msisdn", **arguments)
    for text in classifier._repr_mimebundle_().values():
        assert "Cart(depth=2)" in text and "msisdn" in text and "secret" not in text


def test_a_pipeline_or_a_search_shows_no_password_and_its_clones_keep_it():
    url = "postgresql://analyst:hunter2@warehouse/telco"
    arguments = {"passive": [url], "settings": {"telco": {"validation": url}}}
    pipeline = make_pipeline(vfl.Classifier(**arguments))
    search = GridSearchCV(pipeline, {"classifier__estimator": [vfl.Cart()]})
    short = Pipeline([("a", vfl.Regressor(passive="s3://a:hunter2@b"))])  # which takes one line
    for text in (repr(short), repr(search), search._repr_html_(), repr(search.get_params())):
        assert "passive" in text and "hunter2" not in text
    assert "'s3://***@b'" in repr(short)
    cloned = clone(search).estimator[0]
    assert {"passive": cloned.passive, "settings": cloned.settings} == arguments
    assert pipe.decode(pipe.encode(cloned.get_params()["passive"]), list[str]) == [url]
