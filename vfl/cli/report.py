"""`vfl report`."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.app import app


@app.command()
def report(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="A run, or one party's folder such as run/telco.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write. Default: RUN/report.html.")
    ] = None,
) -> None:
    """Write one HTML page about a trained model: its quality, the partners' worth, its cost.

    \b
      vfl report run          # for the active party, or the server
      vfl report run/telco    # for that party

    The page comes from one party's folder, and holds nothing that this party may not know. To see
    what the partners add, train with --validation-fraction, a validation file or --folds.

    The federation is called better or worse only if the interval of the difference excludes zero.
    There is no interval under 30 rows, or after a search. Training again does not refresh the page.
    """
    from vfl.reports.report import write_report

    print(f"wrote {write_report(run, out)}")
