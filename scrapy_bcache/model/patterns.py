"""The patterns in settings, for URLs and for cookies' names. `*` stands for any text, and nothing else is special.

A URL often has `?` and `[`, which is why these aren't shell patterns.
"""

from collections.abc import Iterable

from ..errors import ConfigError


def matches(pattern: str, text: str) -> bool:
    """Return whether the whole of a text fits a pattern. It never goes back, so no text can make it slow.

    `*/category/*` fits `https://shop.example/category/tea`.
    """
    first, *rest = pattern.split("*")
    if not rest:
        return text == first
    if not text.startswith(first):
        return False
    *middle, last = rest
    position = len(first)
    for part in middle:
        found_at = text.find(part, position)
        if found_at < 0:
            return False
        position = found_at + len(part)
    return text.endswith(last, position)


def matches_any(patterns: Iterable[str], text: str) -> bool:
    """Return whether a text fits one of some patterns."""
    return any(matches(pattern, text) for pattern in patterns)


def check_url_pattern(setting: str, pattern: str) -> None:
    """Raise ConfigError for a pattern that no URL can fit, such as `/search`, which would do nothing in silence."""
    start = pattern.partition("*")[0]
    if not any(start.startswith(scheme) or scheme.startswith(start) for scheme in ("http://", "https://")):
        raise ConfigError(f'{setting} has "{pattern}", but a pattern has to fit a whole URL; use "*{pattern}*"')
