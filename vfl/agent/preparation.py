"""The preparation of a granted offer: its folders, its budget, its runner and its request."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from parties.core.context import Progress
from protocol.errors import LimitError
from protocol.messages.offer import Offer
from protocol.transport.network import Link
from vfl.agent.partner_directory import PartnerDirectory
from vfl.agent.subjects import table_subject
from vfl.config.file import Job
from vfl.config.grant import Amounts, Grant, Refused, planned_cost
from vfl.config.policy import Policy
from vfl.config.settings import Settings
from vfl.runtime.party import PartyRunner
from vfl.session.authorisation import JobAuthorisation
from vfl.session.erasures import JobErasures
from vfl.session.party import Host
from vfl.store.folder import RunFolder
from vfl.store.models import TableVersion
from vfl.store.usage import UsageRecord
from vfl.tasks.requests import REQUEST_TYPES, EvaluateRequest, Request, TrainRequest


class _AgentHost(Host):
    """The agent as the host of a job, which logs findings and records the state of its table."""

    def __init__(self, grant: Grant, training: bool, usage: UsageRecord, log: Progress) -> None:
        self._table_file = grant.settings["data"]
        self._subject = table_subject(grant.table)
        self._training = training
        self._usage = usage
        self._log = log

    def table_was_loaded(self, rows: int) -> None:
        version = None
        if self._training and os.path.isfile(self._table_file):
            version = TableVersion.of(self._table_file)
        self._usage.note_table(rows, version)
        self._usage.ledger.report(self._subject, None)

    def table_is_unusable(self, reason: str) -> None:
        self._usage.ledger.report(self._subject, reason)

    def found(self, topic: str, text: str) -> None:
        self._log.note(f"{topic}: {text}")


def prepare_job(
    policy: Policy,
    grant: Grant,
    job: Job,
    offer: Offer,
    link: Link,
    usage: UsageRecord,
    erasures: JobErasures,
    log: Progress,
) -> tuple[PartyRunner, Request[Any]]:
    """Find the run folder of a granted job, reserve its budget, and return what will run it.

    Raises Refused if the offer names a model that is missing or withdrawn, or if too little budget
    is left.
    """
    directory = PartnerDirectory(policy.out, grant.partner, policy.name)
    training = offer.task == "train"
    try:
        usage.check_models()
    except LimitError as error:
        raise Refused(error.limit, error.text.flags) from None
    if offer.task == "explain" and not grant.settings["allow_explain"]:
        raise Refused("allow_explain", "the policy does not give this consent")

    def find_model(run: str) -> Path | None:
        return None if usage.is_withdrawn(run) else directory.find_model(run, grant.algorithms)

    def require_model(run: str | None) -> Path:
        run_dir = None if run is None else find_model(run)
        if run_dir is None:
            raise Refused("model", f"the agent holds no finished model of run {run}")
        return run_dir

    needed: Amounts  # what must be left for the job to start
    planned: Amounts = {}  # what is reserved, so that other jobs cannot spend it
    if offer.task == "check":
        run_dir = directory.offers
        needed = planned_cost(job.fits())
    elif offer.task == "screen":
        run_dir = directory.run_dir("screen", offer.session_id)
        planned = {"runs": 1}
        needed = planned
    elif training and offer.run is not None:
        run_dir = directory.run_dir("model", offer.run)
        planned = planned_cost(job.fits())
        needed = planned
        folder = RunFolder(run_dir / policy.name)
        if folder.has_model() or folder.is_staged():
            needed = {}  # what early stopping has saved is not needed in order to finish
        elif not folder.unfinished():
            usage.retries.forfeit()  # a run whose folder was deleted is learned anew
    else:
        run_dir = require_model(offer.run)
        needed = {"scored": 1}
    init_model = None
    if training and offer.earlier_run:
        init_model = str(require_model(offer.earlier_run))
    # A passive party pays for each tree as it answers for it. A client pays for all at the start.
    fee = {name: count for name, count in planned.items() if name != "trees" or job.horizontal}
    usage.start(planned, needed, str(run_dir.relative_to(policy.out)), fee)
    authorisation = JobAuthorisation(link, offer.run, usage, find_model, erasures)
    agent_settings = {
        "identity": policy.identity,
        "out": run_dir,
        "alignments": directory.alignments,
        "reconnect": 0,  # after a lost link, the partner comes back with the same offer
    }
    # All partners share a table's state. No party's name begins with "@".
    defaults = {"table_state": policy.out / f"@{quote(grant.table, safe='')}"}
    settings = Settings(defaults | grant.settings | agent_settings)
    host = _AgentHost(grant, training, usage, log)
    runner = PartyRunner(job, policy.name, settings, log, host=host, authorisation=authorisation)
    if training:
        return runner, TrainRequest(resume=True, init_model=init_model)
    if offer.task == "evaluate":
        return runner, EvaluateRequest(out=str(run_dir / "review"))
    return runner, REQUEST_TYPES[offer.task]()
