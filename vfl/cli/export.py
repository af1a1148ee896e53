"""`vfl export`."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.app import app
from vfl.console.text import show


@app.command()
def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A folder with every party's folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help=".json or .ubj.")] = Path("model.json"),
) -> None:
    """Write trees as an ordinary XGBoost model.

    \b
      vfl export run --out model.json

    The file shows every party's column names and thresholds, so it takes all their folders.

    A column name that two parties use becomes PARTY.NAME. Give XGBoost a category that training
    never saw as a missing value, and a model's offset column as its base_margin.
    """
    from vfl.reports.export import export_model

    names = export_model(run, out)
    show(f"wrote {out}, with these {len(names):,} features in this order: {', '.join(names)}")
