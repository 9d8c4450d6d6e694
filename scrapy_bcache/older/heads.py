"""What earlier releases have noted of a page. In storage formats 1 and 2 that is a JSON list."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..model.head import Head
from ..model.notes import Description, Notes
from ..tracking import causes

# The names under which `Notes.older` has what earlier releases noted of a page.
BEFORE_ROUTES = "older"  # a dict: the notes of releases up to 0.2.0, or of an import
SESSION_OF_0_3 = "session"  # a list: see `release_0_3.SessionFacts`
HASHED_HEADERS = "varies"  # a dict: hashes of the headers that mattered and weren't in the key
BY_MIDDLEWARE = "middleware "  # starts the name of such a header if a downloader middleware chose its value

HAD_COOKIES_AT = 4  # in the list of a session of 0.3.0


class _StoredList(NamedTuple):
    """A head in format 1 or 2. The list ends early if it is from a release that didn't have the later values."""

    status: int
    headers: Any
    kind: str
    encoding: str | None = None
    final_url: str | None = None
    never_trim: str = ""
    flags: Sequence[str] = ()
    protocol: str | None = None
    ip_address: str | None = None
    private: bool = False
    notes: Any = ()  # a dict, in format 2


def description_of(stored: bytes) -> Description:
    """Return the head and the notes that format 1 or 2 has stored."""
    old = _StoredList(*json.loads(stored))
    never_trim = causes.cause_of(old.never_trim) if old.never_trim else ""
    rest = dict(old.notes)  # what has a place today is taken out of this, and what is left stays as it is

    head = Head(
        status=old.status,
        headers=old.headers,
        kind=old.kind,
        encoding=old.encoding,
        final_url=old.final_url,
        flags=old.flags,
        protocol=old.protocol,
        ip_address=old.ip_address,
        method=rest.pop("method", "POST" if never_trim == causes.NOT_GET else "GET"),
        latency=rest.pop("latency", 0),
    )
    notes = Notes(
        never_trim=never_trim,
        private=bool(old.private) or never_trim == causes.BEHIND_LOGIN,
        is_unsteered=bool(rest.pop("unsteered", False)),
        guessed_by=rest.pop("guesser", ""),
        key_parts=rest.pop("parts", {}),
        extras={name: rest.pop(name) for name in ("class", "playwright") if name in rest},
    )
    hashes = rest.pop("headers", None)
    older = {BEFORE_ROUTES: rest}
    if hashes:
        older[HASHED_HEADERS] = {_header_name(name): value for name, value in hashes.items()}
    return Description(head, notes._replace(older=older))


def is_particular(notes: Notes) -> bool:
    """Return whether an older or imported page was fetched with cookies, or with headers that it varies by."""
    session = notes.older.get(SESSION_OF_0_3)
    had_cookies_in_0_3 = session and session[HAD_COOKIES_AT]
    before_routes = notes.older.get(BEFORE_ROUTES, {})
    had_cookies_before = before_routes.get("had_cookies") or before_routes.get("cookies")
    return bool(had_cookies_in_0_3 or had_cookies_before or notes.older.get(HASHED_HEADERS))


def _header_name(name: str) -> str:
    """Return 0.3.0's name for a header that 0.2.0 noted: the spider's User-Agent, or else a middleware's choice."""
    return "user-agent" if name == "chosen user-agent" else BY_MIDDLEWARE + name
