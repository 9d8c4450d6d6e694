"""Which items each spider has delivered, by the page that gave them or by their own key, and their fields.

A crawl's deliveries are pending until it confirms them, so that a crash or a failed feed loses no item.
"""

import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...store.store import Store
from ...store.writing import WriteTransaction
from .tables import deliveries, from_data, items, to_data

ITEM_DIGEST_BYTES = 8
MAX_RUNS = 2**32

_ONE = sa.select(deliveries.c.delivered, deliveries.c.pending, deliveries.c.run).where(
    *(deliveries.c[name] == sa.bindparam(name) for name in ("policy", "key", "spider"))
)


class Delivered(NamedTuple):
    """The digests of the items that were filed under one key."""

    confirmed: set[bytes]
    pending: set[bytes]
    run: int  # that which `pending` is from, or 0


_NOTHING = Delivered(set(), set(), 0)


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


class Delivery(NamedTuple):
    """An item on its way out, filed under its page's name or its own key."""

    key: bytes
    digest: bytes
    run: int
    is_taken_back: bool = False  # a later pipeline has dropped it, or failed


class Deliveries:
    """One crawl's deliveries. Those of one run replace what earlier runs have filed under the same key.

    A crawl is one run. For a spider that never ends, and may be sent to a page again, each visit is one.
    """

    def __init__(self, spider: bytes) -> None:
        self._spider = spider
        self.first_run = (secrets.randbits(30) + 1) * MAX_RUNS
        self._runs = range(self.first_run, self.first_run + MAX_RUNS)
        self.is_pending = False

    def earlier(self, store: Store, key: bytes, run: int) -> set[bytes] | None:
        """Return the digests that were delivered under a key before this run, or None if there were none."""
        with store.failures():
            rows = store.database.quick_rows(_ONE, {"policy": store.id, "key": key, "spider": self._spider})
        found = _delivered(*rows[0]) if rows else _NOTHING
        return (found.pending if found.run != run and found.run in self._runs else found.confirmed) or None

    def file(self, write: WriteTransaction, made: Sequence[Delivery]) -> None:
        """Make these deliveries pending."""
        select = sa.select(deliveries).where(*_mine(deliveries, write, self._spider))
        found = write.select(select, deliveries.c.key, {delivery.key for delivery in made})
        rows = {row.key: _delivered(row.delivered, row.pending, row.run) for row in found}
        for key, digest, run, is_taken_back in made:
            row = rows.get(key, _NOTHING)
            row = rows[key] = row if row.run == run else Delivered(row.confirmed, set(), run)
            (row.pending.discard if is_taken_back else row.pending.add)(digest)
        self._put(write, rows)
        self.is_pending = True

    def withdraw(self, write: WriteTransaction, keys: Sequence[bytes]) -> None:
        """Forget that these items were delivered, so that one that has gone comes out if it returns."""
        # This matches no item. With no row at all, what the item's page once gave would count instead.
        self._put(write, dict.fromkeys(keys, Delivered({bytes(ITEM_DIGEST_BYTES)}, set(), 0)))

    def confirm(self, store: Store) -> None:
        """Count everything that is pending as delivered."""
        if self.is_pending:
            ours = deliveries.c.policy == store.id, deliveries.c.run.between(self._runs[0], self._runs[-1])
            values = ("delivered", deliveries.c.pending), ("pending", b""), ("run", 0)  # MySQL assigns in this order
            with store.writing() as write:
                write.connection.execute(sa.update(deliveries).where(*ours).ordered_values(*values))
            self.is_pending = False

    def _put(self, write: WriteTransaction, made: Mapping[bytes, Delivered]) -> None:
        write.change(sa.delete(deliveries).where(*_mine(deliveries, write, self._spider)), deliveries.c.key, made)
        rows = [
            {"key": key, "spider": self._spider, "delivered": _joined(done), "pending": _joined(pending), "run": run}
            for key, (done, pending, run) in made.items()
        ]
        write.insert(deliveries, rows)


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
