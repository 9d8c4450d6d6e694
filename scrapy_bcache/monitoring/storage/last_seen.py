"""How each spider last saw each page. That is remembered even after the page's entry has been evicted.

A page is filed under its *name*, which is the same however a crawl reaches it. Its entry's key may not be.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...store.store import Store
from ...store.writing import WriteTransaction
from ..words import Status
from .tables import delete_where_in, last_seen, select_where_in

NAME_BYTES = 8  # a row is named by this much of its page's name, and then the spider's id
DIGEST_BYTES = 5
EVERY_SPIDER = b""  # stands for the spider's id in the rows of formats 1 and 2, which named none
UNLISTED = 0  # stands for the crawl of a status that is in no list of changes

_STATUS_BY_CODE = (Status.NEW, Status.CHANGED, Status.GONE, Status.UNCHANGED)
_ROWS_OF_A_PAGE = sa.select(last_seen).where(
    last_seen.c.policy == sa.bindparam("policy"),
    last_seen.c.name.between(sa.bindparam("first"), sa.bindparam("last")),
)


class Digests(NamedTuple):
    """What is enough to know a version of a page again, at three levels. Format 1 kept none."""

    body: bytes = b""
    answers: bytes = b""  # of what the callback read
    output: bytes = b""  # of what it yielded; see `Output.digest`

    @classmethod
    def from_bytes(cls, joined: bytes) -> "Digests":
        return cls(joined[:DIGEST_BYTES], joined[DIGEST_BYTES : 2 * DIGEST_BYTES], joined[2 * DIGEST_BYTES :])


class LastSeen(NamedTuple):
    """A page as a spider last saw it."""

    key: bytes  # of the entry that it was stored as
    digests: Digests
    status: Status  # the last one other than unchanged, if there was any
    crawl: int  # the number under which that status is listed
    spider: bytes = EVERY_SPIDER


def by_spider(store: Store, name: bytes) -> dict[bytes, LastSeen]:
    """Return what is remembered of a page, by the id of each spider that has checked it."""
    prefix = name[:NAME_BYTES]
    parameters = {"policy": store.id, "first": prefix, "last": prefix + b"\xff" * NAME_BYTES}
    with store.failures():
        rows = store.database.quick_rows(_ROWS_OF_A_PAGE, parameters)
    found = [_from_row(name, row) for row in rows]
    return {seen.spider: seen for seen in found}


def of_pages(write: WriteTransaction, spider: bytes, names: Collection[bytes]) -> dict[bytes, LastSeen]:
    """Return how a spider last saw these pages, by their names."""
    page_names = {name[:NAME_BYTES] + whose: name for name in names for whose in (EVERY_SPIDER, spider)}
    found = {}
    # The spider's own row has the longer name, so it comes later and takes the place of one for every spider.
    for row in sorted(select_where_in(write, last_seen.c.name, page_names)):
        name = page_names[row.name]
        found[name] = _from_row(name, row)
    return found


def put(write: WriteTransaction, pages: Mapping[bytes, LastSeen]) -> None:
    """Add or replace how some pages were last seen, by their names."""
    rows = [row_of(name, seen) for name, seen in pages.items()]
    delete_where_in(write, last_seen.c.name, [row["name"] for row in rows])
    write.insert(last_seen, rows)


def row_of(name: bytes, seen: LastSeen) -> dict[str, Any]:
    """Return a row's columns. Most entries have the page's name as their key, which then takes no room."""
    return {
        "name": name[:NAME_BYTES] + seen.spider,
        "key": b"" if seen.key == name else seen.key,
        "digests": b"".join(seen.digests),
        "status": _STATUS_BY_CODE.index(seen.status),
        "crawl": seen.crawl,
    }


def _from_row(name: bytes, row: Sequence[Any]) -> LastSeen:
    _policy, row_name, key, digests, status_code, crawl = row
    spider = row_name[NAME_BYTES:]
    return LastSeen(key or name, Digests.from_bytes(digests), _STATUS_BY_CODE[status_code], crawl, spider)
