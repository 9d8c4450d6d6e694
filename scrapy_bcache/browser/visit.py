"""What a browser is asked to do, and what it brings back."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from scrapy_bcache.browser.cookies import Cookie
from scrapy_bcache.browser.waits import Condition, signature

RETRIES = 3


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
class Visit:
    url: str
    actions: Actions = Actions()
    timeout: float = 180
    retries: int = RETRIES
    headers: tuple[tuple[str, str], ...] = ()
    cookies: tuple[Cookie, ...] = ()
    user_agent: str | None = None
    proxy: Proxy | None = None
    owner: object = None  # visits of different owners share nothing that a page can store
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
