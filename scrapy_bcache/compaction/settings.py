"""A policy's budget, strategy and priority, from settings.yaml and from whatever overrides it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from ..errors import ConfigError
from ..store.location import SETTINGS_FILE


class _Choice(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Strategy(_Choice):
    """What is kept of a page that has lost its root record."""

    ALL = "all"  # the whole page, until its last record goes
    FAT = "fat"  # the lowest element that holds all that was read
    THIN = "thin"  # only what was read


class Priority(_Choice):
    """Which records a policy that is over its budget gives up."""

    FIFO = "fifo"  # the oldest, of any kind
    ROOT_FIRST = "root-first"  # root records, so that every page is trimmed before any is deleted
    ROOT_ONLY = "root-only"  # only those, even if the policy stays too large


CHOICES: dict[str, type[_Choice]] = {"strategy": Strategy, "priority": Priority}
KEYS = ("max_bytes", *CHOICES)

# humanfriendly alone would read "5 bananas" as 5 bytes and "1 meter" as a megabyte.
_SIZE = re.compile(r"\d+(\.\d+)?\s*(b|bytes?|[kmgtp](i?b)?|(kilo|mega|giga|tera)bytes?)", re.IGNORECASE)
_MILLIONS_WITH_COMMAS = re.compile(r"\d{1,3}(,\d{3}){2,}")  # with only one comma, that might be a decimal one
_THOUSANDS_WITH_A_DOT = re.compile(r"\d{1,3}\.\d{3}")
MAX_QUOTED = 80  # characters of a wrong value


@dataclass(frozen=True)
class PolicySettings:
    """How a policy is compacted. With no `max_bytes`, every page is shrunk and none is deleted."""

    max_bytes: int | None = None
    strategy: Strategy = Strategy.THIN
    priority: Priority = Priority.ROOT_FIRST


def load_settings(folder: Path, overrides: Mapping[str, Any]) -> PolicySettings:
    """Return the settings in a policy's settings.yaml, with `overrides` from `check_settings` laid over them."""
    path = folder / SETTINGS_FILE
    in_file = check_settings(_read(path), prefix=f"{path}: ")
    return PolicySettings(**{**in_file, **overrides})


def check_settings(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Return clean values, without the empty ones. `prefix` starts each error, to say where the values are from."""
    checked: dict[str, Any] = {}
    for given_key, value in values.items():
        key = str(given_key).strip().lower().replace("-", "_")
        if key not in KEYS:
            raise ConfigError(f"{prefix}{_quote(given_key)} is not a setting; use max_bytes, strategy or priority")
        if value is not None and value != "":
            checked[key] = check_value(key, value, prefix + key)
    return checked


def check_value(key: str, value: Any, name: str) -> Any:
    """Return the clean value of one setting, or raise a ConfigError that calls the setting `name`."""
    if key == "max_bytes":
        return _check_size(value, name)
    choices = CHOICES[key]
    word = re.sub(r"[\s_]+", "-", str(value).strip().lower())
    try:
        return choices(word)
    except ValueError:
        first, second, third = map(str, choices)
        raise ConfigError(f"{name} is {_quote(value)}; use {first}, {second} or {third}") from None


def _check_size(value: Any, name: str) -> int:
    size = _parse_size(value)
    if size is None:
        raise ConfigError(f"{name} is {_quote(value)}; use a size such as 1000000, 1e9, 500MB or 2 GiB")
    if size <= 0:
        raise ConfigError(f"{name} is {_quote(value)}; it must be at least 1 byte")
    return size


def _parse_size(value: Any) -> int | None:
    """Return a size in bytes, or None if it is in any doubt. A budget that is read too small deletes pages."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    text = str(value).strip()
    if _MILLIONS_WITH_COMMAS.fullmatch(text):
        text = text.replace(",", "")
    if _SIZE.fullmatch(text):
        import humanfriendly

        return humanfriendly.parse_size(text)

    try:
        number = float(text)
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    may_mean_thousands = _THOUSANDS_WITH_A_DOT.fullmatch(text)  # "1.500" is fifteen hundred in much of the world
    may_lack_its_unit = number < 1000 and not number.is_integer()  # nobody means 1.5 bytes
    if number > 0 and (may_mean_thousands or may_lack_its_unit):
        return None
    return int(number)


def _read(path: Path) -> Mapping[Any, Any]:
    """Return the keys and values of a settings.yaml, as text. There need be no such file."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    import yaml

    try:
        # BaseLoader leaves every value as text, so that 010 isn't octal and `off` isn't False.
        document = yaml.compose(data, yaml.BaseLoader)
    except yaml.YAMLError as error:
        reason = " ".join(str(error).split())
        raise ConfigError(f"{path} is not valid YAML: {reason}") from None
    if document is None or document.value == "":
        return {}

    wrong_form = ConfigError(f"{path} must be lines such as `max_bytes: 500MB`, with a space after the colon")
    if not isinstance(document, yaml.MappingNode):
        raise wrong_form
    values: dict[str, str | None] = {}
    for key, value in document.value:
        if not isinstance(key, yaml.ScalarNode) or not isinstance(value, yaml.ScalarNode):
            raise wrong_form
        if key.value in values:
            raise ConfigError(f"{path}: {_quote(key.value)} is set twice")
        values[key.value] = None if value.value in ("null", "~") else value.value
    return values


def _quote(value: Any) -> str:
    """Return a value in double quotes, with escapes for what a terminal would obey."""
    escaped = repr(str(value))[1:-1]
    return f'"{escaped[:MAX_QUOTED]}"'
