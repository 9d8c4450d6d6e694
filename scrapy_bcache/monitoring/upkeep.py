"""What becomes of the history when a policy is migrated, copied, cut down or held to a budget.

The store calls these functions through `store.history`, which says when.
"""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from ..store.database import BATCH, batched
from ..store.history import LastCrawl
from ..store.store import Store
from ..store.writing import WriteTransaction
from .health.spiders import spider_states
from .health.verdicts import worst
from .storage import change_lists, crawls, items, last_seen, tables
from .storage.change_lists import ListedPage, ListName, Subject
from .storage.checks import spared as spared
from .storage.crawls import FINISHED, UNNAMED_SPIDER, CrawlRecord
from .storage.last_seen import NAME_BYTES, Digests, LastSeen
from .words import Status

# What a row takes on disk besides its largest column, as measured with SQLite.
ROW_BYTES = {tables.last_seen: 43, tables.deliveries: 47, tables.items: 56, tables.failing_pages: 120}
OTHER_ROW_BYTES = 60
LARGEST_COLUMNS = {tables.last_seen: "key", tables.deliveries: "delivered"}  # in the other tables it is `data`
LISTS_SHARE_OF_BUDGET = 0.25

_FORMAT_1_CHANGES = sa.table(
    "bcache_changes",
    sa.column("policy"),
    sa.column("url"),
    sa.column("status"),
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
    """Sum up the policy's last crawl. The alarms and the verdict are those of all its spiders, as in `health`."""
    states = spider_states(store)
    if not states:
        return None
    last = max((state.crawl for state in states), key=lambda crawl: crawl.number)
    return LastCrawl(
        started=last.started,
        items=last.counts.items if last.counts else None,
        broken=sum(len(state.broken) for state in states),
        verdict=worst(state.verdict for state in states).value,
    )


# Storage format 1


def migrate(connection: sa.Connection, policy: int, now: float) -> None:
    """Turn format 1's one list of changes into the first crawl of the history."""
    old = _FORMAT_1_CHANGES
    of_policy = old.c.policy == policy
    first_unreported = sa.select(old.c.key).where(of_policy, ~old.c.reported).limit(1)
    reason = FINISHED if connection.scalar(first_unreported) is None else "shutdown"
    crawl = CrawlRecord(number=1, since=1, spider=UNNAMED_SPIDER, started=now, ended=now, reason=reason)

    any_crawl = sa.select(tables.crawls.c.number).where(tables.crawls.c.policy == policy)
    next_batch = sa.select(old).where(of_policy).order_by(old.c.key).limit(BATCH)
    while rows := connection.execute(next_batch).all():
        if connection.scalar(any_crawl) is None:
            connection.execute(sa.insert(tables.crawls).values(policy=policy, **crawls.row_of(crawl)))
        _migrate_changes(connection, policy, crawl.number, rows)
        connection.execute(sa.delete(old).where(of_policy, old.c.key <= rows[-1].key))


def _migrate_changes(connection: sa.Connection, policy: int, number: int, rows: Sequence[Any]) -> None:
    by_status: dict[str, list[ListedPage]] = {}
    seen_rows = []
    for row in rows:
        details = tables.from_data(row.details) if row.details else []
        by_status.setdefault(row.status, []).append(ListedPage(row.url, details))
        seen = LastSeen(row.key, Digests(), Status(row.status), number)
        seen_rows.append({"policy": policy, **last_seen.row_of(row.key, seen)})
    for status, pages in by_status.items():
        change_lists.append(connection, ListName(policy, number, Subject.PAGE.value, status), pages)
    connection.execute(sa.insert(tables.last_seen), seen_rows)


# Copying


def copy(source: Store, target: Store) -> None:
    """Copy the rows that the target lacks, so that a copy can be resumed."""
    for table in tables.ALL:
        key = [column for column in table.primary_key if column.name != "policy"]
        for rows in batched(source.scan(table, key), BATCH):
            by_key = {tuple(row._mapping[column] for column in key): row for row in rows}
            with target.writing() as write:
                present = _keys_present(write, key, list(by_key))
                missing = [row for values, row in by_key.items() if values not in present]
                write.insert(table, [{**row._asdict(), "policy": target.id} for row in missing])


def _keys_present(write: WriteTransaction, key: Sequence[Any], wanted: Sequence[tuple[Any, ...]]) -> set[Any]:
    """Return the keys that a table has from the first to the last of those wanted, which are in order."""
    first, last = wanted[0], wanted[-1]
    leading_column = key[0]
    select = sa.select(*key).where(
        leading_column.table.c.policy == write.policy,
        sa.tuple_(*key) >= first,
        sa.tuple_(*key) <= last,
        # This follows from the two above, but not every database uses its index for a comparison of tuples.
        leading_column.between(first[0], last[0]),
    )
    return {tuple(row) for row in write.connection.execute(select)}


# Deleting


def forget(store: Store, keys: Collection[bytes], urls: Collection[str]) -> None:
    """Remove every trace of the pages that the user has deleted, given their entries' keys and their URLs."""
    urls = set(urls)
    prefixes = _name_prefixes(store, set(keys))

    seen_rows = store.scan(tables.last_seen, [tables.last_seen.c.name])
    seen_names = [row.name for row in seen_rows if row.name[:NAME_BYTES] in prefixes]
    with store.failures():
        item_rows = store.scan(tables.items, [tables.items.c.key, tables.items.c.spider])
        item_keys = {row.key for row in item_rows if items.record_of(row).url in urls}
    delivery_rows = store.scan(tables.deliveries, [tables.deliveries.c.key, tables.deliveries.c.spider])
    page_names = {row.key for row in delivery_rows if row.key[:NAME_BYTES] in prefixes}

    with store.writing() as write:
        tables.delete_where_in(write, tables.last_seen.c.name, seen_names)
        tables.delete_where_in(write, tables.failing_pages.c.key, keys)
        tables.delete_where_in(write, tables.items.c.key, item_keys)
        tables.delete_where_in(write, tables.deliveries.c.key, item_keys | page_names)
        for crawl in crawls.all_crawls(write):
            crawl.failures = [failure for failure in crawl.failures if failure.url not in urls]
            crawls.put(write, crawl)
        change_lists.strike_urls(write, urls)


def _name_prefixes(store: Store, keys: set[bytes]) -> set[bytes]:
    """Return how the names of these entries' pages start. For most pages the name is the key itself."""
    prefixes = {key[:NAME_BYTES] for key in keys}
    for row in store.scan(tables.last_seen, [tables.last_seen.c.name]):
        if row.key in keys:
            prefixes.add(row.name[:NAME_BYTES])
    return prefixes


def delete_all(connection: sa.Connection, policy: int) -> None:
    """Delete all of a policy's history."""
    for table in tables.ALL:
        connection.execute(sa.delete(table).where(table.c.policy == policy))


# The budget


def weight(store: Store) -> int:
    """Estimate the bytes of disk that the history takes."""
    total = 0
    for table in tables.ALL:
        largest_column = table.c[LARGEST_COLUMNS.get(table, "data")]
        select = sa.select(sa.func.count(), sa.func.sum(sa.func.length(largest_column)))
        ((row_count, length),) = store.rows(select.where(table.c.policy == store.id))
        total += row_count * ROW_BYTES.get(table, OTHER_ROW_BYTES)
        total += int(length or 0)
    return total


def give_way(store: Store, max_bytes: int) -> None:
    """Forget the oldest crawls while their changes take too much of a budget. Each spider's latest stays."""
    sizes = change_lists.bytes_by_crawl(store)
    excess = sum(sizes.values()) - LISTS_SHARE_OF_BUDGET * max_bytes
    kept = crawls.all_crawls(store)
    latest = {crawl.spider: crawl for crawl in kept}
    old = []
    for crawl in kept:
        if excess > 0 and crawl is not latest[crawl.spider]:
            old.append(crawl)
            excess -= sizes.get(crawl.number, 0)
    if old:
        with store.writing() as write:
            change_lists.drop_crawls(write, old)
