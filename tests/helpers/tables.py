"""Short ways to read a small table in a test."""

import numpy as np

from vfl.tables.options import FileOptions, TableOptions
from vfl.tables.reader import read_scoring_table, read_training_table


def train(source, *, id_required=True, validation=None, labelled=None, optional=(), **options):
    return read_training_table(
        source,
        TableOptions(**options),
        party="bank",
        labelled="label" in options if labelled is None else labelled,
        id_required=id_required,
        validation=validation,
        optional=optional,
    )


def score(source, trained, **options):
    return read_scoring_table(source, FileOptions(**options), trained.schema, party="bank")


def values(table):
    """Each column as a plain list: categories as text, and None for a gap."""
    return {
        column.name: [
            None if np.isnan(v) else column.categories[int(v)] if column.categories else v
            for v in column.values.tolist()
        ]
        for column in table.columns
    }


def saver(folder):
    def save(content, name="bank.csv"):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
