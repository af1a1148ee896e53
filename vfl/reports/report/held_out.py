"""The labelled rows on which a report or an evaluation measures a model."""

import math
from dataclasses import dataclass, replace

import numpy as np

from parties.algorithm import Validation
from parties.core.labels import LOG_LINKED, Target
from parties.evaluation.metrics import evaluate, gini


@dataclass(frozen=True)
class HeldOut:
    """Labelled rows that a model did not train on, with its outputs and any baseline's.

    `y`, `weights` and `offsets` have shape (rows,). `outputs` and `baseline` have shape
    (rows, width), and include any offsets. `names` labels the baseline and the model in plots.
    """

    target: Target
    y: np.ndarray
    weights: np.ndarray
    outputs: np.ndarray
    baseline: np.ndarray | None
    names: tuple[str, str] = "alone", "federation"
    offsets: np.ndarray | None = None

    @classmethod
    def of(cls, validation: Validation, target: Target) -> "HeldOut":
        """Convert a summary's validation rows, leaving out those of weight 0."""
        y = np.array(validation.labels)
        weights = np.ones(len(y)) if validation.weights is None else np.array(validation.weights)
        kept = weights > 0
        baseline = None if validation.alone is None else np.array(validation.alone)[kept]
        offsets = None if validation.offsets is None else np.array(validation.offsets)[kept]
        outputs = np.array(validation.outputs)[kept]
        return cls(target, y[kept], weights[kept], outputs, baseline, offsets=offsets)

    @property
    def exposures(self) -> np.ndarray | None:
        """Each row's exposure, of which its offset is the logarithm, if the model has such."""
        if self.offsets is None or self.target.objective not in LOG_LINKED:
            return None
        return np.exp(self.offsets)

    def rates(self, outputs: np.ndarray) -> np.ndarray:
        """Return the model's or the baseline's `outputs` for one unit of any exposure."""
        if self.exposures is None:
            return outputs
        # Rows of one leaf must tie again, although the division is off in the last digits.
        return (outputs / self.exposures[:, None]).astype(np.float32).astype(np.float64)

    def per_exposure(self) -> "HeldOut":
        """Return the rows as rates, weighted by their exposure. Without one, nothing changes."""
        exposures = self.exposures
        if exposures is None:
            return self
        return replace(
            self,
            y=self.y / exposures,
            weights=self.weights * exposures,
            outputs=self.rates(self.outputs),
            baseline=None if self.baseline is None else self.rates(self.baseline),
            offsets=None,
        )

    def metrics(self, outputs: np.ndarray) -> dict[str, float]:
        """Return the metrics of the model's or the baseline's `outputs` that are defined here."""
        values = evaluate(self.target, self.y, outputs, self.weights)
        if self.exposures is not None:
            rates = self.per_exposure()
            values["exposure_gini"] = gini(rates.y, self.rates(outputs), rates.weights)
        return {name: value for name, value in values.items() if math.isfinite(value)}
