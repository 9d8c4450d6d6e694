"""The rules of HTTP that the cache goes by: which responses last, what is stored of them, and how they are renewed."""

import inspect
from codecs import BOM_UTF8
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from scrapy import Request, http
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.utils.defer import ensure_awaitable

from .entry import GONE_CODES, HTML, UNSTEERED, Entry, without_userinfo
from .head import Head
from .tracking import causes
from .tracking.document import Document
from .tracking.steering import is_unsteered

KINDS: dict[str, type[Response]] = {
    HTML: HtmlResponse,
    "xml": http.XmlResponse,
    "json": http.JsonResponse,
    "text": TextResponse,
    "binary": Response,
}
REDIRECTS = (301, 302, 303, 307, 308)
INCOMPLETE_FLAGS = {"dataloss", "download_stopped"}
VALIDATORS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}
# A 304 leaves these alone (RFC 9111, section 3.2): they are about one connection, or describe the stored body.
NOT_UPDATED = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authentication-info", "proxy-connection", "te"}
    | {"transfer-encoding", "upgrade", "content-encoding", "content-length", "content-range", "content-type"}
)


def is_lasting(head: Head, method: str, body: bytes) -> bool:
    """Return whether a response is about the page, and not about the moment, such as an outage or a challenge."""
    if INCOMPLETE_FLAGS.intersection(head.flags):
        return False
    if head.status == 200 and (not body or body.isspace()):
        # Zyte API's extracted data is an attribute of a response with no body and no headers.
        is_meant = head.header("content-type") is not None or "zyte-api" in head.flags
        return method == "HEAD" or (head.kind != HTML and is_meant)
    return (200 <= head.status < 300 and head.status != 202) or head.status in REDIRECTS or head.status in GONE_CODES


def is_still_lasting(entry: Entry, method: str) -> bool:
    """Like `is_lasting`, for a stored response. Only storage format 1, which made no notes, kept any that aren't."""
    return bool(entry.head.notes) or is_lasting(entry.head, method, entry.body)


def is_for_robots(request: Request) -> bool:
    """Return whether a request asks for a site's robots.txt, which Scrapy reads for itself."""
    return request.url.endswith("/robots.txt")


def is_outage(status: int) -> bool:
    """Return whether a status says that the server can't answer just now, so that a stale page is better than none."""
    return status >= 500 or status in (408, 429)


async def decoded(crawler: Crawler, request: Request, response: Response) -> Response:
    """Decompress a response before the turn of Scrapy's middleware, since pages are tracked and stored that way."""
    if b"Content-Encoding" not in response.headers or 300 <= response.status < 400:
        return response
    decoder = crawler.get_downloader_middleware(HttpCompressionMiddleware)
    if decoder is None:
        return response
    spider = inspect.signature(decoder.process_response).parameters.get("spider")
    older = {"spider": crawler.spider} if spider and spider.default is spider.empty else {}
    return await decoded_by(decoder, request, response, **older)


async def decoded_by(decoder: HttpCompressionMiddleware, request: Request, response: Response, **more: Any) -> Response:
    """Have Scrapy's middleware decompress a response. Only since Scrapy 2.20 does it do that in a coroutine."""
    result = await ensure_awaitable(decoder.process_response(request, response, **more))
    assert isinstance(result, Response)
    return result


def head_of(request: Request, response: Response, behind_login: bool = False) -> Head:
    """Return the head of a response. A page that can't be safely fetched again gets a reason never to be trimmed."""
    kind = next(kind for kind, cls in KINDS.items() if isinstance(response, cls))
    reasons = {
        causes.NOT_HTML: kind != HTML,
        causes.ODD_SPACE: isinstance(response, HtmlResponse) and _has_odd_space(response),
        causes.CUSTOM_CLASS: type(response) not in KINDS.values(),
        causes.NOT_GET: request.method != "GET",
        causes.BEHIND_LOGIN: behind_login,
    }
    notes: dict[str, Any] = {} if request.method == "GET" else {"method": request.method}
    if isinstance(response, HtmlResponse):
        document = Document(response.url, response.body, response.encoding)
        if is_unsteered(document.prelude, document.body, document.encoding):
            notes[UNSTEERED] = 1
    return Head(
        status=response.status,
        headers=header_pairs(response),
        kind=kind,
        encoding=response.encoding if isinstance(response, TextResponse) else None,
        final_url=None if response.url == request.url else without_userinfo(response.url),
        never_trim=next((reason for reason, holds in reasons.items() if holds), ""),
        flags=list(response.flags),
        protocol=response.protocol,
        ip_address=str(response.ip_address) if response.ip_address else None,
        notes=notes,
    )


def _has_odd_space(response: HtmlResponse) -> bool:
    """Return whether a page starts or ends with a space that is stripped from its text but not from its bytes.

    Since 2.20, Scrapy parses the text of a UTF-8 page if somebody has asked for that, and otherwise the bytes.
    """
    if response.encoding.lower() not in ("utf-8", "utf8"):
        return False
    core = response.body.removeprefix(BOM_UTF8).strip()
    ends = core[:4].decode(errors="replace")[:1] + core[-4:].decode(errors="replace")[-1:]
    return any(end.isspace() or end == "\0" for end in ends)


def is_answer_to_get(head: Head) -> bool:
    """Return False if a stored response is known to have answered a POST or the like."""
    return "method" not in head.notes and head.never_trim != causes.NOT_GET  # the last is all that format 1 says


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


def add_validators(request: Request, head: Head) -> list[str]:
    """Make a GET conditional on a head's ETag and date, unless it has conditions already. Return the new headers."""
    if request.method != "GET" or any(name in request.headers for name in VALIDATORS.values()):
        return []
    values = {name: value for validator, name in VALIDATORS.items() if (value := head.header(validator))}
    for name, value in values.items():
        request.headers[name] = value.encode("latin-1")
    return list(values)


def updated(head: Head, not_modified: Response) -> Head:
    """Return a stored head with the headers of a 304. Each cookie counts as a header of its own."""

    def field(name: str, value: str) -> str:
        return name.lower() + (value.partition("=")[0].strip() if name.lower() == "set-cookie" else "")

    connection = b",".join(not_modified.headers.getlist("Connection")).decode("latin-1").lower()
    skipped = NOT_UPDATED.union(map(str.strip, connection.split(",")))
    fresh = [(name, value) for name, value in header_pairs(not_modified) if name.lower() not in skipped]
    replaced = {field(*header) for header in fresh}
    return replace(head, headers=[header for header in head.headers if field(*header) not in replaced] + fresh)
