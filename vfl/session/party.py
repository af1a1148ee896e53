"""The party that a task runs as, and the hooks through which it reaches whatever started it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from parties.alignment.curve_lookup import BlindedList
from parties.core.context import Progress, Role
from parties.core.hooks import NO_HOOKS, Hooks
from protocol.transport.certificates import Identity
from vfl.config.file import Job
from vfl.config.settings import Settings
from vfl.store.folder import RunFolder

if TYPE_CHECKING:
    from vfl.session.authorisation import JobAuthorisation


class Host:
    """Whatever started a party: a command, an agent, the launcher or a Python program.

    A host overrides the hooks that it needs. This base class needs none.
    """

    identity: Identity | None = None  # a throwaway one, in place of the key in --identity
    # The columns that a setting named for all parties, and which this party's table may lack.
    optional_columns: Collection[str] = ()
    hooks: Hooks = NO_HOOKS  # the functions that a Python program gave for training

    def table_was_read(self, absent: Collection[str]) -> None:
        """Hear which optional columns the party's table lacks. The party waits for this call."""

    def table_was_loaded(self, rows: int) -> None:
        """Hear how many rows the party's table has, each time that it has been read."""

    def table_is_unusable(self, reason: str) -> None:
        """Hear why the party cannot answer from its table. That holds until it is loaded again.

        An agent shows `reason` at /health, so it must hold no id or value.
        """

    def found(self, topic: str, text: str) -> None:
        """Hear a finding of `vfl check` as soon as it is known."""

    def failed(self, error: BaseException) -> None:
        """Hear of a failure before the peers are told, which can take a few seconds."""

    def blind(self, ids: np.ndarray) -> BlindedList:
        """Return a passive party's ids under a secret, for answering lookups."""
        return BlindedList(ids)


@dataclass(frozen=True, kw_only=True)
class Party:
    """One organisation in a job. Every task takes the party that it runs as, and a request."""

    job: Job
    name: str
    settings: Settings
    progress: Progress
    folder: RunFolder
    host: Host
    model_object: Any = None  # a horizontal model that the user supplies, such as a torch module
    authorisation: "JobAuthorisation | None" = None  # if an agent runs the job

    @property
    def role(self) -> Role:
        return self.job.role_of(self.name)

    @property
    def is_standing_partner(self) -> bool:
        """Whether this is a passive party under its own identity, and not one of a launcher's."""
        return self.role == "passive" and self.host.identity is None

    @property
    def key_folder(self) -> Path | None:
        """The folder of the party's key, which is private and the same for every job."""
        if self.settings.identity is None:
            return None
        identity = Path(self.settings.identity)
        return identity if identity.is_dir() else identity.parent
