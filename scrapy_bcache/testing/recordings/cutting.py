"""Decide how much of a captured response a recording keeps."""

import re
from contextlib import suppress

from ...model.secrets import Naming, naming_of
from ..scrubbing import looks
from ..scrubbing.watching import Seen
from .capture import Captured
from .emptying import emptied
from .lines import url_in
from .recording import Body, Keeping, RecordedResponse
from .thin import thin_page

ALWAYS_KEPT = ("content-disposition", "content-type", "link", "location")
# Headers that differ from one download to the next, or that are long and for browsers alone.
PASSING_HEADER = re.compile(
    r"(?i)date|age|expires|etag|last-modified|content-length|connection|keep-alive|transfer-encoding|via|alt-svc|nel"
    r"|server(-timing)?|(content-security|permissions|feature)-policy.*|report.*|cache-(control|status)|(cf|x-amz|x-akamai)-.*"
    r"|.*(request|trace|correlation|transaction|ray)-?id|.*rate-?limit.*|.*(time|timer|timing|timestamp|duration|latency)"
    r"|x-(.*cache.*|served-by|varnish|runtime|powered-by)|traceparent"
)


def cut(captured: Captured, keeping: Keeping, is_behind_login: bool, seen: Seen) -> RecordedResponse:
    """Return what is kept of a response. It still has its secrets."""
    headers = [(name, value) for name, value in captured.head.headers if _is_kept(name, value, seen)]
    return RecordedResponse(
        captured.head._replace(headers=headers), _body(captured, keeping, is_behind_login), captured.meta
    )


def _is_kept(header: str, value: str, seen: Seen) -> bool:
    """Return whether a header may matter to the spider. The others would only fill a git diff."""
    if header.lower() in seen.quoted_names or header.lower() in ALWAYS_KEPT:
        return True
    return not (PASSING_HEADER.fullmatch(header) or naming_of(header) >= Naming.DOUBTFUL or looks.random_parts(value))


def _body(captured: Captured, keeping: Keeping, is_behind_login: bool) -> Body:
    document = captured.document(url_in(captured.request))
    is_trimmed = captured.layout is not None
    # A private page's other text, such as the user's address, is nothing to commit.
    wants_thin = keeping is Keeping.THIN or (keeping is Keeping.ELEMENTS and is_behind_login)
    thin = thin_page(document, captured.trace) if captured.trace is not None and (wants_thin or is_trimmed) else None
    if thin:
        return Body(thin.html, thin=thin.data)

    whole = _whole(captured)
    if captured.trace is None or whole.is_binary or keeping is Keeping.WHOLE:
        return whole
    return emptied(document, whole.text, captured.trace)


def _whole(captured: Captured) -> Body:
    content = captured.body
    if encoding := captured.head.encoding:
        with suppress(UnicodeError, LookupError):
            text = content.decode(encoding)
            if text.encode(encoding) == content and "\0" not in text:
                return Body(text)
    return Body(content.decode("latin-1"), is_binary=True)
