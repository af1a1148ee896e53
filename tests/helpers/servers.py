"""The PostgreSQL and S3 servers that `.ci/servers` starts. Without one, its tests are skipped."""

import os
import secrets
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest


class Server:
    """A server whose URL, with a user and a password, is in an environment variable."""

    def __init__(self, variable):
        if variable not in os.environ:
            give_up = pytest.fail if os.environ.get("VFL_TEST_REQUIRE_SERVERS") else pytest.skip
            give_up(f"{variable} is not set: see .ci/servers")
        self.url = os.environ[variable]
        parts = urlsplit(self.url)
        self.user = parts.username
        self.password = parts.password
        self.address = f"{parts.hostname}:{parts.port}"


class PostgreSQL(Server):
    def __init__(self):
        super().__init__("VFL_TEST_POSTGRESQL")

    def execute(self, statement, rows=None):
        """Run a statement once, or once for each of `rows`, and commit."""
        import psycopg

        with psycopg.connect(self.url) as connection, connection.cursor() as cursor:
            if rows is None:
                cursor.execute(statement)
            else:
                cursor.executemany(statement, rows)

    @contextmanager
    def table(self, columns, rows):
        """Yield the name of a new table, with the `columns` declared in SQL."""
        name = f"table_{secrets.token_hex(4)}"
        self.execute(f"CREATE TABLE {name} ({columns})")
        try:
            self.execute(f"INSERT INTO {name} VALUES ({', '.join(['%s'] * len(rows[0]))})", rows)
            yield name
        finally:
            self.execute(f"DROP TABLE {name}")


class S3(Server):
    """The S3 server, with a new bucket. Clients get the environment that leads only to it."""

    def __init__(self, monkeypatch):
        super().__init__("VFL_TEST_S3")
        import s3fs

        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_")):
                monkeypatch.delenv(name)
        environment = {
            "AWS_ACCESS_KEY_ID": self.user,
            "AWS_SECRET_ACCESS_KEY": self.password,
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        self.files = s3fs.S3FileSystem(skip_instance_cache=True)
        self.bucket = f"bucket-{secrets.token_hex(4)}"
        self.files.mkdir(self.bucket)

    def put(self, name, content):
        self.files.pipe_file(f"{self.bucket}/{name}", content)
        return f"s3://{self.bucket}/{name}"
