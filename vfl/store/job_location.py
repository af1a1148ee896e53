"""Where a run's job file is, so that later commands need only the run folder."""

import os
from pathlib import Path
from typing import Self

import msgspec

from protocol.errors import InputError
from vfl import system
from vfl.store.files import relative_path


class JobLocation(msgspec.Struct, frozen=True):
    """The job file and the identity with which a party trained.

    A run may be moved or copied together with its job file, or alone. The relative path finds the
    file in the first case, and the absolute path in the second.
    """

    relative: str  # from the party's folder
    absolute: str
    identity: str | None  # from the job file's folder if it lies within that, and else absolute

    @classmethod
    def of(cls, job_file: Path, identity: str | None, party_folder: Path) -> Self:
        """Describe the place of `job_file` and `identity`, for a run in `party_folder`."""
        home = job_file.parent.resolve()
        if identity is not None:
            # The last part may be a link that its owner points at a renewed key.
            place = Path(identity).parent.resolve() / Path(identity).name
            if place.is_relative_to(home):
                place = place.relative_to(home)
            identity = place.as_posix()
        absolute = home / job_file.name
        return cls(relative_path(absolute, party_folder.resolve()), str(absolute), identity)

    def find(self, party_folder: Path) -> tuple[Path, str | None]:
        """Return the job file and the identity of the run that is now in `party_folder`."""
        job_file = self._job_file(party_folder)
        if not job_file.is_file():
            raise InputError(
                f"{party_folder} was trained with the job file {job_file}, which is no longer "
                "there: name the job file"
            )
        return job_file, self.identity and str(job_file.parent / self.identity)

    def copied(self, source: Path, target: Path) -> Self:
        """Return the location for a copy, in the folder `target`, of the run in `source`."""
        job_file = self._job_file(source)
        relative = relative_path(job_file, target.resolve())
        return type(self)(relative, str(job_file), self.identity)

    def _job_file(self, party_folder: Path) -> Path:
        nearby = Path(os.path.normpath(party_folder.resolve() / self.relative))
        if not nearby.is_file():
            return Path(self.absolute)
        # A run that was moved alone into a shared folder must not take up another user's file.
        trusted_owners = (system.SUPERUSER, system.owner_of(party_folder))
        is_trusted = system.is_mine(nearby) or system.owner_of(nearby) in trusted_owners
        return nearby if is_trusted else Path(self.absolute)
