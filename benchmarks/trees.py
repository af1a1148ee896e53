"""What a tree costs, as two `vfl party` processes, beside other systems in the same run.

    python -m benchmarks.trees --pair ACTIVE.csv PASSIVE.csv --baseline OTHER/.venv/bin/python \\
        --depths 3 5 8 --slow-link --synthetic short-wide 1M \\
        --peer "SecretFlow=PYTHON benchmarks/peers/secretflow_boost.py"

--pair is FATE's default_credit_hetero. --baseline is a Python that has another version of vfl,
which runs each job too, under the scheme of the same name. A peer's command gets the pair's two
files, and prints one JSON line with `per_tree.wall_s`, `per_tree.cpu_s` and `peak_mib`.

Trees have 32 bins, and keys 2048 bits. The time a tree is the mean over all trees, with binning,
randomiser tables and the hint included. Under Paillier a batch of pads serves about one and a half
trees of depth 5, and a run pays for whole batches. Four trees on a million rows fill three.
"""

import argparse
import datetime
import json
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from benchmarks.pair import NAMES, credit, pair, synthetic
from vfl.store.auditlog import read_audit

# Rows, the active party's columns, the passive party's, and parameters.
SYNTHETIC = {
    "squirrel": (50_000, 8, 7, {"depth": 4, "bins": 8}),
    "short-wide": (2_000, 10, 60, {}),
    "wide": (100_000, 30, 300, {}),
    "100k": (100_000, 10, 50, {}),
    "1M": (1_000_000, 10, 50, {}),
}
SLOW_LINK = {"rate": 100e6 / 8, "delay": 0.025, "buffer": 2**21}  # 50 ms there and back
PREDICTIONS = 5
ONCE_A_FIT = ("Hint", "TransferKeys")


@dataclass(frozen=True)
class Measured:
    wall: float  # seconds a tree
    cpu: float  # seconds a tree, of both parties
    memory: list[int]  # each party's peak, in bytes


def predict(run):
    """Predict once. Returns the seconds of routing, and those from the processes' start to end.

    Routing lasts from the request to the last margin, with the base transfers and the partner's
    charge. Kernels are loaded during alignment, so they count only if that is over first.
    """
    done = run("predict")
    log = read_audit(done.folders[0].audit_path)
    latest = {entry.kind: datetime.datetime.fromisoformat(entry.time) for entry in log}
    return (latest["ScoringDone"] - latest["ScoringRequest"]).total_seconds(), done.seconds


def measure(title, files, parameters, route=False, **how):
    """Run one job and print its costs."""
    with pair(files, parameters, **how) as run:
        folders = run("train").folders
        summaries = [folder.summary() for folder in folders]
        log = list(read_audit(folders[0].audit_path))
        # The first prediction may have to compile kernels.
        predictions = [predict(run) for _ in range(1 + PREDICTIONS if route else 0)][1:]

    ours = summaries[0]
    trees = parameters["trees"]
    rows = ours.facts["matched rows"]
    wall = (ours.steps[-1].wall - ours.steps[0].wall) / trees
    cpu = sum(each.steps[-1].cpu - each.steps[0].cpu for each in summaries) / trees
    training = [entry for entry in log if entry.task == "train"]
    training = training[[entry.kind for entry in training].index("ColumnShapes") :]
    up, down = (
        sum(e.bytes for e in training if e.direction == way and e.kind not in ONCE_A_FIT) / trees
        for way in ("sent", "received")
    )
    print(f"\n{title}: {rows:,} rows, {trees} trees, train AUC {ours.facts['train auc']:.4f}")
    print(f"  a tree: {wall:.3f} s wall, {cpu:.2f} s CPU; the whole run {ours.wall_seconds:.1f} s")
    if trees > 1:
        print(
            f"  after the first: {(ours.steps[-1].wall - ours.steps[1].wall) / (trees - 1):.3f} s"
        )
    print(f"  a tree: {up / 1e6:.2f} MB up ({up / rows:.0f} bytes a row), {down / 1e6:.2f} MB down")
    if hint := sum(entry.bytes for entry in training if entry.kind == "Hint"):
        print(f"  the hint: {hint / 1e6:.1f} MB, {summaries[1].phases['hint']:.2f} s")
    for name, summary in zip(NAMES, summaries, strict=True):
        phases = ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in summary.phases.items())
        print(f"  {name}: peak {summary.peak_memory_bytes / 2**20:,.0f} MiB; seconds: {phases}")
    if route:
        routing, whole = zip(*predictions, strict=True)
        print(
            f"  routed prediction, after alignment: {rows / median(routing):,.0f} rows a second, "
            f"from {rows / max(routing):,.0f} to {rows / min(routing):,.0f} in {PREDICTIONS} runs; "
            f"the whole command {median(whole):.1f} s"
        )
    return Measured(wall, cpu, [summary.peak_memory_bytes for summary in summaries])


def compare(title, files, options, given=None, route=False, link=None):
    """Run each scheme at each depth, beside the baseline. Returns the seconds a tree, by name."""
    seconds = {}
    for depth in options.depths:
        for scheme in options.schemes:
            parameters = {"trees": options.trees, "depth": depth, "scheme": scheme}
            parameters |= {"validation_fraction": 0.0, **(given or {})}
            name = f"{scheme}, depth {parameters['depth']}"
            ours = measure(f"{title}, {name}", files, parameters, route, link=link)
            seconds[f"vfl, {name}"] = ours.wall
            if options.baseline:
                parameters["trees"] = options.baseline_trees or options.trees
                how = {"link": link, "python": options.baseline}
                theirs = measure(f"{title}, {name}, baseline", files, parameters, **how)
                print_gain(f"{title}, {name}", ours, theirs)
    return seconds


def print_gain(title, ours, theirs):
    active, passive = (own / other for own, other in zip(ours.memory, theirs.memory, strict=True))
    print(
        f"\n=> {title}: {theirs.wall / ours.wall:.2f} times as fast as the baseline "
        f"({ours.wall / theirs.wall:.2f} of its time, {ours.cpu / theirs.cpu:.2f} of its CPU), "
        f"with {sum(ours.memory) / sum(theirs.memory):.2f} of its memory "
        f"({active:.2f} at the active party, {passive:.2f} at the passive one)",
        flush=True,
    )


def warm_up(folder, options):
    """Compile the kernels, so that no measured run does."""
    files = synthetic(folder, 2000, 2, 4)
    for python in {None, options.baseline}:
        for scheme in options.schemes:
            parameters = {"trees": 1, "depth": 2, "bins": 4, "scheme": scheme}
            with pair(files, parameters, python=python) as run:
                run("train")


def print_ratios(other, ours):
    print(
        "  " + "; ".join(f"{other / own:.2f} times {name}" for name, own in ours.items()),
        flush=True,
    )


def run_peer(name, command, files):
    done = subprocess.run([*shlex.split(command), *files], capture_output=True, check=True)
    result = json.loads(done.stdout)
    tree = result["per_tree"]
    print(f"{name}: {tree['wall_s']} s wall, {tree['cpu_s']} s CPU, {result['peak_mib']} MiB peak")
    return tree["wall_s"]


def plot(seconds, path):
    figure = Figure(figsize=(7.5, 0.5 * len(seconds) + 1), layout="constrained")
    axes = figure.subplots()
    names = sorted(seconds, key=seconds.get, reverse=True)
    colours = ["#1f6feb" if name.startswith("vfl") else "#9aa4b2" for name in names]
    bars = axes.barh(names, [seconds[name] for name in names], color=colours)
    axes.bar_label(bars, fmt="%.3g s", padding=4)
    axes.set_xlabel("seconds a tree: 30,000 rows, 32 bins")
    axes.margins(x=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--schemes", nargs="+", default=["paillier", "lattice"])
    parser.add_argument("--pair", nargs=2, metavar="FILE")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--baseline", metavar="PYTHON")
    parser.add_argument("--depths", nargs="+", type=int, default=[5])
    parser.add_argument("--trees", type=int, default=10)
    parser.add_argument("--baseline-trees", type=int, help="default: as --trees")
    parser.add_argument("--predict", action="store_true", help="also time routed prediction")
    parser.add_argument("--slow-link", action="store_true", help="the pair at 100 Mbit/s and 50 ms")
    parser.add_argument("--cs-training", metavar="FILE")
    parser.add_argument("--synthetic", nargs="+", choices=SYNTHETIC, default=[])
    parser.add_argument("--plot", metavar="FILE")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        warm_up(folder, options)
        if options.pair:
            ours = compare("the pair", options.pair, options, route=options.predict)
            peers = {}
            if options.slow_link:
                compare("the pair at 100 Mbit/s and 50 ms", options.pair, options, link=SLOW_LINK)
            for name, command in (peer.split("=", 1) for peer in options.peer):
                peers[name] = run_peer(name, command, options.pair)
                print_ratios(peers[name], ours)
            if options.plot:
                plot(ours | peers, options.plot)
        if options.cs_training:
            compare(
                "cs-training", credit(folder, options.cs_training), options, route=options.predict
            )
        for name in options.synthetic:
            *shape, given = SYNTHETIC[name]
            compare(name, synthetic(folder, *shape), options, given, options.predict)


if __name__ == "__main__":
    main()
