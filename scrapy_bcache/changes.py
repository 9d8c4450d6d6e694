"""Tell a real change from a new advert or token."""

from dataclasses import asdict

from .entry import GONE, HTML, Entry
from .store.history import Change
from .tracking.carry import Difference, Replay
from .tracking.document import Document
from .tracking.ids import WHOLE_RECORD
from .tracking.trace import merge

NEW = "new"
CHANGED = "changed"
UNCHANGED = "unchanged"
REMOVED = "gone"


def first_sight(new: Entry) -> Change:
    return Change(new.key, new.url, REMOVED if new.head.status in GONE else NEW)


def compare(old: Entry, new: Entry, document: Document | None) -> Change:
    """`document` is the new page, if it is HTML."""
    was_gone, is_gone = old.head.status in GONE, new.head.status in GONE
    if was_gone or is_gone:
        return Change(new.key, new.url, UNCHANGED) if was_gone and is_gone else first_sight(new)
    differences = [
        Difference(name, "", before, after)
        for (name, before), after in zip(_outline(old).items(), _outline(new).values(), strict=True)
        if before != after
    ]
    if (old.origin, old.head.encoding) != (new.origin, new.head.encoding):
        trace = merge(old.traces)
        is_html = old.head.kind == HTML and document is not None
        if (trace.whole or not is_html) and not new.head.header("location"):
            cause = trace.whole.cause if trace.whole else "the body"
            differences.append(Difference(cause, WHOLE_RECORD, _size(old), _size(new)))
        if is_html and document is not None:
            differences += Replay(document, trace).differences(old.document())
    return Change(new.key, new.url, CHANGED if differences else UNCHANGED, list(map(asdict, differences)))


def _outline(entry: Entry) -> dict[str, str | None]:
    head = entry.head
    return {"status": str(head.status), "location": head.header("location") or head.final_url}


def _size(entry: Entry) -> str:
    return f"{entry.size} bytes, SHA-256 {entry.origin.hex()[:12]}"
