"""`vfl screen` from Python."""

import tempfile
from pathlib import Path
from typing import Any

from protocol.errors import InputError
from vfl.api.arguments import PartySettings, PathLike, active_table, local_settings, named_tables
from vfl.api.remote import Membership
from vfl.config.file import load_job
from vfl.config.screening import SCREENING_FIELDS
from vfl.console.display import PythonDisplay
from vfl.reports.screening import Screening
from vfl.runtime.local import LocalRunner
from vfl.runtime.plan import Plan, name_parties
from vfl.tasks.requests import ScreenRequest


def screen(
    *,
    active: Any,
    passive: Any = None,
    job: PathLike | None = None,
    name: str | None = None,
    by: str | None = None,
    settings: PartySettings = None,
    out: PathLike | None = None,
    verbose: bool = True,
    **options: Any,
) -> Screening:
    """Measure what every party's columns are worth, with each party in its own process.

    Tables and settings are as for `Model.fit`. `by` is the active party's column of dates, for
    stability. Further keywords may also be parameters of screening, such as `bins`, `min_iv` or
    `max_correlation`. With `out`, each party's tables and report stay in a folder there.

    With a `job` file and an `identity` in place of `passive`, this process is the active party and
    the parameters are the file's.

    The result has these members:

    columns: A DataFrame with a row for each column, like columns.csv.
    correlation: A DataFrame of the correlations between the columns, which are named PARTY:COLUMN.
    stability: A DataFrame of each column's stability index in each period, against the first.
    exclude: The columns that `min_iv` and `max_correlation` leave out, for a model's `exclude`.
    """
    parameters = {key: options.pop(key) for key in SCREENING_FIELDS if key in options}
    named = active_table(active)
    partners = named_tables(passive)
    private = local_settings({"split_by": by} | options, settings)
    with tempfile.TemporaryDirectory(prefix="vfl-") as scratch, PythonDisplay(verbose) as progress:
        folder = Path(out or scratch)
        if job is None:
            if not partners or name is not None:
                raise InputError("give partners' tables as `passive`, or a `job` and `identity`")
            plan = Plan.for_screening(parameters, name_parties(named, partners, []), folder)
            return LocalRunner(plan, private, progress).run(ScreenRequest())
        if partners:
            raise InputError("with a `job`, the other parties read their own tables")
        if parameters:
            first = next(iter(parameters))
            raise InputError(f"all parties must agree on `{first}`: put it in the job file")
        name_of_table, table = named or (None, None)
        membership = Membership.of(job, name or name_of_table, private)
        with membership.runner(load_job(job), folder, table, private, progress) as runner:
            return runner.run(ScreenRequest())
