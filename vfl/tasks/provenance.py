"""The record of which table a party read, for its reports. It never leaves the party's folder.

A digest would let another party confirm a guess at the table, or see when it changes.
Call these functions in the same `require_unchanged` as the reading.
"""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from parties.core.table import Table
from vfl.config.settings import Settings
from vfl.store.loading import StoredModel
from vfl.store.manifest import TableRecord, TableUse
from vfl.store.models import TableVersion
from vfl.tables.locations import is_database, local_path, shown
from vfl.tasks.fingerprint import fingerprint

if TYPE_CHECKING:  # a server or an arbiter trains without pandas
    from vfl.tables.rows import LoadedTable


def record_training(
    settings: Settings, table: Table | None, rows_digest: str, earlier: StoredModel | None
) -> list[TableRecord]:
    """Describe the tables of a training, and those that trained any model that it adds to."""
    if table is None:
        return []
    held_out = 0
    if settings.validation is not None and table.held_out is not None:
        held_out = int(table.held_out.sum())
    records = [_record("training", settings.data, len(table) - held_out, rows_digest)]
    if held_out:
        records.append(_record("validation", settings.validation, held_out, rows_digest))
    for record in earlier.manifest.sources if earlier else []:
        if record.use in ("training", "earlier model"):
            records.append(msgspec.structs.replace(record, use="earlier model"))
    return records


def record_new_rows(use: TableUse, source: object, loaded: "LoadedTable") -> TableRecord:
    """Describe the table on which a finished model is calibrated or evaluated."""
    table = loaded.table
    if loaded.outcomes is not None:
        table = replace(table, labels=loaded.outcomes.labels, weights=loaded.outcomes.weights)
    return _record(use, source, len(table), fingerprint(table))


def _record(use: TableUse, source: object, rows: int, rows_digest: str) -> TableRecord:
    """Describe a table by its files or, if it has none on this machine, by `rows_digest`."""
    path = None if is_database(source) else local_path(source)
    if path is not None and path.is_file():
        return TableRecord(use, path.name, rows, "file", TableVersion.of(path).digest)
    if path is not None and path.is_dir():
        return TableRecord(use, path.resolve().name, rows, "folder", _folder_digest(path))
    return TableRecord(use, shown(source), rows, "rows", rows_digest)


def _folder_digest(folder: Path) -> str:
    """Return the SHA-256 of what `sha256sum` prints for the folder's files, in order of name."""
    names = sorted(
        os.fsencode(Path(parent, name).relative_to(folder).as_posix())
        for parent, _, files in os.walk(folder, followlinks=True)
        for name in files
        if Path(parent, name).is_file()
    )
    listing = hashlib.sha256()
    for name in names:
        digest = TableVersion.of(folder / os.fsdecode(name)).digest
        listing.update(b"%s  ./%s\n" % (digest.encode(), name))
    return listing.hexdigest()
