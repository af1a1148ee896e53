"""The exchange in which each party's columns are chosen and their encoding is settled.

the messages of `evidence`, if the job measures information values
those of `correlation`, if it limits correlations
active -> passive   SelectedColumns, if it selects by either
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from parties.core.context import Context
from parties.core.table import Table
from parties.linear.columns import correlation, evidence
from parties.linear.columns.binning import FineBins, merges
from parties.linear.features import Encoder, Row
from parties.linear.parameters import EXACT_DISCLOSES, LinearParameters
from parties.linear.problem import Problem, check_offsets
from parties.linear.protection.consent import check_weights
from protocol.errors import InputError, LimitError
from protocol.messages.linear import SelectedColumns
from protocol.text import Option, Text
from protocol.transport.channel import pack_flags


def check_job(table: Table, parameters: LinearParameters, context: Context) -> None:
    """Raise every error that a data party can find before it sends anything."""
    limits = context.limits
    limits.check_key(parameters.key_bits)
    woe = Option("woe", True)
    if (table.monotone or table.own_bins) and not parameters.woe:
        raise InputError(
            "in hetero-lr, monotone directions, edges and special codes shape a scorecard's bins, "
            "so they need {}",
            woe,
        )
    if (parameters.monotone_bins or parameters.min_bin_fraction) and not parameters.binned:
        raise InputError(
            "{} and {} are for a scorecard: add {}",
            Option("monotone_bins", True),
            Option("min_bin_fraction"),
            woe,
        )
    check_offsets(table, parameters)
    if parameters.woe and context.role == "active" and not limits.allow_woe:
        message = Text(
            "{} tells each partner the label rate in every bin of its columns, so it needs this "
            "party's {}",
            woe,
            Option("allow_woe", True),
        )
        raise LimitError(message, "allow_woe")
    if parameters.exact and not limits.allow_exact:
        message = Text(
            "{} {}. It needs this party's {}",
            Option("loss", "exact"),
            EXACT_DISCLOSES,
            Option("allow_exact", True),
        )
        raise LimitError(message, "allow_exact")
    # A resumed fit is checked later, once it is known to be protected.
    if context.role == "active" and not (parameters.exact or any(context.checkpoints.steps())):
        check_weights(table, context)
    if parameters.max_correlation is not None and not limits.allow_correlation:
        message = Text(
            "{} shows how all parties' columns correlate, so it needs this party's {}",
            Option("max_correlation"),
            Option("allow_correlation", True),
        )
        raise LimitError(message, "allow_correlation")


def choose_active(
    training: Table,
    problem: Problem,
    protected: bool,
    parameters: LinearParameters,
    context: Context,
) -> tuple[Encoder, list[Row]]:
    """Return our encoder, and every party's information values if the job measures them."""
    encoder = _plain_encoder(training, protected, parameters, context)
    if not parameters.binned:
        return encoder, []
    if not problem.target.classes:
        raise InputError(
            "{}, {}, {} and {} need a binary label",
            Option("woe", True),
            Option("min_iv"),
            Option("max_correlation"),
            Option("information_value", True),
        )
    bins = evidence.fine_bins(training, parameters, context)
    weighed = evidence.lead_evidence(training, problem.y, bins, parameters, context)
    matrix = None
    counts = {party: len(party_evidence.values) for party, party_evidence in weighed.items()}
    if parameters.max_correlation is not None:
        matrix = correlation.lead(training, counts, parameters, context).matrix
    chosen = select(
        [value for party_evidence in weighed.values() for value in party_evidence.values],
        matrix,
        parameters,
    )
    ends = np.cumsum(list(counts.values()))
    selected = dict(zip(counts, np.split(chosen, ends[:-1]), strict=True))
    own_evidence = weighed[context.name]
    own_selected = selected[context.name]
    rows = _rows(
        context.name,
        [column.name for column in training.columns],
        own_evidence.values,
        own_selected,
    )
    for channel in context.peers("passive"):
        party_evidence = weighed[channel.peer]
        partner_selected = selected[channel.peer]
        if parameters.selects:
            channel.send(SelectedColumns(pack_flags(partner_selected)))
        if parameters.woe:
            evidence.send_evidence(channel, party_evidence, partner_selected)
        rows += _rows(
            channel.peer,
            [f"column {name}" for name in party_evidence.pseudonyms],
            party_evidence.values,
            partner_selected,
        )
    return _binned_encoder(encoder, bins, own_selected, own_evidence.evidence, parameters), rows


def choose_passive(
    training: Table, protected: bool, parameters: LinearParameters, context: Context
) -> tuple[Encoder, list[Row]]:
    """Return our encoder, and a row on each column if the job measures information values."""
    encoder = _plain_encoder(training, protected, parameters, context)
    if not parameters.binned:
        return encoder, []
    active = context.peer("active")
    bins = evidence.fine_bins(training, parameters, context)
    values = evidence.follow_evidence(training, bins, parameters, context)
    if parameters.max_correlation is not None:
        correlation.follow(training, parameters, context)
    selected = np.ones(len(values), bool)
    if parameters.selects:
        selected = active.flags(active.receive(SelectedColumns).flags, len(values))
    by_bin = evidence.receive_evidence(active, bins) if parameters.woe else []
    rows = _rows(context.name, [column.name for column in training.columns], values, selected)
    return _binned_encoder(encoder, bins, selected, by_bin, parameters), rows


def select(
    values: Sequence[float], correlations: np.ndarray | None, parameters: LinearParameters
) -> np.ndarray:
    """Return True for each column that stays.

    From the most informative column down, each stays unless it is too like one already chosen.
    """
    selected = np.array(values) >= parameters.min_iv
    if correlations is not None and parameters.max_correlation is not None:
        alike = np.abs(correlations) > parameters.max_correlation
        np.fill_diagonal(alike, False)
        for column in np.argsort(-np.round(values, 12), kind="stable"):
            if selected[column]:
                selected &= ~alike[column]
    return selected


def _plain_encoder(
    training: Table, protected: bool, parameters: LinearParameters, context: Context
) -> Encoder:
    min_rows = evidence.min_bin_rows(parameters, context)
    return Encoder(
        selected=[True] * len(training.columns),
        min_rows=min_rows,
        max_categories=parameters.max_categories,
        reference=parameters.exact,
        min_number_rows=min_rows if protected else 0,
    )


def _binned_encoder(
    plain: Encoder,
    bins: list[FineBins],
    selected: np.ndarray,
    by_bin: list[np.ndarray],
    parameters: LinearParameters,
) -> Encoder:
    """Return the encoder of the selected columns.

    `by_bin` holds each column's weights of evidence, which only a scorecard uses.
    """
    encoder = replace(plain, selected=selected.tolist())
    if not parameters.woe:
        return encoder
    weighed = [
        column_bins.weighed(column_evidence, merges(column_bins.kind, parameters))
        for column_bins, column_evidence in zip(bins, by_bin, strict=True)
    ]
    return replace(encoder, evidence=weighed)


def _rows(party: str, columns: list[str], values: list[float], selected: np.ndarray) -> list[Row]:
    return [
        {
            "party": party,
            "column": column,
            "information_value": None if math.isnan(value) else value,
            "selected": "yes" if chosen else "no",
        }
        for column, value, chosen in zip(columns, values, selected, strict=True)
    ]
