"""One request's dealings with the cache: what to serve, when to ask the server, and what to keep."""

from dataclasses import replace
from urllib.parse import urljoin

from scrapy import Request
from scrapy.http import Response

from .. import changes
from ..pages import HTML, document_of, is_storable, new_entry, trace_of
from ..store.history import Change
from ..store.models import Entry
from ..store.store import Store
from ..tracking.page import Page
from ..tracking.trace import WholeReason
from .cache import Cache, Found
from .heads import head_of, header_pairs, replay, with_searches
from .identity import Identity, depends_on_cookies
from .response import STATUS_META, BCacheResponse
from .session import Session
from .visit import REFETCH, RETRY, VISITS, Visit

VALIDATORS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}
RENEWED_HEADERS = {"cache-control", "date", "etag", "expires", "last-modified"}
INCOMPLETE_FLAGS = {"dataloss", "download_stopped"}


class Exchange:
    def __init__(self, session: Session, cache: Cache, store: Store, request: Request, identity: Identity) -> None:
        self._session, self._cache, self._store = session, cache, store
        self.identity = identity
        self.old: Found | None = None
        self._conditions: list[str] = []
        meta = request.meta
        self._is_guarded = request in session.guarded
        self.is_refetch = meta.get(REFETCH, {}).get("url") == request.url
        self._is_retry = meta.get(RETRY) == request.url
        self._always_refresh = bool(meta.get("bcache_refresh"))
        self._refresh = meta.get("bcache_refresh", session.options.refresh)
        self._expiration = float(meta.get("bcache_expiration_secs", session.options.expiration) or 0)
        self._keep_whole = (
            ("" if self._is_guarded else "a use outside a callback")
            or ("bcache_whole" if meta.get("bcache_whole") else "")
            or (meta[REFETCH]["keep_whole"] if self.is_refetch else "")
        )
        cache.has_spider_pages |= self._is_guarded

    async def look_up(self, request: Request) -> None:
        self.old = await self._find()
        if self.old and self.old.entry.head.status in range(300, 400) and self._has_passed(request, self.old.entry):
            self.identity = replace(self.identity, lap=self.identity.lap + 1)
            self.old = await self._find()

    async def _find(self) -> Found | None:
        self._private_key, self._shared_key = keys = (
            self._store.key(self.identity.private),
            self._store.key(self.identity.shared),
        )
        return await self._cache.find(keys, lambda entry: entry.layout is not None or not self._is_fresh(entry))

    def _has_passed(self, request: Request, entry: Entry) -> bool:
        """Whether this is a page that redirects to itself to set cookies, which the request already has."""
        names = {
            value.partition("=")[0].encode("latin-1")
            for name, value in entry.head.headers
            if name.lower() == "set-cookie"
        }
        to_itself = urljoin(request.url, entry.head.header("location") or "") == request.url
        return to_itself and bool(names) and names <= {name for name, _ in self.identity.cookies}

    def _is_fresh(self, entry: Entry) -> bool:
        if self._always_refresh or self._is_retry:
            return False
        age = self._store.now() - entry.fetched
        if self._refresh and age > self._session.running_time():
            return False
        return not 0 < self._expiration < age

    @property
    def can_serve(self) -> bool:
        """Whether the stored copy will do, if its age doesn't matter."""
        if self.old is None or self._is_retry:
            return False
        return self.old.entry.layout is None or not (self.is_refetch or self._keep_whole)

    @property
    def is_hit(self) -> bool:
        if not self.can_serve or self.old is None:
            return False
        return self._session.options.offline or (self._is_fresh(self.old.entry) and not self.old.entry.wanted)

    def add_conditions(self, request: Request) -> None:
        if not self.can_serve or self.old is None or self.old.entry.wanted or request.method != "GET":
            return
        if not any(name in request.headers for name in VALIDATORS.values()):
            for validator, name in VALIDATORS.items():
                if value := self.old.entry.head.header(validator):
                    request.headers[name] = value.encode("latin-1")
                    self._conditions.append(name)

    def remove_conditions(self, request: Request) -> bool:
        """So that no retry or redirect carries them. Returns whether there were any."""
        conditions, self._conditions = self._conditions, []
        for name in conditions:
            request.headers.pop(name, None)
        return bool(conditions)

    def serve(self, request: Request, live_cookies: set[bytes], renewed: bool = False) -> Response:
        found = self.old
        assert found is not None
        page = None
        if found.entry.head.kind == HTML:
            known = trace_of(found.uses).answers if found.entry.layout is not None else None
            page = Page(document_of(found.entry, found.body, request.url), known)
        visit = self._begin(request, found, page, unwritten=renewed)
        visit.renewed = renewed
        return replay(request, found.entry.head, found.body, page, live_cookies)

    async def renew(self, request: Request, not_modified: Response, live_cookies: set[bytes]) -> Response:
        assert self.old is not None
        entry = self.old.entry
        fresh = [(name, value) for name, value in header_pairs(not_modified) if name.lower() in RENEWED_HEADERS]
        names = {name.lower() for name, _ in fresh}
        headers = [(name, value) for name, value in entry.head.headers if name.lower() not in names]
        head = replace(entry.head, headers=headers + fresh)
        self.old = replace(self.old, entry=replace(entry, head=head, fetched=self._store.now()))
        response = self.serve(request, live_cookies, renewed=True)
        for cookie in not_modified.headers.getlist("Set-Cookie"):
            response.headers.appendlist("Set-Cookie", cookie)
        await self._report(request, Change(entry.key, entry.url, changes.UNCHANGED))
        return response

    def may_keep(self, response: Response) -> bool:
        if not is_storable(response.status) or INCOMPLETE_FLAGS.intersection(response.flags):
            return False
        old = self.old.entry if self.old else None
        # A trimmed page fetched only for more of its content stays, for the spiders that it still serves.
        only_for_content = old is not None and old.layout is not None and (self.is_refetch or self._is_fresh(old))
        return not (old and only_for_content and 300 <= response.status != old.head.status)

    async def keep(self, request: Request, response: Response) -> Response:
        old, key = self.old, self._private_key
        if not depends_on_cookies(response) and not (old and old.entry.key == key):
            key = self._shared_key
        head = head_of(request, response, self.identity.source.cached_login)
        screenshot = request.meta.get("screenshot") if self._session.rendering.key(request) else None
        screenshot = screenshot if isinstance(screenshot, bytes) else None
        entry = new_entry(key, request.url, head, response.body, self._store.now(), screenshot)
        document = document_of(entry, response.body, response.url) if head.kind == HTML else None
        change = changes.first_sight(entry)
        if old is not None:
            with self._cache.tolerating():
                change = changes.compare(old.entry, old.body, old.uses, entry, document)
        page = Page(document) if document else None
        visit = self._begin(request, Found(entry, response.body, screenshot), page, unwritten=True)
        visit.downloaded = True
        if self._is_retry:
            visit.retries_given_up = self._session.retries_given_up()
        await self._report(request, change)
        response = with_searches(response, page)
        if page is not None and not isinstance(response, BCacheResponse):
            page.use_whole(WholeReason(head.never_trim))
        response.request = request
        return response

    async def _report(self, request: Request, change: Change) -> None:
        if not self._is_guarded:
            return
        visit, status = VISITS[request], change.status
        if status == changes.UNCHANGED:
            # A page that an interrupted crawl found changed is still reported so.
            status = await self._cache.unreported_status(change.key) or status
        else:
            visit.change = change
        request.meta[STATUS_META] = visit.status = status

    def _begin(self, request: Request, found: Found, page: Page | None, unwritten: bool) -> Visit:
        if page is not None and self._keep_whole:
            page.use_whole(WholeReason(self._keep_whole))
        self._cache.hold(found, unwritten)
        visit = Visit(self._session, self._cache, request, found, page, self._shared_key)
        self._session.begin(visit, request)
        return visit
