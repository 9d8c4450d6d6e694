"""BCACHE_EXPIRATION_SECS: how old a page may be before the server is asked about it again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scrapy import Request

from ..errors import ConfigError
from ..model.patterns import check_url_pattern, matches

NEVER = 0.0
ANY_URL = "*"
EXPECTED = 'a number of seconds, or a dict such as {"*/category/*": 3600, "*": 0}'


@dataclass(frozen=True)
class Expiration:
    """Seconds by URL pattern. The first pattern that fits counts, and a page that none fits never expires."""

    seconds_by_pattern: tuple[tuple[str, float], ...] = ()

    @classmethod
    def parse(cls, name: str, value: Any) -> "Expiration":
        """Read the value of the setting with this name: a number or a dict, or the text of either after `-s`."""
        try:
            if isinstance(value, str) and value.lstrip().startswith("{"):
                value = json.loads(value)
            given = value if isinstance(value, Mapping) else {ANY_URL: value}
            seconds_by_pattern = tuple((pattern.strip(), float(seconds or NEVER)) for pattern, seconds in given.items())
        except (AttributeError, TypeError, ValueError):
            raise ConfigError(f"{name} is {value!r}; use {EXPECTED}") from None
        for pattern, _ in seconds_by_pattern:
            check_url_pattern(name, pattern)
        return cls(seconds_by_pattern)

    def has_passed(self, request: Request, age: float) -> bool:
        """Return whether a page of this age, in seconds, is too old for a request."""
        return NEVER < self._seconds_for(request) < age

    def _seconds_for(self, request: Request) -> float:
        if "bcache_expiration_secs" in request.meta:
            return float(request.meta["bcache_expiration_secs"] or NEVER)
        for pattern, seconds in self.seconds_by_pattern:
            if pattern == ANY_URL or matches(pattern, request.url):
                return seconds
        return NEVER
