"""Cache what scrapy-playwright renders. Requests are told by their meta, so this imports nothing of Playwright's."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from scrapy import Request
from scrapy.http import Response

from ..model.code.descriptions import description_of
from ..runtime.context import Crawl
from ..runtime.handler import Handler
from ..store.entry import Entry
from .values import Unstorable, from_json, to_json

# These hand the live page to the spider's own code, which a hit could not run.
LIVE_META = (
    "playwright_include_page",
    "playwright_page",
    "playwright_page_event_handlers",
    "playwright_page_init_callback",
)
LEFT_BY_DOWNLOAD = ("playwright_security_details", "playwright_suggested_filename")
REDIRECT_META = ("redirect_times", "redirect_urls", "redirect_reasons")
KEYED_SETTINGS = ("PLAYWRIGHT_BROWSER_TYPE", "PLAYWRIGHT_ABORT_REQUEST", "PLAYWRIGHT_PROCESS_REQUEST_HEADERS")
# Page methods that only look. Any other may log in or choose something, for all later pages of its context.
LOOKING = (
    "wait_for_",
    "query_selector",
    "get_",
    "is_",
    "inner_",
    "text_content",
    "content",
    "title",
    "screenshot",
    "pdf",
)
HANDLES = ("ElementHandle", "JSHandle", "Locator")


class ClosedHandle:
    """Stands in a hit for a result such as `wait_for_selector`'s element, which is useless once its page has closed."""


class Playwright(Handler):
    """Keys a page by how it is rendered, and gives a hit the results of its page methods."""

    def __init__(self, crawl: Crawl) -> None:
        super().__init__(crawl)
        settings = crawl.crawler.settings
        self._ignores_proxy = crawl.options.ignores_proxy
        self._settings = description_of([settings.get(name) for name in KEYED_SETTINGS])
        # A context is Playwright's private session. These are by its name.
        # The options that each has, or would have had if no request had been a hit.
        self._context_options: dict[str, Any] = settings.getdict("PLAYWRIGHT_CONTEXTS")
        self._opened = set(self._context_options)  # those that Playwright has made, or makes from the settings
        self._handed_out: set[str] = set()  # those in which the spider's code has had a live page

    def concerns(self, request: Request) -> bool:
        """Say yes, as only Playwright's requests come here, and keep track of the request's context."""
        context = request.meta.setdefault("playwright_context", "default")
        self._bring_options(request, context)
        if _gets_live_page(request):
            self._opened.add(context)
            self._handed_out.add(context)
        return True

    def _bring_options(self, request: Request, context: str) -> None:
        """Only a context's first request gives it options. If that was a hit, the first download must bring them."""
        own_options = request.meta.get("playwright_context_kwargs", {})
        first_options = self._context_options.setdefault(context, own_options or {})
        if context not in self._opened and own_options != first_options:
            request.meta["playwright_context_kwargs"] = first_options

    def may_cache(self, request: Request) -> bool:
        writes_file = any(method.kwargs.get("path") for method in _methods(request))  # as a screenshot may
        if writes_file or _gets_live_page(request):
            return False
        # Code that had a live page may have logged its context in as anybody.
        return _context(request) not in self._handed_out or "bcache_user" in request.meta

    def variant(self, request: Request) -> str:
        _, _, fragment = request.url.partition("#")
        context = _context(request)
        goto_options = dict(request.meta.get("playwright_page_goto_kwargs") or {})
        goto_options.pop("url", None)  # scrapy-playwright ignores it
        methods = [(method.method, method.args, sorted(method.kwargs.items())) for method in _methods(request)]

        facts = (fragment, context, sorted(self._keyed_options(context).items()), sorted(goto_options.items()), methods)
        described = json.dumps([self._settings, *map(description_of, facts)])
        return "playwright:" + hashlib.sha256(described.encode()).hexdigest()[:32]

    def _keyed_options(self, context: str) -> dict[str, Any]:
        """Return a context's options without its proxy's password, and with the content of its file of logins."""
        options = dict(self._context_options.get(context) or {})
        proxy = options.pop("proxy", None)
        if proxy and not self._ignores_proxy:
            options["proxy"] = proxy.get("server"), proxy.get("username")
        state = options.get("storage_state")
        if isinstance(state, str | Path):
            with suppress(OSError):  # Playwright will report it
                options["storage_state"] = Path(state).read_bytes()
        return options

    def is_step(self, request: Request) -> bool:
        return any(not str(method.method).startswith(LOOKING) for method in _methods(request))

    def may_store(self, request: Request, response: Response) -> bool:
        self._opened.add(_context(request))
        try:
            _left_by_download(request, response)
        except Unstorable:
            return False
        return "playwright" in response.flags  # if not, the project lacks the download handler

    def pack(self, request: Request, response: Response, entry: Entry) -> Entry:
        return entry.with_extra("playwright", _left_by_download(request, response))

    def unpack(self, request: Request, entry: Entry, response: Response) -> Response:
        if "playwright" in entry.notes.extras:
            meta, results = from_json(entry.notes.extras["playwright"], {"handle": ClosedHandle})
            request.meta.update(meta)
            for method, result in zip(_methods(request), results, strict=True):
                method.result = result
        return response


def _context(request: Request) -> str:
    return str(request.meta.get("playwright_context", "default"))


def _gets_live_page(request: Request) -> bool:
    """Return whether the spider's own code is given the page, through meta or as a page method that is a function."""
    return any(map(request.meta.get, LIVE_META)) or any(callable(method.method) for method in _methods(request))


def _methods(request: Request) -> list[Any]:
    """Return a request's PageMethods. The handler ignores anything else in their list."""
    given = request.meta.get("playwright_page_methods") or ()
    methods = given.values() if isinstance(given, dict) else given
    return [method for method in methods if hasattr(method, "result")]


def _left_by_download(request: Request, response: Response) -> Any:
    """Return as JSON data what the download has left in the request."""
    was_redirected = response.url != request.url
    names = (*LEFT_BY_DOWNLOAD, *REDIRECT_META) if was_redirected else LEFT_BY_DOWNLOAD
    meta = {name: request.meta[name] for name in names if name in request.meta}
    results = [method.result for method in _methods(request)]
    return to_json([meta, results], lambda part: "handle" if type(part).__name__ in HANDLES else None)
