"""Oblivious transfer, and the masks along a path that are made of it."""

import numpy as np
import pytest

from parties.core.threads import run_in_threads
from protocol.crypto import bits, psi, transfer
from protocol.crypto.paths import Guide, Walker, level_of
from protocol.crypto.transfer import Chooser, Sender
from protocol.errors import ProtocolError
from protocol.messages.transfer import Choices, Offered, TransferKeys
from tests.helpers.wire import Recorder, rewriting


def between(choose, send, tap=None):
    parts = {
        "bank": ("active", lambda context: choose(Chooser(context.peer("passive")))),
        "telco": ("passive", lambda context: send(Sender(context.peer("active")))),
    }
    results = run_in_threads(parts, tap=tap)
    return results["bank"], results["telco"]


def transferred(*batches, tap=None):
    """The chooser's pads, and the sender's for 0 and 1: two blocks of each, as rows of words."""

    def words(pads):
        return np.hstack([pads.block(0), pads.block(1)])

    chosen, both = between(
        lambda c: [words(pads) for batch in batches for _, pads in c.send(batch)],
        lambda s: [[words(z), words(o)] for batch in batches for _, z, o in s.receive(len(batch))],
        tap,
    )
    return np.vstack(chosen), *np.concatenate(both, axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_the_transpose_equals_its_twin(seed):
    def whole(matrix):
        return [int.from_bytes(row.tobytes(), "little") for row in matrix]

    words = [35, 3, 1][seed]  # the first takes more than one tile
    shape = 64 * (seed + 1), words
    columns = np.random.default_rng(seed).integers(2**64, size=shape, dtype=np.uint64)
    assert whole(bits.transpose(columns)) == bits.plain_transpose(whole(columns), words * 64)


def test_the_chooser_gets_the_chosen_pads_and_no_pad_comes_twice(monkeypatch):
    monkeypatch.setattr(transfer, "_TRANSFERS_A_MESSAGE", 5000)
    batches = [np.random.default_rng(size).random(size) < 0.5 for size in (1, 9000, 63, 1)]
    words = []
    for _ in ("connection", "another"):
        chosen, zero, one = transferred(*batches)
        assert (chosen == np.where(np.concatenate(batches)[:, None], one, zero)).all()
        words += [zero, one, zero ^ one]
    assert len(np.unique(words)) == np.size(words)


def test_choices_do_not_show_on_the_wire():
    tap = Recorder()
    transferred(np.ones(9000, bool), np.ones(9000, bool), tap=tap)
    sent = np.frombuffer(b"".join(m.corrections for m in tap.messages(Choices)), np.uint64)
    assert len(np.unique(sent)) == 2 * 128 * bits.words_for(9000)
    ones = np.unpackbits(sent.view(np.uint8)).reshape(2, 128, -1).mean(axis=(0, 2))
    assert np.abs(ones - 0.5).max() < 0.025


def test_no_word_of_a_column_is_taken_twice():
    columns = bits.BitColumns([bytes([seed]) * 32 for seed in range(64)])
    taken = np.hstack([columns.take(words) for words in (1, 1, 126, 1, 128, 300, 2)])
    assert len(np.unique(taken)) == 64 * 559


def test_keys_without_a_secret_lie_in_the_same_subgroup_as_real_ones():
    tap = Recorder()
    transferred(np.ones(1, bool), tap=tap)
    (offer,) = tap.messages(TransferKeys)
    scalar, inverse = psi.new_blinding()
    # This refuses a point on the twist, and strips any part of small order.
    assert psi.answer(psi.answer(offer.points, scalar), inverse) == offer.points
    assert len({offer.points[i : i + 32] for i in range(0, 256 * 32, 32)}) == 256


def test_only_the_picked_answer_of_a_pair_can_be_read():
    pairs = [(bytes([i]) * 40, bytes([i + 100]) * 40) for i in range(6)]
    tap = Recorder()
    choices = np.array([0, 1, 1, 0, 1, 0], bool)
    picked, _ = between(lambda c: c.pick(choices)(40), lambda s: s.offer(pairs), tap)
    assert picked == [pair[int(choice)] for pair, choice in zip(pairs, choices, strict=True)]
    sent = np.frombuffer(tap.messages(Offered)[0].pairs, np.uint8).reshape(6, 2, 40)
    assert all(len(set(one ^ other)) > 25 for one, other in sent)


@pytest.mark.parametrize("depth", [2, 5, 9])
def test_a_mask_is_known_on_the_path_and_nowhere_else(depth):
    rows = 1500
    trees = 2
    turns = np.random.default_rng(depth).random((depth - 1, trees, rows)) < 0.5
    positions = np.stack([np.arange(2**depth), np.arange(2**depth)[::-1]])
    tree, slot = np.nonzero(positions)

    def walk(chooser):
        walker = Walker(positions, rows)
        for right in turns:
            walker.turn(right, chooser)
        bits = walker.bits(tree, slot)
        # Its twin: reading a message of zeros at every node, or at none.
        zeros = np.zeros((len(slot), -(-rows // 8)), np.uint8)
        places = np.indices(bits.shape, np.int32)[0]
        assert (walker.read(zeros, tree, slot, places) == bits).all()
        assert not walker.read(~zeros, tree, slot, np.full_like(places, -1)).any()
        return bits

    def guide(sender):
        masks = Guide(positions, rows)
        masks.reach(depth - 1, sender)
        return masks.bits(tree, slot)

    known, masks = between(walk, guide)
    paths = [np.ones((trees, rows), int)]
    for right in turns:
        paths.append(2 * paths[-1] + right)
    at = positions[tree, slot]
    on_path = np.array(paths)[level_of(at), tree] == at[:, None]
    wrong = known ^ masks
    assert not wrong[on_path].any()
    # What is left of the other masks is random, also in twos: siblings' or cousins' do not cancel.
    some = np.random.default_rng(0).permutation(np.flatnonzero(at > 1))[:40]
    for i in some:
        assert wrong[i, ~on_path[i]].mean() == pytest.approx(0.5, abs=0.11)
    for i, j in zip(some, np.roll(some, 1), strict=True):
        off = ~on_path[i] | ~on_path[j]
        assert (wrong[i] ^ wrong[j])[off].mean() == pytest.approx(0.5, abs=0.11)
    if depth > 2:
        cousins = [np.flatnonzero((tree == 0) & (at == place))[0] for place in (4, 5, 6, 7)]
        assert np.bitwise_xor.reduce(wrong[cousins]).mean() == pytest.approx(0.5, abs=0.11)


@pytest.mark.parametrize(
    ("kind", "change", "fault"),
    [
        (TransferKeys, lambda m: {"points": m.points[32:]}, "number of keys"),
        (TransferKeys, lambda m: {"points": bytes(32) + m.points[32:]}, "valid point"),
        (Choices, lambda m: {"key": b""}, "valid point"),
        (Choices, lambda m: {"key": (2).to_bytes(32, "little")}, "valid point"),
        (Choices, lambda m: {"corrections": m.corrections * 2}, "wrong size"),
    ],
)
def test_malformed_messages_are_named(kind, change, fault):
    with pytest.raises(ProtocolError, match=fault):
        transferred(np.ones(3, bool), tap=rewriting(kind, change))
