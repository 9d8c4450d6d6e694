"""Cookies on their way into and out of a browser, and the form that BiDi gives to their values and to headers'."""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from email.utils import formatdate
from typing import Any


@dataclass(frozen=True)
class BrowserCookie:
    """A cookie with the scope that a browser needs. Its value has one character for each byte."""

    name: str
    value: str = field(repr=False)
    domain: str  # with a leading dot if subdomains get it too
    path: str = "/"
    secure: bool = False
    http_only: bool = False
    expiry: int | None = None

    @classmethod
    def from_bidi(cls, data: dict[str, Any]) -> "BrowserCookie":
        """Make a cookie from the form in which a browser reports it."""
        return cls(
            name=data["name"],
            value=from_wire(data["value"]),
            domain=data["domain"],
            path=data["path"],
            secure=data["secure"],
            http_only=data["httpOnly"],
            expiry=data.get("expiry"),
        )

    def to_bidi(self) -> dict[str, Any]:
        """Return the cookie in the form in which a browser takes it."""
        return {
            "name": self.name,
            "value": to_wire(self.value),
            "domain": self.domain,
            "path": self.path,
            "secure": self.secure,
            "httpOnly": self.http_only,
        }

    @property
    def goes_to_subdomains(self) -> bool:
        return self.domain.startswith(".")

    @property
    def scope(self) -> tuple[str, str, str]:
        """What a later cookie must have in common with this one to replace it."""
        return self.name, self.domain, self.path

    def goes_to(self, host: str) -> bool:
        """Return whether a browser would send the cookie to this host."""
        if self.goes_to_subdomains:
            return f".{host}".endswith(self.domain)
        return host == self.domain

    def header(self) -> str:
        """Return the value of a Set-Cookie header that sets this cookie."""
        parts = [f"{self.name}={self.value}", f"Path={self.path}"]
        if self.goes_to_subdomains:
            parts.append(f"Domain={self.domain}")
        if self.expiry is not None:
            parts.append(f"Expires={formatdate(self.expiry, usegmt=True)}")
        if self.secure:
            parts.append("Secure")
        if self.http_only:
            parts.append("HttpOnly")
        return "; ".join(parts)


def changes(before: Iterable[BrowserCookie], after: Iterable[BrowserCookie]) -> Iterator[BrowserCookie]:
    """Yield the cookies that were set or changed, and expired copies of those that were removed."""
    old = {cookie.scope: cookie for cookie in before}
    for cookie in after:
        if old.pop(cookie.scope, None) != cookie:
            yield cookie
    for cookie in old.values():
        yield replace(cookie, value="", expiry=0)


def as_text(value: str) -> str:
    """Turn a value that has one character for each byte into the text that a browser, using UTF-8, sends as those."""
    try:
        return value.encode("latin-1").decode()
    except UnicodeError:
        return value


def to_wire(value: str) -> dict[str, str]:
    """Put a header or cookie value, which has one character for each byte, in BiDi's form."""
    return {"type": "string", "value": as_text(value)}


def from_wire(value: dict[str, Any]) -> str:
    """Undo `to_wire`."""
    text: str = value["value"]
    raw = base64.b64decode(text) if value["type"] == "base64" else text.encode(errors="replace")
    return raw.decode("latin-1")
