"""How a failure seen by one thread stops the rest of a party."""


class Alarm:
    """Holds a party's first fatal error. Every wait and every long computation checks it."""

    def __init__(self) -> None:
        self.error: Exception | None = None

    def ring(self, error: Exception) -> None:
        self.error = self.error or error

    def check(self) -> None:
        if self.error is not None:
            raise self.error
