"""Which items each spider has delivered, by the page that gave them or by their own key.

A crawl's deliveries are pending until it confirms them, so that a crash or a failed feed loses no item.
"""

import hashlib
import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import sqlalchemy as sa

from ...store.store import Store
from ...store.writing import WriteTransaction
from .tables import delete_where_in, deliveries, select_where_in

ITEM_DIGEST_BYTES = 8
RUNS_OF_A_CRAWL = 2**32
NO_RUN = 0
NO_ITEMS_DIGEST = bytes(ITEM_DIGEST_BYTES)

_ROW_OF_A_KEY = sa.select(deliveries.c.delivered, deliveries.c.pending, deliveries.c.run).where(
    deliveries.c.policy == sa.bindparam("policy"),
    deliveries.c.key == sa.bindparam("key"),
    deliveries.c.spider == sa.bindparam("spider"),
)


def digest_of(text: bytes, key: bytes) -> bytes:
    """Return the digest of an item's text. It is salted with the key that it is filed under."""
    return hashlib.blake2b(text, digest_size=ITEM_DIGEST_BYTES, key=key).digest()


class Delivery(NamedTuple):
    """An item on its way out."""

    key: bytes  # its page's name, or its own key
    digest: bytes
    run: int
    is_taken_back: bool = False  # a later pipeline has dropped it, or failed

    def apply_to(self, digests: set[bytes]) -> None:
        """Bring up to date the digests that its run has filed under its key."""
        if self.is_taken_back:
            digests.discard(self.digest)
        else:
            digests.add(self.digest)


@dataclass
class _Filed:
    """The digests of the items that were filed under one key."""

    confirmed: set[bytes] = field(default_factory=set)
    pending: set[bytes] = field(default_factory=set)
    run: int = NO_RUN  # that which `pending` is from

    @classmethod
    def from_columns(cls, delivered: bytes, pending: bytes, run: int) -> "_Filed":
        return cls(_split(delivered), _split(pending), run)


class Deliveries:
    """One crawl's deliveries. Those of one *run* replace what earlier runs have filed under the same key.

    A crawl is one run. For a spider that never ends, and may be sent to a page again, each visit is one. So each crawl
    takes a random range of numbers for its runs, by which it knows its own pending deliveries from a killed crawl's.
    """

    def __init__(self, spider: bytes) -> None:
        self._spider = spider
        self.first_run = (secrets.randbits(30) + 1) * RUNS_OF_A_CRAWL
        self._last_run = self.first_run + RUNS_OF_A_CRAWL - 1
        self.is_pending = False

    def earlier(self, store: Store, key: bytes, run: int) -> set[bytes] | None:
        """Return the digests that were delivered under a key before this run, or None if there were none."""
        with store.failures():
            rows = store.database.quick_rows(_ROW_OF_A_KEY, {"policy": store.id, "key": key, "spider": self._spider})
        if not rows:
            return None
        filed = _Filed.from_columns(*rows[0])
        is_of_this_crawl = self.first_run <= filed.run <= self._last_run
        if is_of_this_crawl and filed.run != run:
            return filed.pending or None
        if filed.pending and not is_of_this_crawl:
            # Nobody knows whether an unconfirmed crawl's items were used. If it gave a price of 2 and that is 1 again,
            # the user may have either. So only what both crawls gave is sure to be no news.
            return filed.confirmed & filed.pending
        return filed.confirmed or None

    def file(self, write: WriteTransaction, made: Sequence[Delivery]) -> None:
        """Make these deliveries pending."""
        keys = {delivery.key for delivery in made}
        rows = select_where_in(write, deliveries.c.key, keys, deliveries.c.spider == self._spider)
        by_key = {row.key: _Filed.from_columns(row.delivered, row.pending, row.run) for row in rows}
        for delivery in made:
            filed = by_key.setdefault(delivery.key, _Filed())
            if filed.run != delivery.run:
                filed.pending = set()
                filed.run = delivery.run
            delivery.apply_to(filed.pending)
        self._put(write, by_key)
        self.is_pending = True

    def withdraw(self, write: WriteTransaction, keys: Collection[bytes]) -> None:
        """Forget that these items were delivered, so that one that has gone comes out if it returns."""
        # With no row at all, what the item's page once gave would count instead.
        self._put(write, {key: _Filed(confirmed={NO_ITEMS_DIGEST}) for key in keys})

    def confirm(self, store: Store) -> None:
        """Count everything that is pending as delivered."""
        if not self.is_pending:
            return
        update = (
            sa.update(deliveries)
            .where(deliveries.c.policy == store.id, deliveries.c.run.between(self.first_run, self._last_run))
            # MySQL assigns from left to right, so `pending` must be read before it is emptied.
            .ordered_values(("delivered", deliveries.c.pending), ("pending", b""), ("run", NO_RUN))
        )
        with store.writing() as write:
            write.connection.execute(update)
        self.is_pending = False

    def _put(self, write: WriteTransaction, by_key: Mapping[bytes, _Filed]) -> None:
        delete_where_in(write, deliveries.c.key, by_key, deliveries.c.spider == self._spider)
        rows = [
            {
                "key": key,
                "spider": self._spider,
                "delivered": _joined(filed.confirmed),
                "pending": _joined(filed.pending),
                "run": filed.run,
            }
            for key, filed in by_key.items()
        ]
        write.insert(deliveries, rows)


def _split(joined: bytes) -> set[bytes]:
    return {joined[start : start + ITEM_DIGEST_BYTES] for start in range(0, len(joined), ITEM_DIGEST_BYTES)}


def _joined(digests: set[bytes]) -> bytes:
    return b"".join(sorted(digests))
