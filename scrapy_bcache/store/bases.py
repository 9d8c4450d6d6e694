"""Compress whole pages against an earlier page of their site, which is called their base."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

import sqlalchemy as sa

from ..head import Head
from .blobs import Packed
from .database import batched
from .models import EntryRow, decode_head
from .packing import DAMAGE, NO_BASE, PAGE_LEVEL, QUICK_LEVEL, Base
from .schema import blobs
from .store import Store

MIN_BASE_BYTES, MAX_BASE_BYTES = 256, 4 * 2**20
PAGES_AT_ONCE = 100


class Body(NamedTuple):
    """Bytes to be stored. Those of a whole page come with its URL and head."""

    name: bytes
    content: bytes
    url: str = ""
    head: Head | None = None


def pack_bodies(store: Store, bodies: Sequence[Body], again: bool = False) -> list[Packed]:
    """Pack bodies for `Store.writing`. Those that are stored and sound are left out, unless `again` is set."""
    stored = store.blob_rows([body.name for body in bodies])
    groups = {body.name: _groups(store, body) for body in bodies}
    serving = _serving(store, {group for each in groups.values() for group in each})
    done: dict[bytes, Packed] = {}
    for body in bodies:
        old = stored.get(body.name)
        if body.name in done or (old and not again and store.blobs.checked(old) is not None):
            continue
        # Giving a base to what is a base itself could make a loop.
        own_groups = [] if old and (old.dependents or old.serves) else groups[body.name]
        base, vacancy = NO_BASE, None
        for group in own_groups:
            name = serving.get(group, b"")
            content = done[name].content if name in done else name and store.blobs.shared(name)
            if content:
                base = Base(name, content)
                break
            vacancy = group
        # What is left of a page beside its base is a few blocks, of which half a block would be a large share.
        in_blocks = bool(base.name) and not store.is_remote
        packed = Packed.of(body.name, body.content, base, PAGE_LEVEL if groups[body.name] else QUICK_LEVEL, in_blocks)
        if vacancy and _may_be_base(body):
            serving[vacancy] = body.name
            packed = packed._replace(row=packed.row._replace(serves=vacancy, source=body.url))
        done[body.name] = packed._replace(replaces=old is not None)
    return list(done.values())


def _groups(store: Store, body: Body) -> list[bytes]:
    """Name the pages that this one is likely to resemble: those in the same section of its site, then the site's."""
    if body.head is None or body.head.kind == "binary" or not 0 < len(body.content) <= MAX_BASE_BYTES:
        return []
    parts = urlsplit(body.url)
    first, *others = parts.path.strip("/").split("/")
    site = f"{store.id} {parts.netloc} {body.head.kind}"
    section = f"{site} {bool(first) + len(others)} {first if others and first.isalpha() else ''}"
    return [hashlib.blake2b(group.encode(errors="replace"), digest_size=8).digest() for group in (section, site)]


def _may_be_base(body: Body) -> bool:
    head = body.head
    return head is not None and head.status == 200 and not head.private and len(body.content) >= MIN_BASE_BYTES


def _serving(store: Store, groups: Collection[bytes]) -> dict[bytes, bytes]:
    select = sa.select(blobs.c.serves, blobs.c.name, blobs.c.policy).order_by(blobs.c.id)
    return {row.serves: row.name for row in store.select(select, blobs.c.serves, groups) if row.policy == store.id}


def sources(store: Store) -> Iterable[tuple[bytes, str]]:
    """Yield the name of each blob that is or was a base, with the URL of its page."""
    columns = [blobs.c.id, blobs.c.name, blobs.c.source]
    return (row[1:] for row in store.scan(blobs, columns[:1], blobs.c.source.is_not(None), columns=columns))


def dissolve(store: Store, names: Collection[bytes]) -> None:
    """Pack the pages that depend on these bases anew, so that nothing of a deleted page is left."""
    with store.writing() as write:
        write.change(sa.update(blobs).values(serves=None).where(blobs.c.policy == store.id), blobs.c.name, names)
    columns = [blobs.c.id, blobs.c.name, blobs.c.base]
    every = store.scan(blobs, columns[:1], blobs.c.base.is_not(None), columns=columns)
    dependents = {row.name for row in every if row.base in names}
    pages = (row for row in store.entry_rows() if row.body in dependents) if dependents else ()
    for batch in batched(pages, PAGES_AT_ONCE):
        _pack_again(store, [(row.body, row) for row in batch if row.body in dependents])
        dependents -= {row.body for row in batch}
    for rest in batched(dependents, PAGES_AT_ONCE):  # bases whose own page has gone
        _pack_again(store, [(name, None) for name in rest])
    with store.writing() as write:
        write.change(sa.update(blobs).values(source=None).where(blobs.c.policy == store.id), blobs.c.name, names)


def _pack_again(store: Store, pages: list[tuple[bytes, EntryRow | None]]) -> None:
    bodies = []
    for name, row in pages:
        if (content := store.read(name)) is not None:
            try:
                bodies.append(Body(name, content, row.url, decode_head(row.head)) if row else Body(name, content))
            except DAMAGE:
                bodies.append(Body(name, content))
    with store.failures(), store.writing(pack_bodies(store, bodies, again=True)):
        pass
