"""Agree on the rows to train on: those whose id every data party holds, ordered by id.

The active party looks all its ids up (see `lookup`), and so learns which of them each partner
holds. A passive party learns how many ids the active party has, and the ids that all share.

Several rows of the active party may have one id. A passive party is then told how many, and repeats
its own row as often, so that an algorithm always sees tables that agree row by row.
"""

from dataclasses import replace

import msgspec
import numpy as np

from parties.alignment.id_hints import id_hint
from parties.alignment.id_list import IdList
from parties.alignment.lookup import ABSENT, ActiveLookup, PassiveLookup
from parties.core.context import Context
from parties.core.table import MAX_CELLS, MAX_ROWS, Table
from protocol.errors import InputError, LimitError
from protocol.messages.alignment import OverlapAccepted, SharedIds
from protocol.transport.channel import pack_flags

_SMALL_OVERLAP = 0.05  # of the shortest list


def align_active(table: Table, context: Context) -> np.ndarray:
    """Run the active side. Return the positions in `table` of the rows with a shared id."""
    if context.aligned is not None:
        return context.aligned
    with context.progress.phase("alignment"):
        id_list = IdList(table, context)
        ids = id_list.ids
        partners = ActiveLookup(context, id_list)
        positions = partners.find()
        is_shared = (positions != ABSENT).all(axis=0)
        if not is_shared.any():
            partners.stop_without_overlap(ids, positions)
        partners.refuse_half_match(positions, table.id_columns_as_typed)
        shortest = min([len(ids), *partners.sizes.values()])
        check_overlap(
            int(np.count_nonzero(is_shared)), shortest, partners.counts(positions), ids, context
        )
        rows, repeats = id_list.ordered(is_shared)
        encoded_repeats = repeats.astype("<u4").tobytes() if len(rows) > len(repeats) else b""
        for channel, at_partner, length in zip(
            partners.channels, positions, partners.lengths, strict=True
        ):
            shared = np.zeros(length, bool)
            shared.put(at_partner.compress(is_shared), True)
            channel.send(SharedIds(pack_flags(shared), encoded_repeats))
        for channel in partners.channels:
            channel.receive(OverlapAccepted)
        return rows


def align_passive(table: Table, context: Context) -> np.ndarray:
    """Run a passive side. Return the row of `table` that meets each row of `align_active`."""
    if context.aligned is not None:
        return context.aligned
    with context.progress.phase("alignment"):
        id_list = IdList(table, context)
        lookup = PassiveLookup(id_list, context)
        channel = lookup.channel
        shared = lookup.answer_until(SharedIds)
        is_shared = np.zeros(len(table), bool)
        is_shared.put(lookup.rows_flagged(shared.flags), True)
        rows, _ = id_list.ordered(is_shared)
        channel.require(0 < len(rows) <= lookup.looked_up, "an impossible number of shared ids")
        lookup.refuse_half_match(rows, table.id_columns_as_typed)
        check_overlap(
            len(rows), min(len(table), lookup.looked_up), lookup.counts(), table.ids, context
        )
        if shared.repeats:
            repeats = channel.array(shared.repeats, "<u4", rows.shape, within=(1, MAX_ROWS))
            total = int(repeats.sum())
            channel.require(total <= MAX_ROWS, "too many rows")
            if total * len(table.columns) > MAX_CELLS:
                raise InputError(
                    f"repeated for {channel.peer}'s {total:,} rows, this party's table "
                    f"has more than {MAX_CELLS:,} cells, which is the limit"
                )
            context.progress.note(f"they meet {total:,} rows of {channel.peer}")
            rows = rows.repeat(repeats)
        context.budget.charge_run()
        channel.send(OverlapAccepted())
        return rows


def limits_in_ids(context: Context, aligned: Table) -> Context:
    """Raise the owner's smallest node and bin, so that each holds that many different ids.

    Otherwise one customer's twelve months would pass for twelve customers.
    """
    limits = context.limits
    if limits.min_node_rows == limits.min_bin_rows == 1:
        return context
    # Aligned rows are in the order of their ids.
    ends = np.flatnonzero(aligned.ids[1:] != aligned.ids[:-1]) + 1
    rows_per_id = np.sort(np.diff(ends, prepend=0, append=len(aligned)))[::-1]

    def rows_for(ids: int) -> int:
        """The fewest rows that always include this many different ids."""
        return ids + int((rows_per_id[: ids - 1] - 1).sum())

    limits = msgspec.structs.replace(
        limits,
        min_node_rows=rows_for(limits.min_node_rows),
        min_bin_rows=rows_for(limits.min_bin_rows),
    )
    return replace(context, limits=limits)


def check_overlap(
    shared: int, shortest: int, counts: str, ids: np.ndarray, context: Context
) -> None:
    """Enforce `min_overlap`, report the overlap, and warn if it is suspiciously small."""
    min_overlap = context.limits.min_overlap
    if shared < min_overlap:
        raise LimitError(
            f"the parties share {shared:,} ids, and this party's min_overlap is {min_overlap:,}",
            "min_overlap",
        )
    context.progress.note(f"{shared:,} shared ids: {counts}")
    if shared < _SMALL_OVERLAP * shortest:
        context.progress.warn(
            f"the overlap is very small: {shared:,} of {shortest:,} ids. " + id_hint(ids)
        )
