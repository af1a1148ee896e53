"""`vfl evaluate` and `vfl calibrate`."""

from typing import Annotated

import typer

from vfl.cli.app import app
from vfl.cli.results import print_evaluation, print_facts
from vfl.cli.runners import ModelOptions, model_command, option, without_none
from vfl.config.fields import build
from vfl.tasks.requests import CalibrateRequest, EvaluateRequest

Label = Annotated[str | None, option("COLUMN", "The outcomes. Default: as at training.")]
Weight = Annotated[str | None, option("COLUMN", "Each row's weight. Default: as at training.")]
KeepTrainingRows = Annotated[
    bool | None,
    typer.Option("--keep-training-rows", help="Use the rows that trained the model too."),
]


@app.command()
@model_command
def evaluate(
    options: ModelOptions,
    label: Label = None,
    weight: Weight = None,
    keep_training_rows: KeepTrainingRows = None,
    by: Annotated[
        str | None,
        option(
            "COLUMN",
            "Up to 60 periods or segments. Dates go by month: by day if they lie in one month, "
            "and by year if in over 60.",
        ),
    ] = None,
    groups: Annotated[
        str | None, option("COLUMN", "Groups whose approvals, errors and calibration to compare.")
    ] = None,
    cutoff: Annotated[
        str | None,
        option("X", "Approve a probability up to X or, on a scorecard, X points or more."),
    ] = None,
    against: Annotated[
        str | None,
        option("RUN", "A model to compare with, of the same classes and with no further partner."),
    ] = None,
    max_drift: Annotated[
        str | None, option("X", "Stability index past which the exit status is 3. [0.25]")
    ] = None,
    out: Annotated[str, option("FOLDER", "Where to write.")] = "review",
) -> None:
    """Check on new rows that a model still works.

    \b
      vfl evaluate run --active bank_new.csv --passive telco_new.csv --by month --out review
      vfl evaluate run --data bank_new.csv --groups age_band --cutoff 0.2

    It measures how far the score, partners' answers and each column have moved from training and,
    where rows have labels, how good the scores are. Rows that trained or calibrated the model are
    left out. With a cutoff it gives approval and error rates, and shows whom the partners' data
    swaps in and out. It writes report.html, summary.json and any groups.csv; a partner's lie in a
    folder of its name. The exit status is 3 if anything has moved too far.

    A move in any one period counts, but dates and the column of --by do not. Partners score every
    row, also one that is left out, and it counts against --max-scored for each model. A partner
    without an agent gives --against with its own folder of the other run.
    """
    fields = without_none(
        out=out, by=by, groups=groups, cutoff=cutoff, against=against, max_drift=max_drift
    )
    request = build(EvaluateRequest, fields)
    labels = {"label": label, "weight": weight, "keep_training_rows": keep_training_rows}
    with options.runner(**labels) as runner:
        evaluation = runner.run(request)
    print_evaluation(evaluation)


@app.command()
@model_command
def calibrate(
    options: ModelOptions,
    out: Annotated[str, option("FOLDER", "The new run.")],
    label: Label = None,
    weight: Weight = None,
    keep_training_rows: KeepTrainingRows = None,
    method: Annotated[
        str | None, option("platt|isotonic", "[platt, unless --target-rate stands alone]")
    ] = None,
    target_rate: Annotated[
        str | None, option("X", "The mean probability to give these rows. Needs no labels.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run in --out.")] = False,
) -> None:
    """Make a binary model's probabilities match real rates, in a new run.

    \b
      vfl calibrate run --active bank_new.csv --passive telco_new.csv --out run2
      vfl calibrate run --data new.csv --out run2

    Rows that trained the model are left out. Partners only score, as with `vfl party --task
    predict`, and their folders fit the new run as they are.

    A method replaces any earlier calibration, and --target-rate applies after it. Explanations then
    sum to the calibrated log-odds. --init-model drops a calibration.
    """
    fields = without_none(out=out, method=method, target_rate=target_rate, overwrite=overwrite)
    request = build(CalibrateRequest, fields)
    labels = {"label": label, "weight": weight, "keep_training_rows": keep_training_rows}
    with options.runner(**labels) as runner:
        figures = runner.run(request)
    print_facts(figures)
    print(f"saved in {out}")
