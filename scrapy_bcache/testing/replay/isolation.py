"""The settings that keep a replay from touching anything, whatever the project says."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings, default_settings

from ...errors import ConfigError
from ...runtime.options import Options
from .job import Job, Pipelines, Source

# A replay keeps no state, opens no port, and takes every stored page as it is.
FIXED_SETTINGS = {
    "FEED_URI": None,
    "JOBDIR": None,
    "LOG_FILE": None,
    "SCHEDULER": default_settings.SCHEDULER,
    "STATS_CLASS": default_settings.STATS_CLASS,
    "CLOSESPIDER_TIMEOUT": 0,
    "MEMUSAGE_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "BCACHE_COMPACT_ON_CLOSE": False,
    "BCACHE_EXPIRATION_SECS": 0,
    "BCACHE_ONLY_CHANGED": False,
    "BCACHE_REFRESH": False,
}
# These are switched off by the settings above, and just to import them would take a fifth of a short replay.
SERVING_EXTENSIONS = ("scrapy.extensions.remote_control.", "scrapy.extensions.telnet.")
# A recording holds each response as the spider got it, so most downloader middlewares have nothing left to do.
# These of Scrapy's change what the spider sees of its request, and those of these packages give callbacks arguments.
STOCK_MIDDLEWARES_FOR_RECORDINGS = ("OffsiteMiddleware", "DefaultHeadersMiddleware", "UserAgentMiddleware")
PACKAGES_FOR_RECORDINGS = ("scrapy_bcache.", "scrapy_poet.")
# Among the add-ons, these come after any of a project's.
CACHE_ADDON_ORDER = 10**6
LAST_ADDON_ORDER = 10**7


def source_settings(source: Source) -> dict[str, bool]:
    """Return the cache's settings for a source of pages. The add-on must see these."""
    return {
        "BCACHE_ENABLED": source is not Source.RECORDING,
        "BCACHE_OFFLINE": source is Source.CACHE,
        "BCACHE_READ_ONLY": source is not Source.CRAWL,
    }


def add_last_addon(settings: BaseSettings, addon: type, keeps_others: bool = True) -> None:
    """Add the add-on that is to have the last word, and before it the cache's, if the project lacks that."""
    addons = dict(settings.getdict("ADDONS")) if keeps_others else {}
    if not any(map(is_ours, addons)):
        addons["scrapy_bcache.Addon"] = CACHE_ADDON_ORDER
    addons[addon] = LAST_ADDON_ORDER
    # A runner gives a crawler its own settings once more when it starts it, and may have ADDONS from -s.
    settings.set("ADDONS", addons, SETTINGS_PRIORITIES["cmdline"] + 1)


def last_word(job: Job, settings: BaseSettings, scratch: Path | None) -> dict[str, Any]:
    """Return the settings to change once the project, the spider and the add-ons have made theirs."""
    changes: dict[str, Any] = {**FIXED_SETTINGS, "FEEDS": {}}
    changes["EXTENSIONS_BASE"] = {
        extension: order
        for extension, order in settings.getdict("EXTENSIONS_BASE").items()
        if not path_of(extension).startswith(SERVING_EXTENSIONS)
    }
    if job.feed:
        changes["FEEDS"] = {job.feed.as_uri(): {"format": job.feed.suffix.removeprefix(".")}}
    if "redis" in str(settings["DUPEFILTER_CLASS"]).lower():  # scrapy-redis's would remember the replay's requests
        changes["DUPEFILTER_CLASS"] = default_settings.DUPEFILTER_CLASS
    if not job.pipelines.all_of_them:
        changes["ITEM_PIPELINES"] = _only_ours(settings.getdict("ITEM_PIPELINES"), job.pipelines)
        changes["EXTENSIONS"] = _only_ours(settings.getdict("EXTENSIONS"), Pipelines())

    if job.source is Source.CACHE_OR_SITE and scratch and not _has_policy(settings, job.spider):
        # With no policy, what the spider reads of a download wouldn't be tracked.
        changes["BCACHE_POLICY"] = str(scratch)
        changes["BCACHE_READ_ONLY"] = False
    if job.source is Source.RECORDING:
        changes.update(_for_recording(settings))
    return changes


def path_of(component: Any) -> str:
    """Return the import path of a component, which the settings may give as that path or as its class."""
    if isinstance(component, str):
        return component
    return f"{component.__module__}.{component.__name__}"


def is_ours(component: Any) -> bool:
    return path_of(component).startswith("scrapy_bcache.")


def check_names(pipelines: Pipelines, paths: list[str]) -> None:
    """Raise ConfigError if a pipeline that the user has named isn't among those with these paths."""
    for name in pipelines.names:
        if not any(_is_called(path, name) for path in paths):
            known = ", ".join(sorted({path for path in paths if not is_ours(path)})) or "none"
            raise ConfigError(f'there is no item pipeline "{name}"; the spider has {known}')


def runs(pipeline: Any, running: Pipelines) -> bool:
    """Return whether one of the project's pipelines is among those that a replay runs."""
    return running.all_of_them or any(_is_called(path_of(pipeline), name) for name in running.names)


def _is_called(path: str, name: str) -> bool:
    """Return whether a name that the user has typed is a component's path, or the end of it."""
    return f".{path}".endswith(f".{name}")


def _only_ours(components: Mapping[Any, int | None], also: Pipelines) -> dict[Any, int | None]:
    kept = {}
    for component, order in components.items():
        is_switched_off = order is None
        if is_switched_off or runs(component, also) or is_ours(component):
            kept[component] = order
    return kept


def _for_recording(settings: BaseSettings) -> dict[str, Any]:
    stock = default_settings.DOWNLOADER_MIDDLEWARES_BASE
    own = settings.getdict("DOWNLOADER_MIDDLEWARES")
    return {
        "DOWNLOADER_MIDDLEWARES_BASE": {
            path: order for path, order in stock.items() if path.endswith(STOCK_MIDDLEWARES_FOR_RECORDINGS)
        },
        "DOWNLOADER_MIDDLEWARES": {
            component: order
            for component, order in own.items()
            if order is None or path_of(component).startswith(PACKAGES_FOR_RECORDINGS)
        },
        "DOWNLOAD_HANDLERS": {},
        "DOWNLOAD_HANDLERS_BASE": {},
        "DOWNLOAD_HANDLERS_BY_NAME": {},
        "CONCURRENT_REQUESTS": 1,  # so that the pages come in one order
    }


def _has_policy(settings: BaseSettings, spider: str) -> bool:
    options = Options.from_settings(settings)
    return bool(options.database_url) or options.location(options.policy or spider).folder.exists()
