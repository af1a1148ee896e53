"""The HTTP server of an agent's /health and /metrics, which runs in the supervisor's threads."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from protocol.errors import InputError
from protocol.transport.address import host_of
from vfl.agent.health import AgentState


class Monitor(ThreadingTCPServer):
    """A server that listens at `address` from its creation until `close`."""

    allow_reuse_address = os.name == "posix"  # on Windows it would let two servers share a port
    daemon_threads = True

    def __init__(self, address: str, state: Callable[[], AgentState]) -> None:
        self.state = state
        host = host_of(address)
        port = int(address.rpartition(":")[2])
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise InputError(f"cannot offer metrics at {address}: {error.strerror}") from None
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Monitor
    timeout = 10  # for a client that connects and says nothing

    def handle(self) -> None:
        with suppress(ConnectionError):  # a probe may hang up at any moment
            super().handle()

    def do_GET(self) -> None:
        route = self.path.partition("?")[0]
        if route == "/health":
            health = self.server.state().health()
            status = 503 if health.problems else 200
            self._reply(status, "application/json", msgspec.json.encode(health))
        elif route == "/metrics":
            registry = CollectorRegistry()
            registry.register(self.server.state())
            self._reply(200, CONTENT_TYPE_LATEST, generate_latest(registry))
        else:
            self._reply(404, "text/plain", b"the routes are /health and /metrics\n")

    def _reply(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Keep requests out of the agent's log."""
