"""The messages that choose the records to score or explain, and that score a few at once.

The algorithm's own messages follow each request, one batch at a time.
"""

from typing import Annotated, ClassVar

from msgspec import Meta

from protocol.messages.base import Count, Message, Protection


class ScoringRequest(Message, frozen=True):
    """Which of the receiver's own records are being scored or explained, but not their scores."""

    positions: Annotated[bytes, Meta(min_length=1)]  # uint32, in the receiver's list of tokens
    explain: bool


class ScoringDone(Message, frozen=True):
    """The sender has nothing more to score."""


class GarbledRows(Message, frozen=True):
    """How many of the announced records are scored next, in one exchange for all levels."""

    count: Count


class GarbledTrees(Message, frozen=True):
    """Whether each row goes left or right at each of the sender's splits. The receiver can read
    only the answers on the row's own path."""

    protection: ClassVar[Protection] = "masked"
    words: bytes
    offers: bytes  # for splits with a mirrored rule
