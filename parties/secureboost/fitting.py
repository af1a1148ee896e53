"""A fit trains one model on one choice of training rows, with or without partners.

This module runs at the active party.
"""

from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from parties.core.context import Progress
from parties.core.hooks import NO_HOOKS, Hooks, RoundCall
from parties.core.labels import LOG_LINKED, Target, row_weights
from parties.core.table import Table
from parties.evaluation import metrics
from parties.histograms.scheme import ActiveSide, Growth
from parties.secureboost.federation import Federation
from parties.secureboost.leak import Exposure
from parties.secureboost.parameters import VerticalParameters
from parties.secureboost.schemes import scheme_for
from parties.trees.forest import Forest, Tree
from parties.trees.methods import method_for
from parties.trees.own_columns import OwnColumns
from parties.trees.questions import count_directions
from parties.trees.statistics import Statistics, sum_bits
from parties.trees.stopping import EarlyStopping
from parties.trees.weighted_bins import bin_by_weight
from protocol.errors import InputError
from protocol.text import Option

# Readies the partners for a tree, given the number of rounds that are planned after its own.
Invite = Callable[[Growth, int], ActiveSide]

_LEVEL_TOLERANCE = 0.1


class Fit(msgspec.Struct):
    """The whole state of a model in training, which can be saved as a checkpoint."""

    forest: Forest
    margins: bytes  # of every row, at the last round
    best_margins: bytes = b""  # at the round that early stopping would keep
    history: list[dict[str, float]] = []
    kept_rounds: int = 0
    finished: bool = False
    exposure: Exposure = msgspec.field(default_factory=Exposure)
    # For each partner's split, by its question: how many rows went right, and how many left.
    direction_counts: dict[str, tuple[int, int]] = msgspec.field(default_factory=dict, name="ways")
    has_callbacks: bool = False


class Fitter:
    """The training loop, which fits a table's `training` rows and validates on the others.

    The user's functions get rows in the order of their `positions` in the user's own table.
    """

    def __init__(
        self,
        table: Table,
        target: Target,
        training: np.ndarray,
        parameters: VerticalParameters,
        progress: Progress,
        hooks: Hooks = NO_HOOKS,
        positions: np.ndarray | None = None,
    ) -> None:
        if table.offsets is not None and target.width > 1:
            raise InputError(
                "{} is for one margin a row, and classes have one each", Option("offset")
            )
        self._table = table
        self._target = target
        self.training = training
        self._parameters = parameters
        self._progress = progress
        self.y = target.encode(table.labelled())
        weights = row_weights(table, target)
        self._weights = np.ones(len(table)) if weights is None else weights
        if not self._weights[training].any():
            raise InputError("every training row has a weight of 0")
        self._leaks = target.objective == "binary" and not scheme_for(parameters).hides_rows
        is_bounded = weights is None and bool(target.classes)
        self._bits = sum_bits(int(training.sum()), is_bounded)
        self._method = method_for(parameters, target)
        self._hooks = hooks
        self._is_weighted = weights is not None
        self._rows: dict[str, np.ndarray | slice] = {"train": slice(None)}
        # Gathering rows in the user's order is slow, and only the user's functions can tell.
        if not (hooks.plan.objective or hooks.plan.metric):
            positions = None
        if positions is not None or not training.all():
            order = np.arange(len(table)) if positions is None else np.argsort(positions)
            self._rows = {"train": order[training[order]], "validation": order[~training[order]]}
        metric = hooks.plan.metric or self._method.metric
        self._stopping = EarlyStopping(
            metric,
            maximise=hooks.plan.maximise or metric in metrics.HIGHER_IS_BETTER,
            patience=0 if training.all() else parameters.early_stopping_rounds,
        )

    def start(self, earlier: Forest | None = None, margins: np.ndarray | None = None) -> Fit:
        """Return a fit without trees, or one that continues an earlier model with these margins.

        A fit's margins include the rows' offsets, and those of a model do not.
        """
        if earlier is not None and margins is not None:
            forest = msgspec.convert(msgspec.to_builtins(earlier), Forest)
        else:
            forest = Forest(self._base())
            margins = np.tile(forest.base, (len(self._table), 1))
        margins = self._table.with_offsets(margins)
        return Fit(forest, margins.tobytes(), has_callbacks=self._hooks.plan.callbacks)

    def rounds(
        self, fit: Fit, invite: Invite | None = None, with_metrics: bool = True
    ) -> Iterator[dict[str, float]]:
        """Take the fit to its end, and yield each round's metrics.

        Without `with_metrics`, they are measured only if they decide when the fit stops.
        """
        is_measured = with_metrics or self._stopping.patience or fit.has_callbacks
        parameters = self._parameters
        self._catch_up_callbacks(fit)
        with self._progress.phase("binning"):
            bins = bin_by_weight(self._table, self.training, self._weights, parameters.bins)
            own = OwnColumns(self._table, bins, fit.forest.rules)
        while not fit.finished:
            margins = np.frombuffer(fit.margins).reshape(len(self._table), -1).copy()
            grown = list(self._round(fit, margins, own, invite))
            for tree, leaves in grown:
                fit.direction_counts |= count_directions(tree, len(fit.forest.trees), leaves)
                fit.forest.trees.append(tree)
                margins[:, tree.outputs] += np.array([node.value for node in tree.nodes])[leaves]
            fit.margins = margins.tobytes()
            with self._progress.phase("metrics"):
                all_leaves = [leaves for _, leaves in grown]
                fit.history.append(self._metrics(margins, all_leaves) if is_measured else {})
            self._decide(fit)
            yield fit.history[-1]

    def outputs(self, fit: Fit) -> np.ndarray:
        """Return the finished model's outputs for every row."""
        margins = np.frombuffer(fit.best_margins or fit.margins)
        return self._target.outputs(margins.reshape(len(self._table), -1))

    def warn_of_level(self, fit: Fit) -> None:
        """Warn if a model without an intercept has not yet reached the level of the labels."""
        if self._table.offsets is None or self._target.objective not in LOG_LINKED:
            return
        weights = self._weights * self.training
        ratio = (weights @ self.outputs(fit)[:, 0]) / (weights @ self.y)
        if abs(ratio - 1) > _LEVEL_TOLERANCE:
            mean_offset = weights @ self._target.outputs(self._table.offsets[:, None])[:, 0]
            self._progress.warn(
                f"predictions total {ratio:.3g} times the labels. As in XGBoost, an offset "
                "replaces the intercept: grow more trees, or add "
                f"{np.log(weights @ self.y / mean_offset):.3g} to the offset in every table"
            )

    def _base(self) -> list[float]:
        if self._table.offsets is not None:
            return [0.0]  # as in XGBoost, whose base_margin replaces the intercept
        return self._method.start(self.y[self.training], self._weights[self.training])

    def _statistics(self, margins: np.ndarray) -> np.ndarray:
        """Return every row's statistics. Validation rows take no part, and get zeros."""
        rows = self._rows["train"]
        method = self._method
        values = np.zeros((len(margins), method.trees * method.slots))
        if self._target.objective == "custom":
            weights = self._weights[rows] if self._is_weighted else None
            values[rows] = self._hooks.derivatives(self.y[rows], margins[rows], weights)
        else:
            values[rows] = method.statistics(self.y[rows], margins[rows], self._weights[rows])
        return values

    def _round(
        self, fit: Fit, margins: np.ndarray, own: OwnColumns, invite: Invite | None
    ) -> Iterator[tuple[Tree, np.ndarray]]:
        """Grow a round's trees, and yield each with the leaf that every row reaches."""
        parameters = self._parameters
        method = self._method
        number = len(fit.forest.trees) // method.trees
        # Seeded by the round, so that a resumed or extended run draws what an unbroken one does.
        random = np.random.default_rng([parameters.seed, number])
        sampled = self.training.copy()
        sampled[sampled] = random.random(np.count_nonzero(sampled)) < parameters.subsample
        statistics = Statistics.of(self._statistics(margins), sampled, self._bits)
        rounds_left = parameters.trees - len(fit.history) - 1
        for output in range(method.trees):
            tree = Growth(statistics, slice(output * method.slots, (output + 1) * method.slots))
            side = (
                invite(tree, rounds_left) if invite and number >= parameters.local_trees else None
            )
            partners = side.partners if side else []
            source = Federation(own, side, tree, self._progress)
            total = np.array([column.sum() for column in tree.values.T])
            nodes, kept_as = method.grow(source, total, statistics.steps[tree.slots], random)
            if side:
                with self._progress.phase("partners' histograms"):
                    side.end_tree(tree)
            names = [partner.channel.peer for partner in partners if len(partner.columns)]
            if self._leaks and names:
                fit.exposure.add(tree, self.training, parameters.depth, names, source.split_by)
            nodes, leaves = tree.finish(nodes, kept_as)
            yield Tree(nodes, output), leaves

    def _metrics(self, margins: np.ndarray, leaves: list[np.ndarray]) -> dict[str, float]:
        target = self._target
        outputs = self._target.outputs(margins)
        result: dict[str, float] = {}
        for part, rows in self._rows.items():
            values = self._measure(rows, outputs[rows])
            result |= {f"{part}_{name}": value for name, value in values.items()}
        if target.classes:
            y = self.y[self.training].astype(int)
            purities = [_purity(y, tree_leaves[self.training]) for tree_leaves in leaves]
            result["leaf_purity"] = float(np.mean(purities))
        return result

    def _measure(self, rows: np.ndarray | slice, outputs: np.ndarray) -> dict[str, float]:
        """Return the metrics of some rows. One that the user chose comes first, to be displayed."""
        table = self._table
        y = self.y[rows]
        weights = None if table.weights is None else table.weights[rows]
        offsets = None if table.offsets is None else table.offsets[rows]
        watched = self._stopping.metric
        values = metrics.evaluate(self._target, y, outputs, weights, offsets, also=watched)
        if not values:
            return values
        if loss := self._method.own_loss:
            values["loss"] = float(np.average(loss.row_losses(y, outputs), weights=weights))
        if self._hooks.plan.metric:
            values[watched] = self._hooks.measure(y, outputs, weights)
        if self._parameters.eval_metric and watched in values:
            return {watched: values[watched]} | values
        return values

    def _catch_up_callbacks(self, fit: Fit) -> None:
        """Show the callbacks of a resumed fit its earlier rounds, so that they decide alike."""
        if fit.has_callbacks != self._hooks.plan.callbacks:
            began = "with" if fit.has_callbacks else "without"
            raise InputError(f"this run began {began} callbacks, so it must resume {began} them")
        if fit.has_callbacks:
            for number in range(len(fit.history)):
                self._hooks.after_round(self._round_call(fit, number))

    def _round_call(self, fit: Fit, number: int) -> RoundCall:
        is_last = fit.finished and number == len(fit.history) - 1
        return RoundCall(number, fit.history[number], self._stopping.metric, is_last)

    def _decide(self, fit: Fit) -> None:
        """Note in the fit whether it is finished, and which rounds it keeps."""
        parameters = self._parameters
        method = self._method
        done = len(fit.history)
        kept_before = fit.kept_rounds
        # Local trees may level off before any partner has had its turn.
        earlier_rounds = len(fit.forest.trees) // method.trees - done
        local_rounds = parameters.local_trees - earlier_rounds
        fit.kept_rounds, fit.finished = self._stopping.decide(
            fit.history, parameters.trees, local_rounds
        )
        if fit.has_callbacks:
            verdict = self._hooks.after_round(self._round_call(fit, done - 1))
            fit.finished |= verdict.stop
            fit.kept_rounds = verdict.best_rounds or fit.kept_rounds
            if fit.kept_rounds not in (kept_before, done):  # whose margins are gone
                raise InputError(
                    "a callback may name only the current round as best_iteration, and a resumed "
                    "run needs the callbacks that it began with"
                )
        if (self._stopping.patience or fit.has_callbacks) and fit.kept_rounds == done:
            fit.best_margins = fit.margins
        if fit.finished and fit.kept_rounds < done:
            del fit.forest.trees[(fit.kept_rounds - done) * method.trees :]


def _purity(y: np.ndarray, leaves: np.ndarray) -> float:
    """Return the fraction of rows that belong to the commonest class of their leaf."""
    classes = y.max() + 1
    counts = np.bincount(leaves * classes + y, minlength=(leaves.max() + 1) * classes)
    return counts.reshape(-1, classes).max(axis=1).sum() / len(y)
