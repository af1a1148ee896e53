"""Count the ids that two parties share, without showing either of them which.

This is the intersection size protocol of Agrawal, Evfimievski and Srikant, "Information Sharing
Across Private Databases" (2003), on the curve of `protocol.crypto.psi`. The active party has the
ids A and a fresh secret a, and the passive party the ids P and a fresh secret p.

    active -> passive   IdCount
    passive -> active   IdCount
    active -> passive   BlindedIds ...   a H(A), sorted
    passive -> active   BlindedIds ...   p H(P), sorted
    active -> passive   IdTokens ...     the hashes of a p H(P), sorted
    passive -> active   SharedCount      how many of those are hashes of p a H(A)

Each list is sorted after its sender's secret is applied, so its receiver cannot tell which entry
stands for which id. The passive party counts, so that it can withhold a count that is below its
`min_overlap`. The active party's applies only once the count is known, so each side first refuses a
list too short to reach its own. With several passive parties, the active party counts with each in
turn.

The curve is slow, so A and P are only samples of long lists (see `samples`). If those share too few
ids, the passive party sends SampleTooSmall in place of the count, and both go on with larger
samples and new secrets. The passive party therefore refuses only on a count of all ids. The
active party refuses if the whole interval of its estimate is too low, and training checks exactly.
"""

from collections.abc import Iterator

import numpy as np

from parties.alignment.curve_lookup import (
    blinded_points,
    receive_points,
    receive_tokens,
    send_points,
    send_tokens,
    tokens_of_points,
)
from parties.alignment.id_hints import id_columns, id_hint
from parties.alignment.samples import MIN_SAMPLE, Overlap, Sample, widening_samples
from parties.alignment.training import check_overlap
from parties.core.context import Context
from protocol.crypto import psi
from protocol.errors import LimitError, PeerError
from protocol.messages.alignment import MAX_IDS, IdCount, SampleTooSmall, SharedCount
from protocol.text import Text
from protocol.transport.channel import Channel

_MIN_SHARED_IN_SAMPLE = 100  # which gives a margin of a fifth


def count_active(ids: np.ndarray, channel: Channel, context: Context) -> Overlap:
    """Return how many of the distinct `ids` the passive party at `channel` holds too."""
    workers = context.workers
    ours = _announcement(ids, context)
    channel.send(ours)
    theirs = channel.receive(IdCount)
    _check_lengths(ours, theirs, channel, context)
    salt = ours.salt + theirs.salt
    for sample in _samples(ids, ours, theirs, salt, channel, context):
        secret = psi.new_scalar()
        send_points(channel, np.sort(blinded_points(sample.padded(), salt, secret, workers)))
        their_points = receive_points(channel, sample.padded_size(theirs.size))
        send_tokens(channel, np.sort(tokens_of_points(their_points, secret, channel, workers)))
        try:
            answer = channel.receive(SharedCount, SampleTooSmall)
        except PeerError:
            hint = id_hint(ids, {channel.peer: theirs.columns})
            context.progress.warn(f"{channel.peer} gave no count, so ids may not match. " + hint)
            raise
        if isinstance(answer, SharedCount):
            possible = 0 < answer.count <= min(len(sample.ids), theirs.size)
            channel.require(possible, "an impossible number of shared ids")
            return _accepted(
                sample.overlap(answer.count, theirs.size), ids, theirs, channel, context
            )
    raise channel.blame("a message out of order")


def count_passive(ids: np.ndarray, context: Context) -> Overlap:
    """Return how many of the distinct `ids` the active party holds too, and tell it."""
    channel = context.peer("active")
    workers = context.workers
    theirs = channel.receive(IdCount)
    ours = _announcement(ids, context)
    _check_lengths(ours, theirs, channel, context)
    context.budget.charge("lookups", theirs.size)
    channel.send(ours)
    salt = theirs.salt + ours.salt
    for sample in _samples(ids, ours, theirs, salt, channel, context):
        secret = psi.new_scalar()
        own_points = np.sort(blinded_points(sample.padded(), salt, secret, workers))
        their_points = receive_points(channel, sample.padded_size(theirs.size))
        send_points(channel, own_points)
        their_tokens = tokens_of_points(their_points, secret, channel, workers)
        own_tokens = receive_tokens(channel, len(own_points))
        shared = len(np.intersect1d(own_tokens, their_tokens))
        if sample.step == 1 or shared >= max(_MIN_SHARED_IN_SAMPLE, context.limits.min_overlap):
            break
        channel.send(SampleTooSmall())
    overlap = _accepted(sample.overlap(shared, theirs.size), ids, theirs, channel, context)
    channel.send(SharedCount(shared))
    return overlap


def _announcement(ids: np.ndarray, context: Context) -> IdCount:
    # A sample is a list too, so it must not be shorter than `min_overlap` either.
    min_sample = min(max(MIN_SAMPLE, 2 * context.limits.min_overlap), MAX_IDS)
    return IdCount(len(ids), id_columns(ids), psi.new_salt(), min_sample)


def _samples(
    ids: np.ndarray, ours: IdCount, theirs: IdCount, salt: bytes, channel: Channel, context: Context
) -> Iterator[Sample]:
    """Yield the samples to count on, and tell the user early if the first is not enough."""
    samples = widening_samples(ids, theirs.size, max(ours.min_sample, theirs.min_sample), salt)
    yield next(samples)
    if wider := next(samples, None):
        hint = id_hint(ids, {channel.peer: theirs.columns})
        context.progress.warn(
            f"a sample has too few ids in common with {channel.peer} for a count, so more are "
            "counted, which can take minutes. " + hint
        )
        yield wider
        yield from samples


def _check_lengths(ours: IdCount, theirs: IdCount, channel: Channel, context: Context) -> None:
    """Refuse a list under `min_overlap`, since a count on a short one shows who is on the other."""
    min_overlap = context.limits.min_overlap
    if min(ours.size, theirs.size) < min_overlap:
        raise LimitError(
            f"this party has {ours.size:,} ids, {channel.peer} has {theirs.size:,}, "
            f"and this party's min_overlap is {min_overlap:,}",
            "min_overlap",
        )


def _accepted(
    overlap: Overlap, ids: np.ndarray, theirs: IdCount, channel: Channel, context: Context
) -> Overlap:
    """Return `overlap`, unless it is too small to train on."""
    counts = f"this party has {len(ids):,} ids, {channel.peer} has {theirs.size:,}"
    if not overlap.count:
        # The peer is told the same as for too few, or it could test single ids.
        hint = id_hint(ids, {channel.peer: theirs.columns})
        raise LimitError(Text("the parties share no id: {}. {}", counts, hint), "min_overlap")
    if overlap.interval:
        counts = f"estimated from a sample; {counts}"
        if overlap.count < context.limits.min_overlap <= overlap.interval[1]:
            context.progress.warn("the shared ids may be too few for this party's min_overlap")
            return overlap
    check_overlap(overlap.count, min(len(ids), theirs.size), counts, ids, context)
    return overlap
