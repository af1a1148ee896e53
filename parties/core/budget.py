"""The budget through which a role pays for the answers that it gives to its partners."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal

# Records that are scored or explained, ids that a partner looks up, and trees that it grows.
Resource = Literal["scored", "lookups", "trees"]


class Budget:
    """A party's limits on how much it answers. This base class has none, and records nothing."""

    def charge(self, resource: Resource, count: int) -> None:
        """Pay for `count` units, or raise `LimitError` if a limit forbids them.

        A role calls this before it sends the answer. The charge is on disk when the call returns.
        """

    def counting_ahead(self) -> AbstractContextManager[None]:
        """Return a context in which a model's counters on disk may run ahead of the charges.

        It is for a service, whose many small charges would each wait for the disk. The counters
        are exact again when the context ends. What a partner is billed is exact throughout.
        """
        return nullcontext()

    def charge_run(self) -> None:
        """Pay for a training or a screening as a whole.

        A role calls this once every party has accepted the job, so that a refused job is free, and
        before it sends anything about its columns' values.
        """

    def is_limited(self, resource: Resource) -> bool:
        """Whether a grant limits the resource over all jobs."""
        return False

    def reserve(self, resource: Resource, count: int) -> None:
        """Set aside what the whole job will need, or raise `LimitError` if too little is left.

        A job that is refused now does not fail halfway. It must still charge for each answer.
        """

    def note_input(self, topic: str, value: object) -> None:
        """Record an input that the following charges depend on.

        Work that is repeated after a lost link is charged once, but only if each topic has the
        same value as before. Values are compared by their `repr`, which must therefore be complete.
        """
