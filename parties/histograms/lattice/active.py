"""The active party masks each vector under a fresh secret, and opens the partners' sums."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from parties.histograms.hiding.masking import Vectors
from parties.histograms.hiding.partner import HidingPartner
from parties.histograms.hiding.shape import Level
from protocol.compute.workers import Workers
from protocol.crypto.fields import read_fields
from protocol.crypto.lattice import ring
from protocol.crypto.lattice.asking import PublicPolynomials, Question
from protocol.crypto.lattice.rounding import Choice
from protocol.crypto.lattice.summing import hint_parts
from protocol.errors import InputError
from protocol.messages.hiding import MaskedRows, MaskedSums
from protocol.messages.lattice import Hint, HintSeed, LevelKey
from protocol.text import Option

MAX_BINS = 2**15  # of all of a partner's columns: a hint of 2 GiB in memory
_LEVELS_AHEAD = 3  # of the next tree, whose pads take about as long as the pause between trees


class LatticeMasker:
    """The `Masker` of the lattice scheme."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    def start_fit(self, partners: Sequence[HidingPartner], rows: int) -> "LatticeMasking":
        if rows > ring.MAX_ROWS:
            raise InputError(
                "{} takes at most {:,} training rows, and this job has {:,}: use {}",
                Option("scheme", "lattice"),
                ring.MAX_ROWS,
                rows,
                Option("scheme", "paillier"),
            )
        return LatticeMasking(partners, rows, self._workers)

    def close(self) -> None:
        """The few pads that are under way need no stopping."""


class LatticeMasking:
    """One fit's `Masking` under the lattice scheme.

    Each partner has public polynomials and a hint of its own, and so its own ciphertexts.
    """

    def __init__(self, partners: Sequence[HidingPartner], rows: int, workers: Workers) -> None:
        seeds = {partner: secrets.token_bytes(32) for partner in partners}
        for partner, seed in seeds.items():
            partner.channel.send(HintSeed(seed))
        self._askers = [_Asker(partner, seed, rows, workers) for partner, seed in seeds.items()]

    def ask(self, vectors: Vectors) -> Callable[[], list[np.ndarray]]:
        readers = [asker.ask(vectors) for asker in self._askers]
        return lambda: [read() for read in readers]


class _Asker:
    """The exchanges with one partner. Making one reads the partner's hint."""

    def __init__(
        self, partner: HidingPartner, own_seed: bytes, rows: int, workers: Workers
    ) -> None:
        channel = partner.channel
        columns = partner.columns
        self._channel = channel
        self._chooser = partner.chooser
        self._workers = workers
        self._ahead: dict[Level, Question] = {}
        channel.require(columns.bin_count <= MAX_BINS, "too many bins")
        seed = ring.joint_seed(own_seed, channel.receive(HintSeed).seed)
        self._public = PublicPolynomials(seed, rows, workers)
        self._hint = np.empty((columns.bin_count, ring.N, 2), np.int64)
        for column, bins in hint_parts(columns.sizes):
            first = columns.starts[column] + bins.start
            part = ring.read(channel, channel.receive(Hint).words, (len(bins), ring.N))
            self._hint[first : first + len(bins)] = part

    def ask(self, vectors: Vectors) -> Callable[[], np.ndarray]:
        channel = self._channel
        level = vectors.level
        if level.number == 0:
            self._send_key(level)
        for piece in self._question.pieces(vectors.values, vectors.places):
            channel.send(MaskedRows(ring.pack(piece)))
        choice = Choice(self._question.share(self._hint), self._chooser)
        if level.following:
            self._send_key(level.following)

        def read() -> np.ndarray:
            bins = len(self._hint)
            shape = bins * ring.vector_count(level.nodes, level.statistics), 2, 2
            offers = read_fields(channel, channel.receive(MaskedSums).data, ring.SUM_BITS, shape)
            if not level.following and vectors.planned > level.vectors:
                self._start_next_tree(level)
            sums = choice.open(offers).reshape(bins, level.nodes, -1)
            # An odd number of statistics leaves half of the last vector empty.
            channel.require(not sums[..., level.statistics :].any(), "a sum that is out of range")
            return sums[..., : level.statistics].swapaxes(0, 1)

        return read

    def _start_next_tree(self, last: Level) -> None:
        """Have the workers make the next tree's first pads, while this tree is finished."""
        levels = [replace(last, number=number) for number in range(last.depth)][:_LEVELS_AHEAD]
        self._ahead = {level: self._new_question(level) for level in levels}

    def _send_key(self, level: Level) -> None:
        self._question = (
            self._ahead.pop(level) if level in self._ahead else self._new_question(level)
        )
        self._channel.send(LevelKey(ring.pack(self._question.key)))

    def _new_question(self, level: Level) -> Question:
        return Question(self._public, level.nodes, level.statistics, self._workers)
