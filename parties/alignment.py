"""Agree on the rows to train on: the ids that every data party holds, ordered by id.

The active party looks all its ids up (see `lookup`), and so learns which of them each partner
holds. A passive party learns how many ids the active party has, and the ids that all share.
"""

import numpy as np

from parties.context import Context
from parties.lookup import ABSENT, OwnList, PartnerLists, id_hint
from parties.table import Table
from protocol.channel import pack_flags
from protocol.errors import LimitError
from protocol.messages.alignment import OverlapAccepted, SharedIds

_SMALL_OVERLAP = 0.05  # of the shortest list


def align_active(table: Table, context: Context) -> np.ndarray:
    """The positions in `table` of the shared ids."""
    with context.progress.phase("alignment"):
        partners = PartnerLists(context)
        positions = partners.look_up(table.ids)
        rows = np.flatnonzero((positions != ABSENT).all(axis=0))
        if not len(rows):
            partners.stop_without_overlap(table.ids, positions)
        shortest = min([len(table), *partners.sizes.values()])
        _accept(len(rows), shortest, partners.counts(positions), table, context)
        for channel, found in zip(partners.channels, positions, strict=True):
            shared = np.zeros(partners.sizes[channel.peer], bool)
            shared[found[rows]] = True
            channel.send(SharedIds(pack_flags(shared)))
        for channel in partners.channels:
            channel.receive(OverlapAccepted)
        return _ordered_by_id(rows, table)


def align_passive(table: Table, context: Context) -> np.ndarray:
    """The positions in `table` of the shared ids."""
    with context.progress.phase("alignment"):
        own = OwnList(table.ids, context)
        channel = own.channel
        rows = own.rows[channel.flags(own.answer_until(SharedIds).flags, len(table))]
        channel.require(0 < len(rows) <= own.looked_up, "an impossible number of shared ids")
        _accept(len(rows), min(len(table), own.looked_up), own.counts(), table, context)
        channel.send(OverlapAccepted())
        return _ordered_by_id(rows, table)


def _accept(shared: int, shortest: int, counts: str, table: Table, context: Context) -> None:
    least = context.limits.min_overlap
    if shared < least:
        raise LimitError(
            f"the parties share {shared:,} ids, and this party's min_overlap is {least:,}",
            "min_overlap",
        )
    context.progress.note(f"{shared:,} shared ids: {counts}")
    if shared < _SMALL_OVERLAP * shortest:
        context.progress.warn(
            f"the overlap is very small: {shared:,} of {shortest:,} ids. {id_hint(table.ids)}"
        )


def _ordered_by_id(rows: np.ndarray, table: Table) -> np.ndarray:
    """The one order that all parties can find alone, and that is the same in every run."""
    return rows[table.ids[rows].argsort()]
