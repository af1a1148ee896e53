"""Tiny jobs of every family, for the sweeps that break links, files and messages."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tests.helpers.processes import SMALL_KEY, customers, write_job

PAIR = {"bank": "active", "telco": "passive"}
TRIO = PAIR | {"shop": "passive"}
JUDGE = {"judge": "arbiter"}
CLIENTS = {"hub": "server", "north": "client", "south": "client", "west": "client"}
TREES = {"trees": 2, "depth": 2, "bins": 4, "min_child_weight": 0.1}
HELD_OUT = {"validation_fraction": 0.25}
LINEAR = {"max_iter": 2, "min_category_rows": 2, **SMALL_KEY}
ROUNDS = {"rounds": 2, "min_category_count": 1}
_LABELLED = ("train", "check", "screen", "evaluate")
_CONSENTS = ("explain", "woe", "exact", "correlation", "drift", "weight", "single_column")


@dataclass(frozen=True)
class Sample:
    """A tiny job: its algorithm, parties, parameters, settings and the tasks to run."""

    algorithm: str
    roles: dict
    parameters: dict
    label: str = "y"
    settings: dict = field(default_factory=dict)  # of the parties that have the label
    own: dict = field(default_factory=dict)  # one party's settings for training, by its name
    scoring: dict = field(default_factory=dict)  # the bank's settings for the tasks that score
    change: Callable = lambda name, table: table
    also: tuple = ()  # tasks besides training and prediction
    search: str = ""  # the lines of the job file's [search]
    fails: bool = False
    grant: dict | None = None  # if the telco is an agent: how its grant is narrowed
    patches: dict = field(default_factory=dict)  # thresholds that tiny tables would not reach
    keeps_alignments: bool = False

    @property
    def horizontal(self):
        return "hub" in self.roles

    @property
    def tasks(self):
        """The tasks to run, with training first because scoring needs its model."""
        scores = not (self.horizontal or self.fails or self.grant is not None)
        return ("train", *(("predict",) if scores else ()), *self.also)

    def write(self, folder, **changes):
        """Write the job file and identities into `folder`, and return the job file's path."""
        job = write_job(folder, self.roles, self.algorithm, **self.parameters | changes)
        job.write_text(job.read_text() + (f"[search]\n{self.search}" if self.search else ""))
        return job

    def parties(self, task="train"):
        """Return each party's private settings for a task, with its table."""
        frame = customers(48)
        frame["kind"] = np.where(frame.d + frame.y > 0.5, "town", "village")
        frame["amount"] = frame.a + 2 * frame.c
        frame["w"] = 1 + frame.id % 3
        frame.loc[::7, "c"] = np.nan
        labelled = {"label": self.label, **self.settings} if task in _LABELLED else {}
        if task == "evaluate":  # the sweeps have one table for every task
            labelled["keep_training_rows"] = True
        columns = ["id", "a", self.label, *(["w"] if "w" in self.settings.values() else [])]
        consents = {f"allow_{what}": True for what in _CONSENTS}
        everyone = {
            "bank": {"data": frame[columns], **consents, **labelled},
            "telco": {"data": frame[["id", "c", "kind"]][2:], **consents},
            "shop": {"data": frame[["id", "b", "d"]], **consents},
        }
        everyone["telco"]["reason_codes"] = {"c": "usage"}
        for offset, name in enumerate(["north", "south", "west"]):
            everyone[name] = {
                "data": frame[[*columns, "c", "kind"]][offset::3],
                "id": "id",
                **labelled,
            }
        for name, settings in everyone.items():
            settings["data"] = self.change(name, settings["data"])
        if task in ("train", "check"):
            return {name: everyone.get(name, {}) | self.own.get(name, {}) for name in self.roles}
        everyone["bank"] |= self.scoring
        scorers = ["north"] if self.horizontal else [n for n in self.roles if n in TRIO]
        return {name: everyone[name] for name in scorers}


def _other_ids(name, table):
    return table.assign(id=table.id + 1000) if name == "telco" else table


def _west_empty(name, table):
    return table[:0] if name == "west" else table


CART = {"depth": 2, "bins": 4}
STUMP = {"depth": 1, "bins": 4, **SMALL_KEY}
EVERY_CLIENT = {"min_clients": 3}
DIRECT = LINEAR | {"arbiter": False}
CARD = {"woe": True, "bins": 3, "drop_reversed": True, "max_correlation": 0.99}
SUMS_OF_TWO = {"allow_two_clients": True}  # so that a run goes on without one of three clients
WEIGHTED = {"weight": "w"}
MORE = ("explain", "serve", "check", "evaluate")
SAMPLES = {
    "secureboost": Sample(
        "secureboost", TRIO, TREES | HELD_OUT | SMALL_KEY | {"subsample": 0.8}, also=MORE
    ),
    "open": Sample(
        "secureboost",
        PAIR,
        TREES | SMALL_KEY | {"scheme": "paillier-open"},
        scoring={"hide_paths": False},
    ),
    "lattice": Sample("secureboost", PAIR, TREES | HELD_OUT | {"scheme": "lattice"}, also=MORE),
    "cart": Sample("cart", PAIR, CART | SMALL_KEY | {"folds": 2}, "amount"),
    "lattice-cart": Sample("cart", TRIO, CART | {"scheme": "lattice"}),
    "hetero-lr": Sample("hetero-lr", TRIO | JUDGE, LINEAR | HELD_OUT, "y", WEIGHTED, also=MORE),
    "no-arbiter": Sample("hetero-lr", TRIO, DIRECT, "y", WEIGHTED),
    "exact-loss": Sample(
        "hetero-lr", PAIR, DIRECT | {"loss": "exact", "max_passes": 2, "reg_lambda": 1.0}
    ),
    "least-squares": Sample("hetero-lr", PAIR | JUDGE, LINEAR | {"loss": "exact"}, "amount"),
    "scorecard": Sample("hetero-lr", PAIR, DIRECT | CARD, also=("explain", "screen")),
    "tuned": Sample(
        "secureboost", PAIR, TREES | SMALL_KEY, search="grid = { depth = [1, 2] }\nfolds = 2"
    ),
    "fedavg": Sample("fedavg", CLIENTS, ROUNDS | HELD_OUT, settings=SUMS_OF_TWO, also=("check",)),
    "plain-sums": Sample("fedsgd", CLIENTS, ROUNDS | {"insecure_plain_sums": True}, "amount"),
    "fedprox": Sample(
        "fedprox",
        CLIENTS,
        ROUNDS | {"server_optimizer": "adam"},
        settings=SUMS_OF_TWO,
        change=_west_empty,
    ),
    "fedrobust": Sample("fedrobust", CLIENTS, ROUNDS | EVERY_CLIENT),
    "clients-trees": Sample("secureboost", CLIENTS, TREES | {"min_category_count": 1}),
    "clients-cart": Sample("cart", CLIENTS, CART | {"min_category_count": 1}, "amount"),
}
# For the fuzz alone: these send messages that the others do not.
ODD_SAMPLES = {
    "private": Sample(
        "fedsgd",
        CLIENTS,
        {
            "rounds": 2,
            "dp_epsilon": 50,
            "scaling": "none",
            "classes": ["0", "1"],
            "categories.kind": ["town"],
        },
    ),
    "long-lists": Sample(
        "cart",
        PAIR,
        STUMP,
        also=("check",),
        patches={
            "parties.alignment.lookup.LONG_LIST": 10,
            "parties.alignment.counting.MIN_SAMPLE": 10,
            "parties.alignment.samples._SAMPLED_IDS": 40,
        },
    ),
    "kept-lists": Sample("cart", PAIR, STUMP, keeps_alignments=True),
    "periods": Sample(
        "cart",
        TRIO,
        STUMP | HELD_OUT,
        settings={"split_by": "w", "allow_woe": False},
        also=("screen",),
        patches={"parties.linear.columns.periods._LEAST_IDS": 5},
    ),
    "agent": Sample("cart", PAIR, STUMP, search="grid = { bins = [2, 3] }\nfolds = 2", grant={}),
    "refusing-agent": Sample("secureboost", PAIR, TREES, grant={"max_trees": 1}, fails=True),
    "strangers": Sample("secureboost", PAIR, SMALL_KEY, change=_other_ids, fails=True),
    "diverging": Sample(
        "fedavg",
        CLIENTS,
        ROUNDS | EVERY_CLIENT | {"learning_rate": 1.0, "batch_size": 1},
        "amount",
        own={"north": {"local_steps": 1}, "south": {"local_steps": 1}, "west": {"local_steps": 99}},
        fails=True,
    ),
}
