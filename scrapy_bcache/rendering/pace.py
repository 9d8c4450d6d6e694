"""Download delays, kept at the moment that a browser really asks.

Scrapy spaces requests as it hands them over. Those that then wait for a browser would leave in a burst.
"""

import threading
import time


class Pace:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free_at: dict[str, float] = {}

    def reserve(self, slot: str, delay: float) -> float:
        """Take the slot's next turn, and return the seconds until it comes."""
        now = time.monotonic()
        with self._lock:
            self._free_at = {name: moment for name, moment in self._free_at.items() if moment > now}
            turn = self._free_at.get(slot, now)
            self._free_at[slot] = turn + delay
        return turn - now
