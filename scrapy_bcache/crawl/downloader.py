"""The two downloader middlewares. One stands outside all the others, and one next to the network."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.retry import RetryMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.httpobj import urlparse_cached

from ..heads import decoded, head_of, is_lasting, is_outage
from .guard import guard_errback
from .misses import refetch
from .response import with_searches
from .visit import Need, Phase, Source, Visit
from .visits import Visits

LOCAL_SCHEMES = ("file", "data")


class _Middleware:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._visits = Visits.of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "_Middleware":
        return cls(crawler)


class EntranceMiddleware(_Middleware):
    """Sees each request as the spider made it, and each outcome as the spider will get it."""

    def process_request(self, request: Request) -> None:
        """Begin the request's visit, before any other middleware changes its headers."""
        if request.callback is NO_CALLBACK and self._visits.is_from_shell(request):
            request.callback = None  # it is a page, which BCACHE_RENDER covers, and no file
        if self._visits.crawl.options.enabled:
            self._visits.begin(request)

    def process_response(self, request: Request, response: Response) -> Response:
        """Note that the response goes to the spider. If no callback will get it, end its visit."""
        visit = self._visits.leave_downloader(request)
        if visit is None or visit.is_over:
            return response
        if visit.problem and visit.entry is None and "question" in visit.ticket and not visit.aside:
            raise self._refetch_failed(visit)
        visit.arrive(response)
        if not visit.is_guarded:
            self._visits.end(visit)
        return response

    def process_exception(self, request: Request, exception: Exception) -> Response | None:
        """Serve the stored page if there is one that will do. This is reached only when every retry has failed."""
        visit = self._visits.in_downloader(request)
        # Under DOWNLOADER_MIDDLEWARE_RESPONSE_EXCEPTIONS, what a middleware raises on a response comes here too.
        if visit is None or visit.phase is not Phase.ASKING:
            return None
        if visit.need is not None:
            visit.problem = f"{type(exception).__name__}: {exception}"
        if visit.can_fall_back and (visit.need is Need.CONTENT or not isinstance(exception, IgnoreRequest)):
            return _serve_stale(visit)
        self._visits.leave_downloader(request)
        if "question" in visit.ticket and not visit.aside:
            raise self._refetch_failed(visit)
        visit.decide_redirects(are_good=True)
        guard_errback(self._visits, visit)
        self._visits.end(visit)
        return None

    def _refetch_failed(self, visit: Visit) -> Exception:
        error = refetch.report_failure(visit, visit.ticket["question"], visit.problem or "a middleware dropped it")
        guard_errback(self._visits, visit)
        self._visits.end(visit)
        return error


class CacheMiddleware(_Middleware):
    """Serves hits and keeps downloads. It sees each hop of a redirect, with the cookies that are really sent."""

    async def process_request(self, request: Request) -> Response | None:
        """Return the stored response, or get the request and its session ready for the server."""
        visit = self._visits.in_downloader(request)
        if visit is None or urlparse_cached(request).scheme in LOCAL_SCHEMES:
            return None
        response = await visit.look_up()
        if response is not None:
            refetch.watch(visit)
            return response
        if visit.asker is None:
            return None
        to_send = await visit.revive_session()
        if visit.aside:
            refetch.send_cookies_as_before(visit, visit.aside.refetch_of)
        return None if to_send is request else await visit.crawl.send(to_send)

    async def process_response(self, request: Request, response: Response) -> Response:
        """Take in the server's answer. After a 304 or an outage, return the stored page instead."""
        visit = self._visits.in_downloader(request)
        if visit is not None and visit.phase is not Phase.ASKING:  # it is ours, from the cache
            return response
        if visit is None or visit.need is None:
            return with_searches(await decoded(self._crawler, request, response))
        if visit.remove_validators() and response.status == 304:
            response = await visit.renew(response)
            refetch.watch(visit)
            return response
        if visit.can_fall_back and _is_no_answer(visit, response) and not self._will_retry(request, response):
            visit.problem = f"status {response.status}"
            return _serve_stale(visit)
        visit.phase = Phase.ANSWERED  # even if the body turns out not to decompress
        return await visit.take(await decoded(self._crawler, request, response))

    def process_exception(self, request: Request, exception: Exception) -> None:
        """Take our validators off a request that has failed, as it may be retried."""
        if visit := self._visits.in_downloader(request):
            visit.remove_validators()

    def _will_retry(self, request: Request, response: Response) -> bool:
        retry, meta = self._crawler.get_downloader_middleware(RetryMiddleware), request.meta
        if retry is None or meta.get("dont_retry") or response.status not in retry.retry_http_codes:
            return False
        return bool(meta.get("retry_times", 0) < meta.get("max_retry_times", retry.max_retry_times))


def _is_no_answer(visit: Visit, response: Response) -> bool:
    """Return whether the stored page is a better answer than this response."""
    assert visit.old is not None
    if visit.need is not Need.CONTENT:
        return is_outage(response.status)
    is_lost = 400 <= response.status != visit.old.head.status
    return is_lost or not is_lasting(head_of(visit.request, response), visit.request.method, response.body)


def _serve_stale(visit: Visit) -> Response:
    visit.crawl.summary.count("hit" if visit.need is Need.CONTENT else "stale")
    response = visit.serve(Source.STALE)
    refetch.watch(visit)
    return response
