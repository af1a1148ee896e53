"""The options of the HTTP service."""

from typing import Annotated

import msgspec
from msgspec import Meta

from protocol.errors import InputError
from protocol.text import Option
from protocol.transport.address import is_loopback_host


class WebOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where and how the scoring party offers HTTP, and the limits that it puts on requests."""

    host: Annotated[str, Meta(min_length=1, description="Address to offer HTTP on.")] = "127.0.0.1"
    port: Annotated[
        int, Meta(ge=0, le=65535, description="Port to offer HTTP on; 0 takes a free one.")
    ] = 8000
    tls_certificate: Annotated[
        str | None, Meta(description="Offer HTTPS, with the certificate chain in this PEM file.")
    ] = None
    tls_key: Annotated[
        str | None, Meta(description="PEM file with that certificate's private key.")
    ] = None
    insecure_http: Annotated[
        bool, Meta(description="Allow plain HTTP on a --host that other machines can reach.")
    ] = False
    token_file: Annotated[
        str | None,
        Meta(
            description="File with a bearer token of 16 characters or more, which only its owner "
            "can read. Default: a new one in the party's folder."
        ),
    ] = None
    max_records: Annotated[
        int, Meta(ge=1, le=100_000, description="Most records in one request.")
    ] = 1000
    max_body_bytes: Annotated[int, Meta(ge=1, description="Largest request, in bytes.")] = 2**20
    max_queued: Annotated[
        int, Meta(ge=1, description="Most records that may wait; further requests get 503.")
    ] = 20_000
    deadline: Annotated[
        Annotated[float, Meta(gt=0, le=3600)] | None,
        Meta(description="Most seconds that a request waits for its scores."),
    ] = None
    fallback: Annotated[
        bool,
        Meta(description="Let the local model answer while a partner is down or past --deadline."),
    ] = False
    access_log: Annotated[
        str | None, Meta(description="File that gets a line for each request, without any id.")
    ] = None

    def __post_init__(self) -> None:
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise InputError(
                "give {} and {} together", Option("tls_certificate"), Option("tls_key")
            )
        if self.tls_certificate is None and not (is_loopback_host(self.host) or self.insecure_http):
            raise InputError(
                "on {}, the token, ids and scores would cross the network unencrypted: give {} "
                "and {}, or {} if a TLS proxy is the only way in",
                Option("host", self.host),
                Option("tls_certificate"),
                Option("tls_key"),
                Option("insecure_http", True),
            )
