"""`vfl screen`."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from protocol.errors import InputError
from protocol.text import Option
from vfl.cli.app import app
from vfl.cli.local import named_files, only_active
from vfl.cli.options import Flag
from vfl.cli.results import print_screening
from vfl.cli.runners import (
    NewRunOptions,
    local_runner,
    new_run_command,
    option,
    party_runner,
    side_of_job,
    without_none,
)
from vfl.cli.train import with_parameters
from vfl.config.screening import SCREENING_FIELDS
from vfl.config.settings import Settings
from vfl.tasks.requests import ScreenRequest

if TYPE_CHECKING:
    from vfl.runtime import Runner

_FLAGS = [Flag.of(field, "Parameters") for field in SCREENING_FIELDS.values()]


@app.command()
@with_parameters(_FLAGS)
@new_run_command
def screen(
    parameters: dict[str, Any],
    options: NewRunOptions,
    by: Annotated[str | None, option("COLUMN", "The active party's dates, for stability.")] = None,
    out: Annotated[str | None, option("FOLDER", "Each party writes in it. [screen]")] = None,
) -> None:
    """Measure what every party's columns are worth, without a model.

    \b
      vfl screen --active bank.csv --passive telco.csv --id id --label y --out screen
      vfl screen job.toml --data bank.csv --label y

    For each column it gives the information value, the fraction missing, the stability over
    periods, the correlation with every other column, and the variance inflation factor. A partner's
    columns go by number, unless it names them with --publish. With a job file, correlations need
    every party's --allow-correlation. Defaults are in square brackets.

    Any vertical job file will do, and its arbiter takes no part. Only a job for hetero-lr gives the
    parameters of bins and selection. Information values need a binary label, and a partner gets its
    own only with the active party's --allow-woe.
    """
    periods = without_none(split_by=by)
    if options.job is None:
        run = Path(out or "screen")
        opening = _locally(options, parameters, periods, run)
    else:
        opening, run = _as_one_party(options.job, options, parameters, periods, out)
    with opening as runner:
        screening = runner.run(ScreenRequest())
    print_screening(screening, run / screening.party)


def _locally(
    options: NewRunOptions, parameters: dict[str, Any], periods: dict[str, str], out: Path
) -> AbstractContextManager["Runner"]:
    from vfl.runtime.plan import Plan, name_parties

    if misplaced := without_none(name=options.name, data=options.data, identity=options.identity):
        raise InputError("{} needs a job file", Option(next(iter(misplaced))))
    if not (options.active and options.passive):
        raise InputError(
            "give {} and at least one {} file, or a job file", Option("active"), Option("passive")
        )
    holders = name_parties(only_active(options.active), named_files(options.passive), [])
    plan = Plan.for_screening(parameters, holders, out)
    settings = options.settings.assign(plan.roles)
    settings.shared |= periods
    return local_runner(plan, settings)


def _as_one_party(
    job: Path,
    options: NewRunOptions,
    parameters: dict[str, Any],
    periods: dict[str, str],
    out: str | None,
) -> tuple[AbstractContextManager["Runner"], Path]:
    """Return the runner, not yet opened, and the folder in which the party's own will lie."""
    from vfl.config.file import load_job

    if options.active or options.passive:
        raise InputError(
            "with a job file, give {}, not {} or {}",
            Option("data"),
            Option("active"),
            Option("passive"),
        )
    if parameters:
        first = next(iter(parameters))
        raise InputError("all parties must agree on {}: put it in the job file", Option(first))
    paths = without_none(data=options.data, identity=options.identity, out=out)
    side = side_of_job(load_job(job), options.name, options.settings, paths | periods)
    settings = Settings({"out": "screen"} | side.settings.given)
    return party_runner(side.job, side.name, settings), settings.out
