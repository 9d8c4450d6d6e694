"""Cache the pages that our own Selenium browsers render."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from scrapy import Request
from scrapy.http import Response

from ..browser.errors import NoDriver
from ..crawl.driver import Driver
from ..runtime.context import Crawl
from ..runtime.decide import Objection
from ..runtime.handler import Handler
from ..runtime.outcome import Outcome
from ..store.entry import Entry
from .handler import check_installed
from .renderer import Rendering
from .settings import RenderSettings


class Browsers(Handler):
    """Keys a page by how it is rendered, and gives a hit its screenshot and a browser."""

    def __init__(self, crawl: Crawl) -> None:
        super().__init__(crawl)
        self._driver = Driver.of(crawl.crawler)
        self._settings = RenderSettings.parse(crawl.crawler.settings)
        self._is_offline = crawl.options.offline
        self._checked_schemes: set[str] = set()

    @cached_property
    def _rendering(self) -> Rendering:
        rendering = Rendering.of(self.crawl.crawler)
        rendering.before_opening = self._open_session
        return rendering

    def concerns(self, request: Request) -> bool:
        return self._settings.renders(request)

    def may_cache(self, request: Request) -> bool:
        return not request.meta.get("bcache_driver")

    def variant(self, request: Request) -> str:
        scheme = request.url.partition(":")[0]
        if not (self._is_offline or scheme in self._checked_schemes):
            check_installed(self.crawl.crawler.settings, scheme)
            self._checked_schemes.add(scheme)
        return self._rendering.key(request)

    async def check(self, outcome: Outcome) -> Objection | None:
        assert outcome.store is not None
        is_fit = await self._rendering.looked_up(outcome.request, outcome.callback, outcome.store, outcome.old)
        return None if is_fit else Objection.UNFIT

    def unpack(self, request: Request, entry: Entry, response: Response) -> Response:
        self._rendering.fill_meta(request, entry.screenshot)
        if self._driver.has_replayed_session(request):
            self._driver.let_code_wait()  # in case the callback uses its browser
        return response

    def _open_session(self, request: Request) -> None:
        """Open a replayed session again before a browser loads a hit's page, which would otherwise show a dead one."""
        if self._is_offline:
            raise NoDriver('meta["driver"] would have to load its page, and the crawl is offline')
        if not self._driver.has_replayed_session(request):
            return
        runner = self._driver.let_code_wait()
        if not runner.can_wait:
            raise NoDriver('meta["driver"] needs a session that was replayed, which only a callback can open again')
        runner.wait(self._driver.reopen_session(request), self.crawl.patience(request))

    def pack(self, request: Request, response: Response, entry: Entry) -> Entry:
        screenshot = request.meta.get("screenshot")
        return replace(entry, screenshot=screenshot) if screenshot and isinstance(screenshot, bytes) else entry

    def finish(self, outcome: Outcome) -> None:
        page = None if self._is_offline else outcome.page
        self._rendering.finished(outcome.request, page, list(outcome.traces))

    async def close(self) -> Sequence[str]:
        """Let "auto" learn from its last pages, and return its lines for the crawl's summary."""
        rendering = Rendering.in_use(self.crawl.crawler)
        if rendering is None or self._is_offline:
            return []
        await rendering.auto.finish()
        return rendering.auto.summary()
