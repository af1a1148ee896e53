"""Trees whose nodes' rows stay hidden, with the parties as threads."""

import math
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from parties.core.limits import Limits
from parties.core.threads import MemoryCheckpoints, run_in_threads
from parties.histograms import hidden_directions, hidden_routing
from parties.histograms.columns import SumRange
from parties.histograms.hiding import shape
from parties.histograms.hiding.passive import HidingPassive
from parties.secureboost.parameters import VerticalCartParameters
from parties.trees import walk
from parties.trees.own_columns import bin_table
from parties.trees.statistics import TREE_BITS, Statistics
from parties.trees.weighted_bins import bin_by_weight
from protocol.crypto.fields import to_fields
from protocol.crypto.lattice import ring, rounding
from protocol.crypto.lattice.asking import Question
from protocol.crypto.paillier.keys import generate_key
from protocol.crypto.paillier.numbers import to_ints
from protocol.crypto.paillier.pads import RowPads
from protocol.crypto.paths import Guide, Walker
from protocol.crypto.transfer import Chooser, Sender
from protocol.errors import InputError, LimitError, PeerError, ProtocolError
from protocol.messages import hiding, lattice, pads, secureboost, transfer
from protocol.messages.secureboost import DirectionQuestions, HistogramRequest, SplitRequest
from protocol.messages.transfer import Choices
from protocol.transport.channel import Channel
from tests.helpers.errors import raises_with_flags
from tests.helpers.trees import (
    SMALL_KEY,
    ask,
    boost,
    boost_open,
    deal,
    fit_plain,
    sample,
    table,
    train,
)
from tests.helpers.wire import Recorder, rewriting

OBJECTIVES = ["binary", "multiclass", "regression", "pseudo-huber", "poisson", "tweedie"]
under_both_schemes = pytest.mark.parametrize("scheme", ["paillier", "lattice"])
HIDING = {"bank": {"limits": Limits(hide_paths=True)}}


def hidden(**settings):
    return boost(**{"trees": 2, "bins": 8, **settings})


def cart(**settings):
    return VerticalCartParameters(**SMALL_KEY | settings)


def pair(frame, y, **fields):
    return {"bank": table(frame.iloc[:, :2], y, **fields), "telco": table(frame.iloc[:, 2:])}


def outputs(trained, tables, **options):
    return trained["bank"].share.target.outputs(ask(trained, tables, **options))


def random_job(seed, scheme):
    """Of every nine seeds, six cover boosting's objectives and three CART's."""
    draw = np.random.default_rng(seed)

    def maybe(**settings):
        return settings if draw.random() < 0.5 else {}

    objective = OBJECTIVES[seed % 9 % 6]
    is_cart = seed % 9 >= 6
    frame, y = sample(objective, 300, seed, draw.choice([0, 0.03, 0.2]), categories=seed % 4 != 3)
    settings = {"objective": objective, "depth": int(draw.integers(1, 5)), "seed": seed, "bins": 12}
    settings["scheme"] = scheme
    fields = maybe(weights=draw.lognormal(0, 2, len(y)))
    if is_cart:
        settings |= maybe(ccp_alpha=0.003)
        return frame, y, fields, cart(**settings)
    settings |= maybe(subsample=0.7) | maybe(colsample_bytree=0.5) | maybe(colsample_bynode=0.6)
    settings |= maybe(colsample_bylevel=0.8) | maybe(min_child_weight=0.0)
    fields |= maybe(held_out=draw.random(len(y)) < 0.3)
    settings |= maybe(early_stopping_rounds=1, trees=4) if "held_out" in fields else {}
    return frame, y, fields | maybe(monotone={"c": 1, "e": -1}), hidden(**settings)


def bins_of_the_parties(pooled, training, weights, max_bins):
    """Only the bank knows the weights, so only its two columns are cut by them."""
    weighted = bin_by_weight(pooled, training, weights, max_bins)
    return weighted[:2] + bin_table(pooled, training, max_bins)[2:]


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.slow
@under_both_schemes
def test_random_jobs_score_as_the_plain_grower_does(seed, scheme, monkeypatch):
    frame, y, fields, parameters = random_job(seed, scheme)
    trained = train(tables := deal(frame, y, **fields), parameters)
    training = ~fields["held_out"] if "held_out" in fields else None
    monkeypatch.setattr("parties.secureboost.fitting.bin_by_weight", bins_of_the_parties)
    plain, expected = fit_plain(table(frame, y, **fields), parameters, training)
    assert (outputs(trained, tables) == expected).all()
    assert trained["bank"].summary.history == plain.history


@pytest.fixture(scope="module")
def both():
    """One job with hidden nodes and with open ones. Only its new rows have missing values."""
    frame, y = sample(categories=True, missing=0)
    new = sample(categories=True, missing=0.3, seed=1, rows=150)
    new[0]["f"] = new[0]["f"].cat.rename_categories({"k03": "k03 unseen"})
    tap = Recorder()
    settings = {"depth": 4, "trees": 3, "bins": 16}
    with_pads = train(deal(frame, y), hidden(**settings), tap=tap)
    return with_pads, train(deal(frame, y), boost_open(**settings)), deal(*new), tap


@pytest.mark.slow
def test_new_rows_get_the_open_protocol_s_scores_and_explanations(both):
    ours, theirs, new, _ = both
    assert (ask(ours, new) == ask(theirs, new)).all()
    found = ask(ours, new, "explain")
    expected = ask(theirs, new, "explain")
    for name, part in (found.columns | found.partners).items():
        np.testing.assert_allclose(part, (expected.columns | expected.partners)[name], atol=1e-12)


def test_a_partner_is_not_told_which_categories_are_riskier(both):
    ours, _, _, tap = both
    uses_mirrored = {
        node.uses_mirrored for tree in ours["bank"].share.forest.trees for node in tree.nodes
    }
    assert uses_mirrored == {None, True, False}  # so the riskier side was now left, now right
    for name in ("telco", "shop"):
        columns = ours[name].share.features
        for cut in (cut for m in tap.messages(hiding.HiddenSplits, to=name) for cut in m.cuts):
            if count := len(columns[cut.column].categories):
                left = np.unpackbits(np.frombuffer(cut.left, np.uint8))
                assert left[0] and left[count]


def test_a_partner_is_not_told_which_bins_of_a_node_are_empty():
    frame, y = sample("regression", rows=60)
    tap = Recorder()
    parameters = cart(objective="regression")
    train(pair(frame, y), parameters, tap=tap)
    cuts = [c for m in tap.messages(hiding.HiddenSplits) for c in m.cuts if c.next_bin is not None]
    lefts = [np.unpackbits(np.frombuffer(cut.left, np.uint8)) for cut in cuts]
    assert len(cuts) > 5 and [cut.next_bin for cut in cuts] == [left.argmin() for left in lefts]


def test_a_partner_is_not_told_which_side_of_a_cart_threshold_is_larger():
    """Missing values that training never saw still go to that side."""
    tables = pair(*sample("regression", rows=300, missing=0))
    tap = Recorder()
    new = pair(*sample("regression", rows=200, missing=0.4, seed=1))
    ours = train(tables, cart(objective="regression"), tap=tap)
    assert {node.uses_mirrored for node in ours["bank"].share.forest.splits("telco")} == {
        True,
        False,
    }
    assert all(rule.missing_left for rule in ours["telco"].share.rules)

    nodes = ours["bank"].share.forest.trees[0].nodes
    expected = []
    for row in range(200):
        node = nodes[0]
        while node.left:
            owner = node.party or "bank"
            rules = ours[owner].share.rules if node.party else ours[owner].share.forest.rules
            rule = rules[node.record]
            left, right = nodes[node.left : node.left + 2]
            value = new[owner].column(rule.column).values[row]
            goes_left = left.cover > right.cover if np.isnan(value) else value < rule.threshold
            node = left if goes_left else right
        expected.append(ours["bank"].share.forest.base[0] + node.value[0])
    assert ask(ours, new)[:, 0].tolist() == expected
    parts = ask(ours, new, "explain")
    total = parts.bias + sum((parts.columns | parts.partners).values())
    np.testing.assert_allclose(total[:, 0], expected)


@pytest.mark.parametrize("max_bytes", [1, 2**24])
def test_of_a_level_s_answers_only_that_on_a_row_s_path_can_be_read(max_bytes, monkeypatch):
    monkeypatch.setattr(hidden_directions, "_MAX_BYTES", max_bytes)
    rows = 2000
    draw = np.random.default_rng(0)
    positions = shape.every_position(3)
    directions = draw.random((2, 4, rows)) < 0.9
    turns = draw.random((2, 1, rows)) < 0.5
    has_mirrored = np.array([0, 1, 0, 1], bool)
    uses_mirrored = np.array([0, 1, 0, 0], bool)
    splits = hidden_directions.Splits(np.zeros(4, int), np.arange(4, 8), has_mirrored)

    def read_all(context):
        channel = context.peer("passive")
        walker = Walker(positions, rows)
        chooser = Chooser(channel)
        for turn in turns:
            walker.turn(turn, chooser)
        read = hidden_directions.ask(splits, uses_mirrored, rows, walker, chooser, channel)
        return read(np.indices((4, rows), np.int32)[0])

    def answer(context):
        channel = context.peer("active")
        guide = Guide(positions, rows)
        sender = Sender(channel)
        guide.reach(2, sender)
        packed = hidden_directions.packed_directions(
            splits, lambda some, use_mirrored: directions[int(use_mirrored), some], rows
        )
        hidden_directions.answer(splits, packed, rows, guide, sender, channel)

    read = run_in_threads({"bank": ("active", read_all), "telco": ("passive", answer)})["bank"]
    for split, right in enumerate(read == directions[uses_mirrored.astype(int), np.arange(4)]):
        there = 2 * turns[0, 0] + turns[1, 0] == split
        assert right[there].all()
        assert right[~there].mean() == pytest.approx(0.5, abs=0.08)


def received(tap, name):
    """The kinds and sizes of a party's messages."""
    return [(f.kind, len(f.body)) for _, to, f in tap.frames if to == name and f.number is not None]


@under_both_schemes
@pytest.mark.parametrize("job", [hidden, cart])
def test_what_a_partner_gets_does_not_depend_on_the_nodes(job, scheme):
    parameters = job(scheme=scheme, depth=4)
    frame, y = sample(rows=200, missing=0)
    frame["c"] = 1.0
    seen = []
    sizes = set()
    for labels in (y, (frame.a > 0.5).to_numpy(float), (frame.index % 50 == 0).astype(float)):
        tap = Recorder()
        trained = train(pair(frame.iloc[:, :3], labels), parameters, tap=tap)
        seen.append(received(tap, "telco"))
        sizes.add(len(trained["bank"].share.forest.trees[0].nodes))
    assert len(sizes) > 1 and seen[0] == seen[1] == seen[2]


def test_hidden_paths_give_the_same_scores_and_the_same_messages_for_any_records(both, monkeypatch):
    _, trained, new, _ = both
    seen = []
    monkeypatch.setattr(walk, "MAX_PATHS", 100)
    for rows in (np.arange(70), np.zeros(70, int)):
        tables = {name: own.take(rows) for name, own in new.items()}
        tap = Recorder()
        assert (ask(trained, tables, overrides=HIDING, tap=tap) == ask(trained, tables)).all()
        assert not tap.messages(DirectionQuestions) and len(tap.messages(hiding.HiddenRows)) > 4
        seen.append(received(tap, "shop"))
    assert seen[0] == seen[1]


def test_a_deep_open_model_is_scored_with_hidden_paths():
    tables = pair(*sample("regression", rows=400))
    trained = train(tables, cart(scheme="paillier-open", objective="regression", depth=14))
    assert len(trained["telco"].share.rules) > 128
    assert (ask(trained, tables, overrides=HIDING) == ask(trained, tables)).all()


def test_one_record_takes_as_many_round_trips_as_the_longest_open_path(monkeypatch):
    monkeypatch.setattr(hidden_routing, "MAX_GARBLED_PARTS", 0)
    tables = pair(*sample())
    trained = train(tables, boost(trees=6, depth=4))

    def round_trips(rows, overrides=None):
        tap = Recorder()
        records = {name: own.take(rows) for name, own in tables.items()}
        ask(trained, records, overrides=overrides, tap=tap)
        return sum(frame.kind in ("Directions", "HiddenDirections") for *_, frame in tap.frames)

    assert round_trips([0], HIDING) == round_trips(np.arange(len(tables["bank"]))) > 1


def test_hidden_paths_open_no_more_answers_than_routing_needs(both):
    def each_at_a_root(message):
        return {"trees": [[[1, record]] for splits in message.trees for _, record in splits]}

    with pytest.raises(LimitError, match="more about a record"):
        ask(both[0], both[2], tap=rewriting(hiding.SplitPlaces, each_at_a_root))


@pytest.mark.parametrize("hide_paths", [None, False])
def test_adding_to_an_open_model_shows_paths_only_on_request(hide_paths):
    tables = pair(*sample(rows=100))
    parameters = boost_open(trees=1, bins=4)
    tap = Recorder()
    overrides = {"bank": {"limits": Limits(hide_paths=hide_paths)}}
    train(tables, parameters, earlier=train(tables, parameters), overrides=overrides, tap=tap)
    assert bool(tap.messages(DirectionQuestions)) == (hide_paths is False)


def test_added_trees_keep_a_model_hidden():
    tables = pair(*sample(rows=200, categories=True))
    tap = Recorder()
    first = train(tables, hidden(local_trees=1))
    more = train(tables, boost_open(trees=1, bins=8), earlier=first, tap=tap)
    at_once = train(tables, boost(trees=3, bins=8, local_trees=1))
    assert (ask(more, tables, tap=tap) == ask(at_once, tables)).all()
    assert more["bank"].share.hidden and not tap.messages(DirectionQuestions)


@under_both_schemes
def test_folds_and_a_resume_give_the_same_model_and_use_nothing_twice(scheme, monkeypatch):
    tables = pair(*sample(rows=120))
    parameters = hidden(scheme=scheme, folds=2, depth=2)
    overrides = {name: {"checkpoints": MemoryCheckpoints()} for name in tables}
    tap = Recorder()
    ternary = ring.ternary
    secrets = []
    pad_digits = []
    make_pads = RowPads.next_plaintexts

    def noting_pads(row_pads, rows):
        words = make_pads(row_pads, rows)
        pad_digits.extend(to_fields(words, row_pads.batch.bits, row_pads.batch.slots))
        return words

    def noting_question(*arguments):
        questions.append(Question(*arguments))
        return questions[-1]

    questions = []
    monkeypatch.setattr("parties.histograms.lattice.active.Question", noting_question)
    monkeypatch.setattr(RowPads, "next_plaintexts", noting_pads)
    monkeypatch.setattr(ring, "ternary", lambda *s: secrets.append(ternary(*s)) or secrets[-1])

    def cut(sender, receiver, data):
        tap(sender, receiver, data)
        return [b"cut" if sum(f.kind == "RoundSaved" for *_, f in tap.frames) >= 3 else data]

    with pytest.raises(PeerError):
        train(tables, parameters, overrides=overrides, tap=cut)
    resumed = train(tables, parameters, overrides=overrides, tap=tap)

    if scheme == "lattice":
        seeds = [m.seed for m in tap.messages(lattice.HintSeed)]
        assert len(set(seeds)) == len(seeds) == 2 * 4
        keys_and_hints = sum(len(f.body) for *_, f in tap.frames if f.kind in ("Hint", "LevelKey"))
        polynomials = keys_and_hints // (ring.N * ring.MODULUS_BITS // 8)
        # The cut leaves some secrets, which were drawn ahead for the next tree, unused.
        keys = {m.key for m in tap.messages(lattice.LevelKey)}
        unused = sum(q.key.shape[1] for q in questions if ring.pack(q.key) not in keys)
        assert unused <= 2
        assert len({row.tobytes() for row in np.vstack(secrets)}) == polynomials + unused
    else:
        assert len({m.key for m in tap.messages(pads.PadKey)}) == 2
        digits = np.concatenate(pad_digits)
        assert len(np.unique(digits)) > len(digits) - 3 > 2000  # digits of 32 bits seldom meet
    corrections = np.frombuffer(b"".join(m.corrections for m in tap.messages(Choices)), np.uint64)
    assert len(np.unique(corrections)) == len(corrections) > 0
    unbroken = train(tables, msgspec.structs.replace(parameters, scheme="paillier-open"))
    assert resumed["bank"].summary.validation == unbroken["bank"].summary.validation
    assert (ask(resumed, tables) == ask(unbroken, tables)).all()


@under_both_schemes
def test_a_partner_without_columns(scheme):
    frame, y = sample(rows=100)
    tables = {"bank": table(frame.iloc[:, :1], y), "idle": table(frame[[]])}
    tables |= {"telco": table(frame.iloc[:, 1:3]), "shop": table(frame.iloc[:, 3:])}
    parameters = hidden(scheme=scheme)
    expected = fit_plain(table(frame, y), parameters)[1]
    assert (outputs(train(tables, parameters), tables) == expected).all()


@under_both_schemes
@pytest.mark.parametrize("partners", [1, 2])
def test_an_active_party_without_columns_is_refused(scheme, partners):
    frame, y = sample(rows=60)
    tables = {"bank": table(frame[[]], y), "telco": table(frame[["c"]])}
    tables |= {"shop": table(frame[["e"]])} if partners == 2 else {}
    tap = Recorder()
    with raises_with_flags(InputError, match=r"own every split.*--scheme paillier-open"):
        train(tables, hidden(scheme=scheme), tap=tap)
    assert not tap.messages(hiding.HiddenFit)


def test_a_run_without_active_columns_that_has_begun_may_finish(monkeypatch):
    frame, y = sample(rows=60)
    tables = {"bank": table(frame[[]], y), "telco": table(frame)}
    parameters = hidden(scheme="lattice", depth=2, bins=3)
    overrides = {name: {"checkpoints": MemoryCheckpoints()} for name in tables}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("parties.secureboost.active.check_job", lambda *_: None)
        spoil_last_round = rewriting(secureboost.RoundDone, lambda m: {"step": 1})
        with pytest.raises(PeerError):
            train(tables, parameters, overrides=overrides, tap=spoil_last_round)
    resumed = train(tables, parameters, overrides=overrides)
    assert (outputs(resumed, tables) == fit_plain(table(frame, y), parameters)[1]).all()


@under_both_schemes
def test_what_a_partner_gets_in_the_clear_does_not_grow_with_the_rows(scheme):
    modules = (secureboost, hiding, lattice, pads, transfer)
    kinds = {name: kind for module in modules for name, kind in vars(module).items()}
    clear = []
    for rows in (64, 120):
        frame, y = sample(rows=rows, missing=0)
        frame["c"] = 1.0
        tap = Recorder()
        train(pair(frame.iloc[:, :3], y), hidden(scheme=scheme), tap=tap)
        of_trees = [(kind, size) for kind, size in received(tap, "telco") if kind in kinds]
        clear.append([one for one in of_trees if kinds[one[0]].protection == "clear"])
    assert clear[0] == clear[1] != []


@pytest.mark.slow
@under_both_schemes
@pytest.mark.parametrize("shop_limit", [1, 60])
def test_the_active_party_keeps_each_partner_s_smallest_node(scheme, shop_limit, monkeypatch):
    tables = deal(*sample())
    limits = {"telco": 60, "shop": shop_limit}
    overrides = {name: {"limits": Limits(min_node_rows=rows)} for name, rows in limits.items()}
    check = SumRange.check
    smallest = dict.fromkeys(limits, np.inf)

    def noting_nodes(possible, sums, sender):
        """Under squared error, a node's hessian counts its rows."""
        check(possible, sums, sender)
        hessians = possible.totals[:, 1]
        rows = hessians[hessians > 0] / one_row
        smallest[sender.peer] = rows.min(initial=smallest[sender.peer])

    one_row = Statistics.of(np.ones((600, 1)), np.ones(600, bool), TREE_BITS).values[0, 0]
    settings = {"objective": "regression", "depth": 5, "trees": 2, "bins": 8}
    expected = train(tables, boost_open(**settings), overrides=overrides)
    monkeypatch.setattr(SumRange, "check", noting_nodes)
    trained = train(tables, boost(scheme=scheme, **settings), overrides=overrides)
    assert 60 <= smallest["telco"] < 600
    assert (smallest["shop"] < 60) == (shop_limit == 1)
    assert (ask(trained, tables) == ask(expected, tables)).all()


@pytest.mark.parametrize("shop_limit", [1, 5])
def test_partners_share_pads_only_if_they_get_the_same_vectors(shop_limit):
    tap = Recorder()
    overrides = {"shop": {"limits": Limits(min_node_rows=shop_limit)}}
    train(deal(*sample(rows=60)), hidden(trees=1, depth=2), overrides=overrides, tap=tap)
    for kind in (pads.EncryptedPads, hiding.MaskedRows):
        telco, shop = (set(tap.messages(kind, to=name)) for name in ("telco", "shop"))
        assert telco and (telco == shop if shop_limit == 1 else telco.isdisjoint(shop))


def test_a_fit_s_last_batch_has_only_the_slots_that_are_left():
    tap = Recorder()
    parameters = hidden(objective="multiclass", trees=2, depth=2, bins=3)
    train(pair(*sample("multiclass", rows=100)), parameters, tap=tap)
    # 2 rounds of 4 trees sum 2 nodes' 2 statistics, and 11 slots of 32 bits fit under this key.
    assert tap.messages(pads.PadBatch) == [pads.PadBatch(slots, 32) for slots in (11, 11, 10)]


def test_the_sums_of_pads_come_back_masked_and_with_fresh_randomness(monkeypatch):
    """`phe` decrypts what crosses the wire. The partner's column has two values."""
    key = generate_key(512)
    n = key.public_key.n
    monkeypatch.setattr("parties.histograms.pads.active.generate_key", lambda bits: key)
    frame, y = sample(rows=40, missing=0)
    tap = Recorder()
    train(pair(frame[["a", "b", "d"]], y), hidden(trees=1, depth=2), tap=tap)

    def ciphertexts(kind):
        data = b"".join(message.ciphertexts for message in tap.messages(kind))
        return to_ints(np.frombuffer(data, "<u8").reshape(-1, 16))

    (batch,) = tap.messages(pads.PadBatch)
    sent = ciphertexts(pads.EncryptedPads)
    replies = ciphertexts(pads.PadSums)
    width = batch.slots * batch.bits
    assert len({key.raw_decrypt(pad) for pad in sent}) == len({pad % n for pad in sent}) == 40
    assert max(key.raw_decrypt(pad) for pad in sent).bit_length() == width
    # Also in the empty bin of missing values, the mask is 128 bits wider than any sum.
    masked = [key.raw_decrypt(reply) for reply in replies]
    assert len(set(masked)) == 3 and min(masked).bit_length() > width + 6 + 100
    # Modulo n a ciphertext is its randomiser, so a bare sum's would multiply to those of all pads.
    assert 1 not in [reply % n for reply in replies]
    assert math.prod(replies) % n != math.prod(sent) % n


def test_each_batch_has_masks_of_its_own(monkeypatch):
    key = generate_key(512)
    monkeypatch.setattr("parties.histograms.pads.active.generate_key", lambda bits: key)
    frame, y = sample(rows=40, missing=0)
    tap = Recorder()
    train(pair(frame[["a", "b", "d"]], y), hidden(trees=6, depth=2), tap=tap)

    def plaintexts(kind, per_batch):
        data = b"".join(message.ciphertexts for message in tap.messages(kind))
        ciphertexts = to_ints(np.frombuffer(data, "<u8").reshape(-1, 16))
        return np.array([key.raw_decrypt(c) for c in ciphertexts], object).reshape(-1, per_batch)

    # The three bins hold every row once, so what is left of their sums is the sum of their masks.
    masks = plaintexts(pads.PadSums, 3).sum(axis=1) - plaintexts(pads.EncryptedPads, 40).sum(axis=1)
    assert len(set(masks)) == len(masks) == 2


def test_a_batch_is_sent_only_once_all_earlier_replies_are_read(monkeypatch):
    events = []
    send = Channel.send
    receive = Channel.receive

    def noting_send(channel, message):
        if isinstance(message, pads.PadBatch):
            events.append("batch")
        send(channel, message)

    def noting_receive(channel, *kinds, **options):
        if kinds in [(pads.PadSums,), (hiding.MaskedSums,)]:
            events.append(kinds[0].__name__)
        return receive(channel, *kinds, **options)

    monkeypatch.setattr(Channel, "send", noting_send)
    monkeypatch.setattr(Channel, "receive", noting_receive)
    train(pair(*sample(rows=40)), hidden(trees=1, depth=6, bins=3), tap=Recorder())
    before_batches = [events[i - 1] for i in range(1, len(events)) if events[i] == "batch"]
    assert len(before_batches) > 3 and set(before_batches) == {"MaskedSums"}


def test_the_active_party_holds_a_partner_to_the_limit_on_bins(monkeypatch):
    monkeypatch.setattr("parties.histograms.pads.active.MAX_BINS", 20)
    with pytest.raises(ProtocolError, match="too many bins"):
        train(pair(*sample(rows=60)), hidden())


def test_a_later_cart_tree_may_not_ask_for_more_statistics(monkeypatch):
    answer = HidingPassive.answer
    requests = []

    def widening_second_tree(side, request):
        if isinstance(request, hiding.NextLevel):
            requests.append(request)
            request = hiding.NextLevel(request.statistics * len(requests))
        answer(side, request)

    monkeypatch.setattr(HidingPassive, "answer", widening_second_tree)
    with pytest.raises(ProtocolError, match="impossible layout"):
        train(pair(*sample(rows=60)), cart(depth=1, bins=3, folds=2))


def test_the_spare_sum_of_an_odd_number_of_statistics_must_be_zero(monkeypatch):
    offer = rounding.offer

    def spoiling_spare_sum(share, sender):
        offers = offer(share, sender)
        offers[1, :, 1] ^= 1  # the first bin's second vector holds the third statistic and a spare
        return offers

    monkeypatch.setattr(rounding, "offer", spoiling_spare_sum)
    parameters = cart(scheme="lattice", objective="regression", depth=1, bins=3)
    with pytest.raises(ProtocolError, match="out of range"):
        train(pair(*sample("regression", rows=60)), parameters)


def flipped(data, at=0):
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


_SHARED_FAULTS = [
    (hiding.HiddenFit, lambda m: {"held_out": b"\xff" * 10}, "no rows to train on"),
    (hiding.NextLevel, lambda m: {"statistics": 4}, "impossible layout"),
    (hiding.MaskedRows, lambda m: {"data": m.data[8:]}, "wrong size"),
    (hiding.MaskedRows, lambda m: {"data": flipped(m.data)}, "out of range|do not add up"),
    (hiding.MaskedSums, lambda m: {"data": m.data[8:]}, "wrong size"),
    (hiding.MaskedSums, lambda m: {"data": m.data[::-1]}, "out of range"),
    (hiding.MaskedSums, lambda m: {"data": flipped(flipped(m.data), 11)}, "do not add up"),
    (hiding.HiddenSplits, lambda m: {"positions": [999] * len(m.cuts)}, "impossible places"),
    (hiding.HiddenDirections, lambda m: {"left": bytes(len(m.left))}, "contradicts"),
]
_FAULTS = {
    "paillier": [
        (pads.PadKey, lambda m: {"key": m.key[:32]}, "512 bits"),
        (pads.PadBatch, lambda m: {"slots": 0}, "layout"),
        (pads.PadBatch, lambda m: {"slots": 12}, "layout"),
        (pads.PadBatch, lambda m: {"bits": 44, "slots": 1}, "layout"),
        (pads.EncryptedPads, lambda m: {"ciphertexts": b""}, "wrong number of pads"),
        (pads.EncryptedPads, lambda m: {"ciphertexts": bytes(128)}, "out of range"),
        (pads.EncryptedPads, lambda m: {"ciphertexts": flipped(m.ciphertexts)}, "out of range"),
        (pads.PadSums, lambda m: {"ciphertexts": m.ciphertexts * 2}, "wrong number of sums"),
        (pads.PadSums, lambda m: {"ciphertexts": flipped(m.ciphertexts)}, "out of range"),
    ],
    "lattice": [
        (lattice.Hint, lambda m: {"words": m.words[:-8]}, "wrong size"),
        (lattice.Hint, lambda m: {"words": m.words[::-1]}, "out of range"),
        (lattice.HintSeed, lambda m: {"seed": flipped(m.seed)}, "out of range"),
        (lattice.LevelKey, lambda m: {"key": m.key * 2}, "wrong size"),
    ],
}


@pytest.mark.parametrize(
    ("scheme", "kind", "change", "fault"),
    [(scheme, *case) for scheme, own in _FAULTS.items() for case in own + _SHARED_FAULTS],
)
def test_malformed_messages_stop_the_run(scheme, kind, change, fault):
    parameters = hidden(scheme=scheme, trees=1, bins=3)
    with pytest.raises(ProtocolError, match=fault):
        train(pair(*sample(rows=80)), parameters, tap=rewriting(kind, change))


@pytest.mark.parametrize(
    ("party", "limits", "scheme", "cause"),
    [
        ("bank", {"require_scheme": "lattice"}, "paillier", "require_scheme is lattice"),
        ("telco", {"require_scheme": "paillier"}, "lattice", "require_scheme is paillier"),
        ("telco", {"min_key_bits": 4096}, "lattice", "min_key_bits is 4096"),
        ("telco", {"min_key_bits": 2048}, "paillier", "min_key_bits is 2048"),
    ],
)
def test_a_job_against_an_owner_s_limits_is_refused(party, limits, scheme, cause):
    overrides = {party: {"limits": Limits(**limits)}}
    with pytest.raises(LimitError, match=cause):
        train(pair(*sample(rows=40)), hidden(scheme=scheme), overrides=overrides)


def test_an_owner_that_wants_hidden_paths_refuses_open_ones(both):
    with raises_with_flags(LimitError, match="--no-hide-paths"):
        ask(both[1], both[2], overrides={"shop": HIDING["bank"]})


@under_both_schemes
def test_jobs_past_the_limits_are_refused_with_what_the_open_protocol_shows(scheme, monkeypatch):
    tables = pair(*sample(rows=60))
    tap = Recorder()
    advice = "paillier-open.* which rows share a node"
    with pytest.raises(InputError, match=f"depth 9.* 512 masked numbers.*at most 8.*{advice}"):
        train(tables, hidden(scheme=scheme, depth=9), tap=tap)
    assert not [frame for *_, frame in tap.frames if frame.number is not None]
    classes = replace(tables["bank"], labels=table(pd.DataFrame(), np.arange(60.0) % 9).labels)
    with pytest.raises(InputError, match=f"at most 7.*{advice}"):
        train(tables | {"bank": classes}, cart(scheme=scheme, objective="multiclass", depth=8))
    for package in ("pads", "lattice"):
        monkeypatch.setattr(f"parties.histograms.{package}.scheme.MAX_BINS", 20)
    with pytest.raises(InputError, match=f"this party's columns have 30 bins.*{advice}"):
        train(tables, hidden(scheme=scheme))


def test_the_lattice_scheme_refuses_more_bins_or_rows_than_it_can_take(monkeypatch):
    tables = pair(*sample(rows=60))
    with pytest.raises(InputError, match=r"2,048 bins.* 110 MB"):
        train(tables, hidden(scheme="lattice", bins=2048))
    monkeypatch.setattr(ring, "MAX_ROWS", 59)
    with pytest.raises(InputError, match="at most 59 training rows"):
        train(tables, hidden(scheme="lattice"))


def test_the_label_leak_is_what_the_partner_s_messages_give(both):
    frame, y = sample(rows=400)
    tables = pair(frame, y)
    tap = Recorder()
    trained = train(tables, boost_open(trees=3, depth=3, min_child_weight=0.0), tap=tap)
    rules = iter(trained["telco"].share.rules)
    trees = []
    for *_, message in tap.frames:
        if message.kind == "SampledRows":
            trees.append(pd.Series("", frame.index))
        elif message.kind in ("HistogramRequest", "SplitRequest"):
            kind = SplitRequest if message.kind == "SplitRequest" else HistogramRequest
            places = np.frombuffer(msgspec.msgpack.decode(message.body, type=kind).places, np.uint8)
            left = np.zeros(len(y), int)
            for place in range(1, places.max() + 1) if kind is SplitRequest else ():
                rule = next(rules)
                rows = np.flatnonzero(places == place)
                left[rows] = rule.goes_left(tables["telco"].column(rule.column), rows)
            trees[-1] += [
                f" {place}/{direction}" for place, direction in zip(places, left, strict=True)
            ]
    sizes = [seen.map(seen.value_counts()) / len(y) for seen in trees]
    leak = roc_auc_score(y, sum(-np.log(size) / k for k, size in enumerate(sizes, 1)))
    assert trained["bank"].summary.facts["label leak auc"] == pytest.approx(leak, abs=1e-9)
    assert "label leak auc" not in both[0]["bank"].summary.facts
