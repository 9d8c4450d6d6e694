"""Find entries by a URL as people type it, or by a pattern in which only `*` is special."""

import fnmatch
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from urllib.parse import unquote

from ..errors import ConfigError
from ..store.models import Entry
from ..store.schema import entries
from ..store.store import Store

USERINFO = re.compile(r"(?<=://)[^/?#]*@")


class NoSuchPage(ConfigError):
    """The policy has no page at this URL, or none that matches this pattern."""


def matching(store: Store, pattern: str | None) -> Iterator[Entry]:
    """A URL that is in the policy matches only itself, even if it has a `*`."""
    if pattern is None:
        return store.all_entries()
    found = at_url(store, pattern)
    return iter(found) if found or "*" not in pattern else _by_wildcard(store, pattern)


def at_least_one(store: Store, pattern: str) -> Iterator[Entry]:
    found = matching(store, pattern)
    first = next(found, None)
    if first is None:
        raise no_such_page(store, pattern)
    return chain([first], found)


def at_url(store: Store, url: str) -> list[Entry]:
    for spelling in _spellings(url):
        if rows := list(store.scan(entries, [entries.c.id], entries.c.url == spelling)):
            with store.failures():
                return [Entry.from_row(row) for row in rows]
    return []


def no_such_page(store: Store, pattern: str) -> NoSuchPage:
    shown = USERINFO.sub("", pattern, count=1)
    return NoSuchPage(f'{store.location.name} has no page "{shown}"; `scrapy bcache list` shows its URLs')


def _by_wildcard(store: Store, pattern: str) -> Iterator[Entry]:
    globs = (re.sub(r"[\[?]", r"[\g<0>]", spelling) for spelling in _spellings(pattern))
    tests = [re.compile(fnmatch.translate(glob)).match for glob in globs]
    for row in store.scan(entries, [entries.c.id]):
        if any(test(url) for url in {row.url, unquote(row.url)} for test in tests):
            with store.failures():
                entry = Entry.from_row(row)
            yield entry


def _spellings(typed: str) -> list[str]:
    """As typed, as Scrapy would escape it, and with or without the slash after a bare host."""
    from w3lib.url import safe_url_string

    # No database takes a NUL or half a character.
    url = re.sub("[\0\ud800-\udfff]", "\ufffd", USERINFO.sub("", typed.strip(), count=1))
    spellings = [url]
    with suppress(ValueError):
        spellings.append(safe_url_string(url))
    if host := re.fullmatch(r"(\w+://[^/?#*]+)/?", spellings[-1]):
        spellings += [host[1], host[1] + "/"]
    return list(dict.fromkeys(spellings))
