"""The headers and the proxy of a request, as releases up to 0.3.0 keyed them.

If a downloader middleware chose an Accept header or the proxy, those releases put the spider's own value in the key,
and noted a hash of the middleware's with the page. Today nobody knows who has chosen what, so each way is tried.
"""

import re
from collections.abc import Collection, Iterator
from itertools import combinations
from typing import NamedTuple

from scrapy import Request

from ...model.keys import USER_AGENT, Cookies, Headers, Identity, is_phone, lowered, proxy_of, salted
from ...runtime.context import Crawl
from ...runtime.lookup import Lookup
from ...store.entry import Entry
from ..heads import BEFORE_ROUTES, BY_MIDDLEWARE, HASHED_HEADERS

ACCEPT_HEADER = re.compile(rb"accept(?!-encoding$)")
PROXY = b"proxy"  # it was treated as one more header
MAX_CHOSEN = 4  # values that a middleware may have chosen; each doubles the keys to try


class Guess(NamedTuple):
    """How an earlier release has seen a request, if a middleware has chosen some of its values."""

    identity: Identity
    by_middleware: Collection[bytes]


class OlderHeaders:
    """Compares one crawl's requests with what earlier releases have noted of theirs."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        given = crawl.crawler.settings.getdict("DEFAULT_REQUEST_HEADERS")
        not_removed = {name: value for name, value in given.items() if value}
        self.defaults: Headers = lowered(Request("data:,", headers=not_removed))  # the request only encodes them

    def guesses(self, lookup: Lookup, own_cookies: Cookies, form_tokens: Collection[str] = ()) -> Iterator[Guess]:
        """Yield the identities that a request may have had. The first is for one that no middleware has changed."""
        rules = self._crawl.key_rules
        for chosen in _subsets(self._unusual_names(lookup)):
            # Where a middleware has chosen the value, the spider's own was the default one, or none.
            headers = {name: values for name, values in lookup.sent_headers.items() if name not in chosen}
            headers.update({name: values for name, values in self.defaults.items() if name in chosen})
            proxy = b"" if PROXY in chosen else proxy_of(lookup.request)
            identity = Identity(lookup.request, rules, headers, lookup.variant, proxy, own_cookies, form_tokens)
            yield Guess(identity, by_middleware=chosen)

    def _unusual_names(self, lookup: Lookup) -> list[bytes]:
        """Name the values that a middleware may have chosen: a proxy, and Accept headers that aren't the defaults."""
        sent = lookup.sent_headers
        accept_headers = {name for name in (*sent, *self.defaults) if ACCEPT_HEADER.match(name)}
        names = sorted(name for name in accept_headers if sent.get(name) != self.defaults.get(name))
        if proxy_of(lookup.request):
            names.insert(0, PROXY)
        return names[:MAX_CHOSEN]

    def fit(self, lookup: Lookup, guess: Guess, entry: Entry) -> bool:
        """Return whether a page under a guess's key was fetched with the headers and the proxy that a request has."""
        hashes = _noted_hashes(entry)
        differing = {name for name, old_hash in hashes.items() if old_hash != _hash_of(lookup, name)}

        # These are neither in its key nor in its notes, so it can't be known to have had the request's values.
        unknown = {name for name in guess.by_middleware if name not in hashes}
        if USER_AGENT not in hashes and is_phone(lookup.sent_headers.get(USER_AGENT, ())):
            unknown.add(USER_AGENT)
        if BEFORE_ROUTES in entry.notes.older and proxy_of(lookup.request):
            unknown.add(PROXY)
        return all(map(self._is_ignored, unknown | differing))

    def _is_ignored(self, name: bytes) -> bool:
        options = self._crawl.options
        return options.ignores_proxy if name == PROXY else name in options.ignored_headers


def _subsets(names: list[bytes]) -> Iterator[tuple[bytes, ...]]:
    """Yield every choice among some names, the smallest first."""
    for count in range(len(names) + 1):
        yield from combinations(names, count)


def _noted_hashes(entry: Entry) -> dict[bytes, str]:
    """Return the hashes of a page's headers by name. A middleware's value beats the spider's, as that was sent."""
    noted: dict[str, str] = entry.notes.older.get(HASHED_HEADERS, {})
    middlewares_last = sorted(noted, key=lambda name: name.startswith(BY_MIDDLEWARE))
    return {name.removeprefix(BY_MIDDLEWARE).encode("latin-1"): noted[name] for name in middlewares_last}


def _hash_of(lookup: Lookup, name: bytes) -> str:
    if name == PROXY:
        return salted(lookup.cache, proxy_of(lookup.request))
    return lookup.hashed_header(name.decode("latin-1"))
