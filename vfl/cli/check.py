"""`vfl check`."""

from typing import TYPE_CHECKING

from vfl.cli.app import app
from vfl.cli.options import parameter_flags, party_command
from vfl.cli.runners import party_runner
from vfl.config.settings import Settings
from vfl.console.text import show
from vfl.tasks.requests import CheckRequest

if TYPE_CHECKING:
    from vfl.config.file import Job


@app.command()
@party_command(training=True, parameters=parameter_flags())
def check(job: "Job", name: str, settings: Settings) -> None:
    """Try a job out before a long run, without training.

    \b
      vfl check job.toml --data bank.csv --label y --depth 4

    Give it the options with which you will train. It checks certificates, connections, settings
    and tables, counts the shared ids, and estimates the cost of training. A partner's agent joins
    by itself, and any other partner runs this command too.

    It does not learn which ids are shared, so it cannot find ids that only half match, or a class
    that the shared rows lack. It uses the job's addresses, so do not run it while a party waits
    there for another task.
    """
    with party_runner(job, name, settings) as runner:  # which prints each finding
        runner.run(CheckRequest())
    show("ready to train")
