"""Keep the responses of a replay, with what the spider has read of each."""

import copy
import json
import re
import zlib
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response, TextResponse

from ...model.head import Head
from ...model.http import KINDS, header_pairs
from ...model.secrets import Naming, naming_of
from ...runtime.response import BCacheResponse
from ...tracking.document import Document
from ...tracking.html.layout import Layout
from ...tracking.page import Page
from ...tracking.trace import Trace, merge
from ..replay.job import Attachment, Fate, Visit
from ..replay.observer import page_of
from ..replay.results import Log
from .features import Branches, Features, features_of
from .lines import RequestLines

# Meta that downloader middlewares add, and that is about one download or one machine.
PASSING_META = re.compile(r"_|bcache_|cache_timestamp|download_|.*proxy|playwright_page|driver|screenshot")


class Captured(NamedTuple):
    """A page of a replay, with its secrets."""

    request: str
    repeat: int
    head: Head
    meta: dict[str, Any]
    packed_body: bytes
    layout: Layout | None  # if the cache has only a trimmed page
    trace: Trace | None  # None if what is read of it isn't tracked

    @property
    def body(self) -> bytes:
        return zlib.decompress(self.packed_body)

    def document(self, url: str) -> Document:
        return Document(self.head.final_url or url, self.body, self.head.encoding or "utf-8", self.layout)


class _Asked(NamedTuple):
    """A request as the spider has made it, before any downloader middleware has changed it."""

    url: str
    line: str
    repeat: int
    meta_names: frozenset[str]


class Capture(Attachment):
    """Keeps a `Captured` and a `Features` for each page. With `wants_whole`, no trimmed page of the cache will do."""

    def __init__(self, redacted: Collection[str] = (), wants_whole: bool = False) -> None:
        self._redacted = redacted
        self._wants_whole = wants_whole
        self._asked: dict[int, _Asked] = {}
        self._added_meta: dict[int, dict[str, Any]] = {}
        self._yielded: Counter[tuple[int | None, str]] = Counter()  # requests with `dont_filter`, by their parent
        self._repeats: dict[int, int] = {}

    def open(self, crawler: Crawler, log: Log) -> None:
        self._log = log
        self._lines = RequestLines(crawler, self._redacted)
        self._branches = Branches(page_of)
        self._branches.start()

    def close(self) -> None:
        self._branches.stop()

    def steer(self, request: Request, visit: Visit) -> Fate:
        if self._wants_whole:
            request.meta["bcache_whole"] = True
        if request.dont_filter:
            sibling = visit.parent, self._lines.line(request)
            if earlier := self._yielded[sibling]:
                self._repeats[visit.number] = earlier
            self._yielded[sibling] += 1
        return Fate.FOLLOW

    def request_taken(self, request: Request, visit: Visit) -> None:
        """Note a request only now, since the dupe filter drops most of those that a spider yields."""
        if visit.number not in self._asked:
            repeat = self._repeats.pop(visit.number, 0)
            self._asked[visit.number] = _Asked(request.url, self._lines.line(request), repeat, frozenset(request.meta))

    def response_arrived(self, request: Request, response: Response, visit: Visit) -> None:
        own_names = self._asked[visit.number].meta_names
        added = {name: value for name, value in request.meta.items() if name not in own_names}
        self._added_meta[visit.number] = {name: value for name, value in added.items() if _is_lasting(name, value)}
        if isinstance(response, BCacheResponse):
            # The cache may have counted all of it as read, as it does behind a login. The spider's reads are to show.
            response.page.read_whole = False
        if visit.parent is None:  # If it was awaited, no callback will end, and it may be read at any time.
            self._keep(response, visit, trace=None)

    def callback_ended(self, response: Response, visit: Visit) -> None:
        if visit.number in self._added_meta:
            trace = _spiders_reads_of(response.page) if isinstance(response, BCacheResponse) else None
            self._keep(response, visit, trace)
            del self._asked[visit.number], self._added_meta[visit.number]

    def _keep(self, response: Response, visit: Visit, trace: Trace | None) -> None:
        asked = self._asked[visit.number]
        meta = self._added_meta[visit.number]
        if "redirect_urls" in meta:  # The first is the request's own, which may have been made from a password.
            meta = {**meta, "redirect_urls": meta["redirect_urls"][1:]}
        head = Head(
            status=response.status,
            headers=header_pairs(response),
            kind=next(kind for kind, cls in KINDS.items() if isinstance(response, cls)),
            encoding=response.encoding if isinstance(response, TextResponse) else None,
            final_url=None if response.url == asked.url and "redirect_urls" not in meta else response.url,
            flags=[flag for flag in response.flags if flag != "cached"],
        )
        document = response.page.document if isinstance(response, BCacheResponse) else None
        body = document.body if document else response.body
        layout = document.layout if document else None
        self._log.keep(
            Captured(asked.line, asked.repeat, head, meta, zlib.compress(body, 1), layout, trace), visit.number
        )

        found = features_of(response.status, trace) | self._branches.take(visit.number)
        self._log.keep(Features.of(found, body, trace), visit.number)


def reads_of(page: Page) -> Trace:
    """Return all that has been asked and read of a page, with an id for each node however many there are."""
    # To drain the page itself would take its traces from the cache.
    traces = [trace.with_ids() for _, trace in copy.copy(page).drain()]
    return merge(traces)


def _spiders_reads_of(page: Page) -> Trace:
    """Return a page's trace, but for the cache's own reasons to keep it whole, which name no line of code."""
    trace = reads_of(page)
    is_caches_reason = trace.whole is not None and not trace.whole.file and page.tracking
    return replace(trace, whole=None) if is_caches_reason else trace


def _is_lasting(name: Any, value: Any) -> bool:
    if not isinstance(name, str) or PASSING_META.match(name) or naming_of(name) >= Naming.DOUBTFUL:
        return False
    try:
        return bool(json.loads(json.dumps(value)) == value)
    except (TypeError, ValueError):
        return False
