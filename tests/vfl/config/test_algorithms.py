"""An algorithm is one record: listing it is all that the rest of the product needs."""

import msgspec
import numpy as np
import pytest

from parties.algorithm import Algorithm, Summary, Trained
from parties.alignment.training import align_active, align_passive
from parties.core.labels import Target
from parties.core.parameters import Parameters
from protocol.messages.linear import PartialScores
from tests.helpers.processes import bank_and_telco, succeeded, together, write_job
from tests.vfl.tasks.test_check import check
from vfl.config.algorithms import ALGORITHMS, find_algorithm, parameters_for
from vfl.reports.report import write_report


class TotalParameters(Parameters, frozen=True, kw_only=True):
    factor: float = 1.0


class TotalShare(msgspec.Struct):
    factor: float
    target: Target | None = None

    def of(self, table):
        return self.factor * sum(column.values for column in table.columns)


class Total(Algorithm[TotalParameters]):
    """Predicts a multiple of the sum of every party's columns."""

    def train(self, table, parameters, context, earlier=None):
        active = context.role == "active"
        rows = (align_active if active else align_passive)(table, context)
        target = Target.infer(table.labelled(), "regression") if active else None
        return Trained(TotalShare(parameters.factor, target), Summary(facts={"rows": len(rows)}))

    def share_type(self, role):
        return TotalShare

    def scorer(self, share, context):
        def score(table):
            (theirs,) = msgspec.structs.astuple(context.peer("passive").receive(PartialScores))
            return (share.of(table) + np.frombuffer(theirs))[:, None]

        return score

    def answerer(self, share, context):
        return lambda table: context.peer("active").send(PartialScores(share.of(table).tobytes()))


@pytest.fixture
def listed():
    ALGORITHMS.append(Total("total", "Grand total", TotalParameters))
    yield
    ALGORITHMS.pop()


def test_a_listed_algorithm_is_checked_trained_scored_and_reported(tmp_path, listed):
    bank, telco = bank_and_telco()
    job = write_job(tmp_path, {"bank": "active", "telco": "passive"}, "total", factor=3.0)
    parties = {"bank": {"data": bank, "label": "y"}, "telco": {"data": telco}}

    assert "120 ids" in succeeded(check(job, parties))["bank"]["overlap"]
    assert succeeded(together(job, parties))["telco"].facts == {"rows": 120}
    scores = succeeded(together(job, parties, task="predict"))["bank"]
    np.testing.assert_allclose(scores.prediction, 3 * (bank.a + bank.b + telco.c + telco.d))
    assert "Grand total report for bank" in write_report(tmp_path / "run").read_text()


def test_flags_and_job_files_take_xgboosts_values():
    typed = {"objective": "survival:cox", "eval_metric": "cox-nloglik"}
    parameters = parameters_for(find_algorithm("secureboost", horizontal=False), typed)
    assert (parameters.objective, parameters.eval_metric) == ("cox", "cox_nloglik")
