"""The disk that a policy counts against its budget, and the disk that it really takes."""

import sqlite3
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa

from . import history, index
from .database import SQLite
from .files import Folder
from .models import BLOCK_BYTES
from .schema import blobs
from .store import Store

# A database may be this much larger than its rows count for before it is written anew.
WASTE_SHARE = 1.05
WASTE_BYTES = 32 * 2**10
MAX_REBUILT_BYTES = 2**29  # other writers would give up waiting for a larger one


class Disk(NamedTuple):
    """A policy's size as `du` sees it."""

    data: int
    database: int | None  # None on a server

    @property
    def total(self) -> int:
        return self.data + (self.database or 0)


def kept_for_good(store: Store) -> int:
    """Return the cost of what outlasts the pages, and so can't be evicted: the history and the memos."""
    return history.weight(store) + index.memo_bytes(store)


def measure(store: Store) -> Disk:
    """Return the disk that a policy's files and its database take."""
    blocks = (blobs.c.filed + BLOCK_BYTES - 1) // BLOCK_BYTES
    # With `+ 0` the database reads the table in its order, and doesn't jump about in it by the index of names.
    select = sa.select(sa.func.sum(blocks)).where(blobs.c.policy + 0 == store.id)
    ((block_count,),) = store.rows(select)
    data = int(block_count or 0) * BLOCK_BYTES
    with store.failures():
        if isinstance(store.files, Folder):
            data += store.files.own_size()
        return Disk(data, store.database.size())


def taken(store: Store) -> int | None:
    """Return the disk that a policy takes in all, or None if its database isn't its own."""
    if store.database.policy_name:
        return None
    return measure(store).total


def release(store: Store, at_most: int | None = None) -> None:
    """Give the room of deleted rows back. Rows that have shrunk leave gaps, which only a rebuild closes.

    That is done if the gaps are large, or if the policy takes more disk than `at_most`.
    """
    database = store.database
    with store.failures():
        database.release_space()
        if isinstance(store.files, Folder) and not store.location.data_url:
            store.files.shrink()
        if isinstance(database, SQLite) and _is_worth_rebuilding(store, database, at_most):
            with suppress(sqlite3.OperationalError):  # it is busy, or there is no room for a second copy
                database.rebuild()


def _is_worth_rebuilding(store: Store, database: SQLite, at_most: int | None) -> bool:
    is_shared = bool(database.policy_name)
    size = database.size()
    if is_shared or size > MAX_REBUILT_BYTES:
        return False
    in_files = measure(store).data
    if at_most is not None and size + in_files > at_most:
        return True
    in_rows = store.total() + kept_for_good(store) - in_files
    return size > WASTE_SHARE * in_rows + WASTE_BYTES
