"""Pages fetched with Selenium. Selenium itself is imported only when the first browser starts."""

from .config import BrowserConfig
from .errors import (
    BrowserError,
    BrowserUnavailable,
    NoDriver,
    NotAPage,
    RenderFailed,
    RenderRefused,
    UnstorableWait,
)
from .installed import installed_browsers
from .job import Rendered, visit_key
from .webdriver import WebDriver

__all__ = [
    "BrowserConfig",
    "BrowserError",
    "BrowserUnavailable",
    "NoDriver",
    "NotAPage",
    "RenderFailed",
    "RenderRefused",
    "Rendered",
    "UnstorableWait",
    "WebDriver",
    "installed_browsers",
    "visit_key",
]
