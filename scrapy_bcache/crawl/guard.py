"""The two spider middlewares. They run callbacks in turns, so that a miss can wait, and give requests their trail."""

import inspect
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.misc import arg_to_iter
from twisted.python.failure import Failure

from ..errors import BCacheError, RefetchFailed
from ..rendering.renderer import Rendering
from . import leftovers
from .misses import refetch
from .users import lineage
from .users.ticket import TICKET, Sender
from .visit import Visit, visit_of
from .visits import Visits

_END = object()


class _Middleware:
    def __init__(self, crawler: Crawler) -> None:
        self._visits = Visits.of(crawler)
        self._crawl = self._visits.crawl

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Any:
        return cls(crawler)


class Guard(_Middleware):
    """Stands next to the callback. After a miss that couldn't be mended, it lets nothing more out."""

    def process_spider_input(self, response: Response) -> None:
        """Arrange for the callback to run in a turn, in which a miss can wait for a download."""
        visit = visit_of(response)
        if visit is None or visit.is_over:
            return
        if visit.miss:  # a middleware has swallowed it
            raise visit.miss
        request = visit.request
        if isinstance(request.errback, _InTurn):
            request.errback = request.errback.original
        visit.enter_spider()
        # A generator runs only when its output is asked for, and the outer guard does that in turns.
        if not (inspect.isgeneratorfunction(request.callback) or inspect.isasyncgenfunction(request.callback)):
            request.callback = _InTurn(visit, "callback")

    async def process_spider_output(self, response: Response, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Pass on the callback's output, until one of its misses can't be mended."""
        visit = visit_of(response)
        async for output in result:
            if visit is not None and visit.failure:
                return
            yield output

    def process_spider_exception(self, response: Response, exception: Exception) -> Iterable[Any] | None:
        """Keep the error of such a miss from the other middlewares and from being logged twice."""
        visit = visit_of(response)
        return () if visit is not None and exception is visit.failure else None  # it has been logged


class OuterGuard(_Middleware):
    """Stands outside all the other spider middlewares, so that their code runs in turns too."""

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Run the spider's `start()` in turns, and give each of its requests a ticket."""
        crawl = self._crawl
        if not crawl.options.enabled:
            async for output in start:
                yield output
            return
        sender = Sender(crawl.new_trail())
        # One at a time, each start request is sent after whatever the ones before it have done.
        is_sequential = crawl.crawler.settings.getint("CONCURRENT_REQUESTS") == 1
        while True:
            begun = crawl.turns.begun
            if (output := await crawl.turns.drive(sender, _next(start))) is _END:
                break
            if crawl.turns.begun > begun + 1:  # it has waited, perhaps for a login
                sender.next_trail = sender.next_trail._replace(is_orphan=True)
            if isinstance(output, Request):
                output.meta[TICKET] = {**self._visits.ticket_of(sender, output), "is_orphan": is_sequential}
            yield output
        sender.is_over = True

    def process_spider_input(self, response: Response) -> None:
        """Arrange for the errback to run in a turn, in case another middleware sends it the response."""
        visit = visit_of(response)
        if visit is not None and not visit.is_over:
            if visit.miss:
                raise visit.miss
            if visit.request.errback:  # it gets the response if another middleware raises
                visit.request.errback = _InTurn(visit, "errback")

    async def process_spider_output(self, response: Response, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Draw out the callback's output in turns, give its requests tickets, and end the visit."""
        visit = visit_of(response)
        if visit is None:
            async for output in result:
                yield output
            self._end(response, None)
            return
        visit.passes += 1
        try:
            async for output in _pass_on(self._visits, visit, result):
                yield output
            if isinstance(visit.failure, RefetchFailed) and not visit.is_over and visit.request.errback:
                async for output in _errback_output(self._visits, visit, visit.failure):
                    yield output
        finally:
            visit.passes -= 1
            self._end(response, visit)

    def process_spider_exception(self, response: Response, exception: Exception) -> Iterable[Any] | None:
        """End the visit of a callback that has raised. Our own errors go no further."""
        visit = visit_of(response)
        is_ours = visit is not None and (visit.miss is not None or exception is visit.failure)
        if visit is None or not visit.passes:
            self._end(response, visit)
        return () if is_ours else None

    def _end(self, response: Response | None, visit: Visit | None) -> None:
        if visit is not None:
            refetch.resend(visit)
            self._visits.end(visit)
        request = response.request if response else None  # an errback's output comes with no response
        if request is not None and (rendering := Rendering.in_use(self._crawl.crawler)):
            rendering.release(request)


class _InTurn:
    """Stands in for a callback or errback until Scrapy calls it, and then runs it in a turn."""

    def __init__(self, visit: Visit, attribute: str) -> None:
        self._visit, self._request, self._attribute = visit, visit.request, attribute
        self.original = getattr(visit.request, attribute)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        visit = self._visit
        setattr(self._request, self._attribute, self.original)
        visit.enter_spider()
        return visit.crawl.turns.call(visit, partial(self.original or visit.crawl.spider._parse, *args, **kwargs))


class _FailureInTurn(_InTurn):
    """Stands in for the errback of a failed download. Spider middlewares aren't told whose output that is."""

    def __init__(self, visits: Visits, visit: Visit) -> None:
        super().__init__(visit, "errback")
        self._visits = visits

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = super().__call__(*args, **kwargs)
        return result if result is None or isinstance(result, Failure) else self._output(result)

    async def _output(self, result: Any) -> AsyncIterator[Any]:
        async for output in _pass_on(self._visits, self._visit, await _outputs(result)):
            yield output


def guard_errback(visits: Visits, visit: Visit) -> None:
    """Have the errback of a failed download run in turns, and its requests inherit the trail."""
    if visit.is_guarded and not visit.aside and visit.request.errback:
        visit.request.errback = _FailureInTurn(visits, visit)


async def _pass_on(visits: Visits, visit: Visit, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
    """Yield a callback's output, each request with its ticket."""
    drive = visit.crawl.turns.drive
    is_first, repeat = True, None
    try:
        while (output := await drive(visit, _next(result))) is not _END and not (visit.failure or visit.miss):
            if output is None:
                continue
            if repeat is not None:
                yield _released(visits, visit, repeat)
            # Asking for the same page again is a retry only if nothing else follows.
            is_repeat = is_first and isinstance(output, Request) and lineage.may_be_rejection(visit, output)
            is_first, repeat = False, output if is_repeat else None
            if repeat is None:
                yield _released(visits, visit, output)
    except Exception as error:
        if repeat is not None:
            yield _released(visits, visit, repeat)
        if error is not visit.failure:
            raise
    else:
        if repeat is not None:
            repeat.meta[TICKET] = lineage.ticket_for_rejection(visit, repeat)
            yield repeat


async def _errback_output(visits: Visits, visit: Visit, error: BCacheError) -> AsyncIterator[Any]:
    failure: Any = Failure(error)  # type: ignore[no-untyped-call]
    failure.request, errback = visit.request, visit.request.errback
    assert errback is not None
    sender = Sender(visit.trail)
    result = visit.crawl.turns.call(sender, partial(errback, failure))
    outputs = await _outputs(None if isinstance(result, Failure) else result)
    while (output := await visit.crawl.turns.drive(sender, _next(outputs))) is not _END:
        yield _released(visits, visit, output)


async def _outputs(result: Any) -> AsyncIterator[Any]:
    """Return whatever a callback has returned as an asynchronous iterator."""
    if inspect.isawaitable(result):
        result = await result
    if isinstance(result, Failure):
        result.raiseException()
    return result if isinstance(result, AsyncIterator) else as_async_generator(arg_to_iter(result))


async def _next(result: AsyncIterator[Any]) -> Any:
    """Return the next output. The tags and selectors left in an item are read now, as part of the callback's work."""
    try:
        output = await anext(result)
    except StopAsyncIteration:
        return _END
    if not isinstance(output, Request):
        leftovers.read(output)
    return output


def _released(visits: Visits, visit: Visit, output: Any) -> Any:
    if isinstance(output, Request):
        output.meta[TICKET] = lineage.ticket_for_child(visit, output)
    elif output is not None:
        visits.items.setdefault(id(output), []).append(visit)
    return output
