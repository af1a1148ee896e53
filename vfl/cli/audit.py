"""`vfl audit`."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from protocol.errors import InputError
from protocol.text import Option
from vfl.cli.app import app
from vfl.console.text import show


@app.command()
def audit(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="RUN/NAME", help="One party's folder, such as run/bank, or an agent's."
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the totals as JSON.")] = False,
    month: Annotated[
        str | None,
        typer.Option(metavar="YYYY-MM", help="For an agent: only what was charged in this month."),
    ] = None,
    as_csv: Annotated[
        bool,
        typer.Option("--csv", help="For an agent: print a row for each partner, model and task."),
    ] = False,
    backup: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For an agent: copy its ledger, also while it runs."),
    ] = None,
) -> None:
    """Show what a party sent to the others and learned from them.

    The totals come from the party's own log, which records the kind and size of every message and
    never its content. For an agent's folder, it shows each partner's jobs and models, and what is
    left of its budgets.

    \b
      vfl audit run/bank
      vfl audit runs --month 2026-11 --csv > invoice.csv

    A message counts as sent once it is queued, so after a failure two parties' logs can differ. An
    agent books each charge to the month, in UTC, in which it was made.
    """
    from vfl.reports import audit as auditing
    from vfl.store import auditlog, ledger
    from vfl.store.folder import RunFolder
    from vfl.store.runs import party_folders

    if (folder / ledger.LEDGER).is_file():
        _audit_agent(folder, as_json, month, as_csv, backup)
        return
    for option, given in ("month", month), ("csv", as_csv), ("backup", backup):
        if given:
            raise InputError(
                "{} is for an agent's folder, and {} has no ledger", Option(option), folder
            )
    party_folder = RunFolder(folder)
    if not party_folder.audit_path.is_file():
        inside = " or ".join(str(child.path) for child in party_folders(folder))
        hint = f"; give {inside}" if inside else ""
        raise InputError(f"{folder} holds no audit log{hint}")
    flows = auditing.audit(party_folder)
    totals = {"format": auditlog.FORMAT, "flows": flows}
    _print(totals, auditing.audit_text(party_folder, flows), as_json)


def _audit_agent(
    folder: Path, as_json: bool, month: str | None, as_csv: bool, backup: Path | None
) -> None:
    from vfl.reports import invoice, spending
    from vfl.store.ledger import back_up

    if month is not None and not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", month):
        raise InputError(
            "{} is a year and a month, such as 2026-11, not {!r}", Option("month"), month
        )
    if as_json and as_csv:
        raise InputError("choose either {} or {}", Option("json"), Option("csv"))
    if backup is not None:
        if as_json or as_csv or month:
            raise InputError("{} copies the whole ledger, so give it alone", Option("backup"))
        back_up(folder, backup)
        show(f"the ledger is copied to {backup}")
    elif as_csv:
        sys.stdout.buffer.write(invoice.uses_csv(invoice.uses(folder, month)))
    elif month is not None:
        uses = invoice.uses(folder, month)
        _print({"format": spending.FORMAT, "uses": uses}, invoice.uses_text(month, uses), as_json)
    else:
        accounts = spending.accounts(folder)
        models = spending.models(folder)
        totals = {"format": spending.FORMAT, "accounts": accounts, "models": models}
        _print(totals, spending.accounts_text(folder, accounts, models), as_json)


def _print(totals: object, lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(totals)).decode())
    else:
        show(*lines)
