"""The errors that users can meet."""

from scrapy.exceptions import IgnoreRequest


class BCacheError(Exception):
    """Base of every error of this package. Its message is one line that names the cause."""


class ConfigError(BCacheError, ValueError):
    """A setting, option or policy name is wrong."""


class NoSuchPolicy(ConfigError):
    """Nothing has been cached under this name or path."""


class StoreError(BCacheError):
    """The policy's database or files can't be read or written."""


class NewerFormat(BCacheError):
    """The policy was written by a later version of this package."""


class TrimmedPageMiss(BCacheError):
    """A trimmed page was asked something that only the whole page can answer."""

    def __init__(self, url: str, question: str, file: str = "", line: int = 0) -> None:
        super().__init__(url, question, file, line)
        self.url = url
        self.question = question
        self.file, self.line = file, line  # where the user's code asked, if that is known

    def __str__(self) -> str:
        return f"the trimmed copy of {self.url} can't answer {self.question}"


class PageChanged(BCacheError):
    """A trimmed page had to be fetched again, and the new version contradicts answers already given."""


class FetchFailed(BCacheError):
    """A script's page is not in the cache and couldn't be fetched."""


# The crawl logs these three itself. As kinds of IgnoreRequest they reach errbacks, and Scrapy doesn't log them again.


class OfflineMiss(BCacheError, IgnoreRequest):
    """The page is not in the cache, and BCACHE_OFFLINE forbids fetching it."""


class RefetchFailed(BCacheError, IgnoreRequest):
    """A trimmed page couldn't answer, and the whole page couldn't be fetched."""


class SessionExpired(BCacheError, IgnoreRequest):
    """A download needs a session that was replayed from the cache, and the server wouldn't open it again."""
