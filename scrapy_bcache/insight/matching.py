"""Find entries by a URL as people type it, or by a pattern in which only `*` is special."""

import fnmatch
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from urllib.parse import unquote

from ..errors import ConfigError
from ..store import index
from ..store.models import EntryRow
from ..store.store import Store

USERINFO = re.compile(r"(?<=://)[^/?#]*@")


class NoSuchPage(ConfigError):
    """The policy has no page at this URL, or none that matches this pattern."""


def matching(store: Store, pattern: str | None) -> Iterator[EntryRow]:
    """Yield the entries that match. A URL that is in the policy matches only itself, even if it has a `*`."""
    if pattern is None:
        return store.entry_rows()
    found = at_url(store, pattern)
    if found or "*" not in pattern:
        return iter(found)
    matches = matcher(pattern)
    return (row for row in store.entry_rows() if matches(row.url))


def at_least_one(store: Store, pattern: str) -> Iterator[EntryRow]:
    """Like `matching`, but raise NoSuchPage if nothing matches."""
    found = matching(store, pattern)
    first = next(found, None)
    if first is None:
        raise no_such_page(store, pattern)
    return chain([first], found)


def at_url(store: Store, url: str) -> list[EntryRow]:
    """Return the entries at a URL, under the first of its spellings that has any."""
    for spelling in _spellings(url):
        if rows := index.at_url(store, spelling):
            return rows
    return []


def no_such_page(store: Store, pattern: str) -> NoSuchPage:
    """Return the error for a pattern that matches nothing. It shows no password."""
    shown = USERINFO.sub("", pattern, count=1)
    return NoSuchPage(f'{store.location.name} has no page "{shown}"; `scrapy bcache list` shows its URLs')


def matcher(pattern: str, literal: bool = False) -> Callable[[str], bool]:
    """Return a test for the URLs that a pattern means. If it is `literal`, a `*` is just a character."""
    globs = (re.sub(r"[\[?*]" if literal else r"[\[?]", r"[\g<0>]", spelling) for spelling in _spellings(pattern))
    tests = [re.compile(fnmatch.translate(glob)).match for glob in globs]
    return lambda url: any(test(spelling) for spelling in {url, unquote(url)} for test in tests)


def _spellings(typed: str) -> list[str]:
    """Return a URL as typed, as Scrapy would escape it, and with or without the slash after a bare host."""
    from w3lib.url import safe_url_string

    # No database takes a NUL or half a character.
    url = re.sub("[\0\ud800-\udfff]", "\ufffd", USERINFO.sub("", typed.strip(), count=1))
    spellings = [url]
    with suppress(ValueError):
        spellings.append(safe_url_string(url))
    if host := re.fullmatch(r"(\w+://[^/?#*]+)/?", spellings[-1]):
        spellings += [host[1], host[1] + "/"]
    return list(dict.fromkeys(spellings))
