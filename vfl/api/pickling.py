"""The guards that keep partners' tables and passwords out of an estimator's pickle and text.

A pickle gets stored and handed on, so it must not hold other organisations' rows, nor a URL with
the password to them. But a parallel search also pickles estimators, to send them to its worker
processes, and those need the tables. joblib does that with a pickler of its own, which alone is
taught to carry them.
"""

import secrets
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

from joblib.externals.loky.backend import reduction

from protocol.errors import InputError
from vfl.runtime.pools import PoolHandle
from vfl.tables.foreign import is_frame
from vfl.tables.locations import may_hold_secret, shown

# The pickles of release 0.2 name a `PoolHandle` as `vfl.local.standing.Standing`.
_FORMER_MODULE = ModuleType("vfl.local.standing")
vars(_FORMER_MODULE)["Standing"] = PoolHandle
sys.modules[_FORMER_MODULE.__name__] = _FORMER_MODULE


@dataclass(frozen=True, repr=False)
class OmittedTable:
    """The placeholder that an unpickled estimator has in place of a DataFrame or a URL."""

    # Random, so that joblib's cache never takes estimators with different tables for the same.
    token: str

    def __repr__(self) -> str:
        return "<a table that the pickle left out>"


class _GuardedTable:
    """A table in an estimator's state, on its way into a pickle or a copy."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def __reduce__(self) -> tuple[Any, ...]:
        return OmittedTable, (secrets.token_hex(16),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


reduction.register(_GuardedTable, lambda guarded: (_GuardedTable, (guarded.table,)))


class _MaskedUrl(str):
    """A URL whose `repr` leaves out its password. A copy of it is plain text again."""

    def __repr__(self) -> str:
        return repr(shown(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def mask_urls(argument: Any) -> Any:
    """Return an equal argument that prints no password, or the same one if it holds none."""
    if any(map(may_hold_secret, _leaves(argument))):
        return _replace(argument, may_hold_secret, _MaskedUrl)
    return argument


def guard_tables(argument: Any) -> Any:
    """Return the argument with its DataFrames and secret URLs wrapped, for `__getstate__`."""
    return _replace(
        argument, lambda value: is_frame(value) or may_hold_secret(value), _GuardedTable
    )


def unguard_tables(argument: Any) -> Any:
    """Undo `guard_tables`, for `__setstate__`."""
    return _replace(argument, lambda value: isinstance(value, _GuardedTable), lambda one: one.table)


def require_tables(name: str, argument: Any) -> None:
    """Refuse the estimator's argument `name` if a pickle has left out any of its tables."""
    if any(isinstance(value, OmittedTable) for value in _leaves(argument)):
        raise InputError(
            "this estimator comes from a pickle, which holds no partner's table or password: "
            f"give the tables again with set_params({name}=...), or give paths before pickling"
        )


def _leaves(value: Any) -> Iterator[Any]:
    """Yield every value within nested mappings, lists and tuples."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


def _replace(value: Any, matches: Callable[[Any], bool], replacement: Callable[[Any], Any]) -> Any:
    """Replace every value that `matches` within nested mappings, lists and tuples."""
    if matches(value):
        return replacement(value)
    if isinstance(value, Mapping):
        return {key: _replace(item, matches, replacement) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_replace(item, matches, replacement) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value
