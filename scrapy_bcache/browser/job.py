"""What a browser is asked to do, and what it brings back."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from ..model.code.descriptions import description_of
from .cookies import BrowserCookie
from .waits import Condition

RETRIES = 3
# The kinds of resource that can be blocked, by the names that BiDi and Chromium's DevTools give them.
RESOURCE_KINDS = {
    "image": "image",
    "media": "media",
    "audio": "media",
    "video": "media",
    "font": "font",
    "style": "stylesheet",
    "stylesheet": "stylesheet",
}
# These describe the document that was asked for, and would be wrong on what it loads.
DOCUMENT_ONLY = ("accept", "referer", "origin", "content-type", "range", "cache-control", "pragma")


@dataclass(frozen=True)
class Actions:
    """What happens between the page's load and the copy taken of it."""

    wait_time: float | None = None
    wait_until: Condition | None = None
    screenshot: bool = False
    script: str | None = None


@dataclass(frozen=True)
class Proxy:
    """An HTTP proxy, with its user name and password. An empty URL means a direct connection."""

    url: str
    credentials: tuple[str, str] | None = None


@dataclass(frozen=True, repr=False)
class RenderJob:
    """One page to render, with all that the browser must send and do."""

    url: str
    actions: Actions = Actions()
    timeout: float = 180
    retries: int = RETRIES
    headers: tuple[tuple[str, str], ...] = ()
    cookies: tuple[BrowserCookie, ...] = ()
    user_agent: str | None = None
    proxy: Proxy | None = None  # None leaves it to the browser's own settings and environment
    blocked: frozenset[str] = frozenset()  # the kinds of resource that the page may not load
    owner: object = None  # jobs of different owners share nothing that a page can store
    follows: Callable[[str], bool] = lambda url: True  # a redirect that isn't followed is the result
    pause: Callable[[], float] = lambda: 0  # seconds to hold back before each try
    keeps_driver: Callable[[], bool] = lambda: False  # asked once the page has loaded

    @property
    def proxy_credentials(self) -> tuple[str, str] | None:
        """The user name and the password that its proxy wants, if any."""
        return self.proxy.credentials if self.proxy else None

    def blocks(self, resource: str | None) -> bool:
        """Return whether the page may not load a resource of the type that the browser has named."""
        if not resource:
            return False
        return RESOURCE_KINDS.get(resource.lower()) in self.blocked


@dataclass(repr=False)
class Rendered:
    """A page as the browser had it, with the status and headers that the server sent."""

    url: str
    status: int
    headers: list[tuple[str, str]]  # one character per byte, as in http.client
    body: bytes  # UTF-8 HTML, or empty where the answer had no page
    screenshot: bytes | None = None
    seconds: float = 0
    driver: Any = None  # still on the page, if the job asked for that
    lease: Any = None  # of that driver, which the pool waits for

    def __repr__(self) -> str:
        return f"<Rendered {self.status} {self.url}>"


def rendering_key(url: str, actions: Actions = Actions(), blocked: Iterable[str] = ()) -> str:
    """Return the text that tells this rendering of `url` from a plain download and from other renderings."""
    _, _, fragment = url.partition("#")  # which no server sees, but a page's scripts do
    facts = [
        fragment,
        float(actions.wait_time or 0),
        actions.wait_until and description_of(actions.wait_until),
        bool(actions.screenshot),
        actions.script or "",
        *sorted(blocked),
    ]
    digest = hashlib.sha256(json.dumps(facts).encode()).hexdigest()
    return "browser:" + digest[:32]


def origin(url: str) -> tuple[str, str]:
    """Return the scheme and the address of a URL, without a login or a default port."""
    parts = urlsplit(url)
    _login, _, address = parts.netloc.rpartition("@")
    default_port = ":443" if parts.scheme == "https" else ":80"
    return parts.scheme, address.lower().removesuffix(default_port)


def is_loopback(url: str) -> bool:
    """Return whether a URL names this machine."""
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def same_document(one: str, other: str) -> bool:
    """Return whether two URLs ask a server for the same thing. Browsers have their own way of spelling them."""

    def target(url: str) -> tuple[object, ...]:
        parts = urlsplit(url)
        return origin(url), unquote(parts.path or "/"), unquote(parts.query)

    return target(one) == target(other)


def headers_for(job: RenderJob, url: str, present: Iterable[str], is_first: bool) -> list[tuple[str, str]]:
    """Return the job's headers that belong on one of the browser's requests, which has those in `present`.

    They go to the job's own origin only, so that its `Authorization` doesn't reach an advertiser. The first request,
    for the document itself, gets them all. On the later ones, a header that the page set itself stands.
    """
    if origin(url) != origin(job.url):
        return []
    if is_first:
        return list(job.headers)
    set_by_page = {name.lower() for name in present}
    set_by_page.discard("accept-language")  # the browser puts its own on every request
    return [(name, value) for name, value in job.headers if _spreads(name) and name.lower() not in set_by_page]


def _spreads(header: str) -> bool:
    """Return whether a header of the document's request is right for what the document loads, too."""
    name = header.lower()
    return name not in DOCUMENT_ONLY and not name.startswith(("if-", "sec-"))
