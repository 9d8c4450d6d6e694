"""How the store looks after a policy's history without knowing it.

The history's tables belong to the monitor, which the core never imports. But they lie in the policy's database, so they
must be made, copied, cut down and weighed with it. The store calls the functions here at those moments. Each passes the
call on to the monitor's `Upkeep`, and does nothing in an installation that has no monitor.
"""

from collections.abc import Collection
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple, Protocol

from .store import Store

if TYPE_CHECKING:
    import sqlalchemy as sa

MONITOR_PACKAGE = "scrapy_bcache.monitoring"


class LastCrawl(NamedTuple):
    """The last crawl that asked the server about a policy's pages."""

    started: float  # in seconds since 1970
    items: int | None  # None until it has ended
    broken: int  # selectors, fields and callbacks
    verdict: str  # the worst among the policy's spiders


class Upkeep(Protocol):
    """What the monitor does for its tables. The functions below say when."""

    def create_tables(self, connection: "sa.Connection") -> None: ...
    def migrate(self, connection: "sa.Connection", policy: int, now: float) -> None: ...
    def copy(self, source: Store, target: Store) -> None: ...
    def forget(self, store: Store, keys: Collection[bytes], urls: Collection[str]) -> None: ...
    def delete_all(self, connection: "sa.Connection", policy: int) -> None: ...
    def spared(self, store: Store, keys: Collection[bytes]) -> set[bytes]: ...
    def weight(self, store: Store) -> int: ...
    def give_way(self, store: Store, max_bytes: int) -> None: ...
    def last_crawl(self, store: Store) -> LastCrawl | None: ...


@cache
def _upkeep() -> Upkeep | None:
    if find_spec(MONITOR_PACKAGE) is None:
        return None
    upkeep: Upkeep = import_module(f"{MONITOR_PACKAGE}.upkeep")
    return upkeep


def create_tables(connection: "sa.Connection") -> None:
    """Make those of the history's tables that a new or an older database lacks."""
    if upkeep := _upkeep():
        upkeep.create_tables(connection)


def migrate(connection: "sa.Connection", policy: int, now: float) -> None:
    """Turn the one list of changes of a policy in format 1 into the first crawl of its history."""
    if upkeep := _upkeep():
        upkeep.migrate(connection, policy, now)


def copy(source: Store, target: Store) -> None:
    """Copy what the target lacks of a policy's history."""
    if upkeep := _upkeep():
        upkeep.copy(source, target)


def forget(store: Store, keys: Collection[bytes], urls: Collection[str]) -> None:
    """Remove from the history the pages that the user has deleted, given their entries' keys and their URLs."""
    if upkeep := _upkeep():
        upkeep.forget(store, keys, urls)


def delete_all(connection: "sa.Connection", policy: int) -> None:
    """Delete the history of a policy that is being removed from a shared database."""
    if upkeep := _upkeep():
        upkeep.delete_all(connection, policy)


def spared(store: Store, keys: Collection[bytes]) -> set[bytes]:
    """Return those of these entries' keys whose pages must stay whole, since a fix will be looked for in them."""
    upkeep = _upkeep()
    return upkeep.spared(store, keys) if upkeep else set()


def weight(store: Store) -> int:
    """Estimate the bytes of disk that the history takes."""
    upkeep = _upkeep()
    return upkeep.weight(store) if upkeep else 0


def give_way(store: Store, max_bytes: int) -> None:
    """Shorten the history if it takes too much of a budget."""
    if upkeep := _upkeep():
        upkeep.give_way(store, max_bytes)


def last_crawl(store: Store) -> LastCrawl | None:
    """Return the policy's last crawl, or None if there has been none."""
    upkeep = _upkeep()
    return upkeep.last_crawl(store) if upkeep else None
