"""The columns of an explanation: the named parts of each margin, and the ranked reasons."""

from collections.abc import Collection, Iterator

import numpy as np

from parties.algorithm import Explanation
from parties.core.labels import Target

Columns = dict[str, np.ndarray]


def explanation_columns(parts: Explanation, target: Target, party: str) -> tuple[Columns, Columns]:
    """Name the parts of each margin, and partners' reason codes.

    A calibration's slope scales every part, and whatever else it changes goes to the bias.
    """
    named = _margin_parts(parts, party)
    codes = _reason_codes(parts)
    if target.calibration is not None:
        raw = sum(named.values(), np.zeros_like(parts.bias))
        slope = target.calibration.slope
        named = {name: slope * values for name, values in named.items()}
        codes = {name: slope * values for name, values in codes.items()}
        named["bias"] += target.calibrated(raw) - slope * raw
    return dict(_by_class(named, target)), dict(_by_class(codes, target))


def adverse_reasons(parts: Columns, codes: Columns, target: Target, top: int) -> Columns:
    """Rank the `top` parts that raise each row's score most, given what `Scorer.explain` returns.

    The columns are `reason_1`, `contribution_1`, `reason_2` and so on. A row with fewer adverse
    parts, or with no explanation, has None and NaN in the rest. A partner that gives reason codes
    is ranked code by code. With several classes, the score is that of the predicted one.
    """
    if target.width > 1:
        parts, codes = _of_predicted_class(parts, codes, target.classes)
    coded = {name.partition(":")[0] for name in codes}
    candidates = [(name, part) for name, part in parts.items() if name not in {"bias", *coded}]
    candidates += codes.items()
    names = np.array([name for name, _ in candidates] + [None] * top, object)
    padding = [np.zeros(len(parts["bias"]))] * top
    values = np.column_stack([part for _, part in candidates] + padding)
    ranked: Columns = {}
    for rank, chosen in enumerate(np.argsort(-values, kind="stable").T[:top], 1):
        value = values[np.arange(len(values)), chosen]
        ranked[f"reason_{rank}"] = np.where(value > 0, names[chosen], np.array(None))
        ranked[f"contribution_{rank}"] = np.where(value > 0, value, np.nan)
    return ranked


def _of_predicted_class(
    parts: Columns, codes: Columns, classes: tuple[str, ...]
) -> tuple[Columns, Columns]:
    """Keep each row's values for its predicted class. A part comes once a class, as PART[CLASS]."""

    def grouped(columns: Columns) -> Columns:
        names = list(columns)
        values = list(columns.values())
        width = len(classes)
        return {
            names[first].removesuffix(f"[{classes[0]}]"): np.array(values[first : first + width])
            for first in range(0, len(names), width)
        }

    by_class = grouped(parts)
    predicted = np.sum(list(by_class.values()), axis=0).argmax(axis=0)
    rows = np.arange(len(predicted))
    return (
        {name: values[predicted, rows] for name, values in by_class.items()},
        {name: values[predicted, rows] for name, values in grouped(codes).items()},
    )


def part_name(column: str, columns: Collection[str], partners: Collection[str], party: str) -> str:
    """Name a column's part. One that is called `bias` or like a partner becomes PARTY:COLUMN."""
    name = column
    if name == "bias" or name in partners:
        while name in columns:
            name = f"{party}:{name}"
    return name


def _margin_parts(parts: Explanation, party: str) -> Columns:
    own_columns = {
        part_name(name, parts.columns, parts.partners, party): values
        for name, values in parts.columns.items()
    }
    return {"bias": parts.bias, **own_columns, **parts.partners}


def _reason_codes(parts: Explanation) -> Columns:
    return {
        f"{partner}:{code}": values
        for partner, codes in parts.reasons.items()
        for code, values in codes.items()
    }


def _by_class(parts: Columns, target: Target) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a column for each part or, with a margin for each class, for each PART[CLASS]."""
    for name, values in parts.items():
        names = [name] if target.width == 1 else [f"{name}[{label}]" for label in target.classes]
        yield from zip(names, values.T, strict=True)
