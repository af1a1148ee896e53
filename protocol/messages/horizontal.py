"""The messages of horizontal learning.

Every request but `SpendingRequest` is answered by a secure sum.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from protocol.messages.aggregation import MAX_CLIENTS
from protocol.messages.base import Count, Message

Number = Annotated[float, Meta(ge=-1e300, le=1e300)]
Positive = Annotated[float, Meta(gt=0, le=1e300)]
ColumnKind = Literal["number", "date", "category"]
Objective = Literal[
    "binary", "multiclass", "regression", "pseudo-huber", "poisson", "gamma", "tweedie"
]
Directions = dict[str, Annotated[int, Meta(ge=-1, le=1)]]
History = list[dict[Annotated[str, Meta(pattern=r"^[a-z0-9_]{1,40}\Z")], Number]]


class Feature(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A column as all clients encode it."""

    name: str
    kind: ColumnKind
    categories: tuple[str, ...] = ()
    mean: Number = 0.0
    deviation: Positive = 1.0
    has_missing: bool = msgspec.field(default=False, name="gaps")


class Encoding(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The agreed features, from which every party builds the same model inputs.

    `shape` is the shape of one row of an array, and is empty for a table.
    """

    features: tuple[Feature, ...]
    shape: tuple[Count, ...] = ()


class ColumnsHeld(Message, frozen=True):
    """The sender's column names and kinds, which of them are empty, and how its label is set up."""

    kinds: dict[str, ColumnKind | None]  # None for a column whose values are all missing
    shape: tuple[Count, ...]
    label: str
    positive_label: str | None
    balanced: bool
    monotone: Directions
    allows_two_clients: bool  # whether the sender joins a sum with just one other


class NoRows(Message, frozen=True):
    """The sender has no rows to train on."""


class MomentsRequest(Message, frozen=True):
    """The sender asks for row counts, and for sums and squares of these columns and the label."""

    columns: list[str]


class NamesRequest(Message, frozen=True):
    """The sender asks for these columns' common categories, and perhaps the label's classes."""

    columns: list[str]
    classes: bool
    buckets: Count


class ClassTotalsRequest(Message, frozen=True):
    """The label's classes. The sender asks for the total weight of each."""

    classes: tuple[str, ...]


class Agreement(Message, frozen=True):
    """What holds for all clients' rows together: counts, classes, categories, means, deviations."""

    encoding: Encoding
    objective: Objective
    label: str
    classes: tuple[str, ...]
    class_totals: tuple[Annotated[float, Meta(ge=0, le=1e300)], ...]
    balanced: bool
    label_mean: Number
    label_deviation: Positive
    clients: Annotated[int, Meta(ge=1, le=MAX_CLIENTS)]
    rows: Annotated[int, Meta(ge=1, lt=2**53)]
    sample_weight: Positive  # of all rows
    total_weight: Positive  # the same, times the classes' weights
    monotone: Directions


class RoundRequest(Message, frozen=True):
    """The shared model so far. The sender asks for an update to it, and for its errors."""

    round: Count
    weights: bytes


class MetricsRequest(Message, frozen=True):
    """The finished model. The sender asks for its errors."""

    weights: bytes


class SpendingRequest(Message, frozen=True):
    """The sender asks how much of the privacy budget has been spent."""


class Spending(Message, frozen=True):
    """The epsilon that the sender has spent, and the rounds that it paid for, repeats included."""

    epsilon: Annotated[float, Meta(ge=0, le=1e300)]
    rounds: Count


class FinalModel(Message, frozen=True):
    """The finished model, its metrics in each round, and the clients and rows left at the end."""

    weights: bytes
    history: History
    clients: Count
    rows: Annotated[int, Meta(ge=0)] | None  # unknown if clients were lost and the last sum failed


class BinCountsRequest(Message, frozen=True):
    """Ranges of values that hold many rows. The sender asks for finer counts within them."""

    columns: bytes
    starts: bytes
    shifts: bytes


class BinCuts(Message, frozen=True):
    """Where each column of numbers is cut into bins: near the quantiles of all clients' rows."""

    cuts: list[bytes]


class TreesSoFar(Message, frozen=True):
    """The starting score, and in a resumed run the trees that are already grown."""

    forest: bytes


class MagnitudesRequest(Message, frozen=True):
    """The sender starts a round of trees, and asks for the gradients' total size."""

    round: Count


class TotalsRequest(Message, frozen=True):
    """The fixed-point step, which shows that size roughly. The sender asks for their totals."""

    steps: list[Positive]


class SummedHistogramsRequest(Message, frozen=True):
    """The sender asks for the gradients' sum in each bin of these columns and nodes of a tree."""

    output: Count
    nodes: list[Count]
    columns: bytes


class SplitsChosen(Message, frozen=True):
    """For some nodes of a tree, the column that splits each and the bins that go left."""

    nodes: list[Count]
    columns: list[Count]
    left: list[bytes]


class TreesGrown(Message, frozen=True):
    """A round's trees, with their thresholds and leaves. The sender asks for the model's errors."""

    forest: bytes


class FinalForest(Message, frozen=True):
    """The finished trees, and their metrics over all clients in each round."""

    forest: bytes
    history: History
