"""Import a cache that Scrapy's FilesystemCacheStorage wrote.

That cache doesn't record which page led to which. A page that was fetched with cookies is therefore noted with its
Referer and with the last POST of its session, and `older.pages` serves it only where both are the same again.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urljoin

from scrapy import Request
from scrapy.http import Headers, Response
from w3lib.url import safe_url_string

from ..model.http import REDIRECTS, describe, is_cacheable, with_pairs
from ..model.keys import Identity, KeyRules, cookies_in, ignored_pairs, referer_of, swap_pairs, without_userinfo
from ..model.notes import Notes
from ..older.heads import BEFORE_ROUTES
from ..store.batching import in_chunks
from ..store.cache import Cache
from ..store.entry import Entry, Save
from ..store.store import OLDER_PAGES
from ..tracking.causes import BEHIND_LOGIN
from .folder import BrokenEntry, Cached, decoded, read_index, spider_folder

__all__ = ["Import", "import_httpcache", "spider_folder"]

BYTES_AT_ONCE = 4 * 2**20


@dataclass
class Import:
    """What an import did with each entry of Scrapy's cache."""

    policy: str
    imported: int = 0
    already_there: int = 0  # the policy's copy is as new, or newer
    error_status: int = 0
    broken: int = 0


def import_httpcache(
    policy: Cache,
    folder: Path,
    ignore_headers: Iterable[str] = (),
    ignore_params: Iterable[str] = (),
    progress: Callable[[int, int], None] | None = None,
) -> Import:
    """Import the folder of one spider's cache, with the project's BCACHE_IGNORE_HEADERS and BCACHE_IGNORE_PARAMS."""
    index, broken = read_index(folder)
    result = Import(policy.name, broken=broken)
    headers = frozenset(name.strip().lower().encode() for name in ignore_headers)
    keys = _Keys(policy, index, KeyRules(ignored_headers=headers, ignored_params=frozenset(ignore_params)))
    policy.store.remember(OLDER_PAGES, b"1")
    entries = _new_entries(policy, _watched(index, progress), keys, result)
    for saves in in_chunks((Save(entry, downloaded=True) for entry in entries), BYTES_AT_ONCE):
        policy.save(saves)
        result.imported += len(saves)
    return result


def _watched(index: list[Cached], progress: Callable[[int, int], None] | None) -> Iterator[Cached]:
    for done, cached in enumerate(index, 1):
        yield cached
        if progress:
            progress(done, len(index))


def _new_entries(policy: Cache, index: Iterable[Cached], keys: "_Keys", result: Import) -> Iterator[Entry]:
    for cached in index:
        try:
            request, response = cached.request(), cached.response()
            whole = decoded(cached, request, response)
            response = whole or response
            head, notes = describe(request, response)
            key, notes = keys.place(
                cached, request, response, notes
            )  # even a page that is skipped may have set cookies
        except BrokenEntry:
            result.broken += 1
            continue
        fetched = min(cached.timestamp, policy.now())
        if not is_cacheable(head, request.method, response.body):
            result.error_status += 1
        elif whole is None:
            result.broken += 1
        elif (old := policy.look_up(key)) is not None and (
            old.fetched >= fetched or BEFORE_ROUTES not in old.notes.older
        ):
            result.already_there += 1
        else:
            hidden = ignored_pairs(request.url, keys.rules.ignored_params)
            url = swap_pairs(without_userinfo(request.url), hidden, hide=True)
            yield Entry.new(key, url, with_pairs(head, hidden, hide=True), notes, response.body, fetched)


class _Keys:
    """Goes through a cache's entries, oldest first, and follows the cookies from one to the next."""

    def __init__(self, policy: Cache, index: list[Cached], rules: KeyRules) -> None:
        self._policy, self.rules = policy, rules
        self._last_post: dict[tuple[bytes, bytes], tuple[float, str]] = {}  # by cookie: its time and its name
        self._redirects: dict[str, tuple[str, tuple[float, str]]] = {}  # of POSTs and what follows them, by target
        self._from_servers: set[bytes] = set()  # the names of cookies; any other is the spider's own
        for cached in index:
            with suppress(BrokenEntry):
                self._from_servers.update(name for name, _ in _cookies_set(cached.headers("response_headers")))

    def place(self, cached: Cached, request: Request, response: Response, notes: Notes) -> tuple[bytes, Notes]:
        """Return an entry's key, and its notes with what it may be served after."""
        sent, rules = cookies_in(request.headers.getlist("Cookie")), self.rules
        if not (rules.ignored_params or b"multipart/" in (request.headers.get("Content-Type") or b"")):
            rules = replace(rules, fingerprint=cached.fingerprint)
        identity = Identity(request, rules, own_cookies=[one for one in sent if one[0] not in self._from_servers])
        key = self._policy.key(identity.hashed(identity.variant, identity.headers, identity.cookies))
        given = _cookies_set(response.headers)
        redirect, post = self._redirects.pop(request.url, ("", None))
        post = post or max((self._last_post[cookie] for cookie in sent if cookie in self._last_post), default=None)
        notes = notes._replace(older={BEFORE_ROUTES: {}}, private=bool(sent or post or identity.has_credentials))
        if redirect or len(sent) > len(identity.cookies):
            route = {
                "had_cookies": bool(sent),
                "referer": referer_of(self._policy, request),
                "redirect": redirect,
                "after": post and post[1],
            }
            never_trim = notes.never_trim or (BEHIND_LOGIN if post and sent else "")
            notes = notes._replace(older={BEFORE_ROUTES: route}, never_trim=never_trim)

        if request.method not in ("GET", "HEAD"):
            post = cached.timestamp, key[:6].hex()
            given += sent
        if post:
            self._last_post.update(dict.fromkeys(given, post))
            if location := response.status in REDIRECTS and response.headers.get("Location"):
                with suppress(ValueError):
                    self._redirects.setdefault(urljoin(request.url, safe_url_string(location)), (key[:6].hex(), post))
        return key, notes


def _cookies_set(headers: Headers) -> list[tuple[bytes, bytes]]:
    return cookies_in([header.partition(b";")[0] for header in headers.getlist("Set-Cookie")])
