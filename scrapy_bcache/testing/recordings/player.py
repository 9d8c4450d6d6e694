"""Answer a replay's requests from a recording, and follow only those that lead to its pages."""

from bdb import BdbQuit
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from ...errors import TrimmedPageMiss
from ...integrations import extractors
from ...model.head import HTML
from ...runtime.options import Options
from ...runtime.response import response_from
from ...tracking.document import Document
from ...tracking.page import Page
from ..changes import Item
from ..replay.job import Attachment, Fate, Visit
from ..replay.observer import page_of
from ..replay.results import START, Log, question_at
from . import emptying, format_1
from .capture import reads_of
from .lines import RequestLines
from .recording import RecordedPage, RecordedResponse, Recording
from .thin import open_thin_page


class Reached(NamedTuple):
    """How a replay has come to a page of the recording."""

    position: int  # in the recording's pages
    request: str
    place: int


@dataclass
class Played:
    """What a replay has made of a recording. The keys are the numbers of the replay's pages."""

    reached: dict[int, Reached] = field(default_factory=lambda: {START: Reached(0, "", 0)})
    links: defaultdict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    awaited: set[str] = field(default_factory=set)  # requests that no callback has yielded, and that it lacks
    # For a recording of format 1, the same in its terms.
    format_1_links: defaultdict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    format_1_items: defaultdict[int, list[Item]] = field(default_factory=lambda: defaultdict(list))


class Follower(Attachment):
    """Follows only the requests that lead to a recording's pages, each once.

    With `by_place`, a page that has a place may be reached by that alone. This is for when the secrets aren't the ones
    with which its request was written down.
    """

    def __init__(self, recording: Recording, by_place: bool = False) -> None:
        self._recording = recording
        self._by_place = by_place
        self._played = Played()
        self._repeats: Counter[tuple[int | None, str]] = Counter()
        self._waiting: defaultdict[RecordedPage | None, list[int]] = defaultdict(list)  # positions, by their parent
        for position, page in enumerate(recording.pages[1:], 1):
            self._waiting[page.parent].append(position)

    def open(self, crawler: Crawler, log: Log) -> None:
        self._log = log
        self._lines = RequestLines(crawler, self._recording.redacted)
        self._ignored_params = Options.from_settings(crawler.settings).ignored_params

    def close(self) -> None:
        self._log.keep(self._played)

    def page_at(self, number: int | None) -> RecordedPage | None:
        reached = self._played.reached.get(number) if number is not None else None
        return self._recording.pages[reached.position] if reached else None

    def steer(self, request: Request, visit: Visit) -> Fate:
        line = self._lines.line(request)
        as_recorded = format_1.line_of(request, self._ignored_params) if self._recording.format == 1 else line
        if visit.parent is not None:
            self._played.links[visit.parent].add(line)
            self._played.format_1_links[visit.parent].add(as_recorded)

        repeat = 0
        if request.dont_filter and self._recording.format > 1:
            repeat = self._repeats[visit.parent, line]
            self._repeats[visit.parent, line] += 1
        position = self._take_page(visit, as_recorded, repeat)
        if position is not None:
            self._played.reached[visit.number] = Reached(position, line, visit.place)
            return Fate.FOLLOW
        if visit.parent is None:
            self._played.awaited.add(line)
        return Fate.NOTE

    def _take_page(self, visit: Visit, line: str, repeat: int) -> int | None:
        """Return the position of the recorded page that a request is for, if any. No other request will get that page.

        The best has both the request's line and its place among its siblings. Two siblings may have one line, if they
        differ only in what is redacted.
        """
        pages = self._recording.pages
        waiting = self._waiting[self.page_at(visit.parent)]
        equal = [one for one in waiting if pages[one].request == line and pages[one].repeat == repeat]
        in_place = [one for one in waiting if pages[one].place == visit.place]
        best_first = [one for one in equal if one in in_place] + equal + (in_place if self._by_place else [])
        if not best_first:
            return None
        waiting.remove(best_first[0])
        return best_first[0]


class Player(Follower):
    """Answers every request from a recording, so that none reaches a download handler."""

    def __init__(self, recording: Recording, by_place: bool = False) -> None:
        super().__init__(recording, by_place)
        self.exceptions: dict[RecordedPage, BaseException] = {}  # the first of each page
        self.quit: BaseException | None = None  # with which a debugger was left
        self._emptied: dict[int, tuple[Page, list[str]]] = {}

    def open(self, crawler: Crawler, log: Log) -> None:
        super().open(crawler, log)
        extractors.install()
        if self._recording.format == 1:
            crawler.signals.connect(self._item_scraped, signals.item_scraped)

    def steer(self, request: Request, visit: Visit) -> Fate:
        fate = super().steer(request, visit)
        if reached := self._played.reached.get(visit.number):
            request.priority = -reached.position  # so that the pages come in the order of the whole crawl
        return fate

    def still_wants(self, visit: Visit) -> bool:
        return self.quit is None

    def answer(self, request: Request, visit: Visit) -> Response:
        page = self.page_at(visit.number)
        if page is None or page.response is None:
            raise IgnoreRequest("it is not in the recording")
        head, body, meta = page.response
        request.meta.update(meta, download_latency=0.0)
        if "redirect_urls" in meta:
            request.meta["redirect_urls"] = [request.url, *meta["redirect_urls"]]
        if page.time is not None:
            request.meta["cache_timestamp"] = page.time

        encoding = "latin-1" if body.is_binary else head.encoding or "utf-8"
        content = body.text.encode(encoding, "xmlcharrefreplace")
        return response_from(request, head, content, self._page_for(page.response, content, request, visit))

    def _page_for(self, response: RecordedResponse, content: bytes, request: Request, visit: Visit) -> Page | None:
        """Return a page that notices what it can't answer, unless the body is whole."""
        url = response.head.final_url or request.url
        encoding = response.head.encoding or "utf-8"
        if response.body.thin is not None:
            page = open_thin_page(url, response.body.text, encoding, response.body.thin)
            page.on_miss = partial(self._missed, visit.number)
            return page
        if response.body.emptied is not None and response.head.kind == HTML:
            page = Page(Document(url, content, encoding))
            self._emptied[visit.number] = page, response.body.emptied
            return page
        return None

    def _missed(self, number: int, miss: TrimmedPageMiss) -> None:
        """Note a miss at once, as the spider may swallow the error."""
        self._log.add_unanswered(number, question_at(miss.question, miss.file, miss.line))

    def _item_scraped(self, item: Any, response: Any) -> None:
        number = page_of(response) if response is not None else None
        self._played.format_1_items[number or START].append(format_1.item_of(item, self._ignored_params))

    def raised(self, page: int, error: BaseException) -> None:
        # The second is what pytest's own debugger raises.
        if isinstance(error, BdbQuit) or type(error).__module__ == "_pytest.outcomes":
            self.quit = error
        elif recorded := self.page_at(page):
            self.exceptions.setdefault(recorded, error)

    def close(self) -> None:
        # This waits for the end, since a spider may keep a response and read it in another callback.
        for number, (page, known_queries) in self._emptied.items():
            if question := emptying.first_miss(page.document, reads_of(page), known_queries):
                self._log.add_unanswered(number, question)
        super().close()
