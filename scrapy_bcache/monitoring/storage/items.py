"""The fields of each item that has a key, as its spider last scraped it."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from ...store.store import Store
from ...store.writing import WriteTransaction
from .tables import delete_where_in, from_data, items, select_where_in, to_data


class ItemRecord(NamedTuple):
    """An item with a key, as it was last seen. It is stored as a JSON list."""

    url: str
    page: str  # the name of its page, in hexadecimal
    key: dict[str, Any]
    fields: dict[str, Any]
    # One key may stand for several items, such as a product that two categories list. These are their digests.
    versions: list[str]
    earlier_versions: list[str]  # those of the crawl before
    crawl: int
    is_listed: bool = False  # among the changes of that crawl


class MissedItem(NamedTuple):
    """An item that a crawl hasn't come across."""

    key: bytes
    arguments: bytes  # a hash of the spider's arguments in the crawl that last did
    record: ItemRecord


def known(write: WriteTransaction, spider: bytes, keys: Collection[bytes]) -> dict[bytes, ItemRecord]:
    """Return the records of those of these items that have one."""
    rows = select_where_in(write, items.c.key, keys, items.c.spider == spider)
    return {row.key: record_of(row) for row in rows}


def put(write: WriteTransaction, spider: bytes, arguments: bytes, records: Mapping[bytes, ItemRecord]) -> None:
    """Add or replace items' records. `arguments` is a hash of the spider's arguments."""
    delete(write, spider, records)
    rows = [
        {"key": key, "spider": spider, "arguments": arguments, "crawl": record.crawl, "data": to_data(record)}
        for key, record in records.items()
    ]
    write.insert(items, rows)


def delete(write: WriteTransaction, spider: bytes, keys: Collection[bytes]) -> None:
    """Forget these items' records."""
    delete_where_in(write, items.c.key, keys, items.c.spider == spider)


def missed_by(store: Store, spider: bytes, crawl: int) -> Iterator[MissedItem]:
    """Yield the items that only earlier crawls of a spider have seen."""
    for row in store.scan(items, [items.c.key], items.c.spider == spider, items.c.crawl < crawl):
        yield MissedItem(row.key, row.arguments, record_of(row))


def record_of(row: Any) -> ItemRecord:
    """Return the record in a row of the table."""
    return ItemRecord(*from_data(row.data))
