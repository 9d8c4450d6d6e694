"""The last crawls, and the lists of what each found changed."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import sqlalchemy as sa

from ...store.store import Store
from ...store.writing import WriteTransaction
from .tables import change_lists, crawls, from_data, rows_of, to_data

KEPT_CRAWLS = 20  # of each spider
FINISHED = "finished"
PAGE, ITEM = "page", "item"
UNUSED = "unused"  # the list of the pages that differ only in parts that had no effect on the spider's output
# A part of a list takes no more changes once its JSON is this long.
PART_LENGTH = 12_000


@dataclass
class CrawlRecord:
    """One crawl. The runs of one JOBDIR, and the workers on one shared queue, add to the same record."""

    number: int
    since: int  # its changes are its spider's under this number and later, as unfinished crawls hand theirs on
    spider: str
    started: float
    job: str = ""
    ended: float | None = None
    reason: str | None = None  # None while it runs, or if it was killed
    counts: dict[str, int] = field(default_factory=dict)
    failures: list[list[str]] = field(default_factory=list)  # the URL and the cause of the first few
    note: str = ""  # why it could call no item gone


def spider_id(spider: str) -> bytes:
    """Return the short hash under which the history files what is one spider's."""
    return hashlib.blake2b(spider.encode(), digest_size=4).digest()


def subject_of(spider: str, kind: str) -> str:
    """Return the subject of a spider's lists of one kind, PAGE or ITEM. In earlier formats it was the kind alone."""
    return kind[0] + spider_id(spider).hex()[:7]


def all_crawls(source: Store | WriteTransaction) -> list[CrawlRecord]:
    """Return the crawls that are kept, oldest first."""
    return [CrawlRecord(**data) for _, data in rows_of(source, crawls)]


def next_numbers(earlier: Sequence[CrawlRecord], spider: str) -> tuple[int, int]:
    """Return the `number` and the `since` of a spider's crawl that comes after these."""
    number = earlier[-1].number + 1 if earlier else 1
    own = [crawl for crawl in earlier if crawl.spider in (spider, "")]  # format 1 named no spider
    if own and own[-1].reason == FINISHED:
        return number, own[-1].number + 1
    # Changes are handed on from one unfinished crawl to the next, but not for ever.
    return number, max(own[-1].since if own else 1, own[0].number if len(own) >= KEPT_CRAWLS else 1)


def put_crawl(write: WriteTransaction, crawl: CrawlRecord) -> None:
    """Add a crawl's record or replace it, and forget those of its spider's crawls that are now too old."""
    write.change(sa.delete(crawls).where(crawls.c.policy == write.policy), crawls.c.number, [crawl.number])
    write.insert(crawls, [{"number": crawl.number, "data": to_data(asdict(crawl))}])
    drop_crawls(write, [one for one in all_crawls(write) if one.spider == crawl.spider][:-KEPT_CRAWLS])


def drop_crawls(write: WriteTransaction, old: Sequence[CrawlRecord]) -> None:
    """Forget the oldest crawls of some spiders, with the changes that no later crawl has taken over."""
    write.change(sa.delete(crawls).where(crawls.c.policy == write.policy), crawls.c.number, [c.number for c in old])
    for spider in {crawl.spider for crawl in old}:
        needed = min((crawl.since for crawl in all_crawls(write) if spider in (crawl.spider, "")), default=0)
        lists = _lists_of(write.policy, spider, old)
        write.connection.execute(sa.delete(change_lists).where(lists, change_lists.c.crawl < needed))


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


def changes_of(store: Store, crawl: CrawlRecord, kind: str, status: str) -> Iterator[list[Any]]:
    """Yield one of a crawl's lists, with one part of it in memory at a time."""
    key = change_lists.c.crawl, change_lists.c.subject, change_lists.c.status, change_lists.c.part
    for place in store.rows(sa.select(*key).where(_lists_in(store, crawl), key[2] == status).order_by(*key)):
        this = (column == value for column, value in zip(key, place, strict=True))
        for _, changes in rows_of(store, change_lists, *this) if place.subject[0] == kind[0] else ():
            yield from changes


def count_changes(store: Store, crawl: CrawlRecord) -> Counter[tuple[str, str]]:
    """Return the length of each of a crawl's lists, by kind and status."""
    groups, counts = (change_lists.c.subject, change_lists.c.status), Counter[tuple[str, str]]()
    select = sa.select(*groups, sa.func.sum(change_lists.c.length)).where(_lists_in(store, crawl)).group_by(*groups)
    for subject, status, length in store.rows(select):
        counts[PAGE if subject[0] == PAGE[0] else ITEM, status] += int(length)
    return counts


def _lists_in(store: Store, crawl: CrawlRecord) -> Any:
    return _lists_of(store.id, crawl.spider, all_crawls(store)) & change_lists.c.crawl.between(
        crawl.since, crawl.number
    )


def _lists_of(policy: int, spider: str, among: Sequence[CrawlRecord]) -> Any:
    """Return the condition for a spider's lists. One from an earlier format is its own if that crawl was."""
    columns, numbers = change_lists.c, [crawl.number for crawl in among if crawl.spider in (spider, "")]
    is_older = columns.subject.in_([PAGE, ITEM]) & columns.crawl.in_(numbers)
    return (columns.policy == policy) & (columns.subject.in_([subject_of(spider, k) for k in (PAGE, ITEM)]) | is_older)
