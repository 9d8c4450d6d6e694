"""A page that a script has opened."""

from urllib.parse import urljoin

from scrapy import Request

from ..browser import rendering_key
from ..cache import Cache
from ..entry import HTML, Entry, Save, without_userinfo
from ..errors import BCacheError, FetchFailed, PageChanged, TrimmedPageMiss
from ..heads import REDIRECTS, head_of, is_cacheable
from ..keys import digest_of, find_for_script
from ..tracking import causes
from ..tracking.page import Page
from ..tracking.trace import Trace, Transaction, WholeReason
from .engine import Engine
from .fetching import Redirects

MAX_REDIRECTS = 20


def open_page(engine: Engine, policy: Cache, url: str, render: bool) -> "OpenedPage":
    """Open the page at a URL, following its redirects."""
    if not url.lower().startswith(("http://", "https://")):
        raise FetchFailed(f"{url!r} is not a full URL; it must start with http:// or https://")
    request, chain, earlier = Request(url), Redirects(), []
    for _ in range(MAX_REDIRECTS):
        opened = OpenedPage(engine, policy, request, render, chain)
        location = opened.entry.head.header("location")
        if opened.entry.head.status not in REDIRECTS or location is None:
            return opened
        earlier.append(request.url)
        request = Request(urljoin(request.url, location))
        if opened.entry.head.header("set-cookie") or request.url in earlier:
            chain.steps.append(earlier[-1])
    raise FetchFailed(f"{without_userinfo(url)} redirects more than {MAX_REDIRECTS} times")


class OpenedPage:
    """A page in a script's hands. Each read is saved at once, as a transaction of its own unless it is given one."""

    def __init__(self, engine: Engine, policy: Cache, request: Request, render: bool, chain: Redirects) -> None:
        self._engine, self._policy, self._request, self._render = engine, policy, request, render
        self._chain, self._steps = chain, digest_of(*map(str.encode, chain.steps))[:12].hex() if chain.steps else ""
        self._token = object()
        entry = self._look_up()
        self.entry = entry if entry and not entry.must_refetch else self._download()
        self.page = _page(self.entry, request.url)
        self.page.on_activity, self.page.on_miss = self._save, self._refetch
        engine.expect_reads(self._token, policy, Save(self.entry, [(Transaction(), Trace())]))
        if self.entry.head.kind != HTML and self.entry.head.status not in REDIRECTS:
            self.page.use_whole(WholeReason(causes.NOT_HTML))

    def _look_up(self) -> Entry | None:
        variant = rendering_key(self._request.url) if self._render else ""
        self._key, entry = find_for_script(self._policy, self._request, variant, self._steps.encode())
        if self._engine.has_yet_to_write(self._key):
            self._engine.write()
            return self._look_up()
        is_sound = entry and (entry.is_trimmed or is_cacheable(entry.head, "GET", entry.body))  # format 1 kept errors
        return entry if is_sound else None

    def _download(self, status: int | None = None) -> Entry:
        """Fetch and save the page. `status` is that of a trimmed copy, which a redirect or an error can't stand for."""
        response = self._engine.fetcher.fetch(self._request.url, self._render, self._chain)
        head = head_of(self._request, response)
        head.private = bool(self._steps or without_userinfo(self._request.url) != self._request.url)
        if not is_cacheable(head, "GET", response.body) or (status is not None and 300 <= head.status != status):
            empty = " and an empty page" * (head.status == 200)
            raise FetchFailed(f"{without_userinfo(self._request.url)} answered with status {head.status}{empty}")
        entry = Entry.new(self._key, self._request.url, head, response.body, self._policy.now())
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
