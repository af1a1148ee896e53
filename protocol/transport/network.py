"""The transport between processes: one two-way gRPC stream a pair, under mutual TLS.

A `Link` carries one channel. It exists before the peer does, and waits for it: by dialling until
the peer answers, or by being offered to the peer's next call. Each side trusts only pinned
certificates, and the listener compares the caller's whole certificate with the pins for the name
that it claims. Certificates matter only while a connection opens, so one that is open outlasts a
renewal.

A link is dead when nothing arrives on it and an HTTP/2 ping then goes unanswered. gRPC's own
threads answer pings however busy Python is, so a slow peer stays connected. But on a slow link a
ping waits behind all the data before it. So a side with nothing to say sends an empty heartbeat
each second, and gRPC pings only after a silence.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from protocol.errors import InputError, PeerError
from protocol.transport.certificates import Certificate, Identity, Pins
from protocol.transport.channel import FRAME_BYTES, Channel
from protocol.transport.probe import Obstacle, find_obstacle
from protocol.transport.proxy import Proxy, UnusableProxy, proxy_for

# Read when gRPC loads. Otherwise every stranger's failed handshake is logged to standard error.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
import grpc

_SERVICE = "vfl.Party"
_METHOD = "Talk"
_CALLER = "vfl-party-bin"
_WELCOME = "vfl-welcome"
LIVENESS_SECONDS = 20.0  # a frozen or unreachable peer is dropped within this time
_CLOSE_GRACE_SECONDS = 2.0  # the time that a final Stop or Goodbye has to get through
_REFUSAL_SECONDS = 5.0  # how long an obstacle must look permanent before dialling gives up
_RENEWAL_PAUSE_SECONDS = 0.1  # far longer than a new connection needs to start its handshake
_NOT_CALLED = "it has not called yet"


def _options(liveness: float) -> list[tuple[str, int | str]]:
    """Return the gRPC options under which a silent peer is dropped within `liveness` seconds."""
    silence_ms = int(300 * liveness)
    answer_ms = int(500 * liveness)
    return [
        ("grpc.max_receive_message_length", FRAME_BYTES + 1024),
        ("grpc.keepalive_time_ms", silence_ms),
        ("grpc.keepalive_timeout_ms", silence_ms + answer_ms),  # also for TCP's acknowledgements
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.ping_timeout_ms", answer_ms),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", 0),
        ("grpc.http2.max_ping_strikes", 0),
        ("grpc.http2.bdp_probe", 0),  # its pings would time out behind data too
        ("grpc.http2.lookahead_bytes", 16 * FRAME_BYTES),  # keeps a long link full
    ]


class Link:
    """The network connection that carries one channel.

    `state` tells the user why the link is not up yet. `via` is the phrase that names its proxy, if
    it has one. Once it is up, `certificate` is the one that the peer showed.
    """

    def __init__(self, channel: Channel, state: str, liveness: float, via: str = "") -> None:
        self.channel = channel
        self.state = state
        self.certificate: Certificate | None = None
        self.up = threading.Event()
        self.down = threading.Event()  # the stream has ended, or the link was cut
        self._hang_up: Callable[[], object] = lambda: None
        self._heartbeat = min(liveness / 10, 1.0)
        self._via = via

    def cut(self) -> None:
        """Drop the connection, or stop waiting for one."""
        self.down.set()
        self._hang_up()

    def _frames(self) -> Iterator[bytes]:
        return self.channel.outgoing(self._heartbeat)

    def _read(self, frames: Iterator[bytes]) -> None:
        try:
            for frame in filter(None, frames):
                self.channel.deliver(frame)
        except grpc.RpcError:
            pass  # how a stream ends says nothing: only a Goodbye counts as a clean end
        finally:
            self._lose()

    def _stream_ended(self) -> None:
        """Mark the link as down, and report its loss to the channel after a grace period.

        The reader may still have a Stop or Goodbye to deliver. It may also be blocked by a full
        inbox, so it cannot be relied on to report the loss.
        """
        self.down.set()
        timer = threading.Timer(_CLOSE_GRACE_SECONDS, self._lose)
        timer.daemon = True
        timer.start()

    def _lose(self) -> None:
        self.channel.lost(f"it died or froze, or the link to it{self._via} was cut")


class Listener:
    """A gRPC server that takes calls from the parties in `pins`.

    It admits each party only under its own name, and only while a link is expecting it.
    """

    def __init__(
        self,
        address: str,
        identity: Identity,
        pins: Mapping[str, Pins],
        warn: Callable[[str], None],
        liveness: float = LIVENESS_SECONDS,
    ) -> None:
        self._liveness = liveness
        self._identity = identity
        self._pins = pins
        self._warn = warn
        self._expected: dict[str, Link] = {}
        self._unanswered = 0  # the connections that have opened since the last call came through
        self._renewed = False  # whether gRPC has yet to be given the latest certificates
        talk = {_METHOD: grpc.stream_stream_rpc_method_handler(self._talk)}
        self._server = grpc.server(
            ThreadPoolExecutor(2 * len(pins) + 4, thread_name_prefix="vfl-listener"),
            handlers=[grpc.method_handlers_generic_handler(_SERVICE, talk)],
            options=[*_options(liveness), ("grpc.so_reuseport", 0)],
        )
        credentials = grpc.dynamic_ssl_server_credentials(
            self._tls_configuration(), self._connection_opened, require_client_authentication=True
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
        link = Link(channel, _NOT_CALLED, self._liveness)
        self._expected[channel.peer] = link
        return link

    def use(self, identity: Identity, pins: Mapping[str, Pins]) -> None:
        """Show and trust other certificates from the next connection on."""
        self._identity = identity
        self._pins = pins
        self._renewed = True

    def close(self) -> None:
        # Not in the main thread: a Ctrl-C in the middle of `stop` makes gRPC print a traceback.
        with ThreadPoolExecutor(1) as executor:
            stopped = executor.submit(self._server.stop, _CLOSE_GRACE_SECONDS).result()
        stopped.wait()

    def _tls_configuration(self) -> grpc.ServerCertificateConfiguration:
        identity = self._identity
        trusted = b"".join(pin.pem for pins in self._pins.values() for pin in pins)
        return grpc.ssl_server_certificate_configuration(
            [(identity.key, identity.certificate.pem)], trusted
        )

    def _connection_opened(self) -> grpc.ServerCertificateConfiguration | None:
        """Return new certificates, if there are any. gRPC calls this for each connection in turn.

        When gRPC gets certificates, it frees the old ones without a lock. That crashes the process
        if the connection before this one is just starting its handshake with them.
        """
        self._notice_rejections()
        if not self._renewed:
            return None
        self._renewed = False
        time.sleep(_RENEWAL_PAUSE_SECONDS)  # later connections wait meanwhile
        return self._tls_configuration()

    def _notice_rejections(self) -> None:
        """Count a new connection, and tell the waiting links if TLS turns callers away.

        gRPC reports no failed handshake. What shows is that connections open and bring no call.
        """
        self._unanswered += 1
        # A rightful caller may need a connection for each of our certificates, and one to probe.
        if self._unanswered > 4 * len(self._pins):
            for peer, link in list(self._expected.items()):
                link.state = self._describe_rejection(peer)

    def _describe_rejection(self, peer: str) -> str:
        own = self._identity.certificate
        if own.lapse:
            return f"this party's own certificate {own.lapse}"
        listed = " or ".join(pin.fingerprint for pin in self._pins[peer] if not pin.lapse)
        if not listed:
            return f"its certificate {self._pins[peer][-1].lapse}"
        return (
            f"somebody calls, but a certificate is rejected or has expired. If it is {peer}, it "
            f"must show SHA-256 {listed}, and its job file or grant must list {own.fingerprint}"
        )

    def _talk(self, frames: Iterator[bytes], call: grpc.ServicerContext) -> Iterator[bytes]:
        """Handle one call: attach it to the link that expects the caller, and stream frames."""
        name, certificate = self._caller(call)
        self._unanswered = 0
        for waiting in list(self._expected.values()):
            waiting.state = _NOT_CALLED
        link = self._expected.pop(name, None)
        if link is not None:
            link.certificate = certificate
            link._hang_up = call.cancel
        if link is None or link.down.is_set():
            call.abort(grpc.StatusCode.ALREADY_EXISTS, "not expected")
            return
        if not call.add_callback(link._stream_ended):
            link._stream_ended()
        link.up.set()
        threading.Thread(target=link._read, args=(frames,), daemon=True).start()
        call.send_initial_metadata([(_WELCOME, "1")])
        yield from link._frames()
        while not (link.channel.ended.wait(0.1) or link.down.is_set()):
            pass  # returning would end the peer's half of the stream too

    def _caller(self, call: grpc.ServicerContext) -> tuple[str, Certificate]:
        """Return the caller's name and certificate. Aborts unless that is a pin for that name."""
        claimed = dict(call.invocation_metadata()).get(_CALLER)
        shown = list(call.auth_context().get("x509_pem_cert", []))
        whose = "an unknown"
        for owner, pins in self._pins.items():
            for pin in pins:
                if shown == [pin.pem]:
                    if claimed == owner.encode():
                        return owner, pin
                    whose = f"{owner}'s"
        self._warn(f"refused a caller that used {whose} certificate under another name")
        call.abort(grpc.StatusCode.PERMISSION_DENIED, "not the pinned certificate")
        raise AssertionError("gRPC's abort always raises")


def dial(
    address: str,
    name: str,
    identity: Identity,
    pins: Pins,
    channel: Channel,
    liveness: float = LIVENESS_SECONDS,
) -> Link:
    """Return a link that dials `address` in the background, as the party called `name`.

    It dials until the holder of one of `pins` answers or refuses, or the link is cut. Each call
    trusts a single pin, which can sign no other certificate, so no other passes TLS.
    """
    try:
        proxy = proxy_for(address)
        proxy_note = ""
    except UnusableProxy as error:
        proxy = None
        proxy_note = f" ({error})"
    via = f" through {proxy}" if proxy else ""
    link = Link(channel, f"no answer from {address}{via} yet{proxy_note}", liveness, via)
    own = identity.certificate
    target = f"dns:///{proxy.address if proxy else address}"
    options = [
        *_options(liveness),
        *_tunnel_options(address, proxy),
        ("grpc.enable_retries", 0),
        ("grpc.min_reconnect_backoff_ms", int(1000 * liveness)),  # the time for a handshake
        ("grpc.use_local_subchannel_pool", 1),  # or a new attempt would inherit a long back-off
    ]

    def call_each_pin() -> grpc.Call | None:
        """Call under one pin after another, since each has its own host name for TLS."""
        for pin in pins:
            link.certificate = pin
            credentials = grpc.ssl_channel_credentials(pin.pem, identity.key, own.pem)
            host = ("grpc.ssl_target_name_override", pin.host)
            with grpc.secure_channel(target, credentials, [*options, host]) as connection:
                failure = _call(connection, name, link)
            if failure is None or failure.code() != grpc.StatusCode.UNAVAILABLE:
                break
        return failure

    def explain(failure: grpc.Call) -> Obstacle:
        if failure.code() == grpc.StatusCode.ALREADY_EXISTS:
            return Obstacle(f"{address} still has a connection from this party")
        if own.lapse:
            return Obstacle(f"this party's own certificate {own.lapse}", permanent=True)
        # If the route is clear and the right party answers, it is that party that hangs up on us.
        refusal = (
            f"this party's certificate is rejected at {address}: the job file there must list it "
            f"for {name} (SHA-256 {own.fingerprint})"
        )
        return find_obstacle(address, proxy, pins) or Obstacle(refusal, permanent=True)

    def keep_calling() -> None:
        pause = 0.002
        refused_at: list[float] = []  # the times of the latest unbroken run of refusals
        while not link.down.is_set():
            failure = call_each_pin()
            if failure is None or link.down.is_set():
                return
            obstacle = explain(failure)
            # A party that is just starting, or a reset, can look like a refusal, but not for long.
            if obstacle.permanent:
                refused_at.append(time.monotonic())
            else:
                refused_at.clear()
            if len(refused_at) != 1:
                link.state = obstacle.text + proxy_note
            if len(refused_at) > 3 and refused_at[-1] - refused_at[0] > _REFUSAL_SECONDS:
                channel.fail(PeerError(f"cannot reach {channel.peer}: {link.state}", channel.peer))
                link.down.set()
            pause = min(1.2 * pause, 1.0)
            link.down.wait(pause)

    threading.Thread(target=keep_calling, daemon=True).start()
    return link


def _tunnel_options(address: str, proxy: Proxy | None) -> Iterator[tuple[str, int | str]]:
    """Yield the gRPC options that send the call through `proxy`, or through no proxy."""
    yield "grpc.enable_http_proxy", 0  # gRPC is not to choose one itself
    if proxy is not None:
        yield "grpc.http_connect_server", address
        for header, value in proxy.headers.items():
            yield "grpc.http_connect_headers", f"{header}:{value}"


def _call(connection: grpc.Channel, name: str, link: Link) -> grpc.Call | None:
    """Make one call. Returns None once its conversation has ended, or the call if it failed."""
    answered = threading.Event()
    welcomed = False

    def frames() -> Iterator[bytes]:
        answered.wait()  # a failed attempt must take no frame from the channel
        if welcomed:
            yield from link._frames()

    talk = connection.stream_stream(f"/{_SERVICE}/{_METHOD}")
    call = talk(frames(), metadata=[(_CALLER, name.encode())])
    link._hang_up = call.cancel
    welcomed = not link.down.is_set() and _WELCOME in dict(call.initial_metadata() or ())
    answered.set()
    if not welcomed:
        if link.down.is_set():
            call.cancel()
        call.code()  # waits for the call's end
        return call
    call.add_done_callback(lambda _: link._stream_ended())
    link.up.set()
    link._read(call)
    return None
