"""Latency of `vfl serve` on loopback, or a drill of reloading and stopping it under load.

    python -m benchmarks.serving ACTIVE.csv PASSIVE.csv [--against CHECKOUT] [--agent] [--drill]

Trains 50 trees of depth 5, unless --keep holds them already. Scoring uses no Paillier key, so
training takes a small one. Every online score is compared with that of `vfl predict`.

Each checkout serves with its own defaults: this one hides paths, and version 0.2 shows them.
--agent also times a model of the same size whose partner is an agent, and so keeps a ledger.
"""

import argparse
import asyncio
import csv
import json
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from tests.helpers.agents import write_policy
from tests.helpers.processes import write_job

VFL = [sys.executable, "-P", "-m", "vfl"]
HERE = Path(__file__).resolve().parents[1]
TOKEN = "a-token-for-the-benchmark"
LOADS = ((1, 1), (16, 1), (64, 1), (1, 100))  # clients, and records a request
SILENT = 2000
DRILL_REQUESTS, DRILL_SECONDS = 5000, 45  # the most for each client, and in all
Expected = dict[str, dict[str, float]]  # by model, then by id


class Service:
    def __init__(self, process: asyncio.subprocess.Process, expected: Expected) -> None:
        self.process = process
        self.expected = expected
        self.port = 0
        self.ids = list(next(iter(expected.values())))
        self.outcomes: Counter[str] = Counter()

    async def hear(self, pattern: str) -> re.Match:
        said = ""
        while not (found := re.search(pattern, said)):
            said += (line := (await self.process.stderr.readline()).decode())
            if not line:
                sys.exit(said)
        return found

    def cpu_seconds(self) -> float:
        """The CPU time so far of the service and its child processes, which omits an agent."""
        launcher = psutil.Process(self.process.pid)
        return sum(sum(each.cpu_times()[:2]) for each in [launcher, *launcher.children(True)])

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await asyncio.open_connection("127.0.0.1", self.port)

    async def client(
        self, seed: int, requests: int, size: int, keep: bool = True, **more: int
    ) -> list[float]:
        """Each request's seconds. It ends early when its connection is refused."""
        rng = random.Random(seed)
        seconds = []
        writer = None
        for _ in range(requests):
            records = [{"id": text} for text in rng.choices(self.ids, k=size)]
            body = json.dumps({"records": records, **more})
            head = f"Host: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}"
            if writer is None:
                try:
                    reader, writer = await self.connect()
                except ConnectionError:
                    break
            start = time.perf_counter()
            try:
                writer.write(f"POST /score HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
                reply = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                content = await reader.readexactly(int(re.search(r"length: (\d+)", reply)[1]))
                seconds.append(time.perf_counter() - start)
                self.outcomes[self._judge(reply.split()[1], content)] += 1
            except (ConnectionError, asyncio.IncompleteReadError):
                self.outcomes["lost"] += 1
                reply = "connection: close"
            if not keep or "connection: close" in reply:
                writer = writer.close()
        if writer is not None:
            writer.close()
        return seconds

    def _judge(self, status: str, content: bytes) -> str:
        if status != "200":
            return f"status {status}"
        reply = json.loads(content)
        batch = self.expected[reply.get("model", next(iter(self.expected)))]
        same = all(score_of(result) == batch[result["id"]] for result in reply["results"])
        return "as in batch" if same else "unlike batch"


@asynccontextmanager
async def serving(
    checkout: Path, run: Path, flags: list[str], expected: Expected
) -> AsyncIterator[Service]:
    token = run.with_name("token")
    token.touch(0o600)
    token.write_text(TOKEN)
    process = await asyncio.create_subprocess_exec(
        *[*VFL, "serve", run, *flags, "--port", "0", "--token-file", token],
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(checkout)},
    )
    try:
        service = Service(process, expected)
        service.port = int((await service.hear(r"(?s)http://127\.0\.0\.1:(\d+).*ready\n"))[1])
        await service.client(0, 20, 1)  # loads the kernels
        yield service
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def latency(services: dict[str, Service], requests: int, rounds: int) -> None:
    """The services take turns, so that a busy moment of the machine meets them alike."""
    print("checkout    clients  records  requests  median ms  p99 ms  records/s  CPU ms a request")
    for clients, size in LOADS:
        each = max(requests * min(clients, 8) // (clients * rounds * min(size, 4)), 1)
        seconds = defaultdict(list)
        wall = Counter()
        cpu = Counter()
        for turn in range(rounds):
            for name in sorted(services, reverse=bool(turn % 2)):
                cpu[name] -= services[name].cpu_seconds()
                start = time.perf_counter()
                calls = (services[name].client(turn * 100 + n, each, size) for n in range(clients))
                seconds[name] += [one for part in await asyncio.gather(*calls) for one in part]
                wall[name] += time.perf_counter() - start
                cpu[name] += services[name].cpu_seconds()
        for name in services:
            count = len(seconds[name])
            (median, p99) = 1000 * np.percentile(seconds[name], [50, 99])
            print(
                f"{name:11} {clients:7} {size:8} {count:9} {median:10.1f} {p99:7.1f} "
                f"{size * count / wall[name]:10.0f} {1000 * cpu[name] / count:17.2f}"
            )
    with_reasons = np.median(await services["this"].client(0, 7, 1, top=4))
    print(f"one record with its reasons: median {1000 * with_reasons:.0f} ms")
    for name, service in services.items():
        print(name, dict(service.outcomes))


async def drill(service: Service, link: Path, second: Path) -> None:
    """64 clients, of which 16 connect anew for each request, go on until they are refused."""

    async def report(step: str) -> None:
        await asyncio.sleep(1)
        print(f"{step}: {dict(service.outcomes)}", flush=True)
        service.outcomes.clear()

    clients = asyncio.gather(*(service.client(n, DRILL_REQUESTS, 1, n >= 16) for n in range(64)))
    await report("at first")
    start = time.perf_counter()
    silent = await asyncio.gather(*(service.connect() for _ in range(SILENT)))
    await report(f"with {SILENT:,} silent connections")
    service.process.send_signal(signal.SIGHUP)
    await service.hear(r"(?s)passive1: reloaded.*scoring with model")
    await report("through a reload of the tables")
    link.unlink()
    link.symlink_to(second)
    service.process.send_signal(signal.SIGHUP)
    await service.hear(f"scoring with model {model_of(second)}")
    await report("through a reload of the model")
    await asyncio.gather(*(reader.read() for reader, _ in silent), return_exceptions=True)
    await report(f"until every silent one was cut, by {time.perf_counter() - start:.0f} s")
    service.process.terminate()
    start = time.perf_counter()
    status = await service.process.wait()
    stopped = f"through SIGTERM, with exit status {status} in {time.perf_counter() - start:.1f} s"
    slowest = max(map(max, await clients))
    await report(stopped)
    print(f"the slowest request took {slowest:.2f} s")


def score_of(row: dict) -> float:
    return float(row.get("probability", row.get("prediction")))


def model_of(run: Path) -> str:
    return json.loads((run / "active" / "manifest.json").read_text())["run"]


def trained(run: Path, trees: int, tables: list[str], options: argparse.Namespace) -> Expected:
    """Trained by any older checkout, so that both can read it."""
    scores = run.with_suffix(".csv")
    if not scores.exists():
        env = os.environ | {"PYTHONPATH": str(options.against or HERE)}
        model = ["--trees", str(trees), "--depth", "5", "--key-bits", "512", "--insecure-small-key"]
        columns = ["--id", options.id, "--label", options.label]
        subprocess.run(
            [*VFL, "train", *tables, *columns, *model, "--out", run], check=True, env=env
        )
        subprocess.run([*VFL, "predict", run, *tables, "--out", scores], check=True, env=env)
    return batch_scores(run, scores, options)


@contextmanager
def trained_with_agent(run: Path, options: argparse.Namespace) -> Iterator[Expected]:
    """Train and predict with an agent, which goes on running during the block."""
    job = write_job(run.parent, {"active": "active", "passive": "passive"}, scheme="lattice")
    table = {"data": str(Path(options.passive).resolve()), "id": options.id}
    unlimited = dict.fromkeys(["max_scored", "max_lookups"], "unlimited")
    policy = write_policy(job, name="passive", settings=table, lenient=False, **unlimited)
    scores = run.with_suffix(".csv")
    own = ["--name", "active", "--data", options.active]
    model = ["--id", options.id, "--label", options.label, "--trees", "50", "--depth", "5"]
    with subprocess.Popen([*VFL, "agent", policy]) as agent:
        try:
            subprocess.run([*VFL, "train", job, *own, *model, "--out", run], check=True)
            subprocess.run([*VFL, "predict", run, *own, "--out", scores], check=True)
            yield batch_scores(run, scores, options)
        finally:
            agent.terminate()


def batch_scores(run: Path, scores: Path, options: argparse.Namespace) -> Expected:
    with scores.open(newline="") as file:
        rows = (row for row in csv.DictReader(file) if row["prediction"])
        return {model_of(run): {row[options.id]: score_of(row) for row in rows}}


async def measure(options: argparse.Namespace, scratch: Path) -> None:
    tables = ["--active", options.active, "--passive", options.passive]
    keep = options.keep or scratch
    expected = trained(keep / "first", 50, tables, options)
    ours = [*tables, "--access-log", str(scratch / "access.log")]
    run = shutil.copytree(keep / "first", scratch / "ours")
    if options.drill:
        expected |= trained(keep / "second", 3, tables, options)
        (link := scratch / "current").symlink_to(run)
        async with serving(HERE, link, ours, expected) as service, asyncio.timeout(DRILL_SECONDS):
            await drill(service, link, shutil.copytree(keep / "second", scratch / "next"))
        return
    async with AsyncExitStack() as held:
        starts = {"this": serving(HERE, run, ours, expected)}
        if options.against:
            copy = shutil.copytree(keep / "first", scratch / "theirs")
            theirs = [*tables, "--access-log", str(scratch / "their-access.log")]
            starts["other"] = serving(options.against, copy, theirs, expected)
        if options.agent:
            run = scratch / "with-agent"
            scores = held.enter_context(trained_with_agent(run, options))
            flags = ["--data", options.active, "--access-log", str(scratch / "agent-access.log")]
            starts["agent"] = serving(HERE, run, flags, scores)
        services = await asyncio.gather(*map(held.enter_async_context, starts.values()))
        await latency(dict(zip(starts, services, strict=True)), options.requests, options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("active")
    parser.add_argument("passive")
    parser.add_argument("--id", default="id")
    parser.add_argument("--label", default="y")
    parser.add_argument("--keep", type=Path, help="a folder for the models, between runs")
    parser.add_argument("--against", type=Path, help="another checkout, to measure side by side")
    parser.add_argument("--requests", type=int, default=500, help="for one client; more for many")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--agent", action="store_true", help="also with an agent as the partner")
    parser.add_argument("--drill", action="store_true")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 2 * SILENT), most_files))
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(parser.parse_args(), Path(scratch)))


if __name__ == "__main__":
    main()
