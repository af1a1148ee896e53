"""A party's own Dask cluster in place of its threads.

Dask sends pickles, and the workers get this party's data and, for a key owner, its key. So the
cluster is inside the party's trust boundary, and never shared with another party.

Beyond loopback the cluster must use TLS, unless the party sets `insecure_dask`. That is checked for
the scheduler and the workers that are there when a job starts, and not for one that joins later.
"""

import os
import time
import uuid
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

from protocol.compute.cancellation import CancellationToken
from protocol.compute.workers import Workers
from protocol.crypto.paillier.limbs import NARROW_SETTING, widest_limb
from protocol.errors import InputError, Transient
from protocol.text import Option
from protocol.transport.address import is_loopback

_CONNECT_SECONDS = 20
_NO_WORKER_SECONDS = 60  # time for a supervisor to start workers again


class Cluster(Workers):
    """`Workers` that run on a Dask cluster.

    Results stay on the workers until asked for. The scheduler redoes a lost worker's calls,
    and puts its kept values on another: it holds the arguments of every call that may be needed
    again. For that reason nothing is scattered, since Dask cannot restore scattered data.

    A call that is redone draws fresh randomness, or none. The party fetches each result once, so
    only one attempt's result ever reaches a partner.
    """

    remote = True

    def __init__(
        self,
        address: str,
        cancellation: CancellationToken,
        warn: Callable[[str], None] = warnings.warn,
        *,
        insecure: bool = False,
    ) -> None:
        if not insecure:
            _refuse_exposed([address])
        try:
            import distributed
        except ImportError:
            raise InputError(
                "{} needs Dask's scheduler: pip install distributed", Option("dask")
            ) from None
        self._dask = distributed
        self._address = address
        self._warn = warn
        self._no_workers_since: float | None = None
        with ExitStack() as on_failure:
            try:
                # As the default, it would also get the Dask work of the user's own program.
                self._client = distributed.Client(
                    address, timeout=_CONNECT_SECONDS, set_as_default=False
                )
                on_failure.callback(self._client.close)
                self._client.wait_for_workers(1, _CONNECT_SECONDS)
            except (OSError, ValueError) as error:
                raise InputError(f"no Dask scheduler with workers at {address}: {error}") from None
            threads = self._client.nthreads()
            if not insecure:
                # A scheduler that we dial on loopback may listen on every interface. It then
                # gives its machine's outside address as its own.
                _refuse_exposed([self._client.scheduler_info()["address"], *threads])
            on_failure.pop_all()
        super().__init__(sum(threads.values()), cancellation)
        self.machines = len(threads)
        self._addresses = sorted(threads)
        self._machine_of: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        # Paillier's sums pass between the machines as limbs, so all must have the same width.
        if len({widest_limb(), *self._client.run(widest_limb).values()}) > 1:
            self._client.run(_narrow_limbs)
            _narrow_limbs()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, self._dask.Future) and argument in self._machine_of:
                return self.submit_to(self._machine_of[argument], function, *arguments)
        return self._submit(function, arguments)

    def submit_to(self, machine: int, function: Callable[..., Any], *arguments: Any) -> Any:
        # Only a preference, or the call would wait for ever for a worker that was lost.
        address = self._addresses[machine]
        future = self._submit(function, arguments, workers=[address], allow_other_workers=True)
        self._machine_of[future] = machine
        return future

    def result(self, future: Any) -> Any:
        try:
            return super().result(future)
        except self._dask.KilledWorker:
            raise Transient("Dask workers keep dying at one task; they may lack memory") from None

    def close(self) -> None:
        self._client.close()

    def _submit(self, function: Callable[..., Any], arguments: tuple, **placement: Any) -> Any:
        from dask.utils import funcname

        from protocol.crypto.paillier.kernels import LIMB_BITS

        # The scheduler learns how long calls take by the name in their key. The rest is random:
        # Dask would hand out one result for two calls with one key, and so reuse a randomiser.
        key = f"{funcname(function)}-{uuid.uuid4().hex}"
        return self._client.submit(_call, LIMB_BITS, function, *arguments, key=key, **placement)

    def _ends_within(self, future: Any, seconds: float) -> bool:
        try:
            future.exception(seconds)  # `distributed.wait` would use the default client
        except TimeoutError:
            self._check_workers()
            return False
        if future.cancelled():
            raise Transient("this party's Dask scheduler went away")
        return True

    def _check_workers(self) -> None:
        try:
            has_workers = bool(self._client.nthreads())
        except OSError:
            raise Transient("this party's Dask scheduler went away") from None
        problem = f"the Dask scheduler at {self._address} has no workers left"
        if has_workers:
            self._no_workers_since = None
        elif self._no_workers_since is None:
            self._no_workers_since = time.monotonic()
            self._warn(f"{problem}; waiting {_NO_WORKER_SECONDS} s for one")
        elif time.monotonic() - self._no_workers_since > _NO_WORKER_SECONDS:
            raise Transient(problem)


def _narrow_limbs() -> None:
    os.environ[NARROW_SETTING] = "1"


def _call(limb_bits: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` on a worker, unless that worker's limbs have another width.

    They may if it joined late, or had loaded its kernels before the width was agreed.
    """
    from protocol.crypto.paillier.kernels import LIMB_BITS

    if limb_bits != LIMB_BITS:
        raise InputError(
            "this party and its Dask workers have different processors: "
            f"start them all with {NARROW_SETTING}=1 in the environment"
        )
    return function(*arguments)


def _refuse_exposed(addresses: Iterable[str]) -> None:
    if address := next(filter(_is_exposed, addresses), None):
        raise InputError(
            "{} would send this party's data and private key to {} unencrypted, and whoever "
            "reaches that port could read them: use Dask's TLS, with tls:// addresses, start the "
            "cluster with {} 127.0.0.1, or give {}",
            Option("dask"),
            address,
            Option("host"),
            Option("insecure_dask", True),
        )


def _is_exposed(address: str) -> bool:
    scheme, _, place = address.rpartition("://")
    if scheme in ("tls", "wss", "inproc"):
        return False
    try:
        return not is_loopback(place)
    except InputError:
        return True
