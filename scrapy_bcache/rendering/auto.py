"""`BCACHE_RENDER = "auto"`: fetch a page over plain HTTP where that is known to give its callback the same.

This module does the fetching and counting that `decisions` decides about. Both ways of fetching happen inside
the download handler, so Scrapy and the cache see one request and one response.

A *plain* page is one that no browser has rendered. A *sample* is a page that is fetched both ways: its callback gets
the rendered one, and what it reads there is then compared with the plain one.
"""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response
from scrapy.utils.httpobj import urlparse_cached

from ..browser.errors import BrowserError
from ..browser.job import Rendered, origin
from ..model.http import REDIRECTS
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
SPOT_CHECK_EVERY = 50
MAX_FAILED_CHECKS = 20  # in a row
SUMMARY_LINES = 10
EMPTY_PAGE = b"<html>"  # is compared in the place of an answer that was no page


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
    lacks: Counter[str] = field(default_factory=Counter)  # how many plain pages failed the check, by what they lacked

    def summary(self) -> str:
        """Return the decision and the counts, as a line for the crawl's summary."""
        decision = self.decision
        if decision.mode is RenderMode.BROWSER:
            verdict = f"uses the browser, as {decision.reason}"
        elif decision.mode is RenderMode.PLAIN:
            verdict = "uses plain HTTP"
        else:
            verdict = "has had too few pages to decide"
        counts = f"{self.plain} plain, {self.rendered} rendered"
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
    plain_version: Document | None = None  # of a sample, whose callback gets the rendered one
    is_plain: bool = False  # its callback gets a plain page
    is_hit: bool = False  # it counts as one from its lookup on, unless it comes to be downloaded

    @property
    def mode(self) -> RenderMode:
        """How it was fetched."""
        if self.is_plain:
            return RenderMode.PLAIN
        return RenderMode.BROWSER if self.plain_version is None else RenderMode.BOTH


class LateSample(NamedTuple):
    """A plain page that has been asked a new query, and is being rendered afterwards to compare the answers."""

    rendering: "Future[Rendered]"
    group: PageGroup
    trace: Trace
    plain: Document


class Auto:
    """Chooses the mode for each request, and learns from what its callback reads.

    `render_in_background` starts rendering a request's page for no callback.
    At most `browsers` samples are taken at once.
    """

    def __init__(
        self, crawler: Crawler, browsers: int, render_in_background: Callable[[Request], "Future[Rendered]"]
    ) -> None:
        self._crawler = crawler
        self._browsers = browsers
        self._render_in_background = render_in_background
        self._groups: dict[tuple[str, frozenset[int]], PageGroup] = {}
        self._pending: WeakKeyDictionary[Request, PendingPage] = WeakKeyDictionary()
        self._late_samples: list[LateSample] = []

    async def looked_up(self, request: Request, callback: Callback, memory: Memory, entry: Entry | None) -> bool:
        """Take charge of a request, and say whether its stored page, if any, may be served."""
        self._compare_late_samples()
        group = await self._group_of(request, callback, memory)
        pending = PendingPage(group, is_hit=True)
        self._pending[request] = pending
        if entry is None or stamp_of(entry) is None:  # a rendered page is always good
            return True

        pending.is_plain = True
        check = group.decision.check
        if check is None:
            return False
        if stamp_of(entry) == group.decision.stamp:
            return True
        # It has passed another check than today's, and only a whole page can be checked again.
        page = None if entry.is_trimmed else entry.page(request.url)
        return page is not None and first_lack(page.document, check) is None

    async def _group_of(self, request: Request, callback: Callback, memory: Memory) -> PageGroup:
        _login, _, site = urlparse_cached(request).netloc.rpartition("@")
        name = f"auto {callback.spider} {callback_name(request)} {site}"
        key = name, callback.strings
        if key not in self._groups:
            stored = await memory.recall(name)
            decision = RenderDecision.from_json(stored, code=digest(sorted(callback.strings)))
            # Another request may have made the group while this one was waiting.
            self._groups.setdefault(key, PageGroup(callback.name, site, memory, name, decision))
        return self._groups[key]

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
        self, request: Request, pending: PendingPage, unrendered: Response | None, plain: Fetch, render: Fetch
    ) -> Response:
        """Render a page, and keep its plain version for the comparison. `unrendered` is what plain HTTP has given."""
        group = pending.group
        group.sampling += 1
        try:
            rendered = await render(request)
        finally:
            group.sampling -= 1
        if not _is_page(rendered) or origin(rendered.url) != origin(request.url):
            return rendered

        if _is_redirect(unrendered):  # the browser has followed it, so ask where that has ended up
            unrendered = await _attempt(plain, request.replace(url=rendered.url))
        if _is_redirect(unrendered):  # Scrapy would follow it to a page that the browser isn't sent to
            self._learn(group, group.decision.needing_browser("plain requests are redirected"))

        if unrendered and _is_page(unrendered):
            pending.plain_version = _document(unrendered)
        else:
            pending.plain_version = Document(rendered.url, EMPTY_PAGE, "utf-8")
        return rendered

    def _will_do(self, response: Response, pending: PendingPage) -> bool:
        """Return whether a plain response can go to the callback. One that is due for a spot check becomes a sample."""
        group = pending.group
        check = group.decision.check
        if check is None:
            return False
        if _is_redirect(response):
            return True

        page = _document(response) if _is_page(response) else None
        lack = "status 200" if page is None else first_lack(page, check)
        if lack is not None:
            self._note_failed_check(group, lack)
            return False
        group.passed += 1
        group.failed_in_a_row = 0

        # That includes a crawl's first page, since the site may have changed since the last crawl.
        is_due_for_spot_check = group.passed % SPOT_CHECK_EVERY == 1
        if is_due_for_spot_check:
            pending.plain_version = page
        return pending.plain_version is None

    def _note_failed_check(self, group: PageGroup, lack: str) -> None:
        group.lacks[lack] += 1
        group.failed_in_a_row += 1
        if group.failed_in_a_row == MAX_FAILED_CHECKS:
            group.failed_in_a_row = 0
            self._learn(group, group.decision.outdated())

    def finished(self, request: Request, page: Page, trace: Trace, used_driver: bool) -> None:
        """Learn from what a callback has read."""
        pending = self._pending.pop(request, None)
        if pending is None:
            return
        self._count(pending)
        group = pending.group
        decision = group.decision
        if decision.mode is RenderMode.BROWSER and decision.check is None:  # there is no trust left to lose
            return

        queries = frozenset(trace.answers)
        has_new_query = not queries <= decision.queries
        if trace.whole:
            decision = decision.needing_browser(f"it reads the whole page ({trace.whole.cause})")
        elif used_driver:
            decision = decision.needing_browser('it uses meta["driver"]')
        elif pending.plain_version:
            sample = sample_of(trace, page.document, pending.plain_version, decision.check)
            decision = decision.after_sample(sample).after_queries(queries)
        elif pending.is_plain and has_new_query and decision.mode is not RenderMode.BROWSER:
            if pending.is_hit:  # this page had no such query before, so a selector has changed outside the code
                decision = decision.anew(decision.code)
            else:  # the samples never took this branch of the callback
                rendering = self._render_in_background(request)
                self._late_samples.append(LateSample(rendering, group, trace, page.document))
            decision = decision.after_queries(queries)
        self._learn(group, decision)

    async def wait_for_background(self) -> None:
        """Wait for the pages that are being rendered in the background."""
        for sample in self._late_samples:
            with suppress(BrowserError):
                await result_of(sample.rendering)

    async def finish(self) -> None:
        """Learn from the last pages that were rendered in the background, and warn of plain pages in doubt."""
        await self.wait_for_background()
        self._compare_late_samples()
        for group in self._groups.values():
            if group.plain and group.decision.check is None:
                logger.warning("%s", group.warning())

    def summary(self) -> list[str]:
        """Return the lines of the crawl's summary that say what was decided."""
        groups = sorted(self._groups.values(), key=lambda group: group.plain + group.rendered, reverse=True)
        lines = [f"Rendering: {group.summary()}" for group in groups[:SUMMARY_LINES]]
        if modes := Counter(group.decision.mode for group in groups[SUMMARY_LINES:]):
            lines.append(
                f"Rendering: {modes[RenderMode.PLAIN]} of {modes.total()} other callbacks and sites use plain HTTP"
            )
        return lines

    def _compare_late_samples(self) -> None:
        ready = [sample for sample in self._late_samples if sample.rendering.done()]
        for sample in ready:
            self._late_samples.remove(sample)
            if sample.rendering.exception() is not None:
                continue
            body = sample.rendering.result().body or EMPTY_PAGE
            rendered = Document(sample.plain.url, body, "utf-8")
            if difference := Comparison(sample.trace, sample.plain, rendered).difference:
                self._learn(sample.group, sample.group.decision.after_difference(difference))

    def _count(self, pending: PendingPage) -> None:
        if pending.is_plain:
            pending.group.plain += 1
        else:
            pending.group.rendered += 1
        if not pending.is_hit and self._crawler.stats:
            self._crawler.stats.inc_value(f"bcache/auto/{pending.mode.value}")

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


def _is_redirect(response: Response | None) -> bool:
    return response is not None and response.status in REDIRECTS


def _is_page(response: Response) -> bool:
    return response.status == 200 and isinstance(response, HtmlResponse) and bool(response.body)


def _document(response: Response) -> Document:
    assert isinstance(response, HtmlResponse)
    return Document(response.url, response.body, response.encoding)
