"""Private set intersection on oblivious transfer (Kolesnikov, Kumaresan, Rosulek and Trieu 2016).

The holder has a list of ids. The asker learns which of its own ids are in that list, and their
positions in a padded and shuffled copy of it.

    holder -> asker   TransferKeys   once
    asker -> holder   Choices        for each bucket: a masked code word for each bin
    holder -> asker   IdTokens       for each bucket: three tokens for each slot

The asker puts each id x into one of its three bins, and chooses with the code word C(x) in that
bin's transfer. It gets a row t, and the holder gets q = t ^ (C(x) & delta). The holder's token for
an id y in that bin is a hash of the bin and q ^ (C(y) & delta). If y is x, that is t. If not, it
differs from t by 128 or more bits of the holder's secret delta, and the token tells nothing.

A hash of the id divides both lists into buckets, so each step has one size for any list.
Every bucket is filled up with random items, which hides how many ids it got, and then shuffled.
The three tokens of an id share a slot, so the slot that the asker later names does not tell which
bin it chose: that depends on its other ids.

This holds against an asker that follows the protocol. One that sends other words than C(x) can
work delta out, and then test any guess.
"""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from protocol.compute.compiling import kernel
from protocol.crypto import cuckoo
from protocol.crypto.cuckoo import EMPTY, HASHES
from protocol.crypto.randomness import Stream
from protocol.crypto.transfer import Chooser, Sender
from protocol.errors import Transient
from protocol.messages.alignment import IdTokens
from protocol.transport.channel import Channel

TOKEN_WORDS = 3  # of 32 bits: two lists of 10^8 ids give a false match with chance below 2^-51
# Three things can overflow, each with chance at most 2^-FAILURE_BITS: the asker's buckets, the
# holder's buckets, and the cuckoo tables.
FAILURE_BITS = 43
_BUCKET_IDS = 2**16
_MIN_ASKED_SLOTS = 2**12  # the cuckoo parameters are not for small tables
_MAX_IDS_FOR_448_BITS = 10**7
_BUCKETS_AHEAD = 2  # enough to keep both sides busy, and too few to fill the channel's queues
_IDS_PER_BLOCK = 2**14
_ITEM = np.dtype("V16")


@dataclass(frozen=True)
class Layout:
    """The sizes of one intersection, which both parties derive from the lengths of their lists."""

    buckets: int
    asked_slots: int  # the asker's ids in each bucket, with padding
    held_slots: int  # the holder's ids in each bucket, with padding
    bins: int  # in each bucket's cuckoo table
    code_bits: int  # the length of a code word

    @classmethod
    def of(cls, asked: int, held: int) -> "Layout":
        """Return the layout for `asked` ids at the asker and `held` ids at the holder."""
        buckets = (max(asked, held) + _BUCKET_IDS - 1) // _BUCKET_IDS
        slots = max(bucket_capacity(asked, buckets), _MIN_ASKED_SLOTS)
        bins = cuckoo.bins_needed(slots, FAILURE_BITS + math.log2(buckets))
        # Some token rests on fewer than 128 bits of delta with a chance below 2^-41.
        code_bits = 448 if held <= _MAX_IDS_FOR_448_BITS else 512
        return cls(buckets, slots, bucket_capacity(held, buckets), bins, code_bits)

    @property
    def positions(self) -> int:
        """The length of the holder's list, with its padding."""
        return self.buckets * self.held_slots


def ask(
    ids: np.ndarray, salt: bytes, layout: Layout, channel: Channel, found: np.ndarray
) -> Iterator[None]:
    """Run the asker's side, which writes each shared id's position at the holder into `found`.

    `found` has one entry for each of `ids`. Those of ids that the holder lacks are left as they
    are. This generator yields after each bucket, so that several holders can be kept busy.
    """
    buckets = _buckets(ids, salt, layout.buckets, layout.asked_slots)
    chooser = Chooser(channel, layout.code_bits)
    waiting = []
    for step in range(layout.buckets + _BUCKETS_AHEAD):
        if step < layout.buckets:
            rows, items = next(buckets)
            tokens = _choose(items, salt, layout, chooser, step)
            waiting.append((rows, tokens))
        bucket = step - _BUCKETS_AHEAD
        if bucket >= 0:
            rows, tokens = waiting.pop(0)
            shape = (layout.held_slots * HASHES, TOKEN_WORDS)
            holder_tokens = channel.array(channel.receive(IdTokens).tokens, "<u4", shape)
            matches = match(tokens, holder_tokens)
            held = (matches != EMPTY) & (rows != EMPTY)
            slots = matches[held] // HASHES
            channel.require(np.bincount(slots).max(initial=0) <= 1, "one place for two ids")
            found[rows[held]] = bucket * layout.held_slots + slots
        yield


def answer(ids: np.ndarray, salt: bytes, layout: Layout, channel: Channel) -> np.ndarray:
    """Run the holder's side. Returns the row of `ids` at each position, or EMPTY for padding."""
    sender = Sender(channel, layout.code_bits)
    positions = []
    buckets = _buckets(ids, salt, layout.buckets, layout.held_slots)
    for bucket, (rows, items) in enumerate(buckets):
        bins, codes = _bins_and_codes(items, salt, layout)
        keys = sender.rows(layout.bins)[bins]
        keys ^= (codes & sender.delta)[:, None]
        tokens = _tokens(bucket * layout.bins + bins.ravel(), keys.reshape(bins.size, -1))
        channel.send(IdTokens(tokens.tobytes()))
        positions.append(rows)
    return np.concatenate(positions)


def _choose(
    items: np.ndarray, salt: bytes, layout: Layout, chooser: Chooser, bucket: int
) -> np.ndarray:
    """Make a bucket's transfers, and return the token of each item."""
    choices, codes = _bins_and_codes(items, salt, layout)
    table = cuckoo.place(choices, layout.bins)
    used = np.flatnonzero(table != EMPTY)
    _require_fit(len(used) == len(items))
    bins = np.empty(len(items), np.intp)
    bins[table[used]] = used
    words = np.zeros((layout.bins, codes.shape[1]), np.uint64)
    words[bins] = codes
    return _tokens(bucket * layout.bins + bins, chooser.rows(words)[bins])


def bucket_capacity(ids: int, buckets: int) -> int:
    """Return a size that any bucket exceeds with chance 2^-FAILURE_BITS (Bernstein's bound)."""
    mean = ids / buckets
    tail = math.log(buckets * 2**FAILURE_BITS)
    return min(ids, math.ceil(mean + math.sqrt(2 * mean * tail) + 2 * tail / 3))


def _buckets(
    ids: np.ndarray, salt: bytes, count: int, slots: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Hash the ids into `count` buckets, and pad and shuffle each.

    Yields, for each bucket, the row of `ids` in each slot (or EMPTY), and each slot's 128-bit item.
    """
    items = np.empty(len(ids), _ITEM)
    blake = hashlib.blake2s
    for start in range(0, len(ids), _IDS_PER_BLOCK):
        block = ids[start : start + _IDS_PER_BLOCK].tolist()
        digests = b"".join([blake(salt + text.encode()).digest() for text in block])
        items[start : start + _IDS_PER_BLOCK] = np.frombuffer(digests, _ITEM)[::2]
    bucket_of = (items.view("<u8")[::2] % np.uint64(count)).astype(np.uint16)
    sizes = np.bincount(bucket_of, minlength=count)
    random = Stream()
    _require_fit(sizes.max() <= slots)
    for members in np.split(bucket_of.argsort(kind="stable"), sizes.cumsum()[:-1]):
        taken = random.words(slots).argsort()[: len(members)]
        rows = np.full(slots, EMPTY, np.int32)
        filled = random.words(2 * slots).view(_ITEM).copy()
        rows[taken] = members
        filled[taken] = items[members]
        yield rows, filled


def _bins_and_codes(
    items: np.ndarray, salt: bytes, layout: Layout
) -> tuple[np.ndarray, np.ndarray]:
    """Derive each item's three bins and its code word, with AES under public keys."""
    words = HASHES + layout.code_bits // 64
    blocks = []
    for number in range((words + 1) // 2):
        key = hashlib.sha256(b"vfl code" + salt + bytes([number])).digest()[:16]
        aes = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
        blocks.append(np.frombuffer(aes.update(items.tobytes()), _ITEM))
    random = np.stack(blocks, axis=1).view("<u8")
    return cuckoo.candidates(random[:, :HASHES], layout.bins), random[:, HASHES:words]


def _tokens(bins: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Hash each bin's number and key with BLAKE2s, into uint32 (keys, TOKEN_WORDS)."""
    inputs = np.empty((len(keys), 1 + keys.shape[1]), "<u8")
    inputs[:, 0] = bins
    inputs[:, 1:] = keys
    rows = inputs.view(f"V{inputs.strides[0]}").ravel()
    blake = hashlib.blake2s
    digests = [
        b"".join([blake(row).digest() for row in rows[start : start + _IDS_PER_BLOCK].tolist()])
        for start in range(0, len(rows), _IDS_PER_BLOCK)
    ]
    words = np.frombuffer(b"".join(digests), "<u4").reshape(len(keys), -1)
    return words[:, :TOKEN_WORDS].copy()


@kernel
def match(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return, for each of our tokens, the last row of `theirs` that equals it, or EMPTY.

    The hash table holds our tokens, which are uniform, so no list of the peer's can make it slow.
    """
    size = 4
    while size < 4 * len(ours):
        size *= 2
    table = np.full(size, EMPTY, np.int32)
    mask = size - 1
    for our_row in range(len(ours)):
        cell = ours[our_row, 0] & mask
        while table[cell] != EMPTY:
            cell = (cell + 1) & mask
        table[cell] = our_row
    matches = np.full(len(ours), EMPTY, np.int32)
    for their_row in range(len(theirs)):
        cell = theirs[their_row, 0] & mask
        while table[cell] != EMPTY:
            equal = True
            for word in range(TOKEN_WORDS):
                equal &= ours[table[cell], word] == theirs[their_row, word]
            if equal:
                matches[table[cell]] = their_row
            cell = (cell + 1) & mask
    return matches


def _require_fit(fits: bool) -> None:
    if not fits:
        raise Transient("the ids did not fit their hash tables, by a rare chance: run this again")
