"""What crawls have found changed, and which items they have delivered.

Both take effect only when a crawl runs to its end, so that an interrupted one loses nothing.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from ..ledger import Ledger
from ..packing import compress, decompress
from ..schema import changes, deliveries
from ..store import Store

ITEM_DIGEST_BYTES = 8


@dataclass
class Change:
    key: bytes
    url: str
    status: str
    details: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Delivery:
    key: bytes
    item: bytes
    taken_back: bool = False  # a later pipeline dropped it or failed


@dataclass(frozen=True)
class Run:
    id: int
    spider: bytes


def forget_reported(ledger: Ledger) -> None:
    ledger.connection.execute(sa.delete(changes).where(changes.c.policy == ledger.policy, changes.c.reported))


def mark_reported(ledger: Ledger) -> None:
    mine = sa.update(changes).where(changes.c.policy == ledger.policy, ~changes.c.reported)
    ledger.connection.execute(mine.values(reported=True))


def confirm_deliveries(ledger: Ledger, run: Run) -> None:
    mine = sa.update(deliveries).where(deliveries.c.policy == ledger.policy, deliveries.c.run == run.id)
    # MySQL assigns from left to right.
    ledger.connection.execute(mine.ordered_values(("delivered", deliveries.c.pending), ("pending", b""), ("run", 0)))


def add_changes(ledger: Ledger, found: Sequence[Change]) -> None:
    mine = changes.c.policy == ledger.policy
    keys = {change.key for change in found}
    earlier = ledger.select(sa.select(changes).where(mine, ~changes.c.reported), changes.c.key, keys)
    merged = {row.key: _change(row) for row in earlier}
    for change in found:
        old = merged.get(change.key)
        if old is None or change.status != "changed":
            merged[change.key] = change
        elif old.status == "changed":
            old.details += change.details
    ledger.change(sa.delete(changes).where(mine), changes.c.key, keys)
    rows = [{**vars(change), "details": _encode(change.details), "reported": False} for change in merged.values()]
    ledger.insert(changes, rows)


def unreported_status(store: Store, key: bytes) -> str | None:
    select = sa.select(changes.c.status).where(changes.c.policy == store.id, changes.c.key == key)
    rows = store.rows(select.where(~changes.c.reported))
    return rows[0].status if rows else None


def all_changes(store: Store) -> Iterator[Change]:
    with store.failures():
        yield from map(_change, store.scan(changes, [changes.c.key]))


def add_deliveries(ledger: Ledger, run: Run, made: Sequence[Delivery]) -> None:
    select = sa.select(deliveries).where(deliveries.c.policy == ledger.policy, deliveries.c.spider == run.spider)
    known = {row.key: row for row in ledger.select(select, deliveries.c.key, {delivery.key for delivery in made})}
    items = {key: _split(row.pending) for key, row in known.items() if row.run == run.id}
    for delivery in made:
        digests = items.setdefault(delivery.key, set())
        (digests.discard if delivery.taken_back else digests.add)(delivery.item)
    added, changed = [], []
    for key, digests in items.items():
        row = {"key": key, "spider": run.spider, "pending": b"".join(sorted(digests)), "run": run.id}
        if key not in known:
            added.append({**row, "delivered": b""})
        elif known[key].run == run.id or known[key].delivered != row["pending"]:
            changed.append(row)
    ledger.insert(deliveries, added)
    ledger.update(deliveries, changed, "key", "spider")


def delivered(store: Store, key: bytes, spider: bytes) -> set[bytes]:
    mine = deliveries.c.policy == store.id, deliveries.c.key == key, deliveries.c.spider == spider
    rows = store.rows(sa.select(deliveries.c.delivered).where(*mine))
    return _split(rows[0].delivered) if rows else set()


def _split(joined: bytes) -> set[bytes]:
    return {joined[at : at + ITEM_DIGEST_BYTES] for at in range(0, len(joined), ITEM_DIGEST_BYTES)}


def _encode(details: list[dict[str, Any]]) -> bytes:
    return compress(json.dumps(details).encode()) if details else b""


def _change(row: Any) -> Change:
    return Change(row.key, row.url, row.status, json.loads(decompress(row.details)) if row.details else [])
