"""The record of each health check, and its gaps: the pages on which it fails although it usually passes."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from ..store import Store
from ..writing import WriteTransaction
from .tables import checks, from_data, gaps, rows_of, to_data


def spared(store: Store, keys: Collection[bytes]) -> set[bytes]:
    """Return those of these entries' keys whose pages must stay whole, since a check fails on them."""
    select = sa.select(gaps.c.key).where(gaps.c.policy == store.id)
    return {row.key for row in store.select(select, gaps.c.key, keys)}


def records(source: Store | WriteTransaction, spider: bytes = b"") -> dict[bytes, Any]:
    """Return the record of each check of one spider, or of all, by its id."""
    return {row.query: data for row, data in rows_of(source, checks, *[checks.c.spider == spider] * bool(spider))}


def put_records(write: WriteTransaction, spider: bytes, new: Mapping[bytes, Any]) -> None:
    """Add or replace checks' records. None deletes one."""
    mine = sa.delete(checks).where(checks.c.policy == write.policy, checks.c.spider == spider)
    write.change(mine, checks.c.query, new)
    write.insert(checks, [{"spider": spider, "query": id_, "data": to_data(one)} for id_, one in new.items() if one])


def update_gaps(write: WriteTransaction, check: bytes, pages: Mapping[bytes, list[Any] | None]) -> int:
    """Open a gap on each page, given its URL and evidence, or close it, given None. Return how many were closed.

    A gap that is open already keeps what it has, since the old values are known only when it opens.
    """
    mine = gaps.c.policy == write.policy, gaps.c.query == check
    known = {row.key for row in write.select(sa.select(gaps.c.key).where(*mine), gaps.c.key, pages)}
    closed = [key for key in known if pages[key] is None]
    write.change(sa.delete(gaps).where(*mine), gaps.c.key, closed)
    opened = {key: gap for key, gap in pages.items() if gap and key not in known}
    write.insert(gaps, [{"query": check, "key": key, "data": to_data(gap)} for key, gap in opened.items()])
    return len(closed)


def close_gaps(write: WriteTransaction, check_ids: Collection[bytes]) -> None:
    """Close every gap of these checks."""
    write.change(sa.delete(gaps).where(gaps.c.policy == write.policy), gaps.c.query, check_ids)


def gaps_of(store: Store, check: bytes) -> Iterator[tuple[bytes, str, Any]]:
    """Yield the entry's key, the URL and the evidence of each page on which a check fails."""
    with store.failures():
        for row in store.scan(gaps, [gaps.c.key], gaps.c.query == check):
            yield row.key, *from_data(row.data)
