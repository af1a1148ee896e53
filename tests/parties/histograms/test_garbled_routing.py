"""With one partner, a few records are scored in one exchange."""

import numpy as np
import pytest

from parties.histograms import hidden_routing
from parties.secureboost.algorithm import Trees
from parties.trees import walk
from protocol.errors import ProtocolError
from protocol.messages.hiding import HiddenRows
from protocol.messages.scoring import GarbledRows
from protocol.messages.transfer import TransferKeys
from tests.helpers.trees import ask, boost, sample, table, train
from tests.helpers.wire import Recorder, rewriting

ROWS = 120


@pytest.fixture(scope="module")
def model():
    """Trees with splits of both parties, some of them mirrored, and records with missing values."""
    frame, y = sample(rows=ROWS, categories=True, missing=0.2)
    tables = {"bank": table(frame.iloc[:, :2], y), "telco": table(frame.iloc[:, 2:])}
    trained = train(tables, boost(trees=3, depth=4, bins=4, min_child_weight=0.1))
    forest = trained["bank"].share.forest
    assert forest.splits(None)
    assert {node.uses_mirrored for node in forest.splits("telco")} == {None, False, True}
    return trained, tables


def test_garbled_trees_score_as_levels_do_also_in_parts(model, monkeypatch):
    monkeypatch.setattr(walk, "MAX_PATHS", 3 * 50)
    garbled = Recorder()
    margins = ask(*model, tap=garbled)
    assert [message.count for message in garbled.messages(GarbledRows)] == [50, 50, 20]

    monkeypatch.setattr(hidden_routing, "MAX_GARBLED_PARTS", 0)
    by_level = Recorder()
    assert (ask(*model, tap=by_level) == margins).all()
    assert len(by_level.messages(HiddenRows)) == 3


def test_any_record_takes_one_exchange_of_the_same_size(model):
    trained, tables = model
    seen = []
    for row in range(3):
        tap = Recorder()
        ask(trained, {name: own.take(np.array([row])) for name, own in tables.items()}, tap=tap)
        # Each side's first message only sets up the connection.
        seen.append([(frame.kind, len(frame.body)) for *_, frame in tap.frames if frame.number])
    assert seen[0] == seen[1] == seen[2]
    kinds = [kind for kind, _ in seen[0]]
    assert kinds == ["GarbledRows", "Choices", "GarbledTrees", "RoutingDone"]


def test_keys_made_ahead_are_sent_only_on_request_and_serve_one_connection(model, monkeypatch):
    expected = ask(*model)
    make_answerer = Trees.answerer

    def prepared(algorithm, share, context):
        answerer = make_answerer(algorithm, share, context)
        algorithm.prepare_answerer(answerer)
        return answerer

    monkeypatch.setattr(Trees, "answerer", prepared)
    tap = Recorder()
    for _ in range(2):
        assert (ask(*model, tap=tap) == expected).all()
    first, second = tap.messages(TransferKeys)
    assert first != second
    assert tap.frames[0][2].kind == "SplitPlaces"


@pytest.mark.parametrize(("count", "fault"), [(0, "impossible number"), (ROWS + 1, "out of order")])
def test_a_partner_garbles_only_the_records_that_were_announced(model, count, fault):
    with pytest.raises(ProtocolError, match=fault):
        ask(*model, tap=rewriting(GarbledRows, lambda message: {"count": count}))
