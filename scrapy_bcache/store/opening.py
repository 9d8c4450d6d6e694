"""Open a store. Making or migrating one takes modules that a replay doesn't need, so they are imported late."""

import os
from collections.abc import Callable

from ..errors import NoSuchPolicy
from .location import Location
from .store import Store

# Scripts write their batches here, so that whatever else the process opens has all that they did.
BEFORE_OPENING: list[Callable[[], None]] = []


def open_store(location: Location, create: bool = False, read_only: bool = False) -> Store:
    """Open the policy at a location. With `create`, make it first if there is none.

    A policy of an earlier format is migrated, after which its own release can't open it. So with `read_only`, or in
    a folder that can't be written to, it is left as it is, and still gives its pages.
    """
    for write in BEFORE_OPENING:
        write()

    store = _connect(location, create and not read_only)
    store.is_read_only = read_only
    try:
        if not store.needs_migration():
            return store
        if read_only or is_write_protected(location):
            from ..older.stand_in import readable

            return readable(store)

        from ..older.migration import migrate

        migrate(store)
        return store
    except BaseException:
        store.close()
        raise


def is_write_protected(location: Location) -> bool:
    """Return whether a policy's database is in a folder that this process can't write to."""
    if location.database_url:
        return False
    return location.folder.is_dir() and not os.access(location.folder, os.W_OK)


def _connect(location: Location, create: bool) -> Store:
    try:
        return Store(location)
    except NoSuchPolicy:
        if not create:
            raise
    from .creating import create_policy

    create_policy(location)
    return Store(location)
