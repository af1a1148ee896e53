"""Early stopping decides when boosting ends, and which rounds it keeps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from protocol.errors import InputError
from protocol.text import Option, Text

History = Sequence[dict[str, float]]


@dataclass(frozen=True)
class EarlyStopping:
    """The rule that stops after `patience` rounds without a better `metric` on validation rows.

    With a patience of 0, all rounds are kept.
    """

    metric: str
    maximise: bool
    patience: int

    def decide(self, history: History, max_rounds: int, warm_up: int = 0) -> tuple[int, bool]:
        """Return how many rounds to keep so far, and whether to stop.

        The first `warm_up` rounds use up no patience.
        """
        done = len(history)
        if not (self.patience and done):
            return done, done == max_rounds
        kept = self._best_round(history)
        return kept, done == max_rounds or done - max(kept, warm_up) >= self.patience

    def _best_round(self, history: History) -> int:
        """Return the first round, counted from 1, with the best score."""
        prefix = "validation_"
        scores = [entry.get(prefix + self.metric, math.nan) for entry in history]
        if np.isnan(scores).all():
            measured = [key.removeprefix(prefix) for key in history[-1] if key.startswith(prefix)]
            text = Text("early stopping needs validation rows on which to measure {}", self.metric)
            if measured:
                usable = ", ".join(name for name in measured if name != "loss")
                text += Text(". These allow {} {}", Option("eval_metric"), usable)
            raise InputError(text)
        return 1 + int(np.nanargmax(scores) if self.maximise else np.nanargmin(scores))
