"""`vfl predict` and `vfl explain`."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.app import app
from vfl.cli.results import print_written
from vfl.cli.runners import ModelOptions, model_command, option
from vfl.config.fields import build
from vfl.reports.score_files import top_path
from vfl.tasks.requests import ExplainRequest, PredictRequest

Out = Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .tsv, .csv.gz or .parquet file.")]


@app.command()
@model_command
def predict(options: ModelOptions, out: Out = Path("scores.csv")) -> None:
    """Score new rows with a trained model.

    \b
      vfl predict run --active bank_new.csv --passive telco_new.csv --out scores.csv
      vfl predict run --data new.csv --out scores.csv

    The second form is for a run that was trained by clients, or with a job file.

    Unnamed files go to the run's parties in the order of training. The scores follow the order of
    the active party's file, and a row that some partner lacks has empty cells. A warning says so
    if the scores or a partner's answers have moved far from training.
    """
    with options.runner() as runner:
        predictions = runner.run(PredictRequest(out=str(out), return_frames=False))
    if predictions is not None:
        print_written(out, predictions)


@app.command()
@model_command
def explain(
    options: ModelOptions,
    out: Out = Path("reasons.csv"),
    top: Annotated[str | None, option("N", "Also rank each row's N most adverse reasons.")] = None,
) -> None:
    """Divide each row's score among columns and partners.

    \b
      vfl explain run --active bank_new.csv --passive telco_new.csv --out reasons.csv

    After the id come numbers that sum to the row's margin: `bias`, one for each of the active
    party's columns and one for each partner. With several classes there is a set for each, as
    `bias[LABEL]`. Partners' --reason-codes go to a second file, reasons.codes.csv, and --top's
    ranking to reasons.top.csv.

    With several classes, --top ranks the parts of the predicted one. A CART classifier's margin is
    the logarithm of a leaf's odds or class shares. In a row that the local model scores, partners'
    parts are 0.
    """
    request = build(ExplainRequest, {"out": out, "top": top, "return_frames": False})
    with options.runner() as runner:
        predictions = runner.run(request)
    if predictions is not None:
        print_written(out, predictions)
        if request.top is not None:
            print(f"wrote the ranked reasons to {top_path(out)}")
