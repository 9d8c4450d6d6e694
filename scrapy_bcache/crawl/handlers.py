"""Which handler is for which requests. They are named by string, so that a crawl imports only those that it needs."""

from collections.abc import Iterator, Sequence

from scrapy import Request
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import default_settings
from scrapy.utils.misc import load_object

from ..model.http import KINDS
from ..runtime.context import Crawl
from ..runtime.handler import Handler, is_selenium_request
from ..runtime.options import HTTPCACHE_RULES
from ..store.entry import Entry
from ..tracking import causes

BROWSERS = "scrapy_bcache.rendering.caching.Browsers"
HTTPCACHE = "scrapy_bcache.integrations.httpcache.HttpCacheRules"
MEDIA_EXPIRY = "scrapy_bcache.integrations.httpcache.MediaExpiry"
PLAYWRIGHT = "scrapy_bcache.integrations.playwright.Playwright"
RESPONSE_CLASSES = "scrapy_bcache.integrations.responses.ResponseClasses"
ZYTE_SESSIONS = "scrapy_bcache.integrations.responses.ZyteSessions"


class Handlers:
    """The handlers that one crawl has needed so far."""

    def __init__(self, crawl: Crawl) -> None:
        settings = crawl.crawler.settings
        self._crawl = crawl
        self._made: dict[str, Handler] = {}
        self._has_zyte_sessions = settings.getbool("ZYTE_API_SESSION_ENABLED")
        # Scrapy's defaults for its own cache narrow nothing.
        self._has_httpcache_rules = any(settings[name] != getattr(default_settings, name) for name in HTTPCACHE_RULES)
        if self._has_httpcache_rules and crawl.options.enabled:
            self._load(HTTPCACHE)  # so that a wrong setting stops the crawl before it starts

    def __iter__(self) -> Iterator[Handler]:
        return iter(list(self._made.values()))

    def for_request(self, request: Request) -> Sequence[Handler]:
        """Return the handlers that a request calls for. Most call for none."""
        meta, paths = request.meta, []
        if self._has_httpcache_rules:
            paths.append(HTTPCACHE)
        if self._crawl.options.renders or meta.get("bcache_render") or is_selenium_request(request):
            paths.append(BROWSERS)
        if meta.get("playwright"):
            paths.append(PLAYWRIGHT)
        if request.callback is NO_CALLBACK:
            paths.append(MEDIA_EXPIRY)
        if meta.get("zyte_api_session_enabled", self._has_zyte_sessions) or meta.get("_is_session_init_request"):
            paths.append(ZYTE_SESSIONS)
        if not paths:
            return ()
        return [handler for handler in map(self._load, paths) if handler.concerns(request)]

    def with_those_for_entry(self, handlers: Sequence[Handler], entry: Entry) -> Sequence[Handler]:
        """Add to a request's handlers those that its stored page calls for."""
        notes = entry.notes
        had_own_class = "class" in notes.extras or notes.never_trim == causes.CUSTOM_CLASS
        if had_own_class or "zyte-api" in entry.head.flags:
            return self._with(handlers, RESPONSE_CLASSES)
        return handlers

    def with_those_for_response(self, handlers: Sequence[Handler], response: Response) -> Sequence[Handler]:
        """Add to a request's handlers those that its download calls for."""
        if type(response) not in KINDS.values():
            return self._with(handlers, RESPONSE_CLASSES)
        return handlers

    def _with(self, handlers: Sequence[Handler], path: str) -> Sequence[Handler]:
        handler = self._load(path)
        return handlers if handler in handlers else [*handlers, handler]

    def _load(self, path: str) -> Handler:
        if path not in self._made:
            self._made[path] = load_object(path)(self._crawl)
        return self._made[path]
