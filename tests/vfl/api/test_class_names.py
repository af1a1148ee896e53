import numpy as np
import pytest

import vfl
from tests.helpers.in_memory import parties_in_memory
from tests.helpers.processes import SMALL_KEY, bank_and_telco
from vfl.api.class_names import class_names, with_class_names

BANK, TELCO = bank_and_telco(60)
X = BANK.drop(columns="y")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (["NA", "bad"], {}),
        ([False, True], {}),
        ([-1, 1], {"positive_label": -1}),
        (["10", "9", "x"], {}),  # which a model sorts in another order than numpy does
    ],
)
def test_a_saved_classifier_predicts_the_labels(classes, options, tmp_path):
    labels = np.array(classes)[np.digitize(X.a + BANK.y, [0.3, 1][: len(classes) - 1])]
    tree = vfl.SecureBoost(trees=1, depth=2, learning_rate=1, scheme="paillier-open", **SMALL_KEY)
    with parties_in_memory():
        classifier = vfl.Classifier(tree, passive=TELCO, options=options).fit(X, labels)
        predicted = classifier.predict(X)
        classifier.model_.save(tmp_path)
        saved = vfl.load(tmp_path).predict(active=X, passive=TELCO)
    assert saved.prediction.tolist() == predicted.tolist()
    assert (predicted == labels).mean() > 0.7


@pytest.mark.parametrize(
    ("classes", "settings", "names"),
    [
        ([0.0, 5.0], {}, ["0", "5"]),
        (["good", "mäßig"], {}, ["good", "mäßig"]),
        (["", "late"], {}, ["''", "'late'"]),
        (["1", "1.0"], {}, ["'1'", "'1.0'"]),
        (["a", "a "], {}, ["'a'", "'a '"]),
        ([-1, 1], {"missing": -1}, ["'-1'", "'1'"]),
    ],
)
def test_classes_that_a_table_would_lose_are_quoted(classes, settings, names):
    assert class_names(np.array(classes), [settings]) == names


@pytest.mark.parametrize(
    ("classes", "given", "name"),
    [
        ([1, 2], 1, "first"),
        ([1, 2], "2", "second"),
        ([0.0, 5.0], "5", "second"),
        ([False, True], 1, "second"),
        (["bad", "good"], "bad", "first"),
    ],
)
def test_a_setting_names_a_class_by_its_label(classes, given, name):
    settings = {"class_weight": {given: 3}, "positive_label": given, "drop": ["a"]}
    expected = {"class_weight": {name: 3}, "positive_label": name, "drop": ["a"]}
    assert with_class_names(settings, np.array(classes), ["first", "second"]) == expected
