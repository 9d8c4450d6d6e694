"""The cache for plain scripts: `BeautifulCache` opens a page, and `Compact` compacts a policy.

An `Engine` holds what a script's pages share: the open policies, the batch of writes and a `Fetcher`. Each page that
is opened is an `OpenedPage`, which saves what is read of it and fetches it again if its trimmed copy can't answer.
"""

import atexit
import logging
import os
import sqlite3
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urljoin
from weakref import WeakSet

from cachetools import FIFOCache
from scrapy import Request
from scrapy.http import Headers, HtmlResponse, Response
from scrapy.responsetypes import responsetypes

from .browser import NotAPage, WebDriver, rendering_key
from .errors import BCacheError, ConfigError, FetchFailed, PageChanged, StoreError, TrimmedPageMiss
from .model.head import HTML
from .model.http import REDIRECTS, describe, headers_of, is_cacheable
from .model.keys import Identity, digest_of, free_copy, without_userinfo
from .older.heads import is_particular
from .store.batching import Batch, is_full
from .store.cache import Cache
from .store.database import sqlite_url
from .store.entry import Entry, Save
from .store.location import Location
from .store.opening import BEFORE_OPENING
from .tracking import causes, ids
from .tracking.html.tag import TrackedTag
from .tracking.page import Page
from .tracking.trace import Trace, Transaction, WholeReason

if TYPE_CHECKING:
    from .compaction.compact import Compaction


logger = logging.getLogger("scrapy_bcache")

BATCH_SECONDS = 1.0  # how long a write waits for others to join it
MAX_UNREAD = 200  # the pages that wait in memory for their first read
MAX_REDIRECTS = 20
TIMEOUT_SECONDS = 180

ENGINES: "WeakSet[Engine]" = WeakSet()
_LOCK = threading.RLock()  # one for all engines, since opening a policy writes the batches of all of them


class BeautifulCache(TrackedTag):
    """A page from a policy, or from a browser on a miss, with the searches of a `BeautifulSoup` object."""

    __slots__ = ("status", "url")

    status: int
    url: str

    def __init__(
        self,
        url: str,
        policy: str | PathLike[str],
        engine: "Engine | None" = None,
        *,
        render: bool | None = None,
    ) -> None:
        engine = engine or _default_engine()
        opened = open_page(engine, engine.policy(policy), url, engine.render if render is None else render)
        super().__init__(opened.page, ids.DOCUMENT)
        object.__setattr__(self, "status", opened.entry.head.status)
        object.__setattr__(self, "url", opened.page.document.url)


def Compact(
    policy: str | PathLike[str],
    settings: Mapping[str, Any] | None = None,
    engine: "Engine | None" = None,
    *,
    dry_run: bool = False,
) -> "Compaction":
    """Compact the policy in this folder. `settings` beat those in its settings.yaml."""
    from .policy import Policy

    folder = Path(policy).expanduser().resolve()
    for other in list(ENGINES):
        other.flush()
    if engine is None:  # the script may keep this policy elsewhere, which only its engine knows
        engine = next((other for other in ENGINES if other.shares(folder)), None)
    urls = {"database_url": engine.database_url, "data_url": engine.data_url} if engine else {}
    with Policy(folder, **urls) as opened:
        return opened.compact(settings, dry_run=dry_run)


def bc_engine_factory(
    db: sqlite3.Connection | str | None = None,
    driver: WebDriver | None = None,
    lazy: bool = True,
    *,
    render: bool = True,
    data_url: str | None = None,
) -> "Engine":
    """Make an engine of your own parts.

    `db` is a connection to an SQLite file or a database URL, and defaults to each policy's requests.db.
    `lazy=False` writes each page and read at once, and `render=False` fetches without a browser.
    """
    return Engine(_database_url(db), driver, lazy, render, data_url)


_default_engine = cache(bc_engine_factory)


def _database_url(db: Any) -> str | None:
    if db is None or isinstance(db, str):
        return db
    if not isinstance(db, sqlite3.Connection):
        raise ConfigError(f"db must be an sqlite3 connection or a database URL, not a {type(db).__name__}")
    # Only the file is taken, so that reads can still be saved at exit when the connection has been closed.
    _number, _name, path = db.execute("PRAGMA database_list").fetchone()
    if not path:
        raise ConfigError("db is an in-memory database, which would lose track of the files; use POLICY/requests.db")
    return sqlite_url(Path(path))


class _Unread(NamedTuple):
    """The save that gives an opened page the record `-`, in case it is never read."""

    policy: Cache
    save: Save


class Engine:
    """Keeps a script's policies open, fetches its misses, and writes its pages and reads in batches.

    `bc_engine_factory` makes one. Threads may share it, as they do the default one.
    """

    def __init__(
        self, database_url: str | None, driver: WebDriver | None, lazy: bool, render: bool, data_url: str | None
    ) -> None:
        self.fetcher = Fetcher(driver)
        self.render = render
        self.database_url = database_url
        self.data_url = data_url
        self._lazy = lazy
        self._policies: dict[Path, Cache] = {}
        self._batches: dict[Cache, Batch] = {}
        self._timer: threading.Thread | None = None
        self._unread: FIFOCache[object, _Unread] = FIFOCache(MAX_UNREAD)
        self._has_warned = False
        ENGINES.add(self)
        atexit.register(self.close)

    def policy(self, path: str | PathLike[str]) -> Cache:
        """Return the policy in a folder, opening or making it at the first call."""
        folder = Path(path).expanduser().resolve()
        with _LOCK:
            policy = self._policies.get(folder)
            if policy is not None and not policy.exists():  # the folder has been deleted since
                self._abandon(policy)
                policy = None
            if policy is None:
                policy = Cache.at(Location(folder, self.database_url, self.data_url), create=True)
                self._policies[folder] = policy
            return policy

    def _abandon(self, policy: Cache) -> None:
        self._batches.pop(policy, None)
        for token, unread in list(self._unread.items()):
            if unread.policy is policy:
                del self._unread[token]
        policy.close()

    def shares(self, folder: Path) -> bool:
        """Return whether this engine has opened the policy in a folder, and keeps some of it elsewhere."""
        return folder in self._policies and bool(self.database_url or self.data_url)

    def save(self, policy: Cache, save: Save) -> None:
        """Write a save with the next batch or, unless the engine is lazy, now."""
        with _LOCK:
            self._add_to_batch(policy, save)
            if not self._lazy or is_full(self._batches.values()):
                self.write()
            elif self._timer is None or not self._timer.is_alive():
                self._timer = threading.Thread(target=self._write_soon, name="bcache-writer", daemon=False)
                self._timer.start()

    def _add_to_batch(self, policy: Cache, save: Save) -> None:
        if policy not in self._batches:
            self._batches[policy] = Batch()
        self._batches[policy].add(save)

    def _write_soon(self) -> None:
        # This also writes the last batch of a `multiprocessing` child, which ends without running `atexit`.
        threading.main_thread().join(BATCH_SECONDS)
        with _LOCK:
            self._timer = None
            self.write()

    def has_yet_to_write(self, key: bytes) -> bool:
        """Return whether the batch has a download with this key."""
        with _LOCK:
            return any(batch.has_download(key) for batch in self._batches.values())

    def expect_reads(self, token: object, policy: Cache, nothing_read: Save) -> None:
        """Keep the save that gives a page the record `-`, in case it is never read."""
        with _LOCK:
            if len(self._unread) == MAX_UNREAD:
                _, oldest = self._unread.popitem()
                self.save(oldest.policy, oldest.save)
            self._unread[token] = _Unread(policy, nothing_read)

    def forget_unread(self, token: object) -> None:
        """Undo `expect_reads`, since the page has now been read."""
        with _LOCK:
            self._unread.pop(token, None)

    def write(self) -> None:
        """Write the batch."""
        with _LOCK:
            batches, self._batches = self._batches, {}
            for policy, batch in batches.items():
                try:
                    if policy.exists():
                        batch.write(policy)
                except StoreError as error:
                    if not self._has_warned:
                        logger.warning("The cache can't be written, and the script goes on without saving: %s", error)
                    self._has_warned = True

    def flush(self) -> None:
        """Write all that is waiting, and give the pages that have yet to be read their record."""
        with _LOCK:
            while self._unread:
                _, oldest = self._unread.popitem()
                self._add_to_batch(oldest.policy, oldest.save)
            self.write()

    def close(self) -> None:
        """Save the reads and close the browser. It is called at exit, and the engine can be used again."""
        try:
            self.flush()
        finally:
            self.fetcher.close()
            for policy in self._policies.values():
                policy.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _write_all() -> None:
    for engine in list(ENGINES):
        engine.write()


BEFORE_OPENING.append(_write_all)
if hasattr(os, "register_at_fork"):  # or a child might start with the lock in the hands of a thread that it lacks
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


def open_page(engine: Engine, policy: Cache, url: str, render: bool) -> "OpenedPage":
    """Open the page at a URL, following its redirects."""
    if not url.lower().startswith(("http://", "https://")):
        raise FetchFailed(f"{url!r} is not a full URL; it must start with http:// or https://")
    request = Request(url)
    chain = Redirects()
    visited = []
    for _ in range(MAX_REDIRECTS):
        opened = OpenedPage(engine, policy, request, render, chain)
        head = opened.entry.head
        location = head.header("location")
        if head.status not in REDIRECTS or location is None:
            return opened

        redirect_url = request.url
        visited.append(redirect_url)
        request = Request(urljoin(redirect_url, location))
        # A cookie check sends us away and back, and the same URL then gives another answer.
        if head.header("set-cookie") or request.url in visited:
            chain.steps.append(redirect_url)
    raise FetchFailed(f"{without_userinfo(url)} redirects more than {MAX_REDIRECTS} times")


class OpenedPage:
    """A page in a script's hands. Each read is saved as a transaction of its own unless it is given one."""

    def __init__(self, engine: Engine, policy: Cache, request: Request, render: bool, chain: "Redirects") -> None:
        self._engine = engine
        self._policy = policy
        self._request = request
        self._render = render
        self._chain = chain
        self._steps = chain.digest()
        self._token = object()
        entry = self._look_up()
        self.entry = entry if entry and not entry.must_refetch else self._download()
        self.page = _page(self.entry, request.url)
        self.page.on_activity = self._save
        self.page.on_miss = self._refetch
        engine.expect_reads(self._token, policy, Save(self.entry, [(Transaction(), Trace())]))
        if self.entry.head.kind != HTML and self.entry.head.status not in REDIRECTS:
            self.page.use_whole(WholeReason(causes.NOT_HTML))

    def _look_up(self) -> Entry | None:
        variant = rendering_key(self._request.url) if self._render else ""
        self._key, entry = _find(self._policy, self._request, variant, self._steps.encode())
        if self._engine.has_yet_to_write(self._key):
            self._engine.write()
            return self._look_up()
        if entry is None:
            return None
        is_an_error = not entry.is_trimmed and not is_cacheable(entry.head, "GET", entry.body)  # format 1 kept those
        return None if is_an_error else entry

    def _download(self, status: int | None = None) -> Entry:
        """Fetch and save the page. `status` is that of a trimmed copy, which a redirect or an error can't stand for."""
        response = self._engine.fetcher.fetch(self._request.url, self._render, self._chain)
        head, notes = describe(self._request, response)
        notes = notes._replace(private=bool(self._steps) or without_userinfo(self._request.url) != self._request.url)
        if not is_cacheable(head, "GET", response.body) or (status is not None and 300 <= head.status != status):
            empty = " and an empty page" * (head.status == 200)
            raise FetchFailed(f"{without_userinfo(self._request.url)} answered with status {head.status}{empty}")
        entry = Entry.new(self._key, self._request.url, head, notes, response.body, self._policy.now())
        self._engine.save(self._policy, Save(entry, downloaded=True))
        return entry

    def _save(self, page: Page) -> None:
        traces = [(t or Transaction(), trace) for t, trace in page.drain() if trace]
        if any(trace.has_reads for _, trace in traces):
            self._engine.forget_unread(self._token)
        self._engine.save(self._policy, Save(self.entry, traces, is_script=True))

    def _refetch(self, miss: TrimmedPageMiss) -> None:
        try:
            entry = self._look_up()
            if entry is None or entry.is_trimmed:
                entry = self._download(self.entry.head.status)
        except BCacheError as error:
            raise FetchFailed(f"{miss}, and fetching it again failed: {error}") from error
        try:
            self.page.switch_to(_page(entry, self._request.url))
        except PageChanged:
            raise PageChanged(f"{miss}, and the page has changed since it was cached; open the page again") from None
        self.entry = entry


def _page(entry: Entry, url: str) -> Page:
    """Open an entry of any kind, since a script may search any response as if it were HTML."""
    return Page(entry.document(url), entry.traces)


@dataclass
class Redirects:
    """The redirects that lead to one page. It starts with no cookies, so no page depends on those opened before it."""

    steps: list[str] = field(default_factory=list)  # the URLs of the redirects on which later hops may depend
    fetched: set[str] = field(default_factory=set)
    client: Any = None  # holds the cookies

    def digest(self) -> str:
        """Return a short hash of the steps so far, or nothing if there are none."""
        if not self.steps:
            return ""
        return digest_of(*map(str.encode, self.steps))[:12].hex()


class Fetcher:
    """Starts a browser, or a pool of connections, when the first page needs it."""

    def __init__(self, driver: WebDriver | None) -> None:
        self._driver = driver

    @cached_property
    def _connections(self) -> Any:
        from requests.adapters import HTTPAdapter

        return HTTPAdapter()

    def fetch(self, url: str, render: bool, chain: Redirects) -> Response:
        """Fetch one hop of a chain. A browser follows the redirects itself."""
        if not render:
            # The redirects that came from the cache have given this chain no cookies, so they are asked again.
            for step in chain.steps:
                if step not in chain.fetched:
                    self._download(step, chain, follow=False)
            return self._download(url, chain, follow=False)
        self._driver = self._driver or WebDriver()
        try:
            page = self._driver.fetch(url)
        except NotAPage as other:
            return self._download(other.url, chain, follow=True)
        return HtmlResponse(page.url, page.status, headers_of(page.headers), page.body, encoding="utf-8")

    def _download(self, url: str, chain: Redirects, follow: bool) -> Response:
        import requests

        chain.client = chain.client or requests.Session()
        for scheme in ("http://", "https://"):
            chain.client.mount(scheme, self._connections)
        chain.fetched.add(url)
        try:
            got = chain.client.get(url, allow_redirects=follow, timeout=TIMEOUT_SECONDS)
        except OSError as error:
            raise FetchFailed(f"fetching {without_userinfo(url)} failed: {error}") from error
        # requests has decoded the body.
        headers = Headers(headers_of(got.raw.headers.items()))
        headers.pop("Content-Encoding", None)
        final_url = Request(got.url).url if got.history else url
        cls = responsetypes.from_args(headers=headers, url=final_url, body=got.content)
        return cls(final_url, got.status_code, headers, got.content)

    def close(self) -> None:
        if self._driver is not None:
            self._driver.close()
        if "_connections" in vars(self):
            self._connections.close()


def _find(cache: Cache, request: Request, variant: str, after: bytes) -> tuple[bytes, Entry | None]:
    """Return the key and the entry of a request that has no route, and no cookies but those that `after` stands for."""
    digest = Identity(request, variant=variant).digest
    key = cache.key(digest + b"after " + after if after else digest)
    copies = cache.find([key[:-1]])
    for entry in copies:
        notes = entry.notes
        had_cookies = notes.in_session is not None and notes.in_session.was_known
        is_for_some_requests = notes.tokens or notes.vary or notes.is_for_phone or is_particular(notes)
        if not (had_cookies or is_for_some_requests or notes.suspicion):
            return entry.key, entry
    return free_copy(key, [entry.key for entry in copies]), None
