"""`vfl erase`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.app import app
from vfl.console.text import show, visible


@app.command()
def erase(
    folder: Annotated[Path, typer.Argument(metavar="RUNS", help="The agent's folder.")],
    ids: Annotated[
        str,
        typer.Option(metavar="FILE", help="A table of the customers' ids, under their header."),
    ],
    query: Annotated[
        str | None, typer.Option(metavar="SQL", help="The SELECT, if --ids is a database's URL.")
    ] = None,
) -> None:
    """Remove customers from all that an agent keeps, and keep them out of its later jobs.

    \b
      vfl erase runs --ids ids.csv

    It works while the agent runs. Once it has returned, none of these customers is scored, even if
    the table still has them. It cannot be undone.

    It prints a receipt of what was removed, and of the models that were trained on them.

    Run it as the agent's user, and run it again if it was interrupted. If an id has several
    columns, list the customer's column alone to erase all of their rows. A training whose table has
    lost a row cannot resume, so the partner starts it again with --overwrite.
    """
    from vfl.agent.erasure import erase_customers
    from vfl.reports.receipt import receipt_text

    receipt = erase_customers(folder, ids, _note, query)
    show(*receipt_text(receipt))


def _note(text: str) -> None:
    print(visible(text), file=sys.stderr)
