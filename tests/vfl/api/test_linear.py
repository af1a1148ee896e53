"""What the Python class of linear models adds."""

from sklearn.base import clone

import vfl
from parties.linear.algorithm import HETERO_LR
from vfl.config.algorithms import parameters_for


def test_the_exact_loss_has_no_penalty_unless_one_is_given():
    assert vfl.HeteroLogistic().reg_lambda == parameters_for(HETERO_LR, {}).reg_lambda == 1
    assert parameters_for(HETERO_LR, {"loss": "exact"}).reg_lambda == 0
    assert clone(vfl.HeteroLogistic(loss="exact")).reg_lambda == 0
    penalised = clone(vfl.HeteroLogistic(loss="exact", reg_lambda=1.0))
    assert repr(penalised) == "HeteroLogistic(loss='exact', reg_lambda=1.0)"


def test_tweedie_may_take_more_passes_under_either_spelling_unless_they_are_limited():
    for objective in "tweedie", "reg:tweedie":
        assert vfl.HeteroLogistic(objective=objective, loss="exact").max_passes == 20
        limited = vfl.HeteroLogistic(objective=objective, loss="exact", max_passes=10)
        assert "max_passes=10" in repr(clone(limited))
