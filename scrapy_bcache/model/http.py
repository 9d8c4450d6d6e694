"""The rules of HTTP: which responses may be stored, what is stored of them, and how they are revalidated."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from urllib.parse import urljoin

import scrapy
import w3lib
from scrapy import Request, http
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.http.request import NO_CALLBACK
from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding, read_bom

from ..tracking import causes
from ..tracking.document import Document
from ..tracking.steering import is_unsteered
from .head import HTML, Head
from .keys import swap_pairs, without_userinfo
from .notes import NO_JAR, Description, InSession, Notes

KINDS: dict[str, type[Response]] = {
    HTML: HtmlResponse,
    "xml": http.XmlResponse,
    "json": http.JsonResponse,
    "text": TextResponse,
    "binary": Response,
}
GUESSER = f"{scrapy.__version__} {w3lib.__version__}"
MAX_UTF8_BYTES = 4  # of one character
GONE_CODES = (404, 410)
SAFE_METHODS = ("GET", "HEAD")
WRITE_METHODS = ("PUT", "PATCH", "DELETE")
REDIRECTS = (301, 302, 303, 307, 308)
INCOMPLETE_FLAGS = {"dataloss", "download_stopped"}
VALIDATORS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}
# A 304 leaves these alone (RFC 9111, section 3.2): they are about one connection, or describe the stored body.
NOT_UPDATED = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authentication-info", "proxy-connection", "te"}
    | {"transfer-encoding", "upgrade", "content-encoding", "content-length", "content-range", "content-type"}
)


def is_cacheable(head: Head, method: str, body: bytes) -> bool:
    """Return whether a response is about the page, and not about the moment, such as a server error or a challenge."""
    if INCOMPLETE_FLAGS.intersection(head.flags):
        return False
    if head.status == 200 and (not body or body.isspace()):
        # Zyte API's extracted data is an attribute of a response with no body and no headers.
        is_meant = head.header("content-type") is not None or "zyte-api" in head.flags
        return method == "HEAD" or (head.kind != HTML and is_meant)
    return (200 <= head.status < 300 and head.status != 202) or head.status in REDIRECTS or head.status in GONE_CODES


def is_for_robots(request: Request) -> bool:
    """Return whether a request asks for a site's robots.txt, which Scrapy reads for itself."""
    return request.url.endswith("/robots.txt") and request.url.count("/") == 3 and "?" not in request.url


def is_for_media(request: Request) -> bool:
    """Return whether a request is one that Scrapy's files or images pipeline makes."""
    has_media_meta = "handle_httpstatus_all" in request.meta or "handle_httpstatus_list" in request.meta
    return request.callback is NO_CALLBACK and has_media_meta


def is_server_error(status: int) -> bool:
    """Return whether a status says that the server can't answer just now."""
    return status >= 500 or status in (408, 429)


def describe(request: Request, response: Response) -> Description:
    """Return the head of a response, with the notes that follow from the response alone."""
    head = Head(
        status=response.status,
        headers=header_pairs(response),
        kind=next(kind for kind, cls in KINDS.items() if isinstance(response, cls)),
        encoding=response.encoding if isinstance(response, TextResponse) else None,
        final_url=None if response.url == request.url else without_userinfo(response.url),
        flags=list(response.flags),
        protocol=response.protocol,
        ip_address=str(response.ip_address) if response.ip_address else None,
        method=request.method,
    )
    notes = Notes(
        never_trim=_reason_never_to_trim(request, response),
        is_unsteered=_is_unsteered(response),
        guessed_by=GUESSER if is_encoding_guessed(head, response.body) else "",
    )
    return Description(head, notes)


def _reason_never_to_trim(request: Request, response: Response) -> str:
    """Return why a page can't be trimmed, or can't be safely fetched again once it is. Return "" if it can."""
    if not isinstance(response, HtmlResponse):
        return causes.NOT_HTML
    if _has_odd_space(response):
        return causes.ODD_SPACE
    if type(response) not in KINDS.values():
        return causes.CUSTOM_CLASS
    if request.method != "GET":
        return causes.NOT_GET
    return ""


def _is_unsteered(response: Response) -> bool:
    if not isinstance(response, HtmlResponse):
        return False
    document = Document(response.url, response.body, response.encoding)
    return is_unsteered(document.prelude, document.body, document.encoding)


def is_anybodys(description: Description) -> bool:
    """Return whether a page is known to be the same for any visitor, so that it may be handed on to other people.

    A login by GET can't be told from any other visit. So a page that had anything to do with an application's cookie
    counts as one user's, unless the site marks it as public.
    """
    head, notes = description
    if notes.private:
        return False
    notes_of_0_2 = notes.older.get("older", {})  # 0.3.0 kept those among its own in the same way
    has_older_session = bool(notes.older.get("session") or notes_of_0_2.get("had_cookies"))
    note = notes.in_session
    was_anonymous = note is None or _had_no_session(note)
    if was_anonymous and not has_older_session:
        return True
    return "public" in listed(head, "cache-control")


def _had_no_session(note: InSession) -> bool:
    """Return whether a page has notes of a session only for cookies that are switched off or ignored."""
    if note.jar == NO_JAR:
        return not note.was_known
    if note.parent:  # a page in a session has led to it
        return False
    if not note.cookies:  # so it has these notes for a step, such as a PUT
        return False
    return set(note.cookies) <= set(note.ignored_cookies)


def redirect_target(url: str, head: Head) -> str:
    """Return the URL to which the response at a URL redirects, or "" if it doesn't."""
    location = head.header("location") if head.status in REDIRECTS else None
    if not location:
        return ""
    try:
        return urljoin(url, location)
    except ValueError:
        return location


def is_encoding_guessed(head: Head, body: bytes) -> bool:
    """Return whether Scrapy had to guess a page's encoding. All its versions agree on ASCII and on UTF-8."""
    if head.encoding in (None, "utf-8") or http_content_type_encoding(head.header("content-type")):
        return False
    return not (body.isascii() or read_bom(body)[0] or html_body_declared_encoding(body))


def is_guess_outdated(notes: Notes) -> bool:
    """Return whether a page's encoding was guessed by another version of Scrapy, which may guess otherwise."""
    return notes.guessed_by not in ("", GUESSER)


def listed(head: Head, name: str) -> list[str]:
    """Return in lower case the members of a header that is a list, such as Vary."""
    values = ",".join(head.values(name))
    return [member.strip() for member in values.lower().split(",") if member.strip()]


def _has_odd_space(response: HtmlResponse) -> bool:
    """Return whether a page starts or ends with a space that is stripped from its text but not from its bytes.

    Since 2.20, Scrapy parses the text of a UTF-8 page if somebody has asked for that, and otherwise the bytes.
    """
    if response.encoding.lower() not in ("utf-8", "utf8"):
        return False
    core = response.body.removeprefix(BOM_UTF8).strip()
    first_character = core[:MAX_UTF8_BYTES].decode(errors="replace")[:1]
    last_character = core[-MAX_UTF8_BYTES:].decode(errors="replace")[-1:]
    return any(end.isspace() or end == "\0" for end in (first_character, last_character))


def with_pairs(head: Head, pairs: Sequence[str], hide: bool) -> Head:
    """Return a head with the values of some parameters hidden, wherever it repeats them, or put back."""
    headers = [(name, swap_pairs(value, pairs, hide)) for name, value in head.headers]
    return head._replace(headers=headers, final_url=head.final_url and swap_pairs(head.final_url, pairs, hide))


def headers_of(pairs: Iterable[tuple[str, str]]) -> dict[bytes, list[bytes]]:
    """Undo `header_pairs`, for a response's constructor. A value that doesn't fit Latin-1 is taken as UTF-8."""
    headers: dict[bytes, list[bytes]] = {}
    for name, value in pairs:
        encoding = "latin-1" if value.isascii() or max(value) <= "\xff" else "utf-8"
        headers.setdefault(name.encode("latin-1", "replace"), []).append(value.encode(encoding, "replace"))
    return headers


def header_pairs(response: Response) -> list[tuple[str, str]]:
    """Return a response's headers as names and values that have one character for each byte."""
    return [
        (name.decode("latin-1"), value.decode("latin-1"))
        for name, values in response.headers.items()
        for value in values
    ]


def validators(request: Request, head: Head) -> dict[str, bytes]:
    """Return the headers that make a GET conditional on a head's ETag and date.

    There are none if it has conditions of its own, or says `no-cache`, as for a server whose dates never move.
    """
    headers = request.headers
    if request.method != "GET" or any(name in headers for name in VALIDATORS.values()):
        return {}
    if b"no-cache" in b",".join(headers.getlist("Cache-Control")).lower():
        return {}
    return {name: value.encode("latin-1") for old, name in VALIDATORS.items() if (value := head.header(old))}


def updated(head: Head, not_modified: Response) -> Head:
    """Return a stored head with the headers of a 304. Each cookie counts as a header of its own."""
    connection = b",".join(not_modified.headers.getlist("Connection")).decode("latin-1").lower()
    skipped = NOT_UPDATED.union(map(str.strip, connection.split(",")))
    fresh = [(name, value) for name, value in header_pairs(not_modified) if name.lower() not in skipped]
    replaced = {_place_of(name, value) for name, value in fresh}
    kept = [(name, value) for name, value in head.headers if _place_of(name, value) not in replaced]
    return head._replace(headers=kept + fresh)


def _place_of(name: str, value: str) -> str:
    """Return what two headers have in common if the later takes the place of the earlier."""
    if name.lower() != "set-cookie":
        return name.lower()
    cookie_name, _, _ = value.partition("=")
    return f"set-cookie {cookie_name.strip()}"
