"""Deliver each item once: tell whether it has come out before, and file it so that it won't again."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from ..cache import Cache
from ..store.history import deliveries
from ..store.history.deliveries import Delivered
from ..store.writing import WriteTransaction

MAX_RUNS = 2**32

_NOTHING = Delivered(set(), set(), 0)
# This matches no item. With no row at all, what the item's page once gave would count instead.
_WITHDRAWN = Delivered({bytes(deliveries.ITEM_DIGEST_BYTES)}, set(), 0)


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

    def earlier(self, cache: Cache, key: bytes, run: int) -> set[bytes] | None:
        """Return the digests that were delivered under a key before this run, or None if there were none."""
        found = deliveries.delivered_under(cache.store, self._spider, key) or _NOTHING
        return (found.pending if found.run != run and found.run in self._runs else found.confirmed) or None

    def file(self, write: WriteTransaction, made: Sequence[Delivery]) -> None:
        """Make these deliveries pending."""
        rows = deliveries.locked_deliveries(write, self._spider, {delivery.key for delivery in made})
        for key, digest, run, is_taken_back in made:
            row = rows.get(key, _NOTHING)
            row = rows[key] = row if row.run == run else Delivered(row.confirmed, set(), run)
            (row.pending.discard if is_taken_back else row.pending.add)(digest)
        deliveries.put_deliveries(write, self._spider, rows)
        self.is_pending = True

    def withdraw(self, write: WriteTransaction, keys: Sequence[bytes]) -> None:
        """Forget that these items were delivered, so that one that has gone comes out if it returns."""
        deliveries.put_deliveries(write, self._spider, dict.fromkeys(keys, _WITHDRAWN))

    def confirm(self, cache: Cache) -> None:
        """Count everything that is pending as delivered."""
        if self.is_pending:
            with cache.store.writing() as write:
                deliveries.confirm(write, self._runs)
            self.is_pending = False
