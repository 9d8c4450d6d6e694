"""A stored response without its body."""

import json
from dataclasses import dataclass, field
from typing import Any

from .tracking.causes import cause_of, code_of


@dataclass
class Head:
    """A response without its body."""

    status: int
    headers: list[tuple[str, str]]  # as Latin-1
    kind: str  # html, xml, json, text or binary
    encoding: str | None = None
    final_url: str | None = None  # where a browser ended up, if not at the entry's URL
    never_trim: str = ""  # the reason, if any
    flags: list[str] = field(default_factory=list)
    protocol: str | None = None
    ip_address: str | None = None
    private: bool = False  # it is one user's, so no other page is compressed against it
    notes: dict[str, Any] = field(default_factory=dict)  # JSON values that the store keeps for the crawl

    def header(self, name: str) -> str | None:
        """Return the first value of a header, whose name is given in lower case."""
        return next((value for key, value in self.headers if key.lower() == name), None)

    def to_json(self) -> bytes:
        """Return the head as JSON."""
        values = {**vars(self), "never_trim": code_of(self.never_trim)}
        return json.dumps(list(values.values()), separators=(",", ":")).encode()

    @classmethod
    def from_json(cls, data: bytes) -> "Head":
        """Undo `to_json`."""
        head = cls(*json.loads(data))
        head.never_trim = cause_of(head.never_trim)
        return head
