"""The BCACHE_* settings, parsed once."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from scrapy.settings import BaseSettings
from scrapy.utils.project import data_path

from ..compaction.settings import KEYS, check_value
from ..errors import ConfigError
from ..store.location import Location, folder_name

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    enabled: bool
    folder: Path
    policy: str | None
    overrides: dict[str, Any]
    compact_on_close: bool
    offline: bool
    expiration: float
    refresh: bool
    only_changed: bool
    ignored_fields: frozenset[str]
    ignored_headers: frozenset[bytes]
    ignored_params: frozenset[str]
    key_meta: tuple[str, ...]
    database_url: str | None
    data_url: str | None

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> "Options":
        names = {key: f"BCACHE_{key.upper()}" for key in KEYS}
        given = {key: name for key, name in names.items() if settings.get(name) not in (None, "")}
        return cls(
            enabled=is_enabled(settings),
            folder=Path(data_path(Path(settings.get("BCACHE_DIR") or "bcache").expanduser())).absolute(),
            policy=str(settings.get("BCACHE_POLICY") or "") or None,
            overrides={key: check_value(key, settings[name], name) for key, name in given.items()},
            compact_on_close=_flag(settings, "BCACHE_COMPACT_ON_CLOSE", True),
            offline=is_offline(settings),
            expiration=_parsed(settings, "BCACHE_EXPIRATION_SECS", settings.getfloat, 0.0, "a number of seconds"),
            refresh=_flag(settings, "BCACHE_REFRESH"),
            only_changed=_flag(settings, "BCACHE_ONLY_CHANGED"),
            ignored_fields=frozenset(name.strip() for name in settings.getlist("BCACHE_IGNORE_FIELDS")),
            ignored_headers=frozenset(
                name.strip().lower().encode() for name in settings.getlist("BCACHE_IGNORE_HEADERS")
            ),
            ignored_params=frozenset(name.strip() for name in settings.getlist("BCACHE_IGNORE_PARAMS")),
            key_meta=tuple(name.strip() for name in settings.getlist("BCACHE_KEY_META")),
            database_url=settings.get("BCACHE_DATABASE_URL") or None,
            data_url=str(settings.get("BCACHE_DATA_URL") or "") or None,
        )

    def location(self, policy: str) -> Location:
        """Only the setting may be a path: a name from a request could have come from a page."""
        is_path = policy == self.policy and Path(policy).is_absolute()
        folder = Path(policy) if is_path else self.folder / folder_name(policy)
        return Location(folder, self.database_url, self.data_url)


def is_enabled(settings: BaseSettings) -> bool:
    return _flag(settings, "BCACHE_ENABLED", True)


def is_offline(settings: BaseSettings) -> bool:
    return _flag(settings, "BCACHE_OFFLINE")


def _flag(settings: BaseSettings, name: str, default: bool = False) -> bool:
    return _parsed(settings, name, settings.getbool, default, "True or False")


def _parsed(settings: BaseSettings, name: str, get: Callable[[str, T], T], default: T, expected: str) -> T:
    try:
        return get(name, default)
    except (TypeError, ValueError):
        raise ConfigError(f"{name} is {settings[name]!r}; use {expected}") from None
