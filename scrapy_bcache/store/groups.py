"""Groups of pages that are likely to be alike, such as those of one site, and what a process has seen of each."""

import hashlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from cachetools import LRUCache

MAX_RECENT_GROUPS = 1000

T = TypeVar("T")


def group_name(policy: int, *parts: object) -> bytes:
    """Return the name of a policy's group, given what its pages have in common. It is stored with their base."""
    text = " ".join(map(str, (policy, *parts)))
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()


class RecentGroups:
    """What is remembered of the groups that were saved to last. Forgetting one only makes its pages a little larger."""

    def __init__(self) -> None:
        self._by_group: LRUCache[bytes, Any] = LRUCache(MAX_RECENT_GROUPS)
        self._lock = threading.Lock()  # several threads may save to one store

    def of(self, group: bytes, make: Callable[[], T]) -> T:
        """Return what is remembered of a group, which `make` gives if that is nothing yet."""
        with self._lock:
            if group not in self._by_group:
                self._by_group[group] = make()
            remembered: T = self._by_group[group]
            return remembered
