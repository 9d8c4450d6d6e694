"""Pages fetched with Selenium. This package knows nothing of crawls or of the cache.

A script uses `WebDriver`, and a crawl a `Pool`. Either gives a `RenderJob` to a `Browser`, and a `Rendered` page comes
back. On the way:

1. `browser` keeps a `running` browser alive, and tries a page again. `installed` finds the programs, `config` has
   their options, and `service` starts and stops them.
2. The job gets a `tab` with cookies and storage of its own. `loading` takes that tab to the page, and `network` follows
   its requests over `bidi` or `devtools`.
3. A wait, a script or a spider gets a Selenium `driver` for the tab, the last of them under a `lease`.

`waits` turns a wait condition into data for a queue, and `model.code` into part of a key.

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
