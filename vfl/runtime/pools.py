"""The process pools that stay idle between the calls of a Python program. Only a few may."""

import atexit
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from vfl import system
from vfl.runtime.processes import ProcessPool

MAX_IDLE_POOLS = 3

# Keyed by their handle, with the longest unused first. A finaliser can interrupt any code, so
# there is no lock: whoever pops a pool has it.
_idle: dict[object, ProcessPool] = {}
_all_pools: "weakref.WeakSet[ProcessPool]" = weakref.WeakSet()
_inherited: list[ProcessPool] = []  # in a fork, the pools of the parent process


class PoolHandle:
    """A model's hold on a process pool, which lasts until the handle is closed or collected.

    A copy or a pickle of a handle holds no pool.
    """

    def __init__(self) -> None:
        self._key = object()
        weakref.finalize(self, _close, self._key)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PoolHandle, ()

    @contextmanager
    def borrow(self) -> Iterator[ProcessPool]:
        """Lend the pool for one call.

        Processes can run any model, so at the limit this takes over another handle's pool.
        """
        pool = _idle.pop(self._key, None) or _pop_oldest(MAX_IDLE_POOLS - 1) or ProcessPool()
        _all_pools.add(pool)
        try:
            yield pool
        finally:
            if _idle.setdefault(self._key, pool) is not pool:  # two threads called at once
                pool.close()
            while surplus := _pop_oldest(MAX_IDLE_POOLS):
                surplus.close()

    def close(self) -> None:
        _close(self._key)


def close_all() -> None:
    """End the processes of every idle pool."""
    for key in list(_idle):
        _close(key)


def _pop_oldest(limit: int) -> ProcessPool | None:
    """Take out the pool that has been idle longest, if more than `limit` are idle."""
    keys = list(_idle)
    return _idle.pop(keys[0], None) if len(keys) > limit else None


def _close(key: object) -> None:
    if pool := _idle.pop(key, None):
        pool.close()


def _forget_in_fork() -> None:
    _inherited.extend(_all_pools)  # never collected: threads that the fork lacks hold their locks
    for pool in _inherited:
        pool.disown()
    _idle.clear()


atexit.register(close_all)
system.after_fork(_forget_in_fork)
