"""Garbled trees give the directions on a row's path, and no other."""

from types import SimpleNamespace

import numpy as np
import pytest

from parties.core.threads import run_in_threads
from protocol.crypto import garbled_trees
from protocol.crypto.garbled_trees import Layout
from protocol.crypto.transfer import Chooser, Sender
from protocol.errors import ProtocolError
from protocol.messages.scoring import GarbledTrees
from tests.helpers.wire import Recorder, rewriting

WALKERS, PLAIN, MIRRORED = range(3)


def exchange(kinds, left, uses_mirrored, tap=None):
    """Return the words that the walker reads, and the pads that it holds as (transfers, rows).

    `kinds` and `uses_mirrored` are (trees, positions), and `left` is (rules, trees, positions,
    rows). The walker's own splits have only the first rule.
    """
    layout = Layout.of(np.arange(kinds.shape[1]) * (kinds != WALKERS), kinds == MIRRORED)
    plain, mirrored, forks = (
        (nodes.trees, nodes.positions) for nodes in (layout.plain, layout.mirrored, layout.forks)
    )
    held = []

    def walk(context):
        channel = context.peer("passive")
        chooser = Chooser(channel)

        def send(choices):
            for piece, pads in chooser.send(choices):
                held.extend(pads.block(0)[:, 0])
                yield piece, pads

        watched = SimpleNamespace(send=send)
        right = ~left[0][forks]
        return garbled_trees.ask(layout, right, uses_mirrored[mirrored], watched, channel)()

    def garble(context):
        channel = context.peer("active")
        by_rule = np.array([rule[mirrored] for rule in left])
        garbled_trees.answer(layout, left[0][plain], by_rule, Sender(channel), channel)

    results = run_in_threads({"bank": ("active", walk), "telco": ("passive", garble)}, tap=tap)
    return results["bank"], np.array(held, np.uint64).reshape(-1, left.shape[-1])


@pytest.mark.parametrize("possible", [[PLAIN], [WALKERS, PLAIN], [WALKERS, PLAIN, MIRRORED]])
def test_the_words_hold_every_direction_on_the_path(possible):
    trees = 4
    rows = 30
    random = np.random.default_rng(len(possible))
    kinds = random.choice(possible, (trees, 64))
    left = random.random((2, trees, 64, rows)) < 0.5
    uses_mirrored = (random.random(kinds.shape) < 0.5) & (kinds == MIRRORED)
    words, _ = exchange(kinds, left, uses_mirrored)
    for tree, row in np.ndindex(trees, rows):
        position = 1
        while position < 64:
            goes_left = left[int(uses_mirrored[tree, position]), tree, position, row]
            if kinds[tree, position] != WALKERS:
                assert int(words[tree, row]) >> position & 1 == goes_left
            position = 2 * position + (not goes_left)


def rank(vectors):
    """The rank of some vectors of bits, modulo 2."""
    basis = {}
    for vector in vectors:
        number = int.from_bytes(np.packbits(vector).tobytes())
        while number.bit_length() in basis:
            number ^= basis[number.bit_length()]
        if number:
            basis[number.bit_length()] = number
    return len(basis)


@pytest.mark.parametrize("root", [WALKERS, PLAIN, MIRRORED])
@pytest.mark.parametrize("side", [0, 1])
def test_no_xor_of_what_the_walker_has_gives_a_direction_off_its_path(root, side):
    rows = 1500
    kinds = np.array([[WALKERS, root, WALKERS, PLAIN, PLAIN, MIRRORED, MIRRORED, PLAIN]] * 2)
    uses_mirrored = (kinds == MIRRORED) & np.array([[False], [True]])
    left = np.random.default_rng(0).random((2, *kinds.shape, rows)) < 0.5
    is_secret = np.array([kinds != WALKERS, kinds == MIRRORED])
    # All rows take one path, and differ at random in every other direction.
    for tree in range(2):
        for position in (1, 2 + side, 4 + 3 * side):
            on_path = int(uses_mirrored[tree, position]), tree, position
            left[on_path] = not side
            is_secret[on_path] = False
    tap = Recorder()
    _, pads = exchange(kinds, left, uses_mirrored, tap)
    (message,) = tap.messages(GarbledTrees)
    sent = np.frombuffer(message.words + message.offers, np.uint64).reshape(-1, rows)
    # Only the low byte of a word stands for nodes of these trees.
    low_bytes = np.vstack([sent, pads]).astype(np.uint8)
    view = [np.ones(rows, np.uint8), *np.unpackbits(low_bytes, axis=0)]
    secrets = left[is_secret]
    assert rank([*view, *secrets]) == rank(view) + len(secrets)


@pytest.mark.parametrize("seed", [0, 1])
def test_nor_does_it_at_any_level_of_the_deepest_tree(seed):
    rows = 4000
    random = np.random.default_rng(seed)
    kinds = random.choice([WALKERS, PLAIN, MIRRORED], (1, 64), p=[0.35, 0.5, 0.15])
    kinds[0, 0] = WALKERS  # no node has this position
    uses_mirrored = (kinds == MIRRORED) & (random.random(kinds.shape) < 0.5)
    left = random.random((2, *kinds.shape, rows)) < 0.5
    is_secret = np.array([kinds != WALKERS, kinds == MIRRORED])
    position = 1
    while position < 64:
        side = random.integers(2)
        on_path = int(uses_mirrored[0, position]), 0, position
        left[on_path] = not side
        is_secret[on_path] = False
        position = 2 * position + side
    tap = Recorder()
    _, pads = exchange(kinds, left, uses_mirrored, tap)
    (message,) = tap.messages(GarbledTrees)
    sent = np.frombuffer(message.words + message.offers, np.uint64).reshape(-1, rows)
    bits = np.vstack([sent, pads])[:, None] >> np.arange(64, dtype=np.uint64)[:, None] & 1
    view = [np.ones(rows, np.uint8), *bits.astype(np.uint8).reshape(-1, rows)]
    secrets = left[is_secret]
    assert rank([*view, *secrets]) == rank(view) + len(secrets)


def test_each_answer_has_fresh_noise():
    kinds = np.array([[WALKERS, PLAIN, PLAIN, PLAIN]])
    left = np.ones((2, *kinds.shape, 4), bool)
    first, second = (exchange(kinds, left, kinds == MIRRORED)[0] for _ in range(2))
    assert (first != second).all()


@pytest.mark.parametrize("field", ["words", "offers"])
def test_an_answer_of_the_wrong_size_is_named(field):
    kinds = np.array([[WALKERS, MIRRORED]])
    tap = rewriting(GarbledTrees, lambda message: {field: getattr(message, field) * 2})
    with pytest.raises(ProtocolError, match="wrong size"):
        exchange(kinds, np.ones((2, 1, 2, 3), bool), kinds == MIRRORED, tap)
