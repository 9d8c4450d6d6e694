"""Steering: the <base> and the meta refresh that Scrapy looks for in every page, and that a trimmed one must keep.

Before 2.20, Scrapy searches the start of the text, which we call the prelude. Since then, it has frostwork read the
whole body. A trimmed page keeps a short stand-in for each way, so that it can be served under any version.
"""

import re
from collections.abc import Iterator
from html import unescape
from itertools import product

import frostwork
from w3lib.html import get_base_url, get_meta_refresh

PRELUDE_LENGTH = 4096
TAGS_TRIED = 4  # of each kind; a page that needs a later one stays whole

# A page may be served at more than one URL, so its steering is also read at one that has every part.
_OTHER_URL = "https://other.invalid/a/b/c?d#e"
_NOTHING_FOUND = [(_OTHER_URL, None)] * 2  # what `_found` gives there for a page that has neither tag
_PRELUDE_SIGNS = re.compile("<base|refresh")
_BASE_IN_TEXT = re.compile(r"(?i)<base\s[^>]*>")
_BASE = re.compile(rb"(?i)<base[\s/][^<>]*>")
_META = re.compile(rb"(?i)<meta[\s/][^<>]*>")


def is_unsteered(prelude: str, body: bytes, encoding: str) -> bool:
    """Return whether no version of Scrapy can find a <base> or a meta refresh in a page."""
    if _PRELUDE_SIGNS.search(unescape(prelude).lower()):
        return False
    return _found(body, _OTHER_URL, encoding) == _NOTHING_FOUND


def least_prelude(prelude: str, url: str, encoding: str) -> str:
    """Return the least text in which a Scrapy before 2.20 finds what it finds in this prelude."""
    base_url = get_base_url(prelude, url, encoding)
    _delay, refresh_url = get_meta_refresh(prelude, base_url, encoding, ignore_tags=())
    if refresh_url is not None:  # whether Scrapy follows it depends on the tags around it
        return prelude
    for candidate in [*_BASE_IN_TEXT.findall(prelude), ""]:
        if get_base_url(candidate, url, encoding) == base_url:
            return candidate
    return prelude


def least_body(body: bytes, url: str, encoding: str) -> bytes | None:
    """Return a few of a body's tags in which a later Scrapy finds what it finds in the body, or None if none do.

    Which tags count is frostwork's to say: one in a comment doesn't, for example. So we try some, and ask it.
    """
    at_other_url = _found(body, _OTHER_URL, encoding)
    if at_other_url == _NOTHING_FOUND:
        return b""
    at_own_url = _found(body, url, encoding)
    for tags in _stand_ins(body):
        if _found(tags, _OTHER_URL, encoding) == at_other_url and _found(tags, url, encoding) == at_own_url:
            return tags
    return None


def _stand_ins(body: bytes) -> Iterator[bytes]:
    """Yield the ways to put together a <base>, a refresh, and a refresh in <noscript>, each of which may be absent."""
    bases = [b"", *_BASE.findall(body)[:TAGS_TRIED]]
    every_refresh = [tag for tag in _META.findall(body) if b"refresh" in tag.lower()]
    refreshes = [b"", *every_refresh[:TAGS_TRIED]]
    for hidden, shown, base in product(refreshes, refreshes, bases):
        in_noscript = b"<noscript>%b</noscript>" % hidden if hidden else b""
        yield base + shown + in_noscript
        yield shown + in_noscript + base


def _found(body: bytes, url: str, encoding: str) -> list[frostwork.Navigation]:
    """Return the base URL and the refresh, under both values of Scrapy's METAREFRESH_SCRIPTING."""
    return [frostwork.navigation(body, url, encoding, scripting=scripting) for scripting in (True, False)]
