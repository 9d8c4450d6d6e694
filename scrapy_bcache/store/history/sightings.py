"""What is remembered of each page that was checked, even after its entry has been evicted."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from ..store import Store
from ..writing import WriteTransaction
from .tables import sightings

NEW, CHANGED, GONE, UNCHANGED = STATUSES = ("new", "changed", "gone", "unchanged")
NAME_BYTES = 8

_ONE = sa.select(sightings).where(
    sightings.c.policy == sa.bindparam("policy"), sightings.c.name == sa.bindparam("name")
)


class Sighting(NamedTuple):
    """A page as it was last seen. It is filed under the page's name, which is the same however it is reached."""

    key: bytes  # of the entry that it was stored as
    digests: bytes  # of its body and of what was read
    status: str  # the last one other than unchanged, if there was any
    crawl: int  # the number under which that status is listed, or 0 if it isn't


def sighting_of(store: Store, name: bytes) -> Sighting | None:
    """Return what is remembered of a page."""
    with store.failures():
        rows = store.database.quick_rows(_ONE, {"policy": store.id, "name": name[:NAME_BYTES]})
    return _sighting(name, rows[0]) if rows else None


def locked_sightings(write: WriteTransaction, names: Collection[bytes]) -> dict[bytes, Sighting]:
    """Return what is remembered of these pages, inside a write."""
    full = {name[:NAME_BYTES]: name for name in names}
    rows = write.select(sa.select(sightings).where(sightings.c.policy == write.policy), sightings.c.name, full)
    return {full[row.name]: _sighting(full[row.name], row) for row in rows}


def put_sightings(write: WriteTransaction, seen: Mapping[bytes, Sighting]) -> None:
    """Add or replace sightings, by name."""
    mine = sa.delete(sightings).where(sightings.c.policy == write.policy)
    write.change(mine, sightings.c.name, [name[:NAME_BYTES] for name in seen])
    write.insert(sightings, [row_of(name, sighting) for name, sighting in seen.items()])


def row_of(name: bytes, sighting: Sighting) -> dict[str, Any]:
    """Return a sighting's columns. Most entries have the page's name as their key, which then takes no room."""
    key = b"" if sighting.key == name else sighting.key
    return {**sighting._asdict(), "name": name[:NAME_BYTES], "key": key, "status": STATUSES.index(sighting.status)}


def _sighting(name: bytes, row: Any) -> Sighting:
    _, _, key, digests, status, crawl = row
    return Sighting(key or name, digests, STATUSES[status], crawl)
