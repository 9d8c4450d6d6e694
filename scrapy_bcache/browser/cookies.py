"""Cookies on their way into and out of a browser."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from email.utils import formatdate
from typing import Any

from .bidi import from_wire, to_wire


@dataclass(frozen=True)
class BrowserCookie:
    name: str
    value: str = field(repr=False)
    domain: str  # with a leading dot if subdomains get it too
    path: str = "/"
    secure: bool = False
    http_only: bool = False
    expiry: int | None = None

    @classmethod
    def from_bidi(cls, data: dict[str, Any]) -> "BrowserCookie":
        flags = data["secure"], data["httpOnly"], data.get("expiry")
        return cls(data["name"], from_wire(data["value"]), data["domain"], data["path"], *flags)

    def to_bidi(self) -> dict[str, Any]:
        scope = {"domain": self.domain, "path": self.path, "secure": self.secure, "httpOnly": self.http_only}
        return {"name": self.name, "value": to_wire(self.value), **scope}

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.name, self.domain, self.path

    def goes_to(self, host: str) -> bool:
        return host == self.domain or (self.domain.startswith(".") and f".{host}".endswith(self.domain))

    def header(self) -> str:
        parts = [
            f"{self.name}={self.value}",
            f"Path={self.path}",
            self.domain.startswith(".") and f"Domain={self.domain}",
            self.expiry is not None and f"Expires={formatdate(self.expiry, usegmt=True)}",
            self.secure and "Secure",
            self.http_only and "HttpOnly",
        ]
        return "; ".join(part for part in parts if isinstance(part, str))


def changes(before: Iterable[BrowserCookie], after: Iterable[BrowserCookie]) -> Iterator[BrowserCookie]:
    """The cookies that were set or changed, and expired copies of those that were removed."""
    old = {cookie.identity: cookie for cookie in before}
    for cookie in after:
        if old.pop(cookie.identity, None) != cookie:
            yield cookie
    for cookie in old.values():
        yield replace(cookie, value="", expiry=0)
