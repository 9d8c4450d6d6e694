"""Open a store. Making or migrating one takes modules that a replay doesn't need, so they are imported late."""

from collections.abc import Callable

from ..errors import NoSuchPolicy
from .location import Location
from .store import Store

# Scripts write their batches here, so that whatever else the process opens has all that they did.
BEFORE_OPENING: list[Callable[[], None]] = []


def open_store(location: Location, create: bool = False) -> Store:
    """Open the policy at a location, in today's format. With `create`, make it first if there is none."""
    for write in BEFORE_OPENING:
        write()
    try:
        store = Store(location)
    except NoSuchPolicy:
        if not create:
            raise
        from .migration import create_policy

        create_policy(location)
        store = Store(location)
    try:
        if store.needs_migration():
            from .migration import migrate

            migrate(store)
    except BaseException:
        store.close()
        raise
    return store
