"""Which of a visit's headers go on which of the browser's requests."""

from collections.abc import Iterable

from scrapy_bcache.browser.visit import Visit, origin

# These describe the document that was asked for, and would be wrong on what it loads.
DOCUMENT_ONLY = ("accept", "referer", "origin", "content-type", "range", "cache-control", "pragma")


def headers_for(visit: Visit, url: str, present: Iterable[str], is_first: bool) -> list[tuple[str, str]]:
    """The visit's headers go to its own origin only. One that the page set itself stands."""
    if origin(url) != origin(visit.url):
        return []
    theirs = {name.lower() for name in present} - {"accept-language"}
    return [(name, value) for name, value in visit.headers if is_first or _spreads(name.lower(), theirs)]


def _spreads(name: str, theirs: set[str]) -> bool:
    return name not in DOCUMENT_ONLY and not name.startswith(("if-", "sec-")) and name not in theirs
