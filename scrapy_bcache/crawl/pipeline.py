"""The item pipeline, which runs before the user's."""

import hashlib
import json
from typing import Any

from itemadapter import ItemAdapter, is_item
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem

from ..store.history import ITEM_DIGEST_BYTES, Delivery
from .leftovers import make_plain
from .session import Session
from .visit import visit_of


class ItemPipeline:
    """Turns leftover tags and selectors into strings, and under BCACHE_ONLY_CHANGED drops old items."""

    def __init__(self, crawler: Crawler) -> None:
        self._session = Session.of(crawler)
        crawler.signals.connect(self._take_back, signals.item_dropped)
        crawler.signals.connect(self._take_back, signals.item_error)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "ItemPipeline":
        return cls(crawler)

    async def process_item(self, item: Any) -> Any:
        session = self._session
        visits = session.items.get(id(item))
        visit = visits.pop(0) if visits else None
        if not visits:
            session.items.pop(id(item), None)
        session.is_converting = True
        try:
            item = make_plain(item)
        finally:
            session.is_converting = False
        if visit is None or not is_item(item):
            return item
        digest = item_digest(item, session.options.ignored_fields, visit.page_key)
        visit.cache.submit(Delivery(visit.page_key, digest))
        if session.options.only_changed:
            if visit.delivered is None:
                visit.delivered = await visit.cache.delivered(visit.page_key)
            if digest in visit.delivered:
                visit.item_digests.pop(id(item), None)
                session.count("item_unchanged")
                raise DropItem("an earlier crawl has delivered it", log_level="DEBUG")
        visit.item_digests[id(item)] = digest
        return item

    def _take_back(self, item: Any, response: Any) -> None:
        visit = visit_of(response)
        if visit is not None and (digest := visit.item_digests.pop(id(item), None)):
            visit.cache.submit(Delivery(visit.page_key, digest, taken_back=True))


def item_digest(item: Any, ignored: frozenset[str], salt: bytes) -> bytes:
    fields = item if type(item) is dict else dict(ItemAdapter(item))
    if ignored:
        fields = {name: value for name, value in fields.items() if name not in ignored}
    try:
        text = _encode(fields)
    except (TypeError, ValueError):  # keys that JSON can't sort or write, or a cycle
        text = ascii(fields)
    return hashlib.blake2b(text.encode(), digest_size=ITEM_DIGEST_BYTES, key=salt).digest()


def _describe(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return dict(ItemAdapter(value)) if is_item(value) else repr(value)


_encode = json.JSONEncoder(sort_keys=True, default=_describe).encode
