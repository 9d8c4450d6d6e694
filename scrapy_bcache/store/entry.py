"""An entry is one stored response, as crawls, scripts and commands see it. A save is what they did with one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from ..model.head import HTML, Head
from ..model.keys import without_userinfo
from ..model.notes import Description, Notes
from ..tracking import causes
from ..tracking.document import Content, Document
from ..tracking.html.layout import Layout
from ..tracking.page import Page
from ..tracking.trace import Callback, Trace, Transaction
from . import traces
from .models import BlobRow, EntryRow, Kind, Stored, TraceRow
from .packing import DAMAGE, checksum, decompress
from .store import Store, Touch

MAX_COMPARED = 32  # with more traces than this on an entry, a digest finds an equal one sooner than comparing does


class StoredTrace(NamedTuple):
    """A trace with the row that it is stored in, which has its kind and its timestamp."""

    row: TraceRow
    trace: Trace


@dataclass(eq=False, repr=False)
class Entry:
    """A response with the traces of those who have read it. Using it does no I/O."""

    key: bytes
    url: str
    head: Head
    notes: Notes
    content: Content  # the body, which may not have been decompressed yet
    fetched: float
    checksum: bytes  # of the body as it was downloaded
    size: int  # and its length
    screenshot: bytes | None = None
    layout: Layout | None = None  # set if it is trimmed
    must_refetch: bool = False  # the next crawl is to download it whole
    stored: Stored | None = None  # the rows that it came from
    terms: Mapping[bytes, bytes] = field(default_factory=dict)  # the queries and callbacks that those name

    @classmethod
    def new(cls, key: bytes, url: str, head: Head, notes: Notes, body: bytes, fetched: float) -> "Entry":
        """Make the entry for a download. It is not stored until it is saved."""
        return cls(
            key=key,
            url=without_userinfo(url),
            head=head,
            notes=notes,
            content=body,
            fetched=fetched,
            checksum=checksum(body),
            size=len(body),
        )

    @classmethod
    def unpack(
        cls, stored: Stored, content: Content, terms: Mapping[bytes, bytes], screenshot: bytes | None = None
    ) -> "Entry | None":
        """Make an entry from its rows and the contents of their blobs. Return None if the rows are damaged."""
        row = stored.row
        try:
            head, notes = row.describe()
            layout = Layout.decode(decompress(row.layout)) if row.layout else None
        except DAMAGE:
            return None
        needs_other_libraries = layout is not None and layout.is_outdated
        return cls(
            key=row.key,
            url=row.url,
            head=head,
            notes=notes,
            content=content,
            fetched=row.fetched,
            checksum=row.checksum,
            size=row.size,
            screenshot=screenshot,
            layout=layout,
            must_refetch=bool(row.must_refetch) or needs_other_libraries,
            stored=stored,
            terms=terms,
        )

    def revalidated(self, head: Head, fetched: float) -> "Entry":
        """Return this entry as it is after the server has answered 304.

        If the new head names another charset, the same bytes are another text. A whole page then drops its traces,
        which hold the old text. A trimmed one has no bytes to decode anew, so it keeps its head until it is downloaded.
        """
        if reads_alike(head, self.head):
            return replace(self, head=head, fetched=fetched)
        if self.is_trimmed:
            return replace(self, fetched=fetched, must_refetch=True)
        return replace(self, head=head, fetched=fetched, stored=None)

    def with_extra(self, name: str, value: Any) -> "Entry":
        """Return this entry with some JSON data that a handler will need to restore its response."""
        return replace(self, notes=self.notes._replace(extras={**self.notes.extras, name: value}))

    @property
    def description(self) -> Description:
        """Its head and its notes, as they are stored together."""
        return Description(self.head, self.notes)

    @property
    def body(self) -> bytes:
        """The body as it was downloaded, or the markup that trimming has left."""
        return bytes(self.content)

    @property
    def is_trimmed(self) -> bool:
        return self.layout is not None

    @property
    def trimmed_body(self) -> bytes:
        """The body if it is trimmed, and otherwise nothing. Traces are compressed against it."""
        return self.body if self.is_trimmed else b""

    @cached_property
    def decoded(self) -> Sequence[StoredTrace]:
        """Its sound traces with their rows, oldest first. The root record isn't among them, as it has no trace."""
        if self.stored is None:
            return []
        # Only a numbered trace needs the document, and only when it is asked for its ids.
        make_document = partial(Document, self.url, self.content, self.head.encoding or "utf-8")
        sound = []
        for row in self.stored.traces:
            if row.kind == Kind.ROOT:
                continue
            trace = traces.decode(row, self.terms, self.trimmed_body, make_document)
            if trace is not None:
                sound.append(StoredTrace(row, trace))
        return sound

    @property
    def traces(self) -> list[Trace]:
        """Oldest first. They are shared, and must not be changed."""
        return [stored.trace for stored in self.decoded]

    @property
    def callbacks(self) -> Collection[Callback]:
        """Those that made its traces."""
        rows = self.stored.traces if self.stored else []
        return {callback for row in rows if (callback := traces.callback_of(row, self.terms))}

    def document(self, url: str | None = None) -> Document:
        """Return the body as a document served at this URL, which is by default its own.

        If a browser has ended up elsewhere, it is that URL which its links are relative to.
        """
        served_at = self.head.final_url or url or self.url
        encoding = self.head.encoding or "utf-8"
        return Document(served_at, self.content, encoding, self.layout, self.notes.is_unsteered)

    def page(self, url: str) -> Page | None:
        """Open the body for tracked reading, as served at this URL. Return None unless it is HTML."""
        if self.head.kind != HTML:
            return None
        page = Page(self.document(url), self.traces)
        if self.notes.never_trim == causes.ODD_SPACE:  # its tree depends on what the spider does first
            page.hand_over(causes.ODD_SPACE)
        return page


@dataclass
class Save:
    """An entry as somebody had it, and what they did with it."""

    entry: Entry
    traces: list[tuple[Transaction, Trace]] = field(default_factory=list)  # each with the one that has made it
    callback: Callback | None = None  # in which those were made
    downloaded: bool = False
    revalidated: bool = False  # the body is the stored one, but the head or the notes are new, as after a 304
    must_refetch: bool = False  # the next crawl is to download it whole
    rejected: bool = False  # take this version out instead
    is_script: bool = False  # a script's queries make no record until it reads something

    @property
    def has_only_traces(self) -> bool:
        return not (self.downloaded or self.revalidated or self.must_refetch or self.rejected)

    def kind_of(self, trace: Trace) -> Kind:
        """Return the kind of row that one of its traces is stored in."""
        return Kind.QUERIES if self.is_script and not trace.has_reads else Kind.READS

    def repeats(self) -> list[Touch] | None:
        """If all its traces are stored already, as in a replay, return the timestamps to move. Otherwise return None.

        That spares a replay the encoding of its traces, and the import of all that a real write needs.
        """
        stored = self.entry.stored
        if stored is None or self.downloaded or self.rejected:
            return None
        if len(stored.traces) > MAX_COMPARED:
            return None
        touches = []
        for transaction, trace in self.traces:
            row = self._row_that_has(trace)
            if row is None:
                return None
            touches.append(Touch(stored.row.id, row.digest, transaction))
        return touches

    def _row_that_has(self, trace: Trace) -> TraceRow | None:
        """Return the row in which this save's callback has stored an equal trace before."""
        kind = self.kind_of(trace)
        for row, old in self.entry.decoded:
            if row.kind == kind and old.callback == self.callback and (old is trace or old == trace):
                return row
        return None


def load(store: Store, stored: Stored, blob: BlobRow | None = None) -> Entry | None:
    """Read the blobs of an entry's rows. Return None if any part of the response is missing or damaged.

    `blob` is the row of its body's blob, if the lookup has brought that along.
    """
    row = stored.row
    with store.failures():
        content = store.blobs.body_of(row, blob)
        if content is None:
            return None
        screenshot = None
        if row.screenshot:
            screenshot = store.blobs.read(row.screenshot)
            if screenshot is None:
                return None
        return Entry.unpack(stored, content, store.terms_of(stored.traces), screenshot)


def stored_description(row: EntryRow) -> Description | None:
    """Return a row's head and notes, or None if they are damaged."""
    try:
        return row.describe()
    except DAMAGE:
        return None


def stored_head(row: EntryRow) -> Head | None:
    """Return a row's head, or None if it is damaged."""
    description = stored_description(row)
    return description.head if description else None


def reads_alike(first: Head, second: Head) -> bool:
    """Tell whether the same bytes make the same text under both heads."""
    return (first.kind, first.encoding) == (second.kind, second.encoding)
