"""A builder of one party's evaluation, which works in steps so that errors precede scoring."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

import msgspec
import numpy as np

from parties.core.context import Progress
from parties.core.labels import Target
from parties.evaluation.profile import Profile
from parties.inference.scorer import Observed
from protocol.messages.evaluation import ShownColumn
from vfl.reports.evaluation import drift, quality
from vfl.reports.evaluation.cutoff import Cutoff
from vfl.reports.evaluation.files import REPORT, check_folder, evaluation_folder, write_evaluation
from vfl.reports.evaluation.groups import add_groups
from vfl.reports.evaluation.page import render_evaluation
from vfl.reports.evaluation.result import Evaluation
from vfl.reports.evaluation.segments import Segments, groups_of, periods_of
from vfl.reports.evaluation.swaps import add_swaps
from vfl.store.auditlog import now
from vfl.store.manifest import Manifest, TableRecord
from vfl.tables.outcomes import Outcomes
from vfl.tables.rows import LoadedTable

_NO_BASELINE = (
    "unknown, because the release that trained this run kept no model without the partners. "
    "Train again with the same tables and settings"
)


class Evaluator:
    """A builder of one party's evaluation of a model on new rows.

    Call `set_table` before scoring. After scoring, call `add_scores` and, with a cutoff,
    `add_decisions`. A passive party calls `add_column_drift` instead. Call `finish` last. It writes
    the report for the folder `out`, if any, but into `staging` if that is given.
    """

    def __init__(
        self,
        manifest: Manifest,
        profile: Profile | None,
        progress: Progress,
        *,
        max_drift: float,
        out: str | None,
        staging: str | None,
        with_groups: bool,
    ) -> None:
        self.profile = profile or Profile()
        self._manifest = manifest
        self._progress = progress
        self._evaluation = Evaluation(
            party=manifest.name,
            run=manifest.run,
            evaluated=now(),
            max_drift=max_drift,
            parameters=manifest.parameters,
            settings=manifest.private_settings,
        )
        self._backtest: quality.Backtest | None = None
        self._groups: Segments = {}
        self._approved: np.ndarray | None = None
        self._folder = None
        if out is not None:
            folder = evaluation_folder(Path(out), manifest.name, manifest.role)
            check_folder(folder, with_groups)
            self._evaluation.report = str(folder / REPORT)
            self._folder = evaluation_folder(Path(staging or out), manifest.name, manifest.role)

    def set_table(
        self, loaded: LoadedTable, source: TableRecord, target: Target | None = None
    ) -> None:
        """Take the rows to evaluate, and check their periods, groups and labels."""
        self._evaluation.tables["sources"] = msgspec.to_builtins([*self._manifest.sources, source])
        self._table = loaded.table
        self._outcomes = cast(Outcomes, loaded.outcomes)
        self._periods = periods_of(self._outcomes.by)
        self._groups = groups_of(self._outcomes.groups)
        if target is not None:
            self._target = target
            self._y = self._outcomes.encoded(target)
        unprofiled = []
        if self._table.columns and not self.profile.columns:
            unprofiled.append("columns")
        if target is not None and not self.profile.scores:
            unprofiled.append("scores")
        if unprofiled:
            names = " or ".join(unprofiled)
            self._progress.warn(
                f"this run has no profile of its {names} at training, so it cannot tell "
                "whether they have moved"
            )

    def add_scores(
        self,
        observed: Observed,
        challenger: np.ndarray | None,
        partner_drift: Mapping[str, list[ShownColumn]],
        kept: np.ndarray,
        facts: Mapping[str, int | str],
    ) -> None:
        """Measure drift and the main figures on the rows for which `kept` is True.

        `challenger` holds the outputs of the model to compare with, if any. `facts` says which rows
        were left out.
        """
        evaluation = self._evaluation
        target = self._target
        profile = self.profile
        observed = observed.take(kept)
        by = self._outcomes.by
        periods = periods_of(None if by is None else by.take(kept))
        self._periods = periods
        self._observed = observed
        if self._outcomes.groups is not None:
            self._groups = groups_of(self._outcomes.groups.take(kept))
        self._backtest = quality.Backtest(
            target,
            self._y[kept],
            self._outcomes.weights[kept],
            quality.final_outputs(observed, target),
            None if challenger is None else challenger[kept],
            None if self._table.offsets is None else self._table.offsets[kept],
        )
        evaluation.facts |= facts
        if target.calibration is not None:
            evaluation.facts["calibration"] = target.calibration.describe()
        quality.add_overview(evaluation, observed, self._backtest, periods)
        quality.add_models(evaluation, observed, self._backtest, periods)
        if profile.scores_of == "validation":
            evaluation.facts["scores compared with"] = "validation rows"
        monitors = [
            *drift.score_monitors(evaluation.party, observed, target, profile),
            *drift.column_monitors(evaluation.party, self._table.take(kept), profile, by),
        ]
        drift.add_drift(evaluation, monitors, observed.matched, periods)
        drift.add_score_bins(evaluation, observed, target, profile)
        for partner, columns in partner_drift.items():
            drift.add_partner_drift(evaluation, partner, columns)

    def add_decisions(self, cutoff: Cutoff, baseline: np.ndarray | None) -> None:
        """Approve the kept rows by the cutoff. `baseline` holds their margins without partners."""
        evaluation = self._evaluation
        observed = self._observed
        approved = cutoff.approves(observed.margins)
        self._approved = approved
        evaluation.facts["approved"] = cutoff.describe()
        cutoff.warn_if_reversed(self._y, self._progress)
        decisions = np.unique(approved[observed.scored])
        if len(decisions) == 1:
            self._progress.warn(f"the cutoff approves {'every' if decisions[0] else 'no'} row")
        if baseline is not None:
            add_swaps(
                evaluation,
                cast(quality.Backtest, self._backtest),
                self._groups,
                matched=observed.matched,
                approved=approved,
                approved_alone=cutoff.approves(baseline),
                baseline_margins=baseline[:, 0],
            )
        elif not self._manifest.horizontal:
            evaluation.facts["swaps"] = _NO_BASELINE

    def add_column_drift(self, scored: np.ndarray) -> None:
        """Measure drift on the rows that the active party asked about, at positions `scored`."""
        by = self._outcomes.by
        periods = periods_of(None if by is None else by.take(scored))
        monitors = drift.column_monitors(
            self._evaluation.party, self._table.take(scored), self.profile, by
        )
        self._evaluation.facts["rows"] = len(scored)
        drift.add_drift(self._evaluation, list(monitors), np.ones(len(scored), bool), periods)

    def finish(self) -> Evaluation:
        """Compute the bootstrap intervals, write any files and return the evaluation.

        This is the slow part, so it runs after the other parties have been released.
        """
        if self._backtest is not None:
            quality.add_quality(self._evaluation, self._backtest, self._periods)
            if self._groups or self._approved is not None:
                add_groups(self._evaluation, self._backtest, self._groups, self._approved)
        if self._folder is not None:
            page = render_evaluation(self._evaluation, self._manifest, self._backtest)
            write_evaluation(self._evaluation, page, self._folder)
        return self._evaluation
