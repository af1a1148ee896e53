"""What a client makes of the server's weights, and the server of the clients' mean update."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from parties.horizontal.attacks import ATTACKS, Shift
from parties.horizontal.learner import Learner, Rows
from parties.horizontal.optimizers import new_optimizer


class Strategy(ABC):
    """Each party has its own instance. `rows` is a client's training rows; the server has none."""

    keeps_partial_work: ClassVar[bool] = False
    # Where the learning rate starts if none is chosen, for a linear model and for any other.
    default_rates: ClassVar[dict[str, tuple[float, float]]]

    def __init__(self, learner: Learner, rows: Rows | None = None) -> None:
        self.learner = learner
        self.parameters: Any = learner.parameters
        self.state: list[np.ndarray] = []  # what lasts from round to round; changed in place

    def steps(self, batches_per_epoch: int) -> int:
        """How many batches a client works through in a round, unless it has its own number."""
        return self.parameters.local_epochs * batches_per_epoch

    @abstractmethod
    def update(self, weights: np.ndarray, batches: Iterable[Rows], round: int) -> np.ndarray:
        """A client's update. The server gets their mean, weighted by rows."""

    @abstractmethod
    def apply(self, weights: np.ndarray, update: np.ndarray, round: int) -> np.ndarray:
        """The server's next weights."""

    def rate(self, round: int) -> float:
        parameters = self.parameters
        if parameters.learning_rate is not None:
            return parameters.learning_rate
        first = self.default_rates[parameters.optimizer][len(self.learner.layers) != 2]
        return first * (1 - parameters.momentum) * (1 - round / parameters.rounds) ** 2


class FedSGD(Strategy):
    """McMahan et al. (2017): clients send one gradient each, and the server takes the step."""

    default_rates: ClassVar = {"sgd": (1.0, 0.5), "adam": (0.2, 0.02)}

    def __init__(self, learner: Learner, rows: Rows | None = None) -> None:
        super().__init__(learner)
        if rows is None:
            self._optimizer = new_optimizer(self.parameters, learner.initial[: learner.trainable])
            self.state = self._optimizer.state

    def steps(self, batches_per_epoch: int) -> int:
        return 1

    def update(self, weights: np.ndarray, batches: Iterable[Rows], round: int) -> np.ndarray:
        local = weights.copy()
        (batch,) = batches
        gradient = self.learner.gradient(local, batch)
        return np.concatenate([gradient, (local - weights)[len(gradient) :]])

    def apply(self, weights: np.ndarray, update: np.ndarray, round: int) -> np.ndarray:
        weights, cut = weights.copy(), self.learner.trainable
        self._optimizer.step(weights[:cut], update[:cut].astype(weights.dtype), self.rate(round))
        weights[cut:] += update[cut:]
        return weights


class FedAvg(Strategy):
    """McMahan et al. (2017): clients take several steps, and the server averages the weights."""

    default_rates: ClassVar = {"sgd": (0.7, 0.4), "adam": (0.05, 0.01)}

    def update(self, weights: np.ndarray, batches: Iterable[Rows], round: int) -> np.ndarray:
        local, rate = weights.copy(), self.rate(round)
        trained = local[: self.learner.trainable]
        optimizer = new_optimizer(self.parameters, trained)
        for batch in batches:
            optimizer.step(trained, self.gradient(local, batch, weights), rate)
        return local - weights

    def gradient(self, local: np.ndarray, batch: Rows, shared: np.ndarray) -> np.ndarray:
        if self.parameters.adversarial:
            batch = ATTACKS[self.parameters.adversarial](self.learner, local, batch)
        return self.learner.gradient(local, batch)

    def apply(self, weights: np.ndarray, update: np.ndarray, round: int) -> np.ndarray:
        return (weights + update).astype(weights.dtype)


class FedProx(FedAvg):
    """Li et al. (2020): the local loss gains mu/2 |w - w_server|^2, and stragglers' work counts."""

    keeps_partial_work = True

    def gradient(self, local: np.ndarray, batch: Rows, shared: np.ndarray) -> np.ndarray:
        gradient = super().gradient(local, batch, shared)
        gradient += self.parameters.mu * (local - shared)[: len(gradient)]
        return gradient


class FedRobust(FedAvg):
    """Reisizadeh et al. (2020): minimise over w, and maximise over each client's own (L, d),

        loss(f_w(L x + d), y) - lambda |L - I|^2 - lambda |d|^2.

    Each step ascends in (L, d) and descends in w. (L, d) never leave the client.
    """

    def __init__(self, learner: Learner, rows: Rows | None = None) -> None:
        super().__init__(learner)
        if rows is not None:
            self.shift = Shift(rows)
            self.state = self.shift.parts

    def gradient(self, local: np.ndarray, batch: Rows, shared: np.ndarray) -> np.ndarray:
        penalty = self.parameters.shift_penalty
        rate = self.parameters.ascent_rate or 1 / (4 * penalty)  # halfway to the batch's worst
        ascents = self.shift.gradients(self.learner, local, batch)
        for part, ascent in zip(self.shift.parts, ascents, strict=True):
            part += rate * (ascent - 2 * penalty * part)
        return self.learner.gradient(local, self.shift.apply(batch))
