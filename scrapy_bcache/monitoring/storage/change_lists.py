"""The lists of what each crawl found changed. There is one for each spider, subject and status.

A list is stored in parts of many changes each, since URLs compress well together.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from enum import Enum
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...store.store import Store
from ...store.writing import WriteTransaction
from ..words import Status
from . import crawls
from .crawls import CrawlRecord
from .tables import change_lists, data_in, from_data, to_data

PART_LENGTH = 12_000  # a part takes no more changes once its JSON is this long

_columns = change_lists.c


class Subject(Enum):
    """What a list is about."""

    PAGE = "page"
    ITEM = "item"

    def label(self, spider: str) -> str:
        """Return what stands in the column `subject` for a spider. In formats 1 and 2 that was the value alone."""
        return self.value[0] + crawls.spider_id(spider).hex()[:7]

    @classmethod
    def of_label(cls, label: str) -> "Subject":
        return cls.PAGE if label.startswith("p") else cls.ITEM


class ListedPage(NamedTuple):
    """A change of a page, as it is stored."""

    url: str
    details: list[dict[str, Any]]  # each is a `Difference`


class ListedField(NamedTuple):
    name: str
    old: Any
    new: Any


class ListedItem(NamedTuple):
    """A change of an item, as it is stored."""

    url: str
    key: dict[str, Any]
    fields: list[ListedField]


class ListName(NamedTuple):
    """The columns that say which list a part belongs to."""

    policy: int
    crawl: int
    subject: str  # see `Subject.label`
    status: str


def append(connection: sa.Connection, name: ListName, changes: Sequence[ListedPage | ListedItem]) -> None:
    """Add changes to a list. They fill up its last part first."""
    in_this_list = [_columns[column] == value for column, value in name._asdict().items()]
    last_part = sa.select(change_lists).where(*in_this_list).order_by(_columns.part.desc()).limit(1)
    last = connection.execute(last_part).first()
    first_number = last.part if last else 0
    part = from_data(last.data) if last else []

    parts = [part]
    length = len(json.dumps(part))
    for change in changes:
        if length > PART_LENGTH:
            part = []
            parts.append(part)
            length = 0
        part.append(change)
        length += len(json.dumps(change))

    rows = [
        {**name._asdict(), "part": number, "length": len(part), "data": to_data(part)}
        for number, part in enumerate(parts, first_number)
    ]
    connection.execute(sa.delete(change_lists).where(*in_this_list, _columns.part == first_number))
    connection.execute(sa.insert(change_lists), rows)


def pages(store: Store, crawl: CrawlRecord, status: Status) -> Iterator[ListedPage]:
    """Yield the pages that a crawl has listed with a status."""
    for change in _changes(store, crawl, Subject.PAGE, status):
        yield ListedPage(*change)


def items(store: Store, crawl: CrawlRecord, status: Status) -> Iterator[ListedItem]:
    """Yield the items that a crawl has listed with a status."""
    for url, key, fields in _changes(store, crawl, Subject.ITEM, status):
        yield ListedItem(url, key, [ListedField(*field) for field in fields])


def _changes(store: Store, crawl: CrawlRecord, subject: Subject, status: Status) -> Iterator[list[Any]]:
    """Yield a list's changes, with one part in memory at a time."""
    key = [_columns.crawl, _columns.subject, _columns.status, _columns.part]
    parts = sa.select(*key).where(_reported_by(store, crawl), _columns.status == status.value).order_by(*key)
    for part in store.rows(parts):
        if Subject.of_label(part.subject) is subject:
            for changes in data_in(store, change_lists, *_equal(key, part)):
                yield from changes


def lengths(store: Store, crawl: CrawlRecord) -> Counter[tuple[Subject, Status]]:
    """Return the length of each of a crawl's lists."""
    select = (
        sa.select(_columns.subject, _columns.status, sa.func.sum(_columns.length))
        .where(_reported_by(store, crawl))
        .group_by(_columns.subject, _columns.status)
    )
    found: Counter[tuple[Subject, Status]] = Counter()
    for label, status, length in store.rows(select):
        found[Subject.of_label(label), Status(status)] += int(length)
    return found


def bytes_by_crawl(store: Store) -> dict[int, int]:
    """Return the size of the lists that are filed under each crawl's number."""
    size = sa.func.sum(sa.func.length(_columns.data))
    select = sa.select(_columns.crawl, size).where(_columns.policy == store.id).group_by(_columns.crawl)
    return {number: int(length) for number, length in store.rows(select)}


def drop_crawls(write: WriteTransaction, old: Sequence[CrawlRecord]) -> None:
    """Forget the oldest crawls of some spiders, with the changes that no later crawl has taken over."""
    crawls.delete(write, old)
    for spider in {crawl.spider for crawl in old}:
        remaining = [crawl for crawl in crawls.all_crawls(write) if spider in (crawl.spider, crawls.UNNAMED_SPIDER)]
        first_needed = min((crawl.since for crawl in remaining), default=0)
        its_lists = _of_spider(write.policy, spider, old)
        write.connection.execute(sa.delete(change_lists).where(its_lists, _columns.crawl < first_needed))


def strike_urls(write: WriteTransaction, urls: Collection[str]) -> None:
    """Take the changes of the pages with these URLs, and of their items, out of every list."""
    key = list(change_lists.primary_key)
    parts = write.connection.execute(sa.select(*key).where(_columns.policy == write.policy)).all()
    for part in parts:
        (changes,) = data_in(write, change_lists, *_equal(key, part))
        kept = [[url, *rest] for url, *rest in changes if url not in urls]
        if len(kept) < len(changes):
            update = sa.update(change_lists).where(*_equal(key, part))
            write.connection.execute(update.values(length=len(kept), data=to_data(kept)))


def _reported_by(store: Store, crawl: CrawlRecord) -> sa.ColumnElement[bool]:
    """Return the condition for a crawl's lists, which include those that unfinished crawls have handed on to it."""
    its_spiders = _of_spider(store.id, crawl.spider, crawls.all_crawls(store))
    return its_spiders & _columns.crawl.between(crawl.since, crawl.number)


def _of_spider(policy: int, spider: str, among: Sequence[CrawlRecord]) -> sa.ColumnElement[bool]:
    """Return the condition for a spider's lists. One with no spider in its label is its own if that crawl was."""
    has_its_label = _columns.subject.in_([subject.label(spider) for subject in Subject])
    has_older_label = _columns.subject.in_([subject.value for subject in Subject])
    is_of_its_crawl = _columns.crawl.in_([crawl.number for crawl in among if crawl.may_be_of(spider)])
    return (_columns.policy == policy) & (has_its_label | (has_older_label & is_of_its_crawl))


def _equal(columns: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    return [column == value for column, value in zip(columns, values, strict=True)]
