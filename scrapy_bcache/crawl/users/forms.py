"""A form that was replayed from the cache has the tokens of an old session, which a new session won't take."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from urllib.parse import parse_qsl, unquote_plus, urlencode

from scrapy import Request
from scrapy.http import HtmlResponse, Response

from ...keys.request import lowered
from ...keys.trail import LONGEST_CHOICE

TOKEN = re.compile(rf"[\w+/-]{{{LONGEST_CHOICE + 1},}}", re.ASCII)
SHORTEST_FIELD_TOKEN = 8


def copied_values(request: Request, old_page: bytes, with_short_ones: bool) -> set[str]:
    """Return the values in a request's body and headers that it may have copied from a page."""
    body = request.body.decode("latin-1")
    headers = (value.decode("latin-1").rstrip("=") for values in lowered(request).values() for value in values)
    tokens = TOKEN.findall(" ".join([body, unquote_plus(body), *filter(TOKEN.fullmatch, headers)]))
    shortest = 1 if with_short_ones else SHORTEST_FIELD_TOKEN
    values = {*tokens, *(value for _, value in _fields(request) if len(value) >= shortest)}
    return {value for value in values if value.encode("latin-1") in old_page}


def renewed_values(request: Request, copied: Collection[str], new_page: Response) -> dict[str, str] | None:
    """Return the page's new value for each copied one that it no longer has, or None if a token has none."""
    stale = {value for value in copied if value.encode("latin-1") not in new_page.body}
    renewed = {old: new for name, old in _fields(request) if old in stale and (new := _field_value(new_page, name))}
    left = (value for value in stale if not any(value in old for old in renewed))
    return None if any(TOKEN.fullmatch(value.rstrip("=")) for value in left) else renewed


def with_values(request: Request, renewed: Mapping[str, str]) -> Request:
    """Return the request, or a copy of it in which the form's fields have their renewed values."""
    fields = _fields(request) if renewed else []
    if not any(value in renewed for _, value in fields):
        return request
    return request.replace(body=urlencode([(name, renewed.get(old, old)) for name, old in fields], encoding="latin-1"))


def _fields(request: Request) -> list[tuple[str, str]]:
    # Latin-1 gives each byte back as it was, whatever the form's encoding.
    return parse_qsl(request.body.decode("latin-1"), keep_blank_values=True, encoding="latin-1")


def _field_value(page: Response, name: str) -> str | None:
    if isinstance(page, HtmlResponse):
        with suppress(ValueError):  # XPath takes no control characters
            found = page.xpath("//input[@name=$name]/@value | //meta[@name=$name]/@content", name=name).get()
            return found and found.encode(page.encoding).decode("latin-1")
    return None
