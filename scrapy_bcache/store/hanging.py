"""Stop waiting for a server that hangs.

A timeout alone isn't enough. A crawl tries its cache again every few seconds, and would sit out the timeout each time.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..errors import StoreError

# How long a database or an object store may keep silent.
TIMEOUT_SECONDS = 30
# A refusal comes at once, so a failure that took this long was a timeout.
SLOW_SECONDS = 3.0


class Breaker:
    """A circuit breaker. After a call times out, the next ones fail at once, until a probe on a thread is answered."""

    def __init__(self, label: str, probe: Callable[[], object]) -> None:
        self._label = label
        self._probe = probe
        self._is_hanging = False
        self._probing = threading.Lock()

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Wrap one call to the server. While it hangs, raise StoreError instead."""
        if self._is_hanging:
            if self._probing.acquire(blocking=False):
                threading.Thread(target=self._run_probe, name="bcache-probe", daemon=True).start()
            raise StoreError(f"{self._label}: the server doesn't answer")
        with self._timed():
            yield

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        except Exception:
            self._is_hanging = time.monotonic() - started >= SLOW_SECONDS
            raise

    def _run_probe(self) -> None:
        # Whatever else is wrong, the next real call will find and report it.
        with suppress(Exception), self._timed():
            self._probe()
            self._is_hanging = False
        self._probing.release()
