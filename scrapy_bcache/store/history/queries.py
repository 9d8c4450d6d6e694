"""How often each query finds something, and the gaps: the pages on which one has stopped doing so."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from ..store import Store
from ..writing import WriteTransaction
from .tables import from_data, gaps, queries, to_data


def spared(store: Store, keys: Collection[bytes]) -> set[bytes]:
    """Return those of these entries' keys whose pages must stay whole, since a selector is broken on them."""
    select = sa.select(gaps.c.key).where(gaps.c.policy == store.id)
    return {row.key for row in store.select(select, gaps.c.key, keys)}


def query_records(store: Store, spider: bytes | None = None) -> dict[bytes, Any]:
    """Return the record of each query of one spider, or of all, by its id."""
    with store.failures():
        return {row.query: from_data(row.data) for row in store.rows(_records_of(store.id, spider))}


def locked_query_records(write: WriteTransaction, spider: bytes) -> dict[bytes, Any]:
    """Like `query_records`, inside a write."""
    return {row.query: from_data(row.data) for row in write.connection.execute(_records_of(write.policy, spider))}


def _records_of(policy: int, spider: bytes | None) -> Any:
    select = sa.select(queries).where(queries.c.policy == policy)
    return select if spider is None else select.where(queries.c.spider == spider)


def put_query_records(write: WriteTransaction, spider: bytes, records: Mapping[bytes, Any]) -> None:
    """Add or replace queries' records. None deletes one."""
    mine = sa.delete(queries).where(queries.c.policy == write.policy, queries.c.spider == spider)
    write.change(mine, queries.c.query, records)
    rows = [{"spider": spider, "query": query, "data": to_data(record)} for query, record in records.items() if record]
    write.insert(queries, rows)


def update_gaps(write: WriteTransaction, query: bytes, pages: Mapping[bytes, list[Any] | None]) -> int:
    """Open a gap on each page, given its URL and old values, or close it, given None. Return how many were closed.

    A gap that is open already keeps what it has, since the old values are known only when it opens.
    """
    mine = gaps.c.policy == write.policy, gaps.c.query == query
    known = {row.key for row in write.select(sa.select(gaps.c.key).where(*mine), gaps.c.key, pages)}
    closed = [key for key in known if pages[key] is None]
    write.change(sa.delete(gaps).where(*mine), gaps.c.key, closed)
    opened = {key: gap for key, gap in pages.items() if gap and key not in known}
    write.insert(gaps, [{"query": query, "key": key, "data": to_data(gap)} for key, gap in opened.items()])
    return len(closed)


def close_gaps(write: WriteTransaction, query_ids: Collection[bytes]) -> None:
    """Close every gap of these queries."""
    write.change(sa.delete(gaps).where(gaps.c.policy == write.policy), gaps.c.query, query_ids)


def gaps_of(store: Store, query: bytes) -> Iterator[tuple[bytes, str, Any]]:
    """Yield the entry's key, the URL and the old values of each page on which a query finds nothing."""
    with store.failures():
        for row in store.scan(gaps, [gaps.c.key], gaps.c.query == query):
            yield row.key, *from_data(row.data)
