"""Python functions as objective, metric and callbacks, against XGBoost's scikit-learn interface."""

import msgspec
import numpy as np
import pytest
import xgboost
from sklearn.metrics import average_precision_score, mean_absolute_error
from xgboost.callback import EarlyStopping, LearningRateScheduler, TrainingCallback

from parties.core.context import Progress
from parties.core.labels import Target
from parties.secureboost.fitting import Fit, Fitter
from protocol.errors import InputError
from tests.helpers.trees import ask, boost, boost_open, sample, table, train
from vfl.api.functions import UserFunctions

FRAME, Y = sample("regression", rows=600, seed=3)
TRAINING = np.arange(600) < 400
SHARED = {"learning_rate": 0.9, "min_child_weight": 5}


def lopsided(y, margins, sample_weight=1):
    slopes = np.where(margins < y, 3.0, 1.0) * sample_weight
    return slopes * (margins - y), slopes


def parameters_with(objective="regression", eval_metric=None, **settings):
    given = {"objective": objective, "eval_metric": eval_metric}
    named = {name: "custom" if callable(value) else value for name, value in given.items()}
    return boost(**{"trees": 30, **SHARED, **settings, **named})


def fit_with(objective="regression", eval_metric=None, callbacks=None, fit=None, **settings):
    """Fit in the clear, or go on with `fit`. Return the fit, its outputs and its checkpoints."""
    pooled = table(FRAME, settings.pop("y", Y), weights=settings.pop("weights", None))
    parameters = parameters_with(objective, eval_metric, **settings)
    functions = UserFunctions(objective, eval_metric, callbacks)
    target = Target.infer(pooled.labels, parameters.objective)
    with functions.training(Progress()):
        fitter = Fitter(pooled, target, TRAINING, parameters, Progress(), functions.hooks)
        fit = fit or fitter.start()
        checkpoints = [msgspec.msgpack.encode(fit) for _ in fitter.rounds(fit)]
    return fit, fitter.outputs(fit)[:, 0], checkpoints


def fit_xgboost(weights=None, **settings):
    settings = {"n_estimators": 30, "max_depth": 3, "n_jobs": 1, **SHARED, **settings}
    return xgboost.XGBRegressor(**settings).fit(
        FRAME[TRAINING],
        Y[TRAINING],
        sample_weight=None if weights is None else weights[TRAINING],
        eval_set=[(FRAME[~TRAINING], Y[~TRAINING])],
        verbose=False,
    )


class Diary(TrainingCallback):
    def __init__(self, stop_after=None, stop_before=None):
        self.calls = []
        self.stops = stop_after, stop_before

    def before_training(self, model):
        self.calls.append("start")
        return model

    def before_iteration(self, model, epoch, evals_log):
        self.calls.append(("before", epoch))
        return epoch == self.stops[1]

    def after_iteration(self, model, epoch, evals_log):
        scores = evals_log["validation_0"]["rmse"]
        self.calls.append((epoch, model.num_boosted_rounds(), len(scores), round(scores[-1], 3)))
        return epoch == self.stops[0]

    def after_training(self, model):
        self.calls.append("end")
        return model


@pytest.mark.parametrize("weights", [None, np.random.default_rng(0).uniform(0.5, 2, 600)])
def test_an_objective_grows_xgboosts_trees(weights):
    _, outputs, _ = fit_with(lopsided, weights=weights, trees=4)
    expected = fit_xgboost(weights, objective=lopsided, n_estimators=4).predict(FRAME)
    np.testing.assert_allclose(outputs[TRAINING], expected[TRAINING], atol=1e-4)


def test_a_metric_stops_training_where_xgboost_does():
    settings = {"eval_metric": mean_absolute_error, "early_stopping_rounds": 2}
    fit, _, _ = fit_with(**settings)
    expected = fit_xgboost(**settings)
    scores = [entry["validation_mean_absolute_error"] for entry in fit.history]
    log = expected.evals_result()["validation_0"]
    assert scores == pytest.approx(log["mean_absolute_error"], abs=1e-4)
    assert fit.kept_rounds == expected.best_iteration + 1


@pytest.mark.parametrize("stops", [(None, None), (1, None), (None, 2)])
def test_callbacks_are_called_as_xgboost_calls_them(stops):
    ours, theirs = Diary(*stops), Diary(*stops)
    fit, _, _ = fit_with(callbacks=[ours], trees=3)
    expected = fit_xgboost(callbacks=[theirs], n_estimators=3)
    assert ours.calls == theirs.calls
    assert len(fit.forest.trees) == expected.get_booster().num_boosted_rounds()


@pytest.mark.parametrize("save_best", [False, True])
def test_xgboosts_early_stopping_keeps_its_round_also_after_a_resume(save_best):
    def stopping():
        return [EarlyStopping(rounds=3, save_best=save_best)]

    fit, outputs, checkpoints = fit_with(callbacks=stopping())
    expected = fit_xgboost(callbacks=stopping())
    assert len(fit.forest.trees) == expected.best_iteration + 1 == len(fit.history) - 3
    np.testing.assert_allclose(outputs, expected.predict(FRAME), atol=1e-4)
    interrupted = msgspec.msgpack.decode(checkpoints[-2], type=Fit)
    with pytest.raises(InputError, match="began with callbacks"):
        fit_with(fit=interrupted)
    assert fit_with(callbacks=stopping(), fit=interrupted)[0] == fit


@pytest.mark.parametrize("metric", ["gini", average_precision_score])
def test_a_metric_that_rises_is_maximised_by_the_callback_too(metric):
    settings = {"objective": "binary", "eval_metric": metric, "y": (Y > 10) * 1.0}
    by_callback, _, _ = fit_with(callbacks=[EarlyStopping(rounds=2)], **settings)
    by_parameter, _, _ = fit_with(early_stopping_rounds=2, **settings)
    name = getattr(metric, "__name__", metric)
    scores = [entry[f"validation_{name}"] for entry in by_callback.history]
    assert 1 < by_callback.kept_rounds == by_parameter.kept_rounds == 1 + np.argmax(scores)


def test_a_function_named_like_a_metric_of_ours_does_not_replace_it():
    def mae(y, predictions):
        return -1

    (entry,) = fit_with(eval_metric=mae, trees=1)[0].history
    assert entry["validation_custom_mae"] == -1 and entry["validation_mae"] > 0


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ({"objective": lambda y, margins: margins - y}, "a gradient and a hessian, each of 400"),
        ({"objective": lambda y, margins: (y, 1)}, "a gradient and a hessian, each of 400"),
        ({"objective": lambda y, margins: (y, y * np.nan)}, "not finite"),
        ({"objective": lambda y, margins: (y, y), "weights": Y}, "must take sample_weight"),
        ({"eval_metric": lambda y, outputs: ("name", 1)}, "one number, not a tuple"),
        ({"eval_metric": lambda y, outputs: np.nan}, "returned nan"),
        ({"callbacks": [print]}, "is a list of objects"),
        ({"callbacks": Diary()}, "is a list of objects"),
        ({"callbacks": [Diary(stop_before=0)]}, "before the first round"),
        ({"callbacks": [LearningRateScheduler([0.1])]}, "has no set_param"),
    ],
)
def test_a_function_that_breaks_the_protocol_gets_a_clear_error(given, text):
    with pytest.raises((InputError, AttributeError), match=text):
        fit_with(**given)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["paillier", "lattice", "paillier-open"])
def test_every_scheme_carries_huge_gradients_and_negative_hessians(scheme):
    frame, y = sample("regression", rows=120, missing=0)

    def objective(y, margins):
        return 1e12 * (margins - y), np.where(y * 1000 % 10 < 1, -1e12, 1e12)

    hooks = UserFunctions(objective, None, None).hooks
    settings = {"trees": 1, "depth": 2, "base_score": 10.0}
    parameters = boost(objective="custom", scheme=scheme, **settings)
    tables = {"bank": table(frame.iloc[:, :2], y), "telco": table(frame.iloc[:, 2:])}
    trained = train(tables, parameters, overrides={"bank": {"hooks": hooks}})
    assert list(trained["bank"].share.forest.splits("telco"))
    fitter = Fitter(table(frame, y), Target("y", "custom"), y > 0, parameters, Progress(), hooks)
    fit = fitter.start()
    list(fitter.rounds(fit))
    np.testing.assert_allclose(ask(trained, tables), fitter.outputs(fit), rtol=1e-12)


@pytest.mark.parametrize("name", ["objective", "eval_metric"])
def test_a_job_does_not_train_without_its_function(name):
    tables = {"bank": table(FRAME.iloc[:20, :2], Y[:20]), "telco": table(FRAME.iloc[:20, 2:])}
    with pytest.raises(InputError, match=f"{name} is a Python function"):
        train(tables, boost_open(**{name: "custom"}))
