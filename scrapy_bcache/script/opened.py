"""A page that a script has opened."""

from urllib.parse import urljoin

from scrapy import Request

from ..browser import visit_key
from ..crawl.heads import head_of
from ..crawl.identity import Identities, depends_on_cookies
from ..errors import BCacheError, FetchFailed, PageChanged, TrimmedPageMiss
from ..pages import HTML, document_of, is_storable, new_entry, trace_of, use_of, without_userinfo
from ..store.models import Entry, Kind
from ..store.saving import Save
from ..store.store import Store
from ..tracking.carry import Replay
from ..tracking.document import Document
from ..tracking.page import Page
from ..tracking.trace import Trace, WholeReason, merge
from ..transaction import Transaction
from .engine import Engine

MAX_REDIRECTS = 20
REDIRECTS = (301, 302, 303, 307, 308)


def open_page(engine: Engine, store: Store, url: str, render: bool) -> "OpenedPage":
    if not url.lower().startswith(("http://", "https://")):
        raise FetchFailed(f"{url!r} is not a full URL; it must start with http:// or https://")
    request = Request(url)
    for _ in range(MAX_REDIRECTS):
        opened = OpenedPage(engine, store, request, render)
        location = opened.entry.head.header("location")
        if opened.entry.head.status not in REDIRECTS or location is None:
            return opened
        hops = [*request.meta.get("redirect_urls", []), request.url]
        request = Request(urljoin(request.url, location), meta={"redirect_urls": hops})
    raise FetchFailed(f"{without_userinfo(url)} redirects more than {MAX_REDIRECTS} times")


class OpenedPage:
    """Each read is a transaction of its own, unless it is given one, and is saved as it happens."""

    def __init__(self, engine: Engine, store: Store, request: Request, render: bool) -> None:
        self._engine, self._store, self._request, self._render = engine, store, request, render
        identity = Identities().of(request, visit_key(request.url) if render else "")
        self._keys = store.key(identity.private), store.key(identity.shared)
        self._token = object()
        self._given: list[Trace] = []  # the answers so far, while they come from a trimmed page
        entry = store.find(*self._keys)
        body = store.read(entry.file) if entry and not entry.wanted else None
        if entry is None or body is None:
            entry, body = self._download()
        self.entry, self._body = entry, body
        known = trace_of(store.uses_of(entry)).answers if entry.layout is not None else None
        self.page = Page(document_of(entry, body, request.url), known)
        self.page.on_activity, self.page.on_miss = self._save, self._refetch
        engine.expect_reads(self._token, store, self._use(None, Trace(), Kind.READS))
        if entry.head.kind != HTML and entry.head.status not in REDIRECTS:
            self.page.use_whole(WholeReason("not HTML"))

    def _download(self, status: int | None = None) -> tuple[Entry, bytes]:
        response = self._engine.fetcher.fetch(self._request.url, self._render)
        if not is_storable(response.status) or (status is not None and 300 <= response.status != status):
            raise FetchFailed(f"{without_userinfo(self._request.url)} answered with status {response.status}")
        key = self._keys[0 if depends_on_cookies(response) else 1]
        entry = new_entry(key, self._request.url, head_of(self._request, response), response.body, self._store.now())
        self._engine.save(self._store, Save(entry, response.body, downloaded=True))
        return entry, response.body

    def _save(self, page: Page) -> None:
        traces = [(t, trace) for t, trace in page.drain() if trace]
        if page.is_trimmed:
            self._given += [trace for _, trace in traces]
        for t, trace in traces:
            if trace.has_reads:
                self._engine.forget_unread(self._token)
            self._engine.save(self._store, self._use(t, trace, Kind.READS if trace.has_reads else Kind.QUERIES))

    def _use(self, t: Transaction | None, trace: Trace, kind: Kind) -> Save:
        return Save(self.entry, self._body, uses=[(t or Transaction(), use_of(trace, kind=kind))])

    def _refetch(self, miss: TrimmedPageMiss) -> None:
        try:
            entry, body = self._whole_copy() or self._download(self.entry.head.status)
        except BCacheError as error:
            raise FetchFailed(f"{miss}, and fetching it again failed: {error}") from error
        document = document_of(entry, body, self._request.url)
        if entry.origin != self.entry.origin and self._contradicts(document):
            raise PageChanged(f"{miss}, and the page has changed since it was cached; open the page again")
        self.entry, self._body, self.page.document, self._given = entry, body, document, []

    def _whole_copy(self) -> tuple[Entry, bytes] | None:
        entry = self._store.find(*self._keys)
        body = self._store.read(entry.file) if entry and entry.layout is None else None
        return (entry, body) if entry and body is not None else None

    def _contradicts(self, document: Document) -> bool:
        replay = Replay(document, merge(self._given))
        return replay.moved or bool(replay.differences(self.page.document))
