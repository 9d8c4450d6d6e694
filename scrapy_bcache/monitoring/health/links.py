"""Tell a link that the spider has lost from one that the site has taken away.

The last listing has no "next" link, so a selector that finds none on page 2 may only mean that the shop has shrunk. But
if page 2 still links to page 3, it is the selector that has broken.
"""

from collections.abc import Iterable
from urllib.parse import urljoin

from w3lib.url import canonicalize_url

from ...tracking import ids
from ...tracking.document import Document
from ...tracking.views import LXML
from ..repair.lost import Lost, squeeze


def unfollowed_link(lost: Lost, page: Document, page_url: str, requested: Iterable[str]) -> str:
    """Return a link that a query gave on a page's old copy, and that the page still has but the spider hasn't followed.

    It is "" if there is none.
    """
    old_values = {value for values in lost.values for value in values}
    hrefs = page.node(ids.ROOT, LXML).xpath("//@href")
    still_there = [href.strip() for href in hrefs if squeeze(href) in old_values]
    if not still_there:
        return ""

    # On the last listing, a pager may point to the page itself.
    followed = {_absolute(url, page_url) for url in [page_url, *requested]}
    links = (_absolute(href, page_url) for href in still_there)
    return next((link for link in links if link and link not in followed), "")


def _absolute(href: str, page_url: str) -> str:
    """Return a link in a form that can be compared, or "" if it is malformed."""
    try:
        return canonicalize_url(urljoin(page_url, href))
    except ValueError:
        return ""
