"""The ways in which a browser fetch can end without a page."""

from collections.abc import Sequence
from pickle import PicklingError
from typing import TYPE_CHECKING, Any

from ..errors import BCacheError

if TYPE_CHECKING:
    from scrapy.http import HtmlResponse

MAX_MESSAGE_LENGTH = 300


class BrowserError(BCacheError):
    """Base of the errors of browser fetches."""


class BrowserUnavailable(BrowserError):
    """No browser is installed, or the chosen one can't be used."""


class RenderFailed(BrowserError):
    """The page didn't load, a wait timed out, or the browser crashed. Another try may succeed.

    If `wait_until` ran out, `response` is the page as it stood. Otherwise it is None.
    """

    def __init__(self, message: str, page: Any = None) -> None:
        super().__init__(message)
        self.page = page
        self.response: HtmlResponse | None = None


class RenderRefused(BrowserError):
    """The request can't be carried out as it was made, so another try is no use."""


class NoDriver(BrowserError):
    """A spider used `meta["driver"]` after its browser was given back, or where its page can't be opened."""


class UnstorableWait(BrowserError, PicklingError):
    """A `wait_until` exists only in this process, and a queue tried to store it."""


class NotAPage(BrowserError):
    """`url`, where the browser ended up, is not HTML and should be fetched over HTTP."""

    def __init__(self, url: str, headers: Sequence[tuple[str, str]] = ()) -> None:
        super().__init__(url)
        self.url = url
        self.headers = headers  # the cookies that were set on the way

    def __str__(self) -> str:
        return f"{self.url} is not an HTML page"


def gist_of(error: object) -> str:
    """Return the gist of an error, as safe text. Pages can choose its text, and Selenium appends a stack trace."""
    message = str(getattr(error, "msg", None) or error)
    first_line, _, _ = message.strip().partition("\n")
    safe = "".join(character if character.isprintable() else " " for character in first_line[:MAX_MESSAGE_LENGTH])
    return safe or type(error).__name__
