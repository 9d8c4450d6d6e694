"""Waiting for threads, clocks and each other, with or without asyncio."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from scrapy.utils.asyncio import call_later, is_asyncio_available
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

T = TypeVar("T")

POLL_SECONDS = 0.005


class Bell:
    """Lets coroutines wait until some state may have changed. Each then looks at that state again."""

    def __init__(self) -> None:
        self._waiting: list[Deferred[None]] = []

    def listen(self) -> "Deferred[None]":
        """Return a Deferred that fires after the next ring."""
        self._waiting.append(Deferred())
        return self._waiting[-1]

    async def wait(self) -> None:
        """Wait for the next ring."""
        await maybe_deferred_to_future(self.listen())

    def ring(self) -> None:
        """Wake those who are waiting, in their order, once the code that is running now has let go."""
        waiting, self._waiting = self._waiting, []
        if waiting:
            call_later(0, _fire, waiting)


def _fire(waiting: "list[Deferred[None]]") -> None:
    for deferred in waiting:
        deferred.callback(None)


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
