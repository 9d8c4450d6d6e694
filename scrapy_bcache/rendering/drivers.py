"""The live driver in `meta["driver"]`, as scrapy-selenium offers it.

Most callbacks never touch it, so a browser doesn't wait for them. If one does, its page is opened again then.
From that moment the callback is known to need a driver, and its pages are rendered afresh and stay open for it.
"""

import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import call_later

from .. import upstream
from ..browser.errors import NoDriver
from ..browser.lease import DETACHED, DriverHandle, Lease

WATCH_SECONDS = 0.5
# For this many rounds of watching, a browser that others need waits for a callback that hasn't used it yet.
PATIENCE = 10
# After this many in a row with no sign of life, no callback is going to end a lease.
MAX_IDLE_ROUNDS = 2


class Memory(Protocol):
    """Keeps small JSON values for later crawls. If its storage fails, they are only learnt again."""

    async def recall(self, name: str) -> Any: ...

    def remember(self, name: str, value: Any) -> None: ...


class Drivers:
    """Gives each response its driver, and takes it back.

    `open_page` loads a request's page while the crawl waits. `is_needed` says whether pages wait for a browser.
    """

    def __init__(self, crawler: Crawler, open_page: Callable[[Request], Lease], is_needed: Callable[[], bool]) -> None:
        self._crawler = crawler
        self._open_page = open_page
        self._is_needed = is_needed
        self._handles: weakref.WeakKeyDictionary[Request, DriverHandle] = weakref.WeakKeyDictionary()
        self._used: dict[str, bool] = {}  # by callback: whether it used the driver the last time that it ran
        self._memories: dict[str, Memory] = {}  # by callback: where that is remembered
        self._late: Lease | None = None  # of the page that was last opened after its callback had ended
        crawler.signals.connect(self._on_response, signals.response_received)

    async def recall(self, request: Request, memory: Memory) -> None:
        """Find out, once for each callback, whether it used the driver in an earlier crawl."""
        name = callback_name(request)
        if name not in self._memories:
            used = await memory.recall(self._memory_name(name))
            self._used.setdefault(name, bool(used))
            self._memories[name] = memory

    def is_wanted(self, request: Request) -> bool:
        """Return whether the request's page should stay open for its callback."""
        return bool(request.meta.get("bcache_driver") or self._used.get(callback_name(request)))

    def give(self, request: Request, lease: Lease | None = None) -> None:
        """Put a driver in the request's meta, unless the spider has data of its own under that name."""
        open_page = partial(self._open, weakref.ref(request))  # the handle mustn't keep its request alive
        handle = DriverHandle(lease, open_page)
        self._handles[request] = handle
        has_own_data = "driver" in request.meta and not isinstance(request.meta["driver"], DriverHandle)
        if request.meta.get("bcache_driver") or not has_own_data:
            request.meta["driver"] = handle
        if lease:
            self._watch(request, handle, lease)

    def finished(self, request: Request) -> bool:
        """Note and return whether the callback, which has ended, used its driver."""
        handle = self._handles.get(request)
        if handle is None:
            return False
        self._note(request, handle.bcache_used)
        return handle.bcache_used

    def release(self, request: Request) -> None:
        """Take back the driver of a request whose callback has ended, if it has one."""
        if self._handles and (handle := self._handles.pop(request, None)):
            if handle.bcache_used:
                self._note(request, used=True)
            handle.quit()

    def _open(self, reference: "weakref.ref[Request]") -> Lease:
        request = reference()
        if request is None:
            raise NoDriver(DETACHED)
        in_callback = request in self._handles
        if in_callback:
            self._note(request, used=True)
        lease = self._open_page(request)
        lease.delivered = True
        if not in_callback:
            # Nothing tells when the shell or a pipeline is done, so only the latest such page stays open.
            if self._late:
                self._late.end(DETACHED)
            self._late = lease
        return lease

    def _note(self, request: Request, used: bool) -> None:
        if request.meta.get("bcache_driver"):  # it says for itself that it needs one, and nothing of other requests
            return
        name = callback_name(request)
        if used != self._used.get(name, False):
            self._used[name] = used
            if memory := self._memories.get(name):
                memory.remember(self._memory_name(name), used)

    def _memory_name(self, callback: str) -> str:
        return f"driver {self._crawler.spidercls.name} {callback}"

    def _watch(self, request: Request, handle: DriverHandle, lease: Lease, rounds: int = 0, idle: int = 0) -> None:
        """End a lease that no callback will end, as after IgnoreRequest, once others need the browser."""
        engine = self._crawler.engine
        if lease.ended.is_set() or not engine or not engine.spider:
            return
        is_with_engine = upstream.is_in_progress(engine, request)
        was_just_used = time.monotonic() - lease.last_use < WATCH_SECONDS
        idle = 0 if is_with_engine or was_just_used else idle + 1

        is_abandoned = idle >= MAX_IDLE_ROUNDS
        is_unused = rounds >= PATIENCE and not handle.bcache_used
        if (is_abandoned or is_unused) and self._is_needed():
            lease.end()
        else:
            call_later(WATCH_SECONDS, self._watch, request, handle, lease, rounds + 1, idle)

    def _on_response(self, request: Request) -> None:
        """Note that a driver has got past the downloader middlewares, so that `drop_driver` leaves it its browser."""
        if self._handles and (handle := self._handles.get(request)) and handle.bcache_lease:
            handle.bcache_lease.delivered = True


def drop_driver(request: Request) -> None:
    """Forget the driver in copied meta. If no callback got it, this is a retry or redirect, and none will."""
    handle = request.meta.get("driver")
    if isinstance(handle, DriverHandle):
        del request.meta["driver"]
        if handle.bcache_lease and not handle.bcache_lease.delivered:
            handle.quit()


def callback_name(request: Request) -> str:
    """Return the name of the method that gets a request's response. Each rule of a CrawlSpider has its own."""
    callback = getattr(request.callback, "func", request.callback)  # a partial has no name
    name = getattr(callback, "__name__", "parse")
    return f"rule {request.meta['rule']}" if name == "_callback" and "rule" in request.meta else name
