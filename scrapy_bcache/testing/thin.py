"""A thin page as a recording keeps it: trimmed HTML, and plain data that says what its queries matched.

Selectors aren't run on the trimmed HTML, where positions and counts would be wrong. As in the cache, a query that was
recorded gets its recorded matches, and any other is answered only if it can't depend on what was cut.
"""

from itertools import takewhile
from typing import Any

from ..tracking.document import Document
from ..tracking.html.layout import Layout
from ..tracking.html.tree import LayoutMismatch
from ..tracking.html.trim import CheckFailed, trim
from ..tracking.page import Page
from ..tracking.trace import Trace


def thin_page(page: Page) -> tuple[str, dict[str, Any]] | None:
    """Return the HTML and the data for what has been read of a page, or None if it has to stay whole."""
    try:
        document = trim(page.document, page.trace, fat=False)
    except (CheckFailed, LayoutMismatch):
        return None
    if document is None or document.layout is None:
        return None
    layout, paths = document.layout, _Paths()
    matches = {
        query: [
            [paths.shorten(node), *(map(paths.shorten, answer) if isinstance(answer, list) else [answer])]
            for node, answer in answers.items()
        ]
        for query, answers in page.trace.answers.items()
    }
    steering = (layout.steering or b"").decode("latin-1")
    data = {"matches": matches, "nodes": layout.skeleton, "parsers": layout.parsers, "base": [layout.prelude, steering]}
    return document.text, data


def open_thin_page(url: str, html: str, encoding: str, data: dict[str, Any]) -> Page:
    """Undo `thin_page`. The HTML is well-formed, so it is taken to suit whichever parsers are installed."""
    prelude, steering = data["base"]
    layout = Layout(data["nodes"], data["parsers"], prelude, steering=steering.encode("latin-1"))
    trace, paths = Trace(), _Paths()
    for query, answers in data["matches"].items():
        for node, *found in answers:
            context = paths.lengthen(node)
            is_computed = found and isinstance(found[0], dict)
            trace.answers.setdefault(query, {})[context] = found[0] if is_computed else [*map(paths.lengthen, found)]
    return Page(Document(url, html.encode(), encoding, layout), [trace])


class _Paths:
    """Writes each node's path relative to the one before: `2/li:4/a:0` is two steps up, and then two down."""

    def __init__(self) -> None:
        self._last: list[str] = []

    def shorten(self, path: str) -> str:
        last, self._last = self._last, path.split("/")[1:]
        shared = len([*takewhile(lambda steps: steps[0] == steps[1], zip(last, self._last, strict=False))])
        return "/".join([str(len(last) - shared), *self._last[shared:]])

    def lengthen(self, short: str) -> str:
        up, *down = short.split("/")
        self._last = self._last[: len(self._last) - int(up)] + down
        return "/".join(["", *self._last])
