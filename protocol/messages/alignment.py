"""The messages by which data parties find the ids that all hold, without showing the others."""

from typing import Annotated, Literal

from msgspec import Meta

from protocol.messages.base import Count, Message

POINT_BYTES = 32  # a point of X25519
SALT_BYTES = 32

MAX_IDS = 10**8
BLOCK_IDS = 4096
TICKET_BYTES = 16

Points = Annotated[bytes, Meta(min_length=POINT_BYTES, max_length=BLOCK_IDS * POINT_BYTES)]
Size = Annotated[int, Meta(ge=0, le=MAX_IDS)]
Ticket = Annotated[bytes, Meta(min_length=TICKET_BYTES, max_length=TICKET_BYTES)]
Method = Literal["curve", "transfer", "kept"]


class LookupWanted(Message, frozen=True):
    """How many ids the sender will look up, and whether they are those of an earlier job."""

    count: Size | None  # None in online scoring
    keeps: bool  # the sender can store the outcome
    ticket: Ticket | None  # random, from the receiver's answer when these ids were last looked up


class IdListSize(Message, frozen=True):
    """How many ids the sender holds, of how many columns, and a random value for this run.

    If both parties store alignments, it also shows whether the ids have changed since the job that
    the receiver named.
    """

    size: Size
    salt: Annotated[bytes, Meta(min_length=SALT_BYTES, max_length=SALT_BYTES)]
    columns: Count
    method: Method
    ticket: Ticket | None  # if the sender stores the outcome


class IdTokens(Message, frozen=True):
    """Random-looking tokens for the sender's ids.

    The receiver can tell which stand for ids that it looked up, and learns nothing of the others.
    In a check they stand for the receiver's own ids, shuffled, and show only how many are shared.
    """

    protection = "blinded"
    tokens: bytes


class BlindedIds(Message, frozen=True):
    """How many ids the sender looks up. The ids themselves are hidden by a one-time secret."""

    protection = "blinded"
    points: Points


class BlindedTokens(Message, frozen=True):
    """For each id that the receiver looked up, whether the sender holds it too."""

    protection = "blinded"
    points: Points


class SharedIds(Message, frozen=True):
    """Which of the receiver's own ids every data party holds, and the sender's rows for each."""

    flags: bytes  # one for each position in the receiver's list
    repeats: bytes  # uint32 for each shared id, in the ids' order; empty if each has one row


class OverlapAccepted(Message, frozen=True):
    """The number of shared ids is within the sender's limit."""


class IdCount(Message, frozen=True):
    """How many ids the sender holds, of how many columns, and a random value for this check.

    It also has the smallest sample that the sender counts on, which shows a `min_overlap` over 500.
    """

    size: Size
    columns: Count
    salt: Annotated[bytes, Meta(min_length=SALT_BYTES, max_length=SALT_BYTES)]
    min_sample: Size


class SharedCount(Message, frozen=True):
    """How many of the receiver's ids, or of a sample of them, the sender holds too, and not
    which."""

    count: Size


class SampleTooSmall(Message, frozen=True):
    """The samples of the two lists share too few ids for a count, but not whether any."""


class NoOverlap(Message, frozen=True):
    """No id is held by every data party, and how many columns the sender's ids have."""

    columns: Count
