"""A client's own work in a round: batches, local steps, tallies and the state that it keeps."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import msgspec
import numpy as np

from parties.context import Context
from parties.horizontal import rounds
from parties.horizontal.agreed import weights_of
from parties.horizontal.attacks import ATTACKS
from parties.horizontal.learner import Learner, Rows
from parties.horizontal.strategies import Strategy
from parties.table import Table

# For simulated stragglers: from the round and the planned steps to the steps that are in time.
Pace = Callable[[int, int], int]

_WORKING_SHARE = 0.8  # of the deadline; the rest is for the messages


class ClientCheckpoint(msgspec.Struct):
    round: int
    state: list[bytes]


class LocalWork:
    """A client's computing, on rows that never leave it."""

    def __init__(
        self,
        learner: Learner,
        training: Table,
        validation: Table,
        strategy_class: type[Strategy],
        context: Context,
    ) -> None:
        self._learner, self._context = learner, context
        self._number = list(context.roles).index(context.name)
        self._saves = 0
        agreement, rows = learner.agreement, learner.rows(training)
        # For steps, this client's rows weigh 1 on average. In sums, an average client weighs 1.
        weights = weights_of(training, agreement)
        self._training = replace(rows, weights=weights / weights.mean())
        self._share = weights.sum() / agreement.total_weight * agreement.clients
        unit = agreement.clients / agreement.sample_weight
        self._measured = [
            replace(part, weights=part.weights * unit) for part in (rows, learner.rows(validation))
        ]
        self._strategy = strategy_class(learner, self._training)

    def train(
        self, weights: np.ndarray, round: int, local_steps: int | None, pace: Pace
    ) -> np.ndarray | None:
        """This client's part of the round's sum, or None if its work was not done in time."""
        parameters, strategy = self._learner.parameters, self._strategy
        until = time.monotonic() + _WORKING_SHARE * (parameters.round_deadline or math.inf)
        tally = self._tally(weights, self._measured)
        rng = np.random.default_rng([parameters.seed, round, self._number])
        self._learner.model.seed(rng.spawn(1)[0])
        per_epoch = math.ceil(len(self._training) / (parameters.batch_size or len(self._training)))
        planned = local_steps or strategy.steps(per_epoch)
        allowed, done = pace(round, planned), 0
        if allowed < planned and not strategy.keeps_partial_work:
            return None

        def batches() -> Iterator[Rows]:
            nonlocal done
            for batch in itertools.islice(self._epochs(per_epoch, rng), allowed):
                yield batch
                done += 1
                if error := self._context.peer("server").error:
                    raise error
                if time.monotonic() > until:
                    return

        before = [array.copy() for array in strategy.state]
        update = strategy.update(weights, batches(), round)
        if not np.isfinite(update).all():
            for array, good in zip(strategy.state, before, strict=True):
                array[:] = good
        self._save(round)
        if done < planned and not strategy.keeps_partial_work:
            return None
        values = np.concatenate([update, [1.0], tally])
        values[: len(update) + 1] *= self._share
        return values

    def evaluate(self, weights: np.ndarray) -> np.ndarray:
        """The final tallies. Attacks are on the validation rows, if the job has any."""
        learner, parts = self._learner, list(self._measured)
        if learner.parameters.evaluate_attacks:
            validates = learner.parameters.validation_fraction or len(parts[1])
            rows = parts[1] if validates else parts[0]
            parts += [
                attack(learner, weights, rows) if rows else rows for attack in ATTACKS.values()
            ]
        return self._tally(weights, parts)

    def restore(self, next_round: int) -> None:
        """Go back to the state after the last round before `next_round` that this client was in."""
        checkpoints = self._context.checkpoints
        for step in reversed(checkpoints.steps()):
            saved = checkpoints.load(step, ClientCheckpoint)
            if saved.round < next_round:
                self._saves = step
                for array, data in zip(self._strategy.state, saved.state, strict=True):
                    array[:] = np.frombuffer(data, array.dtype).reshape(array.shape)
                return

    def _save(self, round: int) -> None:
        if self._strategy.state:
            self._saves += 1
            state = [array.tobytes() for array in self._strategy.state]
            self._context.checkpoints.save(self._saves, ClientCheckpoint(round, state))

    def _epochs(self, batches: int, rng: np.random.Generator) -> Iterator[Rows]:
        """Batches of nearly equal size, shuffled anew for each epoch, without end."""
        while True:
            if batches == 1:
                yield self._training
            else:
                order = rng.permutation(len(self._training))
                yield from map(self._training.take, np.array_split(order, batches))

    def _tally(self, weights: np.ndarray, parts: list[Rows]) -> np.ndarray:
        learner, count = self._learner, rounds.round_tallies(self._learner).count
        return np.concatenate(
            [count(learner.margins(weights, rows.x), rows.y, rows.weights) for rows in parts]
        )
