"""Waiting that works under any reactor, and under none."""

from collections.abc import Callable

from .render_threads import sleep

POLL_SECONDS = 0.005


async def wait_while(busy: Callable[[], bool]) -> None:
    """Polls, because a thread that waited instead would hold up the exit after a second Ctrl-C."""
    while busy():
        await sleep(POLL_SECONDS)
