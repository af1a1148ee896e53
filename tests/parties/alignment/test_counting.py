import msgspec
import numpy as np
import pytest

from parties.alignment import counting, curve_lookup, samples
from parties.alignment.samples import Overlap
from parties.core.limits import Limits
from parties.core.threads import run_in_threads
from protocol.crypto import psi
from protocol.errors import LimitError, ProtocolError
from protocol.transport.channel import Frame


def count(bank, telco, limits=None, messages=None, owner="telco"):
    """Return each side's count. `messages` collects the sender, kind and body of all that cross."""

    def tap(sender, receiver, data):
        frame = msgspec.msgpack.decode(data, type=Frame)
        if messages is not None:
            messages.append((sender, frame.kind, bytes(frame.body)))
        return [data]

    def active(context):
        return counting.count_active(ids(bank), context.peer("passive"), context)

    parts = {
        "bank": ("active", active),
        "telco": ("passive", lambda context: counting.count_passive(ids(telco), context)),
    }
    return run_in_threads(parts, {owner: {"limits": limits or Limits()}}, tap)


def ids(numbers):
    return np.array([f"c{number}" for number in numbers], object)


def entries(messages, sender, kind, size):
    """The points or tokens that one side sent, in order."""
    bodies = [body for who, what, body in messages if (who, what) == (sender, kind)]
    fields = [msgspec.msgpack.decode(body) for body in bodies]
    data = b"".join(next(iter(f.values() if isinstance(f, dict) else f)) for f in fields)
    return [data[start : start + size] for start in range(0, len(data), size)]


@pytest.mark.parametrize("seed", range(3))
def test_both_sides_get_the_size_of_the_intersection(seed, monkeypatch):
    monkeypatch.setattr(curve_lookup, "BLOCK_IDS", 16)
    monkeypatch.setattr(curve_lookup, "_TOKENS_A_MESSAGE", 16)
    random = np.random.default_rng(seed)
    bank = random.choice(90, 48, replace=False)
    telco = random.choice(90, 61, replace=False)
    shared = len(set(bank) & set(telco))
    assert count(bank, telco) == {
        "bank": Overlap(shared, 61, shared),
        "telco": Overlap(shared, 48, shared),
    }


def test_every_list_is_shuffled_under_a_secret_of_one_check():
    seen = set()
    for _ in range(2):
        messages = []
        count(range(30), range(30), messages=messages)
        for sender, kind, size in (
            ("bank", "BlindedIds", psi.POINT_BYTES),
            ("telco", "BlindedIds", psi.POINT_BYTES),
            ("bank", "IdTokens", psi.TOKEN_BYTES),
        ):
            sent = entries(messages, sender, kind, size)
            assert len(sent) == 30
            assert sent == sorted(sent)
            # Both sides hold the same ids, so a missing secret would make their lists meet.
            assert seen.isdisjoint(sent)
            seen.update(sent)


def test_the_partner_sends_the_same_for_none_as_for_too_few():
    transcripts = []
    for bank in (range(100, 120), range(21, 41)):
        messages = []
        with pytest.raises(LimitError):
            count(bank, range(30), Limits(min_overlap=10), messages)
        sent = [(kind, body) for sender, kind, body in messages if sender == "telco"]
        assert "SharedCount" not in dict(sent)
        transcripts.append(dict(sent)["Stop"])
    assert transcripts[0] == transcripts[1]
    assert count(range(20, 40), range(30), Limits(min_overlap=10))["bank"].count == 10


@pytest.mark.parametrize("owner", ["bank", "telco"])
@pytest.mark.parametrize("lengths", [(30, 9), (9, 30)])
def test_a_list_under_min_overlap_is_refused_before_any_point_is_sent(owner, lengths):
    messages = []
    with pytest.raises(LimitError, match="min_overlap is 10"):
        count(*map(range, lengths), Limits(min_overlap=10), messages, owner)
    assert {kind for _, kind, _ in messages}.isdisjoint({"BlindedIds", "IdTokens", "SharedCount"})
    assert count(range(10), range(10), Limits(min_overlap=10), owner=owner)[owner].count == 10


def test_a_count_past_the_shorter_list_is_refused(monkeypatch):
    monkeypatch.setattr(np, "intersect1d", lambda *_: range(6))
    with pytest.raises(ProtocolError, match="impossible number"):
        count(range(5), range(30))


@pytest.fixture
def small_samples(monkeypatch):
    """Two lists of 400 ids are then sampled one in 8 at first."""
    monkeypatch.setattr(samples, "_SAMPLED_IDS", 100)
    monkeypatch.setattr(counting, "MIN_SAMPLE", 10)
    monkeypatch.setattr(counting, "_MIN_SHARED_IN_SAMPLE", 5)


def answers(messages):
    kinds = ("SampleTooSmall", "SharedCount", "Stop")
    return [kind for sender, kind, _ in messages if sender == "telco" and kind in kinds]


def test_long_lists_are_sampled_alike_and_padded_to_one_size(small_samples):
    sizes = set()
    for _ in range(2):
        messages = []
        for overlap in count(range(400), range(400), messages=messages).values():
            low, high = overlap.interval
            assert 300 < low < overlap.count == high == 400
        assert answers(messages) == ["SharedCount"]
        for sender in ("bank", "telco"):
            sizes.add(len(set(entries(messages, sender, "BlindedIds", psi.POINT_BYTES))))
    assert len(sizes) == 1
    assert sizes.pop() < 200


def test_a_small_overlap_is_counted_exactly_under_new_secrets(small_samples):
    messages = []
    assert count(range(400), range(397, 797), messages=messages)["bank"] == Overlap(3, 400, 3)
    assert answers(messages) == ["SampleTooSmall", "SharedCount"]
    for sender in ("bank", "telco"):
        points = entries(messages, sender, "BlindedIds", psi.POINT_BYTES)
        assert len(set(points)) == len(points) > 400


@pytest.mark.parametrize("shared", [0, 24])
def test_no_count_under_min_overlap_leaves_from_a_sample(shared, small_samples, monkeypatch):
    monkeypatch.setattr(counting, "_MIN_SHARED_IN_SAMPLE", 1)
    messages = []
    with pytest.raises(LimitError):
        count(range(400), range(400 - shared, 800 - shared), Limits(min_overlap=25), messages)
    assert answers(messages) == ["SampleTooSmall", "Stop"]


@pytest.mark.parametrize("owner", ["bank", "telco"])
def test_either_side_keeps_samples_longer_than_its_min_overlap(owner, small_samples):
    overlaps = count(range(200), range(200), Limits(min_overlap=60), owner=owner)
    assert overlaps[owner] == Overlap(200, 200, 200)


def test_the_interval_holds_the_true_count_about_19_times_in_20(monkeypatch):
    monkeypatch.setattr(samples, "_SAMPLED_IDS", 200)
    own = ids(range(1000))
    shared = set(own[:300])
    hits = 0
    for salt in range(200):
        sample = next(samples.widening_samples(own, 1000, 10, bytes([salt])))
        low, high = sample.overlap(len(shared.intersection(sample.ids)), 1000).interval
        hits += low <= 300 <= high
    assert 182 <= hits < 200


def test_the_count_that_peers_may_see_does_not_show_the_size_of_the_sample():
    overlaps = [
        samples.Sample(np.arange(size).astype(str), step=8, total=4000).overlap(200, 5000)
        for size in (480, 520)
    ]
    assert overlaps[0].count != overlaps[1].count
    assert [overlap.public_count for overlap in overlaps] == [1600, 1600]
