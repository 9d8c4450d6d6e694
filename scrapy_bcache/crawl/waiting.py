"""Waiting that works under any reactor, and under none."""

from collections.abc import Callable

from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

POLL_SECONDS = 0.005


async def wait_while(busy: Callable[[], bool]) -> None:
    """Polls, because a thread that waited instead would hold up the exit after a second Ctrl-C."""
    while busy():
        pause: Deferred[None] = Deferred()
        call_later(POLL_SECONDS, pause.callback, None)
        await maybe_deferred_to_future(pause)
