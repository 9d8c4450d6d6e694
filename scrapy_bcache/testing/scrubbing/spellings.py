"""The ways in which a secret may be written."""

import base64
import hashlib
import html
import json
import re
from collections.abc import Callable, Iterator
from urllib.parse import quote, quote_plus

from . import looks

Spelling = Callable[[str], str]


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _percent_encoded(text: str) -> str:
    return quote(_bytes(text), safe="")


def _in_json(text: str) -> str:
    return json.dumps(text)[1:-1]


ESCAPES: tuple[Spelling, ...] = (
    str,
    _percent_encoded,
    lambda text: re.sub("%..", lambda escape: escape[0].lower(), _percent_encoded(text)),
    lambda text: _percent_encoded(_percent_encoded(text)),  # in a URL that is a parameter of another
    lambda text: quote(_bytes(text)),
    lambda text: quote_plus(_bytes(text)),
    html.escape,
    lambda text: html.escape(text, quote=False),
    _in_json,
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: _in_json(text).replace("/", r"\/"),  # as PHP writes JSON
    lambda text: re.sub("[&<>=+]", lambda sign: f"\\u{ord(sign[0]):04x}", _in_json(text)),  # as Go and Java do
    str.lower,
    str.upper,
    lambda text: _bytes(text).hex(),
    lambda text: looks.text_in_base64(text) or text,
)
# Even a short password's digest is in no page by chance, and it gives the password away.
DIGESTS: tuple[Spelling, ...] = (
    lambda text: hashlib.md5(_bytes(text), usedforsecurity=False).hexdigest(),
    lambda text: hashlib.sha1(_bytes(text), usedforsecurity=False).hexdigest(),
    lambda text: hashlib.sha256(_bytes(text)).hexdigest(),
)


def base64_cores(text: str) -> Iterator[str]:
    """Yield what base64 makes of a text inside a longer one, for each of the three places at which it may start."""
    content = _bytes(text)
    for lead in range(3):
        start = -lead % 3
        whole_groups = content[start : start + (len(content) - start) // 3 * 3]
        if len(whole_groups) >= 6:
            yield base64.b64encode(whole_groups).decode()
            yield base64.urlsafe_b64encode(whole_groups).decode()
