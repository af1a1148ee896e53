"""What a family of algorithms offers to the launcher, and what its roles hand back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from parties.context import Context, Role
from parties.table import Table
from protocol.channel import Channel


class Validation(msgspec.Struct):
    """The validation rows, without ids: encoded labels, and one list of outputs a row.

    Outputs are what `Target.outputs` gives. `alone` is from the same algorithm on the active
    party's own columns.
    """

    labels: list[float]
    outputs: list[list[float]]
    alone: list[list[float]] | None = None
    weights: list[float] | None = None


class Summary(msgspec.Struct, kw_only=True):
    """What one party may know about a finished run, for its user and its report."""

    facts: dict[str, int | float | str] = {}  # printed at the end, as "matched rows: 30,000"
    unit: str = "step"  # what one entry of `history` is
    history: list[dict[str, float]] = []  # such as {"train_auc": ..., "validation_auc": ...}
    importance: dict[str, float] = {}  # this party's own columns, by name
    partner_importance: dict[str, float] = {}  # on the same scale, by party
    validation: Validation | None = None
    tables: dict[str, list[dict[str, int | float | str | None]]] = {}  # each saved as NAME.csv


@dataclass(frozen=True)
class Trained:
    """`share` is all that this party needs in order to predict; an arbiter has none.

    The share of a party that scores (active, server or client) has a field `target: Target`.
    """

    share: msgspec.Struct | None
    summary: Summary


@dataclass(frozen=True)
class Explanation:
    """Parts of the margin, each of shape (rows, outputs). All but `reasons` sum to it."""

    bias: np.ndarray
    columns: dict[str, np.ndarray]
    partners: dict[str, np.ndarray]
    # A partner's total again, divided among the reason codes that it chose to give.
    reasons: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)


@dataclass(frozen=True)
class Estimate:
    """What training will take: its time, the largest party's memory, and all the traffic."""

    seconds: float
    memory_bytes: int
    traffic_bytes: int


@dataclass(frozen=True)
class Algorithm:
    """The functions below take the party's own share first.

    Vertical scoring goes batch by batch. Both sides then hold the batch's rows in the same order:
    the active party calls `score` or `explain`, and each passive party the matching `answer`.
    """

    # A role's whole part in training: (its table or None, the parameters, its context).
    train: dict[Role, Callable[[Any, Any, Context], Trained]]
    shares: dict[Role, type[msgspec.Struct]]
    # Margins of shape (rows, outputs), given the channels to the passive parties, if any.
    score: Callable[[Any, Table, list[Channel]], np.ndarray]
    # Margins for rows that some partner lacks, or None if the model has no local part.
    score_alone: Callable[[Any, Table], np.ndarray | None] = lambda share, table: None
    answer_score: Callable[[Any, Table, Context], None] | None = None
    explain: Callable[[Any, Table, list[Channel]], Explanation] | None = None
    answer_explain: Callable[[Any, Table, Context], None] | None = None
    # Training that starts from a finished model: as `train`, with the party's share last.
    extend: dict[Role, Callable[[Any, Any, Context, Any], Trained]] = field(default_factory=dict)
