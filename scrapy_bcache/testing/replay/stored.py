"""What the cache knows of the crawl that is being replayed: what its pages led to, and which raised."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings

from ...errors import NoSuchPolicy
from ...model.keys import ignored_pairs, swap_pairs, without_userinfo
from ...model.notes import Description
from ...older.heads import BEFORE_ROUTES
from ...runtime.options import Options
from ...store.cache import Cache
from ...store.location import Location

REMEMBERED_URLS = 2048  # Most links are those of a menu, which is the same on every page.


def policy_location(settings: BaseSettings, spider: str) -> Location:
    """Return where a spider with these settings keeps its pages."""
    options = Options.from_settings(settings)
    return options.location(options.policy or spider)


class StoredPages:
    """The pages of a spider's own policy, by the URLs of their requests."""

    def __init__(self, crawler: Crawler) -> None:
        self._location = policy_location(crawler.settings, crawler.spidercls.name)
        self._ignored_params = Options.from_settings(crawler.settings).ignored_params
        self._copies_at = lru_cache(REMEMBERED_URLS)(self._read_copies)

    def url_of(self, request: Request) -> str:
        """Return a request's URL as the cache has it: without a password or the values of ignored parameters."""
        url = without_userinfo(request.url)
        if not self._ignored_params:
            return url
        return swap_pairs(url, ignored_pairs(url, self._ignored_params), hide=True)

    def has_page(self, request: Request) -> bool:
        """Return whether the cache has any page at a request's URL."""
        return bool(self._copies(request))

    def led_nowhere(self, request: Request) -> bool:
        """Return whether the cache has a request's page, and knows that no other page depends on it."""
        copies = self._copies(request)
        return bool(copies) and all(map(_is_dead_end, copies))

    def has_raised(self, request: Request) -> bool:
        """Return whether a page's callback is known to have raised when the page was downloaded.

        All the POSTs of an API may have one URL. One of them that has raised doesn't speak for the others.
        """
        copies = self._copies(request)
        return bool(copies) and all(copy.notes.has_raised for copy in copies)

    def close(self) -> None:
        if policy := vars(self).get("_policy"):
            policy.close()

    def _copies(self, request: Request) -> Sequence[Description]:
        return self._copies_at(self.url_of(request))

    def _read_copies(self, url: str) -> Sequence[Description]:
        return self._policy.descriptions_at(url) if self._policy else ()

    @cached_property
    def _policy(self) -> Cache | None:
        try:
            return Cache.at(self._location, read_only=True)
        except NoSuchPolicy:
            return None


def _is_dead_end(copy: Description) -> bool:
    notes = copy.notes
    is_redirect = 300 <= copy.head.status < 400  # No callback has seen it, so it has no note of links.
    may_have_links = notes.has_links or BEFORE_ROUTES in notes.older  # An import or an early release didn't note them.
    is_step = notes.in_session is not None and notes.in_session.step is not None  # such as the choice of a currency
    return not (is_redirect or may_have_links or is_step)
