"""Live browsers for callbacks, and the object that a spider finds in `meta["driver"]`."""

import threading
import time
from collections.abc import Callable
from typing import Any

from .errors import NoDriver

RETURNED = 'the browser in meta["driver"] went back to the pool when its callback ended'
RECALLED = (
    'the browser in meta["driver"] was taken back, as it kept other pages waiting for longer than '
    "DOWNLOAD_TIMEOUT; raise that or BCACHE_BROWSERS"
)
DETACHED = 'this meta["driver"] has outlived its response; use it in the callback that gets the response'


class Lease:
    """A browser that stays on its page until a callback is done."""

    def __init__(self, driver: Any, on_end: Callable[[], None] = lambda: None) -> None:
        self.driver = driver
        self.ended = threading.Event()
        self.reason = RETURNED
        self.last_use = time.monotonic()
        self.delivered = False  # the response got past the downloader middlewares
        self._on_end = on_end

    def end(self, reason: str = RETURNED) -> None:
        """Give the browser back. `reason` is the message for anybody who uses it afterwards."""
        if not self.ended.is_set():
            self.reason = reason
            self.ended.set()
            self._on_end()


class DriverHandle:
    """Acts as a Selenium driver on a response's page, which is opened at the first use if it isn't open.

    Its own attributes start with `bcache_`, so that they hide none of the driver's.
    """

    def __init__(self, lease: Lease | None = None, open_page: Callable[[], Lease] | None = None) -> None:
        self.bcache_lease = lease
        self.bcache_open = open_page
        self.bcache_used = False

    def __getattr__(self, name: str) -> Any:
        lease = vars(self).get("bcache_lease")  # while it is being copied, it has no attributes yet
        is_live = lease is not None and not lease.ended.is_set()
        # Libraries probe objects for names such as `_asdict`, which is no reason to open a browser.
        if name.startswith("__") or (name.startswith("_") and not is_live):
            raise AttributeError(name)
        if lease is None or not is_live:
            lease = self.bcache_new_lease()
        self.bcache_used = True
        lease.last_use = time.monotonic()
        return getattr(lease.driver, name)

    def bcache_new_lease(self) -> Lease:
        # Opening the page again would silently undo what the spider has done on it.
        if self.bcache_lease and self.bcache_used:
            raise NoDriver(self.bcache_lease.reason)
        if self.bcache_open is None:
            raise NoDriver(DETACHED)
        self.bcache_lease = self.bcache_open()
        return self.bcache_lease

    def quit(self) -> None:
        """Give the browser back. It isn't the spider's to end, as other pages need it."""
        if self.bcache_lease:
            self.bcache_lease.end()

    def __deepcopy__(self, memo: object) -> "DriverHandle":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return DriverHandle, ()

    def __repr__(self) -> str:
        return "<live browser>" if self.bcache_lease and not self.bcache_lease.ended.is_set() else "<no browser>"
