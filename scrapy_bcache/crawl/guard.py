"""The spider middlewares that keep a wrong answer from getting out of a trimmed page.

Guard, next to the callback, holds its output back from other middlewares. OuterGuard, outside them all, holds
theirs too, and on a miss undoes what all of them did and has the page fetched again.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, suppress
from functools import cached_property, partial
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ..errors import RollbackFailed, TrimmedPageMiss
from .holding import Held, outputs_of
from .leftovers import refers_to
from .recorder import HANDED_ON, handed_on_by
from .rollback import Rollback, Rollbacks
from .session import Session
from .visit import Visit, visit_of


class _Middleware:
    def __init__(self, crawler: Crawler) -> None:
        self._session = Session.of(crawler)
        self._concurrent_items = crawler.settings.getint("CONCURRENT_ITEMS")

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Any:
        return cls(crawler)


class Guard(_Middleware):
    def process_spider_input(self, response: Response) -> None:
        visit = visit_of(response)
        if visit is None or visit.is_over:
            return
        if visit.miss:
            raise visit.miss
        visit.restore_errback()
        visit.reached_callback = True
        if visit.is_trimmed:
            # A plain callback would run before any middleware could take a snapshot.
            request = visit.request
            visit.callback, request.callback = request.callback, _Deferring(self, visit)

    async def run(self, visit: Visit, response: Response, kwargs: dict[str, Any]) -> AsyncIterator[Any]:
        assert visit.page is not None
        callback = visit.callback or self._session.spider._parse
        held = visit.held = Held(visit.page, self._concurrent_items)
        outputs: Any = outputs_of(callback, response, **kwargs)
        async with aclosing(outputs):
            await held.collect(outputs)
        resolved = [] if visit.miss else held.resolve()
        visit.held = None
        if not visit.miss:
            for output in resolved:
                yield output
            if held.error:
                raise held.error


class _Deferring:
    """Stands in for a callback, from the moment before Scrapy calls it."""

    def __init__(self, guard: Guard, visit: Visit) -> None:
        self._guard, self._visit = guard, visit

    def __call__(self, response: Response, /, **kwargs: Any) -> AsyncIterator[Any]:
        self._visit.request.callback = self._visit.callback
        return self._guard.run(self._visit, response, kwargs)


class OuterGuard(_Middleware):
    @cached_property
    def _rollbacks(self) -> Rollbacks:
        return Rollbacks(self._session.crawler)

    def process_spider_input(self, response: Response) -> None:
        visit = visit_of(response)
        if visit is not None and visit.is_trimmed and not visit.is_over:
            if visit.miss:
                raise visit.miss
            if visit.request.errback:
                visit.divert_errback()

    async def process_spider_output(self, response: Response, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        visit = visit_of(response)
        if visit is not None:
            visit.passes += 1
        try:
            if visit is None:
                async for output in result:
                    yield output
            elif visit.is_trimmed and not visit.is_over:
                outputs, error = await self._attempt(visit, result)
                for output in outputs:
                    yield self._release(visit, output)
                if error:
                    raise error
            elif not visit.was_abandoned:
                async for output in result:
                    self._keep_if_handed_on(visit, [output])
                    yield self._release(visit, output)
        finally:
            if visit is not None:
                visit.passes -= 1
            self._end(response, visit)

    def process_spider_exception(self, response: Response, exception: Exception) -> Iterable[Any] | None:
        visit = visit_of(response)
        if visit is not None and visit.miss and not visit.is_over:
            if not visit.passes:
                visit.refetch(visit.miss.question)
            return ()
        if visit is None or not visit.passes:
            self._end(response, visit)
        return None

    def _end(self, response: Response, visit: Visit | None) -> None:
        if visit is not None and not visit.is_over:
            if not visit.is_trimmed:
                self._keep_if_handed_on(visit, [self._session.spider])
            visit.finish()
        if response.request is not None:
            self._session.rendering.release(response.request)

    async def _attempt(self, visit: Visit, result: AsyncIterator[Any]) -> tuple[list[Any], Exception | None]:
        """Run the callback and the middlewares. Returns nothing if the page has to be fetched again."""
        assert visit.page is not None
        rollback = self._rollbacks.start(visit.request, visit.callback, visit.is_steady)
        if rollback.obstacle and not visit.is_steady and not self._session.options.offline:
            visit.refetch(f"a changed spider, since {rollback.obstacle}")
            return [], None
        held = Held(visit.page, self._concurrent_items)
        await rollback.follow(held.collect(result), partial(_freeze, visit, held))
        outputs = [] if visit.miss else held.resolve()
        if not visit.is_steady and not visit.miss and not self._session.options.offline:
            with suppress(TrimmedPageMiss):
                self._keep_if_handed_on(visit, [*outputs, self._session.spider])
        if visit.miss:
            self._recover(visit, visit.miss, rollback)
            return [], None
        return outputs, held.error

    def _recover(self, visit: Visit, miss: TrimmedPageMiss, rollback: Rollback) -> None:
        if rollback.obstacle:
            visit.finish(record=False, wanted=True)
            self._session.count("rollback_failed")
            raise RollbackFailed(
                f"{miss}, and the callback can't be run again because {rollback.obstacle}. "
                "Its output is dropped, and the next crawl will fetch the page again."
            )
        rollback.undo()
        visit.refetch(miss.question, keep_whole=HANDED_ON if miss.question == HANDED_ON else "")

    def _keep_if_handed_on(self, visit: Visit, holders: list[Any]) -> None:
        """A page that another callback will read must be whole, as a miss there couldn't be rolled back."""
        page = visit.page
        if page is None or page.read_whole or visit.is_over:
            return
        for holder in holders:
            if isinstance(holder, Request):
                carried = [holder.meta, holder.cb_kwargs]
            else:
                carried = [vars(holder)] if holder is self._session.spider else []
            if carried and refers_to(page, carried):
                page.use_whole(handed_on_by(visit.callback or visit.request.callback or self._session.spider.parse))
                return

    def _release(self, visit: Visit, output: Any) -> Any:
        if isinstance(output, Request):
            if output.dont_filter and not visit.is_over:
                visit.notice(output, is_own=True)
        elif output is not None:
            self._session.items.setdefault(id(output), []).append(visit)
        return output


def _freeze(visit: Visit, outer: Held) -> None:
    if visit.held is not None:
        visit.held.freeze()
    outer.freeze()
