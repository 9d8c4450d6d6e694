"""What goes through a policy's door: entries, and the saves that store them."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from .pages import HTML, document_of, new_entry, use_of
from .store import models, saving
from .store.models import Head, Kind, Use
from .tracking.page import Page
from .tracking.trace import Callback as Callback
from .tracking.trace import Trace
from .transaction import Transaction


class Entry:
    """One stored response. Using it does no I/O."""

    def __init__(self, row: models.Entry, body: bytes, screenshot: bytes | None, uses: Sequence[Use] = ()) -> None:
        self.row, self.body, self.screenshot, self._uses = row, body, screenshot, uses
        self.key, self.url, self.head, self.fetched = row.key, row.url, row.head, row.fetched
        self.origin, self.size = row.origin, row.size
        self.is_trimmed, self.must_refetch = row.layout is not None, row.wanted

    @classmethod
    def new(
        cls, key: bytes, url: str, head: Head, body: bytes, fetched: float, screenshot: bytes | None = None
    ) -> "Entry":
        """Make the entry for a download. It is not stored until it is saved."""
        return cls(new_entry(key, url, head, body, fetched, screenshot), body, screenshot)

    def renewed(self, head: Head, fetched: float) -> "Entry":
        """Return this entry as it is after the server has answered 304."""
        return Entry(replace(self.row, head=head, fetched=fetched), self.body, self.screenshot, self._uses)

    @cached_property
    def traces(self) -> list[Trace]:
        return [Trace.decode(use.trace) for use in self._uses if use.trace]

    @property
    def callbacks(self) -> Collection[Callback]:
        stamps = (json.loads(use.author[3:]) for use in self._uses if use.author.startswith(b"cb:"))
        return {Callback(spider, name, frozenset(strings)) for spider, name, strings in stamps}

    def page(self, url: str) -> Page | None:
        """Open the body for tracked reading, as served at this URL. Return None unless it is HTML."""
        if self.head.kind != HTML:
            return None
        return self.any_page(url)

    def any_page(self, url: str) -> Page:
        """Open the body as HTML, whatever it is."""
        return Page(document_of(self.row, self.body, url), self.traces)


@dataclass
class Save:
    """An entry as somebody had it, and what they did with it."""

    entry: Entry
    traces: list[tuple[Transaction, Trace]] = field(default_factory=list)
    callback: Callback | None = None
    downloaded: bool = False
    renewed: bool = False  # the server said that it hasn't changed
    must_refetch: bool = False
    rejected: bool = False  # take this version out instead
    is_script: bool = False  # a script's queries make no record until it reads something

    def lowered(self) -> saving.Save:
        by = self.callback
        spider = json.dumps([by.spider, by.name]).encode() if by else b""
        author = b"cb:" + json.dumps([by.spider, by.name, sorted(by.strings)]).encode() if by else b""
        uses = [
            (t, use_of(trace, spider, author, Kind.QUERIES if self.is_script and not trace.has_reads else Kind.READS))
            for t, trace in self.traces
        ]
        flags = self.downloaded, self.renewed, self.must_refetch, self.rejected
        return saving.Save(self.entry.row, self.entry.body, self.entry.screenshot, *flags, uses)
