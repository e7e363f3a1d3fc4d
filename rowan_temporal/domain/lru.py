"""A cache that forgets what was used longest ago."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Lru(Generic[K, V]):
    def __init__(self, capacity: int) -> None:
        self._capacity, self._weight = capacity, 0
        self._items: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        if key not in self._items:
            return None
        self._items.move_to_end(key)
        return self._items[key][0]

    def put(self, key: K, value: V, weight: int = 1) -> V:
        self.drop(key)
        self._items[key] = value, weight
        self._weight += weight
        while self._weight > self._capacity and len(self._items) > 1:
            self.drop(next(iter(self._items)))
        return value

    def drop(self, key: K) -> None:
        if item := self._items.pop(key, None):
            self._weight -= item[1]
