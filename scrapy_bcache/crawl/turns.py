"""Keep the order of a crawl that downloads one page at a time.

With no cache, each callback of such a crawl has yielded its requests before the next answer comes, so its order is the
same in every run. In another order, another link may win its way to a page, or a page may overtake a login. Say that
the scheduler hands out A and then B. The cache could swap them in three ways, and has a rule against each:

| Left alone | So |
|---|---|
| B's lookup ends first, as A's waits for a thread | a site's lookups stand in a line |
| B is a hit, and arrives while A is at the server | a hit waits for its site's earlier downloads |
| both are hits, and B leaves before A's callback has run | a hit waits until the spider is done with the page before |

With several downloads at once the order is chance anyway, and nothing waits here.
"""

import time
from collections import deque
from collections.abc import Callable
from weakref import WeakValueDictionary

from scrapy import Request
from scrapy.settings import BaseSettings
from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ..runtime.waiting import sleep, wait_while

# Code that has yielded nothing while the event loop has gone round so often is waiting for something. That may be the
# very hit that is waiting for it.
MAX_QUIET_ROUNDS = 20
# Code may also yield for ever, as a `start()` does that counts up until a callback closes the spider.
MAX_BUSY_SECONDS = 2.0

IsDone = Callable[[], bool]


def is_one_at_a_time(settings: BaseSettings) -> bool:
    """Return whether a crawl makes only one request to a site at a time, as one from `scrapy startproject` does."""
    if settings.getint("CONCURRENT_REQUESTS") == 1:
        return True
    has_wider_slot = any(slot.get("concurrency", 1) > 1 for slot in settings.getdict("DOWNLOAD_SLOTS").values())
    return settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN") == 1 and not has_wider_slot


class Line:
    """A context that lets one coroutine in at a time, in the order in which they came."""

    def __init__(self) -> None:
        self._places: deque[Deferred[None]] = deque()  # the first is inside, and each fires when it becomes the first

    async def __aenter__(self) -> None:
        place: Deferred[None] = Deferred()
        self._places.append(place)
        if len(self._places) == 1:
            return
        try:
            await maybe_deferred_to_future(place)
            if not is_asyncio_available():  # Twisted wakes it at once, before the one ahead of it has gone on.
                await sleep(0)
        except BaseException:  # It has been cancelled, as by `asyncio.timeout`.
            self._leave(place)
            raise

    async def __aexit__(self, *_: object) -> None:
        self._leave(self._places[0])

    def _leave(self, place: Deferred[None]) -> None:
        was_first = place is self._places[0]
        self._places.remove(place)
        if was_first and self._places:
            self._places[0].callback(None)


class Turns:
    """Keeps in their order the requests that the driver shows to it."""

    def __init__(self, site_of: Callable[[Request], str], is_code_held: Callable[[], bool]) -> None:
        """`site_of` names the slot in which Scrapy has a request wait for other downloads, by default its host.

        `is_code_held` says when the spider is quiet only because a trimmed page is being fetched again.
        """
        self._site_of = site_of
        self._is_code_held = is_code_held
        self._lookups: WeakValueDictionary[str, Line] = WeakValueDictionary()  # by site, while anybody stands in it
        self._downloads: dict[Request, str] = {}  # those that aren't back yet, with their sites
        self._hits = Line()
        self._is_spider_done: IsDone = lambda: True  # with the last page of any site
        self._outputs = 0

    def line_for(self, request: Request) -> Line:
        """Return the line in which a request stands until it is served, or is ready for the server."""
        return self._lookups.setdefault(self._site_of(request), Line())

    def note_download(self, request: Request) -> None:
        """Note that a request goes to the server."""
        if not request.meta.get("delay"):  # Scrapy lets the others pass such a request.
            self._downloads[request] = self._site_of(request)

    def note_answer(self, request: Request, is_done: IsDone) -> None:
        """Note that a download has come back or has failed. `is_done` says when its callback or errback has ended."""
        if self._downloads.pop(request, None) is not None:
            self.note_code(is_done)

    def note_output(self) -> None:
        """Note that the spider has yielded an item or a request."""
        self._outputs += 1

    def note_code(self, is_done: IsDone) -> None:
        """Have the next hit wait for some of the spider's code, such as `start()`, in the place of any earlier code."""
        self._is_spider_done = is_done

    async def wait(self, hit: Request, is_done: IsDone) -> None:
        """Wait for a hit's turn, and have the next one wait for it. `is_done` says when its callback has ended.

        The hit still heads its site's line, so no later download can join those that it waits for.
        """
        if self._downloads:
            site = self._site_of(hit)
            await wait_while(lambda: site in self._downloads.values())
        async with self._hits:
            await self._wait_for_spider()
            self.note_code(is_done)

    async def _wait_for_spider(self) -> None:
        deadline = time.monotonic() + MAX_BUSY_SECONDS
        quiet_rounds = 0
        while not self._is_spider_done() and quiet_rounds < MAX_QUIET_ROUNDS and time.monotonic() < deadline:
            outputs_before = self._outputs
            await sleep(0)
            if self._is_code_held():  # With no cache, that page would have been there.
                await wait_while(self._is_code_held)
                deadline = time.monotonic() + MAX_BUSY_SECONDS
            quiet_rounds = quiet_rounds + 1 if self._outputs == outputs_before else 0
