"""A policy's budget, strategy and priority, from settings.yaml and from whatever overrides it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import ConfigError

CHOICES = {"strategy": ("all", "fat", "thin"), "priority": ("fifo", "root-first", "root-only")}
KEYS = ("max_bytes", *CHOICES)

# humanfriendly alone would read "5 bananas" as 5 bytes and "1 meter" as a megabyte.
_SIZE = re.compile(r"\d+(\.\d+)?\s*(b|bytes?|[kmgtp](i?b)?|(kilo|mega|giga|tera)bytes?)", re.IGNORECASE)


@dataclass(frozen=True)
class PolicySettings:
    """How a policy is compacted. With no `max_bytes`, every page is shrunk and none is deleted."""

    max_bytes: int | None = None
    strategy: str = "thin"
    priority: str = "root-first"


def load_settings(folder: Path, overrides: Mapping[str, Any]) -> PolicySettings:
    """Return the settings in a policy's settings.yaml, with `overrides` from `check_settings` laid over them."""
    path = folder / "settings.yaml"
    return PolicySettings(**{**check_settings(_read(path), f"{path}: {{}}"), **overrides})


def check_settings(values: Mapping[Any, Any], label: str = "{}") -> dict[str, Any]:
    """Return clean values, without the empty ones. `label` makes a key into the name that the user knows."""
    checked: dict[str, Any] = {}
    for key, value in values.items():
        name = str(key).strip().lower().replace("-", "_")
        if name not in KEYS:
            unknown = _named(label, _quote(key))
            raise ConfigError(f"{unknown} is not a setting; use max_bytes, strategy or priority")
        if value is not None and value != "":
            checked[name] = check_value(name, value, _named(label, name))
    return checked


def check_value(key: str, value: Any, name: str) -> Any:
    """Return the clean value of one setting, or raise a ConfigError that calls the setting `name`."""
    if key == "max_bytes":
        size = _parse_size(value)
        if size is None:
            raise ConfigError(f"{name} is {_quote(value)}; use a size such as 1000000, 1e9, 500MB or 2 GiB")
        if size <= 0:
            raise ConfigError(f"{name} is {_quote(value)}; it must be at least 1 byte")
        return size
    choice = re.sub(r"[\s_]+", "-", str(value).strip().lower())
    if choice not in CHOICES[key]:
        first, second, third = CHOICES[key]
        raise ConfigError(f"{name} is {_quote(value)}; use {first}, {second} or {third}")
    return choice


def _parse_size(value: Any) -> int | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    text = str(value).strip()
    if re.fullmatch(r"\d{1,3}(,\d{3}){2,}", text):  # with one comma it might be a decimal one
        text = text.replace(",", "")
    if _SIZE.fullmatch(text):
        import humanfriendly

        return humanfriendly.parse_size(text)
    try:
        number = float(text)
    except ValueError:
        return None
    # "1.500" may be meant as fifteen hundred.
    return int(number) if math.isfinite(number) and (number <= 0 or not _looks_grouped(text, number)) else None


def _looks_grouped(text: str, number: float) -> bool:
    return bool(re.fullmatch(r"\d{1,3}\.\d{3}", text)) or (number < 1000 and number != int(number))


def _read(path: Path) -> Mapping[Any, Any]:
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    import yaml

    try:
        # BaseLoader leaves every value as text, so that 010 isn't octal and `off` isn't False.
        node = yaml.compose(data, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if node is None or node.value == "":
        return {}
    if not isinstance(node, yaml.MappingNode) or any(
        not isinstance(part, yaml.ScalarNode) for pair in node.value for part in pair
    ):
        raise ConfigError(f"{path} must be lines such as `max_bytes: 500MB`, with a space after the colon")
    values: dict[str, str | None] = {}
    for key, value in node.value:
        if key.value in values:
            raise ConfigError(f"{path}: {_quote(key.value)} is set twice")
        values[key.value] = None if value.value in ("null", "~") else value.value
    return values


def _named(label: str, key: str) -> str:
    return key.join(label.rsplit("{}", 1))


def _quote(value: Any) -> str:
    return '"' + repr(str(value))[1:-1][:80] + '"'
