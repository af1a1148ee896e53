"""What the text that names a table stands for: a path, files at a URL, or a database.

A URL may hold a password or a token. Whatever prints or stores a table's name takes it from
`shown`, and a library's message about a URL goes through `without_secrets`.
"""

import os
import re
from pathlib import Path
from typing import TypeGuard
from urllib.parse import quote, unquote

from protocol.errors import InputError

# As in s3://, postgresql+psycopg:// or simplecache::s3://.
_URL = re.compile(r"(\w[\w+.-]+)(::[\w+.-]+)*://")
# What may hold a secret. `Path` leaves one slash of a URL's two.
_AFTER_SCHEME = re.compile(r"(.*?\w\w:/+)(.*)", re.DOTALL)
_DATABASE_FILE = re.compile(r"((?:sqlite|duckdb)[\w+]*:///)(?!file:|:memory:|md:)([^?]+)(.*)")
_FILE_URL = re.compile(r"((?:file|local)://)(.+)")
_HIDDEN = "***"


def is_url(source: object) -> TypeGuard[str]:
    return isinstance(source, str) and _URL.match(source) is not None


def is_database(source: object) -> TypeGuard[str]:
    """Whether `source` is a URL for SQLAlchemy, which is any that names no file system."""
    if not (isinstance(source, str) and (url := _URL.match(source))):
        return False
    import fsspec

    return url[1] not in {*fsspec.available_protocols(), *fsspec.registry}


def local_path(source: object) -> Path | None:
    """Return the file or folder on this machine that holds a table, if one does."""
    if not is_url(source):
        return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if url := _DATABASE_FILE.fullmatch(source):
        return Path(unquote(url[2]))
    url = _FILE_URL.fullmatch(source)
    return Path(url[2]).expanduser() if url else None


def resolved(location: str, folder: Path) -> str:
    """Return a path or a URL from a file in `folder`, with a relative path starting there."""
    if not is_url(location):
        return str(folder / os.path.expanduser(location))
    if url := _DATABASE_FILE.fullmatch(location):
        return url[1] + os.path.join(quote(str(folder)), url[2]) + url[3]
    if url := _FILE_URL.fullmatch(location):
        return url[1] + resolved(url[2], folder)
    return location


def is_readable(location: str) -> bool:
    """Whether a table's file can be opened. Only reading one that is elsewhere would tell."""
    path = local_path(location)
    return path is None or os.access(path, os.R_OK)


def refuse_url(out: str | os.PathLike[str]) -> None:
    """Refuse a URL as the place of an output, which would become a local folder such as `s3:`."""
    if re.search(r"(^|/)\w[\w+.-]+:/", os.fspath(out)):
        raise InputError(f"cannot write {shown(out)}: results go to a path on this machine")


def shown(source: object) -> str:
    """Return a table's name for messages and records. A URL loses its user and its options."""
    if not isinstance(source, str | os.PathLike):
        return type(source).__name__
    scheme, user, place, options = _parts(os.fspath(source))
    return scheme + (f"{_HIDDEN}@" if user else "") + place + (f"?{_HIDDEN}" if options else "")


def may_hold_secret(source: object) -> bool:
    return is_url(source) and shown(source) != source


def without_secrets(message: str, url: str) -> str:
    """Blank out each word of `message` that is among those which `shown` hides.

    It goes by words, because a library may quote a password in part or in another encoding.
    """
    _, user, _, options = _parts(url)
    hidden = user + re.sub(r"(^|[&;])[\w.-]+=", " ", options)  # without the options' names
    secrets = set(re.findall(r"\w+", f"{hidden} {unquote(hidden)}".casefold()))
    return re.sub(
        r"\w+", lambda word: _HIDDEN if word[0].casefold() in secrets else word[0], unquote(message)
    )


def _parts(location: str) -> tuple[str, str, str, str]:
    """Split a URL into its scheme, its user and password, its host and path, and its options.

    No parser is trusted with this, since people leave marks such as @ and / in a password unquoted.
    """
    url = _AFTER_SCHEME.fullmatch(location)
    if url is None:
        return "", "", location, ""
    user, _, rest = url[2].rpartition("@")
    if re.search("[?;].*=", user, re.DOTALL):  # the last @ may be within an option
        return url[1], url[2], "", ""
    place, *options = re.split("[?#;]", rest, maxsplit=1)
    return url[1], user, place, "".join(options)
