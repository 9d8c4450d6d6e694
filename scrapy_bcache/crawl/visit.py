"""One response's way from the cache or the server to the end of its callback."""

import re
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, ref

from scrapy import Request, Spider
from scrapy.http import Response

from ..errors import TrimmedPageMiss
from ..store.history import Change
from ..tracking.page import Page
from ..tracking.trace import Trace, WholeReason
from ..transaction import Transaction
from .cache import Cache, Found
from .errors import QuietMiss
from .recorder import Recorder, in_signal_handler

if TYPE_CHECKING:
    from .holding import Held
    from .session import Session

# Private meta keys. They hold plain data, so that they survive JOBDIR and other workers.
SCHEDULED = "_bcache_scheduled"
REFETCH = "_bcache_refetch"
RETRY = "_bcache_retry"

INCIDENTAL_KEY = re.compile(r"(?i)^_|retr[yi]|attempt|tries|depth|download_|proxy|redirect_|bcache_status")

VISITS: "WeakKeyDictionary[Request, Visit]" = WeakKeyDictionary()


def discard(response: Response) -> None:
    """Throw this page out of the cache, such as a captcha that came with status 200."""
    visit = visit_of(response)
    if visit is not None:
        visit.recorder.reject()


def visit_of(response: Any) -> "Visit | None":
    request = getattr(response, "request", None)
    return None if request is None else VISITS.get(request)


class Visit:
    """A download is saved only when its visit ends, so a rejected page never replaces a good one."""

    def __init__(
        self,
        session: "Session",
        cache: Cache,
        request: Request,
        found: Found,
        page: Page | None,
        page_key: bytes,
    ) -> None:
        self.cache, self.entry, self.page = cache, found.entry, page
        self.page_key = page_key  # the same whichever cookies the server has set
        self.recorder = Recorder(session, cache, found)
        self.is_steady = any(use.author == self.recorder.author for use in found.uses)
        self.is_trimmed = found.entry.layout is not None
        self.downloaded = self.renewed = self.arrived = self.reached_callback = self.is_over = False
        self.is_redirect = 300 <= found.entry.head.status < 400
        self.was_abandoned = False
        self.status: str | None = None
        self.change: Change | None = None
        self.retries_given_up: int | None = None  # set if the last page for this request was rejected
        self.callback: Any = None
        self.held: Held | None = None
        self.passes = 0  # how many runs of the outer guard are under way
        self.item_digests: dict[int, bytes] = {}
        self.delivered: set[bytes] | None = None
        self._session, self._request = session, ref(request)
        if page is not None and self.is_trimmed:
            page.on_miss = self._on_miss
        VISITS[request] = self

    @property
    def request(self) -> Request:
        """Only until the visit is over, for which time the session keeps it alive."""
        request = self._request()
        assert request is not None
        return request

    @property
    def miss(self) -> TrimmedPageMiss | None:
        return self.page.miss if self.page else None

    def _on_miss(self, miss: TrimmedPageMiss) -> None:
        if not self.reached_callback:
            self.divert_errback()
            if in_signal_handler():
                raise QuietMiss(miss.url, miss.question)

    def divert_errback(self) -> None:
        """Whatever a middleware raises goes to the errback, which must not get a trimmed page."""
        request = self.request
        if not isinstance(request.errback, Recovery):
            request.errback = Recovery(self, request.errback)

    def restore_errback(self) -> None:
        request = self.request
        if isinstance(request.errback, Recovery):
            request.errback = request.errback.original

    def refetch(self, question: str, keep_whole: str = "") -> None:
        """Send the request again, for the whole page. Nothing of this visit is recorded."""
        if self.is_over:
            return
        self.restore_errback()
        request = self.request
        again = request.replace(dont_filter=True)
        again.meta[REFETCH] = {
            "url": request.url,
            "question": question,
            "status": self.entry.head.status,
            "dont_filter": request.dont_filter,
            "keep_whole": keep_whole,
        }
        self.finish(record=False)
        self._session.count("refetch")
        self._session.engine.crawl(again)

    def notice(self, request: Request, is_own: bool) -> bool:
        """Take a request for the same page as a rejection of this one. `is_own` if it surely stems from it."""
        mine = self.request
        if self.is_redirect or (request.url, request.method, request.body) != (mine.url, mine.method, mine.body):
            return False
        is_again: bool = request.meta.get("retry_times", 0) > mine.meta.get("retry_times", 0)
        if not is_again and is_own and request.dont_filter:
            is_again = not self.arrived or _is_repeat(mine, request, self._session.spider)
        if is_again:
            self.recorder.reject()
            request.meta[RETRY] = request.url
        return is_again

    def cut_short(self, next_request: Request | None) -> None:
        """A downloader middleware has raised, or has put a request, perhaps this one, in the response's place."""
        if self.miss:
            self.refetch(self.miss.question)
            return
        self.is_redirect |= self.page is not None and self.page.document.refreshes
        is_retried = next_request is not None and self.notice(next_request, is_own=True)
        if self.entry.head.status < 300 and not self.is_redirect:
            self.recorder.reject()
            if REFETCH in self.request.meta and not is_retried:
                self._session.refetch_failed(self.request, "a downloader middleware dropped it")
        self.finish()

    def finish(self, record: bool = True, wanted: bool = False) -> None:
        if self.is_over:
            return
        self.restore_errback()
        if self.retries_given_up not in (None, self._session.retries_given_up()):
            self.recorder.reject()
        if not self.recorder.rejected:
            self._report()
        if record or self.renewed or wanted:
            traces = self._traces() if record else []
            self.recorder.save(traces, downloaded=self.downloaded, renewed=self.renewed, wanted=wanted)
        if self.page:
            self.recorder.follow(self.page)
        self.is_over, self.was_abandoned = True, not record
        self.callback = self.held = None
        self.cache.release(self.entry.key)
        self._session.visits.pop(self, None)

    def _traces(self) -> list[tuple[Transaction | None, Trace]]:
        if self.page is None:
            return [(None, Trace(whole=WholeReason("not HTML") if self.arrived else None))]
        if self.arrived and not self.reached_callback and self.request.errback and not self.is_trimmed:
            self.page.use_whole(WholeReason("an errback"))
        return self.page.drain()

    def _report(self) -> None:
        if self.downloaded:
            self._session.count("store")
        if self.status is not None and self.miss is None:  # after a miss, the refetch has the last word
            self._session.count(self.status)
        if self.change is not None:
            self.cache.submit(self.change)


class Recovery:
    """Stands in for a request's errback."""

    def __init__(self, visit: Visit, original: Any) -> None:
        self.visit, self.original = visit, original

    def __call__(self, failure: object = None) -> None:
        miss = self.visit.miss
        self.visit.refetch(miss.question if miss else "an errback")


def _is_repeat(first: Request, second: Request, spider: Spider) -> bool:
    """Whether the second request would get the same page and do the same with it, for ever."""

    def essence(request: Request) -> list[Any]:
        callback = request.callback or spider.parse
        carried = [*request.meta.items(), *request.cb_kwargs.items()]
        kept = {key: value for key, value in carried if not INCIDENTAL_KEY.search(str(key))}
        return [getattr(callback, "__code__", callback), request.cookies, kept]

    try:
        return essence(first) == essence(second)
    except (TypeError, ValueError):  # arrays and the like don't compare
        return False
