"""A stored response without its body, and what a crawl has noted about it."""

import json
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, NamedTuple

from ..tracking import causes

HTML = "html"
MIDDLEWARE = "middleware "  # starts the name of a header's value that a downloader middleware chose


class InSession(NamedTuple):
    """What the requests that a page leads to inherit of its session. `sessions/` explains the words."""

    id: str  # stays the same when the page is downloaded again
    era: str
    parent: str = ""  # the id of the page that led to it
    links: str = ""  # short hashes of the requests that it led to, joined
    had_cookies: bool = False
    is_step: bool = False
    lacked_cookies: bool = False  # it was fetched by a process that didn't have the cookies of its ancestors
    since: float = 0  # it has replaced a page with other tokens; pages below it that are older aren't its own
    earlier_tokens: str = ""  # a hash of the tokens in the steps that were yielded before it


class Suspicion(NamedTuple):
    """Why a download may show a bad moment and not the page."""

    group: str  # equal for the pages that failed alike
    cause: str  # for people
    is_unchecked: bool = False  # it is nothing like the page, so it says nothing about how that is now
    is_wall: bool = False


@dataclass
class Head:
    """A response's status and headers, with all else that is stored of it but its body and its traces."""

    status: int
    headers: list[tuple[str, str]]  # as Latin-1
    kind: str  # html, xml, json, text or binary
    encoding: str | None = None
    final_url: str | None = None  # where a browser ended up, if not at the entry's URL
    never_trim: str = ""  # the reason, if any
    flags: list[str] = field(default_factory=list)
    protocol: str | None = None
    ip_address: str | None = None
    private: bool = False  # it is one user's, so it isn't exported and no other page is compressed against it

    method: str = "GET"
    latency: float = 0
    is_unsteered: bool = False  # it has no <base> and no meta refresh
    guessed_by: str = ""  # the versions of Scrapy and w3lib, if they had to guess the encoding
    extras: dict[str, Any] = field(default_factory=dict)  # what integrations need to restore it, by their names

    # Which requests it may be served to, of those that have its key. All hashes are salted.
    varies: dict[str, str] = field(default_factory=dict)  # hashes of the headers that matter and aren't in the key
    tokens: str = ""  # a hash of the tokens that the key leaves out
    uses: list[tuple[str, int]] = field(default_factory=list)  # sessions that used it, and after how many steps
    session: InSession | None = None
    key_parts: dict[str, str] = field(default_factory=dict)  # short hashes by name, to explain a later miss
    name: str = ""  # under which the history knows the page, if that isn't its request's plain key
    older: dict[str, Any] | None = None  # the notes of a page that was stored without a route; see `sessions.older`

    suspicion: Suspicion | None = None
    has_links: bool = False  # its callback yielded requests
    ask_again: bool = False  # a download below it has failed, perhaps because of something stale in it
    dead_links: list[str] = field(default_factory=list)  # those that failed even right after it was downloaded

    def header(self, name: str) -> str | None:
        """Return the first value of a header, whose name is given in lower case."""
        return next((value for key, value in self.headers if key.lower() == name), None)

    def to_json(self) -> bytes:
        """Return the head as a JSON object, without the fields that have their defaults."""
        values = {**vars(self), "never_trim": causes.code_of(self.never_trim)}
        changed = {name: value for name, value in values.items() if value != _DEFAULTS[name]}
        return json.dumps(changed, separators=(",", ":")).encode()

    @classmethod
    def from_json(cls, data: bytes) -> "Head":
        """Undo `to_json`. It also reads the lists of storage formats 1 and 2."""
        values = _decode(data.decode())
        head = cls(**values) if type(values) is dict else _from_older_format(*values)
        if head.never_trim:
            head.never_trim = causes.cause_of(head.never_trim)
        if head.session:
            head.session = InSession(*head.session)
        if head.suspicion:
            head.suspicion = Suspicion(*head.suspicion)
        return head


_DEFAULTS = {one.name: one.default if one.default_factory is MISSING else one.default_factory() for one in fields(Head)}
_decode = json.JSONDecoder().decode


def _from_older_format(*values: Any) -> Head:
    """Make a head of ten fields and, in format 2, a dict of notes."""
    head, notes = Head(*values[:10]), dict(values[10]) if values[10:] else {}
    reason = causes.cause_of(head.never_trim)
    head.private |= reason == causes.BEHIND_LOGIN
    head.method = notes.pop("method", "POST" if reason == causes.NOT_GET else "GET")
    head.latency, head.guessed_by = notes.pop("latency", 0), notes.pop("guesser", "")
    head.is_unsteered = bool(notes.pop("unsteered", False))
    head.extras = {name: notes.pop(name) for name in ("class", "playwright") if name in notes}
    head.key_parts = notes.pop("parts", {})
    for name, value in notes.pop("headers", {}).items():
        head.varies["user-agent" if name == "chosen user-agent" else MIDDLEWARE + name] = value
    head.older = notes
    return head
