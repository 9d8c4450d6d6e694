"""The add-on, which registers every component."""

import logging
import os
from importlib.util import find_spec

from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import load_object

from .. import upstream
from ..errors import ConfigError
from ..runtime.options import follows_httpcache_off, is_enabled, is_offline, unused_settings

logger = logging.getLogger("scrapy_bcache")

# The cache and the guard sit innermost and their partners outermost, so every other middleware is between them.
COMPONENTS = [
    ("DOWNLOADER_MIDDLEWARES", "scrapy_bcache.EntranceMiddleware", -1),
    ("DOWNLOADER_MIDDLEWARES", "scrapy_bcache.CacheMiddleware", 2000),
    ("SPIDER_MIDDLEWARES", "scrapy_bcache.OuterGuard", -1),
    ("SPIDER_MIDDLEWARES", "scrapy_bcache.Guard", 2000),
    ("ITEM_PIPELINES", "scrapy_bcache.ItemPipeline", -1),
]
SAVINGS = {
    "LOG_FORMATTER": "scrapy_bcache.crawl.savings.SparingLogFormatter",
    "REQUEST_FINGERPRINTER_CLASS": "scrapy_bcache.crawl.savings.RememberingFingerprinter",
}

# The satellites that a crawl starts. The core imports neither, and works without them.
BROWSER_PACKAGES = ("scrapy_bcache.browser", "scrapy_bcache.rendering")
BROWSER_ADDON = "scrapy_bcache.rendering.handler.BrowserAddon"
MONITOR_PACKAGE = "scrapy_bcache.monitoring"
MONITOR_EXTENSION = "scrapy_bcache.monitoring.extension.Monitor"


class Addon:
    """Switches the cache on for a project that lists it in `ADDONS`. It leaves the project's own choices alone."""

    def update_settings(self, settings: BaseSettings) -> None:
        """Register the components and the download handlers, and switch Scrapy's own cache off."""
        if is_enabled(settings) and is_offline(settings):
            # Scrapy's cookie middleware downloads a list of domains, unless told this before it is imported.
            os.environ.setdefault("TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS", "")
        for setting, path, priority in COMPONENTS:
            settings.setdefault_in_component_priority_dict(setting, load_object(path), priority)
        _replace_default(settings, "ITEM_PROCESSOR", "scrapy_bcache.ItemProcessor")
        if is_enabled(settings) and upstream.is_tested():
            for setting, path in SAVINGS.items():
                _replace_default(settings, setting, path)
        if all(map(find_spec, BROWSER_PACKAGES)):
            load_object(BROWSER_ADDON)().update_settings(settings)
        if settings.getbool("HTTPCACHE_ENABLED") and is_enabled(settings):
            settings.set_in_component_priority_dict("DOWNLOADER_MIDDLEWARES", HttpCacheMiddleware, None)
            logger.info("scrapy-bcache is in charge of caching, so Scrapy's own cache is switched off")
        if follows_httpcache_off(settings):
            logger.warning(
                "scrapy-bcache is switched off, since HTTPCACHE_ENABLED is set to False. To keep it on, set "
                "BCACHE_ENABLED = True; to keep it off without this warning, set BCACHE_ENABLED = False."
            )
        if is_enabled(settings) and (unused := unused_settings(settings)):
            logger.warning("scrapy-bcache takes the place of Scrapy's cache, and doesn't use %s", ", ".join(unused))


def _replace_default(settings: BaseSettings, name: str, path: str) -> None:
    """Put a class of ours in the place of Scrapy's own, unless the project or another add-on has chosen one."""
    if settings.getpriority(name) == SETTINGS_PRIORITIES["default"]:
        settings.set(name, path, "addon")


def start_monitor(crawler: Crawler) -> object:
    """Return the monitor's extension, which listens to the crawl for as long as somebody keeps it."""
    return load_object(MONITOR_EXTENSION).from_crawler(crawler) if find_spec(MONITOR_PACKAGE) else None


def check_components(settings: BaseSettings) -> None:
    """Raise ConfigError unless every component is registered, as a trimmed page could then answer wrongly."""
    missing = [
        f'"{path}": {priority} to {setting}'
        for setting, path, priority in COMPONENTS
        if not _is_registered(load_object(path), settings.getdict(setting))
    ]
    if missing:
        raise ConfigError(
            f"scrapy-bcache can't run safely: add {', and '.join(missing)}, "
            'or register it with ADDONS = {"scrapy_bcache.Addon": 100} alone'
        )


def _is_registered(ours: type, priorities: dict[str, int]) -> bool:
    """Return whether a setting such as SPIDER_MIDDLEWARES has one of our components, or a subclass of it."""
    components = map(load_object, build_component_list(priorities))
    return any(isinstance(component, type) and issubclass(component, ours) for component in components)
