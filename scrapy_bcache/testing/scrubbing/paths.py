"""Redact a secret in a URL's path, where it has no name.

It is known by its place, so that a test passes with any other value there. The *pattern* `/api/*` stands for the second
segment of each path that begins with `/api/`. A recording lists patterns among the names of its redacted fields.
"""

import re
from collections.abc import Collection
from functools import cache, lru_cache
from typing import NamedTuple

from ...model.secrets import REDACTED

ANY = "*"
IN_SEGMENT = r'[^/?#\s"\\]'
URL = re.compile(rf"(?P<origin>://{IN_SEGMENT}+)(?P<path>(?:/{IN_SEGMENT}*)+)")


class _PrivatePath(NamedTuple):
    segments: list[str]  # with ANY for each that holds a secret
    last_secret: int  # the place of the last of those


def patterns_for(paths: Collection[str], spellings: Collection[str]) -> set[str]:
    """Return patterns for the paths that hold one of these spellings of secrets.

    Each is as short as it can be without fitting a public path: `/api/*`, but `/api/*/latest` beside `/api/books/1`.
    """
    private = []
    public = []
    for path in paths:
        segments = path.split("/")
        places = [place for place, segment in enumerate(segments) if any(one in segment for one in spellings)]
        if places:
            masked = [ANY if place in places else one for place, one in enumerate(segments)]
            private.append(_PrivatePath(masked, places[-1]))
        else:
            public.append(segments)

    @cache
    def fits_a_public_path(pattern: str) -> bool:
        return any(_fits(pattern.split("/"), segments) for segments in public)

    patterns = set()
    for segments, last_secret in private:
        starts = ["/".join(segments[: end + 1]) for end in range(last_secret, len(segments))]
        patterns.add(next((start for start in starts if not fits_a_public_path(start)), starts[-1]))
    return patterns


def redact_paths(text: str, redacted: Collection[str]) -> str:
    """Redact the paths of all URLs in a text. Of `redacted`, only the patterns count."""
    patterns = _patterns_among(tuple(redacted))
    if not patterns:
        return text

    def redact(url: "re.Match[str]") -> str:
        segments = url["path"].split("/")
        fitting = (pattern for pattern in patterns if _fits(pattern, segments))
        places = {place for pattern in fitting for place, segment in enumerate(pattern) if segment == ANY}
        return url["origin"] + "/".join(REDACTED if place in places else one for place, one in enumerate(segments))

    return URL.sub(redact, text)


@lru_cache(maxsize=16)
def _patterns_among(redacted: tuple[str, ...]) -> list[list[str]]:
    return [name.split("/") for name in redacted if name.startswith("/")]


def _fits(pattern: list[str], segments: list[str]) -> bool:
    pairs = zip(pattern, segments, strict=False)
    return len(segments) >= len(pattern) and all(wanted in (ANY, segment) for wanted, segment in pairs)
