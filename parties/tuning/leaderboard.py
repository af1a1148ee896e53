"""The leaderboard of a search, which holds the trials' scores at the active party."""

import math
from statistics import fmean, pstdev
from typing import Any

import msgspec
import numpy as np

from parties.algorithm import Summary, Validation
from parties.core.hooks import NO_HOOKS, Hooks
from parties.core.labels import Target
from parties.evaluation import metrics
from parties.tuning.search import Search


class FitResult(msgspec.Struct):
    """The validation metrics of one fit, with its best round and its running time."""

    metrics: dict[str, float]
    rounds: int
    seconds: float


class SearchRecord(msgspec.Struct):
    """The results of a search so far, as they are saved in checkpoints.

    `latest` holds the validation predictions of the trial in progress, and `best` those of the best
    trial. Each has one entry per fold.
    """

    results: list[FitResult] = []
    latest: list[Validation] = []
    best: list[Validation] = []
    metric: str | None = None  # what ranks the trials; earlier releases did not record it


class Leaderboard:
    """A ranking of the finished trials by their mean validation metric."""

    def __init__(
        self,
        search: Search,
        target: Target,
        metric: str,
        record: SearchRecord,
        hooks: Hooks = NO_HOOKS,
    ) -> None:
        self._search = search
        self._target = target
        self.metric = metric
        self.record = record
        record.metric = metric
        self._hooks = hooks
        is_custom = metric == hooks.plan.metric
        self._maximise = hooks.plan.maximise if is_custom else metric in metrics.HIGHER_IS_BETTER

    @property
    def finished_fits(self) -> int:
        return len(self.record.results)

    @property
    def finished_trials(self) -> int:
        """The number of trials that have been through every fold."""
        return self.finished_fits // self._search.folds

    @property
    def best(self) -> int:
        """The index of the best trial so far."""
        return self._ranking()[0]

    @property
    def finished(self) -> bool:
        """Whether every trial has run, or `patience` trials in a row have brought no new best."""
        patience = self._search.settings.patience
        out_of_patience = (
            0 < patience < self.finished_trials and self.finished_trials - 1 - self.best >= patience
        )
        return out_of_patience or self.finished_trials == len(self._search.trials)

    @property
    def seconds_left(self) -> float:
        seconds_per_fit = fmean(result.seconds for result in self.record.results)
        total_fits = self._search.final + 1  # each trial's folds, and then the final fit
        return seconds_per_fit * (total_fits - self.finished_fits)

    def add(self, summary: Summary, seconds: float) -> None:
        """Record the result of the next fit."""
        record = self.record
        validation = summary.validation or Validation([], [])
        weights = None if validation.weights is None else np.array(validation.weights)
        y = np.array(validation.labels)
        outputs = np.array(validation.outputs)
        offsets = None if validation.offsets is None else np.array(validation.offsets)
        measured = metrics.evaluate(self._target, y, outputs, weights, offsets, also=self.metric)
        if custom := self._hooks.plan.metric:
            measured[custom] = self._hooks.measure(y, outputs, weights)
        rounds = int(summary.facts.get("best round", len(summary.history)))
        record.results.append(FitResult(measured, rounds, seconds))
        # Without folds, the final fit has its own validation rows, so nothing need be kept.
        if self._search.folded:
            record.latest.append(validation)
        if self.finished_fits % self._search.folds == 0:
            if self.best == self.finished_trials - 1:
                record.best = record.latest
            record.latest = []

    def score(self, trial: int, metric: str | None = None) -> float:
        """Return a trial's mean over the folds. It is NaN if a fold overflowed and has no score."""
        return fmean(self._scores(trial, metric or self.metric))

    def rounds(self, trial: int) -> int:
        """Return a trial's best number of rounds, averaged over the folds."""
        return round(fmean(result.rounds for result in self._results(trial)))

    def pooled(self) -> Validation:
        """Return the best trial's validation predictions from all of its folds together."""
        folds = self.record.best
        return Validation(
            labels=[label for fold in folds for label in fold.labels],
            outputs=[row for fold in folds for row in fold.outputs],
            # The outputs of the baseline, a model on the active party's columns alone.
            alone=[row for fold in folds for row in fold.alone or ()] or None,
            weights=[weight for fold in folds for weight in fold.weights or ()] or None,
            offsets=[offset for fold in folds for offset in fold.offsets or ()] or None,
        )

    def table(self) -> list[dict[str, Any]]:
        """Return the rows of leaderboard.csv, one for each trial, with the best first."""
        measured = (name for result in self.record.results for name in result.metrics)
        other_metrics = [name for name in dict.fromkeys(measured) if name != self.metric]
        score_column = f"validation_{self.metric}"
        rows = []
        for rank, trial in enumerate(self._ranking(), 1):
            row = {"rank": rank, "trial": trial + 1, **self._search.choices(trial)}
            row[score_column] = self.score(trial)
            scores = self._scores(trial, self.metric)
            if len(scores) > 1:
                row[f"{score_column}_std"] = (
                    pstdev(scores) if math.isfinite(row[score_column]) else None
                )
            row |= {f"validation_{name}": self.score(trial, name) for name in other_metrics}
            row["rounds"] = self.rounds(trial)
            row["seconds"] = round(sum(result.seconds for result in self._results(trial)), 2)
            if len(scores) > 1:
                row |= {f"fold_{number}": score for number, score in enumerate(scores, 1)}
            rows.append({name: _cell(value) for name, value in row.items()})
        return rows

    def _results(self, trial: int) -> list[FitResult]:
        folds = self._search.folds
        return self.record.results[trial * folds : (trial + 1) * folds]

    def _scores(self, trial: int, metric: str) -> list[float]:
        return [result.metrics.get(metric, math.nan) for result in self._results(trial)]

    def _ranking(self) -> list[int]:
        """Order the trials from best to worst. Ties go to the earlier, and NaN scores come last."""
        sign = -1 if self._maximise else 1
        losses = [sign * self.score(trial) for trial in range(self.finished_trials)]
        return np.argsort(losses, kind="stable").tolist()


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return None if isinstance(value, float) and math.isnan(value) else value
