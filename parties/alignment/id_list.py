"""A party's distinct ids, and the order of its rows by id, which each party can compute alone."""

import hashlib

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from parties.core.context import Context
from parties.core.table import Table
from protocol.crypto.randomness import Stream
from protocol.transport.channel import pack_flags

_IDS_A_BLOCK = 2**13


class Sorting(msgspec.Struct, frozen=True):
    """The order of a table's rows: by id, then by their own ids, then as in the file.

    The name of this class is part of the name of its file in the cache of alignments.
    """

    rows: bytes  # int32
    new_id: bytes  # a flag for each of those: its id is not that of the row before
    new_own_id: bytes  # the same for the id and the own id together
    ids_digest: bytes


class IdList:
    """The distinct ids of a table, with their sorted order.

    `ids` are the distinct ids, and `by_id` the positions in `ids` that sort them. `digest` depends
    on the set of ids alone. It could confirm a guess at that set, so it never leaves this party.
    """

    def __init__(self, table: Table, context: Context) -> None:
        self._table = table
        self._owner = context.name
        self._store = context.alignments
        columns = [table.ids] if table.own_ids is None else [table.ids, table.own_ids]
        self._key = b"".join(map(_digest_in_order, columns))
        # Sorting takes far longer than all else in a reuse, so it is kept with the alignment.
        kept = self._store.load(self._owner, self._key, Sorting) if self._store else None
        self._sorting = kept or _sort(columns)
        self._is_kept = kept is not None
        pa.default_memory_pool().release_unused()  # or Arrow holds on to the sorted copies
        self.digest = self._sorting.ids_digest
        self._rows = np.frombuffer(self._sorting.rows, "<i4")
        self._new_id = self._flags(self._sorting.new_id)
        self.ids = table.ids
        self.by_id = self._rows
        if not self._new_id.all():
            firsts = self._rows[self._new_id]
            is_first = np.zeros(len(table), bool)
            is_first[firsts] = True
            self.ids = table.ids[is_first]
            self.by_id = (is_first.cumsum() - 1)[firsts]

    def keep(self) -> None:
        """Save the order of the rows in the cache of alignments, if this party has one."""
        if self._store is not None and not self._is_kept:
            self._store.save(self._owner, self._key, self._sorting)
            self._is_kept = True

    def of_rows(self) -> np.ndarray:
        """The position in `ids` of each row's id."""
        positions = np.empty(len(self._rows), np.intp)
        positions[self._rows] = self.by_id[self._new_id.cumsum() - 1]
        return positions

    def ordered(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the ids that `chosen` flags, in order, and the rows per such id."""
        chosen = chosen.take(self.by_id)
        if len(self.ids) == len(self._rows):
            rows = self._rows.compress(chosen).astype(np.intp)
            return rows, np.ones(len(rows), np.uint32)
        repeats = np.diff(np.flatnonzero(self._new_id), append=len(self._rows))
        is_chosen = chosen.repeat(repeats)
        rows = self._rows[is_chosen]
        starts = self._flags(self._sorting.new_own_id)[is_chosen]
        if not starts.all():
            rows = rows[self._shuffle(starts)]
        return rows.astype(np.intp), repeats[chosen]

    def _shuffle(self, starts: np.ndarray) -> np.ndarray:
        """A permutation that shuffles each run of equal rows. `starts` flags where runs begin.

        Rows that not even their own ids tell apart must not keep the order of a file, which may be
        sorted by label. A hash of the private table shuffles them alike in every run.
        """
        secret = hashlib.sha256(self._key)
        for column in self._table.columns:
            secret.update(np.ascontiguousarray(column.values).data)
        random_keys = Stream(secret.digest()).words(len(starts)) >> 28
        return (starts.cumsum(dtype=np.uint64) << 36 | random_keys).argsort(kind="stable")

    def _flags(self, packed: bytes) -> np.ndarray:
        return np.unpackbits(np.frombuffer(packed, np.uint8), count=len(self._rows)).view(bool)


def _sort(id_columns: list[np.ndarray]) -> Sorting:
    """Sort rows by their ids. Arrow compares UTF-8 bytes, which orders texts as Python does."""
    columns = list(map(_in_arrow, id_columns))
    table = pa.table({str(i): column for i, column in enumerate(columns)})
    rows = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
    ordered = [column.take(rows) for column in columns]
    differs = np.ones((len(columns), len(rows)), bool)
    for flags, column in zip(differs, ordered, strict=True):
        flags[1:] = pc.not_equal(column[1:], column[:-1])
    return Sorting(
        np.asarray(rows).astype("<i4").tobytes(),
        pack_flags(differs[0]),
        pack_flags(differs[0] | differs[-1]),
        _digest(ordered[0] if differs[0].all() else ordered[0].filter(pa.array(differs[0]))),
    )


def _in_arrow(ids: np.ndarray) -> pa.Array:
    """Convert block by block: as Python's strings, all ids would take four times the memory."""
    starts = range(0, max(len(ids), 1), _IDS_A_BLOCK)
    blocks = (np.asarray(ids[start : start + _IDS_A_BLOCK], object) for start in starts)
    return pa.concat_arrays([pa.array(block, pa.large_string()) for block in blocks])


def _digest_in_order(ids: np.ndarray) -> bytes:
    """Hash the ids in their order. Small blocks stay in the cache, and this dominates a reuse."""
    digest = hashlib.sha256()
    encoder = msgspec.msgpack.Encoder(enc_hook=str)  # for numpy's str
    for start in range(0, len(ids), _IDS_A_BLOCK):
        digest.update(encoder.encode(ids[start : start + _IDS_A_BLOCK].tolist()))
    return digest.digest()


def _digest(texts: pa.Array) -> bytes:
    _, ends, content = texts.buffers()
    ends = np.frombuffer(ends, np.int64, len(texts) + 1)
    digest = hashlib.sha256(len(texts).to_bytes(8))
    digest.update(np.diff(ends).astype("<u4").data)
    digest.update(content[: int(ends[-1])])
    return digest.digest()
