"""Hidden routing is prediction in which a partner learns nothing about a record's path.

    active -> passive   SplitPlaces     once a connection, answered with TransferKeys
    active -> passive   HiddenRows      for each part of a batch, and then for each level at which
                                        the partner has a split, the rows' turns (but for those in
                                        `known_turns`) and the exchange in `hidden_directions`
    active -> passive   GarbledRows     instead, for a part with few rows, and then the one
                                        exchange in `protocol.crypto.garbled_trees`
    active -> passive   RoutingDone

Garbled trees take more transfers and fewer round trips. They need every other split to be the
active party's, so only a job with one partner uses them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial

import numpy as np

from parties.core.table import Table
from parties.evaluation.profile import AnswerObserver
from parties.histograms import hidden_directions
from parties.histograms.hidden_directions import Splits
from parties.histograms.known_turns import Blanker, KnownTurns
from parties.trees import walk
from parties.trees.forest import Forest
from parties.trees.rules import BoundRules, RuleBook
from protocol.crypto import garbled_trees
from protocol.crypto.paths import Guide, Walker, level_of
from protocol.crypto.transfer import Chooser, Sender
from protocol.errors import LimitError
from protocol.messages.hiding import HiddenRows, SplitPlaces
from protocol.messages.scoring import GarbledRows
from protocol.messages.secureboost import RoutingDone
from protocol.transport.channel import Channel

MAX_GARBLED_PARTS = 2**17  # rows times splits and forks

# Reads a partner's answer: the paths that stand at one of its splits and go left.
_Directions = Callable[[], np.ndarray]


class _Places:
    """The places of one partner's splits, which both sides know. Arrays are (trees, slots).

    `has_mirrored` is by record number.
    """

    def __init__(self, message: SplitPlaces, has_mirrored: np.ndarray) -> None:
        shape = len(message.trees), max(map(len, message.trees), default=0)
        self.positions, self.records = np.zeros((2, *shape), np.int64)
        for tree, splits in enumerate(message.trees):
            positions, records = np.array(splits).T
            self.positions[tree, : len(splits)] = positions
            self.records[tree, : len(splits)] = records
        self._has_mirrored = has_mirrored[self.records]
        is_split = self.positions > 0
        self.plain_records = self.records[is_split & ~self._has_mirrored]
        self.mirrored_records = self.records[is_split & self._has_mirrored]
        levels = level_of(self.positions)
        self.levels = {}
        for level in np.unique(levels[is_split]).tolist():
            trees, slots = np.nonzero(levels == level)
            trees = trees.copy()  # contiguous, as kernels take them
            slots = slots.copy()
            self.levels[level] = Splits(trees, slots, self._has_mirrored[trees, slots])
        mask_words = shape[0] * -(-shape[1] // 64)  # that each row takes
        self.max_rows = max(walk.MAX_PATHS // max(mask_words, 1), 1)

    def records_at(self, level: int) -> np.ndarray:
        return self.records[self.levels[level].trees, self.levels[level].slots]

    @cached_property
    def known_turns(self) -> KnownTurns:
        return KnownTurns(self.positions, (self.positions > 0) & ~self._has_mirrored)

    @cached_property
    def layout(self) -> garbled_trees.Layout:
        return garbled_trees.Layout.of(self.positions, self._has_mirrored)

    @cached_property
    def max_garbled_rows(self) -> int:
        """The most rows that garbled trees take at once, which is 0 if the trees are too deep."""
        if not 0 < self.positions.max(initial=0) < garbled_trees.POSITIONS:
            return 0
        return MAX_GARBLED_PARTS // self.layout.size


class _Partner:
    """The active party's exchanges with one partner that has splits in the forest."""

    def __init__(self, forest: Forest, channel: Channel, is_only_partner: bool) -> None:
        self._channel = channel
        self._nodes = forest.flat
        self._is_only_partner = is_only_partner
        by_tree = {}
        for number, tree in enumerate(forest.trees):
            placed = zip(tree.positions(), tree.nodes, strict=True)
            splits = [(position, node) for position, node in placed if node.party == channel.peer]
            if splits:
                by_tree[number] = [(position, node.record) for position, node in splits]
        self._message = SplitPlaces(list(by_tree.values()))
        self._trees = np.array(list(by_tree))

        nodes = forest.splits(channel.peer)
        records = [node.record for node in nodes]
        has_mirrored, self._uses_mirrored = np.zeros((2, max(records) + 1), bool)
        has_mirrored[records] = [node.uses_mirrored is not None for node in nodes]
        self._uses_mirrored[records] = [bool(node.uses_mirrored) for node in nodes]
        self.places = _Places(self._message, has_mirrored)

        place_of_record = np.zeros(len(has_mirrored), np.int32)  # among the splits of its level
        for level, at_level in self.places.levels.items():
            place_of_record[self.places.records_at(level)] = np.arange(len(at_level.trees))
        is_split = self._nodes.owner == self._nodes.partners.index(channel.peer)
        self._place_of_node = np.full(len(is_split), -1, np.int32)
        self._place_of_node[is_split] = place_of_record[self._nodes.record[is_split]]
        self._chooser: Chooser | None = None

    def ask(self, level: walk.Level) -> _Directions | None:
        """Ask for the partner's directions at this level. None if it has no split there."""
        if not level.turns:
            self._ask_level = self._start_part(level)
        if len(level.turns) not in self.places.levels:
            return None
        return self._ask_level(level)

    def _start_part(self, roots: walk.Level) -> Callable[[walk.Level], _Directions]:
        """Announce some rows, and return the function that asks about each of their levels."""
        channel = self._channel
        rows = roots.at.shape[1]
        is_garbled = self._is_only_partner and rows <= self.places.max_garbled_rows
        if self._chooser is None:
            channel.send(self._message)
        channel.send(GarbledRows(rows) if is_garbled else HiddenRows(rows))
        self._chooser = self._chooser or Chooser(channel)
        if is_garbled:
            return self._ask_all_levels(roots, self._chooser)
        return partial(self._ask_one_level, Walker(self.places.positions, rows), self._chooser)

    def _ask_one_level(self, walker: Walker, chooser: Chooser, level: walk.Level) -> _Directions:
        depth = len(level.turns)
        while walker.turns < depth:
            trees = self.places.known_turns.trees_with_transfer(walker.turns)
            walker.turn(level.turns[walker.turns][self._trees], chooser, trees)
        read = hidden_directions.ask(
            self.places.levels[depth],
            self._uses_mirrored[self.places.records_at(depth)],
            level.at.shape[1],
            walker,
            chooser,
            self._channel,
        )
        return partial(read, self._place_of_node.take(level.at))

    def _ask_all_levels(
        self, roots: walk.Level, chooser: Chooser
    ) -> Callable[[walk.Level], _Directions]:
        """Ask for garbled trees, from which every level is then read without a message."""
        read = garbled_trees.ask(
            self.places.layout,
            ~roots.own_rules.all_go_left(self._fork_records, roots.rows, use_mirrored=False),
            self._uses_mirrored[self.places.mirrored_records],
            chooser,
            self._channel,
        )

        @cache
        def words() -> np.ndarray:
            of_all_trees = np.zeros(roots.at.shape, np.uint64)
            of_all_trees[self._trees] = read()
            return of_all_trees

        def directions(level: walk.Level) -> np.ndarray:
            return (words() & self._bit_of_node.take(level.at)) != 0

        return lambda level: partial(directions, level)

    @cached_property
    def _bit_of_node(self) -> np.ndarray:
        """The bit of each of the partner's splits in a garbled word, and 0 for other nodes."""
        is_split = self._place_of_node >= 0
        return is_split.astype(np.uint64) << self._nodes.position.astype(np.uint64)

    @cached_property
    def _fork_records(self) -> np.ndarray:
        """The number of this party's own rule at each fork."""
        nodes = self._nodes
        forks = self.places.layout.forks
        trees = nodes.roots.searchsorted(np.arange(len(nodes.record)), "right") - 1
        placed = zip(trees.tolist(), nodes.position.tolist(), strict=True)
        record_at = dict(zip(placed, nodes.record.tolist(), strict=True))
        wanted = zip(self._trees[forks.trees].tolist(), forks.positions.tolist(), strict=True)
        return np.array([record_at[place] for place in wanted], np.intp)


class HiddenRouter:
    """The active party's side of one connection. Calling it returns a table's margins."""

    def __init__(
        self, forest: Forest, channels: Sequence[Channel], observer: AnswerObserver | None = None
    ) -> None:
        self._forest = forest
        self._channels = channels
        self._observer = observer
        # The job's partners are counted, since none may learn whether another has any split.
        self._partners = [
            _Partner(forest, channel, is_only_partner=len(channels) == 1)
            for channel in channels
            if channel.peer in forest.flat.partners
        ]

    def __call__(self, table: Table) -> np.ndarray:
        def ask(level: walk.Level) -> Iterator[np.ndarray]:
            asked = [partner.ask(level) for partner in self._partners]
            return (read() for read in asked if read is not None)

        max_rows = min((partner.places.max_rows for partner in self._partners), default=len(table))
        margins = walk.margins(self._forest, table, ask, max_rows, self._observer)
        for channel in self._channels:
            channel.send(RoutingDone())
        return margins


class HiddenAnswers:
    """A passive party's side of one connection. Making one makes its keys, and sends nothing."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._sender = Sender(channel, ahead=True)

    def start(self, message: SplitPlaces, rules: RuleBook, max_questions: int) -> None:
        """Check the places of the splits, and answer with the keys."""
        channel = self._channel
        records = [record for splits in message.trees for _, record in splits]
        channel.require(sorted(records) == list(range(len(rules))), "other splits than the model's")
        positions = [[position for position, _ in splits] for splits in message.trees]
        are_distinct = all(len(set(in_tree)) == len(in_tree) for in_tree in positions)
        channel.require(are_distinct, "two splits in one place")
        # Of a tree's splits at one level, a record's path opens one.
        levels = [{position.bit_length() for position in in_tree} for in_tree in positions]
        if sum(map(len, levels)) > max_questions:
            raise LimitError(
                f"{channel.peer} asked more about a record than routing needs", "consent"
            )
        self._sender.send_keys()
        self._places = _Places(message, rules.has_mirrored)

    def answer_by_level(self, rows: range, rules: BoundRules) -> None:
        """Answer HiddenRows, for these rows of the table to which the rules are bound."""
        places = self._places
        channel = self._channel
        channel.require(0 < len(rows) <= places.max_rows, "an impossible number of records")

        def goes_left(records: np.ndarray, splits: np.ndarray, use_mirrored: bool) -> np.ndarray:
            return rules.all_go_left(records[splits], slice(rows.start, rows.stop), use_mirrored)

        guide = Guide(places.positions, len(rows))
        blanker = Blanker(places.known_turns, len(rows))
        for level, splits in places.levels.items():
            # The directions come first, while the active party works out the turns.
            at_level = partial(goes_left, places.records_at(level))
            directions = hidden_directions.packed_directions(splits, at_level, len(rows))
            directions = blanker.blank(splits, directions)
            while guide.turns < level:
                guide.turn(self._sender, places.known_turns.trees_with_transfer(guide.turns))
            hidden_directions.answer(splits, directions, len(rows), guide, self._sender, channel)

    def answer_garbled(self, rows: range, rules: BoundRules) -> None:
        """Answer GarbledRows, for these rows of the table to which the rules are bound."""
        places = self._places
        channel = self._channel
        channel.require(0 < len(rows) <= places.max_garbled_rows, "an impossible number of records")
        part = slice(rows.start, rows.stop)
        left = rules.all_go_left(places.plain_records, part, use_mirrored=False)
        by_rule = [rules.all_go_left(places.mirrored_records, part, use) for use in (False, True)]
        garbled_trees.answer(places.layout, left, np.array(by_rule), self._sender, channel)
