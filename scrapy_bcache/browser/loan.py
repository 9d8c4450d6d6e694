"""What a spider finds in `meta["driver"]`."""

import threading
import time
from typing import Any

from .errors import NoDriver

NOT_ASKED = (
    'meta["driver"] is not a live browser, as browsers are shared and pages may come from the cache; '
    'make the request with meta={"bcache_driver": True}, or use its script and wait_until'
)
RETURNED = 'the browser in meta["driver"] went back to the pool when its callback ended'
RECALLED = (
    'the browser in meta["driver"] was taken back, as it kept other pages waiting for longer than '
    "DOWNLOAD_TIMEOUT; raise that or BCACHE_BROWSERS"
)


class Loan:
    """A browser that stays on its page until the borrower is done."""

    def __init__(self, driver: Any) -> None:
        self.driver = driver
        self.ended = threading.Event()
        self.reason = RETURNED
        self.last_use = time.monotonic()
        self.delivered = False  # the response got past the downloader middlewares

    def end(self, reason: str = RETURNED) -> None:
        if not self.ended.is_set():
            self.reason = reason
            self.ended.set()


class DriverHandle:
    """Acts as the Selenium driver while a loan lasts, and otherwise says how to get one."""

    def __init__(self, loan: Loan | None = None) -> None:
        self.bcache_loan = loan

    def __getattr__(self, name: str) -> Any:
        loan = vars(self).get("bcache_loan")
        live = loan is not None and not loan.ended.is_set()
        if name.startswith("__") or (name.startswith("_") and not live):
            raise AttributeError(name)
        if loan is None or not live:
            raise NoDriver(loan.reason if loan else NOT_ASKED)
        loan.last_use = time.monotonic()
        return getattr(loan.driver, name)

    def __deepcopy__(self, memo: object) -> "DriverHandle":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return DriverHandle, ()

    def __repr__(self) -> str:
        return "<live browser>" if self.bcache_loan and not self.bcache_loan.ended.is_set() else "<no browser>"
