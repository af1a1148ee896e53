"""The target of a model: how labels become numbers, and how margins become predictions."""

import math
import re
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from parties.core.calibration import Calibration
from parties.core.parameters import Objective
from parties.core.table import Labels, Table
from protocol.errors import InputError
from protocol.text import Option

MAX_CLASSES = 256
LOG_LINKED = ("poisson", "gamma", "tweedie")  # the objectives whose mean is exp(margin)

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_MAX_EXPONENT = 700.0  # exp() of this still fits a float64
_YES = {1.0, "true", "t", "yes", "y", "ja", "oui", "si", "sí", "sim", "positive", "pos", "是"}
_NO = {0.0, -1.0, "false", "f", "no", "n", "nein", "nee", "non", "não", "negative", "neg", "否"}


class Target(msgspec.Struct, frozen=True):
    """What a model predicts: the label's name, the objective, and any classes and calibration.

    `classes` is (negative, positive) for a binary label, and empty for a numeric one.
    """

    label: str
    objective: Objective
    classes: tuple[str, ...] = ()
    calibration: Calibration | None = None  # of a finished binary model
    tweedie_power: float | None = None  # of a Tweedie model, unless an earlier release made it

    def __post_init__(self) -> None:
        allowed = {"binary": range(2, 3), "multiclass": range(2, MAX_CLASSES + 1)}
        count = len(self.classes)
        if count not in allowed.get(self.objective, range(1)):
            raise InputError(f"a {self.objective} target cannot have {count} classes")
        if len(set(map(class_key, self.classes))) < count:
            raise InputError("a target's classes must be distinct")

    @classmethod
    def infer(cls, labels: Labels, objective: Objective | None = None) -> "Target":
        """Return the target for these labels, which does not depend on the order of the rows."""
        if not len(labels.text):
            raise InputError(f"no row has a label in column {labels.name!r}")
        objective = objective or _evident_objective(labels)
        if labels.positive is not None and objective != "binary":
            raise InputError(
                "{} is for a binary label, and {!r} is {}",
                Option("positive_label"),
                labels.name,
                objective,
            )
        if objective not in ("binary", "multiclass"):
            target = cls(labels.name, objective)
            values = target.encode(labels)
            if objective in ("poisson", "tweedie") and not values.any():
                raise InputError(f"label {labels.name!r} is 0 in every row: nothing to learn")
            if objective == "cox" and not (values > 0).any():
                raise InputError(
                    f"label {labels.name!r} has no event: a time above 0 is an event, and a "
                    "negative one is censored"
                )
            return target
        classes = sorted_classes(labels.text)
        _check_class_count(labels.name, classes, objective)
        if objective == "binary":
            positive = _positive_class(labels, classes)
            classes = (classes[1 - positive], classes[positive])
        return cls(labels.name, objective, classes)

    @property
    def width(self) -> int:
        """The number of margins a row."""
        return len(self.classes) if self.objective == "multiclass" else 1

    @property
    def variance_power(self) -> float | None:
        """The power of the mean to which a numeric label's variance is taken to be proportional."""
        powers = {"regression": 0.0, "poisson": 1.0, "gamma": 2.0, "tweedie": self.tweedie_power}
        return powers.get(self.objective)

    def with_tweedie_power(self, power: float) -> "Target":
        """Return the target with this power, if its objective is Tweedie's."""
        if self.objective != "tweedie":
            return self
        return msgspec.structs.replace(self, tweedie_power=power)

    def encode(self, labels: Labels) -> np.ndarray:
        """Return each row's position in `classes`, or its number, as float64 of shape (rows,)."""
        if self.classes:
            source = f"in column {labels.name!r}, the label"
            position = {t: _position(t, self.classes, source) for t in set(labels.text)}
            return np.fromiter(map(position.__getitem__, labels.text), np.float64, len(labels.text))
        if labels.numbers is None:
            words = sorted(t for t in set(labels.text) if isinstance(class_key(t), str))
            raise InputError(
                "{} needs numbers, but label {!r} holds {}",
                Option("objective", self.objective),
                labels.name,
                _listed(words),
            )
        if self.objective in ("poisson", "tweedie") and (labels.numbers < 0).any():
            raise InputError(
                "{} needs labels of 0 or more, but {!r} holds {:g}",
                Option("objective", self.objective),
                labels.name,
                labels.numbers.min(),
            )
        if self.objective == "gamma" and (labels.numbers <= 0).any():
            raise InputError(
                "{} needs labels above 0, but {!r} holds {:g}: leave out such rows, or use {}",
                Option("objective", "gamma"),
                labels.name,
                labels.numbers.min(),
                Option("objective", "tweedie"),
            )
        return labels.numbers.astype(np.float64)

    def outputs(self, margins: np.ndarray) -> np.ndarray:
        """Turn margins into probabilities or predicted numbers, both of shape (rows, width)."""
        margins = np.asarray(margins, np.float64)
        if self.objective == "binary":
            return 1 / (1 + np.exp(np.minimum(-margins, _MAX_EXPONENT)))
        if self.objective == "multiclass":
            odds = np.exp(margins - margins.max(axis=1, keepdims=True))
            # A running sum adds in one order whatever the shape, so one row scores as in a batch.
            return odds / odds.cumsum(axis=1)[:, -1:]
        if self.objective in (*LOG_LINKED, "cox"):  # Cox's output is a hazard ratio
            return np.exp(np.minimum(margins, _MAX_EXPONENT))
        return margins

    def calibrated(self, margins: np.ndarray) -> np.ndarray:
        """Apply the calibration, if there is one, to the margins of the model as it was trained."""
        return margins if self.calibration is None else self.calibration.apply(margins)

    def columns(self, margins: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns of a scores file, each of shape (rows,). All scoring ends here."""
        outputs = self.outputs(self.calibrated(margins))
        if not self.classes:
            return {"prediction": outputs[:, 0]}
        classes = np.array(self.classes, dtype=object)
        if self.objective == "binary":
            chosen = (outputs[:, 0] > 0.5).astype(np.intp)
            return {"prediction": classes[chosen], "probability": outputs[:, 0]}
        probabilities = {f"probability_{c}": outputs[:, i] for i, c in enumerate(self.classes)}
        return {"prediction": classes[outputs.argmax(axis=1)], **probabilities}

    def describe(self) -> str:
        if self.objective == "binary":
            negative, positive = self.classes
            return f"binary, label {self.label!r}: positive {positive!r}, negative {negative!r}"
        if self.objective == "multiclass":
            listed = _listed(self.classes)
            return f"multiclass, label {self.label!r}: {len(self.classes)} classes ({listed})"
        return f"{self.objective}, label {self.label!r}"


def class_key(label: str) -> float | str:
    """Return the key that all spellings of a class share, such as `1`, `1.0` and `+1`."""
    if _NUMBER.fullmatch(label) and math.isfinite(number := float(label)):
        return number
    return label


def sorted_classes(spellings: Iterable[str]) -> tuple[str, ...]:
    """Return each class in its shortest spelling: numbers in numeric order, then text."""
    shortest: dict[float | str, str] = {}
    for spelling in sorted(set(spellings), key=lambda text: (len(text), text)):
        shortest.setdefault(class_key(spelling), spelling)
    return tuple(shortest[key] for key in sorted(shortest, key=lambda k: (isinstance(k, str), k)))


def row_weights(table: Table, target: Target) -> np.ndarray | None:
    """Return sample weights times class weights, shape (rows,), or None if there are neither."""
    labels = table.labels
    if labels is None or labels.class_weights is None:
        return table.weights
    if not target.classes:
        raise InputError(
            "{} is for classes, and {!r} is a number", Option("class_weight"), labels.name
        )
    y = target.encode(labels).astype(np.intp)
    if isinstance(labels.class_weights, dict):
        by_class = np.ones(len(target.classes))
        for label, weight in labels.class_weights.items():
            by_class[_position(label, target.classes, Option("class_weight"))] = weight
    else:
        # As in scikit-learn: every class that is present ends with the same total weight.
        totals = np.bincount(y, table.weights, len(target.classes))
        present = totals > 0
        by_class = np.zeros(len(totals))
        by_class[present] = totals.sum() / (present.sum() * totals[present])
    return by_class[y] if table.weights is None else by_class[y] * table.weights


def _evident_objective(labels: Labels) -> Objective:
    """Return the objective that the labels imply, or raise `InputError` if they are ambiguous."""
    if labels.numbers is None or (labels.categorical and not labels.guessed):
        classes = sorted_classes(labels.text)
        _refuse_near_duplicates(labels.name, classes)
        return "binary" if len(classes) <= 2 else "multiclass"
    values = np.unique(labels.numbers)
    if len(values) <= 2:
        return "binary"
    if (values != np.round(values)).any():
        return "regression"
    if labels.guessed:
        return "multiclass" if len(values) <= 10 else "regression"
    # 10, 20, 30 could be codes or amounts, and 1 to 12 could be months or counts.
    consecutive = values[-1] - values[0] == len(values) - 1
    if len(values) <= (16 if consecutive else 10):
        raise InputError(
            "label {!r} holds whole numbers from {:g} to {:g}, which could be {} classes, or "
            "counts or amounts: pass {} or {} or {}",
            labels.name,
            values[0],
            values[-1],
            len(values),
            Option("objective", "multiclass"),
            Option("objective", "poisson"),
            Option("objective", "regression"),
        )
    return "regression"


def _positive_class(labels: Labels, classes: Sequence[str]) -> int:
    """Return the position of the event among two classes.

    The wrong one would invert every score, so an unclear pair is refused.
    """
    if labels.positive is not None:
        return _position(labels.positive, classes, Option("positive_label"))
    if labels.guessed or _is_negation(classes[0], classes[1]):
        return 1
    if _is_negation(classes[1], classes[0]):
        return 0
    raise InputError(
        "label {!r} holds {!r} and {!r}, and either could be the event whose probability the "
        "model gives: pass {} or {}",
        labels.name,
        classes[0],
        classes[1],
        Option("positive_label", classes[0], quoted=True),
        Option("positive_label", classes[1], quoted=True),
    )


def _is_negation(negative: str, positive: str) -> bool:
    """Whether they are a pair such as 0 and 1, `no` and `yes`, or `not churned` and `churned`."""
    negative, positive = negative.casefold(), positive.casefold()
    if class_key(negative) in _NO and class_key(positive) in _YES:
        return True
    return re.fullmatch(rf"(no|not|non)[ _-]?{re.escape(positive)}", negative) is not None


def _refuse_near_duplicates(name: str, classes: Sequence[str]) -> None:
    """Refuse classes such as `yes` and `Yes`, which are far more often a slip than two classes."""
    seen: dict[str, str] = {}
    for label in classes:
        similar = seen.setdefault(label.casefold().rstrip("."), label)
        if similar != label:
            raise InputError(
                "label {!r} holds both {!r} and {!r}: spell them alike, or pass {} if they are "
                "different classes",
                name,
                similar,
                label,
                Option("objective"),
            )


def _check_class_count(name: str, classes: Sequence[str], objective: Objective) -> None:
    if len(classes) == 1:
        raise InputError(
            f"label {name!r} has only one class, {classes[0]!r}, in the rows to train on"
        )
    if objective == "binary" and len(classes) > 2:
        raise InputError(
            "{} needs two classes, but label {!r} has {:,}: {}",
            Option("objective", "binary"),
            name,
            len(classes),
            _listed(classes),
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            "label {!r} has {:,} classes, and the limit is {}: check {}, or pass {} for amounts",
            name,
            len(classes),
            MAX_CLASSES,
            Option("label"),
            Option("objective", "regression"),
        )


def _position(label: str, classes: Sequence[str], source: Option | str) -> int:
    """Return the label's position in `classes`. An error names its `source`."""
    keys = [class_key(known) for known in classes]
    if class_key(label) not in keys:
        raise InputError("{} {!r} is not one of the classes {}", source, label, _listed(classes))
    return keys.index(class_key(label))


def _listed(labels: Sequence[str]) -> str:
    return ", ".join(map(repr, labels[:10])) + (", ..." if len(labels) > 10 else "")
