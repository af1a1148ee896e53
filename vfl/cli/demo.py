"""`vfl demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from protocol.errors import InputError
from vfl.cli.app import app
from vfl.console.display import Display
from vfl.system import shell_quote

_PARAMETERS = {"trees": 6, "depth": 3, "validation_fraction": 0.3}


@app.command()
def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A new folder to keep tables and run in.")
    ] = None,
) -> None:
    """Show what a telco's data adds to a bank's model, on synthetic tables."""
    if out is None:
        with tempfile.TemporaryDirectory(prefix="vfl-demo-") as scratch:
            _train(Path(scratch))
        print("`vfl demo --out demo` keeps the tables and the model to try other commands on.")
        return
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; choose a new folder")
    out.mkdir(parents=True, exist_ok=True)
    _train(out)
    run, bank, telco = (shell_quote(str(out / name)) for name in ("run", "bank.csv", "telco.csv"))
    print(f"Next:\n  vfl predict {run} --active {bank} --passive {telco}\n  vfl report {run}")


def _train(folder: Path) -> None:
    import numpy as np

    from parties.evaluation.metrics import auc
    from vfl.cli.demo_tables import write_tables
    from vfl.runtime.local import LocalRunner
    from vfl.runtime.plan import LocalParty, LocalSettings, Plan
    from vfl.tasks.requests import TrainRequest

    bank, telco = write_tables(folder)
    parties = [LocalParty("bank", "active", bank), LocalParty("telco", "passive", telco)]
    plan = Plan.for_training("secureboost", _PARAMETERS, parties, folder / "run")
    with Display() as progress:
        progress.note("A bank and a telco train on encrypted gradients, each in its own process.")
        runner = LocalRunner(plan, LocalSettings({"label": "default"}), progress)
        held_out = runner.run(TrainRequest()).validation
    if held_out is None or held_out.alone is None:
        raise RuntimeError("the run has no validation scores")
    labels = np.array(held_out.labels)
    print(f"AUC for default on {len(labels):,} held-out customers")
    print(f"  bank alone:      {auc(labels, np.array(held_out.alone)):.3f}")
    print(f"  bank and telco:  {auc(labels, np.array(held_out.outputs)):.3f}")
