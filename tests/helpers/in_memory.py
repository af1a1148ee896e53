"""Run a model's parties as threads of this process, for tests that make hundreds of calls.

Each party still reads its table, aligns, encrypts and writes its folder. What is left out is the
processes, the sockets, and making new keys for every call.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from parties.core.context import Progress
from protocol.crypto.paillier.keys import generate_key
from protocol.transport.certificates import Identity
from tests.helpers.scenes import Wires, call_now, patched
from vfl.config.settings import Settings
from vfl.runtime import local
from vfl.runtime.party import PartyRunner
from vfl.session.party import Host

_identity = functools.cache(Identity.create)


class _ThreadRunner(local.LocalRunner):
    wires = None  # those of the call at hand

    def run(self, request):
        _ThreadRunner.wires = Wires(lambda place, frame: [frame])
        job = local._job(self.plan, {name: _identity(name) for name in self.plan.roles})
        with ThreadPoolExecutor(len(self.plan.parties)) as pool:
            calls = [pool.submit(self._play, job, party, request) for party in self.plan.parties]
        results = [call.result() for call in calls]
        return results[0]

    def _play(self, job, party, request):
        stated = self._default_settings(job) | self.settings.of_party(party)
        settings = Settings(stated | {"out": str(self.plan.run)})
        host = Host()
        host.identity = _identity(party.name)
        if party.role == "active":
            host.hooks = self._hooks
        try:
            return PartyRunner(job, party.name, settings, Progress(), host=host).run(request)
        finally:
            self.wires.leave(party.name)


@contextmanager
def parties_in_memory():
    changes = {
        "os.fsync": lambda descriptor: None,
        "parties.histograms.published.active.generate_key": functools.cache(generate_key),
        "protocol.compute.workers.Workers.submit": call_now,
        "vfl.api.model.LocalRunner": _ThreadRunner,
        "vfl.session.links.Connector.link": (
            lambda connector, channel: _ThreadRunner.wires.link(connector.name, channel)
        ),
        "vfl.session.session.open_listener": lambda *_: None,
    }
    with patched(changes):
        yield
