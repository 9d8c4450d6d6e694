"""The record of each health check, and the pages on which it fails although it usually passes."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from ...store.store import Store
from ...store.writing import WriteTransaction
from .tables import checks, failing_pages, from_data, rows_of, to_data


def spared(store: Store, keys: Collection[bytes]) -> set[bytes]:
    """Return those of these entries' keys whose pages must stay whole, since a check fails on them."""
    select = sa.select(failing_pages.c.key).where(failing_pages.c.policy == store.id)
    return {row.key for row in store.select(select, failing_pages.c.key, keys)}


def records(source: Store | WriteTransaction, spider: bytes = b"") -> dict[bytes, Any]:
    """Return the record of each check of one spider, or of all, by its id."""
    return {row.query: data for row, data in rows_of(source, checks, *[checks.c.spider == spider] * bool(spider))}


def put_records(write: WriteTransaction, spider: bytes, new: Mapping[bytes, Any]) -> None:
    """Add or replace checks' records. None deletes one."""
    mine = sa.delete(checks).where(checks.c.policy == write.policy, checks.c.spider == spider)
    write.change(mine, checks.c.query, new)
    write.insert(checks, [{"spider": spider, "query": id_, "data": to_data(one)} for id_, one in new.items() if one])


def update_failing_pages(write: WriteTransaction, check: bytes, pages: Mapping[bytes, list[Any] | None]) -> int:
    """Note the pages on which a check fails, each with its URL and evidence, and those where it passes, with None.

    Return on how many it has stopped failing. A page that was failing already keeps its evidence, since the old values
    are known only at the first failure.
    """
    mine = failing_pages.c.policy == write.policy, failing_pages.c.query == check
    known = {row.key for row in write.select(sa.select(failing_pages.c.key).where(*mine), failing_pages.c.key, pages)}
    passing = [key for key in known if pages[key] is None]
    write.change(sa.delete(failing_pages).where(*mine), failing_pages.c.key, passing)
    new = {key: data for key, data in pages.items() if data and key not in known}
    write.insert(failing_pages, [{"query": check, "key": key, "data": to_data(data)} for key, data in new.items()])
    return len(passing)


def forget_failing_pages(write: WriteTransaction, check_ids: Collection[bytes]) -> None:
    """Forget the pages on which these checks have failed."""
    write.change(
        sa.delete(failing_pages).where(failing_pages.c.policy == write.policy), failing_pages.c.query, check_ids
    )


def failing_pages_of(store: Store, check: bytes) -> Iterator[tuple[bytes, str, Any]]:
    """Yield the entry's key, the URL and the evidence of each page on which a check fails."""
    with store.failures():
        for row in store.scan(failing_pages, [failing_pages.c.key], failing_pages.c.query == check):
            yield row.key, *from_data(row.data)
