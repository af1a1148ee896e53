"""The inverse of cross products among features that may follow from each other."""

import numpy as np

# A smaller eigenvalue is rounding: the features are collinear that way. Fixed point leaves about
# 1e-19 a row there. A column with far outliers can have a true one that is not much larger.
_NEGLIGIBLE = 3e-12


def pseudo_inverse(matrix: np.ndarray) -> np.ndarray:
    """Return the pseudo-inverse, so that collinear features share a coefficient unpenalised."""
    scale = 1 / np.sqrt(np.maximum(matrix.diagonal(), _NEGLIGIBLE))
    values, vectors = np.linalg.eigh(matrix * scale * scale[:, None])
    kept = values > _NEGLIGIBLE
    vectors = vectors[:, kept] * scale[:, None]
    return vectors / values[kept] @ vectors.T
