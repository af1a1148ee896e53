"""The label and weight columns."""

import numpy as np
import pyarrow as pa

from parties.table import Labels
from protocol.errors import InputError
from vfl.tables.cells import Cells, listed, quote, spell, tidy
from vfl.tables.columns import as_numbers, evident_kind, marked_missing
from vfl.tables.numbers import checked, not_a_number, parse_numbers
from vfl.tables.options import TableOptions
from vfl.tables.schema import Notation


def read_labels(
    cells: Cells, notation: Notation, options: TableOptions, categorical: bool, warnings: list[str]
) -> tuple[Labels, np.ndarray]:
    """The labels of the rows that have one, and a mask of those rows."""
    words, codes = cells.distinct()
    spelled = notation if cells.is_text else Notation(missing=notation.missing)
    numbers = parse_numbers(pa.array(words, pa.large_string()), spelled)
    categorical = categorical or cells.categorical
    if numbers is not None:
        if (spelled.decimal, spelled.thousands) != (".", None):
            words = list(map(spell, numbers))
        numbers = checked(numbers[codes], cells, notation)
        known = ~np.isnan(numbers)
    elif not categorical and evident_kind(cells, notation) == "number":
        otherwise = f". If the labels are classes, pass --categorical {quote(cells.name)}"
        raise not_a_number(cells, notation, otherwise)
    else:
        # R writes a missing label as NA, which is much more common than a class of that name.
        gaps = marked_missing(words, notation) | [w == "NA" and not categorical for w in words]
        known = ~gaps[codes]
    text = np.array(words, dtype=object)[codes]
    if not known.all():
        marks = sorted(set(text[~known]) - {""})
        warnings.append(
            f"left out {(~known).sum():,} of {len(known):,} rows for having no label "
            f"({cells.places.name(~known)})" + (f", marked {listed(marks)}" if marks else "")
        )
    positive = None if options.positive_label is None else tidy(options.positive_label)
    kept = None if numbers is None else numbers[known]
    return Labels(cells.name, text[known], kept, positive, options.class_weight), known


def read_weights(cells: Cells, notation: Notation) -> np.ndarray:
    weights = as_numbers(cells, notation)
    if weights is None:
        raise not_a_number(cells, notation)
    if np.isnan(weights).any():
        raise cells.fault(np.isnan(weights), "the weight is missing")
    if (weights < 0).any():
        raise cells.fault(weights < 0, f"the weight {weights[weights < 0][0]:g} is negative")
    if len(weights) and not weights.any():
        raise InputError(f"column {quote(cells.name)}: every weight is 0")
    return weights
