"""When two requests of a replay are the same, and how one is shown."""

import hashlib
import json
from collections.abc import Collection

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Headers

from ...model import items
from ...model.fields import Field, drop_userinfo, replace_fields
from ...model.keys import Identity, KeyRules, cookies_in, lowered
from ...model.secrets import REDACTED, seems_secret
from ...runtime.callbacks import functions_of, name_of
from ...runtime.options import Options

MAX_BODY_SHOWN = 300
# Meta that says how a page is fetched or whose it is, and so is a part of its key in the cache.
META_IN_KEY = ("bcache_render", "bcache_user", "playwright")


class RequestKeys:
    """Tells requests apart as the cache's key does. A header counts, and the order of a URL's parameters doesn't."""

    def __init__(self, crawler: Crawler) -> None:
        assert crawler.request_fingerprinter is not None
        options = Options.from_settings(crawler.settings)
        fingerprint = crawler.request_fingerprinter.fingerprint
        self._rules = KeyRules(fingerprint, options.ignored_headers, options.ignored_params)
        defaults = Headers(crawler.settings.getdict("DEFAULT_REQUEST_HEADERS"))
        self._default_headers = {name.lower(): values for name in defaults if (values := defaults.getlist(name))}
        self._meta_names = (*META_IN_KEY, *options.key_meta)
        self.ignored_params = options.ignored_params

    def name(self, request: Request) -> str:
        """Return a short text that is equal for equal requests, in every replay."""
        identity = self.identity(request)
        return hashlib.sha256(identity.digest + identity.tokens).hexdigest()[:20]

    def identity(self, request: Request) -> Identity:
        """Return what the cache's key would be made of, if no downloader middleware of the project's changed it."""
        meta = {name: request.meta[name] for name in self._meta_names if name in request.meta}
        variant = json.dumps(items.plain(items.encode(meta)), sort_keys=True) if meta else ""
        own_cookies = cookies_in(request.headers.getlist("Cookie"))
        return Identity(
            request,
            self._rules,
            headers={**self._default_headers, **lowered(request)},
            variant=variant,
            own_cookies=own_cookies,
        )


def callback_of(request: Request, crawler: Crawler) -> str:
    """Return the name of a request's callback. For a CrawlSpider, that is the one that its rule names."""
    assert crawler.spider is not None
    name = name_of(functions_of(request, crawler.spider)[0])
    return "follow" if name == "_callback" else name  # of a rule that has none


def shown(request: Request, ignored_params: Collection[str]) -> str:
    """Return a request as one line for people, with no credential or ignored parameter in it."""

    def hidden(field: Field) -> str | None:
        return REDACTED if seems_secret(field.name, field.value) or field.name in ignored_params else None

    url = replace_fields(drop_userinfo(request.url), hidden)
    body = replace_fields(request.body.decode(errors="replace"), hidden) if request.body else ""
    return as_line(request.method, url, body)


def as_line(method: str, url: str, body: str) -> str:
    """Return a request as one line. That of a plain GET is just its URL."""
    if method == "GET" and not body:
        return url
    body = " ".join(body.split())
    if len(body) > MAX_BODY_SHOWN:
        body = body[:MAX_BODY_SHOWN] + "..."
    return f"{method} {url} {body}".strip()
