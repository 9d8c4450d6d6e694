"""When a stored page is too old to be served as it is, and how the server is asked whether it has changed."""

from scrapy import Request

from ..heads import VALIDATORS
from ..policy import Entry
from .context import Crawl


def is_fresh(crawl: Crawl, request: Request, entry: Entry, now: float) -> bool:
    """Return whether an entry may be served without asking the server."""
    refresh = request.meta.get("bcache_refresh")
    is_from_before = now - entry.fetched > crawl.running_time
    if refresh or (refresh is None and crawl.options.refresh and is_from_before):
        return False
    if has_expired(crawl, request, entry, now):
        return False
    return all(adapter.is_fresh(request, entry, now) for adapter in crawl.adapters)


def has_expired(crawl: Crawl, request: Request, entry: Entry, now: float) -> bool:
    seconds = float(request.meta.get("bcache_expiration_secs", crawl.options.expiration) or 0)
    return 0 < seconds < now - entry.fetched


def add_validators(request: Request, entry: Entry) -> list[str]:
    """Make a GET conditional on an entry's ETag and date, unless it has conditions already. Return the new headers."""
    if request.method != "GET" or any(name in request.headers for name in VALIDATORS.values()):
        return []
    values = {name: value for validator, name in VALIDATORS.items() if (value := entry.head.header(validator))}
    for name, value in values.items():
        request.headers[name] = value.encode("latin-1")
    return list(values)


def is_outage(status: int) -> bool:
    """Return whether a status says that the server can't answer just now, so that a stale page is better than none."""
    return status >= 500 or status in (408, 429)
