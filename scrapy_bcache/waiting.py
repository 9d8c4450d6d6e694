"""Waiting for threads and clocks, with or without asyncio."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from scrapy.utils.asyncio import is_asyncio_available
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

T = TypeVar("T")

POLL_SECONDS = 0.005


async def result_of(future: "Future[T]") -> T:
    if is_asyncio_available():
        return await asyncio.wrap_future(future)
    reactor = _reactor()
    done: Deferred[None] = Deferred()
    future.add_done_callback(lambda _: reactor.callFromThread(done.callback, None))
    await done
    return future.result()


async def sleep(seconds: float) -> None:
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
