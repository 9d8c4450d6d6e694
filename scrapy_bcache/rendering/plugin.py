"""Cache the pages that our own Selenium browsers render."""

from collections.abc import Iterable
from functools import cached_property

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ..browser.errors import NoDriver
from ..crawl import plugin
from ..crawl.coordinator import Coordinator
from ..crawl.decide import Objection
from ..crawl.exchange import Exchange, exchange_of
from ..store.entry import Entry
from .handler import check_installed
from .renderer import Rendering
from .settings import RenderSettings


class Browsers(plugin.Plugin[Exchange]):
    """Keys a page by how it is rendered, and gives a hit its screenshot and a driver."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._crawl = Coordinator.of(crawler).crawl
        self._is_offline = self._crawl.options.offline
        self._checked_schemes: set[str] = set()
        self.renders = RenderSettings.parse(crawler.settings).renders

    @cached_property
    def _rendering(self) -> Rendering:
        rendering = Rendering.of(self.crawler)
        rendering.before_opening = self._open_session
        return rendering

    def variant(self, request: Request) -> str:
        scheme = request.url.partition(":")[0]
        if not (self._is_offline or scheme in self._checked_schemes):
            check_installed(self.crawler.settings, scheme)
            self._checked_schemes.add(scheme)
        return self._rendering.key(request)

    def may_cache(self, request: Request) -> bool:
        return not request.meta.get("bcache_driver")

    async def check(self, exchange: Exchange, entry: Entry | None) -> Objection | None:
        assert exchange.store is not None
        is_fit = await self._rendering.looked_up(exchange.request, exchange.callback, exchange.store, entry)
        return None if is_fit else Objection.UNFIT

    def keep(self, exchange: Exchange, response: Response, entry: Entry) -> None:
        if isinstance(screenshot := exchange.request.meta.get("screenshot"), bytes):
            entry.screenshot = screenshot or None

    def restore(self, exchange: Exchange, entry: Entry, response: Response) -> Response:
        self._rendering.fill_meta(exchange.request, entry.screenshot)
        if plugin.SESSIONS in self._crawl.plugins:
            self._crawl.plugins.load(plugin.REFETCH)  # its runner lets the driver wait for a session
        return response

    def _open_session(self, request: Request) -> None:
        """Open a replayed session again before a driver loads a hit's page, which would otherwise show a dead one."""
        if self._is_offline:
            raise NoDriver('meta["driver"] would have to load its page, and the crawl is offline')
        exchange, plugins = exchange_of(request), self._crawl.plugins
        if (
            exchange is None
            or plugin.SESSIONS not in plugins
            or not plugins.load(plugin.SESSIONS).is_replayed(exchange)
        ):
            return
        runner = plugins.load(plugin.REFETCH).runner
        if not runner.can_wait:
            raise NoDriver('meta["driver"] needs a session that was replayed, which only a callback can open again')
        runner.wait(plugins.load(plugin.SESSIONS).reopen(exchange), self._crawl.patience(request))

    def finish(self, exchange: Exchange) -> None:
        page = None if self._is_offline else exchange.page
        self._rendering.finished(exchange.request, page, list(exchange.traces))

    async def close(self) -> Iterable[str]:
        """Let "auto" learn from its last pages, and return its lines for the crawl's summary."""
        rendering = Rendering.in_use(self.crawler)
        if rendering is None or self._is_offline:
            return []
        await rendering.auto.finish()
        return rendering.auto.summary()
