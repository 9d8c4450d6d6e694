"""A thin page as a recording keeps it: trimmed HTML, and plain data that says what its queries matched.

Selectors aren't run on the trimmed HTML, where positions and counts would be wrong. As in the cache, a query that was
recorded gets its recorded matches, and any other is answered only if it can't depend on what was cut.
"""

from os.path import commonprefix
from typing import Any, NamedTuple

from ...tracking.document import Document
from ...tracking.html.layout import Layout
from ...tracking.html.tree import LayoutMismatch
from ...tracking.html.trim import CheckFailed, trim
from ...tracking.page import Page
from ...tracking.trace import Answer, Trace


class ThinPage(NamedTuple):
    html: str
    data: dict[str, Any]


def thin_page(document: Document, trace: Trace) -> ThinPage | None:
    """Return what a trace has read of a document, or None if that has to stay whole."""
    try:
        trimmed = trim(document, trace, fat=False) or document
    except (CheckFailed, LayoutMismatch):
        trimmed = document
    layout = trimmed.layout
    if layout is None:
        return None

    paths = _Paths()
    matches = {
        query: [_shortened(context, answer, paths) for context, answer in answers.items()]
        for query, answers in trace.answers.items()
    }
    base = [layout.prelude, (layout.steering or b"").decode("latin-1")]
    return ThinPage(
        trimmed.text, {"matches": matches, "nodes": layout.skeleton, "parsers": layout.parsers, "base": base}
    )


def open_thin_page(url: str, html: str, encoding: str, data: dict[str, Any]) -> Page:
    """Undo `thin_page`. The HTML is well-formed, so it is taken to suit whichever parsers are installed."""
    prelude, steering = data["base"]
    layout = Layout(data["nodes"], data["parsers"], prelude, steering=steering.encode("latin-1"))
    trace = Trace()
    paths = _Paths()
    for query, askings in data["matches"].items():
        answers = trace.answers.setdefault(query, {})
        for short_context, *found in askings:
            context = paths.lengthen(short_context)
            is_computed = found and isinstance(found[0], dict)
            answers[context] = found[0] if is_computed else [paths.lengthen(node) for node in found]
    return Page(Document(url, html.encode(), encoding, layout), [trace])


def _shortened(context: str, answer: Answer, paths: "_Paths") -> list[Any]:
    """Return the node that was asked, followed by its matches or by the computed value."""
    if isinstance(answer, dict):
        return [paths.shorten(context), answer]
    return [paths.shorten(node) for node in (context, *answer)]


class _Paths:
    """Writes each node's path relative to the one before: `2/li:4/a:0` is two steps up, and then two down."""

    def __init__(self) -> None:
        self._last: list[str] = []

    def shorten(self, path: str) -> str:
        steps = path.split("/")[1:]
        shared = len(commonprefix([self._last, steps]))  # noqa: RUF071, as these are lists
        steps_up = len(self._last) - shared
        self._last = steps
        return "/".join([str(steps_up), *steps[shared:]])

    def lengthen(self, short: str) -> str:
        steps_up, *steps_down = short.split("/")
        self._last = self._last[: len(self._last) - int(steps_up)] + steps_down
        return "/".join(["", *self._last])
