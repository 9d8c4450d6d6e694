"""Save entries and their traces, whatever other writers have done to them since they were looked up."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ..model.head import HTML
from ..tracking.carry import Carrier
from ..tracking.moves import Contradiction, Moves
from ..tracking.trace import Callback, Trace, Transaction, merge
from . import edits, index, traces
from .bases import Body, pack_bodies
from .edits import NewTrace, Update
from .entry import Entry, Save, load, reads_alike, stored_head
from .models import ROOT_RECORD, EntryRow, Kind, Stored
from .packing import DAMAGE, checksum, compress
from .store import Store
from .superseding import supersede
from .templates import with_head


@dataclass
class _Pending:
    """A trace on its way into a row. It has a transaction if it is new, and otherwise its old timestamp."""

    trace: Trace
    kind: int
    callback: Callback | None
    transaction: Transaction | None = None
    ts: int = 0


@dataclass
class _Job:
    """The saves of one copy of a page."""

    save: Save
    pending: list[_Pending]
    download: Transaction = field(default_factory=Transaction)  # for the root record

    @property
    def key(self) -> bytes:
        return self.save.entry.key

    def needs_traces_of(self, row: EntryRow) -> bool:
        """Return whether planning takes the traces that a row has. A script that only adds one may have thousands."""
        if self.save.callback is not None:  # its traces may supersede some
            return True
        entry = self.save.entry
        return row.body != _body_name(entry) or not _is_same_page(row, entry)


def save_all(store: Store, saves: Sequence[Save]) -> None:
    """Write some saves. One whose entry changes between planning and writing is planned again."""
    with store.failures():
        for jobs in _rounds(saves):
            while jobs:
                overtaken = _write(store, jobs)
                jobs = [job for job in jobs if job.key in overtaken]


def _rounds(saves: Sequence[Save]) -> Iterator[list[_Job]]:
    """Split saves into runs in which no key comes twice. More traces on one copy of a page join its job."""
    jobs: dict[bytes, _Job] = {}
    for save in saves:
        pending = [
            _Pending(trace, save.kind_of(trace), save.callback, transaction) for transaction, trace in save.traces
        ]
        earlier = jobs.get(save.entry.key)
        if earlier and save.has_only_traces and _is_same_copy(earlier.save.entry, save.entry):
            earlier.pending += pending
            continue
        if earlier:
            yield list(jobs.values())
            jobs = {}
        jobs[save.entry.key] = _Job(save, pending)
    if jobs:
        yield list(jobs.values())


def _is_same_copy(first: Entry, second: Entry) -> bool:
    is_same_download = first.checksum == second.checksum and first.fetched == second.fetched
    return is_same_download and _body_name(first) == _body_name(second)


def _write(store: Store, jobs: list[_Job]) -> set[bytes]:
    """Plan some jobs and apply the plans. Return the keys of those that were overtaken."""
    pages = _stored_pages(store, jobs)
    planned = []
    for job in jobs:
        stored = pages.get(job.key)
        if update := _plan(store, job, stored):
            _supersede_earlier_traces(store, job, stored, update)
            planned.append((job, update))
    bodies = [
        Body.of(update.after, name, content, job.save.entry.description)
        for job, update in planned
        if update.after
        for name, content in update.contents.items()
    ]
    return edits.update(store, [update for _, update in planned], pack_bodies(store, bodies))


def _stored_pages(store: Store, jobs: list[_Job]) -> dict[bytes, Stored]:
    """Return what the jobs' keys have now. A page's list of traces is left empty unless its job needs them.

    It is fetched for all of them at once. Each query has to win the interpreter back from the crawl, so one for
    every page would hold the writer up.
    """
    rows = store.entries_by_key([job.key for job in jobs])
    pages = {key: Stored(row, []) for key, row in rows.items()}
    with_traces = [rows[job.key] for job in jobs if job.key in rows and job.needs_traces_of(rows[job.key])]
    for page in index.with_traces(store, with_traces):
        pages[page.row.key] = page
    return pages


def _supersede_earlier_traces(store: Store, job: _Job, stored: Stored | None, update: Update) -> None:
    """Amend a plan, so that earlier versions of the job's callback keep only what its new traces lack."""
    entry = job.save.entry
    callback = job.save.callback
    if callback is None or stored is None or update.after is None:
        return
    if update.after.body != _body_name(entry):  # the traces are compressed against a body that isn't at hand
        return

    inherited = [new.row for new in update.traces if new.is_inherited]
    old_rows = stored.traces if update.keeps_entry else inherited
    new_rows = [new.row for new in update.traces if not new.is_inherited and new.row.kind != Kind.ROOT]
    if not new_rows:
        return
    terms = store.terms_of(stored.traces) | update.terms
    superseded = supersede(old_rows, new_rows, callback, terms, entry.trimmed_body)

    update.superseded = {row.digest for row in superseded.rows}
    update.traces = [new for new in update.traces if not (new.is_inherited and new.row in superseded.rows)]
    if superseded.remainder is not None:
        update.traces.append(NewTrace(None, superseded.remainder.row))
        update.terms.update(superseded.remainder.terms)


def _plan(store: Store, job: _Job, stored: Stored | None) -> Update | None:
    """Decide what a job makes of the entry that its key has now."""
    save = job.save
    entry = save.entry
    if stored is None:  # a download, or a page that was evicted while it was in use
        has_records = save.downloaded or any(one.kind == Kind.READS for one in job.pending)
        return _put(store, job, before=None, inherited=[]) if has_records and not save.rejected else None
    row = stored.row
    if save.rejected:
        return Update(before=row, after=None) if row.checksum == entry.checksum else None
    if not _is_same_page(row, entry):
        return _meet_other_version(store, job, stored)
    if row.layout is not None and _has_more_of_the_page(job, stored):
        return _put_with_same_traces(store, job, stored)
    return _add_to(store, job, row)


def _is_same_page(row: EntryRow, entry: Entry) -> bool:
    if row.checksum != entry.checksum:
        return False
    head = stored_head(row)
    return head is not None and reads_alike(head, entry.head)


def _has_more_of_the_page(job: _Job, stored: Stored) -> bool:
    """Tell whether a job's copy should take the place of a trimmed one of the same page."""
    entry = job.save.entry
    row = stored.row
    if row.body == _body_name(entry):
        return False
    if entry.is_trimmed and entry.fetched != row.fetched:  # it is what was left of an earlier download
        return False
    if job.save.downloaded:
        return True
    # It has been trimmed while it was in use, perhaps with no knowledge of these reads.
    known = {traces.anonymous(each.digest) for each in stored.traces}
    made = (traces.encode(one.trace, one.kind, None).row.digest for one in job.pending if one.kind == Kind.READS)
    return not known.issuperset(made)


def _meet_other_version(store: Store, job: _Job, stored: Stored) -> Update:
    """Plan a job whose key now has another body, or one that is decoded in another way."""
    entry = job.save.entry
    row = stored.row
    # A 304 may name another charset, under which the same bytes are another page.
    is_decoded_anew = job.save.revalidated and row.checksum == entry.checksum and not entry.is_trimmed
    if job.save.downloaded or is_decoded_anew:
        return _put(store, job, stored, _carried(_traces_of(_load_for_traces(store, stored)), entry))

    # Somebody has fetched another version while this one was in use.
    newer = load(store, stored)
    if newer is not None and not newer.is_trimmed:
        return _add_to(store, _Job(Save(newer), _carried(job.pending, newer)), row)
    if newer is not None and not entry.is_trimmed and _can_serve_both(entry, newer):
        return _put(store, job, stored, _carried(_traces_of(newer), entry))
    # This changes nothing, but has the job planned again if the row has gone stale, and its body with it.
    return Update(before=row, after=row, seen=stored.traces)


def _load_for_traces(store: Store, stored: Stored) -> Entry | None:
    """Load an entry for the sake of its traces. Most of a whole page's can be read even if its body is damaged."""
    entry = load(store, stored)
    if entry is None and stored.row.layout is None:
        return Entry.unpack(stored, b"", store.terms_of(stored.traces))
    return entry


def _can_serve_both(whole: Entry, trimmed: Entry) -> bool:
    """Tell whether a whole page gives all the answers that a trimmed one of another version has."""
    try:
        Moves(merge(trimmed.traces), trimmed.document(), whole.document())
    except Contradiction:
        return False
    return (whole.head.status, whole.head.kind) == (trimmed.head.status, trimmed.head.kind)


def _put(store: Store, job: _Job, before: Stored | None, inherited: list[_Pending]) -> Update:
    """Plan to store a job's copy as a new entry."""
    entry = job.save.entry
    update = Update(before=None, after=_row(store, job.save), contents=_contents(entry))
    if before is not None:
        update.before = before.row
        update.seen = before.traces
        if not job.save.downloaded:  # a download makes a root record of its own
            update.traces += [NewTrace(None, row) for row in before.traces if row.kind == Kind.ROOT]
    _plan_traces(update, job, [*inherited, *job.pending], entry.trimmed_body)
    return update


def _put_with_same_traces(store: Store, job: _Job, trimmed: Stored) -> Update:
    """Plan to put a job's copy in the place of a trimmed one of the same page, whose traces hold for it as they are."""
    update = _put(store, job, before=trimmed, inherited=[])
    old_body = store.read(trimmed.row)
    if old_body is None:  # its traces were compressed against that
        return update
    terms = store.terms_of(trimmed.traces)
    inherited = []
    for row in trimmed.traces:
        if row.kind != Kind.ROOT and terms.keys() >= set(row.blobs):
            with suppress(*DAMAGE):
                inherited.append(NewTrace(None, traces.repacked(row, old_body, job.save.entry.trimmed_body)))
    update.traces = inherited + update.traces
    update.terms.update(terms)
    return update


def _add_to(store: Store, job: _Job, row: EntryRow) -> Update:
    """Plan to add a job's traces to the entry that has the same page."""
    save = job.save
    entry = save.entry
    update = Update(before=row, after=row._replace(must_refetch=row.must_refetch or save.must_refetch))
    if save.downloaded:
        update.after = _row(store, save)._replace(id=row.id)
        update.contents = _contents(entry)
    elif save.revalidated:
        must_refetch = row.must_refetch or save.must_refetch or entry.must_refetch
        update.after = with_head(
            store, row._replace(fetched=entry.fetched, must_refetch=must_refetch), entry.description
        )
    # The row may have another body by now. Traces that are compressed against none can be read with any.
    trimmed_body = entry.trimmed_body if row.body == _body_name(entry) else b""
    _plan_traces(update, job, job.pending, trimmed_body)
    return update


def _plan_traces(update: Update, job: _Job, pending: Iterable[_Pending], trimmed_body: bytes) -> None:
    """Add to a plan the rows of some traces, and a download's root record."""
    if job.save.downloaded:
        update.traces.append(NewTrace(job.download, ROOT_RECORD))
    for one in pending:
        row, terms = traces.encode(one.trace, one.kind, one.callback, trimmed_body)
        update.traces.append(NewTrace(one.transaction, row._replace(ts=one.ts)))
        update.terms.update(terms)


def _row(store: Store, save: Save) -> EntryRow:
    entry = save.entry
    picture = checksum(entry.screenshot) if entry.screenshot else None
    layout = compress(entry.layout.encode()) if entry.layout else None
    without_head = EntryRow(
        key=entry.key,
        url=entry.url,
        head=b"",
        fetched=entry.fetched,
        checksum=entry.checksum,
        size=entry.size,
        body=_body_name(entry),
        screenshot=picture,
        layout=layout,
        must_refetch=save.must_refetch,
    )
    return with_head(store, without_head, entry.description)


def _body_name(entry: Entry) -> bytes:
    return entry.stored.row.body if entry.stored else entry.checksum


def _contents(entry: Entry) -> dict[bytes, bytes]:
    """Return an entry's body and its screenshot, by the names of their blobs."""
    contents = {_body_name(entry): entry.body}
    if entry.screenshot:
        contents[checksum(entry.screenshot)] = entry.screenshot
    return contents


def _traces_of(entry: Entry | None) -> list[_Pending]:
    if entry is None:
        return []
    return [_Pending(trace, row.kind, trace.callback, ts=row.ts) for row, trace in entry.decoded]


def _carried(pending: list[_Pending], whole: Entry) -> list[_Pending]:
    """Return the traces of another version of a page as they would have been on this one."""
    if whole.head.kind != HTML:
        return [replace(one, trace=Trace(whole=one.trace.whole)) for one in pending]
    document = whole.document()
    pending = [replace(one, trace=one.trace.with_ids()) for one in pending]
    # Ids from different versions of the parsers can't be mixed, so each version has a carrier of its own.
    carriers = {}
    for versions in {one.trace.versions for one in pending}:
        carriers[versions] = Carrier(document, merge(one.trace for one in pending if one.trace.versions == versions))
    return [replace(one, trace=carriers[one.trace.versions].carry(one.trace)) for one in pending]
