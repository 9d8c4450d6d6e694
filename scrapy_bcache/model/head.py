"""What describes a response, apart from its body."""

from collections.abc import Sequence
from typing import NamedTuple

HTML = "html"


class Head(NamedTuple):
    """A response's status and headers, and what else Scrapy needs to make that response again."""

    status: int
    headers: Sequence[tuple[str, str]]  # as Latin-1, so that each character stands for one byte
    kind: str  # html, xml, json, text or binary
    encoding: str | None = None
    final_url: str | None = None  # where a browser ended up, if not at the entry's URL
    flags: Sequence[str] = ()
    protocol: str | None = None
    ip_address: str | None = None
    method: str = "GET"  # of the request
    latency: float = 0

    def header(self, name: str) -> str | None:
        """Return the first value of a header, whose name is given in lower case."""
        for key, value in self.headers:
            if key.lower() == name:
                return value
        return None

    def values(self, name: str) -> list[str]:
        """Return all the values of a header that may be repeated, such as `set-cookie`."""
        return [value for key, value in self.headers if key.lower() == name]
