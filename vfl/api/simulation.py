"""Horizontal learning with every party as a thread of this process, on the same role code."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from parties.algorithm import Algorithm, Trained
from parties.core.context import Context, Progress, Role
from parties.core.limits import Limits
from parties.core.table import Table
from parties.core.threads import run_in_threads
from parties.evaluation.profile import Profile
from parties.horizontal.algorithm import Gradients
from parties.horizontal.arrays import array_table
from parties.horizontal.experiments import HoldoutEvaluator, straggling
from parties.horizontal.strategies import Strategy
from parties.inference.scorer import score_table
from protocol.errors import InputError
from protocol.text import Text
from vfl.api.aliases import with_our_names, with_our_values
from vfl.api.indexes import indexed_like
from vfl.config.algorithms import find_algorithm, parameters_for
from vfl.config.fields import build, checked
from vfl.config.idle import refuse_idle
from vfl.reports.scores import Scored
from vfl.store.loading import agreed_schema
from vfl.tables.foreign import as_pandas
from vfl.tables.locations import is_database
from vfl.tables.options import FileOptions, TableOptions
from vfl.tables.reader import read_scoring_table, read_training_table
from vfl.tasks.changes import refuse_changes
from vfl.tasks.predict import is_array
from vfl.tasks.reading import check_label_and_split, show_reading

_SERVER = "server"
_CONSENTS = ("allow_two_clients", "allow_categories")


@dataclass(frozen=True, repr=False)
class Simulation:
    """A finished simulation: the model, and its metrics after each round."""

    trained: dict[str, Trained]
    warnings: list[str]
    _algorithm: Algorithm[Any]
    _options: FileOptions  # with which the clients' tables were read
    _profile: Profile

    @property
    def history(self) -> list[dict[str, float]]:
        return self.trained[_SERVER].summary.history

    @property
    def facts(self) -> dict[str, int | float | str]:
        """What the server's summary says, such as the `epsilon` that was spent."""
        return self.trained[_SERVER].summary.facts

    @property
    def weights(self) -> np.ndarray:
        """The flat weights of a model that gradients trained."""
        share: Any = self.trained[_SERVER].share
        return share.vector

    def predict(
        self,
        data: Any,
        *,
        keep_index: bool = True,
        accept_changed: str | Sequence[str] = (),
        query: str | None = None,
    ) -> pd.DataFrame:
        """Score an array, a DataFrame, a path or a URL, and return the columns of a scores file."""
        data = as_pandas(data)
        accepted = build(FileOptions, {"accept_changed": accept_changed}).accept_changed
        options = msgspec.structs.replace(self._options, accept_changed=accepted, query=query)
        share: Any = self.trained[_SERVER].share
        progress = _Warnings()
        table: Table
        if is_array(data):
            table = array_table(data)
            ids = {}
        elif data is None:
            raise InputError("give the table to score")
        else:
            schema = agreed_schema(share, self._options)
            loaded = read_scoring_table(data, options, schema, party=_SERVER)
            show_reading(loaded, progress)
            refuse_changes(loaded.table, schema, accepted, _SERVER, self._profile)
            table = loaded.table
            ids = loaded.id_columns
        score = partial(score_table, self._algorithm, share, table, profile=self._profile)
        results = run_in_threads({_SERVER: ("server", score)}, {_SERVER: {"progress": progress}})
        scored = Scored.of(ids, results[_SERVER], data, share.target.classes)
        return indexed_like(data, scored.for_python(), keep_index)


def simulate(
    algorithm: str,
    clients: Sequence[Any],
    *,
    model: Any = None,
    strategy: Strategy | type[Strategy] | None = None,
    test: Any = None,
    stragglers: float = 0.0,
    local_steps: int | Sequence[int] | None = None,
    **settings: Any,
) -> Simulation:
    """Train on `clients`, each a pair of arrays (x, y), a DataFrame or a path.

    All parties are threads of this process, and nothing is written. Two clients need no consent.

    algorithm: A horizontal algorithm's name, such as "fedavg".
    model: A built-in model's name, a `vfl.HorizontalModel`, or a torch module, which is trained in
        place. A module returns a logit for each class, or one value for a binary label or a number.
        Its buffers are averaged too.
    strategy: The server's own `vfl.Strategy`.
    test: Rows like a client's, on which each round's model is measured. With `evaluate_attacks`,
        the last model is attacked on them.
    stragglers: The fraction of each round's clients that finish only a random part of their steps.
    local_steps: The steps in a round: one number, or one for each client.
    settings: Any further keyword is a parameter of the algorithm, `allow_categories`, or an option
        for reading tables, such as `label`.

    An array x has shape (rows, ...) and no missing value. One of two dimensions is standardised by
    column, and images share one mean and deviation. The result has these members:

    history: A dict of metrics for each round, such as `history[-1]["test_accuracy"]`.
    facts: The figures of the server's summary, such as the `epsilon` that was spent.
    weights: The model's flat weights. Trees have none.
    warnings: The text of each warning.
    predict: `predict(data)` scores an array or a table, and returns a DataFrame.
    """
    settings = {name: value for name, value in settings.items() if value is not None}
    consents = {name: settings.pop(name) for name in _CONSENTS if name in settings}
    # No client keeps anything of a simulation, so there is nobody for two to hide from.
    limits = build(Limits, {"allow_two_clients": True} | consents)
    table_options = checked(TableOptions, settings)
    stated = {name: value for name, value in settings.items() if name not in table_options}
    if isinstance(model, str):
        stated["model"] = model
        model = None
    definition = find_algorithm(algorithm, horizontal=True)
    stated = with_our_names(stated, definition.parameters.__struct_fields__)
    parameters = parameters_for(definition, with_our_values(stated))
    refuse_idle([parameters])
    names = [f"client{number}" for number in range(1, len(clients) + 1)]
    steps = list(local_steps) if isinstance(local_steps, Iterable) else [local_steps] * len(names)
    if len(steps) != len(names):
        raise InputError(f"local_steps has {len(steps)} numbers for {len(names)} clients")
    if not 0 <= stragglers <= 1:
        raise InputError(f"stragglers is a fraction from 0 to 1, not {stragglers}")
    if (test is not None or stragglers) and not isinstance(definition, Gradients):
        raise InputError(f"test and stragglers are not for {algorithm}")

    if "query" in table_options and not any(map(is_database, [*clients, test])):
        raise InputError("query needs a table that is the URL of a database")
    warnings = _Warnings()
    read = partial(_read, table_options=table_options, progress=warnings)
    tables = {name: read(data, name) for name, data in zip(names, clients, strict=True)}
    for table in tables.values():
        holds_out = parameters.validation_fraction > 0
        check_label_and_split(table, build(TableOptions, table_options), holds_out)
    members = [name for name, table in tables.items() if len(table)]
    roles: dict[str, tuple[Role, Callable[[Context], Any]]] = {}
    server = definition.customised(model)
    if strategy is not None:
        server = server.with_strategy(strategy)
    if test is not None and isinstance(server, Gradients):
        server = replace(server, evaluator=HoldoutEvaluator(read(test, "test")))
    roles[_SERVER] = "server", partial(server.train, None, parameters)
    for name, its_steps in zip(names, steps, strict=True):
        client = definition.customised(model, its_steps)
        if stragglers and isinstance(client, Gradients):
            client = replace(client, step_limit=straggling(parameters, members, name, stragglers))
        roles[name] = "client", partial(client.train, tables[name], parameters)
    overrides: dict[str, dict[str, Any]] = {name: {"limits": limits} for name in names}
    trained = run_in_threads(roles, overrides | {_SERVER: {"progress": warnings}})
    profile = Profile.pooled([Profile.of(tables[name]) for name in members])
    return Simulation(trained, warnings.lines, server, build(FileOptions, table_options), profile)


def _read(data: Any, name: str, table_options: dict[str, Any], progress: Progress) -> Table:
    options = build(TableOptions, table_options)
    if not is_database(data):
        options = msgspec.structs.replace(options, query=None)
    if not isinstance(data, tuple):
        data = as_pandas(data)
        read = read_training_table(data, options, party=name, labelled=True, id_required=False)
        for warning in read.warnings:
            progress.warn(f"{name}: {warning}")
        return read.table
    if len(data) != 2 or table_options.keys() - {"positive_label"}:
        raise InputError(f"{name}: arrays come as (x, y), with no options for reading a table")
    try:
        return array_table(*data, positive=options.positive_label)
    except InputError as error:
        raise InputError("{}: {}", name, error.text) from None


@dataclass
class _Warnings(Progress):
    """A `Progress` that logs warnings, and keeps them for `Simulation.warnings`."""

    lines: list[str] = field(default_factory=list)

    def warn(self, text: str | Text) -> None:
        self.lines.append(str(text))
        logging.getLogger("vfl").warning(self.lines[-1])
