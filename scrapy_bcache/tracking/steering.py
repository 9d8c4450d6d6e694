"""Steering: the <base> and the meta refresh that Scrapy looks for in every page, and that a trimmed one must keep.

Before 2.20, Scrapy searches the start of the text, which we call the prelude. Since then, it has frostwork read the
whole body. A trimmed page keeps a short stand-in for each way, so that it can be served under any version.
"""

import re
from html import unescape
from itertools import islice, product

import frostwork
from w3lib.html import get_base_url, get_meta_refresh

PRELUDE_LENGTH = 4096
TAGS_TRIED = 4  # of each kind; a page that needs a later one stays whole

# A page may be served at more than one URL, so its steering is also read at one that has every part.
_OTHER_URL = "https://other.invalid/a/b/c?d#e"
_NOTHING_FOUND = [(_OTHER_URL, None)] * 2  # what `_found` gives there for a page that has neither tag
_PRELUDE_SIGNS = re.compile("<base|refresh")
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
    if get_meta_refresh(prelude, base_url, encoding, ignore_tags=())[1] is not None:
        return prelude
    candidates = [*re.findall(r"(?i)<base\s[^>]*>", prelude), ""]
    return next((text for text in candidates if get_base_url(text, url, encoding) == base_url), prelude)


def least_body(body: bytes, url: str, encoding: str) -> bytes | None:
    """Return a few of a body's tags in which a later Scrapy finds what it finds in the body, or None if none do."""
    wanted = _found(body, _OTHER_URL, encoding)
    if wanted == _NOTHING_FOUND:
        return b""
    bases = [b"", *_BASE.findall(body)[:TAGS_TRIED]]
    metas = [b"", *islice((tag for tag in _META.findall(body) if b"refresh" in tag.lower()), TAGS_TRIED)]
    wanted += _found(body, url, encoding)
    for hidden, shown, base in product(metas, metas, bases):
        refreshes = shown + (hidden and b"<noscript>%b</noscript>" % hidden)
        for tags in base + refreshes, refreshes + base:
            if _found(tags, _OTHER_URL, encoding) + _found(tags, url, encoding) == wanted:
                return tags
    return None


def _found(body: bytes, url: str, encoding: str) -> list[frostwork.Navigation]:
    """Return the base URL and the refresh, under both values of Scrapy's METAREFRESH_SCRIPTING."""
    return [frostwork.navigation(body, url, encoding, scripting=scripting) for scripting in (True, False)]
