"""Take bases out of use, so that nothing is left of a page that the user has deleted.

A base holds the text of the pages that it was made from, and stays for as long as others depend on it. Under a budget
that is only a cost. After `scrapy bcache delete`, it would be a leak.
"""

from collections.abc import Collection

import sqlalchemy as sa

from .bases import Body, pack_bodies, whole_body
from .database import batched
from .models import EntryRow
from .schema import blobs
from .store import Store

PAGES_AT_ONCE = 100


def sources(store: Store) -> dict[bytes, list[str]]:
    """Return the name of each blob that is or was a base, with the URLs of the pages whose text it holds."""
    columns = [blobs.c.id, blobs.c.name, blobs.c.source]
    rows = store.scan(blobs, [blobs.c.id], blobs.c.source.is_not(None), columns=columns)
    return {row.name: row.source.split("\n") for row in rows}


def dissolve(store: Store, bases: Collection[bytes]) -> None:
    """Pack all that depends on these bases anew. They then go, as nothing needs them."""
    own_blobs = sa.update(blobs).where(blobs.c.policy == store.id)
    with store.writing() as write:  # from now on, no page is packed against them
        write.change(own_blobs.values(serves=None), blobs.c.name, bases)

    dependent_blobs = _blobs_that_depend_on(store, bases)
    dependent_pages = (row for row in store.entry_rows() if row.base in bases or row.body in dependent_blobs)
    for rows in batched(dependent_pages, PAGES_AT_ONCE):
        dependent_blobs -= _repack_pages(store, rows, bases)
    for names in batched(dependent_blobs, PAGES_AT_ONCE):  # what is left are bases whose own page has gone
        _repack_blobs(store, names)

    # A base that another entry has as its body stays, but mustn't name the deleted page.
    with store.writing() as write:
        write.change(own_blobs.values(source=None).where(blobs.c.refs > 0), blobs.c.name, bases)


def _blobs_that_depend_on(store: Store, bases: Collection[bytes]) -> set[bytes]:
    columns = [blobs.c.id, blobs.c.name, blobs.c.base]
    rows = store.scan(blobs, [blobs.c.id], blobs.c.base.is_not(None), columns=columns)
    return {row.name for row in rows if row.base in bases}


def _repack_pages(store: Store, rows: list[EntryRow], bases: Collection[bytes]) -> set[bytes]:
    """Pack the bodies of some entries anew, and return their names."""
    bodies = [body for row in rows if (body := whole_body(store, row))]
    contents = {body.name: body.content for body in bodies}
    with store.failures(), store.writing(pack_bodies(store, bodies, again=True)) as write:
        # The write itself replaces the blobs. A body that is in its entry's row has to be taken out of there.
        current = write.entries_by_key(body.key for body in bodies).values()
        inline = [row for row in current if row.base in bases and row.body in contents]
        write.supply({row.body: contents[row.body] for row in inline})
        write.update_entries([(row, row._replace(data=None, base=None)) for row in inline])
    return set(contents)


def _repack_blobs(store: Store, names: list[bytes]) -> None:
    with store.failures():
        bodies = []
        for name in names:
            content = store.blobs.read(name)
            if content is not None:
                bodies.append(Body(name, content))
        with store.writing(pack_bodies(store, bodies, again=True)):
            pass  # the write itself replaces them
