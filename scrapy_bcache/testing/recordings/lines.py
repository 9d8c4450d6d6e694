"""Write a request as the line by which a test knows it. Two lines are equal if the cache would give them one key.

    https://shop.example/search?page=2&q=tea
    POST https://shop.example/api {"id": 7} | x-store: north | cookie currency=EUR

So a header counts, and the order of a URL's parameters doesn't. Unlike a key, a line can be read in a review.
"""

import hashlib
import json
from collections.abc import Collection, Iterator
from urllib.parse import unquote_plus, urlsplit

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.settings import default_settings
from scrapy.utils.request import fingerprint
from w3lib.url import canonicalize_url

from ...model.fields import Field, replace_fields
from ...model.keys import Identity
from ...model.secrets import REDACTED
from ..replay.isolation import path_of
from ..replay.requests import RequestKeys
from ..scrubbing.paths import redact_paths

SEPARATOR = " | "
MAX_BODY_LENGTH = 300
DIGEST_LENGTH = 16


class RequestLines:
    """Writes the requests of one crawl. The `redacted` fields, headers, cookies and paths don't count."""

    def __init__(self, crawler: Crawler, redacted: Collection[str]) -> None:
        self._keys = RequestKeys(crawler)
        self._redacted = redacted
        fingerprinter = path_of(crawler.settings["REQUEST_FINGERPRINTER_CLASS"])
        has_own_fingerprinter = fingerprinter != default_settings.REQUEST_FINGERPRINTER_CLASS
        self._own_fingerprinter = crawler.request_fingerprinter if has_own_fingerprinter else None

    def line(self, request: Request) -> str:
        if self._redacted:
            body = self._redact(request.body.decode("latin-1")).encode("latin-1")
            request = request.replace(url=self._redact(request.url), body=body)
        identity = self._keys.identity(request)
        url = canonical_url(request.url, self._keys.ignored_params)
        is_plain = request.method == "GET" and not identity.body
        start = url if is_plain else f"{request.method} {url} {_shown_body(identity.body)}".strip()
        return SEPARATOR.join([start, *self._other_parts(request, identity)])

    def _other_parts(self, request: Request, identity: Identity) -> Iterator[str]:
        for name, values in sorted(identity.headers.items()):
            yield f"{_text(name)}: {self._value(name, b', '.join(values))}"
        for name, value in identity.cookies:
            yield f"cookie {_text(name)}={self._value(name, value)}"
        if identity.variant:
            yield f"meta {self._redact(_text(identity.variant))}"
        # What a fingerprinter of the project's own tells apart can't be shown, only that it does.
        if self._own_fingerprinter and self._own_fingerprinter.fingerprint(request) != fingerprint(request):
            yield f"fingerprint {identity.fingerprint.hex()[:DIGEST_LENGTH]}"

    def _value(self, name: bytes, value: bytes) -> str:
        return REDACTED if _text(name) in self._redacted else _text(value)

    def _redact(self, text: str) -> str:
        def hidden(field: Field) -> str | None:
            return REDACTED if field.name in self._redacted else None

        return redact_paths(replace_fields(text, hidden), self._redacted)


def canonical_url(url: str, ignored_params: Collection[str] = ()) -> str:
    """Return a URL as Scrapy's fingerprint has it, but a repeated parameter's values keep their order."""
    query = urlsplit(url).query
    pairs = [_canonical_pair(pair) for pair in query.split("&") if pair]
    counted = [pair for pair in pairs if unquote_plus(_name_in(pair)) not in ignored_params]
    without_query = canonicalize_url(url.partition("#")[0].partition("?")[0])
    return f"{without_query}?{'&'.join(sorted(counted, key=_name_in))}" if counted else without_query


def url_in(line: str) -> str:
    """Return the URL of a line."""
    return address_in(line).rpartition(" ")[2]


def address_in(line: str) -> str:
    """Return the URL of a line, with its method unless it is a plain GET."""
    words = line.partition(SEPARATOR)[0].split(" ")
    return " ".join(words[:2])


def _canonical_pair(pair: str) -> str:
    return canonicalize_url(f"http://host/?{pair}").partition("?")[2]


def _name_in(pair: str) -> str:
    return pair.partition("=")[0]


def _shown_body(body: bytes) -> str:
    digest = hashlib.sha256(body).hexdigest()[:DIGEST_LENGTH]
    try:
        text = body.decode()
    except UnicodeError:
        return f"... {digest}"
    if not text.isprintable():
        text = json.dumps(text, ensure_ascii=False)
    return text if len(text) <= MAX_BODY_LENGTH else f"{text[:MAX_BODY_LENGTH]}... {digest}"


def _text(value: bytes) -> str:
    return value.decode(errors="replace")
