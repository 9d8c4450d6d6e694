"""What becomes of the history when a policy is migrated, copied, cut down or held to a budget."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from ..store.database import BATCH, batched
from ..store.history import LastCrawl
from ..store.store import Store
from .storage import tables
from .storage.checks import spared as spared
from .storage.crawls import FINISHED, PAGE, CrawlRecord, add_changes, all_crawls, drop_crawls, put_crawl
from .storage.last_seen import NAME_BYTES, LastSeen, row_of
from .storage.tables import change_lists, crawls, deliveries, failing_pages, from_data, items, last_seen, to_data

# What a row takes on disk besides its `data`, as measured with SQLite.
ROW_BYTES = {last_seen: 43, deliveries: 47, items: 56, failing_pages: 120}
OTHER_ROW_BYTES = 60
LISTS_SHARE_OF_BUDGET = 0.25

_FORMAT_1_CHANGES = sa.table(
    "bcache_changes",
    *(sa.column(name) for name in ("policy", "url", "status")),
    sa.column("key", sa.LargeBinary),
    sa.column("details", sa.LargeBinary),
    sa.column("reported", sa.Boolean),
)


def create_tables(connection: sa.Connection) -> None:
    """Make the tables that are missing. MySQL makes an index in a step of its own, before which a kill may come."""
    tables.metadata.create_all(connection)
    for table in tables.ALL:
        for index in table.indexes:
            index.create(connection, checkfirst=True)


def last_crawl(store: Store) -> LastCrawl | None:
    """Sum up the policy's last crawl."""
    kept = all_crawls(store)
    if not kept:
        return None
    last = kept[-1]
    return LastCrawl(last.started, last.counts.get("items"), last.counts.get("broken", 0))


def migrate(connection: sa.Connection, policy: int, now: float) -> None:
    """Turn format 1's one list of changes into the first crawl of the history."""
    old = _FORMAT_1_CHANGES
    mine = old.c.policy == policy
    is_unfinished = connection.scalar(sa.select(old.c.key).where(mine, ~old.c.reported).limit(1)) is not None
    while rows := connection.execute(sa.select(old).where(mine).order_by(old.c.key).limit(BATCH)).all():
        if connection.scalar(sa.select(crawls.c.number).where(crawls.c.policy == policy)) is None:
            crawl = CrawlRecord(1, 1, "", now, ended=now, reason="shutdown" if is_unfinished else FINISHED)
            connection.execute(sa.insert(crawls).values(policy=policy, number=1, data=to_data(asdict(crawl))))
        for status in {row.status for row in rows}:
            alike = (row for row in rows if row.status == status)
            changes: list[list[Any]] = [[row.url, from_data(row.details) if row.details else []] for row in alike]
            add_changes(connection, {"policy": policy, "crawl": 1, "subject": PAGE, "status": status}, changes)
        seen = [{"policy": policy, **row_of(row.key, LastSeen(row.key, b"", row.status, 1))} for row in rows]
        connection.execute(sa.insert(last_seen), seen)
        connection.execute(sa.delete(old).where(mine, old.c.key <= rows[-1].key))


def copy(source: Store, target: Store) -> None:
    """Copy the rows that the target lacks, so that a copy can be resumed."""
    for table in tables.ALL:
        key = [column for column in table.primary_key if column.name != "policy"]
        for rows in batched(source.scan(table, key), BATCH):
            places = [tuple(row._mapping[column] for column in key) for row in rows]
            with target.writing() as write:
                span = sa.tuple_(*key) >= places[0], sa.tuple_(*key) <= places[-1], key[0] >= places[0][0]
                known = sa.select(*key).where(table.c.policy == target.id, *span, key[0] <= places[-1][0])
                there = set(map(tuple, write.connection.execute(known)))
                new = [row for row, place in zip(rows, places, strict=True) if place not in there]
                write.insert(table, [{**row._asdict(), "policy": target.id} for row in new])


def forget(store: Store, keys: Collection[bytes], urls: Collection[str]) -> None:
    """Remove every trace of the pages that the user has deleted, given their entries' keys and their URLs."""
    keys, urls = set(keys), set(urls)
    names = {key[:NAME_BYTES] for key in keys}
    names.update(row.name[:NAME_BYTES] for row in store.scan(last_seen, [last_seen.c.name]) if row.key in keys)
    seen = [row.name for row in store.scan(last_seen, [last_seen.c.name]) if row.name[:NAME_BYTES] in names]
    with store.failures():
        theirs = {row.key for row in store.scan(items, [items.c.key, items.c.spider]) if from_data(row.data)[0] in urls}
    delivered = store.scan(deliveries, [deliveries.c.key, deliveries.c.spider])
    theirs.update(row.key for row in delivered if row.key[:NAME_BYTES] in names)
    with store.writing() as write:
        for column, values in [(last_seen.c.name, seen), (failing_pages.c.key, keys), (items.c.key, theirs)]:
            write.change(sa.delete(column.table).where(column.table.c.policy == store.id), column, values)
        write.change(sa.delete(deliveries).where(deliveries.c.policy == store.id), deliveries.c.key, theirs)
        for crawl in all_crawls(write):
            crawl.failures = [failure for failure in crawl.failures if failure[0] not in urls]
            put_crawl(write, crawl)
        _strike_from_lists(write.connection, store.id, urls)


def _strike_from_lists(connection: sa.Connection, policy: int, urls: set[str]) -> None:
    key = list(change_lists.primary_key)
    for place in connection.execute(sa.select(*key).where(change_lists.c.policy == policy)).all():
        this = [column == value for column, value in zip(key, place, strict=True)]
        changes = from_data(connection.execute(sa.select(change_lists.c.data).where(*this)).scalar_one())
        if len(kept := [change for change in changes if change[0] not in urls]) < len(changes):
            connection.execute(sa.update(change_lists).where(*this).values(length=len(kept), data=to_data(kept)))


def delete_all(connection: sa.Connection, policy: int) -> None:
    """Delete all of a policy's history."""
    for table in tables.ALL:
        connection.execute(sa.delete(table).where(table.c.policy == policy))


def weight(store: Store) -> int:
    """Estimate the bytes of disk that the history takes."""
    total = 0
    for table in tables.ALL:
        payload: Any = table.c.get("data", table.c.get("delivered", table.c.get("key")))
        select = sa.select(sa.func.count(), sa.func.sum(sa.func.length(payload))).where(table.c.policy == store.id)
        ((rows, length),) = store.rows(select)
        total += rows * ROW_BYTES.get(table, OTHER_ROW_BYTES) + int(length or 0)
    return total


def give_way(store: Store, max_bytes: int) -> None:
    """Forget the oldest crawls while their changes take too much of a budget. Each spider's latest stays."""
    select = sa.select(change_lists.c.crawl, sa.func.sum(sa.func.length(change_lists.c.data)))
    sizes = dict(map(tuple, store.rows(select.where(change_lists.c.policy == store.id).group_by(change_lists.c.crawl))))
    kept, old = all_crawls(store), []
    for at, crawl in enumerate(kept):
        is_latest = all(later.spider != crawl.spider for later in kept[at + 1 :])
        if not is_latest and sum(sizes.values()) > LISTS_SHARE_OF_BUDGET * max_bytes:
            old.append(crawl)
            sizes.pop(crawl.number, None)
    if old:
        with store.writing() as write:
            drop_crawls(write, old)
