"""The settings that choose the browser."""

import os

from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from ..browser.config import BrowserConfig
from ..errors import ConfigError


def browser_config(settings: BaseSettings) -> BrowserConfig:
    factory = settings.get("BCACHE_DRIVER_FACTORY")
    return BrowserConfig(
        name=None if factory else (settings.get("SELENIUM_DRIVER_NAME") or "").lower() or None,
        driver_path=_path(settings, "SELENIUM_DRIVER_EXECUTABLE_PATH"),
        browser_path=_path(settings, "SELENIUM_BROWSER_EXECUTABLE_PATH"),
        arguments=tuple(settings.getlist("SELENIUM_DRIVER_ARGUMENTS")),
        remote=settings.get("SELENIUM_COMMAND_EXECUTOR") or None,
        factory=load_object(factory) if factory else None,
        headless=settings.getbool("BCACHE_HEADLESS", True),
        verify_certificates=settings.getbool("DOWNLOAD_VERIFY_CERTIFICATES"),
    )


def pool_size(settings: BaseSettings) -> int:
    value = settings.get("BCACHE_BROWSERS", 2)
    if not str(value).isdecimal() or int(value) < 1:
        raise ConfigError(f"BCACHE_BROWSERS is {value!r}; use a whole number, 1 or more")
    return int(value)


def _path(settings: BaseSettings, name: str) -> str | None:
    value = settings.get(name)
    return os.fspath(value) if value else None
