"""The split directions that cross the wire in training are masked, and no mask is used twice."""

import numpy as np
import pytest

from protocol.messages.hiding import HiddenDirections, HiddenSplits
from tests.helpers.masks import assert_random_and_unrelated
from tests.helpers.trees import boost, sample, table, train
from tests.helpers.wire import Recorder

ROWS = 800


@pytest.fixture(scope="module")
def run():
    """Two trees of two levels, in which the partner owns every split."""
    frame, y = sample(rows=ROWS)
    frame["constant"] = 1.0
    tables = {"bank": table(frame[["constant"]], y), "telco": table(frame[list("ace")])}
    tap = Recorder()
    trained = train(tables, boost(trees=2, depth=2, bins=4, learning_rate=0.01), tap=tap)
    assert [m.positions for m in tap.messages(HiddenSplits)] == [[1], [2, 3]] * 2
    return trained, tables, tap


def true_directions(trained, tables):
    """Whether each row goes left at each split: bool (trees, splits, rows)."""
    rules = trained["telco"].share.rules
    left = [rule.goes_left(tables["telco"].column(rule.column), slice(None)) for rule in rules]
    return np.reshape(left, (2, 3, ROWS))


def sent_directions(message, rows):
    return np.unpackbits(np.frombuffer(message.left, np.uint8)).reshape(-1, rows).view(bool)


def test_training_masks_each_split_of_each_tree_afresh(run):
    trained, tables, tap = run
    sent = np.vstack([sent_directions(message, ROWS) for message in tap.messages(HiddenDirections)])
    masks = sent.reshape(2, 3, ROWS) ^ true_directions(trained, tables)
    assert not masks[:, 0].any()  # every path starts at the root
    assert_random_and_unrelated(masks[:, 1:].reshape(4, ROWS))
