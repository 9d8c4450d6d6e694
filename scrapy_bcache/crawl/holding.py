"""Hold a callback's output until it is known to be right."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, closing, suppress
from typing import Any

from scrapy import Request
from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.misc import arg_to_iter
from twisted.internet.defer import Deferred

from ..errors import TrimmedPageMiss
from ..tracking.page import Page
from .leftovers import make_plain, plain_copy


class Held:
    """Output, each item with the values that it would have had on reaching the pipelines.

    A callback may change an item after yielding it. Under asyncio, Scrapy queues items and passes them on when
    the callback waits or ends or the queue is full. Otherwise it passes on each at once.
    """

    def __init__(self, page: Page, concurrent_items: int) -> None:
        self._page = page
        self._queue_size = 2 * concurrent_items if is_asyncio_available() else 0
        self._outputs: list[Any] = []
        self._copies: list[Any] = []
        self.error: Exception | None = None

    async def collect(self, outputs: AsyncIterator[Any]) -> None:
        try:
            async for output in outputs:
                if self._page.miss:
                    break
                if len(self._outputs) - len(self._copies) >= self._queue_size > 0:
                    self.freeze()
                self._outputs.append(output)
                if not self._queue_size:
                    self.freeze()
        except Exception as error:
            self.error = error

    def freeze(self) -> None:
        with suppress(TrimmedPageMiss):  # the page remembers its own, and has reported another page's
            for output in self._outputs[len(self._copies) :]:
                self._copies.append(output if isinstance(output, Request) else plain_copy(output))

    def resolve(self) -> list[Any]:
        """The output with its leftover tags read, which may be what misses."""
        resolved = []
        try:
            for output, frozen in zip(self._outputs, self._copies, strict=False):
                resolved.append(output if _is_same(output, frozen) else frozen)
            for output in self._outputs[len(self._copies) :]:
                resolved.append(output if isinstance(output, Request) else make_plain(output))
        except TrimmedPageMiss as miss:
            self.error = self.error or miss
        return resolved


def _is_same(item: Any, frozen: Any) -> bool:
    try:
        return item is frozen or bool(item == frozen and repr(item) == repr(frozen))
    except (TypeError, ValueError):  # arrays and the like don't compare
        return False


async def outputs_of(callback: Callable[..., Any], /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    """Run any kind of callback, with none of it before the first output is asked for."""
    result = callback(*args, **kwargs)
    while inspect.isawaitable(result):
        result = await (maybe_deferred_to_future(result) if isinstance(result, Deferred) else result)
    if inspect.isasyncgen(result):
        async with aclosing(result):
            async for output in result:
                yield output
    elif inspect.isgenerator(result):
        with closing(result):
            for output in result:
                yield output
    else:
        for output in arg_to_iter(result):
            yield output
