"""The counters in scored.json, of the records that each model scored and the ids it looked up."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from protocol.errors import InputError, LimitError
from protocol.text import Text, key_and_flag
from vfl.store.files import read_stored, write_stored
from vfl.store.locks import locked

_NOUN_AND_VERB = {"max_scored": ("records", "scored"), "max_lookups": ("ids", "looked up")}
# A block that is counted ahead is the least of these three.
_BLOCK_CHARGES = 1000  # times the charge that needs it
_BLOCK_UNITS = 50_000
_BLOCK_PERCENT = 1  # of what the limit has left


class _Counters(msgspec.Struct):
    records: dict[str, int] = {}  # by run
    lookups: dict[str, int] = {}


@dataclass(frozen=True)
class ScoredCount:
    """One model's durable counter of scored records or of looked-up ids, with its limit."""

    path: Path
    run: str
    limit: int | None = None
    name: Literal["max_scored", "max_lookups"] = "max_scored"  # the setting that limits it

    def total(self) -> int:
        return self._counts(self._read()).get(self.run, 0)

    def add(self, count: int) -> int:
        """Add to the counter and return the new total, or raise `LimitError` past the limit.

        When this returns, the new total would survive a power cut.
        """
        with self.changing() as counts:
            before = counts.get(self.run, 0)
            self.check(before, count)
            if count:
                counts[self.run] = before + count
        return before + count

    def check(self, before: int, count: int) -> None:
        """Raise `LimitError` if `count` more than `before` would pass the limit."""
        if self.limit is not None and before + count > self.limit:
            noun, verb = _NOUN_AND_VERB[self.name]
            raise LimitError(
                Text(
                    "{:,} more {} would pass {}, which is {:,}: this model has {} {:,}",
                    count,
                    noun,
                    key_and_flag(self.name),
                    self.limit,
                    verb,
                    before,
                ),
                self.name,
            )

    @contextmanager
    def changing(self) -> Iterator[dict[str, int]]:
        """Lock the file and yield its counts, by run. A change is on disk when the block ends."""
        with locked(self.path.with_suffix(".lock")):
            stored = self._read()
            counts = self._counts(stored)
            unchanged = dict(counts)
            yield counts
            if counts != unchanged:
                write_stored(self.path, stored)

    def _read(self) -> _Counters:
        # Formats 1 and 2 left an empty file if the first charge was refused.
        if self.path.exists() and self.path.stat().st_size:
            return read_stored(self.path, _Counters)
        return _Counters()

    def _counts(self, stored: _Counters) -> dict[str, int]:
        return stored.records if self.name == "max_scored" else stored.lookups


class CountAhead:
    """A service's way of adding to a counter, by which few of its answers wait for the disk.

    It adds a block of units before they are needed, and takes its charges out of that block. So
    the count on disk is never below the true one, and `close` makes it exact again. If the process
    is killed, the rest of its block stays counted. One thread at a time may use it.
    """

    def __init__(self, counter: ScoredCount) -> None:
        self._counter = counter
        self._unused = 0  # counted on disk, but not charged yet

    def add(self, count: int) -> None:
        """Charge `count` units, or raise `LimitError` past the counter's limit."""
        if count <= self._unused:
            self._unused -= count
            return
        counter = self._counter
        with counter.changing() as counts:
            before = max(counts.get(counter.run, 0) - self._unused, 0)
            counter.check(before, count)
            block = min(_BLOCK_CHARGES * count, _BLOCK_UNITS)
            if counter.limit is not None:
                block = min(block, (counter.limit - before - count) * _BLOCK_PERCENT // 100)
            counts[counter.run] = before + count + block
        self._unused = block

    def close(self) -> None:
        """Take the unused units off the counter. If the file cannot be written, they stay."""
        unused = self._unused
        self._unused = 0
        if unused:
            run = self._counter.run
            with suppress(OSError, InputError), self._counter.changing() as counts:
                counts[run] = max(counts.get(run, 0) - unused, 0)
