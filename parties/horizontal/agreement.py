"""The protocol by which clients agree on columns, categories, classes and scaling.

No rows are sent, and only column names and kinds travel in the clear. Everything else comes from
sums that need every client, so a client that drops out here stops the run.
"""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from fractions import Fraction
from typing import Any, cast

import numpy as np

from parties.core.budget import Budget
from parties.core.context import Context
from parties.core.labels import Target, class_key
from parties.core.table import Kind, Labels, Table
from parties.horizontal import column_statistics, disclosure
from parties.horizontal.arrays import row_shape
from parties.horizontal.column_statistics import ColumnStatistics, Moments
from parties.horizontal.parameters import GradientParameters, HorizontalParameters
from parties.horizontal.pooled_labels import target_of
from parties.horizontal.privacy import agreement as noisy
from protocol.crypto.aggregation import union
from protocol.crypto.aggregation.client import Contributor
from protocol.crypto.aggregation.layouts import WideLayout
from protocol.crypto.aggregation.server import Collector
from protocol.errors import InputError, ProtocolError
from protocol.messages.horizontal import (
    Agreement,
    ClassTotalsRequest,
    ColumnsHeld,
    Encoding,
    Feature,
    MomentsRequest,
    NamesRequest,
    NoRows,
    Objective,
)
from protocol.text import Option, Text
from protocol.transport.channel import Channel


def lead_agreement(
    parameters: HorizontalParameters, context: Context, collector: Collector, min_clients: int
) -> tuple[Agreement, list[str], int]:
    """Run the server's part of the agreement, and announce the result to all clients.

    Returns the agreement, the names of the clients that have rows, and the minimum number of them
    that a later sum must include.
    """
    held: dict[str, ColumnsHeld] = {}
    for client in context.peers("client"):
        message = client.receive(ColumnsHeld, NoRows)
        if isinstance(message, ColumnsHeld):
            held[client.peer] = message
        else:
            context.progress.warn(f"{client.peer} has no rows to train on, and is left out")
    members = list(held)
    if len(members) < min_clients:
        raise InputError(f"this job needs {min_clients} clients with rows, and has {len(members)}")
    if not all(client_columns.allows_two_clients for client_columns in held.values()):
        min_clients = max(min_clients, disclosure.MIN_CLIENTS_TO_HIDE)
        if len(members) < min_clients:
            raise InputError(
                "only two clients have rows: {}", disclosure.two_clients_text(parameters)
            )
    first = held[members[0]]
    kinds = _shared_kinds(held, parameters.categories)

    # Counts, means and deviations.
    numeric_columns = [name for name, kind in kinds.items() if kind != "category"]
    # The slots are the row count, the number of clients whose labels are continuous, and three
    # moments for the label and for each numeric column.
    layout = WideLayout(5 + 3 * len(numeric_columns))
    sums = collector.sum_of_all(MomentsRequest(numeric_columns), layout, members)
    rows = int(sums[0])
    continuous_label = sums[1] > 0
    all_moments = [Moments(*column_sums) for column_sums in sums[2:].reshape(-1, 3)]
    label_moments = all_moments[0]
    moments = dict(zip(numeric_columns, all_moments[1:], strict=True))
    private = isinstance(parameters, GradientParameters) and parameters.dp_epsilon is not None
    sample_weight = rows if private else label_moments.weight
    if rows < len(members) or sample_weight <= 0:
        raise ProtocolError("a client sent counts that cannot be", "clients")

    # The names of categories and classes.
    objective = parameters.objective
    if objective is None and continuous_label and not parameters.classes:
        objective = "regression"
    classify = objective in (None, "binary", "multiclass")
    if parameters.classes and not classify:
        raise InputError(f"the {objective} objective has no classes")
    undeclared = [
        name for name in kinds if name not in moments and name not in parameters.categories
    ]
    ask_for_classes = classify and not parameters.classes
    names = _gather_names(collector, members, undeclared, ask_for_classes)
    categories = {column: names.get(i, []) for i, column in enumerate(undeclared)}
    for column in undeclared:
        if not categories[column]:
            reason = noisy.HIDDEN_CATEGORIES if private else _too_rare_text(parameters)
            context.progress.warn(Text("column {!r} is not used: {}", column, reason))
    if objective is None or classify:
        classes = parameters.classes or names.get(column_statistics.LABEL, [])
        if private and len(classes) < 2:
            raise noisy.unclear_classes(first.label)
        if len(classes) < 2 and not parameters.classes:
            raise InputError(
                "label {!r} has only one class, or its others are too rare for any client to "
                "name: under {} rows at each. Declare them with {}, or pass {} for amounts",
                first.label,
                parameters.min_category_count,
                Option("classes"),
                Option("objective", "regression"),
            )
        # Images numbered from 0 up are classes, as in every library for them.
        numbered = len(first.shape) > 1 and set(classes) == set(map(str, range(len(classes))))
        labels = replace(
            _as_labels(first, classes),
            categorical=bool(parameters.classes) or numbered,
            guessed=context.guesses_labels,
        )
        target = Target.infer(labels, objective)
    else:
        target = Target(first.label, objective)
    if not target.classes and (first.positive_label is not None or first.balanced):
        raise InputError(f"label {first.label!r} is a number: it has no classes to name or weigh")

    totals: tuple[float, ...] = ()
    if target.classes:
        request = ClassTotalsRequest(target.classes)
        class_sums = collector.sum_of_all(request, WideLayout(len(request.classes)), members)
        totals = tuple(map(float, class_sums))
        if np.count_nonzero(totals) < 2:
            raise InputError(f"label {first.label!r} has only one class in the rows to train on")
    if private:
        scaled = moments if target.classes else moments | {target.label: label_moments}
        noisy.check_statistics(parameters, target, totals, rows, scaled, context)

    def feature(name: str, kind: Kind) -> Feature:
        if kind == "category":
            known = parameters.categories.get(name) or categories.get(name, [])
            return Feature(name, kind, tuple(sorted(set(known))))
        column_moments = moments[name]
        if private:
            return noisy.numeric_feature(name, kind, column_moments, rows, bool(first.shape))
        return Feature(
            name,
            kind,
            (),
            column_moments.mean,
            column_moments.deviation,
            has_missing=column_moments.weight < rows,
        )

    agreement = Agreement(
        encoding=Encoding(tuple(feature(name, kind) for name, kind in kinds.items()), first.shape),
        objective=cast(Objective, target.objective),  # the parameters refuse any other
        label=target.label,
        classes=target.classes,
        class_totals=totals,
        balanced=first.balanced,
        label_mean=0.0 if target.classes else label_moments.mean,
        label_deviation=1.0 if target.classes else label_moments.deviation,
        clients=len(members),
        rows=rows,
        sample_weight=float(sample_weight),
        total_weight=sum(totals) or float(sample_weight),
        monotone=first.monotone,
    )
    collector.announce(agreement)
    context.progress.note(f"{rows:,} rows at {len(members)} clients; {target.describe()}")
    return agreement, members, min_clients


def repeat_agreement(agreement: Agreement, client: Channel) -> None:
    """Send the agreement to a client that has rejoined. Its rows are already in the sums."""
    client.receive(ColumnsHeld, NoRows)
    client.send(agreement)


def follow_agreement(
    training: Table,
    statistics: ColumnStatistics,
    parameters: HorizontalParameters,
    contributor: Contributor,
    budget: Budget,
) -> Agreement:
    """Run a client's part of the agreement, and return the result after checking it.

    Every figure and name that the client reports about its rows comes from `statistics`.
    """
    server = contributor.server
    if not has_rows(training):
        server.send(NoRows())
        return _checked_agreement(server.receive(Agreement), server, None)
    labels = training.labelled()
    kinds = statistics.kinds
    balanced = labels.class_weights == "balanced"
    held = ColumnsHeld(
        kinds=kinds,
        shape=row_shape(training),
        label=labels.name,
        positive_label=labels.positive,
        balanced=balanced,
        monotone=training.monotone,
        allows_two_clients=contributor.min_clients < disclosure.MIN_CLIENTS_TO_HIDE,
    )
    server.send(held)

    first_request = server.receive(MomentsRequest, Agreement)
    budget.charge_run()  # the server has now heard from every client
    if isinstance(first_request, Agreement):
        return _checked_agreement(first_request, server, held)
    numeric_columns = first_request.columns
    server.require(
        _are_columns_of_kind(numeric_columns, kinds, ("number", "date")),
        "columns that are not numbers here",
    )
    values: list[Fraction | int] = [statistics.rows, int(statistics.continuous_label)]
    values += astuple(statistics.label_moments())
    for column in numeric_columns:
        values += astuple(statistics.moments(column))
    contributor.add(WideLayout(len(values)), values)

    request: Any = server.receive(NamesRequest, ClassTotalsRequest, Agreement)
    while isinstance(request, NamesRequest):
        server.require(request.buckets in union.SIZES, "a table of the wrong size")
        server.require(
            _are_columns_of_kind(request.columns, kinds, ("category",)), "columns that are not text"
        )
        server.require(not parameters.categories.keys() & request.columns, "declared columns")
        if request.classes:
            inferred = parameters.objective is None and not statistics.continuous_label
            allowed = inferred or parameters.objective in ("binary", "multiclass")
            server.require(allowed and not parameters.classes, "a needless request for labels")
        names = statistics.names(request.columns, request.classes)
        buckets = request.buckets
        contributor.add(union.table_layout(buckets), union.write_table(names, buckets))
        request = server.receive(NamesRequest, ClassTotalsRequest, Agreement)

    if isinstance(request, ClassTotalsRequest):
        try:
            target = Target(labels.name, "multiclass", request.classes)
        except InputError:
            raise server.blame("classes that cannot be") from None
        contributor.add(WideLayout(len(target.classes)), statistics.class_totals(target))
        request = server.receive(Agreement)
    return _checked_agreement(request, server, held)


def has_rows(training: Table) -> bool:
    """Return whether the table has a row whose weight is not zero."""
    return len(training) > 0 and (training.weights is None or bool(training.weights.any()))


def _too_rare_text(parameters: HorizontalParameters) -> str:
    return (
        f"no client has {parameters.min_category_count} rows of one category. "
        "Declare its categories, or lower min_category_count"
    )


def _shared_kinds(
    held: Mapping[str, ColumnsHeld], declared: Mapping[str, object]
) -> dict[str, Kind]:
    """Check that the clients' tables match, and return each column's kind.

    The columns are sorted by name, so that no client's order of columns matters.
    """
    first_client, first = next(iter(held.items()))
    for client, client_columns in held.items():
        for setting in ("shape", "label", "positive_label", "balanced", "monotone"):
            if getattr(first, setting) != getattr(client_columns, setting):
                raise InputError(
                    f"clients differ in {setting}: {first_client} has {getattr(first, setting)!r}, "
                    f"and {client} has {getattr(client_columns, setting)!r}"
                )
        if unshared := first.kinds.keys() ^ client_columns.kinds.keys():
            column = min(unshared)
            has, lacks = (first_client, client) if column in first.kinds else (client, first_client)
            raise InputError(f"{lacks} lacks column {column!r}, which {has} has: add or drop it")
    kinds: dict[str, Kind] = {}
    for column in sorted(first.kinds):
        client_by_kind = {
            kind: name
            for name, client_columns in held.items()
            if (kind := client_columns.kinds[column])
        }
        if len(client_by_kind) > 1 or (column in declared and client_by_kind.keys() - {"category"}):
            where = " and ".join(f"a {kind} at {name}" for kind, name in client_by_kind.items())
            raise InputError(
                "column {!r} is {}: for categories, pass {}", column, where, Option("categorical")
            )
        if client_by_kind:
            kinds[column] = next(iter(client_by_kind))
    if unknown := declared.keys() - first.kinds.keys():
        raise InputError(f"categories are declared for {min(unknown)!r}, which is no column")
    if not kinds:
        raise InputError("the clients have no column to learn from")
    return kinds


def _gather_names(
    collector: Collector, members: Sequence[str], columns: list[str], classes: bool
) -> dict[int, list[str]]:
    """Return the names that clients propose, by the column's index in `columns`.

    The label's classes are under `column_statistics.LABEL`.
    """
    names: dict[int, list[str]] = {}
    if not columns and not classes:
        return names
    for buckets in union.SIZES:
        request = NamesRequest(columns, classes, buckets)
        summed = collector.sum_of_all(request, union.table_layout(buckets), members)
        proposed = union.read_table(summed)
        if proposed is not None:
            for column, name in map(column_statistics.untagged, proposed):
                names.setdefault(column, []).append(name)
            return names
    raise InputError("the clients have too many categories: raise min_category_count")


def _as_labels(held: ColumnsHeld, classes: Sequence[str]) -> Labels:
    keys = [class_key(name) for name in classes]
    numbers = None if any(isinstance(key, str) for key in keys) else np.array(keys)
    return Labels(held.label, np.array(classes, dtype=object), numbers, held.positive_label)


def _are_columns_of_kind(
    columns: Sequence[str], kinds: Mapping[str, Kind | None], allowed: Sequence[Kind]
) -> bool:
    """Whether these are distinct columns of this client, each empty or of an allowed kind."""
    distinct = len(set(columns)) == len(columns)
    return distinct and all(c in kinds and kinds[c] in (None, *allowed) for c in columns)


def _checked_agreement(
    agreement: Agreement, server: Channel, held: ColumnsHeld | None
) -> Agreement:
    """Return the server's agreement, or blame the server if it cannot be right.

    `held` is what this client said about its columns, or None if it has no rows.
    """
    try:
        target_of(agreement)
    except InputError:
        raise server.blame("classes that cannot be") from None
    totals = agreement.class_totals
    encoding = agreement.encoding
    server.require(len(totals) == len(agreement.classes), "the wrong number of class totals")
    server.require(any(totals) or not (totals or agreement.balanced), "classes without rows")
    if held is not None:
        server.require(encoding.shape == held.shape, "another shape than that of the rows here")
        agreed = {feature.name: feature.kind for feature in encoding.features}
        server.require(len(agreed) == len(encoding.features) > 0, "columns that are not distinct")
        server.require(agreed.keys() <= held.kinds.keys(), "a column that is not here")
        same = all(kind in (None, agreed.get(name)) for name, kind in held.kinds.items())
        server.require(same, "other columns than those here")
    return agreement
