"""`BCACHE_RENDER = "auto"`: fetch a page over plain HTTP where that is known to give its callback the same.

This module does the fetching and counting that `decisions` decides about. Both ways of fetching happen inside
the download handler, so Scrapy and the cache see one request and one response.
"""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response
from scrapy.utils.httpobj import urlparse_cached

from ..browser.errors import BrowserError
from ..browser.job import REDIRECTS, Rendered, origin
from ..runtime.waiting import result_of, wait_while
from ..store.entry import Entry
from ..tracking.document import Document
from ..tracking.page import Page
from ..tracking.trace import Callback, Trace
from .decisions import RenderDecision, RenderMode, digest
from .drivers import Memory, callback_name
from .reads import Comparison, first_lack, sample_of

logger = logging.getLogger(__name__)

Fetch = Callable[[Request], Awaitable[Response]]

FLAG = "unrendered:"  # starts the flag of a response that came over plain HTTP, which ends in the decision's stamp
AUDIT_EVERY = 50
MAX_FAILED_CHECKS = 20  # in a row
SUMMARY_LINES = 10


@dataclass
class PageGroup:
    """One callback on one site during a crawl: its decision, and what has been done with its pages."""

    callback: str
    site: str
    memory: Memory
    name: str  # under which the decision is remembered
    decision: RenderDecision
    sampling: int = 0  # the samples that are in a browser now
    passed: int = 0  # the plain pages that passed the check
    failed_in_a_row: int = 0
    plain: int = 0  # the pages, stored or new, that were given to the callback unrendered
    rendered: int = 0
    lacks: Counter[str] = field(default_factory=Counter)

    def summary(self) -> str:
        """Return the decision and the counts, as a line for the crawl's summary."""
        decision, counts = self.decision, f"{self.plain} plain, {self.rendered} rendered"
        if decision.mode is RenderMode.BROWSER:
            verdict = f"uses the browser, as {decision.reason}"
        else:
            verdict = "uses plain HTTP" if decision.mode is RenderMode.PLAIN else "has had too few pages to decide"
        for selector, count in self.lacks.most_common(1):
            counts += f", {count} of them for lack of {selector}"
        return f"{self.callback} on {self.site} {verdict} ({counts})"

    def warning(self) -> str:
        """Return the warning for pages that were read unrendered before that turned out to be unsafe."""
        is_decided = self.decision.mode is RenderMode.BROWSER
        cause = f"needs the browser, as {self.decision.reason}" if is_decided else "has a selector that is new to it"
        return (
            f"{self.callback} on {self.site} {cause}. {self.plain} of its pages were read unrendered, "
            "so their items may be wrong; run the crawl again to correct them"
        )


@dataclass
class PendingPage:
    """A request, from its lookup to the end of its callback."""

    group: PageGroup
    twin: Document | None = None  # the plain page, when the callback gets the rendered one
    is_plain: bool = False
    is_hit: bool = False


class Auto:
    """Chooses the mode for each request, and learns from what its callback reads.

    `render_in_background` starts rendering a request's page for no callback.
    At most `browsers` samples are taken at once.
    """

    def __init__(
        self, crawler: Crawler, browsers: int, render_in_background: Callable[[Request], "Future[Rendered]"]
    ) -> None:
        self._crawler, self._browsers, self._render_in_background = crawler, browsers, render_in_background
        self._groups: dict[tuple[str, frozenset[int]], PageGroup] = {}
        self._pending: WeakKeyDictionary[Request, PendingPage] = WeakKeyDictionary()
        self._background: list[tuple[Future[Rendered], PageGroup, Trace, Document]] = []

    async def looked_up(self, request: Request, callback: Callback, memory: Memory, entry: Entry | None) -> bool:
        """Take charge of a request, and say whether its stored page, if any, may be served."""
        self._compare_background()
        site = urlparse_cached(request).netloc.rpartition("@")[2]
        name = f"auto {callback.spider} {callback_name(request)} {site}"
        key = name, callback.strings
        if key not in self._groups:
            decision = RenderDecision.from_json(await memory.recall(name), digest(sorted(callback.strings)))
            self._groups.setdefault(key, PageGroup(callback.name, site, memory, name, decision))
        pending = self._pending[request] = PendingPage(self._groups[key], is_hit=True)
        if entry is None or not stamp_of(entry):
            return True
        pending.is_plain = True
        decision = pending.group.decision
        if decision.check is None:
            return False
        if stamp_of(entry) == decision.stamp:
            return True
        page = None if entry.is_trimmed else entry.page(request.url)
        return page is not None and first_lack(page.document, decision.check) is None

    async def download(self, request: Request, plain: Fetch, render: Fetch) -> Response:
        """Fetch a request's page in one way or in both, and return the response that its callback should get."""
        pending = self._pending.get(request)
        if pending is None:  # its reads aren't tracked, so nothing can be learnt
            return await render(request)
        pending.is_hit = pending.is_plain = False
        group = pending.group
        if group.decision.mode is RenderMode.BROWSER:
            return await render(request)
        response = await _attempt(plain, request)
        if response and response.status == 200 and not isinstance(response, HtmlResponse):
            return response  # a browser would hand it back
        # A request that waits here, and not in the pool's queue, can still take the plain way.
        await wait_while(lambda: group.decision.mode is RenderMode.BOTH and group.sampling >= self._browsers)
        if group.decision.mode is RenderMode.BOTH:
            return await self._sample(request, pending, response, plain, render)
        if response and self._will_do(response, pending):
            pending.is_plain = True
            response.flags.append(FLAG + group.decision.stamp)
            return response
        return await render(request)

    async def _sample(
        self, request: Request, pending: PendingPage, twin: Response | None, plain: Fetch, render: Fetch
    ) -> Response:
        pending.group.sampling += 1
        try:
            response = await render(request)
        finally:
            pending.group.sampling -= 1
        if _is_page(response) and origin(response.url) == origin(request.url):
            if twin and twin.status in REDIRECTS:
                twin = await _attempt(plain, request.replace(url=response.url))
            if twin and twin.status in REDIRECTS:
                # Scrapy would follow it to a page that the browser isn't sent to.
                self._learn(pending.group, pending.group.decision.needing_browser("plain requests are redirected"))
            pending.twin = _document(twin) if twin and _is_page(twin) else Document(response.url, b"<html>", "utf-8")
        return response

    def _will_do(self, response: Response, pending: PendingPage) -> bool:
        """Return whether a plain response can go to the callback. One due for a spot check is kept as the twin."""
        group, check = pending.group, pending.group.decision.check
        if check is None:
            return False
        if response.status in REDIRECTS:
            return True
        page = _document(response) if _is_page(response) else None
        if not self._passes(group, first_lack(page, check) if page else "status 200"):
            return False
        # A crawl's first page is compared too, since the site may have changed since the last crawl.
        if group.passed % AUDIT_EVERY == 1:
            pending.twin = page
        return pending.twin is None

    def _passes(self, group: PageGroup, lack: str | None) -> bool:
        if lack is None:
            group.passed += 1
            group.failed_in_a_row = 0
            return True
        group.lacks[lack] += 1
        group.failed_in_a_row += 1
        if group.failed_in_a_row == MAX_FAILED_CHECKS:
            group.failed_in_a_row = 0
            self._learn(group, group.decision.outdated())
        return False

    def finished(self, request: Request, page: Page, trace: Trace, used_driver: bool) -> None:
        """Learn from what a callback has read."""
        pending = self._pending.pop(request, None)
        if pending is None:
            return
        group, decision, queries = pending.group, pending.group.decision, frozenset(trace.answers)
        self._count(pending)
        if decision.mode is RenderMode.BROWSER and decision.check is None:
            return
        if trace.whole or used_driver:
            cause = f"it reads the whole page ({trace.whole.cause})" if trace.whole else 'it uses meta["driver"]'
            decision = decision.needing_browser(cause)
        elif pending.twin:
            sample = sample_of(trace, page.document, pending.twin, decision.check)
            decision = decision.after_sample(sample).after_queries(queries)
        elif pending.is_plain and decision.mode is not RenderMode.BROWSER and not queries <= decision.queries:
            if pending.is_hit:  # this page had no such query before, so a selector has changed outside the code
                decision = decision.anew(decision.code)
            else:  # the samples never took this branch of the callback
                self._background.append((self._render_in_background(request), group, trace, page.document))
            decision = decision.after_queries(queries)
        self._learn(group, decision)

    async def wait_for_background(self) -> None:
        """Wait for the pages that are being rendered in the background."""
        for future, *_ in self._background:
            with suppress(BrowserError):
                await result_of(future)

    async def finish(self) -> None:
        """Learn from the last pages that were rendered in the background, and warn of plain pages in doubt."""
        await self.wait_for_background()
        self._compare_background()
        for group in self._groups.values():
            if group.plain and group.decision.check is None:
                logger.warning("%s", group.warning())

    def summary(self) -> list[str]:
        """Return the lines of the crawl's summary that say what was decided."""
        groups = sorted(self._groups.values(), key=lambda group: -group.plain - group.rendered)
        lines = [f"Rendering: {group.summary()}" for group in groups[:SUMMARY_LINES]]
        if modes := Counter(group.decision.mode for group in groups[SUMMARY_LINES:]):
            lines.append(
                f"Rendering: {modes[RenderMode.PLAIN]} of {modes.total()} other callbacks and sites use plain HTTP"
            )
        return lines

    def _compare_background(self) -> None:
        for item in [item for item in self._background if item[0].done()]:
            self._background.remove(item)
            future, group, trace, plain = item
            if future.exception() is None:
                rendered = Document(plain.url, future.result().body or b"<html>", "utf-8")
                if difference := Comparison(trace, plain, rendered).difference:
                    self._learn(group, group.decision.after_difference(difference))

    def _count(self, pending: PendingPage) -> None:
        pending.group.plain += pending.is_plain
        pending.group.rendered += not pending.is_plain
        if not pending.is_hit and self._crawler.stats:
            mode = RenderMode.PLAIN if pending.is_plain else RenderMode.BOTH if pending.twin else RenderMode.BROWSER
            self._crawler.stats.inc_value(f"bcache/auto/{mode.value}")

    def _learn(self, group: PageGroup, decision: RenderDecision) -> None:
        if decision != group.decision:
            group.decision = decision
            group.memory.remember(group.name, decision.to_json())


def stamp_of(entry: Entry) -> str | None:
    """Return the stamp of the check that a stored page passed, or None if it was rendered."""
    return next((flag.removeprefix(FLAG) for flag in entry.head.flags if flag.startswith(FLAG)), None)


async def _attempt(plain: Fetch, request: Request) -> Response | None:
    """Fetch over plain HTTP, which a server may refuse although it answers a browser."""
    try:
        return await plain(request)
    except Exception as error:
        logger.debug("%s couldn't be fetched without a browser: %s", request, error)
        return None


def _is_page(response: Response) -> bool:
    return response.status == 200 and isinstance(response, HtmlResponse) and bool(response.body)


def _document(response: Response) -> Document:
    assert isinstance(response, HtmlResponse)
    return Document(response.url, response.body, response.encoding)
