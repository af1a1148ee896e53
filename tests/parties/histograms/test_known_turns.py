"""In prediction, a turn that the partner knows takes no transfer, and yet opens nothing more."""

from collections import defaultdict
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from parties.core.threads import run_in_threads
from parties.histograms import hidden_routing, routing
from parties.trees import walk
from parties.trees.forest import Forest, Node, Tree
from parties.trees.rules import Rule, RuleBook
from protocol.crypto.paths import Walker
from protocol.messages.hiding import HiddenDirections
from protocol.messages.transfer import Choices
from tests.helpers.masks import assert_random_and_unrelated
from tests.helpers.trees import table
from tests.helpers.wire import Recorder

# A tree is written level by level, with a letter for each node of a full tree: b for the bank's
# split, t for the telco's, and - for no split. The telco's splits m and u have a mirrored rule,
# which applies at m and not at u.
SHAPES = {  # with the number of levels that take a transfer
    "t tt tttt": 0,
    "t tb tt--": 0,
    "t tb ttbt": 1,
    "b tt tttt": 1,
    "m tt tmut": 1,
    "t -u --um": 1,
    "b ut ttmu": 2,
    "t bt tttb ttmttttt": 2,
    "t tt bttt uttttttm": 1,
}


class Model:
    """Trees in which each split has a random column of its own, with some missing values."""

    def __init__(self, shapes, rows):
        self._random = np.random.default_rng(0)
        self._rows = rows
        self._columns = {"bank": {}, "telco": {}}
        self._rules = {"bank": [], "telco": []}
        self.goes_left = [{} for _ in shapes]  # for each tree, by position
        self._trees = [self._tree(*each) for each in zip(shapes, self.goes_left, strict=True)]

    def _tree(self, shape, goes_left):
        owners = dict(enumerate(shape.replace(" ", ""), start=1))
        nodes = [Node([1.0], 1)]
        positions = [1]
        for position, node in zip(positions, nodes, strict=True):  # both grow meanwhile
            if owners.get(position, "-") != "-":
                goes_left[position] = self._split(node, owners[position])
                node.left = len(nodes)
                positions += [2 * position, 2 * position + 1]
                nodes += [Node([float(child)], 1) for child in positions[-2:]]
        return Tree(nodes)

    def _split(self, node, owner):
        """Give the node a column and a rule, and return which rows go left."""
        party = "bank" if owner == "b" else "telco"
        node.party = None if party == "bank" else party
        node.record = len(self._rules[party])
        name = str(node.record)
        values = self._random.choice([0, 1, np.nan], self._rows, p=[0.47, 0.47, 0.06])
        self._columns[party][name] = values
        node.uses_mirrored = {"m": True, "u": False}.get(owner)
        mirrored = None if node.uses_mirrored is None else Rule(name, False, 0.5)
        self._rules[party].append(Rule(name, True, 0.5, mirrored=mirrored))
        return values == 0 if node.uses_mirrored else values != 1

    def leaves(self):
        """Return the position of each row's leaf in each tree, worked out in the clear."""
        leaves = np.ones((len(self._trees), self._rows), int)
        for at, goes_left in zip(leaves, self.goes_left, strict=True):
            for position, left in goes_left.items():
                here = at == position
                at[here] = 2 * position + ~left[here]
        return leaves

    def score(self, tap=None):
        """Return each row's margin, which is the sum of its leaves' positions."""
        forest = Forest([0.0], self._trees, self._rules["bank"])
        rules = RuleBook(self._rules["telco"])
        own, theirs = (table(pd.DataFrame(c, range(self._rows))) for c in self._columns.values())
        parts = {
            "bank": ("active", lambda context: routing.router(forest, True, context)(own)),
            "telco": ("passive", lambda context: routing.Answerer(rules, 99, context)(theirs)),
        }
        return run_in_threads(parts, tap=tap)["bank"][:, 0]


@pytest.fixture(autouse=True)
def by_level(monkeypatch):
    monkeypatch.setattr(hidden_routing, "MAX_GARBLED_PARTS", 0)


@pytest.fixture
def opened(monkeypatch):
    """All that the bank can unmask, at every one of the telco's splits: by tree and position."""
    seen = defaultdict(dict)
    read = Walker.read

    def read_everywhere(walker, masked, trees, slots, places):
        everywhere = np.indices((len(slots), places.shape[1]), np.int32)[0]
        bits = read(walker, masked, trees, slots, everywhere)
        for tree, slot, of_rows in zip(trees, slots, bits, strict=True):
            seen[tree][int(walker._positions[tree, slot])] = of_rows
        return read(walker, masked, trees, slots, places)

    monkeypatch.setattr(Walker, "read", read_everywhere)
    return seen


def is_above(position, leaf):
    return position in (leaf >> shift for shift in range(leaf.bit_length()))


def is_fair(bits):
    # A mean of at least 300 fair bits is this far from a half once in a hundred billion times.
    assert len(bits) >= 300
    return abs(bits.mean() - 0.5) < 0.2


@pytest.mark.parametrize(("shape", "levels"), SHAPES.items())
def test_only_levels_with_an_unknown_turn_take_transfers(shape, levels):
    rows = 640
    model = Model([shape], rows)
    tap = Recorder()
    assert (model.score(tap) == model.leaves()).all()
    sizes = [len(message.corrections) for message in tap.messages(Choices)]
    assert sizes.count(16 * rows) == levels


def assert_only_the_path_is_shown(leaf, shown, true):
    """Check what the rows of one leaf show at each split. Both mappings are by position."""
    masks = []
    for position, bits in shown.items():
        mask = bits ^ true[position]
        if is_above(position, leaf):
            assert not mask.any()
        elif bits.any():  # or else it is blank
            assert is_fair(bits) and is_fair(mask)
            masks.append(mask)
    assert all(is_fair(first ^ second) for first, second in combinations(masks, 2))


def test_off_its_path_a_row_gives_blanks_or_noise(opened):
    model = Model(list(SHAPES), rows=10_000)
    model.score()
    for tree, (shape, leaves) in enumerate(zip(SHAPES, model.leaves(), strict=True)):
        assert len(opened[tree]) == sum(map(shape.count, "tmu"))
        for leaf in np.unique(leaves).tolist():
            rows = leaves == leaf
            shown = {position: bits[rows] for position, bits in opened[tree].items()}
            true = {position: left[rows] for position, left in model.goes_left[tree].items()}
            assert_only_the_path_is_shown(leaf, shown, true)


@pytest.mark.parametrize("seed", range(10))
def test_random_forests_score_as_in_the_clear(seed, monkeypatch):
    """Trees that take a transfer and trees that do not lie side by side, in several messages."""
    monkeypatch.setattr("protocol.crypto.transfer._TRANSFERS_A_MESSAGE", 128)
    random = np.random.default_rng(seed)
    model = Model(["".join(random.choice(list("bttttmu"), 15)) for _ in range(6)], rows=101)
    assert (model.score() == model.leaves().sum(axis=0)).all()


def test_each_split_of_each_tree_and_part_is_masked_afresh(monkeypatch):
    part_rows = 400
    monkeypatch.setattr(walk, "MAX_PATHS", 2 * part_rows)
    model = Model(["b tt"] * 2, rows=2 * part_rows)
    tap = Recorder()
    model.score(tap)
    parts = [np.frombuffer(message.left, np.uint8) for message in tap.messages(HiddenDirections)]
    sent = np.hstack([np.unpackbits(part).reshape(4, part_rows) for part in parts])
    true = [goes_left[position] for goes_left in model.goes_left for position in (2, 3)]
    masks = (sent ^ true).reshape(8, part_rows)
    assert_random_and_unrelated(masks)
