"""Fetch a trimmed page again although its address has expired.

A download link may redirect to a signed address that works for an hour. The redirect is replayed from the cache, so a
refetch goes to that address. If it fails now, the link itself will lead to a new one.
"""

from urllib.parse import urlsplit

from scrapy import Request

from ..model.keys import COOKIE_PART, HEADER_PART
from ..model.notes import Notes
from ..runtime.context import Crawl
from ..runtime.outcome import Decision, Outcome
from ..store.cache import Cache

TEMPORARY_REDIRECTS = {302, 303, 307}
REDIRECT_META = ("redirect_reasons", "redirect_times", "redirect_ttl", "redirect_urls")  # what Scrapy notes of them


class TemporaryAddresses:
    """Makes the request for the link again, out of the one for the address to which the link has led."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._has_jars = crawl.crawler.settings.getbool("COOKIES_ENABLED")
        self._unrepeatable: set[str] = set()  # the keys of the redirects whose requests can't be made again

    async def look_at(self, outcome: Outcome) -> None:
        """See the request for a trimmed page, and find out whether it has lost credentials on its way.

        Scrapy takes Authorization and Cookie off a request that is redirected to another origin. Without them, the
        link might lead to a login form or to anybody's page, which would then pass for this one.
        """
        request = outcome.request
        if not _has_temporary_address(outcome) or not _has_left_origin(request):
            return
        has_jar = self._has_jars and not request.meta.get("dont_merge_cookies")
        for policy, key, *_ in outcome.route.replayed_redirects:
            redirect = await self._crawl.cache(policy).read(_notes_at, key)
            if redirect is None or _had_credentials_to_lose(redirect, has_jar):
                self._unrepeatable.add(key)

    def request_for_link(self, outcome: Outcome, status: int) -> Request | None:
        """Return the request to try in the place of a refetch that has got this status, if there is one."""
        request, route, old = outcome.request, outcome.route, outcome.old
        if outcome.decision is not Decision.REFETCH or old is None:
            return None
        has_failed = status >= 300 and status != old.head.status
        is_safe = request.method == "GET" and route.first_method == "GET"
        if not (has_failed and is_safe and _has_temporary_address(outcome)):
            return None

        if any(key in self._unrepeatable for _policy, key, *_ in route.replayed_redirects):
            # This refetch fails, and the next crawl sends the spider's own request for the link.
            self._crawl.forget(route.replayed_redirects)
            return None
        meta = {name: value for name, value in request.meta.items() if name not in REDIRECT_META}
        return request.replace(url=request.meta["redirect_urls"][0], meta=meta)


def _has_temporary_address(outcome: Outcome) -> bool:
    if not outcome.route.replayed_redirects:
        return False
    return not TEMPORARY_REDIRECTS.isdisjoint(outcome.request.meta.get("redirect_reasons", ()))


def _has_left_origin(request: Request) -> bool:
    urls = map(urlsplit, [*request.meta["redirect_urls"], request.url])
    origins = {(url.scheme, url.netloc) for url in urls}
    return len(origins) > 1


def _notes_at(cache: Cache | None, key: str) -> Notes | None:
    entry = cache.look_up(bytes.fromhex(key)) if cache else None
    return entry.notes if entry else None


def _had_credentials_to_lose(redirect: Notes, has_jar: bool) -> bool:
    """Return whether a redirect was asked for with credentials that nothing would put back. A jar does its cookies."""
    if not redirect.private:
        return False
    parts = redirect.key_parts
    if not parts:  # an earlier release has stored it
        return True
    had_cookies = any(part.startswith(COOKIE_PART) or part == "bcache_user" for part in parts)
    return HEADER_PART + "authorization" in parts or (had_cookies and not has_jar)
