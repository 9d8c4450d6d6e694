"""How each spider last saw each page. That is remembered even after the page's entry has been evicted."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...store.store import Store
from ...store.writing import WriteTransaction
from .tables import last_seen

NEW, CHANGED, GONE, UNCHANGED = STATUSES = ("new", "changed", "gone", "unchanged")
# A row is named by this much of its page's name, and then the spider's id. Earlier formats named no spider.
NAME_BYTES = 8
EVERY_SPIDER = b""

_OF_A_PAGE = sa.select(last_seen).where(
    last_seen.c.policy == sa.bindparam("policy"), last_seen.c.name.between(sa.bindparam("first"), sa.bindparam("last"))
)


class LastSeen(NamedTuple):
    """A page as a spider last saw it. It is filed under the page's name, which is the same however it is reached."""

    key: bytes  # of the entry that it was stored as
    digests: bytes  # of its body, of what was read, and of what the callback yielded
    status: str  # the last one other than unchanged, if there was any
    crawl: int  # the number under which that status is listed, or 0 if it isn't
    spider: bytes = EVERY_SPIDER


def by_spider(store: Store, name: bytes) -> dict[bytes, LastSeen]:
    """Return what is remembered of a page, by the id of each spider that has checked it."""
    span = {"policy": store.id, "first": name[:NAME_BYTES], "last": name[:NAME_BYTES] + b"\xff" * NAME_BYTES}
    with store.failures():
        return {seen.spider: seen for row in store.database.quick_rows(_OF_A_PAGE, span) if (seen := _of(name, row))}


def locked(write: WriteTransaction, spider: bytes, names: Collection[bytes]) -> dict[bytes, LastSeen]:
    """Return how a spider last saw these pages, inside a write."""
    full = {name[:NAME_BYTES] + whose: name for name in names for whose in (EVERY_SPIDER, spider)}
    rows = write.select(sa.select(last_seen).where(last_seen.c.policy == write.policy), last_seen.c.name, full)
    return {full[row.name]: _of(full[row.name], row) for row in sorted(rows)}


def put(write: WriteTransaction, pages: Mapping[bytes, LastSeen]) -> None:
    """Add or replace how some pages were last seen, by their names."""
    rows = [row_of(name, seen) for name, seen in pages.items()]
    mine = sa.delete(last_seen).where(last_seen.c.policy == write.policy)
    write.change(mine, last_seen.c.name, [row["name"] for row in rows])
    write.insert(last_seen, rows)


def row_of(name: bytes, seen: LastSeen) -> dict[str, Any]:
    """Return a row's columns. Most entries have the page's name as their key, which then takes no room."""
    row = {"name": name[:NAME_BYTES] + seen.spider, "key": b"" if seen.key == name else seen.key}
    return {**row, "digests": seen.digests, "status": STATUSES.index(seen.status), "crawl": seen.crawl}


def _of(name: bytes, row: Any) -> LastSeen:
    _, row_name, key, digests, status, crawl = row
    return LastSeen(key or name, digests, STATUSES[status], crawl, row_name[NAME_BYTES:])
