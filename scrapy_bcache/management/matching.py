"""Find the pages that a URL means, as people type it, or a pattern in which only `*` is special."""

import fnmatch
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, combinations, islice
from urllib.parse import unquote

from w3lib.url import safe_url_string

from ..errors import ConfigError
from ..model.keys import without_userinfo
from ..model.secrets import REDACTED, redact
from ..store import index
from ..store.models import EntryRow
from ..store.store import Store

MAX_SPELLINGS = 256
NOT_STORABLE = re.compile("[\0\ud800-\udfff]")  # no database takes a NUL or half a character
BARE_HOST = re.compile(r"(\w+://[^/?#*]+)/?")
PARAMETER_NAME = re.compile(r"[?&]([^=&*?]+)=")
REDACTED_PARAMETER_NAME = re.compile(rf"[?&]([^=&?]+)={REDACTED}")


class NoSuchPage(ConfigError):
    """The policy has no page at this URL, or none that matches this pattern."""


def matching(store: Store, pattern: str | None) -> Iterator[EntryRow]:
    """Yield the entries that match, or with no pattern all of them.

    A URL that is in the policy matches only itself, even if it has a `*`.
    """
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
    if f"={REDACTED}" in url:  # as `list` shows a URL that an earlier release stored with its real values
        matches = matcher(url, literal=True)
        return [row for row in store.entry_rows() if matches(row.url)]
    return []


def no_such_page(store: Store, pattern: str) -> NoSuchPage:
    """Return the error for a pattern that matches nothing. It shows no password."""
    shown = without_userinfo(pattern)
    return NoSuchPage(f'{store.location.name} has no page "{shown}"; `scrapy bcache list` shows its URLs')


def matcher(pattern: str, literal: bool = False) -> Callable[[str], bool]:
    """Return a test for the URLs that a pattern means. If it is `literal`, a `*` is just a character."""
    # URLs are full of the other characters that are special to fnmatch. In brackets, they stand for themselves.
    ordinary_characters = r"[\[?*]" if literal else r"[\[?]"
    globs = [re.sub(ordinary_characters, r"[\g<0>]", spelling) for spelling in _spellings(pattern)]
    any_glob = re.compile("|".join(map(fnmatch.translate, globs)))
    hidden_names = REDACTED_PARAMETER_NAME.findall(pattern)

    def matches(url: str) -> bool:
        ways_to_show_it = {url, unquote(url), redact(url, hidden_names)}
        return any(any_glob.match(shown) for shown in ways_to_show_it)

    return matches


def _spellings(typed: str) -> list[str]:
    """Return a URL as typed, as Scrapy would escape it, and with or without the slash after a bare host."""
    url = without_userinfo(typed.strip())
    url = NOT_STORABLE.sub("\ufffd", url)
    escaped = url
    with suppress(ValueError):
        escaped = safe_url_string(url)

    spellings = [url, escaped]
    if host := BARE_HOST.fullmatch(escaped):
        spellings += [host[1], host[1] + "/"]
    spellings += islice(_with_hidden_values(escaped), MAX_SPELLINGS)
    return list(dict.fromkeys(spellings))


def _with_hidden_values(url: str) -> Iterator[str]:
    """Yield a URL without the values of each choice of its parameters, the smallest choices first.

    A URL is stored without the values of its ignored parameters. Which those are may be a setting of one spider's,
    which a command doesn't see.
    """
    names = dict.fromkeys(PARAMETER_NAME.findall(url))
    for count in range(1, len(names) + 1):
        for chosen in combinations(names, count):
            yield redact(url, chosen)
