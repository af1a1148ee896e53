"""The conversion of a request's records into one table, and of its scores into results."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from parties.core.table import Column, Table
from parties.inference.scorer import Scores
from protocol.errors import InputError
from vfl.tables.ids import record_id
from vfl.tables.records import table_from_records
from vfl.tables.schema import Schema

Result = dict[str, Any]
Score = Callable[[Table], Scores]
JSON_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_SEVERAL_ROWS = -1  # stands in for the row of an id that several rows have
_Scalar = str | int | float | bool | None
_AnyId = _Scalar | list[_Scalar]


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """One record to score.

    Without `features`, they are taken from the row with this id in the party's own table.
    """

    id: str | int | list[str | int] | None = None
    features: dict[str, _Scalar] | None = None


class Malformed(msgspec.Struct):
    """An entry of a request that is not a valid `Record`, with its id if that could be read."""

    id: _AnyId
    fault: str


class _IdOnly(msgspec.Struct):
    """Any JSON object, of which only the id is read."""

    id: _AnyId = None


def parse_record(text: msgspec.Raw) -> Record | Malformed:
    """Parse one entry of a request. A bad entry is returned as `Malformed`, and never raises."""
    try:
        return msgspec.json.decode(text, type=Record)
    except JSON_FAULTS as error:
        fault = f'{error}. A record looks like {{"id": "42", "features": {{"age": 30}}}}'
    try:
        return Malformed(msgspec.json.decode(text, type=_IdOnly).id, fault)
    except JSON_FAULTS:
        return Malformed(None, fault)


class RecordReader:
    """The reader that finds each record's features, in the request or in the party's table."""

    def __init__(self, table: Table | None, schema: Schema) -> None:
        self._table = table
        self._schema = schema
        self._row_by_id: dict[str, int] = {}
        if table is not None:
            for row, row_id in enumerate(table.row_ids):
                self._row_by_id[row_id] = _SEVERAL_ROWS if row_id in self._row_by_id else row

    def results(self, records: Sequence[Record | Malformed], score: Score) -> list[Result]:
        """Score the records in one call of `score`, and return a result for each, in order.

        A record that is wrong gets the status "invalid" and does not affect the others.
        """
        results: list[Result] = [{"id": record.id} for record in records]
        # Each of these is keyed by position in `records`.
        faults: dict[int, InputError] = {}
        table_rows: dict[int, int] = {}  # the record's row in the party's table
        with_features: dict[int, tuple[str, Mapping[str, Any]]] = {}  # its id and features
        for index, record in enumerate(records):
            if isinstance(record, Malformed):
                faults[index] = InputError(record.fault)
                continue
            try:
                row_id = self._id_of(record)
            except InputError as error:
                faults[index] = error
                continue
            if record.features is not None:
                with_features[index] = row_id, record.features
            elif self._table is None:
                faults[index] = InputError("this service has no table, so give `features`")
            elif self._row_by_id.get(row_id) == _SEVERAL_ROWS:
                faults[index] = InputError("several rows have this id, so give `features`")
            elif row_id in self._row_by_id:
                table_rows[index] = self._row_by_id[row_id]
            else:
                results[index]["status"] = "unknown"
        tables = self._read(with_features, faults)
        if table_rows and self._table is not None:
            tables.append(self._table.take(np.array(list(table_rows.values()))))
        for index, fault in faults.items():
            results[index] |= {"status": "invalid", "error": fault.text.flags}
        if tables:
            scores = score(_stack_tables(tables))
            columns = {name: values.tolist() for name, values in scores.columns.items()}
            valid = [index for index in [*with_features, *table_rows] if index not in faults]
            for row, index in enumerate(valid):
                if scores.scored[row]:
                    results[index]["status"] = "scored"
                    results[index] |= {name: values[row] for name, values in columns.items()}
                else:
                    results[index]["status"] = "unmatched"
        return results

    def _id_of(self, record: Record) -> str:
        if record.id is None and not self._schema.id_required:
            return ""
        id_parts = record.id if isinstance(record.id, list) else [record.id]
        return record_id(id_parts, record.features, self._schema)

    def _read(
        self,
        with_features: Mapping[int, tuple[str, Mapping[str, Any]]],
        faults: dict[int, InputError],
    ) -> list[Table]:
        """Build tables from the records that bring their own features.

        The result is one table if all of them can be read. Otherwise it is one table for each
        record that can, and the errors of the others are added to `faults`.
        """
        if not with_features:
            return []
        ids, features = zip(*with_features.values(), strict=True)
        try:
            return [table_from_records(ids, features, self._schema)]
        except InputError as error:
            if len(with_features) == 1:
                faults[next(iter(with_features))] = error
                return []
        tables = []
        for index, record in with_features.items():
            tables.extend(self._read({index: record}, faults))
        return tables


def _stack_tables(tables: Sequence[Table]) -> Table:
    """Join the rows of tables that have the same columns."""
    if len(tables) == 1:
        return tables[0]
    ids = np.concatenate([table.ids for table in tables])
    parts_by_column = zip(*(table.columns for table in tables), strict=True)
    columns = tuple(_stack_columns(parts) for parts in parts_by_column)
    offsets = [table.offsets for table in tables if table.offsets is not None]
    return Table(ids, columns, offsets=np.concatenate(offsets) if offsets else None)


def _stack_columns(parts: Sequence[Column]) -> Column:
    """Join the parts of one column, recoding them to the union of their categories."""
    categories = sorted({category for part in parts for category in part.categories})
    values = [part.recode(categories) if categories else part.values for part in parts]
    return Column(parts[0].name, parts[0].kind, np.concatenate(values), tuple(categories))
