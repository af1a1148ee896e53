"""`vfl serve`."""

import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from protocol.errors import InputError
from protocol.text import Option
from vfl.cli.app import app
from vfl.cli.local import Active, Passive, TypedSettings, local_command, named_files, only_active
from vfl.cli.options import Command, Flag, given_values, with_options
from vfl.cli.runners import (
    Identity,
    ModelOptions,
    Name,
    OwnData,
    RunOfTraining,
    Source,
    local_runner,
    party_runner,
    without_none,
)
from vfl.config.fields import checked, fields_of
from vfl.serving.options import WebOptions
from vfl.tasks.requests import ServeRequest

if TYPE_CHECKING:
    from vfl.runtime import Runner


def _with_web_options(command: Command) -> Command:
    flags = [
        Flag.of(field, "HTTP, at the active party") for field in fields_of(WebOptions).values()
    ]

    def fill(typed: dict[str, Any]) -> dict[str, Any]:
        web = checked(WebOptions, given_values(flags, typed))
        WebOptions(**web)  # refuses plain HTTP beyond loopback before any party starts
        return {"web": web}

    return with_options(command, [], [option.parameter() for option in flags], ["web"], fill)


@app.command()
@local_command(training=False)
@_with_web_options
def serve(
    source: Source,
    settings: TypedSettings,
    web: dict[str, Any],
    active: Active = None,
    passive: Passive = None,
    name: Name = None,
    data: OwnData = None,
    identity: Identity = None,
    out: RunOfTraining = None,
) -> None:
    """Score records over HTTP, with every party staying up.

    \b
    Each organisation runs its side:
      vfl serve run --data bank.csv
    Or, for a trial, all run on this machine:
      vfl serve run --active bank.csv --passive telco.csv
    Then:
      curl -H "Authorization: Bearer $(cat run/bank/serve.token)" \\
        -d '{"records": [{"id": "42"}]}' http://127.0.0.1:8000/score

    A record may bring the active party's own "features", which then needs no table.

    SIGHUP reloads the table, the model and the job's certificates. SIGTERM answers the requests
    under way, then stops.

    The options, the token and the HTTPS certificate are read only at the start. The service holds
    the job's address, so a batch job at the same time needs another port.
    """
    if not source.exists():
        raise InputError(f"there is no run folder or job file {source}")
    side = ModelOptions(source, settings, active, passive, data, name, identity, out).side({})
    misplaced = without_none(data=data, identity=identity, out=out, name=name)
    if side is None and misplaced:
        raise InputError("{} needs a job file, not a run folder", Option(next(iter(misplaced))))
    try:
        opening: AbstractContextManager[Runner]
        if side is not None:
            opening = party_runner(*side, reports_early=False)
        else:
            opening = _locally(source, settings, active, passive)
        with opening as runner:
            runner.run(ServeRequest(web=web))
    except KeyboardInterrupt:  # or SIGTERM: the usual way for a service to end
        print("stopped", file=sys.stderr)


def _locally(
    run: Path, settings: TypedSettings, active: list[str] | None, passive: list[str] | None
) -> AbstractContextManager["Runner"]:
    from vfl.runtime.plan import Plan
    from vfl.store.runs import leading_folder

    if not leading_folder(run).manifest().horizontal:
        # The active party needs no table, because records may bring their features.
        active_table = only_active(active) or (None, None)
        plan = Plan.for_vertical_model(run, active_table, named_files(passive))
    elif active or passive:
        raise InputError(
            "{} was trained by clients: give no {} or {}", run, Option("active"), Option("passive")
        )
    else:
        plan = Plan.for_horizontal_model(run, data=None)
    return local_runner(plan, settings.assign(plan.roles))
