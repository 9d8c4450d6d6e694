"""The two spider middlewares. They tell the cache what a callback does, and give its requests their routes."""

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

from .. import signals, upstream
from ..errors import BCacheError, RefetchFailed
from ..model.route import SENDER, Role, Sender
from . import leftovers
from .coordinator import Coordinator
from .exchange import Exchange, Phase, exchange_of

_END = object()


class _SentAgain(Exception):
    """A response is kept from the spider, since its page has missed and its request will be sent again."""


class _Middleware:
    def __init__(self, crawler: Crawler) -> None:
        self._coordinator = Coordinator.of(crawler)
        self._crawl = self._coordinator.crawl

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Any:
        return cls(crawler)


class Guard(_Middleware):
    """Stands next to the callback. After a miss on a trimmed page that couldn't be mended, it lets nothing more out."""

    def process_spider_input(self, response: Response) -> None:
        """Note that the callback is about to run, and see to it that it can wait for a download if it has to."""
        exchange = exchange_of(response)
        if exchange is None or exchange.is_over:
            return
        if exchange.resend:  # a middleware has swallowed the miss
            raise _SentAgain
        exchange.enter_callback()
        if self._crawl.runner is not None:
            request = exchange.request
            if isinstance(request.errback, _InRunner):
                request.errback = request.errback.original
            # A generator runs only when its output is asked for, and the outer guard does that in the runner.
            if not (inspect.isgeneratorfunction(request.callback) or inspect.isasyncgenfunction(request.callback)):
                request.callback = _InRunner(exchange, "callback")

    async def process_spider_output(self, response: Response, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Pass on the callback's output, until one of its misses can't be mended."""
        exchange = exchange_of(response)
        async for output in result:
            if exchange is not None and exchange.failure:
                return
            yield output

    def process_spider_exception(self, response: Response, exception: Exception) -> Iterable[Any] | None:
        """Note that the callback has raised. Our own errors have been logged, so no other middleware gets them."""
        exchange = exchange_of(response)
        if exchange is None or exchange.is_over:
            return None
        if exchange.resend or exception is exchange.failure:
            return ()
        if exchange.phase is Phase.CALLED:
            exchange.note_error(exception)
        return None


class OuterGuard(_Middleware):
    """Stands outside all the other spider middlewares, so that what they do counts as the callback's work."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._coordinator.wrap_errback = partial(_FailedDownload, self._coordinator)

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Give each of the spider's start requests a route."""
        coordinator, sender = self._coordinator, Sender(Role.START)
        while True:
            SENDER.set(sender)
            arrivals, runner = coordinator.arrivals, self._crawl.runner
            if (output := await (runner.drive(_next(start)) if runner else _next(start))) is _END:
                break
            sender.has_waited |= coordinator.arrivals > arrivals  # perhaps for a login
            if isinstance(output, Request) and self._crawl.options.enabled:
                await coordinator.linker.pass_on(sender, output)
            yield output
        sender.is_over = True

    def process_spider_input(self, response: Response) -> None:
        """Note whose code is running, and be ready in case another middleware sends the response to the errback."""
        exchange = exchange_of(response)
        if exchange is None or exchange.is_over:
            SENDER.set(None)
            return
        SENDER.set(exchange.sender)
        if exchange.resend:
            raise _SentAgain
        if self._crawl.runner is not None and exchange.request.errback:
            exchange.request.errback = _InRunner(exchange, "errback")

    async def process_spider_output(self, response: Response, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Draw out the callback's output, give its requests routes, and end the exchange."""
        exchange = exchange_of(response)
        try:
            if exchange is None or exchange.is_over:
                async for output in result:
                    yield output
                return
            exchange.sender.is_yielding = True
            async for output in _pass_on(self._coordinator, exchange, exchange.sender, result):
                yield output
            if isinstance(exchange.failure, RefetchFailed) and exchange.request.errback:
                async for output in _errback_output(self._coordinator, exchange, exchange.failure):
                    yield output
        finally:
            self._end(response, exchange)

    def process_spider_exception(self, response: Response, exception: Exception) -> Iterable[Any] | None:
        """End the exchange of a callback that has raised. Our own errors go no further."""
        exchange = exchange_of(response)
        is_ours = exchange is not None and (exchange.resend is not None or exception is exchange.failure)
        if exchange is None or not exchange.sender.is_yielding:
            self._end(response, exchange)
        return () if is_ours else None

    def _end(self, response: Response | None, exchange: Exchange | None) -> None:
        if exchange is not None and not exchange.is_over:
            self._coordinator.end(exchange)
        if response is not None:  # the output of a failed download's errback comes with none
            self._crawl.send(signals.callback_ended, request=response.request)


class _InRunner:
    """Stands in for a callback or errback until Scrapy calls it, and then calls it so that it can wait."""

    def __init__(self, exchange: Exchange, attribute: str) -> None:
        self._exchange, self._request, self._attribute = exchange, exchange.request, attribute
        self.original = getattr(exchange.request, attribute)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        crawl = self._exchange.crawl
        setattr(self._request, self._attribute, self.original)
        call = partial(self.original or upstream.default_callback(crawl.spider), *args, **kwargs)
        return crawl.runner.call(call) if crawl.runner else call()


class _FailedDownload(_InRunner):
    """Stands in for the errback of a failed download, since spider middlewares aren't told whose output that is."""

    def __init__(self, coordinator: Coordinator, exchange: Exchange) -> None:
        super().__init__(exchange, "errback")
        self._coordinator = coordinator

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        SENDER.set(self._exchange.sender)
        result = None
        try:
            result = super().__call__(*args, **kwargs)
            return result if result is None or isinstance(result, Failure) else self._output(result)
        finally:
            if result is None or isinstance(result, Failure):
                self._coordinator.end(self._exchange)

    async def _output(self, result: Any) -> AsyncIterator[Any]:
        exchange = self._exchange
        try:
            async for output in _pass_on(self._coordinator, exchange, exchange.sender, await _outputs(result)):
                yield output
        finally:
            self._coordinator.end(exchange)


async def _pass_on(
    coordinator: Coordinator, exchange: Exchange, sender: Sender, result: AsyncIterator[Any]
) -> AsyncIterator[Any]:
    """Yield what some code has made of a response, until one of its misses can't be mended."""
    crawl = coordinator.crawl
    while True:
        SENDER.set(sender)
        try:
            output = await (crawl.runner.drive(_next(result)) if crawl.runner else _next(result))
        except Exception as error:
            if error is not sender.failure:
                raise
            return
        if output is _END or sender.failure or exchange.resend:
            return
        if output is not None:
            exchange.count(output)
            if isinstance(output, Request):
                await coordinator.linker.pass_on(sender, output)
            else:
                coordinator.items.setdefault(id(output), []).append(exchange)
            yield output


async def _errback_output(coordinator: Coordinator, exchange: Exchange, error: BCacheError) -> AsyncIterator[Any]:
    failure: Any = Failure(error)  # type: ignore[no-untyped-call]
    failure.request, sender = exchange.request, Sender(Role.CALLBACK, exchange)
    SENDER.set(sender)
    result = _InRunner(exchange, "errback")(failure)
    outputs = await _outputs(None if isinstance(result, Failure) else result)
    async for output in _pass_on(coordinator, exchange, sender, outputs):
        yield output
    sender.is_over, sender.exchange = True, None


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
