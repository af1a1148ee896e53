"""The transport between processes: one two-way gRPC stream a pair, under mutual TLS.

A `Link` carries one channel. It exists before the peer does, and waits for it: by dialling until
the peer answers, or by being offered to the peer's next call. Each side trusts only pinned
certificates, and the listener compares the caller's whole certificate with the pin for the name
that it claims.

Liveness is left to HTTP/2 pings. gRPC's own threads answer them however busy Python is, so a slow
peer stays connected, while a frozen or unreachable one is dropped within 20 seconds.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from protocol.address import is_loopback
from protocol.certificates import Certificate, Identity
from protocol.channel import FRAME_BYTES, Channel
from protocol.errors import InputError

# Read when gRPC loads. Otherwise every stranger's failed handshake is logged to standard error.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
import grpc

_SERVICE, _METHOD = "vfl.Party", "Talk"
_CALLER, _WELCOME = "vfl-party-bin", "vfl-welcome"
_OPTIONS = [
    ("grpc.max_receive_message_length", FRAME_BYTES + 1024),
    ("grpc.keepalive_time_ms", 6_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.http2.lookahead_bytes", 8 * FRAME_BYTES),  # keeps a long link full
]
_LAST_WORDS_SECONDS = 2.0
_REFUSAL_SECONDS = 5.0
_HANG_UPS = ("Socket closed", "Connection reset", "Broken pipe")


class Link:
    """The connection under one channel. `state` says, for the user, why it is not up yet."""

    def __init__(self, channel: Channel, state: str) -> None:
        self.channel = channel
        self.state = state
        self.up = threading.Event()
        self.down = threading.Event()  # the stream has ended, or the link was cut
        self._hang_up: Callable[[], object] = lambda: None

    def cut(self) -> None:
        """Drop the connection, or stop waiting for one."""
        self.down.set()
        self._hang_up()

    def _read(self, frames: Iterator[bytes]) -> None:
        try:
            for frame in frames:
                self.channel.deliver(frame)
        except grpc.RpcError:
            pass  # how a stream ends says nothing: only a Goodbye counts as a clean end
        finally:
            self._lose()

    def _stream_ended(self) -> None:
        """The reader may be held up by a full inbox; if not, it has a Stop or Goodbye to give."""
        self.down.set()
        timer = threading.Timer(_LAST_WORDS_SECONDS, self._lose)
        timer.daemon = True
        timer.start()

    def _lose(self) -> None:
        self.channel.lost("it died or froze, or the link to it was cut")


class Listener:
    """Takes calls from the parties in `pins`, each only as itself and only when expected."""

    def __init__(
        self,
        address: str,
        identity: Identity,
        pins: Mapping[str, Certificate],
        warn: Callable[[str], None],
    ) -> None:
        self._pins = pins
        self._warn = warn
        self._expected: dict[str, Link] = {}
        talk = {_METHOD: grpc.stream_stream_rpc_method_handler(self._talk)}
        self._server = grpc.server(
            ThreadPoolExecutor(2 * len(pins) + 4, thread_name_prefix="vfl-listener"),
            handlers=[grpc.method_handlers_generic_handler(_SERVICE, talk)],
            options=[*_OPTIONS, ("grpc.so_reuseport", 0)],
        )
        credentials = grpc.ssl_server_credentials(
            [(identity.key, identity.certificate.pem)],
            root_certificates=b"".join(pin.pem for pin in pins.values()),
            require_client_auth=True,
        )
        try:
            self._server.add_secure_port(address, credentials)
        except RuntimeError:
            raise InputError(
                f"cannot listen on {address}: the port is in use, or the address is not this "
                "machine's (then set `listen` in the job file)"
            ) from None
        self._server.start()

    def expect(self, channel: Channel) -> Link:
        """Carry `channel` over its peer's next call."""
        link = self._expected[channel.peer] = Link(channel, "it has not called yet")
        return link

    def close(self) -> None:
        self._server.stop(_LAST_WORDS_SECONDS).wait()

    def _talk(self, frames: Iterator[bytes], call: grpc.ServicerContext) -> Iterator[bytes]:
        link = self._expected.pop(self._caller(call), None)
        if link is not None:
            link._hang_up = call.cancel
        if link is None or link.down.is_set():
            call.abort(grpc.StatusCode.ALREADY_EXISTS, "not expected")
            return
        if not call.add_callback(link._stream_ended):
            link._stream_ended()
        link.up.set()
        threading.Thread(target=link._read, args=(frames,), daemon=True).start()
        call.send_initial_metadata([(_WELCOME, "1")])
        yield from link.channel.outgoing()
        while not (link.channel.ended.wait(0.1) or link.down.is_set()):
            pass  # returning would end the peer's half of the stream too

    def _caller(self, call: grpc.ServicerContext) -> str:
        claimed = dict(call.invocation_metadata()).get(_CALLER)
        shown = list(call.auth_context().get("x509_pem_cert", []))
        owner = next((name for name, pin in self._pins.items() if shown == [pin.pem]), None)
        if owner is None or claimed != owner.encode():
            whose = f"{owner}'s" if owner else "an unknown"
            self._warn(f"refused a caller that used {whose} certificate under another name")
            call.abort(grpc.StatusCode.PERMISSION_DENIED, "not the pinned certificate")
        return str(owner)


def dial(address: str, name: str, identity: Identity, pin: Certificate, channel: Channel) -> Link:
    """Call, as `name`, until the holder of `pin` answers or refuses, or the link is cut.

    The pin is the only trusted certificate and can sign no other, so only it passes TLS.
    """
    link = Link(channel, f"no answer from {address} yet")
    credentials = grpc.ssl_channel_credentials(pin.pem, identity.key, identity.certificate.pem)
    options = [
        *_OPTIONS,
        ("grpc.ssl_target_name_override", pin.host),
        ("grpc.enable_http_proxy", int(not is_loopback(address))),
        ("grpc.enable_retries", 0),
        ("grpc.use_local_subchannel_pool", 1),  # or a new attempt would inherit a long back-off
    ]

    def keep_calling() -> None:
        pause, refused_at = 0.02, None
        while not link.down.is_set():
            with grpc.secure_channel(f"dns:///{address}", credentials, options) as connection:
                failure = _call(connection, name, link)
            if failure is None:
                return
            refusal = _refusal(failure, name, address)
            link.state = refusal or _obstacle(failure, address)
            # A party that is just shutting down can look like a refusal, but not for long.
            refused_at = (refused_at or time.monotonic()) if refusal else None
            if refused_at and time.monotonic() - refused_at > _REFUSAL_SECONDS:
                channel.lost(link.state)
                link.down.set()
            link.down.wait(pause := min(1.2 * pause, 1.0))

    threading.Thread(target=keep_calling, daemon=True).start()
    return link


def _call(connection: grpc.Channel, name: str, link: Link) -> grpc.Call | None:
    """Hold one conversation to its end, or return the call that failed to start it."""
    answered = threading.Event()
    welcome = False

    def frames() -> Iterator[bytes]:
        answered.wait()  # a failed attempt must take no frame from the channel
        if welcome:
            yield from link.channel.outgoing()

    talk = connection.stream_stream(f"/{_SERVICE}/{_METHOD}")
    call = talk(frames(), metadata=[(_CALLER, name.encode())])
    link._hang_up = call.cancel
    welcome = not link.down.is_set() and _WELCOME in dict(call.initial_metadata() or ())
    answered.set()
    if not welcome:
        if link.down.is_set():
            call.cancel()
        call.code()  # waits for the call's end
        return call
    call.add_done_callback(lambda _: link._stream_ended())
    link.up.set()
    link._read(call)
    return None


def _refusal(failure: grpc.Call, name: str, address: str) -> str | None:
    """The reason, if the call failed in a way that waiting will not mend."""
    details = failure.details() or ""
    if "CERTIFICATE_VERIFY_FAILED" in details or "Peer name" in details:
        return f"the certificate shown at {address} is not the one in this job file"
    # Under TLS 1.3 a caller's handshake succeeds, and then a listener that refuses it hangs up.
    hung_up = "handshake" not in details.lower() and any(sign in details for sign in _HANG_UPS)
    if hung_up or failure.code() == grpc.StatusCode.PERMISSION_DENIED:
        return f"{address} refuses this certificate: check that its job file has it for {name}"
    return None


def _obstacle(failure: grpc.Call, address: str) -> str:
    details = (failure.details() or "").lower()
    if failure.code() == grpc.StatusCode.ALREADY_EXISTS:
        return f"{address} still has a connection from this party"
    if "connection refused" in details:
        return f"nothing listens on {address} yet"
    if "resolving" in details or "lookup" in details:
        return f"the host name in {address} is not known"
    if "tls handshake failed" in details:
        return f"something other than a party answers at {address}"
    if "proxy" in details:
        return f"the proxy in https_proxy does not reach {address}"
    return f"no answer from {address}; a firewall may be in the way"
