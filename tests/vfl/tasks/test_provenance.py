"""The record of the tables that a party read."""

import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from parties.core.table import Table
from vfl.store.manifest import TableRecord
from vfl.tasks.provenance import record_training

TABLE = Table(np.array(list("abc"), object), (), held_out=np.array([False, False, True]))


def recorded(data, validation=None, earlier=None):
    settings = SimpleNamespace(data=data, validation=validation)
    return record_training(settings, TABLE, "of the rows", earlier)


@pytest.mark.skipif(not shutil.which("sha256sum"), reason="needs GNU's tools")
def test_the_commands_in_the_report_print_the_digests(tmp_path):
    (tmp_path / "month=1").mkdir()
    for name in ("month=1/part 0.parquet", "Z.parquet", "month=1.parquet", "_SUCCESS"):
        (tmp_path / name).write_text(name)

    def printed(command):
        return subprocess.check_output(["sh", "-c", command], cwd=tmp_path, text=True).split()[0]

    folder = printed(
        "find -L . -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum"
    )
    assert recorded(tmp_path, str(tmp_path / "Z.parquet")) == [
        TableRecord("training", tmp_path.name, 2, "folder", folder),
        TableRecord("validation", "Z.parquet", 1, "file", printed("sha256sum Z.parquet")),
    ]


def test_a_database_has_the_digest_of_its_rows_and_no_password(tmp_path):
    (tmp_path / "bank.db").write_text("many tables")
    for url in (f"sqlite:///{tmp_path}/bank.db", "postgresql://ann:hunter2@db/bank?key=hunter2"):
        (record,) = recorded(url)
        assert (record.digest_of, record.sha256) == ("rows", "of the rows")
        assert "/bank" in record.name and "hunter2" not in record.name


def test_a_model_that_adds_to_another_names_its_tables_too():
    before = [TableRecord(use, use, 1, "rows", "") for use in ("training", "calibration")]
    earlier = SimpleNamespace(manifest=SimpleNamespace(sources=before))
    _, inherited = recorded((), earlier=earlier)
    assert (inherited.use, inherited.name) == ("earlier model", "training")
