"""The add-on, which registers every component."""

import logging
import os

from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import load_object

from ..errors import ConfigError
from ..rendering import handler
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


class Addon:
    """Switches the cache on for a project that lists it in `ADDONS`. It leaves the project's own choices alone."""

    def update_settings(self, settings: BaseSettings) -> None:
        """Register the components and the download handlers, and switch Scrapy's own cache off."""
        if is_enabled(settings) and is_offline(settings):
            # Scrapy's cookie middleware downloads a list of domains, unless told this before it is imported.
            os.environ.setdefault("TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS", "")
        for setting, path, priority in COMPONENTS:
            settings.setdefault_in_component_priority_dict(setting, load_object(path), priority)
        if settings.getpriority("ITEM_PROCESSOR") == SETTINGS_PRIORITIES["default"]:
            settings.set("ITEM_PROCESSOR", "scrapy_bcache.ItemProcessor", "addon")
        handler.install(settings)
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


def check_components(settings: BaseSettings) -> None:
    """Raise ConfigError unless every component is registered, as a trimmed page could then answer wrongly."""
    missing = [
        f'"{path}": {priority} to {setting}'
        for setting, path, priority in COMPONENTS
        if not any(
            isinstance(component, type) and issubclass(component, load_object(path))
            for component in map(load_object, build_component_list(settings.getdict(setting)))
        )
    ]
    if missing:
        raise ConfigError(
            f"scrapy-bcache can't run safely: add {', and '.join(missing)}, "
            'or register it with ADDONS = {"scrapy_bcache.Addon": 100} alone'
        )
