"""Join a page's links to its URL, and remember the work. Most links of most pages are those of the site's menus."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

REMEMBERED_URLS = 2**14

# These mean the same on every page of a site: `/cart`, and `https://shop.example/cart`.
FROM_ROOT = re.compile(r"/(?:\w|\Z)|https?://\w")
# And these on every page in a folder: `cart.html`, and `../cart`. But `?page=2`, `#top` and `http:` don't.
FROM_FOLDER = re.compile(r"[\w.][^:]*\Z")


class _Bases(NamedTuple):
    """What is left of a page's URL without the parts that some links don't depend on."""

    root: str
    folder: str


def join(base: str, link: str) -> str:
    """Return what `urllib.parse.urljoin` does."""
    if type(link) is not str or not base.startswith(("http://", "https://")):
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
    return urljoin(base, link)
