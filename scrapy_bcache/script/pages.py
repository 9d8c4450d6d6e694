"""Open a page for a script: look it up or fetch it, and save each read.

A callback has an end, at which its trace is saved. A script has none, so each read is saved as it is made.
"""

from urllib.parse import urljoin

from scrapy import Request
from w3lib.url import safe_url_string

from ..errors import BCacheError, FetchFailed, PageChanged, TrimmedPageMiss
from ..model.head import HTML
from ..model.http import REDIRECTS, describe, is_cacheable
from ..model.keys import Identity, free_copy, without_userinfo
from ..model.notes import Notes
from ..older.heads import is_particular
from ..store.cache import Cache
from ..store.entry import Entry, Save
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
    request = _request_for(url)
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
        request = _request_for(redirect_url, location)
        # A cookie check sends us away and back, and the same URL then gives another answer.
        if head.header("set-cookie") or request.url in visited:
            chain.steps.append(redirect_url)
    raise FetchFailed(f"{without_userinfo(url)} redirects more than {MAX_REDIRECTS} times")


def _request_for(url: str, location: str | None = None) -> Request:
    """Return the request for a URL or, given the Location that it has answered with, for the URL that follows."""
    try:
        if location is None:
            return Request(url)
        # As Scrapy does, escape the header's own bytes. A head has one character for each.
        return Request(urljoin(url, safe_url_string(location.encode("latin-1"))))
    except ValueError as error:
        problem = "is a malformed URL" if location is None else "redirects to a malformed URL"
        raise FetchFailed(f"{without_userinfo(url)} {problem}") from error


class OpenedPage:
    """A page in a script's hands. Each read is saved as a transaction of its own unless it is given one."""

    def __init__(self, engine: Engine, policy: Cache, request: Request, render: bool, chain: Redirects) -> None:
        self._engine = engine
        self._policy = policy
        self._request = request
        self._render = render
        self._chain = chain
        self._steps = chain.digest()
        self._token = object()  # stands for this page in the engine, which mustn't keep its tree alive
        self._key = b""  # under which a download is stored; each lookup chooses it anew

        entry = self._look_up()
        if entry is None or entry.must_refetch:
            entry = self._download()
        self.entry = entry
        self.page = _page(self.entry, request.url)
        self.page.on_activity = self._save
        self.page.on_miss = self._refetch

        nothing_read = Save(entry, [(Transaction(), Trace())])
        engine.expect_reads(self._token, policy, nothing_read)
        if self.entry.head.kind != HTML and self.entry.head.status not in REDIRECTS:
            self.page.use_whole(WholeReason(causes.NOT_HTML))

    def _look_up(self) -> Entry | None:
        variant = _rendering_key(self._request.url) if self._render else ""
        self._key, entry = _find(self._policy, self._request, variant, self._steps.encode())
        if self._engine.has_yet_to_write(self._key):  # this very script has just downloaded it
            self._engine.write()
            return self._look_up()
        if entry is None:
            return None
        is_an_error = not entry.is_trimmed and not is_cacheable(entry.head, "GET", entry.body)  # format 1 kept those
        return None if is_an_error else entry

    def _download(self, trimmed: Entry | None = None) -> Entry:
        """Fetch and save the page, perhaps to take the place of a trimmed copy that is in use."""
        url = self._request.url
        response = self._engine.fetcher.fetch(url, self._render, self._chain)
        head, notes = describe(self._request, response)

        # The script holds tags of the trimmed copy, which a redirect or an error has no counterparts for.
        cannot_replace = trimmed is not None and head.status >= 300 and head.status != trimmed.head.status
        if cannot_replace or not is_cacheable(head, "GET", response.body):
            problem = f"{without_userinfo(url)} answered with status {head.status}"
            if head.status == 200:
                problem += " and an empty page"
            raise FetchFailed(problem)

        has_login = without_userinfo(url) != url
        notes = notes._replace(private=has_login or bool(self._steps))
        entry = Entry.new(self._key, url, head, notes, response.body, self._policy.now())
        self._engine.save(self._policy, Save(entry, downloaded=True))
        return entry

    def _save(self, page: Page) -> None:
        traces = [(given or Transaction(), trace) for given, trace in page.drain() if trace]
        if any(trace.has_reads for _, trace in traces):
            self._engine.forget_unread(self._token)
        self._engine.save(self._policy, Save(self.entry, traces, is_script=True))

    def _refetch(self, miss: TrimmedPageMiss) -> None:
        """Go on with a whole copy, which another script or a crawl may have fetched already."""
        try:
            entry = self._look_up()
            if entry is None or entry.is_trimmed:
                entry = self._download(trimmed=self.entry)
        except BCacheError as error:
            raise FetchFailed(f"{miss}, and fetching it again failed: {error}") from error
        try:
            self.page.switch_to(_page(entry, self._request.url))
        except PageChanged:
            raise PageChanged(f"{miss}, and the page has changed since it was cached; open the page again") from None
        self.entry = entry


def _rendering_key(url: str) -> str:
    from ..browser import rendering_key

    return rendering_key(url)


def _page(entry: Entry, url: str) -> Page:
    """Open an entry of any kind, since a script may search any response as if it were HTML."""
    return Page(entry.document(url), entry.traces)


def _find(cache: Cache, request: Request, variant: str, after: bytes) -> tuple[bytes, Entry | None]:
    """Return the key and the entry of a request that has no route, and no cookies but those that `after` stands for."""
    identity = Identity(request, variant=variant).digest
    if after:
        identity += b"after " + after
    key = cache.key(identity)
    # A crawl may have stored several copies, such as one for each session. Their keys differ in the last byte.
    copies = cache.find([key[:-1]])
    for entry in copies:
        if _suits_a_script(entry.notes):
            return entry.key, entry
    return free_copy(key, [entry.key for entry in copies]), None


def _suits_a_script(notes: Notes) -> bool:
    """Return whether a copy is what a plain request would get. One that a crawl has fetched after a login isn't."""
    had_cookies = notes.in_session is not None and notes.in_session.was_known
    is_for_some_requests = notes.tokens or notes.vary or notes.is_for_phone or is_particular(notes)
    return not (had_cookies or is_for_some_requests or notes.suspicion)
