"""The `kernel` decorator, which compiles a hot loop with numba and caches the result on disk.

A compiled kernel contains the functions that it calls and the constants that it reads, but numba's
cache watches only the kernel's own file. Here a cached kernel is filed under a digest of its module
and of all of our modules that this one imports, directly or not.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_PACKAGES = ("protocol.", "parties.")
# Imports are found without `ast`. In Python 3.11.5 to 3.11.7 it raises SystemError if another
# thread parses at the same time, as Dask's may (CPython's gh-106905).
_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function` on first use, to run without the GIL. `options` go to `numba.njit`.

    The compiled code is cached if there is a folder to write to. Without one, each process compiles
    afresh. A shared temporary folder would not be safe instead: numba's cache is pickled code, so
    whoever can write to it can run code as this party.
    """
    compiled = numba.njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # numba's "no locator available"
        compiled._cache = _KernelCache(function)  # as `cache=True` does with numba's own class
    return compiled


class _KernelCache(FunctionCache):
    """numba's cache of one function, keyed by all the source that the function can reach."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # The digest is in the files' names, and not only in the index. numba writes the index
        # before the code, so a full disk could leave a new index that points at old code.
        digest = _source_digest(function.__module__)
        name = f"{self._impl.filename_base}-{digest}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, digest)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # such as a full disk: the next process compiles again
            super().save_overload(sig, data)


@cache
def _source_digest(module: str) -> str:
    """A digest of numba's version, and of the source of `module` and all that it imports."""
    modules = {module}
    unread = [module]
    while unread:
        new_modules = _imports(unread.pop()) - modules
        modules |= new_modules
        unread.extend(new_modules)
    sources = [_source(name) for name in sorted(modules)]
    return hashlib.sha256(b"\0".join([numba.__version__.encode(), *sources])).hexdigest()[:16]


@cache
def _imports(module: str) -> set[str]:
    """Those of our modules that `module` imports at its top level."""
    names = set()
    for package, listed in _IMPORT.findall(_source(module).decode()):
        prefix = f"{package}." if package else ""
        names |= {package, *(prefix + name for name in re.findall(r"[\w.]+", listed))}
    return {name for name in names if name.startswith(_PACKAGES) and name in sys.modules}


def _source(module: str) -> bytes:
    return Path(str(sys.modules[module].__file__)).read_bytes()
