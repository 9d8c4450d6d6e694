"""`BCACHE_RENDER = "auto"`: fetch a page over plain HTTP where that is known to give its callback the same.

This module does the fetching and counting that `lessons` decides about. Both ways of fetching happen inside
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
from ..entry import Entry
from ..tracking.document import Document
from ..tracking.page import Page
from ..tracking.trace import Callback, Trace
from ..waiting import result_of, wait_while
from .drivers import Memory, callback_name
from .lessons import Lesson, Way, digest
from .reads import Comparison, first_lack, sample_of

logger = logging.getLogger(__name__)

Fetch = Callable[[Request], Awaitable[Response]]

FLAG = "unrendered:"  # starts the flag of a response that came over plain HTTP, which ends in the lesson's stamp
AUDIT_EVERY = 50
MAX_FAILED_CHECKS = 20  # in a row
SUMMARY_LINES = 10


@dataclass
class Course:
    """One callback on one site during a crawl: its lesson, and what has been done with its pages."""

    callback: str
    site: str
    memory: Memory
    name: str  # under which the lesson is remembered
    lesson: Lesson
    sampling: int = 0  # the samples that are in a browser now
    passed: int = 0  # the plain pages that passed the check
    failed_in_a_row: int = 0
    plain: int = 0  # the pages, stored or new, that were given to the callback unrendered
    rendered: int = 0
    lacks: Counter[str] = field(default_factory=Counter)

    def summary(self) -> str:
        """Return the decision and the counts, as a line for the crawl's summary."""
        lesson, counts = self.lesson, f"{self.plain} plain, {self.rendered} rendered"
        if lesson.way is Way.BROWSER:
            decision = f"uses the browser, as {lesson.reason}"
        else:
            decision = "uses plain HTTP" if lesson.way is Way.PLAIN else "has had too few pages to decide"
        for selector, count in self.lacks.most_common(1):
            counts += f", {count} of them for lack of {selector}"
        return f"{self.callback} on {self.site} {decision} ({counts})"

    def warning(self) -> str:
        """Return the warning for pages that were read unrendered before that turned out to be unsafe."""
        is_decided = self.lesson.way is Way.BROWSER
        cause = f"needs the browser, as {self.lesson.reason}" if is_decided else "has a selector that is new to it"
        return (
            f"{self.callback} on {self.site} {cause}. {self.plain} of its pages were read unrendered, "
            "so their items may be wrong; run the crawl again to correct them"
        )


@dataclass
class Errand:
    """A request, from its lookup to the end of its callback."""

    course: Course
    twin: Document | None = None  # the plain page, when the callback gets the rendered one
    is_plain: bool = False
    is_hit: bool = False


class Auto:
    """Chooses the way for each request, and learns from what its callback reads.

    `render_aside` starts rendering a request's page for no callback. At most `browsers` samples are taken at once.
    """

    def __init__(self, crawler: Crawler, browsers: int, render_aside: Callable[[Request], "Future[Rendered]"]) -> None:
        self._crawler, self._browsers, self._render_aside = crawler, browsers, render_aside
        self._courses: dict[tuple[str, frozenset[int]], Course] = {}
        self._errands: WeakKeyDictionary[Request, Errand] = WeakKeyDictionary()
        self._aside: list[tuple[Future[Rendered], Course, Trace, Document]] = []

    async def looked_up(self, request: Request, callback: Callback, memory: Memory, entry: Entry | None) -> bool:
        """Take charge of a request, and say whether its stored page, if any, may be served."""
        self._compare_aside()
        site = urlparse_cached(request).netloc.rpartition("@")[2]
        name = f"auto {callback.spider} {callback_name(request)} {site}"
        key = name, callback.strings
        if key not in self._courses:
            lesson = Lesson.from_json(await memory.recall(name), digest(sorted(callback.strings)))
            self._courses.setdefault(key, Course(callback.name, site, memory, name, lesson))
        errand = self._errands[request] = Errand(self._courses[key], is_hit=True)
        if entry is None or not stamp_of(entry):
            return True
        errand.is_plain = True
        lesson = errand.course.lesson
        if lesson.check is None:
            return False
        if stamp_of(entry) == lesson.stamp:
            return True
        page = None if entry.is_trimmed else entry.page(request.url)
        return page is not None and first_lack(page.document, lesson.check) is None

    async def download(self, request: Request, plain: Fetch, render: Fetch) -> Response:
        """Fetch a request's page in one way or in both, and return the response that its callback should get."""
        errand = self._errands.get(request)
        if errand is None:  # its reads aren't tracked, so nothing can be learnt
            return await render(request)
        errand.is_hit = errand.is_plain = False
        course = errand.course
        if course.lesson.way is Way.BROWSER:
            return await render(request)
        response = await _attempt(plain, request)
        if response and response.status == 200 and not isinstance(response, HtmlResponse):
            return response  # a browser would hand it back
        # A request that waits here, and not in the pool's queue, can still take the plain way.
        await wait_while(lambda: course.lesson.way is Way.BOTH and course.sampling >= self._browsers)
        if course.lesson.way is Way.BOTH:
            return await self._sample(request, errand, response, plain, render)
        if response and self._will_do(response, errand):
            errand.is_plain = True
            response.flags.append(FLAG + course.lesson.stamp)
            return response
        return await render(request)

    async def _sample(
        self, request: Request, errand: Errand, twin: Response | None, plain: Fetch, render: Fetch
    ) -> Response:
        errand.course.sampling += 1
        try:
            response = await render(request)
        finally:
            errand.course.sampling -= 1
        if _is_page(response) and origin(response.url) == origin(request.url):
            if twin and twin.status in REDIRECTS:
                twin = await _attempt(plain, request.replace(url=response.url))
            if twin and twin.status in REDIRECTS:
                # Scrapy would follow it to a page that the browser isn't sent to.
                self._learn(errand.course, errand.course.lesson.needing_browser("plain requests are redirected"))
            errand.twin = _document(twin) if twin and _is_page(twin) else Document(response.url, b"<html>", "utf-8")
        return response

    def _will_do(self, response: Response, errand: Errand) -> bool:
        """Return whether a plain response can go to the callback. One due for a spot check is kept as the twin."""
        course, check = errand.course, errand.course.lesson.check
        if check is None:
            return False
        if response.status in REDIRECTS:
            return True
        page = _document(response) if _is_page(response) else None
        if not self._passes(course, first_lack(page, check) if page else "status 200"):
            return False
        # A crawl's first page is compared too, since the site may have changed since the last crawl.
        if course.passed % AUDIT_EVERY == 1:
            errand.twin = page
        return errand.twin is None

    def _passes(self, course: Course, lack: str | None) -> bool:
        if lack is None:
            course.passed += 1
            course.failed_in_a_row = 0
            return True
        course.lacks[lack] += 1
        course.failed_in_a_row += 1
        if course.failed_in_a_row == MAX_FAILED_CHECKS:
            course.failed_in_a_row = 0
            self._learn(course, course.lesson.outdated())
        return False

    def finished(self, request: Request, page: Page, trace: Trace, used_driver: bool) -> None:
        """Learn from what a callback has read."""
        errand = self._errands.pop(request, None)
        if errand is None:
            return
        course, lesson, queries = errand.course, errand.course.lesson, frozenset(trace.answers)
        self._count(errand)
        if lesson.way is Way.BROWSER and lesson.check is None:
            return
        if trace.whole or used_driver:
            cause = f"it reads the whole page ({trace.whole.cause})" if trace.whole else 'it uses meta["driver"]'
            lesson = lesson.needing_browser(cause)
        elif errand.twin:
            sample = sample_of(trace, page.document, errand.twin, lesson.check)
            lesson = lesson.after_sample(sample).after_queries(queries)
        elif errand.is_plain and lesson.way is not Way.BROWSER and not queries <= lesson.queries:
            if errand.is_hit:  # this page had no such query before, so a selector has changed outside the code
                lesson = lesson.anew(lesson.code)
            else:  # the samples never took this branch of the callback
                self._aside.append((self._render_aside(request), course, trace, page.document))
            lesson = lesson.after_queries(queries)
        self._learn(course, lesson)

    async def wait_for_asides(self) -> None:
        """Wait for the pages that are being rendered aside."""
        for future, *_ in self._aside:
            with suppress(BrowserError):
                await result_of(future)

    async def finish(self) -> None:
        """Learn from the last pages that were rendered aside, and warn of plain pages in doubt."""
        await self.wait_for_asides()
        self._compare_aside()
        for course in self._courses.values():
            if course.plain and course.lesson.check is None:
                logger.warning("%s", course.warning())

    def summary(self) -> list[str]:
        """Return the lines of the crawl's summary that say what was decided."""
        courses = sorted(self._courses.values(), key=lambda course: -course.plain - course.rendered)
        lines = [f"Rendering: {course.summary()}" for course in courses[:SUMMARY_LINES]]
        if ways := Counter(course.lesson.way for course in courses[SUMMARY_LINES:]):
            lines.append(f"Rendering: {ways[Way.PLAIN]} of {ways.total()} other callbacks and sites use plain HTTP")
        return lines

    def _compare_aside(self) -> None:
        for item in [item for item in self._aside if item[0].done()]:
            self._aside.remove(item)
            future, course, trace, plain = item
            if future.exception() is None:
                rendered = Document(plain.url, future.result().body or b"<html>", "utf-8")
                if difference := Comparison(trace, plain, rendered).difference:
                    self._learn(course, course.lesson.after_difference(difference))

    def _count(self, errand: Errand) -> None:
        errand.course.plain += errand.is_plain
        errand.course.rendered += not errand.is_plain
        if not errand.is_hit and self._crawler.stats:
            way = Way.PLAIN if errand.is_plain else Way.BOTH if errand.twin else Way.BROWSER
            self._crawler.stats.inc_value(f"bcache/auto/{way.value}")

    def _learn(self, course: Course, lesson: Lesson) -> None:
        if lesson != course.lesson:
            course.lesson = lesson
            course.memory.remember(course.name, lesson.to_json())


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
