import random
from pathlib import Path
from urllib.parse import quote

import pytest

from protocol.errors import InputError
from vfl.config.settings import Settings, read_settings
from vfl.reports.outputs import check_output_folder, refuse_input
from vfl.runtime.plan import Plan, name_parties
from vfl.tables.locations import is_database, shown, without_secrets


@pytest.mark.parametrize(
    ("location", "name"),
    [
        ("data/a@b?.csv", "data/a@b?.csv"),
        ("s3://bucket/year=2024/", "s3://bucket/year=2024/"),
        ("postgresql://ann:hunter2@db:5432/loans", "postgresql://***@db:5432/loans"),
        ("postgresql://db/loans?password=hunter2", "postgresql://db/loans?***"),
        ("postgresql://db/loans?password=hun@ter2", "postgresql://***@"),
        ("zip://a.csv::sftp://ann:hunter2@host/a.zip", "zip://***@host/a.zip"),
        (Path("postgresql://ann:hunter2@db/loans"), "postgresql:/***@db/loans"),
    ],
)
def test_a_name_is_shown_without_user_or_options(location, name):
    assert shown(location) == name


def test_no_part_of_any_password_is_shown_or_quoted():
    rng = random.Random(0)
    for _ in range(500):
        marks = ["".join(rng.choices("@:/?#&;=% '", k=rng.randint(1, 2))) for _ in range(2)]
        password = "Xq1{}Zk2{}Wv3".format(*marks)
        for typed in (password, quote(password, safe="")):
            for url in (f"mysql://ann:{typed}@db/a", f"simplecache::ftp://ann:{typed}@db/a?b=1"):
                message = without_secrets(f"{url} {password} {quote(password)} refused", url)
                assert message.endswith(" refused")
                assert not any(part in message + shown(url) for part in ("Xq1", "Zk2", "Wv3"))


def test_a_url_is_a_database_unless_it_names_a_file_system():
    assert all(map(is_database, ["sqlite:///a.db", "postgresql+psycopg://db/a", "snowflake://a"]))
    assert not any(map(is_database, ["a.db", "s3://a", "simplecache::gs://a", Path("a"), None]))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("s3://bucket/telco/", "s3://bucket/telco/"),
        ("sqlite:///a.db?timeout=9", "sqlite:///{}/a.db?timeout=9"),
        ("sqlite:////srv/a.db", "sqlite:////srv/a.db"),
        ("file://a.csv", "file://{}/a.csv"),
    ],
)
def test_a_settings_file_keeps_a_url_and_starts_a_relative_path_beside_it(tmp_path, typed, meant):
    (tmp_path / "own.toml").write_text(f'data = "{typed}"')
    assert read_settings(tmp_path / "own.toml")["data"] == meant.format(tmp_path)


@pytest.mark.parametrize("scheme", ["sqlite:///", "file://"])
def test_an_output_may_not_replace_the_file_behind_a_url(tmp_path, scheme):
    path = tmp_path / "bank.csv"
    path.touch()
    refuse_input(path, ["s3://bucket/" + "long" * 999])
    with pytest.raises(InputError, match="is an input of this command"):
        refuse_input(path, [f"{scheme}{path}"])


def test_a_url_is_no_place_for_results():
    out = "s3://ann:hunter2@bucket/run"
    holders = name_parties((None, "a.csv"), [(None, "b.csv")], [])
    for write in (
        lambda: Settings({"out": out}),
        lambda: check_output_folder(Path(out), {}),
        lambda: Plan.for_training("secureboost", {}, holders, Path(out).absolute()),
    ):
        with pytest.raises(InputError, match=r"/\*\*\*@bucket/run: results go to a path"):
            write()
