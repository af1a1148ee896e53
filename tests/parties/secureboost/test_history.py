"""Continued training validates only on rows that the earlier model did not train on."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from parties.algorithm import Trained
from parties.core.holdout import held_out_rows
from parties.core.table import Column, Table
from parties.secureboost import history
from parties.secureboost.shares import ActiveShare
from protocol.errors import InputError
from tests.helpers.errors import raises_with_flags
from tests.helpers.linear import Warnings
from tests.helpers.trees import boost, deal, sample, train


def rows(count, **fields):
    return Table(np.arange(count).astype(str).astype(object), (), **fields)


def having_trained(table, training):
    trained_on = history.HashedRows(table).trained_on(training, None)
    return ActiveShare(None, [], None, trained_on=trained_on)


def test_only_new_rows_validate():
    earlier = having_trained(rows(60), np.ones(60, bool))
    chosen = history.validation_rows(rows(100), 0.3, 0, earlier, Warnings())
    assert np.array_equal(chosen, held_out_rows(rows(100), 0.3, 0) & (np.arange(100) >= 60))


def test_a_group_with_a_used_row_trains_whole():
    table = rows(100, split_by=Column("shop", "number", np.arange(100.0) % 20))
    earlier = having_trained(table, np.arange(100) < 10)
    chosen = history.validation_rows(table, 0.5, 0, earlier, Warnings())
    assert chosen.any() and table.split_by.values[chosen].min() >= 10


def test_used_rows_leave_a_validation_file():
    table = rows(10, held_out=np.arange(10) >= 6)
    earlier = having_trained(table, np.arange(10) < 8)
    assert history.without_used_rows(table, earlier, Warnings()).ids.tolist() == list("01234589")
    earlier = having_trained(table, np.ones(10, bool))
    with pytest.raises(InputError, match="every row of the validation file"):
        history.without_used_rows(table, earlier, Warnings())
    assert history.without_used_rows(table, earlier, Warnings(), resuming=True).held_out is None


@pytest.mark.parametrize("known", [True, False])
def test_a_resumed_run_goes_on_where_a_new_one_has_no_rows_to_validate_on(known):
    table = rows(50)
    earlier = having_trained(table, np.ones(50, bool)) if known else ActiveShare(None, [], None)
    with raises_with_flags(InputError, match="--validation-fraction"):
        history.validation_rows(table, 0.3, 0, earlier, Warnings())
    chosen = history.validation_rows(table, 0.3, 0, earlier, Warnings(), resuming=True)
    assert chosen.any() != known


@pytest.mark.slow
def test_a_line_of_models_remembers_every_row_unless_one_is_of_an_older_format():
    tables = deal(*sample(rows=300))
    parameters = boost(trees=1, depth=2, validation_fraction=0.3)

    def up_to(count):
        return {name: table.take(np.arange(count)) for name, table in tables.items()}

    first = train(up_to(100), boost(trees=1, depth=2))
    second = train(
        {n: t.take(np.arange(100, 200)) for n, t in tables.items()}, boost(trees=1), first
    )
    with pytest.raises(InputError, match="trained on all the rows that were to validate"):
        train(up_to(200), parameters, second)
    validation = train(tables, parameters, second)["bank"].summary.validation
    assert 10 < len(validation.labels) < 50 and validation.alone

    old = msgspec.structs.replace(first["bank"].share, trained_on=None)
    first["bank"] = Trained(old, first["bank"].summary)
    with pytest.raises(InputError, match="does not record which rows"):
        train(tables, parameters, first)
    tables["bank"] = replace(tables["bank"], held_out=np.arange(300) >= 200)
    blind = train(tables, boost(trees=1, depth=2), first)["bank"]
    assert blind.summary.validation.alone is None and blind.share.trained_on is None
    assert "no lift is claimed" in blind.summary.facts["validation caveat"]
