"""Hold requests back, so that a replay takes the same turns as the crawl that it repeats.

A request waits here for one of two things: a step that came before its page, or the other link to its page that got
past the dupe filter last time. If the crawl runs out of everything else first, it goes on without.
"""

import time
from collections.abc import Callable, Hashable
from enum import IntEnum
from typing import NamedTuple
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.exceptions import IgnoreRequest
from scrapy.utils.asyncio import call_later, create_looping_call

from .. import upstream
from ..model.route import ROUTE_META
from ..runtime.context import Crawl
from ..runtime.scheduling import watch_scheduled
from ..runtime.waiting import wait_while

# Code that waits for a held request's callback would keep the crawl from ever running out of work. So a crawl in which
# nothing has happened for this long counts as out of work. It is longer than a callback usually sleeps.
STALL_SECONDS = 5.0
CHECKS_IN_A_STALL = 10
MAX_SECOND_LOOKS = 100  # at all the held requests; each takes as long as looking them all up


class Reason(IntEnum):
    """Why a request waits. When the crawl has nothing else left, it gives up waiting in this order."""

    BETTER_PAGE = 1  # for a step, and it has another page if that doesn't come
    LINK_WITH_PAGE = 2  # for another link, and it has a page of its own from an earlier crawl
    LINK = 3  # for another link, and it has no page
    STEP = 4  # for a step, and it has no page without that


class Wait(NamedTuple):
    """What a request waits for."""

    awaited: Hashable  # the id of a step, or the fingerprint of a page
    reason: Reason
    on_giving_up: Callable[[Request], None] | None = None
    may_be_outdated: Callable[[], bool] | None = None  # says whether other steps have been made since it began


class _Held(NamedTuple):
    request: Request
    wait: Wait


class Queue:
    """The requests that one crawl holds back. It listens to the engine only once there may be any."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self.length = 0
        self._held: dict[Hashable, list[_Held]] = {}  # by what they wait for; see `has` for the empty lists
        self._to_catch: WeakKeyDictionary[Request, Wait] = WeakKeyDictionary()
        self._wakers: WeakKeyDictionary[Request, Hashable] = WeakKeyDictionary()
        self._woken: list[Request] = []
        self._watchdog = create_looping_call(self._check_for_stall)
        self._is_listening = False
        self._is_stopped = False
        self._second_looks = 0
        self._arrivals = 0
        self._last_progress = time.monotonic()

    # Holding

    def has(self, awaited: Hashable) -> bool:
        """Return whether something is awaited: a request waits for it, is about to, or is on its way to bring it."""
        return awaited in self._held

    def hold(self, request: Request, wait: Wait) -> None:
        """Keep a request that would have gone to the scheduler, until `wake` is called with what it awaits."""
        self._listen()
        self._held.setdefault(wait.awaited, []).append(_Held(request, wait))
        self.length += 1
        if self._is_stopped:
            self.stop()

    def catch(self, request: Request, wait: Wait) -> None:
        """Like `hold`, for a request that the engine has to be given, such as a redirect's. It is caught on its way."""
        self._listen()
        self._to_catch[request] = wait
        self._held.setdefault(wait.awaited, [])

    async def wait_in_place(self, is_awaited: Callable[[], bool]) -> None:
        """Wait for as long as something is awaited and the crawl makes progress, for a request that can't be held."""
        self._last_progress = time.monotonic()
        await wait_while(lambda: is_awaited() and not self._has_stalled())

    def _listen(self) -> None:
        if not self._is_listening:
            self._is_listening = True
            watch_scheduled(self._crawl.crawler, self._scheduled)
            self._crawl.crawler.signals.connect(self._scheduler_empty, signals.scheduler_empty)
            self._watchdog.start(STALL_SECONDS / CHECKS_IN_A_STALL, now=False)

    def _scheduled(self, request: Request) -> None:
        if self._wakers and request in self._wakers:
            self.wake(self._wakers.pop(request))
        wait = self._to_catch.pop(request, None) if self._to_catch else None
        if wait is not None and self.has(wait.awaited) and not self._is_stopped:
            self.hold(request, wait)
            raise IgnoreRequest

    # Waking

    def wake(self, awaited: Hashable) -> None:
        """Let the requests go that wait for something, once the code that is running now has let go."""
        held = self._held.pop(awaited, None)
        if held:
            self._let_go(held)
            call_later(0, self._schedule_woken)

    def wake_after(self, request: Request, awaited: Hashable) -> None:
        """Like `wake`, but only when a request has reached the scheduler. Until then, others can wait for it."""
        self._listen()
        self._wakers[request] = awaited
        self._held.setdefault(awaited, [])

    def give_up_first(self, awaited: Hashable) -> bool:
        """Let go the request that has waited longest for something. Return False if none waits for that."""
        held = self._held.get(awaited)
        if not held:
            return False
        first = held.pop(0)
        self._let_go([first])
        if first.wait.on_giving_up is not None:
            first.wait.on_giving_up(first.request)
        call_later(0, self._schedule_woken)
        return True

    def wake_all_awaiting_steps(self) -> None:
        """Have the requests that wait for steps looked up again, since a new step may have made that pointless."""
        steps = [awaited for awaited in self._held if isinstance(awaited, str)]  # a page's fingerprint is bytes
        for step in steps:
            self.wake(step)

    def _let_go(self, held: list[_Held]) -> None:
        self._woken += [one.request for one in held]
        self.length -= len(held)

    def _schedule_woken(self) -> None:
        woken, self._woken = self._woken, []
        for request in woken:
            self._crawl.schedule(request)

    # Giving up

    def _scheduler_empty(self) -> None:
        # This comes just before `spider_idle`, which the spider mustn't get while it has requests here.
        while (self.length or self._woken) and self._crawl.engine.spider_is_idle():
            if not self._woken:
                self._give_up_least()
            self._schedule_woken()  # if the dupe filter drops them all, the spider is still idle

    def _check_for_stall(self) -> None:
        if self._has_stalled() and self.length and not upstream.is_downloading(self._crawl.engine):
            self._give_up_least()
            self._schedule_woken()

    def _has_stalled(self) -> bool:
        if self._arrivals != self._crawl.arrivals:
            self._arrivals, self._last_progress = self._crawl.arrivals, time.monotonic()
        return time.monotonic() - self._last_progress >= STALL_SECONDS

    def _give_up_least(self) -> None:
        """Let those go that have the least to gain by waiting."""
        least = min(one.wait.reason for held in self._held.values() for one in held)
        # A request may have copies from two crawls, and be waiting for the one while the other's steps have come.
        if least is Reason.STEP and self._second_looks < MAX_SECOND_LOOKS and self._let_go_if(_may_be_outdated):
            self._second_looks += 1
            return
        for request, wait in self._let_go_if(lambda wait: wait.reason is least):
            if wait.on_giving_up is not None:
                wait.on_giving_up(request)

    def _let_go_if(self, may_leave: Callable[[Wait], bool]) -> list[_Held]:
        """Let some of the held requests go, and return those."""
        all_leaving = []
        for awaited, held in list(self._held.items()):
            leaving = [one for one in held if may_leave(one.wait)]
            staying = [one for one in held if not may_leave(one.wait)]
            if staying:
                self._held[awaited] = staying
            elif leaving:
                del self._held[awaited]
            all_leaving += leaving
        self._let_go(all_leaving)
        return all_leaving

    def stop(self) -> None:
        """Give all that is left to the scheduler, which a paused crawl saves."""
        self._is_stopped = True
        if self._watchdog.running:
            self._watchdog.stop()
        for awaited in list(self._held):
            self._let_go(self._held.pop(awaited))
        self._schedule_woken()


def _may_be_outdated(wait: Wait) -> bool:
    return wait.may_be_outdated is not None and wait.may_be_outdated()


def mark_as_having_waited(request: Request) -> None:
    """Note on a request that its step hasn't come, so that its next lookup doesn't hold it back again."""
    request.meta[ROUTE_META] = {**request.meta[ROUTE_META], "has_waited": True}
