"""Write down how a crawl has found each page, and list those that are news."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...store.writing import WriteTransaction
from ..storage import change_lists, crawls, last_seen
from ..storage.change_lists import ListedPage, ListName, Subject
from ..storage.crawls import CrawlRecord
from ..storage.last_seen import EVERY_SPIDER, UNLISTED, Digests, LastSeen
from ..words import Status

MAX_UNUSED_DETAILS = 10


class PageSeen(NamedTuple):
    """A page that the server was asked about."""

    name: bytes
    url: str
    key: bytes
    digests: Digests
    status: Status
    details: list[dict[str, Any]]  # if it is unchanged, these are in unused parts
    is_incidental: bool  # it was fetched by `scrapy fetch` or the like, or only because its copy was trimmed


@dataclass(frozen=True)
class Backlog:
    """Knows which of a spider's changes no finished crawl has reported yet.

    If a crawl sees a new price and is then killed, the next one finds the page unchanged. It must still say "changed".
    """

    since: int = 1  # see `CrawlRecord.since`
    others_crawls: frozenset[int] = frozenset()  # the numbers of other spiders' crawls

    @classmethod
    def after(cls, earlier: Sequence[CrawlRecord], spider: str) -> "Backlog":
        others = frozenset(crawl.number for crawl in earlier if not crawl.may_be_of(spider))
        return cls(crawls.first_unreported(earlier, spider), others)

    def holds(self, seen: LastSeen) -> bool:
        """Return whether the status with which a page was last seen is still to be reported."""
        if seen.crawl == UNLISTED:
            return seen.status is Status.NEW
        is_anothers = seen.spider == EVERY_SPIDER and seen.crawl in self.others_crawls
        return seen.crawl >= self.since and not is_anothers

    def status_to_report(self, found: Status, seen: LastSeen | None) -> Status:
        """Return a page's status, given how it compares with the last time that it was seen."""
        if seen is None or not self.holds(seen):
            return found
        if found is Status.UNCHANGED:
            return seen.status
        if seen.status is Status.NEW and found is not Status.GONE:
            return Status.NEW
        return found


def write_pages(write: WriteTransaction, spider: str, number: int, backlog: Backlog, pages: Sequence[PageSeen]) -> None:
    """Remember how a spider has seen some pages, and list the changes under a crawl's number."""
    spider_id = crawls.spider_id(spider)
    stored = last_seen.of_pages(write, spider_id, [page.name for page in pages])
    current = dict(stored)
    lists: dict[Status, list[ListedPage]] = defaultdict(list)
    for page in pages:
        old = current.get(page.name)
        news = _news(page, old, backlog)
        if news is None:
            status, listed_in = _standing_status(old, backlog)
            if page.status is Status.UNCHANGED and page.details:
                lists[Status.UNUSED].append(ListedPage(page.url, page.details[:MAX_UNUSED_DETAILS]))
        elif page.is_incidental and _is_unknown_to_crawls(news, old):
            # A URL that somebody has tried in the shell is news only to a crawl that comes across it.
            status, listed_in = news, UNLISTED
        else:
            status, listed_in = news, number
            lists[news].append(ListedPage(page.url, page.details if news is page.status else []))
        current[page.name] = LastSeen(page.key, page.digests, status, listed_in, spider_id)

    last_seen.put(write, {name: seen for name, seen in current.items() if seen != stored.get(name)})
    for status, listed in lists.items():
        name = ListName(write.policy, number, Subject.PAGE.label(spider), status.value)
        change_lists.append(write.connection, name, listed)


def _news(page: PageSeen, old: LastSeen | None, backlog: Backlog) -> Status | None:
    """Return the status under which a page is to be listed, or None if there is nothing to add to the lists."""
    if old is not None and old.status is Status.NEW and page.status is not Status.GONE and backlog.holds(old):
        # It is still new, whatever has happened to it since.
        return Status.NEW if old.crawl == UNLISTED else None
    return None if page.status is Status.UNCHANGED else page.status


def _is_unknown_to_crawls(news: Status, old: LastSeen | None) -> bool:
    return news is Status.NEW or (news is Status.GONE and old is None)


def _standing_status(old: LastSeen | None, backlog: Backlog) -> tuple[Status, int]:
    """Return the status that a page keeps when there is no news of it, and the crawl that has listed that."""
    if old is None:
        return Status.UNCHANGED, UNLISTED
    if old.crawl >= backlog.since and not backlog.holds(old):
        # It is another spider's news, in a row that names no spider. It mustn't become this one's with the row.
        return (Status.GONE if old.status is Status.GONE else Status.UNCHANGED), UNLISTED
    return old.status, old.crawl
