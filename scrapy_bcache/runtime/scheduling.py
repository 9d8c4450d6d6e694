"""One listener to `request_scheduled` for all of this package.

Scrapy sends that signal for every link, even one that the dupe filter then drops, and each listener adds a twentieth to
what a link costs.
"""

from collections.abc import Callable

from scrapy import Request, signals
from scrapy.crawler import Crawler

Watch = Callable[[Request], None]


class _Listener:
    def __init__(self, crawler: Crawler) -> None:
        self.watches: list[Watch] = []
        crawler.signals.connect(self._request_scheduled, signals.request_scheduled)

    def _request_scheduled(self, request: Request) -> None:
        for watch in self.watches:
            watch(request)


def watch_scheduled(crawler: Crawler, watch: Watch) -> None:
    """Have a function see each request on its way to the scheduler. Asking twice makes no difference."""
    if "_bcache_listener" not in vars(crawler):
        vars(crawler)["_bcache_listener"] = _Listener(crawler)
    listener: _Listener = vars(crawler)["_bcache_listener"]
    if watch not in listener.watches:
        listener.watches.append(watch)
