"""Errors that reach an errback. They are logged here, so Scrapy is told to ignore them."""

from scrapy.exceptions import IgnoreRequest

from ..errors import BCacheError


class OfflineMiss(BCacheError, IgnoreRequest):
    """The page is not in the cache, and BCACHE_OFFLINE forbids fetching it."""


class RefetchFailed(BCacheError, IgnoreRequest):
    """A trimmed page couldn't answer, and the whole page couldn't be fetched."""
