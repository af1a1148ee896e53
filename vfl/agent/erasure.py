"""The erasure of customers from an agent's folder and from its running jobs.

The customers are listed first, so an erasure that is cut short still keeps them out of later jobs.
It can be run again, and then removes the rest.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from protocol.errors import InputError, Transient
from vfl import system
from vfl.agent.id_list_file import read_table_ids
from vfl.agent.listed_ids import read_listed_ids
from vfl.agent.policy_place import granted_tables
from vfl.config.settings import Settings
from vfl.reports.receipt import ModelFinding, Receipt, counted
from vfl.reports.spending import models
from vfl.session.erased_rows import digests_of, erased_rows
from vfl.store.alignments import clear_alignments
from vfl.store.auditlog import now
from vfl.store.erased import Erased, ErasureList
from vfl.store.folder import RunFolder
from vfl.store.ledger import LEDGER
from vfl.store.locks import locked
from vfl.store.manifest import Manifest
from vfl.store.runs import party_folders
from vfl.store.summary import RunSummary
from vfl.store.trained_on import TrainedOn, discard_record
from vfl.tables.locations import shown


class _Run(NamedTuple):
    folder: RunFolder
    manifest: Manifest | None  # None if it is damaged
    name: str  # as `vfl withdraw` takes it


def erase_customers(
    out: Path, source: str | Path, note: Callable[[str], None], query: str | None = None
) -> Receipt:
    """Erase the customers that the table `source` lists, from the agent whose folder is `out`.

    This returns only when no running job uses them. `note` is told if that takes long, and the
    causes of the receipt's warnings, which may quote an id.
    """
    if not (out / LEDGER).is_file():
        raise InputError(f"{out} is not an agent's folder: it has no {LEDGER}")
    if not system.is_mine(out):
        raise InputError(f"run this as the owner of {out}, or the agent could not read the result")
    erasure_list = ErasureList(out)
    tables = granted_tables(out)
    with erasure_list.locked():
        schemas = {
            f"the model {name}": manifest.schema
            for _, manifest, name in _runs(out)
            if manifest and manifest.schema and manifest.schema.id
        }
        if not tables and not schemas:
            raise InputError(f"{out} does not know its tables yet: start the agent with a grant")
        listed = read_listed_ids(source, tables, schemas, query)
        receipt = Receipt(now(), shown(source), listed.count)
        for owner, error in listed.problems.items():
            note(f"for {owner}, {shown(source)}: {error.text.flags}")
            receipt.warnings.append(f"the file has no ids that {owner} can read")
        erasure_list.create()
        key = erasure_list.read().key
        erased = Erased(key, digests_of(listed.spellings, key))
        erasure_list.add(erased.ids, listed.table_columns)
        _wait_for_jobs(erasure_list, note)
        for path in sorted(out.glob("*/alignments/*.alignments")):
            if files := clear_alignments(path):
                partner = path.relative_to(out).parts[0]
                receipt.removed.append(f"{counted(files, 'file')} of alignments with {partner}")
        for run in _runs(out):
            _erase_from_run(run, erased, receipt)
    _search_tables(tables, erased, receipt, note)
    return receipt


def _wait_for_jobs(erasure_list: ErasureList, note: Callable[[str], None]) -> None:
    """Wait until every running job obeys the list as it now stands, or has ended."""
    noted = set()
    while leases := erasure_list.outdated_leases():
        process = leases[0].stem.rpartition("-")[2]
        try:
            with locked(leases[0], f"waiting for the job in process {process} to let them go"):
                leases[0].unlink()
        except InputError as still_held:
            if process not in noted:
                noted.add(process)
                note(still_held.text.flags)


def _runs(out: Path) -> Iterator[_Run]:
    """Yield each folder that holds a model or an unfinished training."""
    labels = {model.folder: f"{model.partner}/{model.label}" for model in models(out)}
    for run_dir in sorted(out.glob("*/*/")):
        place = str(run_dir.relative_to(out))
        name = labels.get(place, place)
        for folder in party_folders(run_dir):
            try:
                manifest = folder.manifest() if folder.has_model() else folder.unfinished()
            except InputError:
                yield _Run(folder, None, name)
            else:
                if manifest is not None:
                    yield _Run(folder, manifest, name)


def _erase_from_run(run: _Run, erased: Erased, receipt: Receipt) -> None:
    """Remove all that one run folder has of single erased customers. A model itself is kept."""
    folder, manifest, name = run
    record = TrainedOn.read(folder, manifest.run if manifest else "", erased.key_digest)
    if record.is_blank and discard_record(folder):
        receipt.removed.append(f"an unusable record of the ids that trained {name}")
    erased_before = record.erased_rows
    rows = record.forget(erased.ids)
    finding = ModelFinding(name, rows, record.can_tell(erased.ids), erased_before)
    if rows or not finding.can_tell:
        # A training that still runs has found none of them in its table.
        with suppress(InputError), folder.locked():
            if folder.discard_progress():
                receipt.removed.append(f"the checkpoints of the unfinished training {name}")
        with suppress(InputError):  # a deployment may leave the summary behind
            if folder.change_summary(_without_single_rows):
                receipt.removed.append(f"all single rows from the summary of {name}")
    if not (manifest is None or folder.has_model() or folder.unfinished()):
        discard_record(folder)
        return
    receipt.models.append(finding)
    if rows:  # last, so that an erasure that is run again still knows what to remove
        record.write(folder)
        receipt.removed.append(f"{counted(rows, 'id')} from the record of what trained {name}")


def _without_single_rows(summary: RunSummary) -> RunSummary:
    """Drop what a party with labels keeps about each row, where an id does not find the row."""
    profile = summary.profile
    if profile is not None and any(profile.training_rows):
        profile = msgspec.structs.replace(profile, training_rows=[None])
    return msgspec.structs.replace(summary, profile=profile, validation=None, calibration_rows=None)


def _search_tables(
    tables: Mapping[str, Settings], erased: Erased, receipt: Receipt, note: Callable[[str], None]
) -> None:
    """Count the customers' rows in each table, which also shows a wrongly spelled id."""
    for name, settings in tables.items():
        try:
            is_erased = erased_rows(read_table_ids(settings.data, settings.table_options()), erased)
        except (InputError, Transient) as error:
            note(f"the table {name}: {error.text.flags}")
            receipt.warnings.append(f"the table {name} could not be searched for them")
        else:
            if is_erased is not None:
                receipt.rows_in_tables[name] = int(is_erased.sum())
