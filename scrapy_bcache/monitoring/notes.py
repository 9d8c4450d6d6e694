"""What the monitor reads of the notes that other parts of a crawl have made on an entry."""

from ..store.entry import Entry


def is_block_page(entry: Entry) -> bool:
    """Return whether an entry is a suspect that says nothing about its page, such as a captcha."""
    suspicion = entry.notes.suspicion
    return suspicion is not None and suspicion.is_unchecked


def is_foreign(entry: Entry) -> bool:
    """Return whether an entry is a suspect that doesn't look like one of the site's own pages."""
    suspicion = entry.notes.suspicion
    return suspicion is not None and suspicion.is_foreign


def seems_gone(entry: Entry) -> bool:
    """Return whether an entry is a suspect with which the site says that the page is gone, in any way."""
    suspicion = entry.notes.suspicion
    return suspicion is not None and bool(suspicion.absence)


def suspicion_cause(entry: Entry) -> str:
    """Return in words why an entry is a suspect, or "" if it is none."""
    suspicion = entry.notes.suspicion
    return suspicion.cause if suspicion else ""


def has_links(entry: Entry) -> bool:
    """Return whether the page's callback yielded requests when it was downloaded."""
    return entry.notes.has_links


def is_personal(entry: Entry) -> bool:
    """Return whether a page may show one user's secrets, as it is private, in a session or the answer to a form."""
    return entry.notes.private or entry.notes.in_session is not None or entry.head.method != "GET"


def is_never_trimmed(entry: Entry) -> bool:
    """Return whether a page has to stay whole, whatever is read of it."""
    return bool(entry.notes.never_trim)
