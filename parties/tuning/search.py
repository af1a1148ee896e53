"""The definition of a search, which all parties share, and the checks made before it starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from parties.algorithm import Algorithm
from parties.core.context import Context
from parties.core.parameters import Parameters
from parties.core.table import Table
from parties.trees.parameters import Metric
from protocol.errors import InputError, LimitError
from protocol.text import Option

MAX_TRIALS = 1000


class SearchFile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings of a search, as given in flags, in a call or in a job file's [search]."""

    grid: Annotated[
        dict[str, Any], Meta(description="A parameter and its values to try; repeat for more.")
    ] = {}
    ranges: Annotated[
        dict[str, Any], Meta(description="A parameter to draw at random; :log draws by ratio.")
    ] = {}
    trials: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_TRIALS)] | None,
        Meta(description="Draw this many trials. Default: the whole grid, or 10 with a range."),
    ] = None
    folds: Annotated[
        int, Meta(ge=0, le=100, description="Score each trial on this many folds.")
    ] = 0
    walk_forward: Annotated[
        int,
        Meta(ge=0, le=100, description="Score on this many periods of --split-by, each in turn."),
    ] = 0
    metric: Annotated[
        Metric | None,
        Meta(
            description="What ranks the trials. Default: any --eval-metric, or else auc, logloss, "
            "deviance, cox_nloglik or rmse, as suits the objective."
        ),
    ] = None
    patience: Annotated[
        int, Meta(ge=0, description="Stop after this many trials in a row without a new best.")
    ] = 0


@dataclass(frozen=True)
class Search:
    """A search whose trials have been drawn, with one set of parameters for each trial.

    Fits are numbered from zero, trial by trial and, within a trial, fold by fold. The final fit,
    which trains the winning trial's model, comes last.
    """

    algorithm: Algorithm[Any]
    settings: SearchFile
    trials: Sequence[Parameters]

    @property
    def varied(self) -> list[str]:
        """The names of the parameters that differ between trials."""
        return [*self.settings.grid, *self.settings.ranges]

    @property
    def folded(self) -> bool:
        """Whether trials are scored on folds.

        Otherwise one set of rows validates every trial, and the final model too.
        """
        return bool(self.settings.folds or self.settings.walk_forward)

    @property
    def folds(self) -> int:
        """The number of fits in each trial."""
        return self.settings.folds or self.settings.walk_forward or 1

    @property
    def final(self) -> int:
        """The number of the final fit, which is also the count of the fits before it."""
        return len(self.trials) * self.folds

    def fits(self) -> list[Parameters]:
        """Return the parameters of every fit that may run, so that a budget can be planned.

        Any trial may win, so the one with the most trees stands for the final fit.
        """
        longest = max(self.trials, key=lambda trial: getattr(trial, "trees", 0))
        trial_fits = [trial for trial in self.trials for _ in range(self.folds)]
        return [*trial_fits, longest]

    def choices(self, trial: int) -> dict[str, Any]:
        """Return the value that a trial has for each varied parameter."""
        return {name: getattr(self.trials[trial], name) for name in self.varied}

    def describe(self, trial: int) -> str:
        choices = self.choices(trial).items()
        return ", ".join(f"{name}={str(value).lower()}" for name, value in choices)

    def title(self, number: int) -> str:
        """Return a fit's name for the progress display, such as "trial 2/8, fold 1/5"."""
        if number == self.final:
            return "best model"
        trial, fold = divmod(number, self.folds)
        of_fold = f", fold {fold + 1}/{self.folds}" if self.folded else ""
        return f"trial {trial + 1}/{len(self.trials)}{of_fold}"

    def parameters(self, number: int) -> Parameters:
        """Return the parameters of a trial's fit. Its table already marks the validation rows."""
        return msgspec.structs.replace(self.trials[number // self.folds], validation_fraction=0.0)

    def winner(self, trial: int, rounds: int) -> Parameters:
        """Return the parameters of the final fit.

        After folds, that fit has no validation rows for early stopping, so it trains for the
        `rounds` that the folds found best. Otherwise `rounds` is 0.
        """
        parameters = self.trials[trial]
        return parameters.settled(rounds) if rounds else parameters

    def check(self, table: Table | None, context: Context) -> None:
        """Raise now any error that a trial would raise before sending its first message."""
        if table is not None and context.role == "active":
            self._check_validation(table)
            table = replace(table, held_out=np.zeros(len(table), bool), split_by=None)
        for number in range(0, self.final, self.folds):
            self.algorithm.check(table, self.parameters(number), context)

    def check_budget(self, sizes: Sequence[tuple[int, int]], rows: int, context: Context) -> None:
        """Refuse a search that could exhaust `max_scored` part of the way through.

        `sizes` has each fold's numbers of training and validation rows, and `rows` counts the
        shared rows.
        """
        final_size = (rows, 0) if self.folded else sizes[0]
        needed = sum(trial.max_scored_records(*size) for trial in self.trials for size in sizes)
        needed += max(trial.max_scored_records(*final_size) for trial in self.trials)
        if (limit := context.limits.max_scored) is not None and needed > limit:
            raise LimitError(
                f"the search may score {needed:,} records, and this party's max_scored is "
                f"{limit:,}: try fewer trials or folds",
                "max_scored",
            )
        context.budget.reserve("scored", needed)

    def _check_validation(self, table: Table) -> None:
        if self.folded and table.held_out is not None:
            raise InputError(
                "a validation file goes with neither {} nor {}",
                Option("folds"),
                Option("walk_forward"),
            )
        if self.settings.walk_forward and table.split_by is None:
            raise InputError(
                "{} needs {}, the column with each row's date",
                Option("walk_forward"),
                Option("split_by"),
            )
        if self.settings.walk_forward and table.split_by and table.split_by.kind == "category":
            raise InputError(
                "{} needs dates or numbers, and {!r} holds other text. If they are dates, give "
                "their {}",
                Option("walk_forward"),
                table.split_by.name,
                Option("date_format"),
            )
