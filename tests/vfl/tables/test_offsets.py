"""The column of offsets, in every kind of table that a model reads."""

import msgspec
import numpy as np
import pandas as pd
import pytest

import vfl
from parties.inference.scorer import Scores
from protocol.errors import InputError
from tests.helpers.processes import bank_and_telco
from vfl.serving.records import Record, RecordReader
from vfl.tables.options import FileOptions, TableOptions
from vfl.tables.reader import read_scoring_table, read_training_table
from vfl.tables.records import table_from_records

ROWS = pd.DataFrame({"id": [1, 2, 3], "y": [0, None, 2], "term": [-0.5, 9, 0.25], "x": [1, 2, 3]})
OPTIONS = TableOptions(label="y", offset="term")


def read(rows=ROWS, labelled=True, **options):
    return read_training_table(rows, OPTIONS, party="bank", labelled=labelled, **options)


def test_an_offset_is_no_feature_and_is_read_again_wherever_the_model_is_used():
    loaded = read(validation=ROWS.assign(id=[4, 5, 6], term=[1, 2, 3]))
    assert [column.name for column in loaded.table.columns] == ["x"]
    assert loaded.table.offsets.tolist() == [-0.5, 0.25, 1, 3]
    scoring = read_scoring_table(ROWS, FileOptions(), loaded.schema, party="bank")
    assert scoring.table.offsets.tolist() == [-0.5, 9, 0.25]
    records = [{"x": 1, "term": 2}, {"x": None, "term": "-1.5"}]
    assert table_from_records(["1", "2"], records, loaded.schema).offsets.tolist() == [2, -1.5]


def test_a_partner_has_no_offset():
    assert read(ROWS.drop(columns="term"), labelled=False).table.offsets is None


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "offset is missing"),
        (-np.inf, "inf"),
        ("long", "not a number"),
        ("about 2", "not a number. Correct it$"),
    ],
)
def test_an_offset_must_be_a_finite_number(value, text):
    with pytest.raises(InputError, match=text):
        read(ROWS.assign(term=[value, 1, 2]))
    with pytest.raises(InputError, match=text):
        table_from_records(["1"], [{"x": 1, "term": value}], read().schema)


def test_a_log_linked_model_refuses_to_score_an_exposure_in_days():
    schema = msgspec.structs.replace(read().schema, offset_is_logarithm=True)
    with pytest.raises(InputError, match="too large to be the logarithm"):
        read_scoring_table(ROWS.assign(term=[1, 365, 2]), FileOptions(), schema, party="bank")
    with pytest.raises(InputError, match="too large to be the logarithm"):
        table_from_records(["1"], [{"x": 1, "term": 365}], schema)
    assert table_from_records(["1"], [{"x": 1, "term": 365}], read().schema).offsets == 365


def test_new_rows_need_the_column():
    schema = read().schema
    with pytest.raises(InputError, match="lacks 'term', the model's offset"):
        read_scoring_table(ROWS.drop(columns="term"), FileOptions(), schema, party="bank")
    with pytest.raises(InputError, match="lacks 'term', the model's offset"):
        table_from_records(["1"], [{"x": 1}], schema)


def test_a_horizontal_client_has_no_offset():
    with pytest.raises(InputError, match="not for horizontal jobs"):
        read(id_required=False)


def test_a_service_takes_each_offset_from_the_record_or_else_from_its_table():
    schema = read().schema
    own_rows = read_scoring_table(ROWS, FileOptions(), schema, party="bank").table
    records = [Record(3), Record(7, {"x": 1, "term": 4}), Record(8, {"x": 1, "term": None})]

    def score(table):
        return Scores({"prediction": table.offsets}, np.ones(len(table), bool))

    first, second, third = RecordReader(own_rows, schema).results(records, score)
    assert (first["prediction"], second["prediction"], third["status"]) == (0.25, 4, "invalid")


@pytest.mark.slow
def test_training_records_that_a_poisson_models_offset_is_a_logarithm():
    bank, telco = bank_and_telco()
    with vfl.SecureBoost(objective="poisson", trees=1, depth=1, scheme="lattice") as model:
        model.fit(active=bank, passive=[telco], label="y", offset="b", verbose=False)
        with pytest.raises(InputError, match="too large to be the logarithm"):
            model.predict(active=bank.assign(b=365), passive=[telco])
