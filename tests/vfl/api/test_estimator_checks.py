"""scikit-learn's own checks of an estimator, on arrays whose last column goes to a partner."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import vfl
from tests.helpers.in_memory import parties_in_memory
from tests.helpers.processes import SMALL_KEY

pytestmark = pytest.mark.slow

TREE = vfl.SecureBoost(
    trees=1, depth=2, bins=16, learning_rate=1, scheme="paillier-open", **SMALL_KEY
)
ARGUMENTS = {"partner_columns": [-1], "options": {"hide_paths": False}}


@pytest.fixture(autouse=True, scope="module")
def _in_memory():
    with parties_in_memory():
        yield


@parametrize_with_checks([vfl.Classifier(TREE, **ARGUMENTS), vfl.Regressor(TREE, **ARGUMENTS)])
def test_scikit_learns_check(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or scikit-learn skips its check of that
    check(estimator)
