"""The watch on a service's table, which says when the copy in memory has become too old to use."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from protocol.errors import InputError
from vfl.serving.versions import ModelVersions
from vfl.session.party import Party
from vfl.tables.locations import is_url

_WATCH_SECONDS = 0.5
_RETRY_SECONDS = 60


class TableWatch:
    """The state of a serving party's table: whether it can be read and, if not, since when.

    A table cannot be read while its file is missing or closed to this party, and from a load that
    failed until a reload succeeds. After `max_stale` seconds of that, the copy in memory is stale.
    The party must then not answer from it, and only a reload ends that.

    A table at a URL gives no sign of a change, so it is reloaded every `refresh` seconds.
    """

    def __init__(self, party: Party) -> None:
        self._party = party
        self._lock = threading.Lock()
        self._load_failed = False
        self._is_loading = False
        self._last_load = time.monotonic()  # when one was last asked for, began or ended
        self._was_accessible = True
        self._failing_since: float | None = None  # by `time.monotonic`, as is `stale_since`
        self.stale_since: float | None = None

    @property
    def is_stale(self) -> bool:
        return self.stale_since is not None

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Note it if the block, which reads the table, fails."""
        self._last_load = time.monotonic()
        self._is_loading = True
        try:
            yield
        except Exception:
            self._load_failed = True
            raise
        finally:
            self._last_load = time.monotonic()
            self._is_loading = False

    def reloaded(self, versions: ModelVersions[Any]) -> None:
        """Note the end of a reload. If it succeeded, the table is fresh."""
        self._last_load = time.monotonic()
        if versions.reload_failed:
            return
        with self._lock:
            if self.is_stale:
                self._party.progress.note("the table has been read again, so scoring goes on")
            self._load_failed = False
            self._failing_since = None
            self.stale_since = None

    @contextmanager
    def watching(
        self, reload: Callable[[], None], after_check: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """Check the table again and again, in a thread, for the duration of the block.

        `reload` is called when a file that needs to be read again can be opened again, and
        when a table at a URL is due.
        """
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_WATCH_SECONDS):
                with self._lock:
                    self._check(reload)
                after_check()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _check(self, reload: Callable[[], None]) -> None:
        data = self._party.settings.data
        if is_url(data):
            self._check_url(reload)
            return
        is_file = isinstance(data, str | os.PathLike)
        is_accessible = not is_file or os.access(os.path.expanduser(data), os.R_OK)
        needs_reload = self._load_failed or self.is_stale
        if needs_reload and is_accessible and not self._was_accessible:
            reload()
        self._was_accessible = is_accessible
        if not is_accessible:
            self._note_failure("its file is missing or cannot be opened")
        elif needs_reload:
            self._note_failure("its last load failed")
        else:
            self._failing_since = None

    def _check_url(self, reload: Callable[[], None]) -> None:
        refresh = self._party.settings.refresh
        waited = time.monotonic() - self._last_load
        needs_reload = self._load_failed or self.is_stale
        interval = min(refresh, _RETRY_SECONDS) if needs_reload else refresh
        if waited >= interval and not self._is_loading:
            self._last_load = time.monotonic()
            reload()
        if needs_reload:
            self._note_failure("its last load failed")
        elif self._is_loading and waited >= max(refresh, _RETRY_SECONDS):
            self._note_failure("its server has not finished answering")
        else:
            self._failing_since = None

    def _note_failure(self, cause: str) -> None:
        """Warn at the first failure, and go stale when the time is up. `cause` holds no data."""
        party = self._party
        seconds = party.settings.max_stale
        if self._failing_since is None:
            self._failing_since = time.monotonic()
            party.progress.warn(
                f"the table cannot be read: {cause}. Its old copy serves for {seconds:g} s more"
            )
        if not self.is_stale and time.monotonic() >= self._failing_since + seconds:
            self.stale_since = time.monotonic()
            reason = f"unreadable for {seconds:g} s, so the service has stopped answering: {cause}"
            party.progress.warn(f"the table is stale: {reason}")
            with suppress(InputError, OSError):  # the watch must outlast a fault of the ledger
                party.host.table_is_unusable(reason)
