"""What downloader middlewares are in the habit of rotating: the User-Agent, the Accept headers and the proxy.

The values that the spider or the settings chose for these are part of a request like any other. If a middleware changes
one, the page is noted as being for that value, unless the middleware has been seen to rotate it.
"""

import re
from collections import OrderedDict
from collections.abc import Collection, Mapping
from typing import Any

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.python import global_object_name

from ..model.keys import Headers, digest_of, proxy_of
from ..runtime.writer import CrawlCache
from .context import Crawl

PROXY = b"proxy"  # it is treated as one more header
NEGOTIATED = re.compile(rb"user-agent$|proxy$|accept(?!-encoding$)")
MAX_COMPARED = 1000
# The start of the meta keys that Scrapy fills in by itself, and that so can't be what a middleware goes by.
SCRAPYS_META = ("_", "depth", "download_", "is_start_request", "link_text", "proxy", "redirect_", "retry_", "rule")


class Negotiation:
    """One request's values: as they were `chosen` before the downloader middlewares, and those that these `changed`."""

    def __init__(self, crawl: Crawl, request: Request, added: Mapping[str, Any]) -> None:
        """`added` is what middlewares gave to the request that this one may have copied its headers or meta from."""
        self._crawl = crawl
        own = self._values(request)
        for name, (chosen, sent) in added.items():
            if digest_of(*own.get(name.encode("latin-1"), ())).hex() == sent:
                own[name.encode("latin-1")] = [value.encode("latin-1") for value in chosen]
        both = {**crawl.default_headers, **own}
        self.chosen: Headers = {name: values for name, values in both.items() if values and NEGOTIATED.match(name)}
        self.changed: Headers = {}
        self.rotated: Collection[str] = ()

    def _values(self, request: Request) -> dict[bytes, list[bytes]]:
        headers = dict.items(request.headers)
        values = {lower: list(value) for name, value in headers if NEGOTIATED.match(lower := name.lower())}
        if request.meta.get("proxy") and not self._crawl.options.ignores_proxy:
            values[PROXY] = [proxy_of(request)]
        return values

    def compare(self, request: Request) -> None:
        """Find out what the middlewares have changed."""
        sent, chosen = self._values(request), self.chosen
        if sent != chosen:
            differing = (name for name in {*sent, *chosen} if sent.get(name, []) != chosen.get(name, []))
            self.changed = {n: sent.get(n, []) for n in differing if n not in self._crawl.options.ignored_headers}

    def added(self) -> dict[str, Any]:
        """Return what the middlewares have changed, for the routes of the requests that come of this one."""
        return {
            name.decode("latin-1"): [
                [one.decode("latin-1") for one in self.chosen.get(name, ())],
                digest_of(*sent).hex(),
            ]
            for name, sent in self.changed.items()
        }


class Rotation:
    """Finds out which values a project's middlewares rotate, and has each policy remember that.

    Only differing values for one host and otherwise equal meta show it. A middleware that picks a language from the
    meta, or a proxy for each site, rotates nothing.
    """

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._rotated: dict[CrawlCache, set[str]] = {}
        self._last: OrderedDict[tuple[object, ...], list[bytes]] = OrderedDict()

    async def watch(self, request: Request, negotiation: Negotiation, store: CrawlCache) -> None:
        """Take in what the middlewares did to a request, and tell it what they have been seen to rotate."""
        if store not in self._rotated:
            remembered = await store.recall(self._memo_name())
            self._rotated.setdefault(store, set(remembered or ()))
        negotiation.rotated = rotated = self._rotated[store]
        for name, sent in negotiation.changed.items():
            if name.decode("latin-1") in rotated:
                continue
            case = name, urlparse_cached(request).netloc, repr(negotiation.chosen.get(name)), _meta_of(request)
            if self._last.setdefault(case, sent) != sent:
                rotated.add(name.decode("latin-1"))
                store.remember(self._memo_name(), sorted(rotated))
            if len(self._last) > MAX_COMPARED:
                self._last.popitem(last=False)

    def _memo_name(self) -> str:
        """Return the name under which a policy keeps what is rotated. Other middlewares must be found out anew."""
        middlewares = self._crawl.crawler.settings.getdict("DOWNLOADER_MIDDLEWARES").items()
        names = sorted(one if isinstance(one, str) else global_object_name(one) for one, order in middlewares if order)
        return "rotated headers " + digest_of(*map(str.encode, [str(self._crawl.spider.name), *names]))[:12].hex()


def _meta_of(request: Request) -> int:
    own = (f"{key}={value!r}" for key, value in request.meta.items() if not str(key).startswith(SCRAPYS_META))
    return hash(frozenset(own))
