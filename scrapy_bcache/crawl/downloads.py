"""Make an entry of a download."""

from dataclasses import replace

from scrapy.http import Response

from ..model.head import Head
from ..model.http import describe, is_cacheable, with_pairs
from ..model.keys import ignored_pairs
from ..runtime.context import Crawl
from ..runtime.lookup import Lookup
from ..runtime.outcome import Decision, Found, Outcome
from ..store.entry import Entry


def entry_of(crawl: Crawl, lookup: Lookup, found: Found, response: Response) -> Entry:
    """Return a response as an entry, with the notes that say which requests it may be served to."""
    request = lookup.request
    description = describe(request, response)
    head = without_secrets(crawl, request.url, description.head)
    if isinstance(latency := request.meta.get("download_latency"), float):
        head = head._replace(latency=latency)
    notes = lookup.notes_for(found, description)
    return Entry.new(found.key, crawl.shown(request.url), head, notes, response.body, lookup.cache.now())


def without_secrets(crawl: Crawl, url: str, head: Head) -> Head:
    """Return a head without the values of a URL's ignored parameters, which a `Location` or a `Link` may repeat."""
    pairs = ignored_pairs(url, crawl.options.ignored_params)
    return with_pairs(head, pairs, hide=True) if pairs else head


def problem_with(outcome: Outcome, entry: Entry) -> str | None:
    """Return why a download shows the moment and not the page, or None if it may be stored."""
    status, old = entry.head.status, outcome.old
    # A trimmed page that was fetched only for more of its content stays, for the spiders that it still serves.
    is_refetch = outcome.decision is Decision.REFETCH
    is_lost = is_refetch and old is not None and status >= 400 and status != old.head.status
    if is_lost or not is_cacheable(entry.head, outcome.request.method, entry.body):
        return f"status {status}"
    return None


def in_place_of(entry: Entry, trimmed: Entry) -> Entry:
    """Return the entry of a page that was fetched again only for more of its content.

    It keeps its trimmed copy's key and place in the crawl, so that the same requests find it and the pages below it.
    """
    old = trimmed.notes
    notes = entry.notes._replace(
        private=old.private,
        tokens=old.tokens,
        vary=old.vary,
        is_for_phone=old.is_for_phone,
        name=old.name,
        has_links=old.has_links,
        uses=old.uses,
        in_session=old.in_session,
        races=old.races,
        was_thin=old.was_thin,
        older=old.older,
    )
    return replace(entry, key=trimmed.key, notes=notes)
