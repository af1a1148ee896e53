"""The strategies by which the server aggregates the clients' updates and applies the result."""

from collections.abc import Sequence

import numpy as np


class Strategy:
    """The server's part of a round. A subclass overrides `aggregate`, `apply` or both.

    Weights are one flat array. An update points in the direction in which its client wants them to
    move: it is the client's weights minus the server's or, in fedsgd, the negative gradient.

    A subclass may also set these attributes:

    state: The arrays that checkpoints keep and a resumed run restores. Their shapes must not
        change.
    min_clients: A round with fewer updates than this leaves the model as it was.
    """

    state: Sequence[np.ndarray] = ()
    min_clients = 1

    def start(self, weights: np.ndarray) -> None:
        """Set up `state` for the first weights. A resumed run then fills it from its checkpoint."""

    def aggregate(self, updates: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Combine `updates`, of shape (clients, weights), into one. An average client has size 1.

        A secure sum gives this mean. Any other rule must see each client's update, and so needs
        `insecure_plain_sums`.
        """
        return np.average(updates, axis=0, weights=sizes)

    def apply(self, weights: np.ndarray, update: np.ndarray, round: int) -> np.ndarray:
        """Return the next weights. Rounds count from 0."""
        return weights + update


# Server optimisers.


class Momentum(Strategy):
    """Server momentum (Hsu et al., 2019): m = momentum m + update, then w += rate m."""

    def __init__(self, rate: float, momentum: float) -> None:
        self.rate = rate
        self.momentum = momentum

    def start(self, weights: np.ndarray) -> None:
        self.state = [np.zeros(len(weights))]

    def apply(self, weights: np.ndarray, update: np.ndarray, round: int) -> np.ndarray:
        (velocity,) = self.state
        velocity *= self.momentum
        velocity += update
        return weights + self.rate * velocity


class _Adaptive(Momentum):
    """The base of the adaptive server optimisers of Reddi et al. (2021).

    The step is w += rate m / (sqrt(v) + tau), where m is the running mean of the updates.
    Subclasses differ in how v follows the squared updates.
    """

    beta_2 = 0.99
    tau = 1e-3

    def start(self, weights: np.ndarray) -> None:
        self.state = [np.zeros(len(weights)), np.zeros(len(weights))]

    def direction(self, update: np.ndarray, change_in_v: np.ndarray) -> np.ndarray:
        m, v = self.state
        m += (1 - self.momentum) * (update - m)
        v += (1 - self.beta_2) * change_in_v
        return m / (np.sqrt(v) + self.tau)


class Adam(_Adaptive):
    """FedAdam, in which v is the running mean of the squared updates.

    The bias correction is Flower's, which counts one step ahead.
    """

    def apply(self, weights: np.ndarray, update: np.ndarray, round: int) -> np.ndarray:
        step = round + 2
        rate = self.rate * (1 - self.beta_2**step) ** 0.5 / (1 - self.momentum**step)
        return weights + rate * self.direction(update, update**2 - self.state[1])


class Yogi(_Adaptive):
    """FedYogi, in which v moves towards the squared update by a step that does not grow with v."""

    def apply(self, weights: np.ndarray, update: np.ndarray, round: int) -> np.ndarray:
        square = update**2
        change = square * np.sign(square - self.state[1])
        return weights + self.rate * self.direction(update, change)


# Robust rules.


class _Robust(Strategy):
    """The base of the aggregation rules that withstand `faulty` wrong updates a round.

    They ignore the clients' sizes, because a faulty client could claim any size.
    """

    def __init__(self, faulty: int) -> None:
        self.faulty = faulty
        self.min_clients = 2 * faulty + 1


class Median(_Robust):
    """The rule that takes each weight's median (Yin et al., 2018)."""

    def aggregate(self, updates: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.median(updates, axis=0)


class TrimmedMean(_Robust):
    """The rule that takes each weight's trimmed mean (Yin et al., 2018).

    The `faulty` lowest and the `faulty` highest values are left out.
    """

    def aggregate(self, updates: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.sort(updates, axis=0)[self.faulty : len(updates) - self.faulty].mean(axis=0)


class Krum(_Robust):
    """The rule that picks the update nearest to its n - faulty - 2 nearest neighbours.

    It is from Blanchard et al. (2017).
    """

    def aggregate(self, updates: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        neighbours = max(len(updates) - self.faulty - 2, 1)
        distances = np.array([((updates - update) ** 2).sum(axis=1) for update in updates])
        scores = np.sort(distances)[:, 1 : neighbours + 1].sum(axis=1)
        return updates[scores.argmin()]


RULES = {"median": Median, "trimmed-mean": TrimmedMean, "krum": Krum}
