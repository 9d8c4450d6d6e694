"""What earlier releases have noted of a page. In storage formats 1 and 2 that is a JSON list."""

import json

from ..model.head import Head
from ..model.notes import Description, Notes
from ..tracking import causes

# The names under which `Notes.older` has what earlier releases noted of a page.
BEFORE_ROUTES = "older"  # a dict: the notes of releases up to 0.2.0, or of an import
SESSION_OF_0_3 = "session"  # a list: see `release_0_3.SessionFacts`
HASHED_HEADERS = "varies"  # a dict: hashes of the headers that mattered and weren't in the key
BY_MIDDLEWARE = "middleware "  # starts the name of such a header if a downloader middleware chose its value

# The first release stored only so many values of a head, and these are the defaults of those that were added later.
FIRST_VALUES = 3
LATER_DEFAULTS = (None, None, "", (), None, None, False)
HAD_COOKIES_AT = 4  # in the list of a session of 0.3.0


def description_of(stored: bytes) -> Description:
    """Return the head and the notes in a list of up to ten values, which format 2 may follow with a dict."""
    values = json.loads(stored)
    values += LATER_DEFAULTS[len(values) - FIRST_VALUES :]
    status, headers, kind, encoding, final_url, never_trim, flags, protocol, ip_address, private = values[:10]
    rest = dict(values[10]) if len(values) > 10 else {}
    reason = causes.cause_of(never_trim) if never_trim else ""

    method = rest.pop("method", "POST" if reason == causes.NOT_GET else "GET")
    head = Head(status, headers, kind, encoding, final_url, flags, protocol, ip_address, method, rest.pop("latency", 0))

    older = {BEFORE_ROUTES: rest}
    if hashes := rest.pop("headers", None):
        older[HASHED_HEADERS] = {_header_name(name): value for name, value in hashes.items()}
    notes = Notes(
        never_trim=reason,
        private=bool(private) or reason == causes.BEHIND_LOGIN,
        is_unsteered=bool(rest.pop("unsteered", False)),
        guessed_by=rest.pop("guesser", ""),
        key_parts=rest.pop("parts", {}),
        extras={name: rest.pop(name) for name in ("class", "playwright") if name in rest},
        older=older,
    )
    return Description(head, notes)


def is_particular(notes: Notes) -> bool:
    """Return whether an older or imported page was fetched with cookies, or with headers that it varies by."""
    session = notes.older.get(SESSION_OF_0_3)
    had_cookies_in_0_3 = session and session[HAD_COOKIES_AT]
    before_routes = notes.older.get(BEFORE_ROUTES, {})
    had_cookies_before = before_routes.get("had_cookies") or before_routes.get("cookies")
    return bool(had_cookies_in_0_3 or had_cookies_before or notes.older.get(HASHED_HEADERS))


def _header_name(name: str) -> str:
    return "user-agent" if name == "chosen user-agent" else BY_MIDDLEWARE + name
