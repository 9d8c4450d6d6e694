"""The BCACHE_* settings, parsed once. Where one is unset, its twin among Scrapy's HTTPCACHE_* settings counts."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from scrapy.exceptions import NotConfigured
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings, default_settings
from scrapy.utils.project import data_path

from ..compaction.settings import KEYS, check_value
from ..errors import ConfigError
from ..model.patterns import check_url_pattern
from ..store.location import DATABASE_FILE, Location, folder_name, policy_folder
from .expiration import Expiration

# With these, scrapy-impersonate sends a query, a body or credentials that the request itself doesn't show.
# The last chooses the download handler, which a project's own fingerprinter may not know.
KEY_META = ("impersonate_args", "impersonate_curl_options", "download_handler")
# The settings of Scrapy's cache that say what to store, and all those of its settings that count here.
HTTPCACHE_RULES = ("HTTPCACHE_IGNORE_HTTP_CODES", "HTTPCACHE_IGNORE_SCHEMES", "HTTPCACHE_POLICY")
HONOURED = {
    *HTTPCACHE_RULES,
    "HTTPCACHE_ALWAYS_STORE",
    "HTTPCACHE_ENABLED",
    "HTTPCACHE_EXPIRATION_SECS",
    "HTTPCACHE_IGNORE_MISSING",
    "HTTPCACHE_IGNORE_RESPONSE_CACHE_CONTROLS",
}


@dataclass(frozen=True)
class Options:
    """What the settings say to a crawl or a command."""

    enabled: bool
    folder: Path
    policy: str | None
    overrides: dict[str, Any]
    compact_on_close: bool
    offline: bool
    read_only: bool
    expiration: Expiration
    has_chosen_expiry: bool  # even if that is 0, for never
    refresh: bool
    stale_if_error: bool
    only_changed: bool
    ignored_cookies: tuple[str, ...]  # names or patterns
    safe_posts: tuple[str, ...]  # patterns of URLs
    ignored_fields: frozenset[str]
    ignored_headers: frozenset[bytes]
    ignored_params: frozenset[str]
    ignores_proxy: bool
    key_meta: tuple[str, ...]
    renders: bool  # BCACHE_RENDER is on, in one way or another
    database_url: str | None
    data_url: str | None
    s3_options: dict[str, str]
    job_folder: str | None  # Scrapy's JOBDIR

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> "Options":
        """Parse the settings, and raise ConfigError for a value that makes no sense."""
        names = {key: f"BCACHE_{key.upper()}" for key in KEYS}
        given = {key: name for key, name in names.items() if settings.get(name) not in (None, "")}
        expiry = _ours_or("BCACHE_EXPIRATION_SECS", "HTTPCACHE_EXPIRATION_SECS", settings)
        return cls(
            enabled=is_enabled(settings),
            folder=_folder(settings).absolute(),
            policy=str(settings.get("BCACHE_POLICY") or "") or None,
            overrides={key: check_value(key, settings[name], name) for key, name in given.items()},
            compact_on_close=_flag(settings, "BCACHE_COMPACT_ON_CLOSE", True),
            offline=is_offline(settings),
            read_only=_flag(settings, "BCACHE_READ_ONLY"),
            expiration=Expiration.parse(expiry, settings[expiry]),
            has_chosen_expiry=is_set(settings, expiry),
            refresh=_flag(settings, "BCACHE_REFRESH"),
            stale_if_error=_flag(settings, "BCACHE_STALE_IF_ERROR"),
            only_changed=_flag(settings, "BCACHE_ONLY_CHANGED"),
            ignored_cookies=_names(settings, "BCACHE_IGNORE_COOKIES"),
            safe_posts=_url_patterns(settings, "BCACHE_SAFE_POSTS"),
            ignored_fields=frozenset(_names(settings, "BCACHE_IGNORE_FIELDS")),
            ignored_headers=frozenset(name.lower().encode() for name in _names(settings, "BCACHE_IGNORE_HEADERS")),
            ignored_params=frozenset(_names(settings, "BCACHE_IGNORE_PARAMS")),
            ignores_proxy=_flag(settings, "BCACHE_IGNORE_PROXY"),
            renders=may_render(settings),
            key_meta=(*KEY_META, *_names(settings, "BCACHE_KEY_META")),
            database_url=settings.get("BCACHE_DATABASE_URL") or None,
            data_url=str(settings.get("BCACHE_DATA_URL") or "") or None,
            s3_options={n: str(settings[n]) for n in settings if str(n).startswith("AWS_") and settings[n] is not None},
            job_folder=str(settings.get("JOBDIR") or "") or None,
        )

    def location(self, policy: str) -> Location:
        """Return where a crawl's policy lives. Only the setting may be a path, as other names could come from pages."""
        is_path = policy == self.policy and Path(policy).is_absolute()
        folder = Path(policy) if is_path else self._folder_of(policy)
        return Location(folder, self.database_url, self.data_url, self.s3_options)

    def _folder_of(self, policy: str) -> Path:
        # On a server the folder's name is the policy's, and must be the same on every machine.
        return self.folder / folder_name(policy) if self.database_url else policy_folder(self.folder, policy)

    def locate(self, policy: str) -> Location:
        """Find a policy that a command line names: by its name under BCACHE_DIR or, failing that, by its path."""
        named, path = self.location(policy), Path(policy).expanduser()
        is_path = (path / DATABASE_FILE).exists() or os.sep in policy or policy in (".", "..")
        if (named.folder / DATABASE_FILE).exists() or not is_path:
            return named
        return replace(named, folder=Path(os.path.abspath(path)))


def is_enabled(settings: BaseSettings) -> bool:
    """Return whether the cache is switched on."""
    return _flag(settings, "BCACHE_ENABLED", True) and not follows_httpcache_off(settings)


def follows_httpcache_off(settings: BaseSettings) -> bool:
    """Return whether the project has switched Scrapy's cache off, as for production, and says nothing about ours."""
    is_off = is_set(settings, "HTTPCACHE_ENABLED") and not _flag(settings, "HTTPCACHE_ENABLED")
    return is_off and not (is_set(settings, "BCACHE_ENABLED") or _flag(settings, "BCACHE_OFFLINE"))


def may_render(settings: BaseSettings) -> bool:
    """Return whether BCACHE_RENDER is anything but off. `rendering/` finds out what."""
    return settings.get("BCACHE_RENDER") not in (None, False, "", "0", "False", "false")


def is_set(settings: BaseSettings, name: str) -> bool:
    """Return whether the user has given a setting a value, even if that is its default."""
    return settings.get(name) is not None and (settings.getpriority(name) or 0) > SETTINGS_PRIORITIES["default"]


def is_offline(settings: BaseSettings) -> bool:
    """Return whether requests that miss the cache are to fail instead of being sent."""
    if _flag(settings, "BCACHE_REFRESH"):  # it asks for downloads, and so outranks Scrapy's setting
        return _flag(settings, "BCACHE_OFFLINE")
    return _flag(settings, _ours_or("BCACHE_OFFLINE", "HTTPCACHE_IGNORE_MISSING", settings))


def unused_settings(settings: BaseSettings) -> list[str]:
    """Return the names of the HTTPCACHE settings that the project has changed, and that have no effect."""
    names = {name for name in settings if isinstance(name, str) and name.startswith("HTTPCACHE_")} - HONOURED
    return sorted(name for name in names if settings[name] != getattr(default_settings, name, None))


def _ours_or(ours: str, scrapys: str, settings: BaseSettings) -> str:
    return scrapys if settings.get(ours) is None else ours


def _folder(settings: BaseSettings) -> Path:
    """Return the folder of the project's policies. A relative one is in the project's `.scrapy`."""
    given = Path(settings.get("BCACHE_DIR") or "bcache").expanduser()
    try:
        return Path(data_path(given))
    except NotConfigured:
        # An egg has no scrapy.cfg, and Scrapyd runs all its projects in one working folder.
        return Path(".scrapy", folder_name(os.environ.get("SCRAPY_PROJECT") or settings["BOT_NAME"]), given)
    except OSError as error:  # `.scrapy` can't be made, which costs hits like any other fault of the storage
        return Path(error.filename, given)


def _flag(settings: BaseSettings, name: str, default: bool = False) -> bool:
    try:
        return settings.getbool(name, default)
    except (TypeError, ValueError):
        raise ConfigError(f"{name} is {settings[name]!r}; use True or False") from None


def _names(settings: BaseSettings, name: str) -> tuple[str, ...]:
    """Return a setting that is a list of words. After `-s` it is `a,b`, or `["a", "b"]` as the crawl's log gives it."""
    value = settings.get(name)
    try:
        is_json = isinstance(value, str) and value.lstrip().startswith("[")
        words = json.loads(value) if is_json else settings.getlist(name)
        return tuple(word.strip() for word in words if word.strip())
    except (AttributeError, TypeError, ValueError):
        raise ConfigError(f'{name} is {value!r}; use a list of strings, such as ["a", "b"]') from None


def _url_patterns(settings: BaseSettings, name: str) -> tuple[str, ...]:
    patterns = _names(settings, name)
    for pattern in patterns:
        check_url_pattern(name, pattern)
    return patterns
