"""Errors that this package logs or mends itself, and that Scrapy therefore mustn't log."""

from scrapy.exceptions import IgnoreRequest, StopDownload

from ..errors import BCacheError, TrimmedPageMiss


class OfflineMiss(BCacheError, IgnoreRequest):
    """The page is not in the cache, and BCACHE_OFFLINE forbids fetching it."""


class RefetchFailed(BCacheError, IgnoreRequest):
    """A trimmed page couldn't answer, and the whole page couldn't be fetched."""


class QuietMiss(TrimmedPageMiss, StopDownload):
    """A miss in a signal handler, which will be mended. Scrapy logs any exception there but this kind."""

    def __init__(self, url: str, question: str) -> None:
        Exception.__init__(self, url, question)
        self.url, self.question, self.fail = url, question, False
