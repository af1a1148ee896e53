"""Choosing the records to score or explain. The algorithm's own messages follow each batch."""

from typing import Annotated

from msgspec import Meta

from protocol.messages.alignment import MAX_IDS
from protocol.messages.base import Message


class ScoringRequest(Message, frozen=True):
    """How many records the sender is about to score, and whether it wants them explained."""

    records: Annotated[int, Meta(ge=1, le=MAX_IDS)]
    explain: bool


class ScoringBatch(Message, frozen=True):
    """Which of the receiver's own records are being scored, but not their scores."""

    positions: bytes  # uint32, in the receiver's list of tokens


class ScoringDone(Message, frozen=True):
    """The sender has nothing more to score."""
