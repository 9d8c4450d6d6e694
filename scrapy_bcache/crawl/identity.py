"""The keys of a request with no trail, until script/ finds its pages with `lookup.find`."""

from types import SimpleNamespace
from typing import Any

from scrapy import Request
from scrapy.http import Response

from ..keys.request import identify, token


class Identities:
    def of(self, request: Request, variant: str) -> Any:
        key = identify(request, variant=variant).chosen[:-1]
        key += b"%d" % request.meta.get("redirect_urls", []).count(request.url)
        return SimpleNamespace(shared=key, private=key + b"+" + token())


def depends_on_cookies(response: Response) -> bool:
    return False
