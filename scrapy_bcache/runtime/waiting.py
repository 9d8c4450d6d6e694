"""Waiting for threads, clocks and each other, with or without asyncio."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from scrapy.utils.asyncio import CallLaterResult, call_later, is_asyncio_available
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

T = TypeVar("T")

POLL_SECONDS = 0.005
PROBE_PATIENCE_SECONDS = 5.0


class Event:
    """Lets coroutines wait until some state may have changed. Each then looks at that state again."""

    def __init__(self) -> None:
        self._waiting: list[Deferred[None]] = []

    def next(self) -> "Deferred[None]":
        """Return a Deferred that fires the next time that this does."""
        self._waiting.append(Deferred())
        return self._waiting[-1]

    async def wait(self) -> None:
        """Wait until it fires."""
        await maybe_deferred_to_future(self.next())

    def fire(self) -> None:
        """Wake those who are waiting, in their order, once the code that is running now has let go."""
        waiting, self._waiting = self._waiting, []
        if waiting:
            call_later(0, _call_back, waiting)


def _call_back(waiting: "list[Deferred[None]]") -> None:
    for deferred in waiting:
        deferred.callback(None)


class Probe:
    """Lets one of many requests go to the server first, while the others wait to see what comes of it."""

    def __init__(self, on_impatience: Callable[[Any], None]) -> None:
        """`on_impatience` is given the probe, and is to `release` it, if its callback takes long."""
        self._on_impatience = on_impatience
        self._probe: object = None
        self._timer: CallLaterResult | None = None
        self._released = Event()

    async def take_or_wait(self, request: object) -> bool:
        """Return True at once if this request is to be the probe, or else False once the probe has ended."""
        if self._probe is None:
            self._probe = request
            return True
        await self._released.wait()
        return False

    def start_clock(self, request: object) -> None:
        """Note that a download has come back. The probe's callback may wait for the very pages that wait for it."""
        if request is self._probe and self._timer is None:
            self._timer = call_later(PROBE_PATIENCE_SECONDS, self._lose_patience)

    def _lose_patience(self) -> None:
        self._timer = None
        self._on_impatience(self._probe)

    def release(self, request: object) -> bool:
        """Let the others go on if this is the probe, and return whether it is."""
        if request is not self._probe:
            return False
        if self._timer is not None:
            self._timer.cancel()
        self._probe = self._timer = None
        self._released.fire()
        return True


async def result_of(future: "Future[T]") -> T:
    """Wait for the result of another thread."""
    if is_asyncio_available():
        return await asyncio.wrap_future(future)
    reactor = _reactor()
    done: Deferred[None] = Deferred()
    future.add_done_callback(lambda _: reactor.callFromThread(done.callback, None))
    await done
    return future.result()


async def sleep(seconds: float) -> None:
    """Wait for some seconds, whichever reactor runs the crawl."""
    if is_asyncio_available():
        await asyncio.sleep(seconds)
    else:
        await deferLater(_reactor(), seconds)


async def wait_while(busy: Callable[[], bool]) -> None:
    """Wait until `busy` returns False. It polls, as a waiting thread would hold up the exit after a second Ctrl-C."""
    while busy():
        await sleep(POLL_SECONDS)


def _reactor() -> Any:
    from twisted.internet import reactor

    return reactor
