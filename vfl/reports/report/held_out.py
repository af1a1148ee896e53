"""The labelled rows on which a report or an evaluation measures a model."""

from dataclasses import dataclass, replace

import numpy as np

from parties.algorithm import Validation
from parties.core.labels import Target
from parties.evaluation.metrics import evaluate, exposures_of, rates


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
        return exposures_of(self.target, self.offsets)

    def rates(self, outputs: np.ndarray) -> np.ndarray:
        """Return the model's or the baseline's `outputs` for one unit of any exposure."""
        return outputs if self.exposures is None else rates(outputs, self.exposures)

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
        return evaluate(self.target, self.y, outputs, self.weights, self.offsets)
