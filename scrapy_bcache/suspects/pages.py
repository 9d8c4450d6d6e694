"""Compare responses by what a person would see of them."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from html import unescape
from typing import Any
from urllib.parse import urljoin, urlsplit

from ..model.head import HTML
from ..store.entry import Entry
from ..tracking import ids
from ..tracking.document import Document
from ..tracking.html.tree import Untrackable
from ..tracking.trace import Trace, merge
from ..tracking.views import SOUP, parser_of

MAX_BYTES = 2**20  # of a body that are looked at
UNSEEN = re.compile(r"(?is)<(script|style)\b.*?(</\1|\Z)|<!--.*?(-->|\Z)|<[^<>]*>")
# Ids, addresses and times, which a block page has anew each time.
RANDOM = re.compile(r"\b(?=\w*\d)\w{6,}(-\w+)*|\b\d+([.:]\d+){2,}|\b\d+\.\d{4,}|\b\d{4}-\d\d-\d\d\w*|\b[a-f]{8,}\b")
WORD = re.compile(r"\w+")
CLASSES = re.compile(rb"""\bclass=(?:"([^"<>]*)|'([^'<>]*)|([^\s<>]*))""")


def words_of(entry: Entry) -> list[str]:
    """Return the words that a page shows, without the random ones and its own address."""
    text = entry.body[:MAX_BYTES].decode("utf-8" if entry.is_trimmed else entry.head.encoding or "latin-1", "replace")
    text = unescape(UNSEEN.sub(" ", text)) if entry.head.kind == HTML else text
    path = "/" + entry.url.split("/", 3)[-1]
    for address in entry.url, *[path] * (len(path) > 1):
        text = text.replace(address, " ")
    return WORD.findall(RANDOM.sub(" ", text.lower()))


def signature(entry: Entry, with_numbers: bool) -> str:
    """Return a hash that is equal for pages that show the same text."""
    words = (word for word in words_of(entry) if with_numbers or not word.isdigit())
    return hashlib.blake2b(" ".join(words).encode(errors="replace"), digest_size=6).hexdigest()


def resembles(new: Entry, old: Entry) -> bool:
    """Return whether a download is still that page: it shows a third of the words that were read of the old copy."""
    values = (value for trace in old.traces for values in trace.reads.values() for value in values.values())
    text = UNSEEN.sub(" ", " ".join(value if isinstance(value, str) else str(value or "") for value in values))
    wanted = set(WORD.findall(text.lower())) or set(words_of(old))
    # What was read may have been in an attribute or a script, so this goes by the source.
    source = new.body[:MAX_BYTES].decode(new.head.encoding or "latin-1", "replace")
    return 3 * len(wanted.intersection(WORD.findall(unescape(source).lower()))) >= len(wanted)


def shares_template(body: bytes, other: bytes) -> bool:
    """Return whether a page has most of the classes of another, as a site's own "no results" page does."""
    own, theirs = (
        {name for found in CLASSES.findall(each) for name in b"".join(found).split()} for each in (body, other)
    )
    return 2 * len(own & theirs) > len(theirs)


def is_same_answer(new: Entry, old: Entry, traces: Iterable[Trace]) -> bool:
    """Return whether two downloads say the same. `traces` are what the callback asked of the new one."""
    if (new.head.status, new.head.kind, target_of(new)) != (old.head.status, old.head.kind, target_of(old)):
        return False
    if new.checksum == old.checksum or new.head.status >= 300:
        return True
    if new.head.kind == HTML and lost_queries(traces, old.document()):
        return False
    if new.head.kind != HTML and _outline(new) != _outline(old):
        return False
    first, second = set(words_of(new)), set(words_of(old))
    return 4 * len(first & second) >= 3 * len(first | second)


def target_of(entry: Entry) -> str:
    """Return where a redirect leads, without the query, in which there is often a signature or the way back."""
    location = entry.head.header("location") if 300 <= entry.head.status < 400 else None
    try:
        return "".join(urlsplit(urljoin(entry.url, location))[1:3]).partition(";")[0] if location else ""
    except ValueError:
        return location or ""


def lost_queries(traces: Iterable[Trace], document: Document) -> list[str]:
    """Return the outermost queries that found something in some traces, and find nothing in another page."""
    found = [chain[0] for chain, share in merge(traces).found().items() if len(chain) == 1 and share]
    return [query for query in found if not _finds(document, query)]


def _finds(document: Document, query: str) -> bool:
    try:
        answer = document.evaluate(ids.DOCUMENT if parser_of(query) == SOUP else ids.ROOT, query)
    except Untrackable:
        return True
    return bool(answer if isinstance(answer, list) else answer["value"] not in ("", 0.0) or answer["value"] is False)


def _outline(entry: Entry) -> set[tuple[str, str]] | None:
    """Return the paths in a JSON body with the type of each, or None for any other body."""
    try:
        return set(_paths(json.loads(entry.body), "")) if len(entry.body) <= MAX_BYTES else None
    except (ValueError, RecursionError):
        return None


def _paths(value: Any, path: str) -> Iterator[tuple[str, str]]:
    yield path, type(value).__name__
    members = (
        value.items() if isinstance(value, dict) else (("*", one) for one in value) if isinstance(value, list) else ()
    )
    for name, member in members:
        yield from _paths(member, f"{path}.{name}")
