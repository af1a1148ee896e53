"""From CSV files to a saved model: each phase's time and each party's memory, beside XGBoost.

    python -m benchmarks.whole_job --rows 100000 1000000 --trees 30
    python -m benchmarks.whole_job --pair ACTIVE.csv PASSIVE.csv --scheme paillier

The synthetic tables have 10 + 50 columns. `vfl check` runs first, and its estimate and the time
left that training prints are set beside what it really took.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

from benchmarks.pair import NAMES, pair, synthetic
from vfl.reports.audit import audit

PLAIN = Path(__file__).with_name("peers") / "xgboost_plain.py"
UNITS = {"s": 1, "min": 60, "h": 3600, "MB": 1e6, "GB": 1e9}
FIGURE = r"([\d.,]+) (s|min|h|MB|GB)\b"


def value(number, unit):
    return float(number.replace(",", "")) * UNITS[unit]


def measure(files, parameters, algorithm):
    with pair(files, parameters, algorithm=algorithm) as run:
        check = run("check")
        done = run("train")
        summaries = [folder.summary() for folder in done.folders]
        traffic = sum(flow.bytes for flow in audit(done.folders[0]) if flow.task == "train")

    print(f"\n{summaries[0].facts['matched rows']:,} rows, {algorithm} {parameters}")
    print(f"  the check: {check.seconds:.1f} s")
    print(f"  the whole job: {done.seconds:.1f} s, {traffic / 1e6:,.0f} MB of traffic")
    for name, summary in zip(NAMES, summaries, strict=True):
        phases = ", ".join(f"{phase} {seconds:.1f}" for phase, seconds in summary.phases.items())
        print(f"  {name}: peak {summary.peak_memory_bytes / 2**20:,.0f} MiB; seconds: {phases}")
    memory = max(summary.peak_memory_bytes for summary in summaries)
    for topic, real in (("time", done.seconds), ("memory", memory), ("traffic", traffic)):
        estimate = value(*re.search(rf"{topic}\W+about {FIGURE}", check.said).groups())
        print(f"  the estimate of {topic} is {estimate / real:.2f} of the real one")
    ends = {step.done: step.wall for step in summaries[0].steps}
    if later := [ends[b] - ends[a] for a, b in pairwise(sorted(ends)) if a]:
        print(f"  a step after the first: {statistics.median(later):.2f} s, the median")
    ratios = [
        value(*figure) / left
        for tree, *figure in re.findall(rf"tree (\d+)/.* {FIGURE} left", done.said)
        if (left := max(ends.values()) - ends[int(tree)]) > 3  # less is lost in the rounding
    ]
    if ratios:
        print(f"  the time left is {min(ratios):.2f} to {max(ratios):.2f} of the real one")
    return done.seconds


def plaintext(files, trees):
    command = [sys.executable, PLAIN, *files, "--trees", str(trees), "--threads", "0"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    reading = result["startup"]["wall_s"]
    training = trees * result["per_tree"]["wall_s"]
    print(
        f"  XGBoost on the joined files: {reading + training:.1f} s, of which {training:.1f} for "
        f"the trees; peak {result['peak_mib']:,} MiB",
        flush=True,
    )
    return reading + training


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[])
    parser.add_argument("--pair", nargs=2, metavar="FILE")
    parser.add_argument("--trees", type=int, default=30)
    parser.add_argument("--scheme", default="lattice")
    parser.add_argument("--linear", action="store_true", help="hetero-LR instead of trees")
    parser.add_argument("--without-xgboost", action="store_true")
    options = parser.parse_args()

    def compare(files):
        if options.linear:
            measure(files, {}, "hetero-lr")
            return
        seconds = measure(files, {"trees": options.trees, "scheme": options.scheme}, "secureboost")
        if not options.without_xgboost:
            print(f"  => {seconds / plaintext(files, options.trees):.1f} times XGBoost's time")

    if options.pair:
        compare(options.pair)
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as scratch:
            with ProcessPoolExecutor(1) as aside:  # whose memory is then given back
                files = aside.submit(synthetic, Path(scratch), rows, 10, 50, ".csv").result()
            compare(files)


if __name__ == "__main__":
    main()
