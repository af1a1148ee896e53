"""The signals by which an operator reloads (SIGHUP) or drains and stops (SIGTERM) a service.

On Windows, Ctrl-Break takes the place of SIGHUP.
"""

import queue
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vfl import system

DRAIN_SECONDS = 25  # a container is usually killed 30 seconds after its SIGTERM


class Controls:
    """An operator's requests to reload or stop a serving party.

    `reload` and `stop` are safe to call in a signal handler, because they only wake other threads.
    """

    def __init__(self) -> None:
        self.stopping = False
        self._has_handlers = False
        self._reloads: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._stops: queue.SimpleQueue[bool] = queue.SimpleQueue()

    @classmethod
    def from_signals(cls) -> "Controls":
        """Create controls that SIGHUP and SIGTERM operate."""
        controls = cls()
        signal.signal(system.RELOAD_SIGNAL, lambda *_: controls.reload())
        signal.signal(signal.SIGTERM, lambda *_: controls.stop())
        return controls

    def reload(self) -> None:
        """Ask for a reload, unless one is waiting to start already."""
        if self._reloads.empty():
            self._reloads.put(True)

    def stop(self) -> None:
        """Ask the service to stop. Raises KeyboardInterrupt if it is still starting."""
        if self.stopping:  # as when both a launcher and its process group get the signal
            return
        self.stopping = True
        # Queue the request while starting too, because a library may swallow the interrupt.
        self._stops.put(True)
        if not self._has_handlers:  # there is nothing to finish yet
            raise KeyboardInterrupt

    @contextmanager
    def handled_by(self, reload: Callable[[], None], stop: Callable[[], None]) -> Iterator[None]:
        """Call `reload` and `stop` whenever they are asked for during the block.

        Each has a thread of its own, so that scoring goes on meanwhile.
        """

        def handle(requests: queue.SimpleQueue[bool], handler: Callable[[], None]) -> None:
            while requests.get():  # False ends the thread
                handler()

        threading.Thread(target=handle, args=(self._reloads, reload), daemon=True).start()
        threading.Thread(target=handle, args=(self._stops, stop), daemon=True).start()
        self._has_handlers = True
        try:
            yield
        finally:
            self._reloads.put(False)
            self._stops.put(False)
