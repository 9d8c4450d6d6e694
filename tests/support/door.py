"""Store and read pages through a policy's door, as a crawl would but without one."""

from dataclasses import replace

from scrapy_bcache import Policy, Transaction
from scrapy_bcache.model.head import Head
from scrapy_bcache.model.notes import Notes
from scrapy_bcache.store.entry import Entry, Save
from scrapy_bcache.tracking import ids
from scrapy_bcache.tracking.html import xpath
from scrapy_bcache.tracking.html.selector import TrackedSelector


def open_at(location, create=False):
    opener = Policy.create if create else Policy
    return opener(location.folder, database_url=location.database_url, data_url=location.data_url)


def root(page):
    return TrackedSelector.on(page, ids.ROOT, "", xpath.NAMESPACES)


def saving(entry, page, **flags):
    return Save(entry, [(t or Transaction(), trace) for t, trace in page.drain()], **flags)


def ask(entry, query):
    """Return a CSS query's first value, and the save that records it. With no query, read the whole page."""
    page = entry.page(entry.url)
    value = root(page).css(query).get() if query else page.use_whole("response.text")
    return value, saving(entry, page)


def new_entry(policy, url, body, encoding="utf-8", **notes):
    body = body.encode() if isinstance(body, str) else body
    return Entry.new(policy.key(url.encode()), url, Head(200, [], "html", encoding), Notes(**notes), body, policy.now())


def download(policy, url, html, query="h1::text", **notes):
    return replace(ask(new_entry(policy, url, html, **notes), query)[1], downloaded=True)


def entry_at(policy, url):
    return policy.look_up(policy.key(url.encode()))


def look_up(policy, url, query="h1::text"):
    return ask(entry_at(policy, url), query)


def assert_sound(policy):
    """The books balance, every page reads back, and no file is left over."""
    assert policy.check().problems == []
