"""The typer application, and its one way to report a failure."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from vfl.cli.help import GroupedCommands, SectionedCommand
from vfl.console.failures import explain_failure
from vfl.console.text import visible
from vfl.tables.locations import shown

_reported: list[BaseException] = []
_UsageError: Any = typer.BadParameter.__base__  # which typer does not export


class _Commands(GroupedCommands):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as error:
            report_failure(error)
            raise typer.Exit(130) from None
        except _UsageError as error:
            error.message = _without_typed_secrets(error.message)
            raise


class _App(typer.Typer):
    def command(self, *arguments: Any, **options: Any) -> Any:
        return super().command(*arguments, **{"cls": SectionedCommand, **options})


app = _App(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def report_failure(error: BaseException) -> None:
    """Print the command's failure, unless a party has already done so before telling its peers."""
    if not _reported:
        _reported.append(error)
        message = _without_typed_secrets(explain_failure(error).flags)
        print(f"error: {visible(message)}", file=sys.stderr, flush=True)


def _without_typed_secrets(message: str) -> str:
    """Hide the password of a URL that was typed in the wrong place, such as that of a job file."""
    for argument in sys.argv[1:]:
        if url := re.search(r"\w+://.*", argument):
            for spelling in (url[0], str(Path(url[0]))):
                message = message.replace(spelling, shown(spelling))
    return message


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"vfl {version('vfl')}")
        raise typer.Exit


@app.callback()
def _vfl(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Federated learning for organisations that may not pool their data.

    \b
    On one machine, with each party in its own process:
      vfl demo
      vfl train --active bank.csv --passive telco.csv --id id --label y --out run
      vfl predict run --active bank_new.csv --passive telco_new.csv --out scores.csv

    \b
    Across organisations, each on its own machine:
      bank$  vfl invite telco --name bank --address 10.0.0.1:7000
      telco$ vfl accept telco.invite --data telco.csv --id msisdn
      telco$ vfl agent policy.toml
      bank$  vfl train job.toml --data bank.csv --label y --out run
    """
