"""Tell what a crawl has found changed, and which of its items have been delivered before."""

import hashlib
import json
import secrets
from functools import cached_property, partial
from typing import Any

from itemadapter import ItemAdapter, is_item
from parsel import Selector
from scrapy import signals
from scrapy.exceptions import DropItem

from .. import changes
from ..policy import Policy
from ..store import history
from ..store.history import ITEM_DIGEST_BYTES, Change, Delivery, Run
from ..tracking.trace import Trace
from .cache import Cache
from .context import Crawl
from .response import STATUS_META
from .visit import Source, Visit, visit_of


class Monitor:
    """Observes a crawl's visits and items."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._caches: set[Cache] = set()
        self._changes: dict[Visit, Change] = {}
        self._digests: dict[int, bytes] = {}
        crawl.crawler.signals.connect(self._take_back, signals.item_dropped)
        crawl.crawler.signals.connect(self._take_back, signals.item_error)
        crawl.crawler.signals.connect(self._delivered, signals.item_scraped)

    @cached_property
    def _run(self) -> Run:
        spider = hashlib.blake2b(str(self._crawl.spider.name).encode(), digest_size=4).digest()
        return Run(secrets.randbits(62) + 1, spider)

    async def answered(self, visit: Visit) -> None:
        old, new, page = visit.old, visit.entry, visit.page
        if not visit.is_guarded or new is None or visit.cache is None:
            return
        change = changes.first_sight(new)
        if visit.source is Source.RENEWED:
            change.status = changes.UNCHANGED
        elif old is not None:
            change = changes.compare(old, new, page.document if page else None)
        status = change.status
        if status == changes.UNCHANGED:
            status = await visit.cache.read(lambda p: history.unreported_status(p.store, new.key) or "") or status
        else:
            self._changes[visit] = change
        visit.request.meta[STATUS_META] = visit.status = status

    def finished(self, visit: Visit, traces: list[Trace]) -> None:
        change, cache = self._changes.pop(visit, None), visit.cache
        if cache is None or not visit.is_guarded or visit.is_rejected:
            return
        if cache not in self._caches:
            self._caches.add(cache)
            if not self._crawl.options.offline:
                cache.submit_early(self._write, None)
        if visit.status:
            self._crawl.summary.count(visit.status)
        if change:
            cache.submit_early(self._write, change)

    async def item_entered(self, item: Any, visit: Visit | None) -> None:
        options = self._crawl.options
        if visit is None or visit.cache is None or visit.entry is None or not is_item(item):
            return
        key = visit.page_key
        digest = item_digest(item, options.ignored_fields, key)
        visit.cache.submit_early(self._write, Delivery(key, digest))
        if options.only_changed:
            known = await visit.cache.read(lambda policy: history.delivered(policy.store, key, self._run.spider))
            if digest in (known or ()):
                self._crawl.summary.count("item_unchanged")
                raise DropItem("an earlier crawl has delivered it", log_level="DEBUG")
        self._digests[id(item)] = digest

    def closing(self, reason: str | None) -> None:
        """Queue the last writes. `reason` is None if the process ends with no spider closed."""
        for cache in self._caches if reason == "finished" else ():
            cache.submit(partial(self._settle))

    def closed(self) -> None:
        """Say what there is to say, now that all is written."""

    def _delivered(self, item: Any) -> None:
        self._digests.pop(id(item), None)

    def _take_back(self, item: Any, response: Any) -> None:
        visit = visit_of(response)
        if (digest := self._digests.pop(id(item), None)) and visit is not None and visit.cache is not None:
            visit.cache.submit_early(self._write, Delivery(visit.page_key, digest, taken_back=True))

    def _write(self, policy: Policy, jobs: list[Any]) -> None:
        with policy.store.writing() as ledger:
            if None in jobs:
                history.forget_reported(ledger)
            history.add_changes(ledger, [job for job in jobs if isinstance(job, Change)])
            history.add_deliveries(ledger, self._run, [job for job in jobs if isinstance(job, Delivery)])

    def _settle(self, policy: Policy) -> None:
        with policy.store.writing() as ledger:
            history.confirm_deliveries(ledger, self._run)
            if not self._crawl.options.offline:
                history.mark_reported(ledger)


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
    if isinstance(value, Selector):
        return value.get()
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return dict(ItemAdapter(value)) if is_item(value) else repr(value)


_encode = json.JSONEncoder(sort_keys=True, default=_describe).encode
