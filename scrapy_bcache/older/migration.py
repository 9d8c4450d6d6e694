"""Bring a policy of an earlier format to today's.

The policy is first marked with today's format, so that older versions keep off. That is all that format 3 needs, as
its rows are valid rows of format 4.

A policy of format 1 or 2 is also marked as migrating, and then its pages are moved into today's tables, a batch at a
time. If the process is killed, the next to open the policy goes on from there.
"""

import sqlalchemy as sa

from ..store import disk, history, schema
from ..store.database import exclusively
from ..store.models import FORMAT
from ..store.packing import compress
from ..store.schema import memos, policies
from ..store.store import MIGRATING, OLDER_PAGES, PAGES_OF_FORMAT_3, Store
from . import format_1, format_2

OLD_TABLES = [*format_1.TABLE_NAMES, *format_2.TABLE_NAMES]


def migrate(store: Store) -> None:
    """Bring an open policy to today's format, or wait for another process that is doing so."""
    with store.failures():
        _mark(store)
        if not store.needs_migration():
            return
        with exclusively(store.database, f"migrate {store.id}", pause=0.2):
            if store.needs_migration():  # the process that had the lock may have done it all
                _move_pages(store)


def _mark(store: Store) -> None:
    """Make today's tables, and give the policy today's format and the memo that says what it was."""
    with exclusively(store.database, "create"), store.database.engine.begin() as connection:
        _create_tables(store, connection)
        renumber = sa.update(policies).where(policies.c.id == store.id, policies.c.format < FORMAT)
        is_first_to_mark = connection.execute(renumber.values(format=FORMAT)).rowcount > 0
        if is_first_to_mark:
            memo = PAGES_OF_FORMAT_3 if store.format == 3 else MIGRATING
            connection.execute(sa.insert(memos).values(policy=store.id, name=memo, value=compress(b"1")))
        if is_first_to_mark and store.format == 1:
            # Format 1 counted costs in another way, so the pages add theirs as they are moved.
            connection.execute(sa.update(policies).where(policies.c.id == store.id).values(total=0))
            history.migrate(connection, store.id, store.now())
    store.format = FORMAT


def _create_tables(store: Store, connection: sa.Connection) -> None:
    store.database.create(connection)
    history.create_tables(connection)
    for table in schema.metadata.sorted_tables:
        for index in table.indexes:  # MySQL makes them in steps of their own, between which a kill may come
            index.create(connection, checkfirst=True)


def _move_pages(store: Store) -> None:
    # A policy of format 2 may have been killed on its own way from format 1, and have pages of both.
    format_2.move_pages(store)
    format_1.move_pages(store)
    store.remember(OLDER_PAGES, b"1")

    with store.writing() as write:
        write.change(sa.delete(memos).where(memos.c.policy == store.id), memos.c.name, [MIGRATING])
        is_alone_in_database = not store.database.policy_name
        if is_alone_in_database:  # otherwise its neighbours may still need the old tables
            for name in OLD_TABLES:
                write.connection.exec_driver_sql(f"DROP TABLE IF EXISTS {name}")
    disk.release(store)
