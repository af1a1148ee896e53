"""The interface of a model that gradients train, and the built-in network."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from protocol.errors import InputError

# From margins to the loss's derivative by each of them. Both have shape (rows, outputs).
Slopes = Callable[[np.ndarray], np.ndarray]


class HorizontalModel(ABC):
    """A model that maps one flat vector of weights and a batch `x` to margins.

    A row has one margin for a binary or numeric label, and otherwise one for each class. The model
    does not compute the loss: it gets the loss's derivatives from `slopes(margins)`.

    A subclass may also set these attributes, which are 0 by default:

    buffers: How many weights at the end of the vector `gradient` changes itself, such as running
        means.
    intercepts: How many weights before the buffers are exempt from `reg_lambda`.
    """

    buffers = 0
    intercepts = 0

    @abstractmethod
    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        """Return a new vector of float32 or float64. `x` will have the same dtype."""

    @abstractmethod
    def margins(self, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the margins of the batch, with shape (rows, outputs)."""

    @abstractmethod
    def gradient(self, weights: np.ndarray, x: np.ndarray, slopes: Slopes) -> np.ndarray:
        """Return, in a new array, the loss's gradient for every weight that is not a buffer."""

    def input_gradient(self, weights: np.ndarray, x: np.ndarray, slopes: Slopes) -> np.ndarray:
        """Return the loss's gradient with respect to `x`. Only attacks and FedRobust need it."""
        raise InputError(f"attacks and fedrobust need {type(self).__name__}.input_gradient")

    def seed(self, rng: np.random.Generator) -> None:  # noqa: B027
        """Take the generator for the coming round, if the model draws random numbers."""


class Network(HorizontalModel):
    """The built-in model: dense layers with ReLU between them.

    With no hidden layer it is a linear model. The weight vector holds each layer's matrix, of shape
    (inputs, outputs), and then each layer's biases.
    """

    def __init__(self, sizes: Sequence[int], start: np.ndarray | float = 0.0) -> None:
        """`sizes` runs from the inputs to the outputs. The output biases start at `start`."""
        matrix_shapes = list(itertools.pairwise(sizes))
        bias_shapes = [(size,) for size in sizes[1:]]
        self._shapes = [*matrix_shapes, *bias_shapes]
        self._ends = np.cumsum([np.prod(shape) for shape in self._shapes]).tolist()
        self._start = start
        self.depth = len(sizes) - 1
        self.size = self._ends[-1]
        self.intercepts = sum(sizes[1:])

    def layers(self, weights: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the matrices and the biases, as views of `weights`."""
        spans = zip([0, *self._ends], self._ends, self._shapes, strict=False)
        parts = [weights[start:end].reshape(shape) for start, end, shape in spans]
        return parts[: self.depth], parts[self.depth :]

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        weights = np.zeros(self.size, np.float32 if self.depth > 1 else np.float64)
        matrices, biases = self.layers(weights)
        biases[-1][:] = self._start
        if self.depth > 1:
            for matrix in matrices:
                glorot_bound = (6 / sum(matrix.shape)) ** 0.5
                matrix[:] = rng.uniform(-1, 1, matrix.shape) * glorot_bound
        return weights

    def margins(self, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
        matrices, biases = self.layers(weights)
        return self._forward(matrices, biases, self._flat(x))[-1]

    def gradient(self, weights: np.ndarray, x: np.ndarray, slopes: Slopes) -> np.ndarray:
        activations, deltas = self._backward(weights, x, slopes)
        return self._summed(weights, activations, deltas)

    def clipped_gradient(
        self, weights: np.ndarray, x: np.ndarray, slopes: Slopes, bound: float
    ) -> np.ndarray:
        """Return the sum of the rows' gradients, after clipping each to the norm `bound`.

        A row's gradient in a layer is the outer product of two vectors, so its norm is the product
        of their norms and the gradient is never formed. A row whose gradient overflows adds
        nothing.
        """
        activations, deltas = self._backward(weights, x, slopes)
        squared_norms = sum(
            (np.einsum("ij,ij->i", inputs, inputs) + 1) * np.einsum("ij,ij->i", delta, delta)
            for inputs, delta in zip(activations, deltas, strict=True)
        )
        finite = np.isfinite(squared_norms)
        factors = bound / np.maximum(np.sqrt(squared_norms), bound)
        activations = [inputs[finite] for inputs in activations]
        deltas = [(delta * factors[:, None])[finite] for delta in deltas]
        return self._summed(weights, activations, deltas)

    def input_gradient(self, weights: np.ndarray, x: np.ndarray, slopes: Slopes) -> np.ndarray:
        _, deltas = self._backward(weights, x, slopes)
        matrices, _ = self.layers(weights)
        return (deltas[0] @ matrices[0].T).reshape(x.shape)

    def _summed(
        self, weights: np.ndarray, activations: list[np.ndarray], deltas: list[np.ndarray]
    ) -> np.ndarray:
        """Return the gradient summed over rows, from the results of `_backward`."""
        gradient = np.empty_like(weights)
        matrices, biases = self.layers(gradient)
        for inputs, delta, matrix, bias in zip(activations, deltas, matrices, biases, strict=True):
            np.matmul(inputs.T, delta, out=matrix)
            delta.sum(axis=0, out=bias)
        return gradient

    def _flat(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(len(x), self._shapes[0][0])

    def _forward(
        self, matrices: list[np.ndarray], biases: list[np.ndarray], x: np.ndarray
    ) -> list[np.ndarray]:
        """Return each layer's inputs, followed by the margins."""
        activations = [x]
        for layer, (matrix, bias) in enumerate(zip(matrices, biases, strict=True), 1):
            sums = activations[-1] @ matrix + bias
            activations.append(sums if layer == self.depth else np.maximum(sums, 0, out=sums))
        return activations

    def _backward(
        self, weights: np.ndarray, x: np.ndarray, slopes: Slopes
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return each layer's inputs, and the loss's derivatives by its pre-activations."""
        matrices, biases = self.layers(weights)
        *activations, margins = self._forward(matrices, biases, self._flat(x))
        deltas = [slopes(margins)]
        for matrix, inputs in zip(matrices[:0:-1], activations[:0:-1], strict=True):
            deltas.append(np.where(inputs > 0, deltas[-1] @ matrix.T, 0))
        return activations, deltas[::-1]


class ScoringNetwork(Network):
    """A network whose margin for a row is the same, to the last bit, in any batch.

    It multiplies each row separately, because BLAS rounds differently for batches of different
    sizes.
    """

    def margins(self, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(self._flat(x))[:, None]
        matrices, biases = self.layers(weights)
        margins = self._forward(matrices, biases, rows)[-1]
        return margins[:, 0]
