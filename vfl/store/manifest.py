"""The manifest, manifest.json, which says which model a folder holds."""

from typing import Any, Literal

import msgspec

from parties.algorithm import Algorithm
from parties.core.context import Role
from vfl.config.algorithms import find_algorithm
from vfl.store.job_location import JobLocation
from vfl.store.migrations import FORMAT
from vfl.tables.schema import Schema

TableUse = Literal["training", "validation", "earlier model", "calibration", "evaluation"]


class TableRecord(msgspec.Struct, frozen=True):
    """One table that a party read: what for, its name, how many rows it gave, and a SHA-256.

    A table that is not on the party's disk has the digest of its rows as they were read.
    """

    use: TableUse
    name: str
    rows: int
    digest_of: Literal["file", "folder", "rows"]
    sha256: str


class Manifest(msgspec.Struct, kw_only=True):
    """A description of one party's run: its job, its settings and how its table was read."""

    format: int = FORMAT
    first_format: int = FORMAT  # the format in which the run began
    name: str
    role: Role
    run: str  # random, and the same at every party
    started: str
    algorithm: str
    parameters: dict[str, Any]
    roles: dict[str, Role]
    job: JobLocation | None = None  # if this party trained with a job file
    earlier_run: str | None = None  # the model that this one added to
    # If a search chose `parameters`: its settings, and under "parameters" those of the job.
    search: dict[str, Any] | None = None
    settings: dict[str, Any] = {}  # the table options and limits that the owner gave
    schema: Schema | None = None
    fingerprint: str = ""  # of this party's table; never sent
    sources: list[TableRecord] = []  # never sent; formats 1 and 2 recorded none
    tables: list[str] = []  # the CSV files beside the summary

    @property
    def horizontal(self) -> bool:
        return self.role in ("server", "client")

    @property
    def private_settings(self) -> dict[str, Any]:
        """The stored settings, with those about ids, which the schema keeps instead."""
        schema = self.schema or Schema()
        forms = schema.id_forms
        of_ids = {
            "id": list(schema.id),
            "join_on": list(schema.join_on),
            "id_format": {column: form.format for column, form in forms.items()},
            "id_lag": {column: form.lag for column, form in forms.items() if form.lag},
        }
        return self.settings | {name: value for name, value in of_ids.items() if value}

    @property
    def began_under_former_paillier(self) -> bool:
        """Whether the run began when `paillier` named the protocol that is now `paillier-open`."""
        return self.first_format < 3 and self.parameters.get("scheme") == "paillier-open"

    @property
    def definition(self) -> Algorithm[Any]:
        """The `Algorithm` that trained this model."""
        return find_algorithm(self.algorithm, self.horizontal)
