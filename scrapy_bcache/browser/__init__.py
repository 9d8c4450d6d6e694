"""Pages fetched with Selenium. Selenium itself is imported only when the first browser starts."""

from scrapy_bcache.browser.config import BrowserConfig
from scrapy_bcache.browser.errors import (
    BrowserError,
    BrowserUnavailable,
    NoDriver,
    NotAPage,
    RenderFailed,
    RenderRefused,
    UnstorableWait,
)
from scrapy_bcache.browser.installed import installed_browsers
from scrapy_bcache.browser.visit import Rendered, visit_key
from scrapy_bcache.browser.webdriver import WebDriver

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
