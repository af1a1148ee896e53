"""Conjugate gradients for H w = b, where each party holds its own entries of w.

Both losses are least squares, since the second-order logistic loss of a margin z and a label
y = +-1 is log 2 - 1/2 + (z - 2y)^2 / 8. With standardised features X, weights S of mean 1 and a
target t, H is X'SX / rows plus the penalty, and b is X'St / rows.

Each party preconditions with its own block of H, so only correlation between parties takes steps:
with two parties and no weights, at most one more than twice the smaller number of features.
"""

import numpy as np

from parties.linear.collinearity import pseudo_inverse
from parties.linear.products.plan import DIRECTION_BITS, DIRECTION_RANGE_BITS


class Descent:
    """One party's part of the conjugate gradient method.

    The step length and the momentum are the same for all parties.
    """

    def __init__(
        self, gram: np.ndarray, penalty: np.ndarray, correlations: np.ndarray, free: np.ndarray
    ) -> None:
        """Coefficients that are not `free` stay 0."""
        self._penalty = penalty
        self._preconditioner = np.zeros_like(gram)
        block = np.ix_(free, free)
        self._preconditioner[block] = pseudo_inverse((gram + np.diag(penalty))[block])
        self._negative_gradient = correlations.copy()  # b - H w
        self.coefficients = np.zeros(len(penalty))
        self.direction = np.zeros(len(penalty))
        self._hessian_product = np.zeros(len(penalty))  # H times the direction

    @property
    def gradient_size(self) -> float:
        """This party's part of the squared norm of the preconditioned gradient."""
        return max(
            float(self._negative_gradient @ self._preconditioner @ self._negative_gradient), 0.0
        )

    def next_direction(self, momentum: float) -> np.ndarray:
        """Return the next direction, rounded here so that fixed point loses nothing later."""
        ideal = self._preconditioner @ self._negative_gradient + momentum * self.direction
        bounded = ideal.clip(-(2.0**DIRECTION_RANGE_BITS), 2.0**DIRECTION_RANGE_BITS)
        self.direction = np.rint(bounded * 2.0**DIRECTION_BITS) / 2.0**DIRECTION_BITS
        return self.direction

    def curvature(self, product: np.ndarray) -> float:
        """Return this party's part of the loss's curvature along the direction.

        `product` holds its entries of X'SX / rows times all parties' directions.
        """
        self._hessian_product = product + self._penalty * self.direction
        return float(self.direction @ self._hessian_product)

    def advance(self, length: float) -> None:
        self.coefficients += length * self.direction
        self._negative_gradient -= length * self._hessian_product
