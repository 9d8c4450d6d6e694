"""A page that a script has opened."""

from urllib.parse import urljoin

from scrapy import Request

from ..browser import visit_key
from ..crawl.heads import head_of
from ..crawl.identity import Identities, depends_on_cookies
from ..errors import BCacheError, FetchFailed, PageChanged, TrimmedPageMiss
from ..pages import HTML, is_storable, without_userinfo
from ..policy import Entry, Policy, Save
from ..tracking.page import Page
from ..tracking.trace import Trace, WholeReason
from ..transaction import Transaction
from .engine import Engine

MAX_REDIRECTS = 20
REDIRECTS = (301, 302, 303, 307, 308)


def open_page(engine: Engine, policy: Policy, url: str, render: bool) -> "OpenedPage":
    if not url.lower().startswith(("http://", "https://")):
        raise FetchFailed(f"{url!r} is not a full URL; it must start with http:// or https://")
    request = Request(url)
    for _ in range(MAX_REDIRECTS):
        opened = OpenedPage(engine, policy, request, render)
        location = opened.entry.head.header("location")
        if opened.entry.head.status not in REDIRECTS or location is None:
            return opened
        hops = [*request.meta.get("redirect_urls", []), request.url]
        request = Request(urljoin(request.url, location), meta={"redirect_urls": hops})
    raise FetchFailed(f"{without_userinfo(url)} redirects more than {MAX_REDIRECTS} times")


class OpenedPage:
    """Each read is a transaction of its own, unless it is given one, and is saved as it happens."""

    def __init__(self, engine: Engine, policy: Policy, request: Request, render: bool) -> None:
        self._engine, self._policy, self._request, self._render = engine, policy, request, render
        identity = Identities().of(request, visit_key(request.url) if render else "")
        self._keys = policy.key(identity.private), policy.key(identity.shared)
        self._token = object()
        entry = policy.look_up(*self._keys)
        self.entry = entry if entry and not entry.must_refetch else self._download()
        self.page = self.entry.any_page(request.url)
        self.page.on_activity, self.page.on_miss = self._save, self._refetch
        engine.expect_reads(self._token, policy, Save(self.entry, [(Transaction(), Trace())]))
        if self.entry.head.kind != HTML and self.entry.head.status not in REDIRECTS:
            self.page.use_whole(WholeReason("not HTML"))

    def _download(self, status: int | None = None) -> Entry:
        response = self._engine.fetcher.fetch(self._request.url, self._render)
        if not is_storable(response.status) or (status is not None and 300 <= response.status != status):
            raise FetchFailed(f"{without_userinfo(self._request.url)} answered with status {response.status}")
        key = self._keys[0 if depends_on_cookies(response) else 1]
        entry = Entry.new(key, self._request.url, head_of(self._request, response), response.body, self._policy.now())
        self._engine.save(self._policy, Save(entry, downloaded=True))
        return entry

    def _save(self, page: Page) -> None:
        traces = [(t or Transaction(), trace) for t, trace in page.drain() if trace]
        if any(trace.has_reads for _, trace in traces):
            self._engine.forget_unread(self._token)
        self._engine.save(self._policy, Save(self.entry, traces, is_script=True))

    def _refetch(self, miss: TrimmedPageMiss) -> None:
        try:
            entry = self._policy.look_up(*self._keys)
            if entry is None or entry.is_trimmed:
                entry = self._download(self.entry.head.status)
        except BCacheError as error:
            raise FetchFailed(f"{miss}, and fetching it again failed: {error}") from error
        try:
            self.page.switch_to(entry.any_page(self._request.url))
        except PageChanged:
            raise PageChanged(f"{miss}, and the page has changed since it was cached; open the page again") from None
        self.entry = entry
