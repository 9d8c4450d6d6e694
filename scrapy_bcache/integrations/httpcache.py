"""Honour the settings of Scrapy's own cache, and the expiry of its media pipelines.

`HTTPCACHE_EXPIRATION_SECS` and `HTTPCACHE_IGNORE_MISSING` have twins among our settings, so `Options` reads those.
"""

from email.utils import formatdate
from functools import cached_property
from typing import Any

from scrapy import Request
from scrapy.extensions.httpcache import DummyPolicy
from scrapy.http import Response
from scrapy.pipelines.files import FilesPipeline
from scrapy.utils.misc import load_object

from .. import upstream
from ..errors import ConfigError
from ..model.http import KINDS, headers_of, is_for_media, listed
from ..runtime.context import Crawl
from ..runtime.decide import Objection
from ..runtime.handler import Handler
from ..runtime.outcome import Outcome
from ..store.entry import Entry

SECONDS_A_DAY = 86_400


class HttpCacheRules(Handler):
    """Asks the project's `HTTPCACHE_POLICY` what to cache and what is fresh. It can only narrow our own rules."""

    def __init__(self, crawl: Crawl) -> None:
        super().__init__(crawl)
        settings = crawl.crawler.settings
        try:
            self._ignored_codes = {int(code) for code in settings.getlist("HTTPCACHE_IGNORE_HTTP_CODES")}
        except (TypeError, ValueError):
            given = settings["HTTPCACHE_IGNORE_HTTP_CODES"]
            raise ConfigError(f"HTTPCACHE_IGNORE_HTTP_CODES is {given!r}; use a list of numbers") from None
        self._rules = load_object(settings["HTTPCACHE_POLICY"])(settings)
        self._is_always_fresh = type(self._rules).is_cached_response_fresh is DummyPolicy.is_cached_response_fresh

    def may_cache(self, request: Request) -> bool:
        return bool(self._rules.should_cache_request(request))

    def may_store(self, request: Request, response: Response) -> bool:
        return response.status not in self._ignored_codes and self._rules.should_cache_response(response, request)

    async def check(self, outcome: Outcome) -> Objection | None:
        entry = outcome.old
        if entry is not None and entry.head.status in self._ignored_codes:
            return Objection.UNUSABLE
        if entry is None or self._is_always_fresh or self._is_fresh(outcome.request, entry):
            return None
        is_strict = {"must-revalidate", "no-cache"} & {*listed(entry.head, "cache-control")}
        return Objection.MUST_REVALIDATE if is_strict else Objection.STALE

    def _is_fresh(self, request: Request, entry: Entry) -> bool:
        try:
            # The RFC 2616 policy puts validators on the request, and the cache sends its own.
            return bool(self._rules.is_cached_response_fresh(_as_cached(entry), request.copy()))
        except _BodyNeeded:
            return False


class _BodyNeeded(Exception):
    """A project's own policy goes by the body of a page that has been trimmed."""


class _Bodiless(Response):
    """The head of a trimmed page."""

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise _BodyNeeded

    body = text = selector = property(_refuse)
    css = xpath = _refuse


def _as_cached(entry: Entry) -> Response:
    """Return an entry as Scrapy's cache would show it to its policy."""
    head, headers = entry.head, headers_of(entry.head.headers)
    headers.setdefault(b"Date", [formatdate(entry.fetched, usegmt=True).encode()])
    if entry.is_trimmed:
        return _Bodiless(entry.url, head.status, headers)
    return KINDS[head.kind](entry.url, head.status, headers, entry.body)


class MediaExpiry(Handler):
    """Keeps a file that `FILES_EXPIRES` or `IMAGES_EXPIRES` calls too old from coming back out of the cache."""

    @cached_property
    def _max_age(self) -> float:
        # A request doesn't say which pipeline made it, so the shortest expiry counts for all of them.
        pipelines = upstream.pipelines_of(self.crawl.engine)
        days = (pipeline.expires for pipeline in pipelines if isinstance(pipeline, FilesPipeline))
        return min(days, default=float("inf")) * SECONDS_A_DAY

    def concerns(self, request: Request) -> bool:
        return is_for_media(request)

    async def check(self, outcome: Outcome) -> Objection | None:
        if outcome.old is None or outcome.store is None:
            return None
        age = outcome.store.now() - outcome.old.fetched
        return Objection.STALE if age >= self._max_age else None
