"""Private set intersection on oblivious transfer: its results, its bounds and bad messages."""

import hashlib
import math

import numpy as np
import pytest
from scipy.stats import binom

from parties.core.threads import run_in_threads
from protocol.crypto import kkrt
from protocol.crypto.cuckoo import EMPTY
from protocol.crypto.kkrt import Layout
from protocol.crypto.transfer import Sender
from protocol.errors import ProtocolError, Transient
from protocol.messages.alignment import IdTokens
from protocol.messages.transfer import Choices, TransferKeys
from tests.helpers.wire import Recorder, rewriting

SALT = bytes(32)  # the same in every run, so that only the parties' secrets differ


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    monkeypatch.setattr(kkrt, "_BUCKET_IDS", 128)
    monkeypatch.setattr(kkrt, "_MIN_ASKED_SLOTS", 500)
    monkeypatch.setattr(kkrt, "_IDS_PER_BLOCK", 100)


def intersect(asked, held, tap=None):
    """Where the asker finds each id, and the holder's row at each position."""
    asked, held = (np.array([str(i) for i in ids], object) for ids in (asked, held))
    layout = Layout.of(len(asked), len(held))
    found = np.full(len(asked), EMPTY)
    parts = {
        "bank": ("active", lambda c: list(kkrt.ask(asked, SALT, layout, c.peer("passive"), found))),
        "telco": ("passive", lambda c: kkrt.answer(held, SALT, layout, c.peer("active"))),
    }
    return found, run_in_threads(parts, tap=tap)["telco"]


def pieces(messages, size):
    return [data[at : at + size] for data in messages for at in range(0, len(data), size)]


@pytest.mark.slow
@pytest.mark.parametrize(("asked", "held"), [(1, 1), (100, 90), (900, 700), (30, 900), (900, 30)])
def test_each_id_is_found_where_the_holder_has_it(asked, held):
    rng = np.random.default_rng(asked)
    mine, theirs = (rng.permutation(max(asked, held) * 3 // 2)[:n] for n in (asked, held))
    found, rows = intersect(mine, theirs)
    np.testing.assert_array_equal(found != EMPTY, np.isin(mine, theirs))
    np.testing.assert_array_equal(theirs[rows[found[found != EMPTY]]], mine[found != EMPTY])
    assert sorted(rows[rows != EMPTY]) == list(range(held))


def test_the_wider_code_of_the_longest_lists(monkeypatch):
    monkeypatch.setattr(kkrt, "_MAX_IDS_FOR_448_BITS", 10)
    found, rows = intersect(range(40), range(20, 60))
    assert rows[found[20:]].tolist() == list(range(20))
    assert (found[:20] == EMPTY).all()


def test_tokens_equal_their_definition_in_python_integers(monkeypatch):
    def whole(words):
        return int.from_bytes(words.tobytes(), "little")

    seen = []
    real_rows = Sender.rows
    tap = Recorder()

    def spy(sender, count):
        seen.append((whole(sender.delta), real_rows(sender, count)))
        return seen[-1][1].copy()

    monkeypatch.setattr(Sender, "rows", spy)
    _, rows = intersect(range(200), range(100, 300), tap)
    layout = Layout.of(200, 200)
    tokens = pieces([m.tokens for m in tap.messages(IdTokens)], 36)
    for position in np.flatnonzero(rows != EMPTY):
        item = hashlib.blake2s(SALT + str(100 + rows[position]).encode()).digest()[:16]
        (bins,), (code,) = kkrt._bins_and_codes(np.frombuffer(item, "V16"), SALT, layout)
        bucket = position // layout.held_slots
        delta, keys = seen[bucket]
        assert min(delta.bit_count(), (whole(code) & delta).bit_count() * 2) > 128
        assert tokens[position] == b"".join(
            hashlib.blake2s(
                int(bucket * layout.bins + bin).to_bytes(8, "little")
                + (whole(keys[bin]) ^ whole(code) & delta).to_bytes(56, "little")
            ).digest()[:12]
            for bin in bins
        )


def test_code_words_lie_far_apart():
    items = np.arange(600, dtype="<u8").view("V16")
    bits = np.unpackbits(
        kkrt._bins_and_codes(items, SALT, Layout.of(9, 9))[1].copy().view(np.uint8), axis=1
    )
    for axis, least in ((bits, 128), (bits.T, 90)):  # nor does one bit of the code repeat another
        distances = (axis[:, None] != axis[None]).sum(axis=2)
        assert distances[~np.eye(len(axis), dtype=bool)].min() >= least


def test_no_secret_serves_twice(monkeypatch):
    tap = Recorder()
    deltas = set()
    real_rows = Sender.rows
    monkeypatch.setattr(
        Sender, "rows", lambda s, n: deltas.add(s.delta.tobytes()) or real_rows(s, n)
    )
    for _ in range(2):
        intersect(range(300), range(150, 450), tap)
    assert len(deltas) == 2
    # Empty bins all choose with zeros, so their corrections would show a mask that came again.
    for sent in (
        pieces([m.corrections for m in tap.messages(Choices)], 8),
        pieces([m.tokens for m in tap.messages(IdTokens)], 12),
        pieces([m.points for m in tap.messages(TransferKeys)], 32),
        [m.key for m in tap.messages(Choices) if m.key],
    ):
        assert len(set(sent)) == len(sent) > 1


def test_positions_show_neither_the_files_order_nor_the_padding():
    one, other = (intersect(range(500), range(500))[1].reshape(4, -1) for _ in range(2))
    assert np.mean(one[one != EMPTY] == other[one != EMPTY]) < 0.05
    for bucket in one:
        slots = np.flatnonzero(bucket != EMPTY)
        assert abs(np.corrcoef(slots, bucket[slots])[0, 1]) < 0.5
        assert 0.3 < np.mean(slots < len(bucket) / 2) < 0.7


def test_the_sizes_of_messages_follow_from_the_lengths_of_the_lists():
    def sizes(asked, held):
        intersect(asked, held, tap := Recorder())
        return sorted((frame.kind, len(frame.body)) for *_, frame in tap.frames)

    assert sizes(range(400), range(300)) == sizes(range(1000, 1400), range(5000, 5300))


@pytest.mark.parametrize("asked", [10**4, 65_537, 10**6, 10**7, 10**8])
@pytest.mark.parametrize("held", [10**4, 65_537, 10**6, 10**7, 10**8])
def test_all_chances_of_failure_sum_to_less_than_two_to_the_minus_40(asked, held, monkeypatch):
    monkeypatch.undo()
    layout = Layout.of(asked, held)
    buckets = layout.buckets
    slots = layout.asked_slots
    overflow = sum(
        buckets * binom.sf(room, ids, 1 / buckets)
        for room, ids in ((slots, asked), (layout.held_slots, held))
    )
    unplaced = buckets * 2 ** -(240 * layout.bins / slots - 256 - math.log2(slots))
    close_words = sum(math.comb(layout.code_bits, bits) for bits in range(128))
    weak_token = 3 * layout.positions * close_words / 2**layout.code_bits
    false_match = asked * 3 * layout.held_slots / 2 ** (32 * kkrt.TOKEN_WORDS)
    assert overflow + unplaced + weak_token + false_match < 2**-40
    assert max(slots, layout.held_slots) < 70_000


@pytest.mark.parametrize("name", ["bucket_capacity", "bins_needed"])
@pytest.mark.slow
def test_ids_that_do_not_fit_stop_the_run_and_are_never_dropped(name, monkeypatch):
    monkeypatch.setattr(kkrt if name == "bucket_capacity" else kkrt.cuckoo, name, lambda *_: 50)
    with pytest.raises(Transient, match="run this again"):
        intersect(range(300), range(300))


@pytest.mark.parametrize("seed", range(3))
def test_matching_equals_its_plain_twin(seed):
    rng = np.random.default_rng(seed)
    ours, theirs = rng.integers(6, size=(2, 150, 3), dtype=np.uint32)  # many differ in one word
    rows = {tuple(token): row for row, token in enumerate(theirs)}
    theirs.flags.writeable = False  # as on arrival
    assert kkrt.match(ours, theirs).tolist() == [rows.get(tuple(token), EMPTY) for token in ours]


SPOILED = {
    "too few keys": (TransferKeys, lambda m: {"points": m.points[: 256 * 32]}),
    "narrow choices": (
        Choices,
        lambda m: {"corrections": m.corrections[: len(m.corrections) // 7]},
    ),
    "no key": (Choices, lambda m: {"key": b""}),
    "a slot too few": (IdTokens, lambda m: {"tokens": m.tokens[36:]}),
}


@pytest.mark.parametrize("case", SPOILED)
def test_a_spoiled_message_is_blamed_on_its_sender(case):
    kind, change = SPOILED[case]
    with pytest.raises(ProtocolError) as caught:
        intersect(range(20), range(10, 40), rewriting(kind, change))
    assert caught.value.party == ("bank" if kind is Choices else "telco")


def test_two_ids_in_one_slot_are_blamed_on_the_holder():
    def transposed(message):
        tokens = np.frombuffer(message.tokens, "V12").reshape(-1, 3)
        return {"tokens": tokens.T.tobytes()}

    with pytest.raises(ProtocolError, match="telco sent one place for two ids"):
        intersect(range(120), range(120), rewriting(IdTokens, transposed))
