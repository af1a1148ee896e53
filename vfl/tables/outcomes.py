"""The columns that say what happened: labels, their weights, and periods and groups."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from parties.core.exposures import MAX_LOGARITHM
from parties.core.labels import Target
from parties.core.table import Column, Labels
from protocol.errors import InputError
from vfl.tables.cells import Cells, cell_text, quote, quote_all, quoted_option, tidy
from vfl.tables.columns import (
    as_numbers,
    learn_column,
    missing_words,
    read_column,
    refuse_non_numbers,
    spelling_problem,
)
from vfl.tables.guessing import evident_kind
from vfl.tables.options import TableOptions
from vfl.tables.schema import Feature
from vfl.tables.sheet import Sheet, name_key


@dataclass(frozen=True)
class OutcomeColumns:
    """The columns to read beside the features, in order to judge a finished model."""

    options: TableOptions = field(default_factory=TableOptions)  # names any label and weight
    by: str | None = None  # the column of periods
    required: frozenset[str] = frozenset()  # those of "label", "weight" and "by" that must exist
    groups: str | None = None  # the column of groups, which must exist
    weighs_unlabelled: bool = False  # whether weights matter even if no row has a label


@dataclass(frozen=True)
class Outcomes:
    """The labels, weights, periods and groups of the rows on which a model is judged."""

    labels: Labels | None  # of the labelled rows only
    labelled: np.ndarray  # a mask of all rows
    weights: np.ndarray
    by: Column | None = None
    groups: Column | None = None

    def encoded(self, target: Target) -> np.ndarray:
        """Every row's label as `target` encodes it, and NaN for a row without one."""
        y = np.full(len(self.labelled), np.nan)
        if self.labels is not None:
            y[self.labelled] = target.encode(self.labels)
        return y


def read_outcomes(sheet: Sheet, asked: OutcomeColumns) -> Outcomes:
    """Read the `asked` columns. Unlike training, keep the rows that have no label yet."""
    options = asked.options

    def find(option: str, name: str | None) -> int | None:
        if name is None:
            return None
        return sheet.require(name, option) if option in asked.required else sheet.find(name)

    labels = None
    labelled = np.zeros(len(sheet), bool)
    weights = np.ones(len(sheet))
    by = None
    if (column := find("label", options.label)) is not None:
        labels, labelled = read_labels(replace(sheet.cells(column), warnings=[]), options)
    is_weighted = labelled.any() or asked.weighs_unlabelled
    if is_weighted and (column := find("weight", options.weight)) is not None:
        weights = read_weights(sheet.cells(column))
    if (column := find("by", asked.by)) is not None:
        is_date = name_key(sheet.names[column]) in map(name_key, options.dates)
        by, _ = learn_column(sheet.cells(column), "date" if is_date else None)
    groups = None
    if asked.groups is not None:
        cells = sheet.cells(sheet.require(asked.groups, "groups"))
        groups = read_column(cells, Feature(cells.name, "category"))
        # One group under two names would make a disparity of its own.
        if problem := spelling_problem(groups.categories):
            raise InputError(f"column {quote(cells.name)} {problem}")
    return Outcomes(labels, labelled, weights, by, groups)


def read_labels(cells: Cells, options: TableOptions) -> tuple[Labels, np.ndarray]:
    """The labels of the rows that have one, and a mask of those rows."""
    words = cells.words
    notation = cells.notation
    numbers = None
    declared = name_key(cells.name) in map(name_key, options.categorical)
    categorical = declared or pa.types.is_dictionary(cells.source_type)
    is_boolean = any(word.lower() in ("true", "false") for word in words)
    parsed = None if is_boolean else as_numbers(cells)
    if parsed and not (categorical and parsed[1]):
        numbers, unit = parsed
        known = ~np.isnan(numbers)
        if unit or (cells.is_text and (notation.decimal, notation.thousands) != (".", None)):
            _, first_rows = np.unique(cells.codes, return_index=True)
            words = np.array(list(map(cell_text, numbers[first_rows])), object)
    elif not categorical and evident_kind(cells) == "number":
        option = quoted_option("categorical", cells.name)
        refuse_non_numbers(cells, ". If the labels are classes, pass " + option)
    else:
        # R writes a missing label as NA, which is much more common than a class of that name.
        known = ~(missing_words(cells) | cells.among([] if categorical else ["NA"]))[cells.codes]
    text = words[cells.codes]
    if not known.all():
        marks = sorted(set(text[~known]) - {""})
        count = f"left out {(~known).sum():,} of {len(known):,} rows for having no label"
        marked = f", marked {quote_all(marks)}" if marks else ""
        cells.warnings.append(f"{count} ({cells.places.name(~known)}){marked}")
    positive = None if options.positive_label is None else tidy(options.positive_label)
    kept = None if numbers is None else numbers[known]
    return Labels(cells.name, text[known], kept, positive, options.class_weight, categorical), known


def read_weights(cells: Cells) -> np.ndarray:
    if (parsed := as_numbers(cells)) is None:
        refuse_non_numbers(cells)
    weights = parsed[0]
    cells.refuse(np.isnan(weights), "the weight is missing")
    cells.refuse(weights < 0, f"the weight {weights.min(initial=0):g} is negative")
    if len(weights) and not weights.any():
        raise InputError(f"column {quote(cells.name)}: every weight is 0")
    return weights


def read_offsets(cells: Cells, are_logarithms: bool) -> np.ndarray:
    if (parsed := as_numbers(cells)) is None:
        refuse_non_numbers(cells)
    offsets = parsed[0]
    cells.refuse(np.isnan(offsets), "the offset is missing")
    if are_logarithms:
        too_large = np.abs(offsets) > MAX_LOGARITHM
        cells.refuse(too_large, "the offset is far too large to be the logarithm of an exposure")
    return offsets
