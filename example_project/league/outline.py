"""Printing a crawl as it goes.

This listens to signals, as a callback runs twice when a trimmed page has to be fetched again.
"""

import atexit
import os
import sys
import time
from datetime import timedelta
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler

page_skipped = object()  # a signal, with the arguments url, depth and why


class Outline:
    """Prints each page, indented by its depth, and at the end how the crawl went."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._started = time.monotonic()
        self._seen = self._skipped = 0
        crawler.signals.connect(self._begin, signals.spider_opened)
        crawler.signals.connect(self._show_page, signals.item_scraped)
        crawler.signals.connect(self._show_page, signals.item_dropped)  # under BCACHE_ONLY_CHANGED
        crawler.signals.connect(self._show_skipped, page_skipped)
        crawler.signals.connect(self._sum_up, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "Outline":
        return cls(crawler)

    def _begin(self) -> None:
        atexit.register(self._sum_up, "killed")  # a second Ctrl-C ends the crawl with no spider_closed

    def _show_page(self, item: dict[str, Any]) -> None:
        self._seen += 1
        show(f"{item['url']}  {item['title']}".rstrip(), item["depth"])

    def _show_skipped(self, url: str, depth: int, why: str) -> None:
        self._skipped += 1
        show(f"{url}  [skipped: {why}]", depth)

    def _sum_up(self, reason: str) -> None:
        atexit.unregister(self._sum_up)
        took = timedelta(seconds=round(time.monotonic() - self._started))
        pages = f"{self._seen} page{'' if self._seen == 1 else 's'} seen, {self._skipped} skipped"
        if reason == "finished":
            show(f"Finished in {took}: {pages}.")
            return
        show(f"Stopped after {took}: {pages}.")
        if reason != "killed" and self._crawler.settings.get("JOBDIR"):
            show("Run the same command to carry on.")


def show(text: str, depth: int = 0) -> None:
    try:
        print("  " * depth + printable(text), flush=True)
    except BrokenPipeError:  # such as `| head`; the crawl still has items to export
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def printable(text: str) -> str:
    """One line that the terminal can show, with nothing in it that the terminal would obey."""
    escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    encoding = sys.stdout.encoding or "ascii"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)
