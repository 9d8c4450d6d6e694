"""The outermost downloader middleware, which sees requests first and their outcomes last."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from twisted.internet.defer import Deferred

from .downloader import CacheMiddleware
from .session import Session
from .visit import REFETCH, RETRY, SCHEDULED, VISITS


class EntranceMiddleware:
    def __init__(self, crawler: Crawler) -> None:
        self._session = Session.of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "EntranceMiddleware":
        return cls(crawler)

    def process_request(self, request: Request) -> None:
        session, meta = self._session, request.meta
        session.settle(request)
        if earlier := VISITS.pop(request, None):  # the same object, sent again
            earlier.finish()
        # `scrapy shell` passes the response to a Deferred, and reads it after that "callback" has ended.
        is_shell = isinstance(getattr(request.callback, "__self__", None), Deferred)
        if meta.pop(SCHEDULED, False) and not is_shell and request.callback is not NO_CALLBACK:
            session.guarded.add(request)
        else:
            session.guarded.discard(request)
        if "dont_filter" in meta.get(REFETCH, ()):
            # It was set only to pass the dupe filter, and would let a redirect go offsite.
            meta[REFETCH] = dict(meta[REFETCH])
            request.dont_filter = meta[REFETCH].pop("dont_filter")

    def process_response(self, request: Request, response: Response) -> Response:
        request.meta.pop(RETRY, None)
        refetch = request.meta.get(REFETCH)
        if refetch and refetch["url"] == request.url and 400 <= response.status != refetch["status"]:
            raise self._session.refetch_failed(request, f"status {response.status}")
        request.meta.pop(REFETCH, None)
        if (visit := VISITS.get(request)) and not visit.is_over:
            self._session.arrive(visit)
            if request not in self._session.guarded:
                visit.finish()
        return response

    def process_exception(self, request: Request, exception: Exception) -> Response | None:
        """Reached only when every retry has failed."""
        if REFETCH in request.meta:
            raise self._session.refetch_failed(request, f"{type(exception).__name__}: {exception}")
        cache = self._session.crawler.get_downloader_middleware(CacheMiddleware)
        return cache.serve_stale(request, exception) if cache else None
