"""The writing of a run folder for a model that was trained in another folder, or in memory."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from parties.algorithm import Algorithm
from parties.core.context import Role
from vfl.config.algorithms import parameters_for
from vfl.config.settings import Settings
from vfl.reports.outputs import check_output_folder
from vfl.store.auditlog import now
from vfl.store.files import write_private
from vfl.store.folder import RunFolder
from vfl.store.manifest import Manifest
from vfl.store.runs import locked_run, party_folders, refuse_existing
from vfl.store.summary import RunSummary


def copy_run(leading: RunFolder, out: Path, overwrite: bool) -> None:
    """Copy the folders of the run that `leading` belongs to."""
    source = leading.path.parent
    run = leading.manifest().run
    if out.exists() and out.samefile(source):
        return
    folders = [
        folder
        for folder in party_folders(source)
        if folder.has_model() and folder.manifest().run == run
    ]
    # As in training, the coordinator commits first.
    folders.sort(key=lambda folder: folder.path != leading.path)
    stagers = {folder.path.name: partial(RunFolder.stage_copy, source=folder) for folder in folders}
    _replace(out, stagers, overwrite)


def packed(run: Path) -> dict[str, bytes]:
    """Return the parties' files in a run folder, for a pickle."""
    files = (file for folder in party_folders(run) for file in folder.own_files())
    return {file.relative_to(run).as_posix(): file.read_bytes() for file in files if file.exists()}


def unpack(files: Mapping[str, bytes], run: Path) -> None:
    """Write the files that `packed` returned into the folder `run`."""
    for name, content in files.items():
        (run / name).parent.mkdir(mode=0o700, exist_ok=True)
        write_private(run / name, content)


def simulate_into(
    out: Path,
    algorithm: Algorithm[Any],
    stated: Mapping[str, Any],
    clients: Sequence[Any],
    settings: Mapping[str, Any],
    model: Any,
    overwrite: bool,
) -> None:
    """Train with clients as threads, and store the server's model."""
    from vfl.api.simulation import simulate

    _refuse_existing(out, overwrite)  # now, so that no training is wasted
    started = now()
    keywords = {"model": model, **stated, **settings}
    trained = simulate(algorithm.name, clients, **keywords).trained
    roles: dict[str, Role] = {name: "server" if name == "server" else "client" for name in trained}
    manifest = Manifest(
        name="server",
        role="server",
        run=secrets.token_hex(16),
        started=started,
        algorithm=algorithm.name,
        parameters=msgspec.to_builtins(parameters_for(algorithm, stated)),
        roles=dict(sorted(roles.items(), key=lambda item: (item[1] != "server", item[0]))),
        settings=Settings({"id": settings.get("id") or ()}).given,
    )

    def stage(folder: RunFolder) -> None:
        summary = RunSummary(**msgspec.structs.asdict(trained["server"].summary))
        folder.begin(manifest)
        folder.stage(manifest, trained["server"].share, summary)

    _replace(out, {"server": stage}, overwrite)


def _refuse_existing(out: Path, overwrite: bool) -> None:
    if not overwrite:
        for folder in party_folders(out):
            refuse_existing(folder)


def _replace(
    out: Path, stagers: Mapping[str, Callable[[RunFolder], None]], overwrite: bool
) -> None:
    """Stage each party's folder with its function, and only then commit them all."""
    check_output_folder(out, {})
    with locked_run(out), ExitStack() as locks:
        _refuse_existing(out, overwrite)
        folders = [RunFolder(out / name) for name in stagers]
        stale = [folder for folder in party_folders(out) if folder.path.name not in stagers]
        for folder in folders + stale:
            locks.enter_context(folder.locked())
        for folder, stage in zip(folders, stagers.values(), strict=True):
            stage(folder)
        for folder in folders:
            folder.commit()
        for folder in stale:
            folder.remove()
