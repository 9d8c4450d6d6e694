"""Copy a policy between local and shared storage."""

import shutil

import sqlalchemy as sa

from ..errors import ConfigError
from ..model.notes import Description
from . import history, index
from .bases import Body, pack_bodies
from .database import BATCH, batched
from .files import open_files
from .location import SETTINGS_FILE, Location, make_private_folder
from .models import Stored
from .opening import open_store
from .packing import DAMAGE
from .schema import entries, memos, policies
from .store import PAGES_OF_FORMAT_3, Store

PAGES_AT_ONCE = 100


def copy_policy(source: Store, target: Location) -> int:
    """Return the number of pages copied. Those that the target has are skipped, so a copy can be resumed."""
    if open_files(target).label == source.files.label:
        # Each would take the other's files for orphans.
        raise ConfigError("the copy needs files of its own; give it another name or another data URL")
    with open_store(target, create=True) as store:
        if store.database.label == source.database.label:
            raise ConfigError(f"{source.database.label} is both the source and the target")
        _adopt_salt(source, store)
        pages = index.with_traces(source, source.entry_rows())
        count = sum(_copy_pages(source, store, batch) for batch in batched(pages, PAGES_AT_ONCE))
        history.copy(source, store)
        if source.format == 3:  # it is open only for reading, and so no migration has left the memo
            store.remember(PAGES_OF_FORMAT_3, b"1")
        _copy_memos(source, store)
        with store.failures():
            _copy_settings(source.location, target)
    return count


def _adopt_salt(source: Store, target: Store) -> None:
    """Give the target the source's salt, since keys are salted hashes and can't be made again."""
    with target.writing() as write:
        any_entry = sa.select(entries.c.id).where(entries.c.policy == target.id).limit(1)
        if target.salt != source.salt and write.connection.scalar(any_entry) is not None:
            raise ConfigError(f"{target.database.label} already holds other pages; copy to a new policy")
        write.connection.execute(sa.update(policies).where(policies.c.id == target.id).values(salt=source.salt))
    target.salt = source.salt


def _copy_pages(source: Store, target: Store, pages: list[Stored]) -> int:
    """Copy those of some pages that are sound and that the target lacks, and return their number."""
    terms = source.terms_of(trace for page in pages for trace in page.traces)
    already_there = target.entries_by_key([page.row.key for page in pages])
    sound = []
    bodies: list[Body] = []
    for page in pages:
        # A page with no record at all has been deleted since its row was read.
        has_sound_traces = bool(page.traces) and terms.keys() >= page.terms
        if has_sound_traces and page.row.key not in already_there:
            with source.failures():
                own_bodies = _bodies(source, page)
            if own_bodies:
                sound.append(page)
                bodies += own_bodies

    with target.failures(), target.writing(pack_bodies(target, bodies)) as write:
        stored_meanwhile = write.entries_by_key([page.row.key for page in sound])
        new = [page for page in sound if page.row.key not in stored_meanwhile]
        write.supply({body.name: body.content for body in bodies})
        write.offer_terms(terms)
        # An inline body was packed against the source's base. The write puts the target's own in its place.
        entry_ids = write.add_entries([page.row._replace(data=None, base=None) for page in new])
        traces = [(entry_ids[page.row.key], trace) for page in new for trace in page.traces]
        write.add_traces(traces)
        # What the target stamps from now on must be later than these, whatever its own clock says.
        write.clock = max([write.clock, *(trace.ts for _, trace in traces)])
    return len(new)


def _bodies(source: Store, page: Stored) -> list[Body]:
    """Return a page's body and screenshot, or nothing if it is damaged. The target gives them bases of its own."""
    row = page.row
    try:
        head, notes = row.describe()
    except DAMAGE:
        return []
    contents = {row.body: source.read(row)}
    if row.screenshot:
        contents[row.screenshot] = source.blobs.read(row.screenshot)
    # Format 1 didn't note which pages are private, so only those that have had to do with bases may become one.
    has_base = row.base or any(blob.base or blob.source for blob in source.blob_rows(row.blobs).values())
    description = Description(head, notes._replace(private=notes.private or not has_base))
    bodies = [Body.of(row, name, content, description) for name, content in contents.items() if content is not None]
    return bodies if len(bodies) == len(contents) else []


def _copy_memos(source: Store, target: Store) -> None:
    known = sa.select(memos.c.name).where(memos.c.policy == target.id)
    for rows in batched(source.scan(memos, [memos.c.name]), BATCH):
        with target.writing() as write:
            there = {name for (name,) in write.select(known, memos.c.name, [row.name for row in rows])}
            write.insert(memos, [{"name": row.name, "value": row.value} for row in rows if row.name not in there])


def _copy_settings(source: Location, target: Location) -> None:
    old = source.folder / SETTINGS_FILE
    new = target.folder / SETTINGS_FILE
    if old.exists() and not new.exists():
        make_private_folder(target.folder)
        shutil.copyfile(old, new)
