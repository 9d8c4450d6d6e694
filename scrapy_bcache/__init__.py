"""A Scrapy page cache that never changes an answer.

A project switches it on with `ADDONS = {"scrapy_bcache.Addon": 100}`. `Policy` opens a cache folder from Python, and
`BeautifulCache` uses one from a plain script. `docs/internals.md` is the map of the source.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .browser import WebDriver as WebDriver
    from .crawl.addon import Addon as Addon
    from .crawl.downloader import CacheMiddleware as CacheMiddleware
    from .crawl.downloader import EntranceMiddleware as EntranceMiddleware
    from .crawl.driver import discard as discard
    from .crawl.guard import Guard as Guard
    from .crawl.guard import OuterGuard as OuterGuard
    from .crawl.pipeline import ItemPipeline as ItemPipeline
    from .crawl.pipeline import ItemProcessor as ItemProcessor
    from .errors import BCacheError as BCacheError
    from .errors import ConfigError as ConfigError
    from .errors import FetchFailed as FetchFailed
    from .errors import NewerFormat as NewerFormat
    from .errors import OfflineMiss as OfflineMiss
    from .errors import PageChanged as PageChanged
    from .errors import RefetchFailed as RefetchFailed
    from .errors import SessionExpired as SessionExpired
    from .errors import StoreError as StoreError
    from .errors import TrimmedPageMiss as TrimmedPageMiss
    from .policy import Policy as Policy
    from .runtime.response import BCacheResponse as BCacheResponse
    from .script import BeautifulCache as BeautifulCache
    from .script import Compact as Compact
    from .script import bc_engine_factory as bc_engine_factory
    from .tracking.trace import Transaction as Transaction

# Every `scrapy` command imports this package for its entry points, so nothing loads until it is asked for.
_MODULES = {
    "browser": ["WebDriver"],
    "crawl.addon": ["Addon"],
    "crawl.downloader": ["CacheMiddleware", "EntranceMiddleware"],
    "crawl.guard": ["Guard", "OuterGuard"],
    "crawl.pipeline": ["ItemPipeline", "ItemProcessor"],
    "runtime.response": ["BCacheResponse"],
    "crawl.driver": ["discard"],
    "errors": [
        "BCacheError",
        "ConfigError",
        "FetchFailed",
        "NewerFormat",
        "OfflineMiss",
        "PageChanged",
        "RefetchFailed",
        "SessionExpired",
        "StoreError",
        "TrimmedPageMiss",
    ],
    "policy": ["Policy"],
    "script": ["BeautifulCache", "Compact", "bc_engine_factory"],
    "tracking.trace": ["Transaction"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted(_HOMES)
