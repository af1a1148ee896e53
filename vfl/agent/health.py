"""An agent's state, as /health and /metrics report it. Neither holds a record's id or values.

The state is read anew for each request, from the policy in force and from the ledger, where the
workers record their jobs and their problems.
"""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Literal

import msgspec
from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from protocol.errors import InputError
from vfl.agent.subjects import link_subject, table_subject
from vfl.config.grant import Contact
from vfl.config.policy import Policy
from vfl.reports.spending import balances
from vfl.store.ledger import Ledger
from vfl.tables.locations import is_readable


class LinkState(msgspec.Struct, omit_defaults=True):
    """The link to one address. An agent is connected only while the partner runs a job there."""

    partner: str
    address: str
    state: Literal["connected", "idle", "blocked"]
    obstacle: str | None = None


class Health(msgspec.Struct):
    """The body of /health. The status is `ok` if there are no problems."""

    status: Literal["ok", "failing"]
    problems: list[str]
    links: list[LinkState]


@dataclass(frozen=True, eq=False)  # a Prometheus registry hashes its collectors
class AgentState:
    """What the supervisor knows at one moment."""

    policy: Policy
    policy_is_broken: bool
    workers: Mapping[Contact, int]  # the process that dials each address

    def health(self) -> Health:
        problems = list(self.policy.problems)
        if self.policy_is_broken:
            problems.append("no grant is in force until the policy is mended: see the log")
        links = []
        try:
            with closing(Ledger(self.policy.out)) as ledger:
                links = self._links(ledger)
                reported = ledger.problems()
        except InputError as error:
            problems.append(error.text.flags)
        else:
            subjects = map(table_subject, self._table_files())
            problems += [f"{name}: {reported[name]}" for name in subjects if name in reported]
        return Health("failing" if problems else "ok", problems, links)

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics, as a Prometheus collector does."""
        health = self.health()
        yield GaugeMetricFamily("vfl_agent_healthy", "1 if /health is ok.", not health.problems)
        yield _link_metric(health.links)
        yield self._certificate_metric()
        # /health has the reason why a ledger cannot be read, and the metrics above still hold.
        with suppress(InputError), closing(Ledger(self.policy.out)) as ledger:
            yield _job_metric(ledger)
            yield from self._budget_metrics(ledger)
            yield from self._table_metrics(ledger)

    def _table_files(self) -> dict[str, str]:
        return {grant.table: grant.settings["data"] for grant in self.policy.grants}

    def _links(self, ledger: Ledger) -> list[LinkState]:
        busy = {pid for (pid,) in ledger.query("SELECT worker FROM jobs WHERE worker IS NOT NULL")}
        reported = ledger.problems()
        links = []
        for contact in self.policy.contacts:
            if self.workers.get(contact) in busy:
                links.append(LinkState(contact.name, contact.address, "connected"))
            elif obstacle := reported.get(link_subject(contact)):
                links.append(LinkState(contact.name, contact.address, "blocked", obstacle))
            else:
                links.append(LinkState(contact.name, contact.address, "idle"))
        return links

    def _certificate_metric(self) -> Metric:
        metric = GaugeMetricFamily(
            "vfl_agent_certificate_expiry_timestamp_seconds",
            "When a certificate in the policy expires, in Unix time.",
            labels=["party", "sha256"],
        )
        policy = self.policy
        certificates = [(policy.name, policy.certificate)]
        for grant in policy.grants:
            certificates += [(name, pin) for name, pins in grant.pins.items() for pin in pins]
        for name, certificate in dict.fromkeys(certificates):
            metric.add_metric([name, certificate.fingerprint], certificate.expires.timestamp())
        return metric

    def _budget_metrics(self, ledger: Ledger) -> list[GaugeMetricFamily]:
        labels = ["partner", "table", "budget"]
        limit = GaugeMetricFamily("vfl_agent_budget_limit", "A budget's size.", labels=labels)
        left = GaugeMetricFamily("vfl_agent_budget_left", "What is left of it.", labels=labels)
        for account in dict.fromkeys((grant.partner, grant.table) for grant in self.policy.grants):
            for name, balance in balances(ledger, *account).items():
                if balance.limit is not None and balance.left is not None:
                    limit.add_metric([*account, name], balance.limit)
                    left.add_metric([*account, name], balance.left)
        return [limit, left]

    def _table_metrics(self, ledger: Ledger) -> list[GaugeMetricFamily]:
        age = GaugeMetricFamily(
            "vfl_agent_table_age_seconds", "Time since its file was written.", labels=["table"]
        )
        usable = GaugeMetricFamily(
            "vfl_agent_table_usable", "1 unless the table has a problem.", labels=["table"]
        )
        reported = ledger.problems()
        for table, path in self._table_files().items():
            is_usable = is_readable(path) and table_subject(table) not in reported
            usable.add_metric([table], is_usable)
            with suppress(OSError):  # as for a URL
                age.add_metric([table], time.time() - os.stat(path).st_mtime)
        return [age, usable]


def _link_metric(links: list[LinkState]) -> Metric:
    metric = GaugeMetricFamily(
        "vfl_agent_link", "1 for the link's present state.", labels=["partner", "address", "state"]
    )
    for link in links:
        for state in ("connected", "idle", "blocked"):
            metric.add_metric([link.partner, link.address, state], link.state == state)
    return metric


def _job_metric(ledger: Ledger) -> Metric:
    metric = GaugeMetricFamily(
        "vfl_agent_jobs", "Jobs, by their latest outcome.", labels=["partner", "task", "outcome"]
    )
    # A partner can offer a task of any name, and must not be able to make new series at will.
    for partner, task, outcome, count in ledger.query(
        "SELECT partner, CASE source WHEN '' THEN 'not granted' ELSE task END AS granted_task, "
        "outcome, count(*) FROM jobs GROUP BY partner, granted_task, outcome"
    ):
        metric.add_metric([partner, task, outcome], count)
    return metric
