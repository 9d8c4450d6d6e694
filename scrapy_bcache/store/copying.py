"""Copy a policy between local and shared storage."""

import shutil

import sqlalchemy as sa

from ..errors import ConfigError
from . import history, index
from .bases import Body, pack_bodies
from .database import BATCH, batched
from .files import open_files
from .location import Location, make_private_folder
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
        old, new = source.location.folder / "settings.yaml", target.folder / "settings.yaml"
        with store.failures():
            if old.exists() and not new.exists():
                make_private_folder(target.folder)
                shutil.copyfile(old, new)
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
    there = index.by_key(target, [page.row.key for page in pages])
    with source.failures():
        read = [(page, _bodies(source, page)) for page in pages if page.traces and page.row.key not in there]
        terms = index.terms_of(source, (row for page in pages for row in page.traces))
    bodies = [body for _, own in read for body in own]
    with target.failures(), target.writing(pack_bodies(target, bodies)) as write:
        there = write.entries_by_key([page.row.key for page in pages])
        new = [page for page, own in read if own and page.row.key not in there and terms.keys() >= page.terms]
        write.supply({body.name: body.content for body in bodies})
        write.offer_terms(terms)
        entry_ids = write.add_entries([page.row._replace(data=None, base=None) for page in new])
        write.add_traces([(entry_ids[page.row.key], row) for page in new for row in page.traces])
        write.clock = max([write.clock, *(page.traces[-1].ts for page in new)])
    return len(new)


def _bodies(source: Store, page: Stored) -> list[Body]:
    """Return a page's body and screenshot, or nothing if it is damaged. The target gives them bases of its own."""
    row = page.row
    try:
        head = row.decode_head()
    except DAMAGE:
        return []
    contents = {row.body: source.read(row)}
    if row.screenshot:
        contents[row.screenshot] = source.blobs.read(row.screenshot)
    # Format 1 didn't note which pages are private, so only those that have had to do with bases may become one.
    head.private |= not (row.base or any(blob.base or blob.source for blob in source.blob_rows(row.blobs).values()))
    bodies = [Body.of(row, name, content, head) for name, content in contents.items() if content is not None]
    return bodies if len(bodies) == len(contents) else []


def _copy_memos(source: Store, target: Store) -> None:
    known = sa.select(memos.c.name).where(memos.c.policy == target.id)
    for rows in batched(source.scan(memos, [memos.c.name]), BATCH):
        with target.writing() as write:
            there = {name for (name,) in write.select(known, memos.c.name, [row.name for row in rows])}
            write.insert(memos, [{"name": row.name, "value": row.value} for row in rows if row.name not in there])
