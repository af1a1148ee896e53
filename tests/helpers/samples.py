"""Stored samples of every format that users keep. A released sample is never changed.

When a format gets a new version, add its sample: python -m tests.helpers.samples FOLDER
A run records the path of its job file, so make it in a folder with a neutral name and move it here.
"""

import contextlib
import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from protocol.errors import PeerError
from tests.helpers.noise import fix_label_noise
from tests.helpers.processes import (
    SMALL_KEY,
    customers,
    free_address,
    succeeded,
    together,
    write_job,
)

VERTICAL = {"bank": "active", "telco": "passive"}
HORIZONTAL = {"hub": "server", "north": "client", "south": "client"}
JOBS = {
    "secureboost": (VERTICAL, {"trees": 3, "depth": 2, "subsample": 0.8, **SMALL_KEY}),
    "cart": (VERTICAL, {"depth": 2, "folds": 2, "unmatched": "local", **SMALL_KEY}),
    "hetero-lr": (VERTICAL | {"judge": "arbiter"}, SMALL_KEY),
    "secureboost-lattice": (VERTICAL, {"trees": 2, "depth": 2, "bins": 8, "scheme": "lattice"}),
    "hetero-lr-card": (VERTICAL, {"arbiter": False, "woe": True, "bins": 4, **SMALL_KEY}),
    "secureboost-search": (VERTICAL, {"trees": 2, **SMALL_KEY}),
    "secureboost-offset": (VERTICAL, {"trees": 2, "depth": 2, **SMALL_KEY}),
    "hetero-lr-offset": (
        VERTICAL,
        {"arbiter": False, "objective": "poisson", "loss": "exact", **SMALL_KEY},
    ),
    "fedavg": (HORIZONTAL, {"rounds": 3}),
    "secureboost-clients": (HORIZONTAL, {"trees": 3, "depth": 2}),
}


def run(folder, task="train", **shared):
    """Run a sample's job, and return what its first party with a table gets."""
    names = [path.stem for path in sorted((folder / "keys").glob("*.crt"))]
    tables = [name for name in names if (folder / f"{name}.toml").exists()]
    parties = {name: {"settings": folder / f"{name}.toml"} for name in tables}
    if task == "train":
        parties |= {name: {} for name in names if name not in tables}
    elif "north" in tables:
        parties.pop("south")
    # A stored run resumes with the settings that began it. New jobs on tiny tables need leniency.
    shared.setdefault("lenient", not shared.get("resume"))
    outcomes = together(folder / "job.toml", parties, task=task, **shared)
    return succeeded(outcomes)[tables[0]]


def working_copy(sample, folder):
    """Copy a sample, with private keys made private again and free ports in its job file."""
    shutil.copytree(sample, folder)
    for key in folder.glob("keys/*.key"):
        key.chmod(0o600)
    job = folder / "job.toml"
    job.write_text(re.sub(r"127\.0\.0\.1:\d+", lambda _: free_address(), job.read_text()))
    return folder


def make(folder, name):
    """Run a sample job in a new folder, and leave every file that a user would keep."""
    folder.mkdir(parents=True)
    roles, parameters = JOBS[name]
    job = write_job(
        folder, roles, re.sub("-(card|clients|lattice|offset|search)", "", name), **parameters
    )
    if name.endswith("-search"):
        search = (
            'grid = { depth = [1, 2] }\nranges = { gamma = [0.1, 1, "log"] }\ntrials = 2\nfolds = 2'
        )
        job.write_text(f"{job.read_text()}[search]\n{search}\n")
    frame = customers(80)
    frame["d"] = np.where(frame.d + frame.y > 0.5, "town", "village")
    frame.loc[::7, "c"] = np.nan
    parts = {"bank": frame[["id", "a", "b", "y"]], "telco": frame[["id", "c", "d"]][5:]}
    for party, part in (parts | {"north": frame[:40], "south": frame[40:]}).items():
        if party in roles:
            part.to_csv(folder / f"{party}.csv", index=False)
            lines = [f'data = "{party}.csv"', 'id = "id"']
            if "y" in part:
                lines += ['label = "y"', *(["allow_woe = true"] if "woe" in parameters else [])]
            if "y" in part and name.endswith("-offset"):
                lines.append('offset = "b"')
            if parameters.get("loss") == "exact":
                lines.append("allow_exact = true")
            if roles[party] == "passive":
                lines.append("min_overlap = 20")
            if roles[party] == "client":
                lines.append("allow_two_clients = true")
            (folder / f"{party}.toml").write_text("\n".join(lines) + "\n")
    run(folder, lenient=False)
    run(folder, "predict").to_csv(folder / "scores.csv", index=False)

    # The same run again, stopped once everything is checkpointed.
    full_disk = mock.patch("vfl.store.folder.RunFolder.stage", side_effect=OSError)
    with full_disk, contextlib.suppress(OSError, PeerError):
        run(folder, lenient=False, out=folder / "interrupted")
    for log in folder.glob("*/*/audit.jsonl"):  # a few lines show the format
        log.write_text("".join(log.read_text().splitlines(keepends=True)[:8]))


if __name__ == "__main__":
    fix_label_noise()  # so that the finished and the interrupted run give one model
    for job in JOBS:
        make(Path(sys.argv[1]) / job, job)
