"""Vertical models as scikit-learn estimators: `fit(X, y)`, where X is the active party's table."""

import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from protocol.errors import InputError
from vfl.api.aliases import with_our_values
from vfl.api.arguments import PartySettings, PathLike, settings_by_party
from vfl.api.class_names import class_names, with_class_names
from vfl.api.display import summary_html
from vfl.api.model import Model
from vfl.api.models import SecureBoost
from vfl.api.pickling import guard_tables, mask_urls, require_tables, unguard_tables
from vfl.api.samples import ROW_NUMBER, ColumnChoice, checked_weights, distinct_rows, split_pooled
from vfl.config.file import read_job_file
from vfl.runtime.pools import PoolHandle
from vfl.tables.foreign import as_pandas

_LABEL = "(label)"
_WEIGHT = "(weight)"
_ENOUGH_ROWS = 20  # fewer may all happen to be customers whom a partner lacks
_MAY_HOLD_TABLES = ("passive", "options", "settings")


class _Learner(BaseEstimator):
    """What `Classifier` and `Regressor` share: their arguments, and the model that they wrap."""

    _classifies: ClassVar[bool]
    model_: Model
    prior_: Any
    n_features_in_: int
    partner_columns: ColumnChoice | None = None  # which a pickle of release 0.2 lacks

    def __init__(
        self,
        estimator: Model | None = None,
        *,
        passive: Any = None,
        partner_columns: ColumnChoice | None = None,
        job: PathLike | None = None,
        name: str | None = None,
        identity: PathLike | None = None,
        id: str | Sequence[str] = "id",
        if_unmatched: Literal["local", "raise", "prior"] = "local",
        options: Mapping[str, Any] | None = None,
        settings: PartySettings = None,
    ) -> None:
        self.estimator = estimator
        self.passive = passive
        self.partner_columns = partner_columns
        self.job = job
        self.name = name
        self.identity = identity
        self.id = id
        self.if_unmatched = if_unmatched
        self.options = options
        self.settings = settings

    def close(self) -> None:
        """End the parties' processes. A later call starts them again."""
        self._pool_handle().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments. A URL prints without its password, since a pipeline prints them."""
        parameters = super().get_params(deep)
        return parameters | {
            name: mask_urls(value) for name, value in parameters.items() if name in _MAY_HOLD_TABLES
        }

    def __sklearn_clone__(self) -> Self:
        """Clone, sharing the processes and the partners' tables, as a search makes many clones."""
        parameters = {
            name: self.passive if name == "passive" else clone(value, safe=False)
            for name, value in self.get_params(deep=False).items()
        }
        cloned = type(self)(**parameters)
        cloned.__dict__["_pool"] = self._pool_handle()
        if hasattr(self, "_metadata_request"):
            cloned._metadata_request = clone(self._metadata_request, safe=False)
        return cloned

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {name: guard_tables(state[name]) for name in _MAY_HOLD_TABLES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        restored = {name: unguard_tables(state[name]) for name in _MAY_HOLD_TABLES}
        super().__setstate__(state | restored)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        """Show the arguments, but not those that may hold a partner's rows or a password."""
        defaults = inspect.signature(_Learner).parameters
        keywords = [
            f"{name}=..." if name in _MAY_HOLD_TABLES else f"{name}={value!r}"
            for name, value in self.get_params(deep=False).items()
            if value is not None
            and not (isinstance(value, str) and value == defaults[name].default)
        ]
        return f"{type(self).__name__}({', '.join(keywords)})"

    def _repr_html_(self) -> str:
        if not self.__sklearn_is_fitted__():
            return summary_html(repr(self), "not fitted")
        return self.model_._summary_html(repr(self))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """Replace scikit-learn's diagram, which would print every argument."""
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _table(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Check `X`, and return it as a DataFrame. With `reset`, remember its columns."""
        if sum(one is not None for one in (self.passive, self.job, self.partner_columns)) != 1:
            raise InputError(
                "give either partners' tables as `passive`, or a `job`, or `partner_columns`"
            )
        X = as_pandas(X)
        is_frame = isinstance(X, pd.DataFrame)
        if self.partner_columns is not None:
            X = validate_data(
                self,
                X,
                reset=reset,
                skip_check_array=is_frame,
                dtype=None,
                ensure_all_finite="allow-nan",
            )
            numbered = [f"x{position}" for position in range(self.n_features_in_)]
            names = getattr(self, "feature_names_in_", numbered)
            return pd.DataFrame(X).set_axis(names, axis="columns")
        if not is_frame:
            raise InputError(
                f"X is a DataFrame with the id, not a {type(X).__name__}; "
                "in a pipeline, use set_output(transform='pandas')"
            )
        if reset:  # later tables are read by name, so their order and further columns are free
            self.n_features_in_ = X.shape[1]
            self.feature_names_in_ = np.array([*map(str, X.columns)], object)
        return X

    def _fit(
        self,
        table: pd.DataFrame,
        y: Any,
        weights: np.ndarray | None,
        objective: str,
        settings: dict[str, Any],
    ) -> None:
        """Train `model_`. `settings` are the keywords that `_private_settings` gives."""
        if self.if_unmatched not in ("local", "raise", "prior"):
            raise InputError(
                f"if_unmatched is 'local', 'raise' or 'prior', not {self.if_unmatched!r}"
            )
        if self.if_unmatched == "prior" and objective == "cox":
            raise InputError("the mean of times is no hazard ratio: use if_unmatched='local'")
        if len(y) != len(table):
            raise InputError(f"X has {len(table):,} rows, and y has {len(y):,}")
        roles = {"id", "label"} if weights is None else {"id", "label", "weight"}
        if settled := (self.options or {}).keys() & roles:
            name = min(settled)
            raise InputError(f"`options` cannot hold {name}: `id`, y and sample_weight settle that")
        model = self._unfitted(objective)

        if weights is not None:
            table = table[weights > 0]
            y = y[weights > 0]
            weights = weights[weights > 0]
        active, partners = self._divided(table)
        active = active.assign(**{_LABEL: y})
        if not any(stated.get("weight") for stated in _each_partys(settings)):
            active, positions = distinct_rows(active, self._ids())
            if len(active) < len(positions):
                weights = np.bincount(positions, weights)
        settings = settings | {"label": _LABEL}
        if weights is not None:
            active = active.assign(**{_WEIGHT: weights})
            settings["weight"] = _WEIGHT
        self.model_ = model.fit(**settings | self._parties(active, partners), verbose=False)

    def _objective(self, default: str) -> str:
        """Return the objective to fit. One is always stated: amounts from 1 to 5 are no classes."""
        if not isinstance(self.estimator, Model | None):
            raise InputError(
                f"estimator is a model such as vfl.SecureBoost(), not {self.estimator!r}"
            )
        stated = self.estimator and with_our_values(self.estimator.get_params())["objective"]
        if stated is None and self.job is not None:
            stated = with_our_values(read_job_file(self.job).parameters).get("objective")
        if stated is not None and (stated in ("binary", "multiclass")) != self._classifies:
            raise InputError(f"a {type(self).__name__} cannot have the objective {stated}")
        return stated or default

    def _unfitted(self, objective: str) -> Model:
        """Return the model to fit, which shares this estimator's processes."""
        model = clone(self.estimator or SecureBoost())
        model._pool = self._pool_handle()
        # All parties must agree on a job's parameters, so only its file may ask for a local model.
        has_tables = self.passive is not None
        if self.if_unmatched == "local" and has_tables and "unmatched" in model.get_params():
            model.set_params(unmatched="local")
        return model.set_params(objective=model.objective or objective)  # which may be a function

    def _filled(self, scores: np.ndarray) -> np.ndarray:
        """Give rows without a score the prior, or refuse them: scikit-learn needs every row."""
        lacking = np.isnan(scores).reshape(len(scores), -1).any(axis=1)
        if lacking.any() and self.if_unmatched != "prior":
            raise InputError(
                f"a partner lacks {lacking.sum():,} of the {len(scores):,} rows, the first at "
                f"position {lacking.argmax()}, and there is no local model to score them. Leave "
                "them out of X, fit trees with unmatched='local', or pass if_unmatched='prior'"
            )
        scores[lacking] = self.prior_
        return scores

    def _scores(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        active, partners = self._divided(self._table(X, reset=False))
        active, positions = distinct_rows(active, self._ids())
        with warnings.catch_warnings():
            # `_filled` refuses such rows, or gives them what the user asked for.
            warnings.filterwarnings("ignore", ".*so their cells stay empty")
            arguments = self._scoring_settings() | self._parties(active, partners)
            scores = self.model_.predict(**arguments)
        all_local = "scored_by" in scores and (scores["scored_by"] == "local").all()
        asked_for = self.job is not None or getattr(self.estimator, "unmatched", None) == "local"
        if all_local and len(scores) >= _ENOUGH_ROWS and not asked_for:
            raise InputError(
                f"a partner lacks all {len(scores):,} rows: check that the ids have the same form "
                "in every table. To score such rows anyway, give the estimator unmatched='local'"
            )
        return scores.iloc[positions]

    def _ids(self) -> list[str]:
        return [self.id] if isinstance(self.id, str) else list(self.id or ())

    def _divided(self, table: pd.DataFrame) -> tuple[pd.DataFrame, Any]:
        """Return the active party's table, and the partners' tables if they are on this machine."""
        if self.partner_columns is None:
            return table, self.passive
        return split_pooled(table, self.partner_columns, self._ids())

    def _private_settings(self) -> dict[str, Any]:
        """Return `options` and `settings` as keywords for the model's methods."""
        for name in _MAY_HOLD_TABLES:
            require_tables(name, getattr(self, name))
        return dict(self.options or {}) | {"settings": settings_by_party(self.settings)}

    def _scoring_settings(self) -> dict[str, Any]:
        return self._private_settings()

    def _parties(self, active: pd.DataFrame, partners: Any) -> dict[str, Any]:
        """Return the keywords that tell the model's methods where each party's rows are."""
        ids = self.id if self.partner_columns is None else ROW_NUMBER
        if self.job is None:
            named = active if self.name is None else {self.name: active}
            return {"id": ids, "active": named, "passive": partners}
        identity = self.identity and os.fspath(self.identity)
        return {
            "id": ids,
            "active": active,
            "job": self.job,
            "name": self.name,
            "identity": identity,
        }

    def _pool_handle(self) -> PoolHandle:
        if "_pool" not in vars(self):  # scikit-learn lets `__init__` store only parameters
            self._pool = PoolHandle()
        return self._pool


class Classifier(ClassifierMixin, _Learner):
    """A vertical model as a scikit-learn classifier. X is a DataFrame that has the `id`.

    estimator: The unfitted model. Default: `vfl.SecureBoost()`.
    passive: Partners' whole tables, for parties on this machine.
    partner_columns: In place of `passive`, for an experiment on a pooled table or array: the
        columns of X that go to a partner, as names, positions or a slice. X then needs no id.
    job, name, identity: In place of `passive`, this organisation's side of a job file.
    id: The column or columns on which the parties' rows are matched.
    if_unmatched: What becomes of a row that a partner lacks. "local" scores it with a model of your
        own columns, and raises InputError where there is none. "raise" adds no such model. "prior"
        gives it the average of the training labels.
    options, settings: Private settings for all parties, and single parties' own.

    With a `job`, all parties must agree on a local model, so the estimator or the job file must set
    `unmatched="local"`. A call in which no row at all is matched raises InputError, because the ids
    then mostly differ in form. A local model still scores such a call if it has under 20 rows, or
    if you set `unmatched="local"` yourself.

    After `fit` it has these attributes:

    model_: The fitted `vfl.Model`, for `explain`, `report` and `save`.
    classes_: The labels of y. `class_weight` and `positive_label` name them as y does.
    prior_: The classes' frequencies in y, by weight. A regressor's is the mean of y.

    An estimator and its clones share one set of processes. `clone`, `copy.deepcopy` and the workers
    of `n_jobs` keep the partners' tables, but a pickle leaves out any DataFrame, and any URL that
    may hold a password. So give paths if the estimator lies deep inside a pipeline, or if joblib's
    backend is neither its default nor threads.
    """

    _classifies = True
    _class_names: list[str]  # for each of `classes_`, its label in `model_`

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train `model_`. A weight of 2 equals a repeated row, and one of 0 a dropped row."""
        table = self._table(X, reset=True)
        y = column_or_1d(y, warn=True)
        weights = checked_weights(sample_weight, len(y))
        if pd.isna(y).any():
            raise InputError("y has missing labels")
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        totals = np.bincount(codes, weights)
        present = np.flatnonzero(totals)
        if len(present) < 2:
            raise InputError("y has only one class in the rows to train on")

        settings = self._private_settings()
        names = class_names(classes, _each_partys(settings))
        settings = _naming_classes(settings, classes, names)
        objective = self._objective("binary" if len(present) == 2 else "multiclass")
        if objective == "binary" and settings.get("positive_label") is None:
            settings["positive_label"] = names[present[-1]]
        self._fit(table, pd.Categorical.from_codes(codes, names), weights, objective, settings)
        self.classes_ = classes
        self._class_names = names
        self.prior_ = totals / totals.sum()
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return shape (rows, classes). A class that no matched row had in training gets 0."""
        scores = self._scores(X)
        columns = [self._class_names.index(name) for name in self.model_._target().classes]
        probabilities = np.zeros((len(scores), len(self.classes_)))
        probabilities[:, columns] = self.model_._probabilities(scores)
        return self._filled(probabilities)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's most probable class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "classes_" in state and "_class_names" not in state:  # in a pickle of release 0.2
            state["_class_names"] = [str(position) for position in range(len(state["classes_"]))]
        super().__setstate__(state)

    def _scoring_settings(self) -> dict[str, Any]:
        return _naming_classes(self._private_settings(), self.classes_, self._class_names)


class Regressor(RegressorMixin, _Learner):
    """A vertical model as a scikit-learn regressor. Its arguments are those of `Classifier`."""

    _classifies = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train `model_`. A weight of 2 equals a repeated row, and one of 0 a dropped row."""
        table = self._table(X, reset=True)
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y")
        weights = checked_weights(sample_weight, len(y))
        self._fit(table, y, weights, self._objective("regression"), self._private_settings())
        self.prior_ = float(np.average(y, weights=weights))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's predicted number."""
        scores = self._scores(X)
        return self._filled(scores["prediction"].to_numpy(float, copy=True))


def _each_partys(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the settings for all parties, and those of each party that has some of its own."""
    return [settings, *(settings | own for own in settings["settings"].values())]


def _naming_classes(
    settings: dict[str, Any], classes: np.ndarray, names: list[str]
) -> dict[str, Any]:
    """Apply `with_class_names` to the settings for all parties, and to each party's own."""
    by_party = {
        party: with_class_names(own, classes, names) for party, own in settings["settings"].items()
    }
    return with_class_names(settings, classes, names) | {"settings": by_party}
