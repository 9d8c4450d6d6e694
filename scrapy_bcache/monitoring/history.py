"""The last crawls of a policy, and the pages and items that each found changed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from humanfriendly.text import pluralize

from ..errors import ConfigError
from ..store.database import batched
from ..store.history import crawls
from ..store.history.crawls import FINISHED, ITEM, PAGE, CrawlRecord
from ..store.history.sightings import CHANGED, GONE, NEW
from ..store.store import Store

STATUS_ORDER = (CHANGED, GONE, NEW)
SORTED_AT_ONCE = 5000
NO_VALUE = "(none)"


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
    failed: int  # those that couldn't be checked
    failures: list[dict[str, str]]  # the url and cause of the first few
    broken_selectors: int
    items: dict[str, int] | None  # the number with each status; None without BCACHE_ITEM_KEY
    note: str  # why items may have gone that aren't listed

    def findings(self, of_items: bool = False) -> str:
        """Say what it found, as the end of a sentence that starts with the crawl."""
        count = sum((self.items or {}).values()) if of_items else self.changed + self.gone + self.new
        found = f"found {pluralize(count, 'change') if count else 'no changes'}{' among its items' * of_items}"
        if self.checked is None:
            return found
        return f"checked {pluralize(self.checked, 'page')} and {found}" if count or self.checked else "checked no page"

    def caveats(self, of_items: bool = False) -> list[str]:
        """Return a sentence for each reason that its changes may not be the whole truth."""
        caveats = []
        if self.failed:
            first = "".join(f", such as {failure['url']} ({failure['cause']})" for failure in self.failures[:1])
            caveats.append(f"{pluralize(self.failed, 'page')} couldn't be checked{first}.")
        if self.reason != FINISHED:
            caveats.append(f"It didn't finish ({self.reason})." if self.reason else "It is running, or was killed.")
        if self.broken_selectors:
            broken = pluralize(self.broken_selectors, "selector was", "selectors were")
            caveats.append(f"{broken} broken; see `scrapy bcache health`.")
        if of_items and self.note:
            caveats.append(f"More items may have gone than it can tell: {self.note}.")
        return caveats


@dataclass(frozen=True)
class PageChange:
    """A page that is new, changed or gone."""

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


def history(store: Store) -> list[PastCrawl]:
    """Return the crawls that are kept, oldest first."""
    return [_describe(store, record) for record in crawls.all_crawls(store)]


def one_crawl(store: Store, number: int | None = None) -> PastCrawl | None:
    """Return the crawl with this number, or the latest, or None if there has been none."""
    record = _record(store, number)
    return _describe(store, record) if record else None


def page_changes(store: Store, number: int | None = None) -> Iterator[PageChange]:
    """Yield a crawl's changed, gone and new pages, in that order."""
    return (
        PageChange(url, status, details) for status, (url, details) in _changes(store, _record(store, number), PAGE)
    )


def item_changes(store: Store, number: int | None = None) -> Iterator[ItemChange]:
    """Yield a crawl's changed, gone and new items, in that order."""
    return (
        ItemChange(key, status, url, {name: {"old": old, "new": new} for name, old, new in fields})
        for status, (url, key, fields) in _changes(store, _record(store, number), ITEM)
    )


def around_difference(old: str | None, new: str | None, width: int) -> tuple[str, str]:
    """Cut an old and a new value down to about this width, keeping the place where they start to differ."""
    before, after = (NO_VALUE if value is None else value for value in (old, new))
    differing = (at for at, (a, b) in enumerate(zip(before, after, strict=False)) if a != b)
    same = next(differing, min(len(before), len(after)))
    start = max(0, same - width // 3) if max(len(before), len(after)) > width else 0
    return _window(before, start, width), _window(after, start, width)


def _window(text: str, start: int, width: int) -> str:
    return "…" * (start > 0) + text[start : start + width] + "…" * (len(text) > start + width)


def _record(store: Store, number: int | None) -> CrawlRecord | None:
    kept = {record.number: record for record in crawls.all_crawls(store)}
    if number is not None and number not in kept:
        known = (
            f"only {min(kept)} to {max(kept)}" if len(kept) > 1 else f"only {max(kept)}" if kept else "nor any other"
        )
        raise ConfigError(f"the history has no crawl {number}, {known}")
    return kept.get(max(kept, default=0) if number is None else number)


def _changes(store: Store, record: CrawlRecord | None, subject: str) -> Iterator[tuple[str, list[Any]]]:
    for status in STATUS_ORDER:
        for batch in batched(crawls.changes_of(store, record, subject, status) if record else (), SORTED_AT_ONCE):
            yield from ((status, change) for change in sorted(batch, key=lambda change: change[0]))


def _describe(store: Store, record: CrawlRecord) -> PastCrawl:
    listed, counts = crawls.count_changes(store, record), record.counts
    items = {status: listed[ITEM, status] for status in STATUS_ORDER}
    has_items = counts.get("keyed") or any(items.values())
    return PastCrawl(
        number=record.number,
        spider=record.spider,
        started=record.started,
        ended=record.ended,
        reason=record.reason,
        checked=counts.get("checked"),
        new=listed[PAGE, NEW],
        changed=listed[PAGE, CHANGED],
        gone=listed[PAGE, GONE],
        failed=counts.get("failed", 0),
        failures=[{"url": url, "cause": cause} for url, cause in record.failures],
        broken_selectors=counts.get("broken", 0),
        items=items if has_items else None,
        note=record.note if has_items else "",
    )
