"""Notice when it matters which of two pages' links to a third one wins.

A book may be on the shelves of both Poetry and Travel, each of which links to it with its own name in `cb_kwargs`. The
dupe filter lets the first through. In a crawl of one page at a time that is always the same one. But a share skips
pages, and so has another order, in which the book may come out under Travel and not under Poetry.

`Referer` and `depth` differ for nearly any two links, and few spiders look at them. So the first isn't compared, and
the second only under a DEPTH_LIMIT, where it decides which pages are crawled.
"""

import hashlib

from scrapy import Request
from scrapy.crawler import Crawler

from ...model.items import carried_by
from ...runtime.scratch import Scratch
from ..replay.requests import callback_of

DIGEST_BYTES = 8
# What a request picks up on its way. A redirect's target has it, and so has a link that is given `response.meta`.
PICKED_UP_META = (
    "_bcache",
    "cache_timestamp",
    "depth",
    "download_latency",
    "download_timeout",
    "is_start_request",
    "redirect_",
)


class Rivals:
    """The links that one process has seen to its own pages."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._has_depth_limit = crawler.settings.getint("DEPTH_LIMIT") > 0
        self._notes = Scratch(job_folder=None)  # by the target's hash: the last page that has linked to it, and how

    def is_contested(self, link: Request, url: str, target: int, parent: int) -> bool:
        """Note a link, and return whether another page's differs from it.

        `url` is the link's without the values of ignored parameters. `target` is the hash of the page that it leads
        to, and `parent` the number of the page that it is on.
        """
        name = str(target).encode()
        last_parent, _, last_digest = (self._notes.get(name) or "").partition(" ")
        if last_parent == str(parent):  # of one page's links the first wins, in any order of the pages
            return False
        digest = self._digest_of(link, url)
        self._notes.put(name, f"{parent} {digest}")
        return bool(last_digest) and digest != last_digest

    def close(self) -> None:
        self._notes.close(is_finished=True)

    def _digest_of(self, link: Request, url: str) -> str:
        """Hash what a callback can tell a link by. The URL counts in full, with its fragment and its order."""
        headers = sorted((name, values) for name, values in link.headers.items() if name != b"Referer")
        carried = carried_by(link, left_out=PICKED_UP_META)
        depth = link.meta.get("depth", 0) if self._has_depth_limit else None
        parts = [url, callback_of(link, self._crawler), carried, depth, headers, link.cookies]
        return hashlib.blake2b(ascii(parts).encode(), digest_size=DIGEST_BYTES).hexdigest()
