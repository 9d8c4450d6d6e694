"""The settings that say which pages are rendered, and by what browser."""

import os
from dataclasses import dataclass
from typing import Literal

from scrapy import Request
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import load_object

from ..browser.config import BrowserConfig
from ..browser.job import RESOURCE_KINDS
from ..errors import ConfigError
from ..model.http import is_for_robots
from ..runtime.handler import is_selenium_request

AUTO: Literal["auto"] = "auto"


@dataclass(frozen=True)
class RenderSettings:
    """A crawl's settings for rendering, parsed and checked."""

    render: bool | Literal["auto"]
    browser: BrowserConfig
    pool_size: int
    blocked: frozenset[str]

    @classmethod
    def parse(cls, settings: BaseSettings) -> "RenderSettings":
        """Parse the settings, and raise ConfigError for a value that makes no sense."""
        return cls(_render(settings), _browser(settings), _pool_size(settings), _blocked(settings))

    def renders(self, request: Request) -> bool:
        """Return whether a request goes to a browser, or may do so under "auto"."""
        if not self._wish(request) or request.method != "GET":
            return False
        scheme = urlparse_cached(request).scheme
        if request.meta.get("download_handler") not in (None, scheme):  # it never comes to our handler
            return False
        if request.meta.get("body_file"):  # which a browser can't write
            return False
        return scheme in ("http", "https")

    def is_auto(self, request: Request) -> bool:
        """Return whether "auto" decides how a request is fetched."""
        return self._wish(request) == AUTO and self.renders(request) and not request.meta.get("bcache_driver")

    def _wish(self, request: Request) -> object:
        """Return what is asked for a request: AUTO, or else something true or false. Its own word comes first."""
        if is_selenium_request(request):
            return True
        own_wish = request.meta.get("bcache_render")
        if own_wish is not None:
            return own_wish
        if not self.render:
            return False
        is_page = request.callback is not NO_CALLBACK and not is_for_robots(request)
        return self.render if is_page else False


def _render(settings: BaseSettings) -> bool | Literal["auto"]:
    value = settings.get("BCACHE_RENDER")
    if str(value).strip().lower() == AUTO:
        return AUTO
    try:
        return value is not None and settings.getbool("BCACHE_RENDER")
    except ValueError:
        raise ConfigError(f'BCACHE_RENDER is {value!r}; use True, False or "auto"') from None


def _browser(settings: BaseSettings) -> BrowserConfig:
    factory = settings.get("BCACHE_DRIVER_FACTORY")
    name = settings.get("SELENIUM_DRIVER_NAME")
    return BrowserConfig(
        name=name.lower() if name and not factory else None,
        driver_path=_path(settings, "SELENIUM_DRIVER_EXECUTABLE_PATH"),
        browser_path=_path(settings, "SELENIUM_BROWSER_EXECUTABLE_PATH"),
        arguments=tuple(settings.getlist("SELENIUM_DRIVER_ARGUMENTS")),
        remote=settings.get("SELENIUM_COMMAND_EXECUTOR") or None,
        factory=load_object(factory) if factory else None,
        headless=settings.getbool("BCACHE_HEADLESS", True),
        verify_certificates=settings.getbool("DOWNLOAD_VERIFY_CERTIFICATES"),
    )


def _pool_size(settings: BaseSettings) -> int:
    value = settings.get("BCACHE_BROWSERS", 2)
    if not str(value).isdecimal() or int(value) < 1:
        raise ConfigError(f"BCACHE_BROWSERS is {value!r}; use a whole number, 1 or more")
    return int(value)


def _blocked(settings: BaseSettings) -> frozenset[str]:
    kinds = frozenset(str(kind).strip().lower() for kind in settings.getlist("BCACHE_BLOCK_RESOURCES")) - {""}
    if unknown := sorted(kinds - set(RESOURCE_KINDS.values())):
        raise ConfigError(f"BCACHE_BLOCK_RESOURCES has {unknown[0]!r}; use image, media, font or stylesheet")
    return kinds


def _path(settings: BaseSettings, name: str) -> str | None:
    value = settings.get(name)
    return os.fspath(value) if value else None
