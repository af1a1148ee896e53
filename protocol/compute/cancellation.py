"""The cancellation token through which a failure in one thread stops the rest of a party."""

from collections.abc import Callable


class CancellationToken:
    """A cancellation token that holds a party's first fatal error.

    Every wait and every long computation checks it. All of a party's channels share the token, so
    it also holds what they need from each other in order to detect a deadlock.

    The error is a KeyboardInterrupt when an operator stops a service. So a background thread that
    uses a channel must expect one too.
    """

    def __init__(self) -> None:
        self.error: BaseException | None = None
        # For each peer, a function that counts the chain of parties that wait for this one,
        # starting with that peer.
        self.waiting_chains: dict[str, Callable[[], int]] = {}

    def cancel(self, error: BaseException) -> None:
        """Cancel the party's work with `error`, unless an earlier error has done so."""
        self.error = self.error or error

    def check(self) -> None:
        """Raise the error that cancelled the party's work, if there is one."""
        if self.error is not None:
            raise self.error
