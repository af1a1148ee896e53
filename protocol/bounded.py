"""A bounded queue between two threads. `queue.Queue` costs online scoring a tenth of its time."""

import queue
from typing import Generic, TypeVar

T = TypeVar("T")


class BoundedQueue(Generic[T]):
    """Both calls raise `queue.Empty` when their time is up."""

    def __init__(self, size: int) -> None:
        self._items: queue.SimpleQueue[T] = queue.SimpleQueue()
        self._room: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(size):
            self._room.put(None)

    def put(self, item: T, timeout: float) -> None:
        self._room.get(timeout=timeout)
        self._items.put(item)

    def get(self, timeout: float | None = None) -> T:
        item = self._items.get(timeout=timeout)
        self._room.put(None)
        return item

    def empty(self) -> bool:
        return self._items.empty()
