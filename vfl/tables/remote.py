"""Fetch a file, or a folder of parts, from an fsspec URL.

The bytes stay in memory, so a process that is killed leaves no copy of a table on the disk.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import fsspec
import pyarrow as pa

from protocol.errors import InputError, Transient
from vfl.tables import limits
from vfl.tables.files import DELTA_LOG, DELTA_REFUSAL, File
from vfl.tables.locations import shown, without_secrets

# The names under which file systems say which version of a file they hold.
_VERSION_KEYS = ("size", "ETag", "etag", "generation", "mtime")


def fetch_files(url: str) -> File | list[File]:
    """Return the file at `url`, or the parts in that folder. Each is whole, and none is missing."""
    try:
        return _fetch(url)
    except (InputError, Transient, MemoryError):
        raise
    except ImportError as error:
        advice = "install vfl's extra 's3', or s3fs" if "s3fs" in str(error) else error
        problem = f"its file system is not installed: {advice}"
    except FileNotFoundError as error:
        # Over HTTP, fsspec reports every failure in this way.
        is_http = url.startswith("http") and error.__cause__ is not None
        problem = f"cannot read it: {error.__cause__}" if is_http else "no such file"
    except Exception as error:  # each file system has errors of its own
        problem = f"cannot read it: {str(error) or type(error).__name__}"
    # Raised out here, so that the library's error, which may quote the URL, is not attached.
    raise InputError(without_secrets(problem, url))


def _fetch(url: str) -> File | list[File]:
    system, path = fsspec.core.url_to_fs(url, skip_instance_cache=True)
    is_folder = system.info(path)["type"] == "directory"
    if is_folder:
        path = path.rstrip("/")
    versions = _versions(system, path, is_folder)
    total = sum(version["size"] or 0 for version in versions.values())
    limits.check_limit(total, limits.MAX_TEXT_BYTES, "bytes")
    contents = {name: _content(system, name, versions[name]["size"]) for name in sorted(versions)}
    if _versions(system, path, is_folder) != versions:
        raise Transient(f"{shown(url)} changed while it was being read: try again when it is whole")
    if is_folder:
        return [File(name.removeprefix(f"{path}/"), contents[name]) for name in contents]
    return File(urlsplit(path).path if "://" in path else path, contents[path])


def _versions(system: Any, path: str, is_folder: bool) -> dict[str, dict[str, Any]]:
    """Return the present size and version of each of the table's files, by its path."""
    system.invalidate_cache()
    entries = dict(_parts(system, path)) if is_folder else {path: system.info(path)}
    return {name: {key: entries[name].get(key) for key in _VERSION_KEYS} for name in entries}


def _parts(system: Any, folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """List a folder's parts. fsspec's own `find` would pass over a folder that it cannot list."""
    for entry in system.ls(folder, detail=True):
        path = entry["name"].rstrip("/")
        name = path.rpartition("/")[2]
        if name == DELTA_LOG:
            raise InputError(DELTA_REFUSAL)
        if path == folder or name.startswith(("_", ".")):  # a folder's marker, or _SUCCESS
            continue
        if entry["type"] == "directory":
            yield from _parts(system, path)
        else:
            yield path, entry


def _content(system: Any, path: str, size: int | None) -> pa.Buffer:
    content = pa.BufferOutputStream()
    content.write(system.cat_file(path))
    if size is not None and content.tell() != size:
        raise InputError(f"{content.tell():,} bytes arrived of a file that had {size:,}")
    return content.getvalue()
