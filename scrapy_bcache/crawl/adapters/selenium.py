"""Cache the pages that our own Selenium browsers render."""

from collections.abc import Callable
from functools import cached_property

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...browser.errors import NoDriver
from ...policy import Callback, Entry
from ...rendering.handler import check_installed
from ...rendering.renderer import Rendering
from ...tracking.page import Page
from ...tracking.trace import Trace
from ..cache import Cache
from .base import Adapter


class Selenium(Adapter):
    """Keys a page by how it is rendered, and gives a hit its screenshot and a driver."""

    def __init__(self, crawler: Crawler, is_offline: bool) -> None:
        self._crawler, self._is_offline = crawler, is_offline
        self._checked_schemes: set[str] = set()
        # The crawl sets this, to open the session of a request whose driver is about to load its page.
        self.open_session: Callable[[Request], None] = lambda request: None

    @cached_property
    def _rendering(self) -> Rendering:
        rendering = Rendering.of(self._crawler)
        rendering.before_opening = _refuse if self._is_offline else self.open_session
        return rendering

    def variant(self, request: Request) -> str:
        scheme = request.url.partition(":")[0]
        if not (self._is_offline or scheme in self._checked_schemes):
            check_installed(self._crawler.settings, scheme)
            self._checked_schemes.add(scheme)
        return self._rendering.key(request)

    def may_cache(self, request: Request) -> bool:
        return not request.meta.get("bcache_driver")

    async def suits(self, request: Request, entry: Entry | None, callback: Callback | None, cache: Cache) -> bool:
        return await self._rendering.looked_up(request, callback, cache, entry)

    def keep(self, request: Request, response: Response, entry: Entry) -> None:
        if isinstance(screenshot := request.meta.get("screenshot"), bytes):
            entry.screenshot = screenshot or None

    def restore(self, request: Request, entry: Entry, response: Response) -> Response:
        self._rendering.fill_meta(request, entry.screenshot)
        return response

    def finished(self, request: Request, page: Page | None, traces: list[Trace]) -> None:
        self._rendering.finished(request, None if self._is_offline else page, traces)

    async def close(self) -> list[str]:
        """Let "auto" learn from its last pages, and return its lines for the crawl's summary."""
        rendering = Rendering.in_use(self._crawler)
        if rendering is None or self._is_offline:
            return []
        await rendering.auto.finish()
        return rendering.auto.summary()


def _refuse(request: Request) -> None:
    raise NoDriver('meta["driver"] would have to load its page, and the crawl is offline')
