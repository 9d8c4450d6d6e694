"""The two spider middlewares. They tell the driver what a callback does, and keep a failed miss's output back."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import Any, Literal

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from .. import signals, upstream
from ..errors import RefetchFailed
from .driver import SENDER, Driver, Sender


class _SentAgain(Exception):
    """A response is kept from the spider, since its page has missed and its request will be sent again."""


class _Middleware:
    def __init__(self, crawler: Crawler) -> None:
        self._driver = Driver.of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Any:
        return cls(crawler)


class Guard(_Middleware):
    """Stands next to the callback. After a miss on a trimmed page that couldn't be mended, it lets nothing more out."""

    def process_spider_input(self, response: Response) -> None:
        """Note that the callback is about to run, and see to it that it can wait for a download if it has to."""
        sender, request = self._driver.sender_of(response), response.request
        if sender is None or request is None:
            return
        if sender.is_superseded:  # a middleware has swallowed the miss
            raise _SentAgain
        self._driver.enter_callback(sender)
        if self._driver.runner is None:
            return
        if isinstance(request.errback, _AbleToWait):  # no middleware will send the response there now
            request.errback = request.errback.original
        # A generator runs only when its output is asked for, and the outer guard sees to that.
        if not (inspect.isgeneratorfunction(request.callback) or inspect.isasyncgenfunction(request.callback)):
            request.callback = _AbleToWait(self._driver, request, "callback")

    async def process_spider_output(self, response: Response, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Pass on the callback's output, until one of its misses can't be mended."""
        sender = self._driver.sender_of(response)
        async for output in result:
            if sender is not None and sender.failure:
                return
            yield output

    def process_spider_exception(self, response: Response, exception: Exception) -> Iterable[Any] | None:
        """Note that the callback has raised. Our own errors have been logged, so no other middleware gets them."""
        sender = self._driver.sender_of(response)
        if sender is None:
            return None
        if _is_ours(exception, sender):
            return ()
        self._driver.note_error(sender, exception)
        return None


class OuterGuard(_Middleware):
    """Stands outside all the other spider middlewares, so that what they do counts as the callback's work."""

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Give each of the spider's start requests a route."""
        async for output in self._driver.pass_on_start(start):
            yield output

    def process_spider_input(self, response: Response) -> None:
        """Note whose code is running, and be ready in case another middleware sends the response to the errback."""
        sender, request = self._driver.sender_of(response), response.request
        SENDER.set(sender)
        if sender is None or request is None:
            return
        if sender.is_superseded:
            raise _SentAgain
        if self._driver.runner is not None and request.errback:
            request.errback = _AbleToWait(self._driver, request, "errback")

    async def process_spider_output(self, response: Response, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Draw out the callback's output, give its requests routes, and end the response's trip."""
        driver = self._driver
        sender = driver.sender_of(response)
        try:
            if sender is None:
                async for output in result:
                    yield output
                return
            sender.is_yielding = True
            async for output in driver.pass_on(sender, result):
                yield output
            if isinstance(sender.failure, RefetchFailed) and response.request and response.request.errback:
                async for output in driver.pass_on_errback(sender, response.request, sender.failure):
                    yield output
        finally:
            self._end(response, sender)

    def process_spider_exception(self, response: Response, exception: Exception) -> Iterable[Any] | None:
        """End the trip of a response whose callback has raised. Our own errors go no further."""
        sender = self._driver.sender_of(response)
        if sender is None or not sender.is_yielding:
            self._end(response, sender)
        return () if sender is not None and _is_ours(exception, sender) else None

    def _end(self, response: Response | None, sender: Sender | None) -> None:
        if sender is not None:
            self._driver.end(sender)
        if response is not None:  # the output of a failed download's errback comes with none
            self._driver.crawl.send(signals.callback_ended, request=response.request)


def _is_ours(exception: Exception, sender: Sender) -> bool:
    return sender.is_superseded or exception is sender.failure


class _AbleToWait:
    """Stands in for a callback or errback until Scrapy calls it, and then calls it so that it can wait."""

    def __init__(self, driver: Driver, request: Request, attribute: Literal["callback", "errback"]) -> None:
        self._driver = driver
        self._request = request
        self._attribute = attribute
        self.original: Callable[..., Any] | None = getattr(request, attribute)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        setattr(self._request, self._attribute, self.original)  # the spider may copy its request
        function = self.original or upstream.default_callback(self._driver.crawl.spider)
        return self._driver.call(partial(function, *args, **kwargs))
