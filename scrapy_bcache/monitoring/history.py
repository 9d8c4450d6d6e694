"""Read the history: the last crawls of a policy, and the pages and items that each found changed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from humanfriendly.text import pluralize

from ..errors import ConfigError
from ..store.database import batched
from ..store.store import Store
from .changes.masking import without_url_tokens
from .changes.noise import without_noise
from .health.alarms import failures_in_words
from .health.verdicts import verdict_on
from .storage import change_lists, crawls
from .storage.change_lists import ListedItem, ListedPage, Subject
from .storage.crawls import FINISHED, CrawlRecord, FailedPage
from .words import Status, Verdict

LISTED_STATUSES = (Status.CHANGED, Status.GONE, Status.NEW)
SORTED_AT_ONCE = 5000  # so that a list of any length takes little memory

_Listed = TypeVar("_Listed", ListedPage, ListedItem)


@dataclass(frozen=True)
class PastCrawl:
    """A crawl that asked the server about pages. The counts are of pages, unless they say otherwise."""

    number: int
    spider: str
    started: float  # in seconds since 1970
    ended: float | None
    reason: str | None  # Scrapy's, such as "finished"; None while it runs, or if it was killed
    checked: int | None  # None until it has ended
    new: int
    changed: int
    gone: int
    unused: int  # those that differ only in unused parts
    failed: int  # those that couldn't be checked
    failures: list[dict[str, str]]  # the url and cause of the first few
    broken: int  # all the checks that `health` named
    broken_selectors: int
    items: dict[str, int] | None  # the number with each status; None without BCACHE_ITEM_KEY
    note: str  # why items may have gone that aren't listed
    item_count: int | None  # all that the spider yielded; None until it has ended
    verdict: str  # as it was when the crawl ended
    noisy_paths: list[str]  # the paths in JSON that differed on every page, and are left out of its changes

    def findings(self, of_items: bool = False) -> str:
        """Say what it found, as the end of a sentence that starts with the crawl."""
        count = sum((self.items or {}).values()) if of_items else self.changed + self.gone + self.new
        found = f"found {pluralize(count, 'change')}" if count else "found no changes"
        if of_items:
            found += " among its items"
        elif self.unused:
            found += f"; {pluralize(self.unused, 'page differs', 'pages differ')} only in unused parts"

        if self.checked is None:
            return found
        if not self.checked and not count:
            return "checked no page"
        return f"checked {pluralize(self.checked, 'page')} and {found}"

    def caveats(self, of_items: bool = False) -> list[str]:
        """Return a sentence for each reason that its changes may not be the whole truth."""
        caveats = []
        if self.failed:
            first = [FailedPage(**failure) for failure in self.failures]
            caveats.append(f"{failures_in_words(self.failed, first)}.")
        if self.reason is None:
            caveats.append("It is running, or was killed.")
        elif self.reason != FINISHED:
            caveats.append(f"It didn't finish ({self.reason}).")
        if self.verdict == Verdict.BLOCKED:
            caveats.append("It was blocked, so a change may be only a block page's; see `scrapy bcache health`.")
        elif self.broken:
            noun = "selector" if self.broken == self.broken_selectors else "check"
            broken = pluralize(self.broken, f"{noun} was", f"{noun}s were")
            caveats.append(f"{broken} broken; see `scrapy bcache health`.")
        if of_items and self.note:
            caveats.append(f"More items may have gone than it can tell: {self.note}.")
        return caveats


@dataclass(frozen=True)
class PageChange:
    """A page that is new, changed or gone, or that differs only in `unused` parts."""

    url: str
    status: str
    details: list[dict[str, Any]]  # each with query, id, old and new


@dataclass(frozen=True)
class ItemChange:
    """An item that is new, changed or gone."""

    key: dict[str, Any]
    status: str
    url: str
    fields: dict[str, dict[str, Any]]  # the old and the new value of each field that differs


def history(store: Store, spider: str | None = None) -> list[PastCrawl]:
    """Return the crawls that are kept, of one spider or of all, oldest first."""
    return [_describe(store, record) for record in _records(store, spider)]


def one_crawl(store: Store, number: int | None = None, spider: str | None = None) -> PastCrawl | None:
    """Return the crawl with this number, or the latest, or None if there has been none."""
    record = _record(store, number, spider)
    return _describe(store, record) if record else None


def page_changes(
    store: Store, number: int | None, spider: str | None = None, unused: bool = False
) -> Iterator[PageChange]:
    """Return a crawl's changed, gone and new pages, in that order.

    With `unused`, the pages that differ only in unused parts follow, and no value is left out as noise.
    """
    record = _record(store, number, spider)  # A wrong number is an error at once, and not at the first `next`.
    return _page_changes(store, record, unused) if record else iter(())


def _page_changes(store: Store, record: CrawlRecord, unused: bool) -> Iterator[PageChange]:
    statuses = (*LISTED_STATUSES, Status.UNUSED) if unused else LISTED_STATUSES
    noisy_paths = set() if unused else set(record.noisy_paths)
    for status in statuses:
        for page in _by_url(change_lists.pages(store, record, status)):
            yield PageChange(without_url_tokens(page.url), status.value, without_noise(page.details, noisy_paths))


def item_changes(store: Store, number: int | None, spider: str | None = None) -> Iterator[ItemChange]:
    """Return a crawl's changed, gone and new items, in that order."""
    record = _record(store, number, spider)
    return _item_changes(store, record) if record else iter(())


def _item_changes(store: Store, record: CrawlRecord) -> Iterator[ItemChange]:
    for status in LISTED_STATUSES:
        for item in _by_url(change_lists.items(store, record, status)):
            fields = {field.name: {"old": field.old, "new": field.new} for field in item.fields}
            yield ItemChange(item.key, status.value, without_url_tokens(item.url), fields)


def _by_url(changes: Iterable[_Listed]) -> Iterator[_Listed]:
    for batch in batched(changes, SORTED_AT_ONCE):
        yield from sorted(batch, key=lambda change: change.url)


def _records(store: Store, spider: str | None) -> list[CrawlRecord]:
    kept = crawls.all_crawls(store)
    if spider is None:
        return kept
    own = [record for record in kept if record.spider == spider]
    if not own:
        raise unknown_spider(spider, [record.spider for record in kept])
    return own


def unknown_spider(spider: str, known: Iterable[str]) -> ConfigError:
    """Return the error for a spider that has no crawl in the history."""
    message = f"the history has no crawl of the spider {spider!r}"
    if names := sorted(set(known)):
        message += f", only of {', '.join(names)}"
    return ConfigError(message)


def _record(store: Store, number: int | None, spider: str | None) -> CrawlRecord | None:
    kept = _records(store, spider)
    if number is None:
        return kept[-1] if kept else None
    for record in kept:
        if record.number == number:
            return record

    wanted = f"crawl {number} of {spider}" if spider else f"crawl {number}"
    if not kept:
        raise ConfigError(f"the history has no {wanted}, nor any other")
    known = f"{kept[0].number} to {kept[-1].number}" if len(kept) > 1 else str(kept[0].number)
    raise ConfigError(f"the history has no {wanted}, only {known}")


def _describe(store: Store, record: CrawlRecord) -> PastCrawl:
    lengths = change_lists.lengths(store, record)
    counts = record.counts
    items = {status.value: lengths[Subject.ITEM, status] for status in LISTED_STATUSES}
    has_items = record.has_item_key or any(items.values())
    return PastCrawl(
        number=record.number,
        spider=record.spider,
        started=record.started,
        ended=record.ended,
        reason=record.reason,
        checked=counts.checked if counts else None,
        new=lengths[Subject.PAGE, Status.NEW],
        changed=lengths[Subject.PAGE, Status.CHANGED],
        gone=lengths[Subject.PAGE, Status.GONE],
        unused=lengths[Subject.PAGE, Status.UNUSED],
        failed=counts.failed if counts else 0,
        failures=[{"url": without_url_tokens(failure.url), "cause": failure.cause} for failure in record.failures],
        broken=record.broken,
        broken_selectors=record.broken_selectors,
        items=items if has_items else None,
        note=record.note if has_items else "",
        item_count=counts.items if counts else None,
        verdict=verdict_on(record, has_broken_checks=record.broken > 0).value,
        noisy_paths=record.noisy_paths,
    )
