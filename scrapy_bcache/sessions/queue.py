"""Hold requests back, so that a replay takes the same turns as the crawl that it repeats.

A request waits here for one of two things: a step that came before its page, or the other link to its page that got
past the dupe filter last time. If the crawl runs out of everything else first, it goes on without.
"""

from collections.abc import Callable, Hashable
from enum import IntEnum
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.utils.asyncio import call_later, create_looping_call

from .. import upstream
from ..crawl.coordinator import Coordinator
from ..model.route import ROUTE_META
from .steps import Session

# Code that waits for a held request's callback would keep the crawl from ever running out of work.
STALL_SECONDS = 0.5


class Wait(IntEnum):
    """Why a request waits. When the crawl has nothing else left, it gives up waiting in this order."""

    BETTER_PAGE = 1  # for a step, and it has another page if that doesn't come
    OTHER_LINK = 2
    STEP = 3


class Queue:
    """The requests that one crawl holds back."""

    def __init__(self, crawler: Crawler) -> None:
        self._coordinator = Coordinator.of(crawler)
        self._crawl = self._coordinator.crawl
        self.expects_links = False  # the crawl is finding known pages, which may have the links that are waited for
        self._to_hold: WeakKeyDictionary[Request, tuple[Hashable, Wait]] = WeakKeyDictionary()
        self._wakers: WeakKeyDictionary[Request, Hashable] = WeakKeyDictionary()
        self._waiting: dict[Hashable, list[tuple[Request, Wait]]] = {}
        self._woken: list[Request] = []
        self._arrivals = -1
        self._is_sequential = crawler.settings.getint("CONCURRENT_REQUESTS") == 1
        self._ticker = create_looping_call(self._tick)
        crawler.signals.connect(self._scheduled, signals.request_scheduled)
        crawler.signals.connect(self._scheduler_empty, signals.scheduler_empty)

    def may_reorder(self, session: Session) -> bool:
        """Return whether a session's requests may be held back.

        One at a time, a crawl has an order of its own, on which the site's answers may depend. And after a step that is
        new, no page is worth waiting for.
        """
        return self._crawl.options.offline or not (self._is_sequential or session.has_new_step)

    def release(self, is_meant: Callable[[Request], bool]) -> None:
        """Let some requests go now, whatever they wait for."""
        for awaited, waiting in list(self._waiting.items()):
            self._woken += [request for request, _ in waiting if is_meant(request)]
            self._waiting[awaited] = [one for one in waiting if not is_meant(one[0])]
        call_later(0, self._schedule_woken)

    def hold(self, request: Request, awaited: Hashable, why: Wait) -> None:
        """Keep a request from the scheduler, when it gets there, until `wake` is called with what it awaits."""
        self._to_hold[request] = awaited, why
        self._waiting.setdefault(awaited, [])

    def hold_behind(self, request: Request, awaited: Hashable) -> bool:
        """Keep a request behind an earlier one of its callback's, if that is still waiting. Return whether it is."""
        if awaited in self._waiting:
            self.hold(request, awaited, Wait.OTHER_LINK)
        return awaited in self._waiting

    def wake(self, awaited: Hashable) -> None:
        """Let the requests go that wait for something, once the code that is running now has let go."""
        if awaited in self._waiting:
            self._woken += [request for request, _ in self._waiting.pop(awaited)]
            call_later(0, self._schedule_woken)

    def wake_after(self, request: Request, awaited: Hashable) -> None:
        """Like `wake`, but only when a request has reached the scheduler, and so is first at the dupe filter."""
        if awaited in self._waiting:
            self._wakers[request] = awaited

    def _scheduled(self, request: Request) -> None:
        if self._wakers and request in self._wakers:
            self.wake(self._wakers.pop(request))
        awaited, why = self._to_hold.pop(request, (None, None)) if self._to_hold else (None, None)
        if why is not None and awaited in self._waiting:
            self._waiting[awaited].append((request, why))
            if not self._ticker.running:
                self._ticker.start(STALL_SECONDS, now=False)
            raise IgnoreRequest

    def _schedule_woken(self) -> None:
        woken, self._woken = self._woken, []
        for request in woken:
            try:
                self._crawl.engine.crawl(request)
            except RuntimeError:  # the spider is closing
                upstream.enqueue_while_closing(self._crawl.engine, request)

    def _scheduler_empty(self) -> None:
        # This comes just before `spider_idle`, which the spider mustn't get while it has requests here.
        if (self._waiting or self._woken) and self._crawl.engine.spider_is_idle():
            self._give_up()

    def _tick(self) -> None:
        arrivals, self._arrivals = self._arrivals, self._coordinator.arrivals
        if arrivals == self._arrivals and self._waiting and not upstream.is_downloading(self._crawl.engine):
            self._give_up()

    def _give_up(self) -> None:
        """Schedule those who wait for the least. If the dupe filter drops them all, go on to the next."""
        if not self._woken:
            self._release_least()
        self._schedule_woken()
        while self._waiting and self._crawl.engine.spider_is_idle():
            self._release_least()

    def _release_least(self) -> None:
        least = min((why for waiting in self._waiting.values() for _, why in waiting), default=None)
        self.expects_links &= least is not Wait.OTHER_LINK
        for awaited, waiting in list(self._waiting.items()):
            for request in (request for request, why in waiting if why is least):
                request.meta[ROUTE_META] = {**request.meta[ROUTE_META], "has_waited": least is not Wait.OTHER_LINK}
                self._woken.append(request)
            self._waiting[awaited] = [one for one in waiting if one[1] is not least]
            if not self._waiting[awaited]:
                del self._waiting[awaited]
        self._schedule_woken()

    def stop(self) -> None:
        """Give all that is left to the scheduler, which a paused crawl saves."""
        if self._ticker.running:
            self._ticker.stop()
        for awaited in list(self._waiting):
            self._woken += [request for request, _ in self._waiting.pop(awaited)]
        self._schedule_woken()
