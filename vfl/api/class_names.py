"""The text by which a classifier's model knows each class of `y`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from parties.core.labels import class_key
from protocol.errors import InputError
from vfl.config.fields import build
from vfl.tables.cells import cell_text
from vfl.tables.options import TableOptions
from vfl.tables.reader import read_training_table

_NOTATION = ("missing", "decimal", "thousands")


def class_names(classes: np.ndarray, settings: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return each class as a table would spell it.

    To scikit-learn any value is a class, whereas a table's reader takes "N/A" for a missing label,
    and "1" and "1.0" for the same one. If it would misread a class under any of the `settings`, all
    the names are put in quotes.
    """
    names = [cell_text(value) for value in classes.tolist()]
    are_distinct = len(set(map(class_key, names))) == len(names)
    if are_distinct and all(_are_read_back(names, stated) for stated in settings):
        return names
    return [repr(name) for name in names]


def _are_read_back(names: list[str], settings: Mapping[str, Any]) -> bool:
    notation = {name: settings[name] for name in _NOTATION if settings.get(name) is not None}
    options = build(TableOptions, notation | {"label": "label"})
    table = pd.DataFrame({"id": range(len(names)), "label": pd.Categorical(names)})
    try:
        loaded = read_training_table(table, options, party="", labelled=True)
    except InputError:
        return False
    return loaded.table.labelled().text.tolist() == names


def with_class_names(
    settings: Mapping[str, Any], classes: np.ndarray, names: Sequence[str]
) -> dict[str, Any]:
    """Translate the settings in which the user names a class as `y` does."""
    translated = dict(settings)
    if isinstance(weights := settings.get("class_weight"), Mapping):
        translated["class_weight"] = {
            names[_position(label, classes, "class_weight")]: weight
            for label, weight in weights.items()
        }
    if (positive := settings.get("positive_label")) is not None:
        translated["positive_label"] = names[_position(positive, classes, "positive_label")]
    return translated


def _position(label: Any, classes: np.ndarray, setting: str) -> int:
    known = classes.tolist()
    if label in known:
        return known.index(label)
    # A settings file can only spell a label as text.
    keys = [class_key(str(value)) for value in known]
    if class_key(str(label)) in keys:
        return keys.index(class_key(str(label)))
    raise InputError(f"{setting} names {label!r}, which is not among the classes of y: {known}")
