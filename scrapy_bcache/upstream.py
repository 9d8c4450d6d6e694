"""What we know of Scrapy's insides: its private names, what we patch, and how its versions differ.

Each fact has a test in `tests/crawl/test_upstream.py`. To support a new minor version of Scrapy, run the tests under
it, and then raise `NEWEST_TESTED` here and the bound in `setup.cfg`. Under a Scrapy that is newer than that, no class
is patched and no page is tracked or trimmed, since any of these facts may have stopped being true.
"""

import functools
import hashlib
import inspect
import json
import logging
import operator
import os
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any, TypeVar
from urllib.parse import urljoin

import scrapy
import scrapy.utils.request
from pydispatch import dispatcher
from scrapy import Request, Spider
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.http import Response, TextResponse
from scrapy.utils.defer import deferred_from_coro, ensure_awaitable
from scrapy.utils.response import get_base_url
from twisted.internet.defer import Deferred
from w3lib.url import canonicalize_url, safe_url_string

logger = logging.getLogger("scrapy_bcache")

NEWEST_TESTED = (2, 20)

# Before 2.20, Scrapy looks for <base> and a meta refresh at the start of `response.text`, and since then in the body.
SCRAPY_READS_BODY = hasattr(TextResponse, "base_url")
# Since 2.20, this meta key lets a request past the dupe filter. The scheduler takes it away.
SKIP_FILTER_META = "skip_dupefilter_once"
# Since 2.20, `scrapy crawl` and `scrapy runspider` exit with 1 if this stat is true.
FAILED_STAT = "finish_reason_error"
# How the reasons start with which a crawl is closed for one of the CLOSESPIDER_* settings.
LIMIT_PREFIX = "closespider_"

# Besides the method, the URL and the body, these keys of a request's meta change its fingerprint.
FINGERPRINTED_META = frozenset({"verbatim_url", "download_handler"})
# The loggers that are given what a log formatter makes of each page, and of each item.
ENGINE_LOGGER = logging.getLogger("scrapy.core.engine")
SCRAPER_LOGGER = logging.getLogger("scrapy.core.scraper")
# Making this handler takes a tenth of a second, as it loads the system's certificates, and has no other effect.
STOCK_HTTP_HANDLER = "scrapy.core.downloader.handlers.http11.HTTP11DownloadHandler"

# Scrapy looks at every response for its own ends, which is not the spider reading it. These are the places at which it
# does so. Each is a module, or a module with one of its functions.
BODY_MEASURERS = {
    "scrapy.core.downloader.middleware",
    "scrapy.core.scraper",
    "scrapy.downloadermiddlewares.stats",
    "scrapy.extensions.throttle",
    ("scrapy.utils.response", "_body_size"),
}
STEERING_READERS = {
    ("scrapy.http.response.text", "_read_html_metadata"),
    ("scrapy.utils.response", "_get_meta_refresh"),
}
PRELUDE_READERS = {("scrapy.utils.response", "get_base_url"), ("scrapy.utils.response", "get_meta_refresh")}
# It hands on the decompressed body by calling `response.replace()`.
DECOMPRESSOR = HttpCompressionMiddleware.__module__

T = TypeVar("T")
Fetch = Callable[[Request], "Deferred[Any]"]


def is_tested() -> bool:
    """Return whether the installed Scrapy is one that the facts in this module are known to hold for."""
    return tuple(scrapy.version_info[:2]) <= NEWEST_TESTED


@functools.cache
def warn_of_untested(version: str) -> None:
    """Say, once in a process, what it means that this version of Scrapy is newer than we know."""
    logger.warning(
        "Scrapy %s is newer than scrapy-bcache knows (%d.%d), so pages are stored and served whole, and selectors "
        "aren't watched. Upgrade scrapy-bcache to get that back.",
        version,
        *NEWEST_TESTED,
    )


# Responses and requests


def caller() -> tuple[str | None, str]:
    """Return the module and the function that have called the calling function."""
    frame = sys._getframe(2)
    return frame.f_globals.get("__name__"), frame.f_code.co_name


def set_body(message: Request | Response, body: Any) -> None:
    """Change the body of a request or a response, which Scrapy allows only by making a copy."""
    message._body = body


def base_url_of(response: TextResponse) -> str:
    """Return the URL to which Scrapy joins a page's links."""
    return response.base_url if SCRAPY_READS_BODY else get_base_url(response)


def fingerprint_of_get(url: str) -> bytes:
    """Return Scrapy's fingerprint of a GET with no body and none of `FINGERPRINTED_META`, in a third of its time.

    Scrapy hashes a dict as JSON, of which only the URL varies here. That form is stable, since the folders of
    HTTPCACHE are named by it.
    """
    # This is the function that Scrapy would call, whoever has put it there.
    canonical_url = vars(scrapy.utils.request)["canonicalize_url"](url, keep_fragments=False)
    as_json = f'{{"body": "", "headers": {{}}, "method": "GET", "url": {json.dumps(canonical_url)}}}'
    return hashlib.sha1(as_json.encode()).digest()


def max_size_of(crawler: Crawler) -> int:
    """Return the size above which Scrapy cancels a download whose meta has no `download_maxsize`. 0 is no limit."""
    limit: int = getattr(crawler.spider, "download_maxsize", crawler.settings.getint("DOWNLOAD_MAXSIZE"))
    return limit


def default_callback(spider: Spider) -> Any:
    """Return what Scrapy calls for a request that has no callback."""
    return spider._parse


async def decompress(decompressor: HttpCompressionMiddleware, request: Request, response: Response) -> Response:
    """Have Scrapy's middleware decompress a response. Its signature differs from version to version."""
    spider = inspect.signature(decompressor.process_response).parameters.get("spider")
    arguments: dict[str, Any] = {"spider": None} if spider and spider.default is spider.empty else {}
    result = await ensure_awaitable(decompressor.process_response(request, response, **arguments))
    assert isinstance(result, Response)
    return result


def has_listeners(crawler: Crawler, signal: object) -> bool:
    """Return whether anything is connected to a signal. Sending one takes far longer than this, even to nobody."""
    return bool(dispatcher.getReceivers(crawler, signal))


def is_in_signal_handler() -> bool:
    """Return whether the calling code is run by Scrapy's dispatcher of signals."""
    frame: Any = sys._getframe(1)
    while frame is not None and not frame.f_globals.get("__name__", "").startswith("pydispatch"):
        frame = frame.f_back
    return frame is not None


# The engine


def wrap_fetch(engine: ExecutionEngine, wrapper: Fetch) -> Fetch | None:
    """Have one crawl's engine call `wrapper` in the place of its downloader's `fetch`, and return the latter.

    That method runs a request through all the downloader middlewares. Only from outside it can one see every outcome,
    since a middleware that raises or returns a request keeps the rest from hearing of it. The downloader is changed,
    and not its class, so this works with a `DOWNLOADER` of the project's own too.
    """
    downloader: Any = engine.downloader
    fetch = getattr(downloader, "fetch", None)
    if fetch is None:
        return None
    downloader.fetch = lambda request, spider=None: wrapper(request)
    needs_spider = getattr(engine, "_downloader_fetch_needs_spider", False)
    return functools.partial(fetch, spider=engine.spider) if needs_spider else fetch


def as_part_of_download(engine: ExecutionEngine, request: Request, work: Coroutine[Any, Any, T]) -> "Deferred[T]":
    """Do some work after the downloader middlewares, and have the request count as being in the downloader meanwhile.

    Scrapy 2.15 would otherwise find the spider idle, and close it while a redirect is on its way to the scheduler.
    """

    def leave(result: Any) -> Any:
        engine.downloader.active.discard(request)
        return result

    engine.downloader.active.add(request)
    done: Deferred[T] = deferred_from_coro(work)
    return done.addBoth(leave)


def is_downloading(engine: ExecutionEngine) -> bool:
    """Return whether any request is in the downloader middlewares or at a server."""
    return bool(engine.downloader.active)


def is_in_progress(engine: ExecutionEngine, request: Request) -> bool:
    """Return whether a request is being downloaded, or its response is waiting for a callback or in one."""
    slot = engine.scraper.slot
    return request in engine.downloader.active or (slot is not None and request in slot.active)


def is_closing(engine: ExecutionEngine) -> bool:
    """Return whether a spider that was open has begun to close. No signal tells of that before its pipelines close."""
    return engine._slot is None or engine._slot.closing is not None


def enqueue_while_closing(engine: ExecutionEngine, request: Request) -> None:
    """Give a request to the scheduler of a spider that is closing, so that a JOBDIR or a shared queue keeps it."""
    if engine._slot is not None:
        engine._slot.scheduler.enqueue_request(request)


def take_scheduled(engine: ExecutionEngine) -> Iterator[Request]:
    """Take the requests that a closed spider has left in Scrapy's own scheduler, with no JOBDIR."""
    if engine._slot is not None:
        yield from iter(engine._slot.scheduler.next_request, None)


def pipelines_of(engine: ExecutionEngine) -> Iterable[Any]:
    """Return a crawl's item pipelines."""
    return engine.scraper.itemproc.middlewares


def command_behind(engine: ExecutionEngine, request: Request) -> str:
    """Return "shell", "fetch", "parse" or "check" if that command of Scrapy's has made a request, or else ""."""
    if "SCRAPY_CHECK" in os.environ:
        return "check"
    module = str(getattr(request.callback, "__globals__", {}).get("__name__"))
    if module.startswith("scrapy.commands."):
        return module.rpartition(".")[2]
    # Before 2.20 the shell's callback fires a Deferred. Since then, it downloads with an engine that it never starts.
    is_unstarted = getattr(getattr(engine, "state", None), "name", "") == "SPIDER_OPEN"
    return "shell" if is_unstarted or isinstance(getattr(request.callback, "__self__", None), Deferred) else ""


# Cookies


def _cookies_middleware(crawler: Crawler) -> Any:
    from scrapy.downloadermiddlewares.cookies import CookiesMiddleware  # see `Addon` for why this is imported late

    return crawler.get_downloader_middleware(CookiesMiddleware)


def jar_of(crawler: Crawler, request: Request) -> Any:
    """Return the cookie jar that a request uses, or None if it uses none."""
    middleware = _cookies_middleware(crawler)
    if middleware is None or request.meta.get("dont_merge_cookies"):
        return None
    return middleware.jars[request.meta.get("cookiejar")]


def fill_in_cookies(crawler: Crawler, request: Request) -> None:
    """Give a request that has passed the cookies middleware the cookies that its jar has now."""
    if middleware := _cookies_middleware(crawler):
        middleware.process_request(request)


# Item loaders and link extractors, which have no hook


def quicken_work_on_urls(
    join: Callable[[str, str], str], make_safe: Callable[..., str], make_canonical: Callable[..., str]
) -> None:
    """Give Scrapy quicker versions of three pure functions, which it calls for every link or request."""
    from scrapy.linkextractors import lxmlhtml

    places: list[tuple[ModuleType, Callable[..., Any], Callable[..., str]]] = [
        (sys.modules[Request.__module__], safe_url_string, make_safe),
        (lxmlhtml, safe_url_string, make_safe),
        (lxmlhtml, urljoin, join),
        (scrapy.utils.request, canonicalize_url, make_canonical),
    ]
    for module, stock, quicker in places:
        if vars(module).get(stock.__name__) is stock:  # and not what somebody else has put there
            vars(module)[stock.__name__] = quicker


def patch_item_loader(selector_for: Callable[[Any], Any]) -> None:
    """Have `ItemLoader(response=...)` start from `selector_for(response)`, unless that is None."""
    from scrapy.loader import ItemLoader

    start = ItemLoader.__init__

    @functools.wraps(start)
    def patched(self: Any, item: Any = None, selector: Any = None, response: Any = None, *args: Any, **kw: Any) -> None:
        if selector is None and self.default_selector_class is scrapy.Selector:
            selector = selector_for(response)
        start(self, item, selector, response, *args, **kw)

    ItemLoader.__init__ = patched  # type: ignore[method-assign]


def patch_link_extractor(elements_of: Callable[[Any, frozenset[Any], frozenset[Any]], list[Any] | None]) -> None:
    """Have link extractors look only at `elements_of(selector, tags, attributes)`, unless that is None."""
    from scrapy.linkextractors import lxmlhtml

    parser_class: Any = lxmlhtml.LxmlParserLinkExtractor
    extract, walk = (getattr(parser_class, name, None) for name in ("_extract_links", "_iter_links"))
    # How an extractor tests a name against its set of tags or attributes: before Scrapy 2.17, and since.
    set_tests = operator.contains, getattr(lxmlhtml, "_name_matches", None)
    if extract is None or walk is None:
        return

    @functools.wraps(extract)
    def patched(self: Any, selector: Any, *args: Any, **kwargs: Any) -> Any:
        tests = self.scan_tag, self.scan_attr
        is_stock = getattr(self._iter_links, "__func__", None) is walk and all(
            isinstance(test, functools.partial) and test.func in set_tests for test in tests
        )
        # The first argument of each partial is the set of names that it takes.
        elements = elements_of(selector, *(frozenset(test.args[0]) for test in tests)) if is_stock else None
        if elements is not None:
            # All that Scrapy does with the selector is to walk over its root's elements.
            selector = SimpleNamespace(root=SimpleNamespace(iter=lambda *_: elements))
        return extract(self, selector, *args, **kwargs)

    parser_class._extract_links = patched


# What a replay changes while it runs


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Give an attribute of a module, a class or an object another value, and afterwards put the old one back."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def clock_read_from(nanoseconds: Callable[[int, FrameType], int]) -> Iterator[None]:
    """Have `time.time`, `datetime.now` and their like ask a function, which gets the real time and the caller.

    time-machine has no hook for that, but each of its replacements asks the traveller's `time_ns`.
    """
    import time_machine

    def time_ns() -> int:
        return nanoseconds(time_machine.escape_hatch.time.time_ns(), sys._getframe(1))

    with time_machine.travel(0) as traveller, replaced(traveller, "time_ns", time_ns):
        yield


@contextmanager
def environment_watched(
    on_read: Callable[[str, FrameType], None], on_listing: Callable[[FrameType], None]
) -> Iterator[None]:
    """Tell who reads which environment variable, and who lists them all. `os.getenv` goes through `os.environ` too."""
    cls = type(os.environ)
    read, list_names = cls.__getitem__, cls.__iter__

    def watched_read(self: Any, name: Any) -> Any:
        if isinstance(name, str):
            on_read(name, sys._getframe(1))
        return read(self, name)

    def watched_listing(self: Any) -> Any:
        on_listing(sys._getframe(1))
        return list_names(self)

    with replaced(cls, "__getitem__", watched_read), replaced(cls, "__iter__", watched_listing):
        yield


@contextmanager
def without_reactor() -> Iterator[list[str]]:
    """Hide Twisted's reactor if one is installed, and let none be. Yield a list that grows when somebody tries.

    A reactor is the module `twisted.internet.reactor`. To import that installs one, for the rest of the process.
    """
    name = "twisted.internet.reactor"
    attempts: list[str] = []

    def find_spec(wanted: str, path: object = None, target: object = None) -> None:
        if wanted == name:
            attempts.append(wanted)
            raise ImportError("there is no reactor in this replay")

    package = vars(sys.modules["twisted.internet"])
    installed = sys.modules.pop(name, None)
    package.pop("reactor", None)
    try:
        with replaced(sys, "meta_path", [SimpleNamespace(find_spec=find_spec), *sys.meta_path]):
            yield attempts
    finally:
        if name in sys.modules:  # The project has called `install_reactor`.
            attempts.append(name)
            del sys.modules[name]
            package.pop("reactor", None)
        if installed is not None:
            sys.modules[name] = package["reactor"] = installed
