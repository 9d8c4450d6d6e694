"""The Scrapy components of a replay. They keep it from touching anything, and write down what each page yields."""

import hashlib
import inspect
import json
import os
import re
import sqlite3
import traceback
import zlib
from collections.abc import AsyncIterator, Collection
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from itemadapter import ItemAdapter, is_item
from parsel import Selector
from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.settings import BaseSettings, default_settings
from scrapy.spiders import CrawlSpider

from .. import upstream
from ..errors import BCacheError
from ..runtime.options import Options
from ..signals import page_missed
from ..tracking.callers import asking_line, is_library_file
from . import secrets
from .coverage import Branches, features_of
from .recording import Recording, Route, capture
from .runner import SCHEMA, START, Job

JOB_SETTING = "BCACHE_REPLAY_JOB"
TAG_META = "_bcache_replay"
MAX_BODY_SHOWN = 300

# Whatever the project says, a replay keeps no state, opens no port, and takes every stored page as it is.
FIXED_SETTINGS = {
    "FEED_URI": None,
    "JOBDIR": None,
    "LOG_FILE": None,
    "SCHEDULER": default_settings.SCHEDULER,
    "STATS_CLASS": default_settings.STATS_CLASS,
    "CLOSESPIDER_TIMEOUT": 0,
    "MEMUSAGE_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "BCACHE_COMPACT_ON_CLOSE": False,
    "BCACHE_EXPIRATION_SECS": 0,
    "BCACHE_ONLY_CHANGED": False,
    "BCACHE_REFRESH": False,
}
# A recording holds each response as the spider got it, so no other downloader middleware has anything to do.
PLAYER_MIDDLEWARES = ("OffsiteMiddleware", "DefaultHeadersMiddleware", "UserAgentMiddleware")


class Tag(NamedTuple):
    """Says which page a request is for. It travels in `meta`, so redirects and retries keep it."""

    number: int
    parent: int | None
    place: int
    name: str
    request: str
    own_meta: tuple[str, ...]  # the keys that the spider set; downloader middlewares may add others


class Observer:
    """The add-on of a replay, and also its outermost spider middleware and downloader middleware."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        file = Path(crawler.settings[JOB_SETTING])
        self.job = Job(**json.loads(file.read_text()))
        self.route = Route(Recording.read(Path(self.job.recording)), self.job.by_place) if self.job.recording else None
        self._added_meta: dict[int, dict[str, Any]] = {}  # of the pages in hand
        self._database = sqlite3.connect(file.with_suffix(".db"))
        self._database.executescript(SCHEMA)
        self._add("pages", START, None, 0, "", "", "start")
        self._progress = file.with_suffix(".progress").open("ab", buffering=16)  # it gets a byte for each page
        self._numbers = count(self.route.first_free_number if self.route else START + 1)
        self._branches = Branches(_number_of) if self.job.capture else None
        self.ignored: list[str] = []  # BCACHE_IGNORE_PARAMS
        crawler.signals.connect(self._item_scraped, signals.item_scraped)
        crawler.signals.connect(self._failed, signals.spider_error)
        crawler.signals.connect(self._failed, signals.item_error)
        crawler.signals.connect(self.page_missed, page_missed)
        crawler.signals.connect(self._opened, signals.spider_opened)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "Observer":
        return crawler.get_addon(cls) or cls(crawler)

    def update_settings(self, settings: BaseSettings) -> None:
        """Have the last word on the settings, after the project, the spider and the other add-ons."""
        job = self.job
        changes: dict[Any, Any] = {
            **FIXED_SETTINGS,
            "FEEDS": {Path(job.feed).as_uri(): {"format": Path(job.feed).suffix[1:]}} if job.feed else {},
            "SPIDER_MIDDLEWARES": {**settings.getdict("SPIDER_MIDDLEWARES"), Observer: 0},
            "DOWNLOADER_MIDDLEWARES": {**settings.getdict("DOWNLOADER_MIDDLEWARES"), Observer: -10},
        }
        if "redis" in str(settings["DUPEFILTER_CLASS"]).lower():
            changes["DUPEFILTER_CLASS"] = default_settings.DUPEFILTER_CLASS
        for name in () if job.pipelines else ("ITEM_PIPELINES", "EXTENSIONS"):
            changes[name] = {
                path: order for path, order in settings.getdict(name).items() if is_ours(path) or order is None
            }
        if job.capture:
            changes["DOWNLOADER_MIDDLEWARES"][TokenFinder] = 1000
        if job.source == "online" and not _has_policy(settings, job.spider):  # without one, no page would be tracked
            changes |= {"BCACHE_POLICY": str(Path(settings[JOB_SETTING]).with_suffix("")), "BCACHE_READ_ONLY": False}
        if job.source == "recording":
            stock = default_settings.DOWNLOADER_MIDDLEWARES_BASE
            kept = {path: order for path, order in changes["DOWNLOADER_MIDDLEWARES"].items() if is_ours(path)}
            changes |= {
                "DOWNLOADER_MIDDLEWARES_BASE": {
                    path: stock[path] for path in stock if path.endswith(PLAYER_MIDDLEWARES)
                },
                "DOWNLOADER_MIDDLEWARES": {**kept, Player: 600},
                "DOWNLOAD_HANDLERS": {},
                "DOWNLOAD_HANDLERS_BASE": {},
                "DOWNLOAD_HANDLERS_BY_NAME": {},
                "CONCURRENT_REQUESTS": 1,
            }
        for name, value in changes.items():
            settings.set(name, value, "cmdline")
        self.ignored = [name.strip() for name in settings.getlist("BCACHE_IGNORE_PARAMS")]

    def _opened(self) -> None:
        upstream.time_delays_by_monotonic_clock()
        if self._branches:
            self._branches.start()

    def finish(self) -> None:
        """Write down what is known of the spider, and close the results."""
        crawler, settings = self._crawler, self._crawler.settings
        facts = {
            "file": inspect.getfile(crawler.spidercls),
            "module": crawler.spidercls.__module__,
            "item_key": [name.strip() for name in settings.getlist("BCACHE_ITEM_KEY")],
            "ignored_fields": [name.strip() for name in settings.getlist("BCACHE_IGNORE_FIELDS")],
            "ignored_params": self.ignored,
            "credentials": secrets.credentials_of(self.job.arguments, settings) if self.job.capture else {},
        }
        for name, value in facts.items():
            self._add("facts", name, json.dumps(value))
        if self.job.capture:
            self._database.execute("CREATE INDEX items_by_page ON items (page)")
        self._database.commit()
        self._database.close()
        self._progress.close()

    # As a spider middleware

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            async for output in self._watch(START, start):
                yield output
        except Exception as error:
            self._note_error(START, error)
            raise

    async def process_spider_output(self, response: Response | None, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for output in self._watch(_number_of(response), result):
            yield output
        if response is None:
            return
        if self.job.source == "online" and hasattr(response, "page") and not response.page.is_trimmed:
            self._database.execute("DELETE FROM unanswered WHERE page = ?", (_number_of(response),))  # it was refetched
        self._capture(response)

    async def _watch(self, page: int | None, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Pass on a page's output, with a tag on each request, but for those that lead out of the recording."""
        places = count()
        async for output in outputs:
            if isinstance(output, Request):
                tag = self._tag(output, page, next(places))
                self._add("links", page, tag.name, tag.request)
                if self.route and tag.number >= self.route.first_free_number:
                    continue
            yield output

    def _tag(self, request: Request, parent: int | None, place: int) -> Tag:
        text = describe_request(request, self.ignored)
        number = self.route.find(parent, place, text) if self.route else None
        if number is not None and self.job.source == "recording":
            request.priority = -number  # so that the pages come in the order of the whole crawl
        if self.job.capture:
            self.note_tokens(request)
        if self.job.capture == "whole" and self.route:
            request.meta["bcache_whole"] = True
        if self.job.source in ("cache", "recording"):
            request.meta.pop("delay", None)
        nameless = secrets.without_parameters(request, self.ignored)
        name = self._crawler.request_fingerprinter.fingerprint(nameless)[:10].hex()  # type: ignore[union-attr, unused-ignore]
        tag = request.meta[TAG_META] = Tag(number or next(self._numbers), parent, place, name, text, (*request.meta,))
        return tag

    # As a downloader middleware

    def process_request(self, request: Request) -> None:
        tag = request.meta.get(TAG_META) or self._tag(request, None, 0)
        assert self._crawler.spider is not None
        self._add("pages", *tag[:5], callback_name(request, self._crawler.spider))
        self._progress.write(b".")

    def process_response(self, request: Request, response: Response) -> Response:
        tag = request.meta[TAG_META]
        if self.job.capture:
            self._added_meta[tag.number] = {
                name: value for name, value in request.meta.items() if name not in tag.own_meta
            }
        if tag.parent is None:  # if it was awaited, then no spider middleware will see it
            self._capture(response, request)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        if self.job.source in ("online", "fill") and not isinstance(exception, IgnoreRequest):
            self._add("unanswered", _number_of(request), "")
        else:
            self._note_error(_number_of(request), exception)

    # The rest of what is written down

    def _item_scraped(self, item: Any, response: Any) -> None:
        self._add("items", _number_of(response) or START, item_text(item))

    def _failed(self, failure: Any, response: Any) -> None:
        self._note_error(_number_of(response) or START, failure.value)

    def note_tokens(self, request: Request, response: Response | None = None) -> None:
        """Note the secrets of any request at all, since one that isn't recorded may have them from a page that is."""
        for token in secrets.tokens_in(request, response, self.ignored):
            self._add("tokens", *token)

    def page_missed(self, request: Request, question: str) -> None:
        """Note that a trimmed page can't answer. It is told at once, as the spider may swallow the error."""
        file, line = asking_line()
        self._add(
            "unanswered", _number_of(request), question + f" at {_line(file, line)}" * (not is_library_file(file))
        )

    def _note_error(self, page: int | None, error: BaseException) -> None:
        if isinstance(error, BCacheError):
            self._add("unanswered", page, "")
        elif not isinstance(error, IgnoreRequest | CloseSpider):
            self._add("errors", page, *describe_error(error))

    def _capture(self, response: Response, unread_request: Request | None = None) -> None:
        """Keep a response for a recording: thin, if its callback has ended, and whole too if the cache has that."""
        request = unread_request or response.request
        if self._branches is None or request is None or (tag := request.meta.get(TAG_META)) is None:
            return
        added = self._added_meta.get(tag.number, {})
        found = capture(response, request, added, thin=unread_request is None)
        if unread_request is None:
            self._added_meta.pop(tag.number, None)
        features = sorted({*self._branches.take(tag.number), *features_of(response)})
        data = zlib.compress(json.dumps(found).encode(), 1)
        size = len((found["thin"] or found["whole"] or {}).get("text", ""))
        self._database.execute(
            "REPLACE INTO captures VALUES (?, ?, ?, ?)", (tag.number, size, json.dumps(features), data)
        )

    def _add(self, table: str, *values: Any) -> None:
        self._database.execute(f"INSERT OR IGNORE INTO {table} VALUES ({','.join('?' * len(values))})", values)


class _Helper:
    def __init__(self, crawler: Crawler) -> None:
        self._observer = Observer.from_crawler(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Any:
        return cls(crawler)


class TokenFinder(_Helper):
    """Stands next to the network, where it sees the cookies and tokens of every redirect."""

    def process_response(self, request: Request, response: Response) -> Response:
        self._observer.note_tokens(request, response)
        return response


class Player(_Helper):
    """Answers every request from the recording, so that none reaches a download handler."""

    def process_request(self, request: Request) -> Response:
        assert self._observer.route is not None
        page = self._observer.route.pages.get(request.meta[TAG_META].number)
        if page is None:
            raise IgnoreRequest("it is not in the recording")
        return page.response_to(request, lambda miss: self._observer.page_missed(request, miss.question))


def _has_policy(settings: BaseSettings, spider: str) -> bool:
    options = Options.from_settings(settings)
    return bool(options.database_url) or options.location(options.policy or spider).folder.exists()


def is_ours(component: Any) -> bool:
    """Return whether a component, given as a class or by its path, is this package's."""
    return (component if isinstance(component, str) else component.__module__).startswith("scrapy_bcache.")


def callback_name(request: Request, spider: Spider) -> str:
    """Return the name of a request's callback. For a CrawlSpider, that is the one that its rule names."""
    callback: Any = request.callback or spider.parse
    if isinstance(spider, CrawlSpider) and getattr(callback, "__name__", "") == "_callback":
        callback = spider.rules[request.meta["rule"]].callback or "follow"
    callback = getattr(callback, "func", callback)  # a partial
    return (callback if isinstance(callback, str) else getattr(callback, "__name__", "callback")).lstrip("_")


def describe_request(request: Request, ignored: Collection[str]) -> str:
    """Return a request as one line for people, with no secret or ignored parameter in it."""
    text = secrets.hide_parameters(request.url, ignored)
    if request.method == "GET" and not request.body:
        return text
    body = secrets.hide_parameters(request.body.decode(errors="replace"), ignored)
    if boundary := re.match(r"--(\S+)\r\n", body):
        body = body.replace(boundary[1], "")
    if len(body) > MAX_BODY_SHOWN:
        body = f"{body[:MAX_BODY_SHOWN]}... {hashlib.sha256(body.encode()).hexdigest()[:8]}"
    return f"{request.method} {text} {' '.join(body.split())}".strip()


def describe_error(error: BaseException) -> tuple[str, str, str]:
    """Return an exception's type, its message, and the innermost line of the project's that it passed through."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [_line(file, line) for frame, line in frames if not is_library_file(file := frame.f_code.co_filename)]
    message = str(error).encode(errors="replace").decode()[:300]
    return type(error).__name__, message, lines[-1] if lines else ""


def item_text(item: Any) -> str:
    """Return an item as JSON, which is the same in every version of Scrapy."""
    fields = item if type(item) is dict else dict(ItemAdapter(item))
    try:
        return json.dumps(fields, default=_plain)
    except (TypeError, ValueError):  # a key that JSON can't have, or a cycle
        return json.dumps(
            {str(name): value if type(value) is str else _plain(repr(value)) for name, value in fields.items()}
        )


def _plain(value: Any) -> Any:
    if isinstance(value, Selector):
        return value.get()
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return dict(ItemAdapter(value)) if is_item(value) else re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def _line(file: str, line: int) -> str:
    return f"{Path(file.removeprefix(os.getcwd() + os.sep)).as_posix()}:{line}"


def _number_of(subject: Any) -> int | None:
    """Return the page of a request, a response or a Failure."""
    request = subject if isinstance(subject, Request) else getattr(subject, "request", None)
    tag = request.meta.get(TAG_META) if request is not None else None
    return tag.number if tag else None
