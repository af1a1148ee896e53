"""The garbage collector's setting for a process that runs nothing but `vfl`."""

import gc

_YOUNG_COLLECTIONS_A_FULL_ONE = 100


def make_full_collections_rare() -> None:
    """Spare the process most full collections, during which its peers wait.

    The libraries' modules hold so many objects that a full collection takes tens of milliseconds,
    and Python's default would run several in a short job. Young objects are collected as before.
    """
    first, second, _ = gc.get_threshold()
    gc.set_threshold(first, second, _YOUNG_COLLECTIONS_A_FULL_ONE)
