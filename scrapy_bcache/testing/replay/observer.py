"""Follow each request of a replay, and write down what comes of it."""

import inspect
import json
import time
from collections.abc import AsyncIterator, Callable
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.settings import BaseSettings
from twisted.python.failure import Failure

from ...errors import BCacheError
from ...model import items
from ...model.timestamps import timestamp_parameters
from ...runtime.response import BCacheResponse
from ...signals import page_missed
from ...tracking.callers import asking_line
from . import isolation
from .clock import Clock, Moment
from .ending import Ending
from .job import Fate, Job, Source, Visit
from .not_run import NotRun
from .requests import RequestKeys, callback_of, shown
from .results import START, DownloadFailure, Error, Facts, Log, question_at
from .stored import StoredPages

TAG_META = "_bcache_replay"
# The observer stands outside every other middleware but the cache's guard, and `NearSite` inside all but the cache.
SPIDER_ORDER = 0
DOWNLOADER_ORDER = -10
NEAR_SITE_ORDER = 1000


class Tag(NamedTuple):
    """Says which page a request is for. It travels in `meta`, so redirects and retries keep it."""

    visit: Visit
    name: str
    request: str


START_TAG = Tag(Visit(START, None, 0), "", "")
_observers: "WeakKeyDictionary[Crawler, Observer]" = WeakKeyDictionary()


class Observer:
    """The last add-on of a replay, and also its outermost spider middleware and downloader middleware."""

    def __init__(self, job: Job, log: Log, clock: Clock | None, scratch: Path | None) -> None:
        """`scratch` is a folder that may be made, and that somebody else deletes."""
        self._job = job
        self._log = log
        self._clock = clock
        self._scratch = scratch
        self.attachments = job.attachments
        self.on_page: Callable[[], object] | None = None
        self._numbers = count(START + 1)
        self._moments: WeakKeyDictionary[Response, Moment] = WeakKeyDictionary()
        self._pipelines: list[str] = []
        self._not_run = NotRun()
        self._timestamp_parameters: set[str] = set()
        self._close_reason = ""
        self._has_met_a_page = False
        self._is_open = False

    def attach(self, crawler: Crawler) -> None:
        """Become a part of a crawler that hasn't started."""
        self._crawler = crawler
        _observers[crawler] = self
        isolation.add_last_addon(crawler.settings, Observer, keeps_others=self._job.runs_addons)
        crawler.signals.connect(self._item_scraped, signals.item_scraped)
        crawler.signals.connect(self._failed, signals.spider_error)
        crawler.signals.connect(self._failed, signals.item_error)
        crawler.signals.connect(self._closed, signals.spider_closed)
        crawler.signals.connect(self._page_missed, page_missed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "Observer":
        observer = _observers[crawler]
        if crawler.settings.frozen:  # It is being asked for as a middleware.
            observer._open()
        return observer

    def update_settings(self, settings: BaseSettings) -> None:
        """Have the last word on the settings, after the project, the spider and the other add-ons."""
        pipelines = settings.getdict("ITEM_PIPELINES")
        self._pipelines = [isolation.path_of(pipeline) for pipeline, order in pipelines.items() if order is not None]
        if self._job.source is Source.CACHE:
            self._not_run = NotRun.of(settings, self._job.pipelines)
        settings.setdict(isolation.last_word(self._job, settings, self._scratch), "cmdline")

        spider_middlewares = {**settings.getdict("SPIDER_MIDDLEWARES"), Observer: SPIDER_ORDER}
        settings.set("SPIDER_MIDDLEWARES", spider_middlewares, "cmdline")
        ours = {Observer: DOWNLOADER_ORDER, NearSite: NEAR_SITE_ORDER}
        settings.set("DOWNLOADER_MIDDLEWARES", {**settings.getdict("DOWNLOADER_MIDDLEWARES"), **ours}, "cmdline")

    def _open(self) -> None:
        if self._is_open:
            return
        self._is_open = True
        self._keys = RequestKeys(self._crawler)
        self._stored = StoredPages(self._crawler)
        self._ending = Ending(self._crawler, self._stored)
        for attachment in self.attachments:
            attachment.open(self._crawler, self._log)

    def close(self) -> None:
        """Write down what is known of the spider, now that the crawl has ended."""
        spider, settings = self._crawler.spidercls, self._crawler.settings
        facts = Facts(
            file=Path(inspect.getfile(spider)).resolve(),
            module=spider.__module__,
            item_key=[name.strip() for name in settings.getlist("BCACHE_ITEM_KEY") if name.strip()],
            ignored_fields=[name.strip() for name in settings.getlist("BCACHE_IGNORE_FIELDS")],
            ignored_params=sorted(self._keys.ignored_params),
            pipelines=self._pipelines,
            close_reason=self._close_reason,
            is_cut_short=self._ending.is_cut_short,
            has_met_a_page=self._has_met_a_page,
            timestamp_parameters=sorted(self._timestamp_parameters),
        )
        self._log.keep(facts)
        self._log.keep(self._not_run)
        if self._clock and self._clock.start.was_read:
            self._log.add_time(START, self._clock.start.seconds)
        self._stored.close()
        for attachment in self.attachments:
            attachment.close()

    def detach(self) -> None:
        """Let go of the crawler, of which a run of pytest makes hundreds."""
        del _observers[self._crawler]

    # As a spider middleware

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            async for output in self._watch(START_TAG.visit, start, self._clock.start if self._clock else None):
                yield output
        except Exception as error:
            self._ending.note_end_of_start()
            self._note_error(START, error)
            raise
        self._ending.note_end_of_start()

    def process_spider_input(self, response: Response) -> None:
        self._has_met_a_page = True
        tag = _tag_of(response)
        if self._clock and tag:
            moment = self._clock.moment_for(tag.request, response.meta.get("cache_timestamp"))
            self._moments[response] = moment
            self._clock.enter(moment)

    async def process_spider_output(self, response: Response | None, result: AsyncIterator[Any]) -> AsyncIterator[Any]:
        tag = _tag_of(response)
        if response is None or tag is None:  # It is the output of a failed download's errback.
            async for output in self._watch(None, result, None):
                yield output
            return
        async for output in self._watch(tag.visit, result, self._moments.get(response)):
            yield output
        self._callback_ended(response, tag.visit)

    def process_spider_exception(self, response: Response, exception: Exception) -> None:
        if tag := _tag_of(response):
            self._callback_ended(response, tag.visit)
            if isinstance(exception, CloseSpider) and self._job.source is Source.CACHE:
                assert response.request is not None
                self._ending.note_close_spider(response.request)

    async def _watch(
        self, page: Visit | None, outputs: AsyncIterator[Any], moment: Moment | None
    ) -> AsyncIterator[Any]:
        """Pass on a page's items, and those of its requests that are to be followed."""
        places = count()
        self._enter(moment)
        async for output in outputs:
            if moment:
                moment.note_progress()
            if isinstance(output, Request):
                visit = Visit(next(self._numbers), page.number if page else None, next(places))
                if self._steer(output, visit) is not Fate.FOLLOW:
                    continue
            elif page and output is not None:
                for attachment in self.attachments:
                    attachment.item_yielded(page)
            yield output
            self._enter(moment)

    def _enter(self, moment: Moment | None) -> None:
        if self._clock and moment:
            self._clock.enter(moment)

    def _steer(self, request: Request, visit: Visit) -> Fate:
        """Decide about a request that has been yielded, and write it down unless it is dropped."""
        fate = Fate.FOLLOW
        for attachment in self.attachments:
            if (own := attachment.steer(request, visit)) is not Fate.FOLLOW:
                fate = own
        if fate is not Fate.DROP:
            tag = self._put_tag(request, visit)
            self._log.add_link(visit.parent, tag.name, tag.request)
        return fate

    def _put_tag(self, request: Request, visit: Visit) -> Tag:
        if not self._job.source.may_download:
            request.meta.pop("delay", None)  # There is no site to wait for.
        tag = Tag(visit, self._keys.name(request), shown(request, self._keys.ignored_params))
        request.meta[TAG_META] = tag
        return tag

    def _callback_ended(self, response: Response, visit: Visit) -> None:
        if self._job.source.may_download and isinstance(response, BCacheResponse) and not response.page.is_trimmed:
            self._log.forget_unanswered(visit.number)  # If it has missed, it has been fetched again.
        self._note_time(response, visit.number)
        for attachment in self.attachments:
            attachment.callback_ended(response, visit)

    # As a downloader middleware

    def process_request(self, request: Request) -> None:
        tag = _tag_of(request)
        if tag is None:
            visit = Visit(next(self._numbers), None, 0)
            for attachment in self.attachments:
                attachment.steer(request, visit)
            tag = self._put_tag(request, visit)
        if not all(attachment.still_wants(tag.visit) for attachment in self.attachments):
            request.errback = None  # Nothing has failed.
            raise IgnoreRequest("the replay has no need of it")
        self._log.add_page(*tag.visit, tag.name, tag.request, callback_of(request, self._crawler))
        for attachment in self.attachments:
            attachment.request_taken(request, tag.visit)
        if self.on_page:
            self.on_page()

    def process_response(self, request: Request, response: Response) -> Response:
        if tag := _tag_of(request):
            for attachment in self.attachments:
                attachment.response_arrived(request, response, tag.visit)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        page = _number_of(request)
        has_download_failed = self._job.source.may_download and not isinstance(exception, IgnoreRequest)
        if has_download_failed:
            self._log.keep(DownloadFailure(str(Error.of(exception))), page)
        if has_download_failed or isinstance(exception, BCacheError):
            self._log.add_unanswered(page)
            self._note_timestamps(request)
        else:
            self._note_error(page, exception)

    def _note_timestamps(self, request: Request) -> None:
        now = self._clock.start.seconds if self._clock else time.time()
        names = timestamp_parameters(request.url, now)
        self._timestamp_parameters.update(name for name in names if name not in self._keys.ignored_params)

    # By signal

    def _item_scraped(self, item: Any, response: Response | Failure | None) -> None:
        page = _number_of(response)
        text = json.dumps(items.encode(item))
        if self._clock:
            text = self._clock.start.without_ticks(text)
        if isinstance(response, Response) and (moment := self._moments.get(response)):
            moment.note_progress()
            text = moment.without_ticks(text)
            self._note_time(response, page)  # A pipeline may have been the first to read it.
        self._log.add_item(page, text)

    def _failed(self, failure: Failure, response: Response | Failure | None) -> None:
        assert failure.value is not None
        request = getattr(response, "request", None)
        has_cache = self._job.source is not Source.RECORDING
        raised_in_crawl = has_cache and request is not None and self._stored.has_raised(request)
        self._note_error(_number_of(response), failure.value, raised_in_crawl)

    def _page_missed(self, request: Request, question: str) -> None:
        """Note that a trimmed page can't answer. This is told at once, as the spider may swallow the error."""
        self._log.add_unanswered(_number_of(request), question_at(question, *asking_line()))

    def _closed(self, reason: str) -> None:
        self._close_reason = reason
        if self._job.source is Source.CACHE:
            self._ending.note_closed()

    def _note_time(self, response: Response, page: int) -> None:
        moment = self._moments.get(response)
        if moment and moment.was_read:
            self._log.add_time(page, moment.seconds)

    def _note_error(self, page: int, error: BaseException, raised_in_crawl: bool = False) -> None:
        if isinstance(error, BCacheError):
            self._log.add_unanswered(page)
        elif not isinstance(error, IgnoreRequest | CloseSpider):
            self._log.add_error(page, Error.of(error), raised_in_crawl)
            for attachment in self.attachments:
                attachment.raised(page, error)


class NearSite:
    """The downloader middleware that stands where the site would, for attachments that answer or listen there."""

    def __init__(self, observer: Observer) -> None:
        self._attachments = observer.attachments

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "NearSite":
        return cls(Observer.from_crawler(crawler))

    def process_request(self, request: Request) -> Response | None:
        if tag := _tag_of(request):
            for attachment in self._attachments:
                if (response := attachment.answer(request, tag.visit)) is not None:
                    return response
        return None

    def process_response(self, request: Request, response: Response) -> Response:
        if tag := _tag_of(request):
            for attachment in self._attachments:
                attachment.exchanged(request, response, tag.visit)
        return response


def page_of(response: Response) -> int | None:
    """Return the number of a response's page, if it is one of the replay's."""
    tag = _tag_of(response)
    return tag.visit.number if tag else None


def _tag_of(subject: Request | Response | Failure | None) -> Tag | None:
    request = subject if isinstance(subject, Request) else getattr(subject, "request", None)
    return None if request is None else request.meta.get(TAG_META)


def _number_of(subject: Request | Response | Failure | None) -> int:
    """Return the page of a request, a response or a failed download. What has none belongs to the start."""
    return (_tag_of(subject) or START_TAG).visit.number
