"""The last crawls of a policy, and the pages and items that each found changed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from humanfriendly.text import pluralize

from ..errors import ConfigError
from ..store.database import batched
from ..store.store import Store
from .status import without_url_tokens
from .storage import crawls
from .storage.crawls import FINISHED, ITEM, PAGE, UNUSED, CrawlRecord
from .storage.last_seen import CHANGED, GONE, NEW

STATUS_ORDER = (CHANGED, GONE, NEW)
SORTED_AT_ONCE = 5000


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
    broken: int  # all that `health` names
    broken_selectors: int
    items: dict[str, int] | None  # the number with each status; None without BCACHE_ITEM_KEY
    note: str  # why items may have gone that aren't listed

    def findings(self, of_items: bool = False) -> str:
        """Say what it found, as the end of a sentence that starts with the crawl."""
        count = sum((self.items or {}).values()) if of_items else self.changed + self.gone + self.new
        found = f"found {pluralize(count, 'change') if count else 'no changes'}{' among its items' * of_items}"
        if self.unused and not of_items:
            found += f"; {pluralize(self.unused, 'page differs', 'pages differ')} only in unused parts"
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
        if self.broken:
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
    return [_describe(store, record) for record in _records(store, spider).values()]


def one_crawl(store: Store, number: int | None = None, spider: str | None = None) -> PastCrawl | None:
    """Return the crawl with this number, or the latest, or None if there has been none."""
    record = _record(store, number, spider)
    return _describe(store, record) if record else None


def page_changes(
    store: Store, number: int | None, spider: str | None = None, unused: bool = False
) -> Iterator[PageChange]:
    """Yield a crawl's changed, gone and new pages, in that order, and then if asked those with unused differences."""
    changes = _changes(store, _record(store, number, spider), PAGE, STATUS_ORDER + (UNUSED,) * unused)
    return (PageChange(url, status, details) for status, url, (details,) in changes)


def item_changes(store: Store, number: int | None, spider: str | None = None) -> Iterator[ItemChange]:
    """Yield a crawl's changed, gone and new items, in that order."""
    return (
        ItemChange(key, status, url, {name: {"old": old, "new": new} for name, old, new in fields})
        for status, url, (key, fields) in _changes(store, _record(store, number, spider), ITEM, STATUS_ORDER)
    )


def _records(store: Store, spider: str | None) -> dict[int, CrawlRecord]:
    kept = crawls.all_crawls(store)
    if spider is not None and spider not in (spiders := sorted({record.spider for record in kept})):
        raise ConfigError(
            f"the history has no crawl of the spider {spider!r}{', only of ' * bool(kept)}{', '.join(spiders)}"
        )
    return {record.number: record for record in kept if spider in (None, record.spider)}


def _record(store: Store, number: int | None, spider: str | None) -> CrawlRecord | None:
    kept = _records(store, spider)
    if number is not None and number not in kept:
        known = "only " + " to ".join(map(str, sorted({min(kept), max(kept)}))) if kept else "nor any other"
        raise ConfigError(f"the history has no crawl {number}{f' of {spider}' * bool(spider)}, {known}")
    return kept.get(max(kept, default=0) if number is None else number)


def _changes(store: Store, record: CrawlRecord | None, kind: str, statuses: tuple[str, ...]) -> Iterator[Any]:
    for status in statuses:
        for batch in batched(crawls.changes_of(store, record, kind, status) if record else (), SORTED_AT_ONCE):
            for url, *rest in sorted(batch, key=lambda change: change[0]):
                yield status, without_url_tokens(url), rest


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
        unused=listed[PAGE, UNUSED],
        failed=counts.get("failed", 0),
        failures=[{"url": without_url_tokens(url), "cause": cause} for url, cause in record.failures],
        broken=counts.get("broken", 0),
        broken_selectors=counts.get("broken", 0) - counts.get("broken_outputs", 0),
        items=items if has_items else None,
        note=record.note if has_items else "",
    )
