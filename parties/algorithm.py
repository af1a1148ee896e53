"""The interface that every model family implements, and the types that its methods return."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, Self, TypeVar

import msgspec
import numpy as np

from parties.core.context import Context, Role
from parties.core.labels import Target
from parties.core.limits import Limits
from parties.core.parameters import Parameters
from parties.core.table import Table
from parties.evaluation.profile import Profile
from parties.trees.forest import Feature, Forest
from parties.trees.rules import Rule
from protocol.errors import InputError
from protocol.text import Option
from protocol.transport.channel import Channel

P = TypeVar("P", bound=Parameters)


class Validation(msgspec.Struct):
    """The labels and outputs of the validation rows, without their ids.

    `labels` are encoded, and `outputs` has one list a row, as `Target.outputs` gives it. `alone`
    holds the outputs of the baseline: the same algorithm on only the active party's columns.
    """

    labels: list[float]
    outputs: list[list[float]]
    alone: list[list[float]] | None = None
    weights: list[float] | None = None
    offsets: list[float] | None = None  # which the outputs already include


class Summary(msgspec.Struct, kw_only=True):
    """What one party may know about a finished run, for its user and its report."""

    facts: dict[str, int | float | str] = {}  # printed at the end, as "matched rows: 30,000"
    unit: str = "step"  # what one entry of `history` is
    history: list[dict[str, float]] = []  # such as {"train_auc": ..., "validation_auc": ...}
    importance: dict[str, float] = {}  # this party's own columns, by name
    partner_importance: dict[str, float] = {}  # on the same scale, by party
    validation: Validation | None = None
    tables: dict[str, list[dict[str, int | float | str | None]]] = {}  # each saved as NAME.csv
    profile: Profile | None = None


@dataclass(frozen=True)
class Trained:
    """The result of one party's training: its share of the model, and its summary.

    The share is all that the party needs in order to predict, and an arbiter has none. The share of
    a party that scores (active, server or client) has a field `target: Target`.
    """

    share: msgspec.Struct | None
    summary: Summary


@dataclass(frozen=True)
class Explanation:
    """Each row's margin, divided into contributions of shape (rows, outputs).

    `bias`, `columns` and `partners` sum to the margin.
    """

    bias: np.ndarray
    columns: dict[str, np.ndarray]
    partners: dict[str, np.ndarray]
    # A partner's total again, divided among the reason codes that it chose to give.
    reasons: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)


@dataclass(frozen=True)
class Estimate:
    """The expected cost of training: its time after alignment, peak memory and total traffic."""

    seconds: float
    memory_bytes: int
    traffic_bytes: int


@dataclass(frozen=True)
class Workload:
    """The sizes on which the cost of a vertical job depends.

    `widths` holds the result of `Algorithm.widths` for each data party, the active one first.
    `table_rows` has the sizes of their whole tables, of which `rows` are shared.
    """

    rows: int
    target: Target
    widths: list[list[int]]
    table_rows: list[int]
    cores: int
    same_machine: bool


@dataclass(frozen=True)
class Contents:
    """The parts of a share that the report shows or the export writes."""

    target: Target | None = None
    features: Sequence[Feature] = ()
    rules: Sequence[Rule] = ()
    forest: Forest | None = None
    lone_tree: bool = False  # the one tree is the whole model, so its leaves are answers


@dataclass(frozen=True)
class Algorithm(ABC, Generic[P]):
    """A model family, as the rest of the product sees it. `vfl.config.algorithms` lists them all.

    A subclass must define `train` and `share_type`, and every other method has a default. Methods
    import their roles when they are called, so that listing the algorithms loads no compiled
    kernel.
    """

    name: str
    title: str  # as the report spells it
    parameters: type[P]
    _: KW_ONLY
    horizontal: bool = False
    arbiter: bool = False  # whether a job may have one, as its parameter of that name says
    scorecards: bool = False  # whether it takes an owner's own bins
    takes_offsets: bool = False  # whether `train` adds a table's offsets to its margins
    extendable: bool = False  # whether `train` can start from a finished model

    def upgrade(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Translate parameters that any release accepted into today's fields of `parameters`."""
        return values

    def implied(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults that depend on which parameters the user has set."""
        return {}

    def has_arbiter(self, values: Mapping[str, Any]) -> bool:
        return self.arbiter and bool(values.get("arbiter", True))

    def excluded(self, parameters: P) -> Sequence[str]:
        """Return the columns that the job leaves out, each as PARTY:COLUMN."""
        return ()

    def customised(self, model: Any = None, local_steps: int | None = None) -> Self:
        """Return a copy with one party's private settings: its model object and steps a round."""
        if model is None and local_steps is None:
            return self
        if not self.horizontal:
            raise InputError(
                "a model object and {} are for jobs with clients", Option("local_steps")
            )
        setting = "local_steps" if model is None else "a model of your own"
        raise InputError(f"{setting} is for fedavg and its kin, not for this algorithm")

    def with_strategy(self, strategy: Any) -> Self:
        """Return a copy that aggregates with the server's own `vfl.Strategy`."""
        raise InputError("a strategy is for fedavg and its kin, not for this algorithm")

    # Training.

    @abstractmethod
    def train(self, table: Any, parameters: P, context: Context, earlier: Any = None) -> Trained:
        """Play the whole part of `context.role` in training.

        A server or an arbiter has no table. `earlier` is this party's share of the finished model
        to extend, if there is one.
        """

    @abstractmethod
    def share_type(self, role: Role) -> type[msgspec.Struct] | None:
        """Return the type of the share that a party in `role` stores, or None if it has none."""

    def contents(self, share: Any, role: Role) -> Contents:
        """Return what the report and the export may use of a share."""
        return Contents(share.target if role in ("active", "server", "client") else None)

    # What `vfl check` asks.

    def check(self, table: Table | None, parameters: P, context: Context) -> None:
        """Raise any error that `train` would raise before it sends its first message."""
        return

    def widths(self, table: Table, parameters: P, limits: Limits) -> list[int]:
        """Return, for each column, the number of bins or features that it becomes."""
        return [1] * len(table.columns)

    def estimate(self, parameters: P, workload: Workload) -> Estimate | None:
        """Return the expected cost of training, or None if the family cannot estimate it."""
        return None

    # Scoring. A vertical model goes batch by batch, with the rows in one order on both sides.

    def scorer(self, share: Any, context: Context) -> Callable[[Table], np.ndarray]:
        """Return the function that gives a batch's margins, of shape (rows, outputs).

        It is the active party's side for one connection, or all there is to a horizontal model.
        Margins and explanations leave out the rows' offsets, which the `Scorer` adds.
        """
        raise InputError(f"{self.name} does not score with partners")

    def columns(self, share: Any, margins: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns of scores.csv and of served results, each of shape (rows,)."""
        return share.target.columns(margins)

    def answerer(self, share: Any, context: Context) -> Callable[[Table], None]:
        """Return the function with which a passive party answers `scorer` for one batch."""
        raise InputError(f"{self.name} does not score with partners")

    def prepare_answerer(self, answerer: Any) -> None:
        """Do the work, with no message, that the first batch of an `answerer` would wait for."""

    def kernel_loader(self, limits: Limits) -> Callable[[], None]:
        """Return a function, for any thread, that loads the compiled code that scoring needs."""
        return lambda: None

    def score_local(self, share: Any, table: Table) -> np.ndarray | None:
        """Return the margins of the local model, which scores unmatched rows, if there is one."""
        return None

    def score_baseline(self, share: Any, table: Table) -> np.ndarray | None:
        """Return the margins of a binary model's baseline, if the share holds one.

        The baseline is the same algorithm, fitted to only the active party's columns.
        """
        return None

    def explain(self, share: Any, table: Table, partners: list[Channel]) -> Explanation:
        """Divide a batch's margins among this party's columns and its partners."""
        raise InputError("this kind of model cannot be explained")

    def explain_local(self, share: Any, table: Table) -> Explanation | None:
        """Return the explanation of the local model's margins, if there is a local model."""
        return None

    def answer_explain(self, share: Any, table: Table, context: Context) -> None:
        """Play a passive party's side of `explain` for one batch."""
        raise context.peer("active").blame("a request that this model cannot answer")
