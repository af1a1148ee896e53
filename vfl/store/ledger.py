"""The ledger, ledger.sqlite, which records an agent's jobs and what each partner has spent.

The agent writes each charge to disk before it sends the response that the charge pays for. Each
charge is one transaction, so neither a kill nor two concurrent jobs can lose a charge or exceed a
budget.

The database uses SQLite's rollback journal. Unlike WAL mode, that leaves every finished transaction
in the one file. `ledger_schema` describes the tables.
"""

import errno
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import msgspec

from protocol.errors import InputError
from vfl.config.grant import Budget, Grant, Quota
from vfl.store.auditlog import now
from vfl.store.files import write_private
from vfl.store.ledger_schema import FORMAT, create_tables, format_of, migrate
from vfl.store.locks import locked
from vfl.system import open_private, sync

LEDGER = "ledger.sqlite"
AGENT_LOCK = "agent.lock"  # held by the running agent
_BUSY_SECONDS = 30
# Deleting the journal is what commits, and only EXTRA syncs the folder after that. `fullfsync`
# makes macOS empty the drive's own cache.
_DURABILITY_PRAGMAS = "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON;"


class Terms(msgspec.Struct):
    """The terms of a grant, as `vfl audit` shows them."""

    partner: str
    table: str
    tasks: tuple[str, ...]
    expires: str | None
    budgets: dict[Budget, Quota]


class JobRecord(msgspec.Struct):
    """One job that a partner offered, with its outcome and what it spent."""

    number: int
    partner: str
    table: str
    task: str
    algorithm: str
    run: str | None
    folder: str | None  # of its model, within the agent's
    started: str
    ended: str | None
    outcome: str
    spent: dict[Budget, float] = {}


def month_of(time: str) -> str:
    """Return the calendar month, such as 2026-11, of a time in UTC from `now`."""
    return time[:7]


class Ledger:
    """One process's connection to the ledger, which its threads may share.

    A ledger of an earlier format is migrated when it is opened. With `snapshot`, the connection is
    to a copy in memory instead. The file then stays as it is, and a long query delays no charge.
    """

    def __init__(self, folder: Path, snapshot: bool = False) -> None:
        self._path = folder / LEDGER
        self._lock = threading.RLock()
        with _translating_errors(self._path):
            if snapshot:
                self._db = _copy_into_memory(self._path)
                migrate(self._db)
            else:
                _migrate_unless_in_use(folder)
                self._db = _connect(self._path)

    @staticmethod
    def create(folder: Path) -> None:
        """Create an empty ledger in `folder`.

        It is built under another name and then renamed, so a ledger without tables is always a
        damaged one.
        """
        partial = folder / f"{LEDGER}.partial"
        os.close(open_private(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
        with closing(sqlite3.connect(partial)) as db:
            db.executescript(_DURABILITY_PRAGMAS)
            create_tables(db)
        partial.replace(folder / LEDGER)
        sync(folder)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self, writing: bool = True) -> Iterator[sqlite3.Connection]:
        """Run a block as one transaction. If `writing`, no other writer can come in between.

        A block within another is part of the outer one's transaction.
        """
        with self._lock, _translating_errors(self._path):
            if self._db.in_transaction:
                yield self._db
                return
            with self._db:
                self._db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                yield self._db

    def query(self, statement: str, *values: object) -> list[tuple]:
        """Return the rows of one SELECT statement."""
        with self.transaction(writing=False) as db:
            return db.execute(statement, values).fetchall()

    def publish(self, grants: Iterable[Grant]) -> None:
        """Record the grants that are now in force, so that the audit can show them."""
        with self.transaction() as db:
            db.execute("DELETE FROM grants")
            for grant in grants:
                expires = grant.expires.isoformat(timespec="seconds") if grant.expires else None
                terms = Terms(grant.partner, grant.table, grant.tasks, expires, {**grant.budgets})
                db.execute("INSERT INTO grants VALUES (?)", [msgspec.json.encode(terms).decode()])

    def release(self, worker: int | None = None) -> None:
        """Mark the job of a dead worker as killed, or the jobs of all workers if none is named.

        This frees the budget that the job had reserved. What it has spent stays spent.
        """
        with self.transaction() as db:
            db.execute(
                "UPDATE jobs SET worker = NULL, ended = ?, outcome = 'killed' "
                "WHERE worker = coalesce(?, worker)",
                [now(), worker],
            )

    def report(self, subject: str, problem: str | None) -> None:
        """Record what is wrong with a table or a link, for /health. None means that nothing is."""
        if self.problems().get(subject) == problem:
            return
        with self.transaction() as db:
            db.execute("DELETE FROM problems WHERE subject = ?", [subject])
            if problem is not None:
                db.execute("INSERT INTO problems VALUES (?, ?)", [subject, problem])

    def problems(self) -> dict[str, str]:
        """Return what `report` has recorded, by subject."""
        return dict(self.query("SELECT subject, description FROM problems"))

    def grants(self) -> list[Terms]:
        """Return the grants that were last in force."""
        stored = self.query("SELECT terms FROM grants ORDER BY rowid")
        return [msgspec.json.decode(text, type=Terms) for (text,) in stored]

    def jobs(self) -> list[JobRecord]:
        """Return all jobs, in the order of their first offers."""
        with self.transaction(writing=False) as db:
            jobs = {
                row[0]: JobRecord(*row)
                for row in db.execute(
                    "SELECT id, partner, source, task, algorithm, run, folder, started, ended, "
                    "outcome FROM jobs ORDER BY id"
                )
            }
            sums = db.execute("SELECT job, budget, sum(spent) FROM charges GROUP BY job, budget")
            for job, budget, spent in sums:
                jobs[job].spent[budget] = spent
        return list(jobs.values())

    def spent(self, partner: str, table: str, budget: Budget, month: str | None = None) -> float:
        """Return what a partner has spent of a budget, in one month or else in all."""
        ((spent,),) = self.query(
            "SELECT total(spent) FROM totals WHERE (partner, source, budget) = (?, ?, ?) "
            "AND month = coalesce(?, month)",
            partner,
            table,
            budget,
            month,
        )
        return float(spent)

    def table_rows(self) -> dict[str, int]:
        """Return how many rows each table had when a job last read it."""
        return dict(self.query("SELECT source, rows FROM sources"))


def back_up(folder: Path, destination: Path) -> None:
    """Copy the ledger, as it is between two charges, to a new file. The agent may be running."""
    if destination.exists():
        raise InputError(f"{destination} exists: give each backup a name of its own")
    path = folder / LEDGER
    with _translating_errors(path), closing(_copy_into_memory(path)) as copy:
        if copy.execute("PRAGMA quick_check").fetchone() != ("ok",):
            raise InputError(f"{path} is damaged, so no backup was made")
        write_private(destination, copy.serialize())


def _connect(path: Path) -> sqlite3.Connection:
    """Open a ledger of this format or an earlier one."""
    # SQLite refuses the host name that `as_uri` gives for a network drive on Windows.
    escaped = quote(os.fsencode(path.resolve()), safe="")
    db = sqlite3.connect(
        f"file:{escaped}?mode=rw",
        _BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )
    db.executescript(_DURABILITY_PRAGMAS)
    stored_format = format_of(db)
    if not 1 <= stored_format <= FORMAT:
        db.close()
        raise InputError(
            f"{path} has format {stored_format}, so it is damaged or from a later "
            f"release of vfl; this one reads up to {FORMAT}"
        )
    return db


def _copy_into_memory(path: Path) -> sqlite3.Connection:
    copy = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    with closing(_connect(path)) as db:
        db.backup(copy)
    return copy


def _migrate_unless_in_use(folder: Path) -> None:
    """Migrate the file, but refuse to while an agent of the release that wrote it is running."""
    with closing(_connect(folder / LEDGER)) as db:
        if format_of(db) < FORMAT:
            in_use = f"an agent of an earlier release is using {folder}: stop it first"
            with locked(folder / AGENT_LOCK, in_use):
                migrate(db)


@contextmanager
def _translating_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from None
        raise InputError(f"cannot use the ledger {path}: {error}") from None
