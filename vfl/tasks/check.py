"""One party's part in `vfl check`, which tries a job out without training.

    others -> coordinator   Prepared     each has read its table
    coordinator -> others   Prepared     all have; a horizontal check ends here
    active <-> passive      the count of shared ids, which shows neither side which they are
    passive -> active       TableShape
    active -> others        Forecast

Every party gets its own findings. Anything that would stop training raises, with the message that
training would give, unless it depends on which ids are shared.
"""

import datetime
import time
from collections.abc import Iterator

from cryptography import x509

from parties.algorithm import Workload
from parties.alignment.counting import count_active, count_passive
from parties.alignment.estimate import alignment_seconds
from parties.alignment.samples import Overlap
from parties.core.context import Context, Progress
from parties.core.labels import Target
from parties.core.table import Table, numbered
from protocol.errors import InputError
from protocol.messages.check import Cost, Forecast, TableShape
from protocol.messages.session import Prepared
from protocol.text import Option, Text
from protocol.transport.address import is_loopback
from vfl.config.file import Job
from vfl.config.idle import refuse_idle
from vfl.console.display import duration
from vfl.session.party import Party
from vfl.session.session import Session
from vfl.tasks.reading import read_for_training
from vfl.tasks.requests import CheckRequest, Finding
from vfl.tasks.standing import with_standing_limits

_EXPIRY_WARNING = datetime.timedelta(days=30)


def check(party: Party, request: CheckRequest) -> list[Finding]:
    """Return the party's findings. Its host hears of each as soon as it is known."""
    if not party.job.horizontal:
        party.settings.limits().check_privacy(None)
    party = with_standing_limits(party)
    findings = []
    with Session(party, request.task) as session:
        for topic, text in _findings(session):
            party.host.found(topic, text)
            findings.append((topic, text))
    return findings


def _findings(session: Session) -> Iterator[Finding]:
    """Yield each finding in turn, those that need no partner first."""
    party = session.party
    job = party.job
    folder = party.folder
    yield from _certificates(job, party.progress)
    table = None
    began = time.monotonic()
    if party.role in ("active", "passive", "client"):
        table = read_for_training(party).table
        yield "table", f"{len(table):,} rows, {len(table.columns):,} columns to learn from"
    elif party.settings.data is not None:
        raise InputError("the {} holds no table: leave out {}", party.role, Option("data"))
    refuse_idle(job.fits())
    if job.search:
        job.search.check(table, session.context({}))
        yield "search", f"{len(job.search.trials):,} trials, in {len(job.fits()):,} fits"
    else:
        job.algorithm.check(table, job.parameters, session.context({}))
    if folder.has_model() or folder.has_progress():
        choices = Text("{} or {}", Option("resume"), Option("overwrite"))
        yield "folder", f"{folder.path} holds a run: train with {choices.flags}"

    reading_seconds = time.monotonic() - began
    context = session.connect()
    # Waiting for a partner to start is no cost of the job.
    began = time.monotonic()
    yield "connections", f"reached {', '.join(session.peers)}, each under its own certificate"
    yield "settings", f"every party has the same {job.algorithm.name} job"
    _wait_for_tables(context, job.coordinator)
    reading_seconds += time.monotonic() - began
    if job.horizontal:
        return
    if table is None:
        cost = context.channels[job.coordinator].receive(Forecast).cost
    elif party.role == "passive":
        yield "overlap", _overlap({job.coordinator: count_passive(table.ids, context)}, len(table))
        widths = job.algorithm.widths(table, job.parameters, context.limits)
        context.channels[job.coordinator].send(TableShape(sorted(widths)))
        cost = context.channels[job.coordinator].receive(Forecast).cost
    else:
        ids = table.ids if table.own_ids is None else numbered(table.ids)[0]  # the distinct ones
        partners = context.peers("passive")
        counts = {channel.peer: count_active(ids, channel, context) for channel in partners}
        yield "overlap", _overlap(counts, len(ids))
        target = Target.infer(table.labelled(), job.parameters.objective)
        yield "label", target.describe()
        overlaps = list(counts.values())
        cost = _estimate(table, len(ids), overlaps, target, job, context, reading_seconds)
        for channel in context.channels.values():
            channel.send(Forecast(cost))
    if cost is not None:
        seconds = duration(cost.seconds)
        yield "time", f"about {seconds}, if all machines are like {job.coordinator}'s"
        yield "memory", f"about {_size(cost.memory_bytes)} at the party that needs most"
        yield "traffic", f"about {_size(cost.traffic_bytes)} in all"


def _certificates(job: Job, progress: Progress) -> Iterator[Finding]:
    for name, pin in job.pins.items():
        end = x509.load_pem_x509_certificate(pin.pem).not_valid_after_utc
        yield "certificate", f"{name}, valid until {end:%Y-%m-%d}, SHA-256 {pin.fingerprint}"
        if end - datetime.datetime.now(datetime.UTC) < _EXPIRY_WARNING:
            progress.warn(f"{name}'s certificate expires soon: it needs a new `vfl identity`")


def _estimate(
    table: Table,
    id_count: int,
    overlaps: list[Overlap],
    target: Target,
    job: Job,
    context: Context,
    reading_seconds: float,
) -> Cost | None:
    """Estimate the cost of aligning and of all fits, and add the seconds that reading just took."""
    cores = context.workers.count
    # With several partners this is an upper bound, since they may hold different ids.
    rows = len(table) * min(overlap.public_count for overlap in overlaps) // id_count
    partner_rows = [overlap.their_total for overlap in overlaps]
    widths = [job.algorithm.widths(table, job.parameters, context.limits)]
    widths += [channel.receive(TableShape).widths for channel in context.peers("passive")]
    same_machine = is_loopback(str(job.parties[job.coordinator].address))
    workload = Workload(rows, target, widths, [len(table), *partner_rows], cores, same_machine)
    fits = [job.algorithm.estimate(parameters, workload) for parameters in job.fits()]
    estimates = [estimate for estimate in fits if estimate is not None]
    if not estimates:
        return None
    aligning = sum(alignment_seconds(id_count, held, cores) for held in partner_rows)
    seconds = reading_seconds + aligning + sum(estimate.seconds for estimate in estimates)
    memory = max(estimate.memory_bytes for estimate in estimates)
    traffic = sum(estimate.traffic_bytes for estimate in estimates)
    return Cost(seconds, memory, traffic)


def _wait_for_tables(context: Context, coordinator: str) -> None:
    """Wait for all parties, so that none reports success while another may find a fault."""
    if context.name != coordinator:
        context.channels[coordinator].send(Prepared())
        context.channels[coordinator].receive(Prepared)
        return
    for channel in context.channels.values():
        channel.receive(Prepared)
    for channel in context.channels.values():
        channel.send(Prepared())


def _overlap(counts: dict[str, Overlap], own_ids: int) -> str:
    texts = []
    for peer, overlap in counts.items():
        count = overlap.count
        text = f"{count:,} ids are shared with {peer}, {count / own_ids:.1%} of this party's"
        if overlap.interval:
            low, high = overlap.interval
            text = f"about {text} (by a sample: {low:,} to {high:,}, with 95% confidence)"
        texts.append(text)
    return "; ".join(texts)


def _size(count: float) -> str:
    return f"{count / 1e6:,.1f} MB" if count < 1e9 else f"{count / 1e9:,.1f} GB"
