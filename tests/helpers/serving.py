"""A scoring service in one process, over a model that adds up its features."""

import re
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

from parties.core.context import Progress
from parties.core.labels import Target
from parties.inference.scorer import Scores
from protocol.compute.cancellation import CancellationToken
from protocol.errors import PeerError
from protocol.text import Text
from tests.helpers.processes import start_vfl, wait_until
from vfl.serving.options import WebOptions
from vfl.serving.records import RecordReader
from vfl.serving.request_queue import BatchScorer
from vfl.serving.web import WebService
from vfl.tables.options import TableOptions
from vfl.tables.reader import read_training_table

OWN = pd.DataFrame({"id": ["1", "02", "lost"], "x": [1.5, 2.5, 0], "town": ["b", "c", "b"]})
AMOUNT = Target("y", "regression")


def reader_of(frame=OWN, id=("id",), with_table=True):
    loaded = read_training_table(frame, TableOptions(id=id), party="bank", labelled=False)
    return RecordReader(loaded.table if with_table else None, loaded.schema)


def add_up(table):
    town = table.column("town").recode(["a", "b", "c"])
    total = np.nan_to_num(table.column("x").values) + np.nan_to_num(10 * town, nan=-10)
    return Scores({"prediction": total}, table.ids != "lost")


class ServiceLog(Progress):
    """A `Progress` that keeps all that a service has logged, so that a test can wait for a line."""

    def __init__(self):
        self.text = ""
        self.ended = False

    def note(self, text):
        self.text += f"{Text(text).flags}\n"

    def warn(self, text):
        self.note("warning: " + text)

    def wait_for(self, pattern, times=1):
        deadline = time.monotonic() + 60

        def matching_lines():
            hopeless = self.ended or time.monotonic() > deadline
            matches = re.findall(pattern, self.text)[times - 1 :]
            assert matches or not hopeless, self.text
            return matches

        return wait_until(matching_lines)[0]

    def client(self, folder=Path()):
        url, path = self.wait_for(r"listening on (\S+), with the token in (\S+)")
        headers = {"Authorization": f"Bearer {(folder / path).read_text().strip()}"}
        # Without `verify=False`, each client loads every root certificate.
        return httpx.Client(
            base_url=url, headers=headers, trust_env=False, timeout=60, verify=False
        )


class Service(ServiceLog):
    """A `vfl serve` process, and all that it has logged."""

    def __init__(self, folder, *arguments):
        super().__init__()
        self.folder = folder
        self.process = start_vfl("serve", *arguments, cwd=folder)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stderr:
            self.text += line
        self.ended = True

    def post(self, records):
        with self.client(self.folder) as client:
            return client.post("/score", json={"records": records})

    def stop(self, number):
        assert self.process.poll() is None
        self.process.send_signal(number)
        assert self.process.wait(60) == 0
        wait_until(lambda: self.ended)  # or its last lines may not have been read yet
        assert "Traceback" not in self.text, self.text


@contextmanager
def processing(queue, score=add_up, target=AMOUNT):
    """Process `queue` in a thread during the block, which ends as if a partner were lost."""
    cancellation = CancellationToken()
    scorer = BatchScorer("abc", target, reader_of(), lambda table, top: score(table))

    def work():
        with suppress(PeerError), queue.accepting():
            while True:
                cancellation.check()
                queue.process_next_batch(scorer)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    wait_until(lambda: queue.closed_reason is None)
    try:
        yield
    finally:
        cancellation.cancel(PeerError("lost telco", "telco"))
        thread.join()


@contextmanager
def listening(folder, log=None, **options):
    """A web service with no queue open yet, and a client that has its token."""
    service = WebService(WebOptions(**{"port": 0, **options}), lambda: "abc")
    log = log or ServiceLog()
    with service.listening(folder, log), log.client() as client:
        yield service, client


class Gate:
    """A scorer that notes the size of each batch, and holds it until `open` is set."""

    def __init__(self, score=add_up):
        self.sizes = []
        self.open = threading.Event()
        self._score = score

    def __call__(self, table):
        self.sizes.append(len(table))
        assert self.open.wait(60)
        return self._score(table)
