"""Small tables dealt to parties, and tree runs with the roles as threads."""

import numpy as np
import pandas as pd
import pytest
import xgboost

from parties.core.context import Progress
from parties.core.labels import Target
from parties.core.limits import Limits
from parties.core.table import Column, Labels, Table
from parties.core.threads import run_in_threads
from parties.secureboost.algorithm import SECUREBOOST
from parties.secureboost.fitting import Fitter
from parties.secureboost.parameters import VerticalBoostParameters

SMALL_KEY = {"key_bits": 512, "insecure_small_key": True}
XGBOOST_OBJECTIVES = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "regression": "reg:squarederror",
    "pseudo-huber": "reg:pseudohubererror",
    "poisson": "count:poisson",
    "tweedie": "reg:tweedie",
    "gamma": "reg:gamma",
    "cox": "survival:cox",
}


def sample(objective="binary", rows=600, seed=0, missing=0.1, categories=False):
    """Six columns of at most 32 values, and a label that depends on all of them."""
    random = np.random.default_rng(seed)
    x = np.column_stack([random.integers(n, size=rows) / n for n in (32, 7, 20, 2, 32, 12)])
    signal = (x - 0.5) @ [2, -1.5, 2, 1, -2, 1] + 3 * (x[:, 0] - 0.5) * (x[:, 4] > 0.5)
    frame = pd.DataFrame(
        np.where(random.random(x.shape) < missing, np.nan, x), columns=list("abcdef")
    )
    if categories:
        for name, count in (("b", 3), ("d", 90), ("f", 9)):
            codes = random.permutation(np.arange(rows) % count)
            signal += random.normal(size=count)[codes]
            codes[random.random(rows) < missing] = -1
            frame[name] = pd.Categorical.from_codes(codes, [f"k{i:02}" for i in range(count)])
    noisy = signal + random.normal(size=rows)
    y = {
        "binary": noisy > 0.5,
        "multiclass": np.digitize(noisy, [-1, 0, 1.5]),
        "regression": 10 + noisy,
        "pseudo-huber": noisy / 3,
        "poisson": random.poisson(np.exp(signal / 2)),
        "tweedie": random.poisson(np.exp(signal / 2) / 3) * random.gamma(2, size=rows),
        "gamma": np.exp(signal / 3) * random.gamma(4, 1 / 4, size=rows),
        # Whole times that never tie. Three rows in ten are censored.
        "cox": (1 + (random.exponential(size=rows) / np.exp(signal / 4)).argsort().argsort())
        * random.choice([1, -1], rows, p=[0.7, 0.3]),
    }[objective]
    return frame, y.astype(float)


def table(frame, y=None, **fields):
    columns = tuple(
        Column(
            name, "category", s.cat.codes.replace(-1, np.nan).to_numpy(float), (*s.cat.categories,)
        )
        if s.dtype == "category"
        else Column(name, "number", s.to_numpy(float))
        for name, s in frame.items()
    )
    labels = None if y is None else Labels("y", np.array([f"{v:g}" for v in y], object), y)
    return Table(np.array([f"{i:06}" for i in frame.index], object), columns, labels, **fields)


def deal(frame, y, monotone=None, **fields):
    """Two columns for each of three parties."""
    monotone = monotone or {}
    return {
        "bank": table(frame.iloc[:, :2], y, monotone=monotone, **fields),
        "telco": table(frame.iloc[:, 2:4], monotone=monotone),
        "shop": table(frame.iloc[:, 4:], monotone=monotone),
    }


def _role(name):
    return "active" if name == "bank" else "passive"


def train(tables, parameters, earlier=None, **options):
    """Train, and return each party's `Trained`. Every party has its rows in another order."""

    def part(name, seed):
        party_table = tables[name].take(np.random.default_rng(seed).permutation(len(tables[name])))
        extra = [earlier[name].share] if earlier else []
        return lambda context: SECUREBOOST.train(party_table, parameters, context, *extra)

    parts = {name: (_role(name), part(name, seed)) for seed, name in enumerate(tables)}
    return run_in_threads(parts, **options)


def ask(trained, tables, task="score", **options):
    """Margins or an Explanation, for tables whose rows are already in one order.

    A model of the open scheme goes by open paths unless the bank's `overrides` say otherwise, so
    that tests cover both ways of routing.
    """
    if not trained["bank"].share.hidden:
        open_paths = {"bank": {"limits": Limits(hide_paths=False)}}
        options["overrides"] = open_paths | options.get("overrides", {})

    def part(name):
        share = trained[name].share
        party_table = tables[name]
        if task == "score":
            side = SECUREBOOST.scorer if name == "bank" else SECUREBOOST.answerer
            return lambda context: side(share, context)(party_table)
        if name == "bank":
            return lambda context: SECUREBOOST.explain(share, party_table, context.peers("passive"))
        return lambda context: SECUREBOOST.answer_explain(share, party_table, context)

    return run_in_threads({name: (_role(name), part(name)) for name in tables}, **options)["bank"]


def fit_plain(pooled, parameters, training=None):
    """The same grower on one table, without partners or encryption."""
    target = Target.infer(pooled.labels, parameters.objective)
    target = target.with_tweedie_power(getattr(parameters, "tweedie_variance_power", 0))
    training = np.ones(len(pooled), bool) if training is None else training
    fitter = Fitter(pooled, target, training, parameters, Progress())
    fit = fitter.start()
    for _ in fitter.rounds(fit):
        pass
    return fit, fitter.outputs(fit)


def boost(**changes):
    return VerticalBoostParameters(**{"trees": 4, "depth": 3, **SMALL_KEY, **changes})


def boost_open(**changes):
    return boost(scheme="paillier-open", **changes)


def fit_xgboost(frame, y, parameters, weights=None, monotone=None, offsets=None, **options):
    shared = ["learning_rate", "reg_lambda", "reg_alpha", "gamma", "min_child_weight"]
    shared += ["max_delta_step", "base_score", "max_cat_to_onehot", "max_cat_threshold"]
    shared += {
        "binary": ["scale_pos_weight"],
        "pseudo-huber": ["huber_slope"],
        "tweedie": ["tweedie_variance_power"],
    }.get(parameters.objective, [])
    settings = {name: getattr(parameters, name) for name in shared}
    settings = {name: value for name, value in settings.items() if value is not None}
    settings |= {"objective": XGBOOST_OBJECTIVES[parameters.objective], "nthread": 1}
    settings["max_depth"] = parameters.depth
    if monotone:
        settings["monotone_constraints"] = monotone
    if parameters.objective == "multiclass":
        pytest.importorskip("xgboost", "3.2")  # earlier ones fit other multiclass scores
        settings["num_class"] = int(y.max()) + 1
    if parameters.eval_metric:
        settings["eval_metric"] = parameters.eval_metric
    return xgboost.train(settings, matrix(frame, y, weights, offsets), parameters.trees, **options)


def matrix(frame, y=None, weights=None, offsets=None):
    return xgboost.DMatrix(
        frame, y, weight=weights, base_margin=offsets, enable_categorical=True, nthread=1
    )
