"""`vfl train`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from vfl.cli.app import app
from vfl.cli.options import Command, Flag, given_values, parameter_flags, with_options
from vfl.cli.results import print_summary
from vfl.cli.runners import NewRunOptions, new_run_command, option
from vfl.config.algorithms import algorithm_names
from vfl.tasks.requests import TrainRequest

Validation = Annotated[
    list[str] | None, option("[NAME=]FILE", "A party's validation rows; in order if unnamed.")
]
Resume = Annotated[
    bool, typer.Option("--resume", help="Go on with an interrupted run, given the same command.")
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace an existing run, once the new one is whole.")
]
InitModel = Annotated[
    Path | None, typer.Option(metavar="RUN", help="Add --trees more to this finished model.")
]


def with_parameters(flags: list[Flag]) -> Callable[[Command], Command]:
    """Add these flags to a command, and fill its argument `parameters`."""
    options = [flag.parameter() for flag in flags]

    def fill(typed: dict[str, Any]) -> dict[str, Any]:
        return {"parameters": given_values(flags, typed)}

    return lambda command: with_options(command, [], options, ["parameters"], fill)


@app.command()
@with_parameters(parameter_flags())
@new_run_command
def train(
    parameters: dict[str, Any],
    options: NewRunOptions,
    client: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]FILE", help="A client's rows; repeat for each client."),
    ] = None,
    algorithm: Annotated[
        str | None, option("NAME", f"One of {', '.join(algorithm_names())}. [secureboost]")
    ] = None,
    out: Annotated[
        str | None, option("FOLDER", "Run folder; each party writes its own in it. [run]")
    ] = None,
    validation: Validation = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    init_model: InitModel = None,
) -> None:
    """Train a model, with each party in its own process.

    \b
    Parties that hold different columns about the same people:
      vfl train --active bank.csv --passive telco.csv --id id --label y --out run
    Parties that hold different rows with the same columns:
      vfl train --algorithm fedavg --client a.csv --client b.csv --client c.csv --label y
    One organisation's side, where parameters given as flags go over the job file's:
      vfl train job.toml --data bank.csv --label y --depth 4

    Parties are called active, passive1, passive2, ... or client1, client2, ... unless you name
    them, as in `--passive telco=telco.csv`. A setting is for all parties (`--encoding gbk`) or for
    one (`--id telco=msisdn`). Columns named for all, as in `--drop zip,phone`, are for whoever has
    them. Defaults are in square brackets.

    With --init-model, the parties need the columns that they had, and their private settings carry
    over. The earlier model's scheme and key size are never weakened.
    """
    request = TrainRequest(
        resume=resume, overwrite=overwrite, init_model=str(init_model) if init_model else None
    )
    opening, saved = options.training_runner(
        algorithm=algorithm, parameters=parameters, out=out, validation=validation, clients=client
    )
    with opening as runner:
        summary = runner.run(request)
    print_summary(summary, saved)
