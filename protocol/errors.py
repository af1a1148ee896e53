"""The errors that a user may meet. This party's faults and a peer's are different classes."""

from typing import Literal

from protocol.text import Text

# The limits that a party can put on what its peers ask of it.
Limit = Literal[
    "columns",
    "min_overlap",
    "min_node_rows",
    "min_bin_rows",
    "min_key_bits",
    "require_scheme",
    "hide_paths",
    "max_scored",
    "max_lookups",
    "max_epsilon",
    "max_runs",
    "max_trees",
    "withdrawn",
    "allow_categories",
    "allow_correlation",
    "allow_exact",
    "allow_explain",
    "allow_single_column",
    "allow_two_clients",
    "allow_weight",
    "allow_woe",
    "consent",  # for a request that no setting would allow
]


class VflError(Exception):
    """Any failure with a message that is meant for the user.

    A call that runs several parties raises the root cause, whichever party met it. With
    `VFL_TRACEBACK=1` in the environment, the parties also print their tracebacks.

    A message names options as Python keywords. `text` holds it in the command line's spelling too.
    """

    def __init__(self, message: str | Text = "", *arguments: object) -> None:
        """Take the arguments of `Text`: a message, or a template and what fills it."""
        self.text = Text(message, *arguments)
        super().__init__(str(self.text))


class Transient(VflError):
    """A failure that is no fault of the job: the same command can succeed later, with --resume."""


class InputError(VflError, ValueError):
    """This party's own file or settings are wrong.

    The message may quote data, so it is never sent to a peer.
    """


class LimitError(VflError):
    """A request broke one of this party's own limits. Peers are told only which one.

    `limit` names the limit or the missing consent, such as "max_scored" or "allow_explain".
    """

    def __init__(self, message: str | Text, limit: Limit) -> None:
        super().__init__(message)
        self.limit = limit


class PeerError(VflError):
    """Another party, named by `party`, stopped, died, froze or could not be reached.

    If an agent refused the job, the error also has a `rule`. That is the key of the grant or the
    parameter that the job breaks, or one of "partner", "model", "withdrawn" and "job".
    """

    def __init__(self, message: str | Text, party: str) -> None:
        super().__init__(message)
        self.party = party


class OutageError(PeerError, Transient):
    """Another party died, was interrupted or could not be reached."""


class LinkError(OutageError):
    """A link broke. The party at its other end may still be running, and may reconnect."""


class ProtocolError(PeerError):
    """Another party sent a message of the wrong kind, shape, range or size."""


class MismatchError(PeerError):
    """Another party's version, job or model differs from ours."""


class RefusalError(MismatchError):
    """An agent's policy does not allow the job. `rule` names the key of the grant."""

    def __init__(self, message: str | Text, party: str, rule: str) -> None:
        super().__init__(message, party)
        self.rule = rule


def text_of(error: BaseException) -> Text:
    """The message of any exception, to show or to wrap in another."""
    return error.text if isinstance(error, VflError) else Text(str(error))
