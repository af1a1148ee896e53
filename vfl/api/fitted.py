"""What a fitted model tells from its run folder alone, without starting a party."""

import tempfile
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from parties.core.labels import Target
from protocol.errors import InputError, VflError
from vfl.api import saving
from vfl.api.arguments import PathLike
from vfl.api.estimator import Estimator
from vfl.console.text import visible
from vfl.reports.scores import typed_labels
from vfl.store.folder import RunFolder
from vfl.store.runs import leading_folder
from vfl.store.summary import RunSummary

_UNREADABLE = "fitted, but its run folder is gone, damaged or replaced"


class _NotAvailableError(InputError, AttributeError):
    """The error for what only a fitted model, or another kind, has. `hasattr` answers False."""


class Fitted(Estimator):
    """The part of a model that reads its run folder: summaries, reports, exports and copies."""

    _run: Path | None = None
    _run_id = ""
    _scratch: tempfile.TemporaryDirectory | None = None  # removed with the model

    def export(self, out: PathLike = "model.json") -> list[str]:
        """Write trees as an XGBoost model, and return the names of its features in order."""
        from vfl.reports.export import export_model

        return export_model(self._folder().path.parent, out)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the run folder, which the `vfl` command and `vfl.load` read.

        After a fit with a `job`, it holds only this party's share of the model.
        """
        saving.copy_run(self._folder(), Path(path), overwrite)

    def report(self, out: PathLike = "report.html", party: str | None = None) -> Path:
        """Write the HTML report, from one party's folder, and return its path."""
        from vfl.reports.report import write_report

        return write_report(self._folder(party).path, Path(out))

    def summary(self, party: str | None = None) -> RunSummary:
        """Return what one party knows about the run: by default, the active party or the server.

        Its `facts` are the figures that `vfl train` prints. Its `tables` hold the rows of the run's
        CSV files by name, such as "coefficients" or "points". Its other members are the keys of
        summary.json.
        """
        return self._folder(party).summary()

    def history(self) -> pd.DataFrame:
        """Return the metrics after each tree, round or step.

        For vertical trees, `leaf_purity` is the fraction of training rows that belong to the
        commonest class of their leaf. Clients' AUC and KS come from a histogram of scores, so they
        differ slightly from the exact values.
        """
        summary = self.summary()
        steps = pd.RangeIndex(1, len(summary.history) + 1, name=summary.unit)
        return pd.DataFrame(summary.history, index=steps)

    def leaderboard(self) -> pd.DataFrame:
        """Return the trials of the search that gave this model, best first."""
        if not (rows := self.summary().tables.get("leaderboard")):
            raise InputError("this model has no leaderboard: it comes from vfl.tune")
        return pd.DataFrame(rows)

    def importance(self, party: str | None = None) -> pd.Series:
        """Return the importance of a party's columns and, at the active party, of each partner.

        For trees it is the gain of the splits. A passive party knows no gains, so it counts its
        splits. For hetero-LR it is the mean size of a column's contribution to the margin. For a
        linear model of clients it is the size of the coefficient times the column's deviation, or
        the spread of the categories' coefficients.
        """
        return _importance(self.summary(party)).sort_values(ascending=False, kind="stable")

    def __repr__(self) -> str:
        """Show the parameters that differ from the defaults and, once fitted, what was learned."""
        call = super().__repr__()
        if self._run is None:
            return call
        try:
            parties = ", ".join(self._folder().manifest().roles)
            objective = self.summary().facts.get("objective")
        except (VflError, OSError):
            return f"<{call}, {_UNREADABLE}>"
        described = f"{call}, fitted by {parties}"
        return visible(f"<{described}: {objective}>" if objective else f"<{described}>")

    def _repr_html_(self) -> str:
        return self._summary_html(super().__repr__())

    def _summary_html(self, call: str) -> str:
        """Return the summary for a notebook, under the heading `call`."""
        from vfl.api.display import summary_html

        if self._run is None:
            return summary_html(call, "not fitted")
        try:
            return summary_html(call, "fitted", self._folder())
        except (VflError, OSError):
            return summary_html(call, _UNREADABLE)

    def __getstate__(self) -> dict[str, Any]:
        """Pack a temporary run folder into the state, since it will not outlive this object."""
        state = {name: value for name, value in vars(self).items() if name != "_pool"}
        if self._scratch is not None:
            state["_scratch"] = saving.packed(Path(self._scratch.name))
            state["_run"] = None  # a path of Windows cannot be unpickled elsewhere, and vice versa
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if files := state.get("_scratch"):
            self._scratch = tempfile.TemporaryDirectory(prefix="vfl-")
            self._run = Path(self._scratch.name)
            saving.unpack(files, self._run)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, as `predict` gives them. Of two, the positive one is the last."""
        target = self._target()
        if not target.classes:
            raise _NotAvailableError(f"a {target.objective} model has no classes")
        labels = typed_labels(target.classes)
        return np.array(labels, object if isinstance(labels[0], str) else None)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The party's own columns in their table's order, then each partner as a whole."""
        return np.array(_importance(self.summary()).index, object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each of `feature_names_in_`, its fraction of all the `importance()`."""
        values = _importance(self.summary()).to_numpy()
        return values / (values.sum() or 1)

    @property
    def best_iteration_(self) -> int:
        """The last round of trees that the model keeps, counted from 0 as XGBoost does.

        With early stopping, that is the best round.
        """
        forest = self._folder().contents().forest
        if forest is None:
            raise _NotAvailableError("only trees have a best iteration")
        return sum(tree.output == 0 for tree in forest.trees) - 1

    def _target(self) -> Target:
        folder = self._folder()
        target = folder.contents().target
        if target is None:
            raise _NotAvailableError(
                f"{folder.path} is not the folder of a party that gets the scores"
            )
        return target

    def _attach(self, run: Path) -> Self:
        """Make this the fitted model in the folder `run`."""
        self._run = run
        self._run_id = leading_folder(run).manifest().run
        return self

    def _folder(self, party: str | None = None) -> RunFolder:
        if self._run is None:
            raise _NotAvailableError(
                f"this {type(self).__name__} is not fitted: call fit, or vfl.load"
            )
        folder = leading_folder(self._run)
        if folder.manifest().run != self._run_id:
            raise InputError(f"{self._run} now holds another model: load it again")
        return RunFolder(folder.path.parent / party) if party else folder


def _importance(summary: RunSummary) -> pd.Series:
    pairs = [*summary.importance.items(), *summary.partner_importance.items()]
    names = [name for name, _ in pairs]
    values = [value for _, value in pairs]
    return pd.Series(values, index=names, dtype=float, name="importance")
