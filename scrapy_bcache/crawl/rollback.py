"""Undo what a callback has done, where that can be trusted."""

import asyncio
import sys
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from .author import is_users_module
from .snapshot import Opaque, Snapshot, TooBig, Walker

# In elements. An unchanged spider seldom misses, so its hits don't pay for copying more than this.
STEADY_BUDGET = 5000


class Journal:
    """Follows some state through a callback that may pause while others run."""

    def __init__(self, take: Callable[[], Snapshot]) -> None:
        self._take = take
        self.obstacle: str | None = None
        self._start = self._snapshot()

    def _snapshot(self) -> Snapshot:
        try:
            return self._take()
        except TooBig:
            self.obstacle = "the spider's state is too large to copy for every page"
        except Opaque as error:
            self.obstacle = f"the spider holds {error}, which can't be copied"
        return Snapshot([])

    def pause(self, awaited: object) -> None:
        if self.obstacle is None:
            # What changes while it waits for tasks of its own may be their doing.
            has_tasks = isinstance(awaited, asyncio.Task) or type(awaited).__name__ == "_GatheringFuture"
            self._has_written = has_tasks or self._start.changed()
            self._paused = self._snapshot() if self._has_written else self._start

    def resume(self) -> None:
        if self.obstacle is None and self._paused.changed():
            if self._has_written:
                self.obstacle = "other callbacks changed the same state while this one was waiting"
            else:
                self._start = self._snapshot()

    def restore(self) -> None:
        self._start.restore()


class Rollback:
    def __init__(self, journals: list[Journal]) -> None:
        self._journals = journals

    @property
    def obstacle(self) -> str | None:
        """Why undoing can't be trusted, if it can't."""
        return next((journal.obstacle for journal in self._journals if journal.obstacle), None)

    def undo(self) -> None:
        for journal in self._journals:
            journal.restore()

    @types.coroutine
    def follow(self, work: Coroutine[Any, Any, None], on_pause: Callable[[], None]) -> Generator[Any, Any, None]:
        """Await `work`, noticing each time that it lets other code run."""
        step: Callable[[Any], Any] = work.send
        value = None
        while True:
            try:
                awaited = step(value)
            except StopIteration:
                return
            on_pause()
            for journal in self._journals:
                journal.pause(awaited)
            try:
                step, value = work.send, (yield awaited)
            except BaseException as error:
                step, value = work.throw, error
            for journal in self._journals:
                journal.resume()


class Rollbacks:
    """Starts rollbacks for one spider."""

    def __init__(self, crawler: Crawler) -> None:
        spider = crawler.spider
        assert spider is not None and crawler.engine is not None
        self._walker = Walker(lambda module: is_users_module(module, spider))
        classes = [cls for cls in type(spider).__mro__ if is_users_module(cls.__module__, spider)]
        modules = {sys.modules.get(cls.__module__): None for cls in classes}
        middlewares = crawler.engine.scraper.spidermw.middlewares
        own = [mw for mw in middlewares if is_users_module(type(mw).__module__, spider)]
        self._last: Snapshot | None = None
        self._roots = [spider, *classes, *filter(None, modules), *own]

    def start(self, request: Request, callback: object, steady: bool) -> Rollback:
        budget = STEADY_BUDGET if steady else float("inf")

        def spider_state() -> Snapshot:
            # Most callbacks change nothing, and comparing costs less than copying.
            if self._last is None or self._last.changed():
                self._last = None
                self._last = self._walker.snapshot(self._roots, budget)
            return self._last

        if steady and self._last is not None and self._last.size > budget:
            self._last = None
        carried = [request.meta, request.cb_kwargs, callback]
        return Rollback([Journal(spider_state), Journal(lambda: self._walker.snapshot(carried, budget))])
