"""Quicker ways to what Scrapy does with every URL. Each gives just what the library's own function does.

Most links of most pages are those of the site's menus, so the work on them is remembered. And most URLs are so plain
that there is nothing in them to escape.
"""

import re
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import w3lib.url

REMEMBERED_URLS = 2**14
# A longer one is no link in a menu. It may be a whole image, as a `data:` URL is.
MAX_REMEMBERED_LENGTH = 4096

# These mean the same on every page of a site: `/cart`, and `https://shop.example/cart`.
FROM_ROOT = re.compile(r"/(?:\w|\Z)|https?://\w")
# These mean the same on every page in a folder: `cart.html`, and `../cart`. Not so `?page=2`, `#top` and `http:`.
FROM_FOLDER = re.compile(r"[\w.][^:]*\Z")

OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
PLAIN_FRAGMENT = re.compile(r"[\w.-]+", re.ASCII)
# Such as `https://shop.example/tea/green-1.html?page=2#reviews`. It has no user, no segment that starts with a dot, no
# port that could be left out or refused, and no character that anybody would escape or unescape.
PLAIN = re.compile(
    r"https?://"
    # A host that ends in a number is an address, and `0x7f.1` is rewritten as `127.0.0.1`.
    rf"(?:(?:[a-z0-9]+[.-])*[a-z][a-z0-9]*|{OCTET}\.{OCTET}\.{OCTET}\.{OCTET})"
    r"(?::[1-9]\d{3}|:[1-5]\d{4})?"  # the port
    r"(?:/(?:[\w-][\w.-]*)?)+"  # the path
    r"(?:\?(?P<query>[\w.-]+=[\w.-]+(?:&[\w.-]+=[\w.-]+)*))?"
    rf"(?:#{PLAIN_FRAGMENT.pattern})?",
    re.ASCII,
)
UTF_8 = ("utf-8", "utf8")


class _Bases(NamedTuple):
    """What is left of a page's URL without the parts that some links don't depend on."""

    root: str
    folder: str


@lru_cache(maxsize=REMEMBERED_URLS)
def safe_url_string(url: Any, encoding: str = "utf8", *args: Any, **kwargs: Any) -> str:
    """Return what w3lib's function of this name does, which every new request calls."""
    if type(url) is not str or len(url) > MAX_REMEMBERED_LENGTH:
        # It may be large, or be a tag's string, which keeps its page alive. `lru_cache` can't be told to leave it out,
        # and a test before that would cost every link a call. So each such URL empties the cache, which then
        # holds one of them at most.
        safe_url_string.cache_clear()
    # In an encoding such as UTF-16, even the plainest query is escaped.
    elif encoding in UTF_8 and not (args or kwargs) and PLAIN.fullmatch(url):
        return url
    return w3lib.url.safe_url_string(url, encoding, *args, **kwargs)


def canonicalize_url(url: Any, *, keep_fragments: bool = False, **options: Any) -> str:
    """Return what w3lib's function of this name does, which every fingerprint calls."""
    plain = PLAIN.fullmatch(url) if type(url) is str and not options else None
    if plain and _is_sorted(plain["query"]):
        without_fragment, _, _ = plain.string.partition("#")
        return plain.string if keep_fragments else without_fragment
    return w3lib.url.canonicalize_url(url, keep_fragments=keep_fragments, **options)


def _is_sorted(query: str | None) -> bool:
    if query is None:
        return True
    pairs = [pair.split("=") for pair in query.split("&")]
    return pairs == sorted(pairs)


def join(base: str, link: str) -> str:
    """Return what `urllib.parse.urljoin` does."""
    is_usual_link = type(link) is str and len(link) <= MAX_REMEMBERED_LENGTH
    if not (is_usual_link and base.startswith(("http://", "https://"))):
        return urljoin(base, link)
    if FROM_ROOT.match(link):
        return _remembered_join(_bases_of(base).root, link)
    if FROM_FOLDER.match(link):
        return _remembered_join(_bases_of(base).folder, link)
    return urljoin(base, link)


@lru_cache(maxsize=256)
def _bases_of(url: str) -> _Bases:
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc}"
    if not parts.netloc:
        return _Bases(url, url)
    return _Bases(root=origin + "/", folder=origin + parts.path.rpartition("/")[0] + "/")


@lru_cache(maxsize=REMEMBERED_URLS)
def _remembered_join(base: str, link: str) -> str:
    # A manual links to `select.html#where`, `select.html#limit` and so on, which need only one join between them.
    address, _, fragment = link.partition("#")
    if PLAIN_FRAGMENT.fullmatch(fragment):
        return f"{_remembered_join(base, address)}#{fragment}"
    return urljoin(base, link)
