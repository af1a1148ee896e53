"""The HTTP server, and how it manages its connections.

It guarantees two things: a client without the token cannot hold a connection for long, and a drain
cuts off no request.

uvicorn waits for ever for a first request, and counts silent connections against its limit. Here a
connection is `waiting` unless a request with the token is under way on it. One that waits too long
is cut, and so is the one that has waited longest when there is no room for another. A TLS handshake
counts as waiting.
"""

import asyncio
import socket
import ssl
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp, Scope
from uvicorn.protocols.http.h11_impl import H11Protocol

from protocol.errors import InputError
from protocol.text import Option
from vfl import system
from vfl.store.files import require_private

SILENT_SECONDS = 10.0
MAX_CONNECTIONS = 8192
MAX_TLS_CONNECTIONS = 1024  # asyncio gives each a buffer of 256 KiB
_BACKLOG = 2048
_BURST = 64  # connections taken in one turn of the event loop
_SPARE_FILES = 4 * _BURST + 128  # for connections on their way in or out, and the party's files
_IDLE_GRACE_SECONDS = 1.0  # in a drain, the time that an idle connection has to send a request
_SHUTDOWN_SECONDS = 2  # the time that requests have to finish when there is no drain


class Server(uvicorn.Server):
    """A uvicorn server that accepts connections itself, so that it can cut the waiting ones."""

    def __init__(self, app: ASGIApp, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                log_level="error",
                lifespan="off",
                ws="none",
                server_header=False,
                proxy_headers=False,
                timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            )
        )
        # Each waiting connection with the time at which it began to wait, oldest first.
        self.waiting: OrderedDict[_Connection, float] = OrderedDict()
        self.capacity = _connection_capacity(MAX_TLS_CONNECTIONS if tls else MAX_CONNECTIONS)
        self.arriving: set[_Connection] = set()  # accepted, but not yet ready for HTTP
        self._listener = listener
        self._tls = tls
        self._tasks: set[asyncio.Task[None]] = set()  # the loop itself holds them only weakly
        self._idle_grace = 0.0
        self._thread = threading.Thread(target=self._run_loop, daemon=True)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Serve in a background thread for the duration of the block."""
        self._thread.start()
        try:
            yield
        finally:
            self.should_exit = True
            self._thread.join()

    def drain(self, seconds: int) -> None:
        """Refuse new connections, and return when the open ones have had their answers."""
        self.config.timeout_graceful_shutdown = seconds
        self._idle_grace = _IDLE_GRACE_SECONDS
        self.should_exit = True
        self._thread.join()

    def _run_loop(self) -> None:
        # The default loop on Windows cannot watch a listening socket.
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self.serve([]))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        asyncio.get_running_loop().add_reader(self._listener, self._accept, _BURST)
        self._sweep()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._accept(_BACKLOG)  # clients in the backlog believe that they are connected
        self._listener.close()
        # A request may be on its way over a connection that looks idle.
        end = time.monotonic() + self._idle_grace
        while (self._tasks or self.server_state.connections) and time.monotonic() < end:
            await asyncio.sleep(0.02)
        await super().shutdown(sockets)

    def _accept(self, limit: int) -> None:
        with suppress(OSError):  # no other client is connecting, or the client has left
            for _ in range(limit):
                client, _ = self._listener.accept()
                task = asyncio.create_task(self._connect(client))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    async def _connect(self, client: socket.socket) -> None:
        connection = _Connection(self, client)
        connection.start_waiting()
        self.arriving.add(connection)
        if len(self.arriving) + len(self.server_state.connections) > self.capacity:
            self.cut_oldest()
        loop = asyncio.get_running_loop()
        try:
            await loop.connect_accepted_socket(lambda: connection, client, ssl=self._tls)
        except OSError:  # the handshake failed, or was cut
            self.arriving.discard(connection)
            self.waiting.pop(connection, None)

    def _sweep(self) -> None:
        """Cut the connections that have waited too long, and schedule the next sweep."""
        too_old = time.monotonic() - SILENT_SECONDS
        while self.waiting and next(iter(self.waiting.values())) < too_old:
            self.cut_oldest()
        asyncio.get_running_loop().call_later(SILENT_SECONDS / 10, self._sweep)

    def cut_oldest(self) -> None:
        """Cut the connection that has waited longest."""
        connection, _ = self.waiting.popitem(last=False)
        connection.cut()


class _Connection(H11Protocol):
    """One HTTP connection, which keeps its own entry in the server's `waiting` up to date."""

    def __init__(self, server: Server, client: socket.socket) -> None:
        super().__init__(server.config, server.server_state, {"trust": self._stop_waiting})
        self._server = server
        self._client = client

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._server.arriving.discard(self)

    def cut(self) -> None:
        if self in self._server.arriving:  # it has no transport yet
            with suppress(OSError):
                self._client.shutdown(socket.SHUT_RDWR)
        else:
            self.transport.abort()

    def on_response_complete(self) -> None:
        if self in self.connections:
            self.start_waiting()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def start_waiting(self) -> None:
        self._stop_waiting()
        self._server.waiting[self] = time.monotonic()

    def _stop_waiting(self) -> None:
        self._server.waiting.pop(self, None)


def trust(scope: Scope) -> None:
    """Stop a request's connection from being cut until it is answered, however long that takes."""
    scope["state"]["trust"]()


def listen(host: str, port: int) -> socket.socket:
    """Open the non-blocking socket on which the server accepts connections."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise InputError(
            "cannot offer HTTP on {}, port {} ({}, {}): {}",
            host,
            port,
            Option("host"),
            Option("port"),
            error.strerror,
        ) from None
    # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setblocking(False)
    return listener


def tls_context(certificate: Path, key: Path) -> ssl.SSLContext:
    """Load a certificate chain and its key, refusing a key file that others can read."""
    require_private(key, "TLS key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")  # or OpenSSL would prompt
    except ssl.SSLError:
        raise InputError(
            f"{certificate} and {key} are not a certificate and its key, in PEM without a password"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {certificate} or {key}: {error.strerror}") from None
    return context


def _connection_capacity(limit: int) -> int:
    """Return how many connections the system allows, up to `limit`."""
    files = system.raise_socket_limit(limit + _SPARE_FILES)
    return max(files - _SPARE_FILES, files // 4)
