"""Follow the items that have a BCACHE_ITEM_KEY from crawl to crawl, and list those that are new, changed or gone."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...model.items import is_filled, text_of
from ...store.cache import Cache
from ...store.database import BATCH, batched
from ...store.writing import WriteTransaction
from ..storage import change_lists, crawls, items, last_seen
from ..storage.change_lists import ListedField, ListedItem, ListName, Subject
from ..storage.crawls import Counts, CrawlRecord
from ..storage.deliveries import Deliveries, digest_of
from ..storage.items import ItemRecord
from ..words import Status

MAX_VERSIONS = 100
FAR_FEWER_PAGES = 0.2
SHRUNK = "it reached far fewer pages than the crawl before"
OTHER_ARGUMENTS = "the items that it didn't find were scraped with other spider arguments"


class ItemSeen(NamedTuple):
    """An item with a key, which a crawl has just scraped."""

    key: bytes
    key_fields: dict[str, Any]
    fields: dict[str, Any]  # as JSON holds them
    url: str
    page: bytes  # the name of its page


# New and changed items


def write_items(write: WriteTransaction, crawl: CrawlRecord, seen: Sequence[ItemSeen]) -> None:
    """Remember some items' fields, and list those that are new or have changed."""
    spider_id = crawls.spider_id(crawl.spider)
    records = items.known(write, spider_id, {item.key for item in seen})
    lists: dict[Status, list[ListedItem]] = defaultdict(list)
    for item in seen:
        old = records.get(item.key)
        version = digest_of(text_of(item.fields), item.key).hex()
        new = _next_record(old, item, version, crawl.number)
        # A product that two categories list may come in two versions, in either order. Neither is a change.
        is_known = new.is_listed or version in new.earlier_versions
        differing = [] if is_known else _differing_fields(old.fields if old else {}, item.fields)
        if differing:
            new = new._replace(fields=item.fields, is_listed=True)
            lists[Status.CHANGED if old else Status.NEW].append(ListedItem(item.url, item.key_fields, differing))
        records[item.key] = new

    items.put(write, spider_id, bytes.fromhex(crawl.arguments), records)
    for status, listed in lists.items():
        _add_to_list(write, crawl, status, listed)


def _next_record(old: ItemRecord | None, item: ItemSeen, version: str, crawl: int) -> ItemRecord:
    """Return an item's record with one more version. It keeps the fields that were last listed."""
    new = ItemRecord(item.url, item.page.hex(), item.key_fields, item.fields, [version], [], crawl)
    if old is None:
        return new
    if old.crawl != crawl:
        return new._replace(fields=old.fields, earlier_versions=old.versions)
    versions = list(dict.fromkeys([*old.versions, version]))[:MAX_VERSIONS]
    return old._replace(url=new.url, page=new.page, versions=versions)


def _differing_fields(old: dict[str, Any], new: dict[str, Any]) -> list[ListedField]:
    both = [ListedField(name, old.get(name), new.get(name)) for name in {**old, **new}]
    return [field for field in both if text_of(field.old) != text_of(field.new)]


def _add_to_list(write: WriteTransaction, crawl: CrawlRecord, status: Status, listed: Sequence[ListedItem]) -> None:
    name = ListName(write.policy, crawl.number, Subject.ITEM.label(crawl.spider), status.value)
    change_lists.append(write.connection, name, listed)


# Gone items


def why_none_is_gone(crawl: CrawlRecord, earlier: Sequence[CrawlRecord]) -> str:
    """Return why an item that a crawl has missed may still be on the site, or "" if the crawl has seen all of that."""
    counts = crawl.counts or Counts()
    if not crawl.is_finished:
        return "it didn't finish"
    if counts.failed:
        return "some pages couldn't be checked"
    if counts.errors:
        return "a callback or a request failed"
    if counts.replayed:
        return "some pages came from the cache"
    if crawl.is_partial:
        return "it had only a part of the queue"
    if counts.checked < FAR_FEWER_PAGES * _pages_of_last_full_crawl(earlier):
        return SHRUNK
    if crawl.broken:
        return "something is broken; see `scrapy bcache health`"
    return ""


def _pages_of_last_full_crawl(earlier: Sequence[CrawlRecord]) -> int:
    """A notice in the place of the first page loses all the others. If the next crawl agrees, they have gone."""
    for crawl in reversed(earlier):
        if crawl.is_finished and crawl.note in ("", SHRUNK):
            return crawl.counts.checked if crawl.counts else 0
    return 0


def list_gone_items(cache: Cache, crawl: CrawlRecord, deliveries: Deliveries) -> None:
    """List and forget the items that a crawl of the whole site hasn't come across."""
    spider_id = crawls.spider_id(crawl.spider)
    for missed in batched(items.missed_by(cache.store, spider_id, crawl.number), BATCH):
        own = [item for item in missed if item.arguments.hex() == crawl.arguments]
        gone = {item.key: item.record for item in own if not _was_skipped(cache, item.record, crawl)}
        # Earlier releases followed items with half a key too. Those are only no longer followed.
        followed = [record for record in gone.values() if all(map(is_filled, record.key.values()))]
        listed = [ListedItem(record.url, record.key, _differing_fields(record.fields, {})) for record in followed]
        with cache.store.writing() as write:
            if gone:
                items.delete(write, spider_id, gone)
                deliveries.withdraw(write, gone)
            if listed:
                _add_to_list(write, crawl, Status.GONE, listed)
            if len(own) < len(missed):
                crawl.note = OTHER_ARGUMENTS
                crawls.put(write, crawl)


def _was_skipped(cache: Cache, item: ItemRecord, crawl: CrawlRecord) -> bool:
    """Return whether an item's page was checked and is as it was, as when a spider passes over unchanged pages."""
    page = last_seen.by_spider(cache.store, bytes.fromhex(item.page)).get(crawls.spider_id(crawl.spider))
    if page is None or page.crawl > item.crawl:
        return False
    entry = cache.look_up(page.key)
    return entry is not None and entry.fetched >= crawl.started
