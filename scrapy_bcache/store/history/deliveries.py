"""Which items each spider has delivered, by the page that gave them or by their own key, and their fields.

A crawl's deliveries are pending until it confirms them, so that a crash or a failed feed loses no item.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from ..store import Store
from ..writing import WriteTransaction
from .tables import deliveries, from_data, items, to_data

ITEM_DIGEST_BYTES = 8

_ONE = sa.select(deliveries.c.delivered, deliveries.c.pending, deliveries.c.run).where(
    *(deliveries.c[name] == sa.bindparam(name) for name in ("policy", "key", "spider"))
)


class Delivered(NamedTuple):
    """The digests of the items that were filed under one key."""

    confirmed: set[bytes]
    pending: set[bytes]
    run: int  # that which `pending` is from, or 0


@dataclass
class ItemRecord:
    """An item with a key, as it was last seen."""

    url: str
    page: str  # the name of its page, in hexadecimal
    key: dict[str, Any]
    fields: dict[str, Any]
    # One key may stand for several items, such as a product that two categories list. These are their digests.
    versions: list[str]
    earlier_versions: list[str]
    crawl: int
    is_listed: bool = False  # among the changes of that crawl


def delivered_under(store: Store, spider: bytes, key: bytes) -> Delivered | None:
    """Return what a spider has delivered under a page's name or an item's key."""
    with store.failures():
        rows = store.database.quick_rows(_ONE, {"policy": store.id, "key": key, "spider": spider})
    return _delivered(*rows[0]) if rows else None


def locked_deliveries(write: WriteTransaction, spider: bytes, keys: Collection[bytes]) -> dict[bytes, Delivered]:
    """Like `delivered_under`, for many keys and inside a write."""
    rows = write.select(sa.select(deliveries).where(*_mine(deliveries, write, spider)), deliveries.c.key, keys)
    return {row.key: _delivered(row.delivered, row.pending, row.run) for row in rows}


def put_deliveries(write: WriteTransaction, spider: bytes, made: Mapping[bytes, Delivered]) -> None:
    """Add or replace deliveries, by key."""
    write.change(sa.delete(deliveries).where(*_mine(deliveries, write, spider)), deliveries.c.key, made)
    rows = [
        {"key": key, "spider": spider, "delivered": _joined(confirmed), "pending": _joined(pending), "run": run}
        for key, (confirmed, pending, run) in made.items()
    ]
    write.insert(deliveries, rows)


def confirm(write: WriteTransaction, runs: range) -> None:
    """Count what these runs have left pending as delivered."""
    theirs = deliveries.c.policy == write.policy, deliveries.c.run.between(runs[0], runs[-1])
    # MySQL assigns from left to right.
    values = ("delivered", deliveries.c.pending), ("pending", b""), ("run", 0)
    write.connection.execute(sa.update(deliveries).where(*theirs).ordered_values(*values))


def locked_items(write: WriteTransaction, spider: bytes, keys: Collection[bytes]) -> dict[bytes, ItemRecord]:
    """Return the records of those of these items that are known."""
    rows = write.select(sa.select(items).where(*_mine(items, write, spider)), items.c.key, keys)
    return {row.key: ItemRecord(*from_data(row.data)) for row in rows}


def put_items(write: WriteTransaction, spider: bytes, arguments: bytes, records: Mapping[bytes, ItemRecord]) -> None:
    """Add or replace items' records. `arguments` is a hash of the spider's arguments."""
    delete_items(write, spider, records)
    common = {"spider": spider, "arguments": arguments}
    rows = [{**common, "key": k, "crawl": r.crawl, "data": to_data(list(vars(r).values()))} for k, r in records.items()]
    write.insert(items, rows)


def delete_items(write: WriteTransaction, spider: bytes, keys: Collection[bytes]) -> None:
    """Forget these items' fields."""
    write.change(sa.delete(items).where(*_mine(items, write, spider)), items.c.key, keys)


def items_missed_by(store: Store, spider: bytes, crawl: int) -> Iterator[tuple[bytes, bytes, ItemRecord]]:
    """Yield the key, the arguments' hash and the record of each item that only earlier crawls have seen."""
    for row in store.scan(items, [items.c.key], items.c.spider == spider, items.c.crawl < crawl):
        yield row.key, row.arguments, ItemRecord(*from_data(row.data))


def _mine(table: sa.Table, write: WriteTransaction, spider: bytes) -> list[Any]:
    return [table.c.policy == write.policy, table.c.spider == spider]


def _delivered(confirmed: bytes, pending: bytes, run: int) -> Delivered:
    return Delivered(_split(confirmed), _split(pending), run)


def _split(joined: bytes) -> set[bytes]:
    return {joined[at : at + ITEM_DIGEST_BYTES] for at in range(0, len(joined), ITEM_DIGEST_BYTES)}


def _joined(digests: set[bytes]) -> bytes:
    return b"".join(sorted(digests))
