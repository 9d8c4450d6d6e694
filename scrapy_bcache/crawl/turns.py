"""Keep the order of a crawl that downloads one page at a time.

With no cache, each callback of such a crawl has yielded its requests before the next answer comes, so its order is the
same in every run. A hit takes no time. Left alone, several would pass before the first one's callback had run, and the
scheduler would hand out other requests next. Then another link wins its way to a page, or a page overtakes a login.

Lookups can get out of order too, even in a first crawl. They may wait for a thread, as when the policy is being opened
or is on a server, and then the second start request would reach the site before the first.

With several downloads at once the order is chance anyway, and nothing waits here.
"""

from collections.abc import Callable
from weakref import WeakValueDictionary

from scrapy import Request
from scrapy.settings import BaseSettings
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached
from twisted.internet.defer import DeferredLock

from ..runtime.waiting import sleep

# Code that has yielded nothing in so many turns of the event loop is waiting for something, such as a download.
MAX_QUIET_TURNS = 20


def is_one_at_a_time(settings: BaseSettings) -> bool:
    """Return whether a crawl makes only one request to a site at a time, as one from `scrapy startproject` does."""
    return 1 in (settings.getint("CONCURRENT_REQUESTS"), settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN"))


class Line:
    """A context that lets one coroutine in at a time, in the order in which they came, under any reactor."""

    def __init__(self) -> None:
        self._lock = DeferredLock()

    async def __aenter__(self) -> None:
        turn = self._lock.acquire()
        if not turn.called:
            await maybe_deferred_to_future(turn)

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()


class Turns:
    """Keeps the scheduler's requests in their order. A hit goes once the spider is done with the page before it."""

    def __init__(self) -> None:
        self._lookups: WeakValueDictionary[str | None, Line] = WeakValueDictionary()  # by host, while in use
        self._hits = Line()
        self._is_spider_done: Callable[[], bool] = lambda: True
        self._outputs = 0

    def line_for(self, request: Request) -> Line:
        """Return the line in which a request is looked up. Each site has its own, as each has its own downloads."""
        return self._lookups.setdefault(urlparse_cached(request).hostname, Line())

    def note_output(self) -> None:
        """Note that the spider has yielded an item or a request."""
        self._outputs += 1

    def follow(self, is_done: Callable[[], bool]) -> None:
        """Have the next hit wait for `start()`, or for the callback of a response that is on its way to the spider."""
        self._is_spider_done = is_done

    async def wait(self, is_done: Callable[[], bool]) -> None:
        """Wait for a hit's turn, and have the next one wait for it. `is_done` says when its callback has ended."""
        async with self._hits:
            await self._wait_for_spider()
            self.follow(is_done)

    async def _wait_for_spider(self) -> None:
        quiet_turns = 0
        while quiet_turns < MAX_QUIET_TURNS and not self._is_spider_done():
            outputs_before = self._outputs
            await sleep(0)
            quiet_turns = quiet_turns + 1 if self._outputs == outputs_before else 0
