"""Pages fetched with Selenium. This package knows nothing of crawls or of the cache.

A `RenderJob` goes to a `Browser`, directly or through a `Pool`, and a `Rendered` page comes back. The `Browser` keeps a
`RunningBrowser` alive, which gives the job a `Tab`. `Loading` drives that tab, while `Traffic` follows its requests.
Selenium itself is imported only when the first browser starts.
"""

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
from .job import Rendered, rendering_key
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
    "rendering_key",
]
