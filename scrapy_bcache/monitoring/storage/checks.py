"""The state of each health check, and the pages on which it fails although it usually passes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...store.store import Store
from ...store.writing import WriteTransaction
from .tables import checks, data_in, delete_where_in, failing_pages, from_data, to_data


class FailingPage(NamedTuple):
    """A page on which a check fails."""

    check: bytes  # its id
    key: bytes  # of the page's entry
    url: str
    evidence: Any = None  # JSON, with what a suggestion needs to know of the page's old copy


class PassingPage(NamedTuple):
    """A page on which a broken check doesn't fail, and so may have stopped failing."""

    check: bytes
    key: bytes


def states(source: Store | WriteTransaction, spider: bytes | None = None) -> list[dict[str, Any]]:
    """Return what is stored of the checks of one spider, or of all."""
    conditions = [checks.c.spider == spider] if spider else []
    return data_in(source, checks, *conditions)


def put(write: WriteTransaction, spider: bytes, new: Mapping[bytes, dict[str, Any]]) -> None:
    """Add or replace the states of some checks, given by their ids."""
    delete(write, spider, new)
    write.insert(checks, [{"spider": spider, "query": check, "data": to_data(state)} for check, state in new.items()])


def delete(write: WriteTransaction, spider: bytes, check_ids: Collection[bytes]) -> None:
    """Forget the states of some checks."""
    delete_where_in(write, checks.c.query, check_ids, checks.c.spider == spider)


def add_failing_pages(write: WriteTransaction, pages: Sequence[FailingPage]) -> None:
    """Note that checks fail on these pages.

    A page that was failing already keeps its evidence, since the old values are known only at the first failure.
    """
    known = _already_failing(write, pages)
    new = {(page.check, page.key): page for page in pages if (page.check, page.key) not in known}
    rows = [{"query": page.check, "key": page.key, "data": to_data([page.url, page.evidence])} for page in new.values()]
    write.insert(failing_pages, rows)


def remove_passing_pages(write: WriteTransaction, pages: Sequence[PassingPage]) -> set[bytes]:
    """Note that checks pass on these pages, and return the ids of those that had been failing on any of them."""
    known = _already_failing(write, pages)
    mended: dict[bytes, list[bytes]] = {}
    for page in pages:
        if (page.check, page.key) in known:
            mended.setdefault(page.check, []).append(page.key)
    for check, keys in mended.items():
        delete_where_in(write, failing_pages.c.key, keys, failing_pages.c.query == check)
    return set(mended)


def _already_failing(write: WriteTransaction, pages: Sequence[FailingPage | PassingPage]) -> set[tuple[bytes, bytes]]:
    """Return each pair of a check and a key that is stored for these pages."""
    select = sa.select(failing_pages.c.query, failing_pages.c.key).where(failing_pages.c.policy == write.policy)
    rows = write.select(select, failing_pages.c.key, {page.key for page in pages})
    return {(row.query, row.key) for row in rows}


def forget_failing_pages(write: WriteTransaction, check_ids: Collection[bytes]) -> None:
    """Forget all the pages on which these checks have failed."""
    delete_where_in(write, failing_pages.c.query, check_ids)


def failing_pages_of(store: Store, check: bytes) -> Iterator[FailingPage]:
    """Yield the pages on which a check fails."""
    with store.failures():
        for row in store.scan(failing_pages, [failing_pages.c.key], failing_pages.c.query == check):
            url, evidence = from_data(row.data)
            yield FailingPage(check, row.key, url, evidence)


def spared(store: Store, keys: Collection[bytes]) -> set[bytes]:
    """Return those of these entries' keys whose pages must stay whole, since a check fails on them."""
    select = sa.select(failing_pages.c.key).where(failing_pages.c.policy == store.id)
    return {row.key for row in store.select(select, failing_pages.c.key, keys)}
