"""Adapters to other packages. None of them imports a package that isn't Scrapy's own."""

from functools import cached_property

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http.request import NO_CALLBACK

from ...rendering.settings import RenderSettings
from .base import Adapter
from .encodings import GuessedEncodings
from .httpcache import HttpCacheRules, MediaExpiry
from .playwright import Playwright
from .responses import OPENS_SESSION_META, HandlerExtras, ZyteSessions
from .selenium import Selenium


class Adapters:
    """A crawl's adapters, and the table that says which of them have a say about a request."""

    def __init__(self, crawler: Crawler, is_offline: bool) -> None:
        self._settings = settings = crawler.settings
        self.selenium = Selenium(crawler, is_offline)
        self._render_settings = RenderSettings.parse(settings)
        self._httpcache = HttpCacheRules(settings) if HttpCacheRules.are_chosen(settings) else None
        self._media = MediaExpiry(crawler)
        self._zyte = ZyteSessions(settings, is_offline)
        self._has_zyte_sessions = settings.getbool("ZYTE_API_SESSION_ENABLED")
        self._encodings = GuessedEncodings()
        self._extras = HandlerExtras()

    def of(self, request: Request) -> list[Adapter]:
        """Return the adapters for a request, in the order in which they are asked. The last two see them all."""
        meta = request.meta
        in_zyte_session = meta.get("zyte_api_session_enabled", self._has_zyte_sessions) or meta.get(OPENS_SESSION_META)
        table = (
            self.selenium if self._render_settings.renders(request) else None,
            self._playwright if meta.get("playwright") else None,
            self._httpcache,
            self._media if request.callback is NO_CALLBACK else None,
            self._zyte if in_zyte_session else None,
            self._encodings,
            self._extras,
        )
        return [adapter for adapter in table if adapter]

    @cached_property
    def _playwright(self) -> Playwright:
        return Playwright(self._settings)


def variant_of(request: Request, adapters: list[Adapter]) -> str:
    """Return the part of a request's key that says how it is fetched. It is empty for a plain download."""
    return "".join([adapter.variant(request) for adapter in adapters])
