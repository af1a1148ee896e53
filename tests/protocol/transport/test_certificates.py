"""Lists of pins, and what each end of a link is told about a certificate that fails."""

import re
from contextlib import ExitStack
from unittest import mock

import pytest

from protocol.compute.cancellation import CancellationToken
from protocol.errors import PeerError
from protocol.messages.session import Prepared
from protocol.transport import network
from protocol.transport.certificates import Identity
from protocol.transport.channel import Channel
from tests.helpers.certificates import ending_in
from tests.helpers.processes import free_address, wait_until

BANK, NEW_BANK, TELCO, NEW_TELCO = map(Identity.create, ("bank", "bank", "telco", "telco"))
OLD_BANK = ending_in(2020, Identity.create("bank"))
OLD_TELCO = ending_in(2020, Identity.create("telco"))


def pins(*identities):
    return tuple(identity.certificate for identity in identities)


@pytest.fixture
def connect(monkeypatch):
    """Starts a listener and a caller, and gives the listener and the links of the two."""
    monkeypatch.setattr(network, "_REFUSAL_SECONDS", 0.3)
    with ExitStack() as stack:

        def start(bank, bank_trusts, telco, telco_trusts):
            address = free_address()
            listener = network.Listener(address, bank, {"telco": pins(*bank_trusts)}, print)
            stack.callback(listener.close)
            called = listener.expect(Channel("telco", CancellationToken()))
            channel = Channel("bank", CancellationToken())
            caller = network.dial(address, "telco", telco, pins(*telco_trusts), channel)
            stack.callback(called.cut)
            stack.callback(caller.cut)
            return listener, called, caller

        yield start


@pytest.mark.parametrize(("bank", "telco"), [(BANK, NEW_TELCO), (NEW_BANK, TELCO)])
def test_any_listed_certificate_connects_and_the_link_knows_which(connect, bank, telco):
    _, called, caller = connect(
        bank, [OLD_TELCO, TELCO, NEW_TELCO], telco, [OLD_BANK, BANK, NEW_BANK]
    )
    assert caller.up.wait(60)
    assert (called.certificate, caller.certificate) == pins(telco, bank)


def test_a_listener_takes_new_certificates_and_keeps_its_open_link(connect, monkeypatch):
    monkeypatch.setattr(network, "_REFUSAL_SECONDS", 60)
    listener, called, caller = connect(BANK, [TELCO], NEW_TELCO, [NEW_BANK])
    wait_until(lambda: "is rejected" in caller.state)
    listener.use(NEW_BANK, {"telco": pins(NEW_TELCO)})
    assert caller.up.wait(60)
    listener.use(BANK, {"telco": pins(TELCO, NEW_TELCO)})
    caller.channel.send(Prepared())
    assert called.channel.receive(Prepared, timeout=60) == Prepared()


def test_grpc_is_given_certificates_once_and_not_for_every_connection(connect, monkeypatch):
    """It frees the old ones under any handshake that is just starting, which is a crash."""
    monkeypatch.setattr(network, "_REFUSAL_SECONDS", 60)
    configure = mock.Mock(wraps=network.grpc.ssl_server_certificate_configuration)
    monkeypatch.setattr(network.grpc, "ssl_server_certificate_configuration", configure)
    listener, called, caller = connect(BANK, [TELCO], NEW_TELCO, [BANK])
    wait_until(lambda: "is rejected" in called.state)  # which takes several connections
    assert configure.call_count == 1
    listener.use(BANK, {"telco": pins(NEW_TELCO)})
    assert caller.up.wait(60)
    assert configure.call_count == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sides", "at_listener", "at_caller"),
    [
        (
            (BANK, [TELCO], NEW_TELCO, [BANK]),
            f"rejected .* must show SHA-256 {TELCO.certificate.fingerprint}",
            f"this party's certificate is rejected .*{NEW_TELCO.certificate.fingerprint}",
        ),
        (
            (NEW_BANK, [TELCO], TELCO, [BANK]),
            f"rejected .* must list {NEW_BANK.certificate.fingerprint}",
            f"shown at .* is rejected.*{NEW_BANK.certificate.fingerprint}",
        ),
        (
            (BANK, [OLD_TELCO], OLD_TELCO, [BANK]),
            "its certificate expired on 2020-01-01",
            "own certificate expired on 2020-01-01",
        ),
        (
            (OLD_BANK, [TELCO], TELCO, [OLD_BANK, BANK]),
            "own certificate expired on 2020-01-01",
            "shown at .* expired on 2020-01-01",
        ),
    ],
    ids=["unknown caller", "unknown listener", "expired caller", "expired listener"],
)
def test_both_ends_name_a_rejected_or_expired_certificate(connect, sides, at_listener, at_caller):
    _, called, caller = connect(*sides)
    with pytest.raises(PeerError, match=at_caller):
        caller.channel.receive(Prepared, timeout=60)
    assert re.search(at_listener, called.state)
    assert not called.up.is_set()
