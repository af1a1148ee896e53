"""The active party's grower sees one set of columns: its own, and then those of each partner."""

from dataclasses import replace

import numpy as np

from parties.core.context import Progress
from parties.histograms.scheme import ActiveSide, Growth, SumsQuestion
from parties.trees.grower import Branch
from parties.trees.own_columns import BinCut, OwnColumns
from parties.trees.splits import Columns, Split


class Federation:
    """The grower's `Source` over all parties. It sums and splits rows, and keeps `tree` current.

    Without a `side`, the tree grows on this party's columns alone.
    """

    def __init__(
        self, own: OwnColumns, side: ActiveSide | None, tree: Growth, progress: Progress
    ) -> None:
        partners = side.partners if side else []
        parts = [own.columns, *(partner.columns for partner in partners)]
        self.columns = Columns.join(parts)
        self._own = own
        self._side = side
        self._partners = partners
        self._tree = tree
        self._progress = progress
        # Owner 0 is this party, and owner i the i-th partner.
        self._owner = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        self._first_column = np.searchsorted(self._owner, np.arange(len(parts)))
        self._first_bin = np.cumsum([0, *(part.bin_count for part in parts)])
        self._min_rows = np.array([1, *(partner.min_node_rows for partner in partners)])
        # For each node, a flag for each owner: whether the node has enough rows for that owner.
        self._answers_for = [self._min_rows <= np.count_nonzero(tree.statistics.sampled)]
        self.split_by: dict[int, str] = {}  # by position, the partner that splits there

    def usable(self, node: int) -> np.ndarray:
        return self._answers_for[node][self._owner]

    def histograms(self, nodes: list[int], columns: np.ndarray) -> np.ndarray:
        tree = self._tree
        questions = {}
        targets = {}  # by partner, where its sums go in the result
        for owner, partner in enumerate(self._partners, 1):
            name = partner.channel.peer
            indices = [i for i, node in enumerate(nodes) if self._answers_for[node][owner]]
            questions[name] = SumsQuestion(
                [nodes[i] for i in indices], columns[self._owner == owner]
            )
            targets[name] = indices, slice(*self._first_bin[owner : owner + 2])
        with self._progress.phase("partners' histograms"):
            # Without partners there is nothing to read, and `dict()` says so.
            read = self._side.ask_sums(tree, questions) if self._side else dict
        sums = np.zeros((len(nodes), self.columns.bin_count, tree.values.shape[1]), np.int64)
        with self._progress.phase("own columns"):
            own_sums = self._own.histograms(tree.values, tree.places(nodes), len(nodes))
            sums[:, : self._first_bin[1]] = own_sums
        with self._progress.phase("partners' histograms"):
            for name, partner_sums in read().items():
                sums[targets[name]] = partner_sums
        return sums

    def split(self, splits: dict[int, Split], first_child: int) -> list[Branch]:
        tree = self._tree
        branches = []
        with self._progress.phase("splitting"):
            records, left = self._make(splits)
            counts, sums = tree.divide(list(splits), left)
            for place, (node, split) in enumerate(splits.items()):
                owner = self._owner[split.column]
                left_rows, right_rows = counts[place].tolist()
                # Subtraction would reveal a small child from its sibling, so both lose the partner.
                large_enough = self._min_rows <= min(left_rows, right_rows)
                self._answers_for += [self._answers_for[node] & large_enough] * 2
                party = None
                if owner:
                    channel = self._partners[owner - 1].channel
                    agrees = np.array_equal(sums[place, 0], split.left_sums)
                    channel.require(agrees, "a split that contradicts its histogram")
                    party = channel.peer
                    self.split_by[tree.positions[node]] = party
                column = int(split.column - self._first_column[owner])
                branches.append(Branch(party, column, records[node], left_rows <= right_rows))
        return branches

    def _make(self, splits: dict[int, Split]) -> tuple[dict[int, int], np.ndarray]:
        """Have each split recorded by its owner.

        Returns each node's record number, and whether each row goes left at one of the splits.
        """
        records: dict[int, int] = {}
        asked = []
        in_order = sorted(splits.items(), key=lambda item: self._tree.positions[item[0]])
        for owner, partner in enumerate(self._partners, 1):
            partner_splits = {
                node: replace(split, column=int(split.column - self._first_column[owner]))
                for node, split in in_order
                if self._owner[split.column] == owner
            }
            if partner_splits:
                asked.append((partner_splits, partner.ask_directions(self._tree, partner_splits)))
        left = np.zeros(len(self._tree.values), bool)
        own_cuts = {
            node: BinCut(split.column, split.left, split.next_bin)
            for node, split in splits.items()
            if not self._owner[split.column]
        }
        if own_cuts:
            places = self._tree.places(list(own_cuts))
            first_record, left = self._own.split(list(own_cuts.values()), places)
            records |= {node: record for record, node in enumerate(own_cuts, first_record)}
        for nodes, read in asked:
            first_record, partner_left = read()
            records |= {node: record for record, node in enumerate(nodes, first_record)}
            left |= partner_left
        return records, left
