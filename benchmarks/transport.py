"""Round-trip time and throughput of one link between two processes, optionally with a delay.

python benchmarks/transport.py [--delay-ms 50]
"""

import argparse
import multiprocessing
import queue
import socket
import statistics
import threading
import time
from contextlib import suppress

from protocol.alarm import Alarm
from protocol.certificates import Certificate, Identity
from protocol.channel import Channel
from protocol.errors import PeerError
from protocol.messages.base import Message
from protocol.network import Listener, dial


class Payload(Message, frozen=True):
    content: bytes
    reply_bytes: int


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def delayed_port(target: int, round_trip: float) -> int:
    """A port that relays to `target`, holding every byte for half the round trip each way."""

    def take(source: socket.socket, line: queue.Queue) -> None:
        with suppress(OSError):
            while data := source.recv(2**20):
                line.put((time.monotonic() + round_trip / 2, data))
        line.put(None)

    def give(line: queue.Queue, sink: socket.socket) -> None:
        with suppress(OSError):
            for due, data in iter(line.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def relay() -> None:
        while True:
            near, _ = server.accept()
            try:
                far = socket.create_connection(("127.0.0.1", target))
            except OSError:
                near.close()
                continue
            for source, sink in ((near, far), (far, near)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                line: queue.Queue = queue.Queue()
                threading.Thread(target=take, args=(source, line), daemon=True).start()
                threading.Thread(target=give, args=(line, sink), daemon=True).start()

    server = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=relay, daemon=True).start()
    return server.getsockname()[1]


def answer(port: int, identity: Identity, pin: Certificate) -> None:
    channel = Channel("listener", Alarm())
    dial(f"127.0.0.1:{port}", "caller", identity, pin, channel)
    with suppress(PeerError):
        while True:
            channel.send(Payload(bytes(channel.receive(Payload).reply_bytes), 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay-ms", type=float, default=0, help="added to each round trip")
    delay = parser.parse_args().delay_ms / 1000
    ours, theirs, port = Identity.create("listener"), Identity.create("caller"), free_port()
    listener = Listener(f"127.0.0.1:{port}", ours, {"caller": theirs.certificate}, print)
    channel = Channel("caller", Alarm())
    listener.expect(channel)
    arguments = (delayed_port(port, delay) if delay else port, theirs, ours.certificate)
    peer = multiprocessing.get_context("spawn").Process(target=answer, args=arguments, daemon=True)
    peer.start()

    def exchange(sent: int, received: int) -> float:
        start = time.perf_counter()
        channel.send(Payload(bytes(sent), received))
        channel.receive(Payload)
        return time.perf_counter() - start

    exchange(0, 0)
    times = [1000 * exchange(100, 100) for _ in range(20 if delay else 2000)]
    worst = statistics.quantiles(times, n=100)[-1]
    print(f"round trip: median {statistics.median(times):.2f} ms, 99th percentile {worst:.2f} ms")
    for megabytes in (15, 15, 60):
        size = megabytes * 10**6
        down, up = exchange(size, 0), exchange(0, size)
        print(f"{megabytes} MB: {down:.2f} s from the listener, {up:.2f} s to it")
    channel.close()
    peer.join(5)
    listener.close()


if __name__ == "__main__":
    main()
