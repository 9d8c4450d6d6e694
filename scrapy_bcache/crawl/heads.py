"""Turn Scrapy's responses into stored heads, and back."""

from collections.abc import Container
from functools import lru_cache
from ipaddress import ip_address
from typing import Any

from scrapy import Request, http
from scrapy.http import HtmlResponse, Response, TextResponse

from ..pages import HTML, without_userinfo
from ..store.models import Head
from ..tracking.page import Page
from .response import BCacheResponse

KINDS: dict[str, type[Response]] = {
    HTML: HtmlResponse,
    "xml": http.XmlResponse,
    "json": http.JsonResponse,
    "text": TextResponse,
    "binary": Response,
}

_address = lru_cache(maxsize=256)(ip_address)


def head_of(request: Request, response: Response, behind_login: bool = False) -> Head:
    kind = next(kind for kind, cls in KINDS.items() if isinstance(response, cls))
    reasons = {
        "not HTML": kind != HTML,
        "a custom response class": type(response) not in (*KINDS.values(), BCacheResponse),
        "not a GET request": request.method != "GET",
        "behind a cached login": behind_login,
    }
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
    )


def header_pairs(response: Response) -> list[tuple[str, str]]:
    return [
        (name.decode("latin-1"), value.decode("latin-1"))
        for name, values in response.headers.items()
        for value in values
    ]


def replay(request: Request, head: Head, body: bytes, page: Page | None, live_cookies: Container[bytes]) -> Response:
    """`live_cookies` are those of a live login, which a cookie from an earlier session must not overwrite."""
    headers: dict[bytes, list[bytes]] = {}
    for name, text in head.headers:
        value = text.encode("latin-1")
        if not live_cookies or name.lower() != "set-cookie" or value.partition(b"=")[0].strip() not in live_cookies:
            headers.setdefault(name.encode("latin-1"), []).append(value)
    extras: dict[str, Any] = {"encoding": head.encoding} if head.encoding else {}
    if page is not None:
        extras["page"] = page
    return (KINDS[head.kind] if page is None else BCacheResponse)(
        head.final_url or request.url,
        status=head.status,
        headers=headers,
        body=body,
        flags=[*head.flags, "cached"],
        request=request,
        protocol=head.protocol,
        ip_address=_address(head.ip_address) if head.ip_address else None,
        **extras,
    )


def with_searches(response: Response, page: Page | None = None) -> Response:
    """An HTML response as a BCacheResponse. Others, and other handlers' own classes, stay as they are."""
    if type(response) is not HtmlResponse:
        return response
    return response.replace(cls=BCacheResponse, page=page)
