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
        flags = data["secure"], data["httpOnly"], data.get("expiry")
        return cls(data["name"], from_wire(data["value"]), data["domain"], data["path"], *flags)

    def to_bidi(self) -> dict[str, Any]:
        """Return the cookie in the form in which a browser takes it."""
        scope = {"domain": self.domain, "path": self.path, "secure": self.secure, "httpOnly": self.http_only}
        return {"name": self.name, "value": to_wire(self.value), **scope}

    @property
    def scope(self) -> tuple[str, str, str]:
        return self.name, self.domain, self.path

    def goes_to(self, host: str) -> bool:
        """Return whether a browser would send the cookie to this host."""
        return host == self.domain or (self.domain.startswith(".") and f".{host}".endswith(self.domain))

    def header(self) -> str:
        """Return the value of a Set-Cookie header that sets this cookie."""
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
    """Yield the cookies that were set or changed, and expired copies of those that were removed."""
    old = {cookie.scope: cookie for cookie in before}
    for cookie in after:
        if old.pop(cookie.scope, None) != cookie:
            yield cookie
    for cookie in old.values():
        yield replace(cookie, value="", expiry=0)


def to_wire(value: str) -> dict[str, str]:
    """Put a header or cookie value, which has one character for each byte, in BiDi's form."""
    try:
        text = value.encode("latin-1").decode()
    except UnicodeError:
        text = value
    return {"type": "string", "value": text}


def from_wire(value: dict[str, Any]) -> str:
    """Undo `to_wire`."""
    text: str = value["value"]
    raw = base64.b64decode(text) if value["type"] == "base64" else text.encode(errors="replace")
    return raw.decode("latin-1")
