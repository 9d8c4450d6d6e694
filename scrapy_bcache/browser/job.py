"""What a browser is asked to do, and what it brings back."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from .cookies import BrowserCookie
from .waits import Condition, signature

RETRIES = 3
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
    url: str
    credentials: tuple[str, str] | None = None


@dataclass(frozen=True, repr=False)
class RenderJob:
    url: str
    actions: Actions = Actions()
    timeout: float = 180
    retries: int = RETRIES
    headers: tuple[tuple[str, str], ...] = ()
    cookies: tuple[BrowserCookie, ...] = ()
    user_agent: str | None = None
    proxy: Proxy | None = None
    owner: object = None  # jobs of different owners share nothing that a page can store
    follows: Callable[[str], bool] = lambda url: True  # a redirect that isn't followed is the result
    pause: Callable[[], float] = lambda: 0  # seconds to hold back before each try
    keep_driver: bool = False


@dataclass(repr=False)
class Rendered:
    url: str
    status: int
    headers: list[tuple[str, str]]  # one character per byte, as in http.client
    body: bytes  # UTF-8 HTML, or empty where the answer had no page
    screenshot: bytes | None = None
    seconds: float = 0
    loan: Any = None

    def __repr__(self) -> str:
        return f"<Rendered {self.status} {self.url}>"


def visit_key(url: str, actions: Actions = Actions()) -> str:
    """What tells this rendering of `url` from a plain download and from other renderings."""
    facts = [
        url.partition("#")[2],
        float(actions.wait_time or 0),
        actions.wait_until and signature(actions.wait_until),
        bool(actions.screenshot),
        actions.script or "",
    ]
    return "browser:" + hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    address = parts.netloc.rpartition("@")[2].lower()
    return parts.scheme, address.removesuffix(":443" if parts.scheme == "https" else ":80")


def same_document(one: str, other: str) -> bool:
    """Whether two URLs ask a server for the same thing. Browsers have their own way of spelling them."""

    def target(url: str) -> tuple[object, ...]:
        parts = urlsplit(url)
        return origin(url), unquote(parts.path or "/"), unquote(parts.query)

    return target(one) == target(other)


def headers_for(job: RenderJob, url: str, present: Iterable[str], is_first: bool) -> list[tuple[str, str]]:
    """The job's headers go to its own origin only. One that the page set itself stands."""
    if origin(url) != origin(job.url):
        return []
    theirs = {name.lower() for name in present} - {"accept-language"}
    return [(name, value) for name, value in job.headers if is_first or _spreads(name.lower(), theirs)]


def _spreads(name: str, theirs: set[str]) -> bool:
    return name not in DOCUMENT_ONLY and not name.startswith(("if-", "sec-")) and name not in theirs
