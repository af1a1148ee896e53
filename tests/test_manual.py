"""The README's and the tutorial's commands work as they are written, and the site builds."""

import json
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import vfl
from tests.helpers.agents import running_agent
from tests.helpers.processes import free_address, run_python, run_vfl
from tests.helpers.serving import Service

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
pytestmark = pytest.mark.slow


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S)


def typed_lines(page, language):
    """Return the commands in a page's blocks, but for those that install the package."""
    lines = "".join(blocks(page, language)).replace("\\\n", "").splitlines()
    return [line for line in lines if not line.startswith("pip install")]


def run(line, folder):
    """Run one typed line in a folder, and return the finished process."""
    program, *arguments = shlex.split(line, comments=True)
    if program == "vfl":
        done = run_vfl(*arguments, cwd=folder)
    elif program == "python":
        done = run_python(*arguments, cwd=folder)
    else:
        done = subprocess.run(line, shell=True, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"{line}\n{done.stderr}"
    return done


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folder that the README's first command makes, and the process that made it."""
    here = tmp_path_factory.mktemp("readme")
    return here / "demo", run(typed_lines(README, "sh")[0], here)


def test_the_demo_shows_no_node_and_warns_of_nothing(demo):
    folder, made = demo
    reported = run("vfl report run", folder)
    assert "warning" not in made.stderr + reported.stderr
    assert "leak" not in (folder / "run/report.html").read_text("utf-8").lower()

    told = " ".join(run("vfl audit run/telco", folder).stdout.split())
    assert "EncryptedPads encrypted" in told
    assert "telco cannot read them, nor tell which rows are in which node" in told
    assert "Which rows share a node" not in told


def test_the_readme(demo):
    folder, made = demo
    alone, together = map(float, re.findall(r"0\.\d+", made.stdout)[:2])
    assert together > alone + 0.05

    own_tables = typed_lines(README, "sh")[1:]
    assert own_tables.pop(0) == "cd demo"
    for line in own_tables:
        run(line, folder)
    assert pd.read_csv(folder / "scores.csv").probability.notna().mean() > 0.5
    assert (folder / "model/report.html").exists()

    (script,) = blocks(README, "python")
    (folder / "script.py").write_text(script + "print(scores.probability.count())\n")
    assert int(run("python script.py", folder).stdout) > 1000


def test_the_tutorial(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text("utf-8")
    page = page.replace("127.0.0.1:7000", free_address())
    page = page.replace("8000", free_address().rpartition(":")[2])
    (script,) = blocks(page, "python")
    (tmp_path / "make_tables.py").write_text(script)

    printed = "".join(run(line, tmp_path).stdout for line in typed_lines(page, "sh"))
    (promised,) = blocks(page, "text")
    assert promised in printed
    held_out = vfl.load(tmp_path / "trial").summary().validation
    stated = re.search(r"from about (0\.\d+) to about (0\.\d+)", page).groups()
    measured = [
        roc_auc_score(held_out.labels, held_out.alone),
        roc_auc_score(held_out.labels, held_out.outputs),
    ]
    assert measured == pytest.approx(list(map(float, stated)), abs=0.01)

    with ExitStack() as running:
        for prompted in typed_lines(page, "console"):
            party, _, line = prompted.partition("$ ")
            folder = tmp_path / party
            if line.startswith("vfl agent"):
                running.enter_context(running_agent(folder / "policy.toml"))
            elif line.startswith("vfl serve"):
                service = Service(folder, *shlex.split(line)[2:])
                running.callback(service.process.kill)
                service.wait_for("ready")
            elif line.startswith("curl"):
                (served,) = json.loads(run(line, folder).stdout)["results"]
                service.stop(signal.SIGINT)
            else:
                printed = run(line, folder).stdout

    scores = pd.read_csv(tmp_path / "clinic/scores.csv", index_col="patient")
    assert scores.probability.isna().sum() == 28
    assert (served["status"], served["prediction"]) == ("scored", "malignant")
    assert served["probability"] == pytest.approx(scores.probability[1])
    assert "clinic, on the table" in printed


def test_the_site_builds_with_no_broken_link(tmp_path):
    """The site is strict, so a link to a missing page or heading fails its build."""
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Connect the two organisations" in (tmp_path / "docs/tutorial.html").read_text("utf-8")
