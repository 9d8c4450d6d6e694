"""The last crawls, and the lists of what each found changed."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import sqlalchemy as sa

from ..store import Store
from ..writing import WriteTransaction
from .tables import change_lists, crawls, from_data, to_data

KEPT_CRAWLS = 20
FINISHED = "finished"
PAGE, ITEM = "page", "item"
# A part of a list takes no more changes once its JSON is this long.
PART_LENGTH = 12_000


@dataclass
class CrawlRecord:
    """One crawl. The runs of one JOBDIR, and the workers on one shared queue, add to the same record."""

    number: int
    since: int  # its changes are those filed under this number and later, as unfinished crawls hand theirs on
    spider: str
    started: float
    job: str = ""
    ended: float | None = None
    reason: str | None = None  # None while it runs, or if it was killed
    counts: dict[str, int] = field(default_factory=dict)
    failures: list[list[str]] = field(default_factory=list)  # the URL and the cause of the first few
    note: str = ""  # why it could call no item gone


def all_crawls(store: Store) -> list[CrawlRecord]:
    """Return the crawls that are kept, oldest first."""
    with store.failures():
        return [CrawlRecord(**from_data(row.data)) for row in store.rows(_crawls_of(store.id))]


def locked_crawls(write: WriteTransaction) -> list[CrawlRecord]:
    """Like `all_crawls`, inside a write."""
    return [CrawlRecord(**from_data(row.data)) for row in write.connection.execute(_crawls_of(write.policy))]


def _crawls_of(policy: int) -> Any:
    return sa.select(crawls.c.data).where(crawls.c.policy == policy).order_by(crawls.c.number)


def next_numbers(earlier: Sequence[CrawlRecord]) -> tuple[int, int]:
    """Return the `number` and the `since` of the crawl that comes after these."""
    if not earlier:
        return 1, 1
    number = earlier[-1].number + 1
    return number, number if earlier[-1].reason == FINISHED else max(earlier[-1].since, number - KEPT_CRAWLS)


def put_crawl(write: WriteTransaction, crawl: CrawlRecord) -> None:
    """Add a crawl's record or replace it, and forget the crawls that are now too old."""
    mine = crawls.c.policy == write.policy
    is_out = sa.or_(crawls.c.number == crawl.number, crawls.c.number <= crawl.number - KEPT_CRAWLS)
    write.connection.execute(sa.delete(crawls).where(mine, is_out))
    write.insert(crawls, [{"number": crawl.number, "data": to_data(asdict(crawl))}])
    drop_lists(write, min(kept.since for kept in locked_crawls(write)))


def drop_lists(write: WriteTransaction, before: int) -> None:
    """Delete the changes that are filed under lower numbers than this."""
    old = change_lists.c.policy == write.policy, change_lists.c.crawl < before
    write.connection.execute(sa.delete(change_lists).where(*old))


def add_changes(connection: sa.Connection, where: dict[str, Any], changes: Sequence[list[Any]]) -> None:
    """Append to one list, given by policy, crawl, subject and status. Each change starts with its URL."""
    mine = [change_lists.c[name] == value for name, value in where.items()]
    last = connection.execute(
        sa.select(change_lists).where(*mine).order_by(change_lists.c.part.desc()).limit(1)
    ).first()
    first, parts = (last.part, [from_data(last.data)]) if last else (0, [[]])
    length = len(json.dumps(parts[0]))
    for change in changes:
        if length > PART_LENGTH:
            parts.append([])
            length = 0
        parts[-1].append(change)
        length += len(json.dumps(change))
    connection.execute(sa.delete(change_lists).where(*mine, change_lists.c.part == first))
    rows = [{**where, "part": at, "length": len(part), "data": to_data(part)} for at, part in enumerate(parts, first)]
    connection.execute(sa.insert(change_lists), rows)


def changes_of(store: Store, crawl: CrawlRecord, subject: str, status: str) -> Iterator[list[Any]]:
    """Yield one of a crawl's lists, with one part of it in memory at a time."""
    columns = change_lists.c
    mine = [*_lists_of(store, crawl), columns.subject == subject, columns.status == status]
    for number, part in store.rows(sa.select(columns.crawl, columns.part).where(*mine).order_by("crawl", "part")):
        for row in store.rows(sa.select(columns.data).where(*mine, columns.crawl == number, columns.part == part)):
            with store.failures():
                changes = from_data(row.data)
            yield from changes


def count_changes(store: Store, crawl: CrawlRecord) -> Counter[tuple[str, str]]:
    """Return the length of each of a crawl's lists, by subject and status."""
    groups = change_lists.c.subject, change_lists.c.status
    select = sa.select(*groups, sa.func.sum(change_lists.c.length)).where(*_lists_of(store, crawl)).group_by(*groups)
    return Counter({(subject, status): int(length) for subject, status, length in store.rows(select)})


def _lists_of(store: Store, crawl: CrawlRecord) -> list[Any]:
    return [change_lists.c.policy == store.id, change_lists.c.crawl.between(crawl.since, crawl.number)]
