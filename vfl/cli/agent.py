"""`vfl agent`."""

from pathlib import Path
from typing import Annotated

import typer

from protocol.errors import InputError
from vfl.cli.app import app
from vfl.console.text import show


@app.command()
def agent(
    policy: Annotated[
        Path, typer.Argument(metavar="POLICY", help="This party's tables and grants, in TOML.")
    ],
    check: Annotated[
        bool, typer.Option("--check", help="Only check the policy: read no table, dial nobody.")
    ] = False,
) -> None:
    """Stay up as a partner, and run the jobs that a policy grants.

    \b
      vfl agent policy.toml

    The agent dials each active party that the policy names. That party runs its commands alone,
    and the agent needs no copy of the job. It refuses what no grant allows.

    A changed policy or table takes effect from the next job. SIGTERM stops the agent. `vfl audit`
    on its folder shows what each active party has run, and what is left of its budgets.

    Scoring that a changed policy no longer grants stops within a second, but training that has
    begun goes on.
    """
    from vfl.agent.supervisor import Supervisor, check_policy

    if not check:
        Supervisor(policy).run()
        return
    loaded = check_policy(policy).policy
    if loaded.problems:
        raise InputError(f"policy file {policy}: {'; '.join(loaded.problems)}")
    for grant in loaded.grants:
        show(f"{grant.partner} may {', '.join(grant.tasks)} on {grant.table}")
        columns = grant.settings.get("columns") or ["all that the table has at its first job"]
        show(f"  columns: {', '.join(columns)}")
        if grant.settings["allow_explain"] and not {"explain", "serve"} & set(grant.tasks):
            show('  allow_explain has no effect until the tasks include "explain" or "serve"')
    show("the policy is in order")
