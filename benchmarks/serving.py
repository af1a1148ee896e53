"""Latency of `vfl serve` on loopback, for one client and for many at once.

    python benchmarks/serving.py ACTIVE.csv PASSIVE.csv --id id --label y

Trains 50 trees of depth 5, unless --run holds a model already. Scoring uses no Paillier key, so
training takes a small one. Every online score is compared with that of `vfl predict`.
"""

import argparse
import csv
import http.client
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

VFL = str(Path(sys.executable).with_name("vfl"))
WARM_UP_REQUESTS = 20


@contextmanager
def serving(run: Path, tables: list[str]) -> Iterator[int]:
    """Yields the port once the service is ready."""
    command = [VFL, "serve", str(run), *tables, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while not said.endswith("ready\n"):
                said += (line := server.stderr.readline())
                if not line:
                    sys.exit(said)
            yield int(re.search(r"http://127\.0\.0\.1:(\d+)", said)[1])
        finally:
            server.terminate()


def client(port: int, token: str, asked: list[list[str]], expected: dict[str, float]) -> np.ndarray:
    """For each request: its seconds, whether it failed, and how many of its scores differ."""
    outcomes = []
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for ids in asked:
            body = json.dumps({"records": [{"id": text} for text in ids]}).encode()
            start = time.perf_counter()
            connection.request("POST", "/score", body, {"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            results = json.load(response).get("results", [])
            seconds = time.perf_counter() - start
            wrong = sum(score_of(result) != expected[result["id"]] for result in results)
            outcomes.append((seconds, response.status != 200, wrong))
    return np.array(outcomes)


def score_of(row: dict) -> float:
    return float(row.get("probability", row.get("prediction")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("active")
    parser.add_argument("passive")
    parser.add_argument("--id", default="id")
    parser.add_argument("--label", default="y")
    parser.add_argument("--run", type=Path, help="where to keep the model between runs")
    parser.add_argument("--requests", type=int, default=2000)
    options = parser.parse_args()
    tables = ["--active", options.active, "--passive", options.passive]

    with tempfile.TemporaryDirectory() as scratch:
        run, scores = options.run or Path(scratch, "run"), Path(scratch, "scores.csv")
        if not run.exists():
            model = ["--trees", "50", "--depth", "5", "--key-bits", "512", "--insecure-small-key"]
            columns = ["--id", options.id, "--label", options.label]
            subprocess.run([VFL, "train", *tables, *columns, *model, "--out", run], check=True)
        subprocess.run([VFL, "predict", run, *tables, "--out", scores], check=True)
        with scores.open(newline="") as file:
            expected = {r[options.id]: score_of(r) for r in csv.DictReader(file) if r["prediction"]}
        ids, rng = list(expected), random.Random(0)

        with serving(run, tables) as port:
            token = (run / "active" / "serve.token").read_text().strip()
            client(port, token, [ids[:1]] * WARM_UP_REQUESTS, expected)
            print("clients  records  requests  median ms  p99 ms  records/s  errors  unlike batch")
            for clients, size in ((1, 1), (16, 1), (1, 100)):
                each = options.requests // (clients if size == 1 else 10)
                plans = [[rng.choices(ids, k=size) for _ in range(each)] for _ in range(clients)]
                start = time.perf_counter()
                with ThreadPoolExecutor(clients) as pool:
                    parts = pool.map(lambda plan: client(port, token, plan, expected), plans)
                    seconds, failed, wrong = np.concatenate(list(parts)).T
                rate = size * len(seconds) / (time.perf_counter() - start)
                median, p99 = 1000 * np.percentile(seconds, [50, 99])
                print(
                    f"{clients:7} {size:8} {len(seconds):9} {median:10.1f} {p99:7.1f} "
                    f"{rate:10.0f} {failed.sum():7.0f} {wrong.sum():13.0f}"
                )


if __name__ == "__main__":
    main()
