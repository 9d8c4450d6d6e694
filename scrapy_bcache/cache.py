"""The stored pages of one policy, as crawls and scripts use them: look up, save, forget."""

from collections.abc import Callable, Collection, Container, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from .compaction.compact import Compaction, compact, make_room
from .compaction.settings import PolicySettings
from .entry import Entry, load, without_userinfo
from .head import Head
from .saving import Save, save_all
from .store import edits, index
from .store.database import open_database
from .store.files import open_files
from .store.location import Location
from .store.migration import open_store
from .store.models import decode_head
from .store.packing import DAMAGE
from .store.store import Store

C = TypeVar("C", bound="Cache")


class Cache:
    """A policy's pages. `Policy` adds to this what people do with them, such as reports and copies.

    Several threads may use it at once. If its database or files fail, its methods raise StoreError. After `close` it
    connects again when it is next used.
    """

    store: Store

    @classmethod
    def at(cls: type[C], location: Location, create: bool = False) -> C:
        """Open the policy at a location. With `create`, make it first if there is none."""
        cache = cls.__new__(cls)
        cache.store = open_store(location, create)
        return cache

    @staticmethod
    def check_urls(location: Location) -> None:
        """Raise ConfigError if a location's URLs are malformed or lack their drivers. Nothing connects."""
        open_database(location)
        open_files(location)

    @property
    def name(self) -> str:
        return self.store.location.name

    @property
    def is_remote(self) -> bool:
        """Whether its methods wait for the network, so that a crawl must call them from a thread."""
        return self.store.is_remote

    def exists(self) -> bool:
        """Return False if the policy's folder has been deleted since it was opened."""
        return self.store.database.exists()

    def now(self) -> float:
        """Return the time by a clock that all the policy's users share."""
        return self.store.now()

    def version(self) -> int | None:
        """Return a number that changes with every write to the policy, or None if it is on a server."""
        with self.store.failures():
            return self.store.database.version()

    def key(self, identity: bytes) -> bytes:
        """Hash an identity, which may hold credentials, with the policy's salt."""
        return self.store.key(identity)

    def look_up(self, *keys: bytes) -> Entry | None:
        """Return the entry of the first of up to four keys that has a sound one."""
        store = self.store
        with store.failures():
            for stored, blob in index.find(store, keys):
                if entry := load(store, stored, blob):
                    return entry
        return None

    def find(self, prefixes: Sequence[bytes]) -> list[Entry]:
        """Return the sound entries whose keys start with one of these prefixes, in the order of their keys."""
        store = self.store
        with store.failures():
            found = (pair for prefix in prefixes for pair in index.find_by_prefix(store, prefix))
            return [entry for stored, blob in found if (entry := load(store, stored, blob))]

    def keys(self, prefix: bytes) -> list[bytes]:
        """Return the keys that start with a prefix. It reads no page, and so is far quicker than `find`."""
        with self.store.failures():
            return index.keys_by_prefix(self.store, prefix)

    def has_trimmed_pages(self) -> bool:
        """Return False if compaction has yet to trim any of the pages."""
        with self.store.failures():
            return index.has_trimmed_pages(self.store)

    def amend(self, key: bytes, change: Callable[[Head], Head]) -> None:
        """Give the entry with this key, if there is one, the head that `change` makes of its present one."""
        entry = self.look_up(key)
        if entry is not None and (head := change(entry.head)) != entry.head:
            self.save([Save(entry.renewed(head, entry.fetched), renewed=True)])

    def heads_at(self, url: str, limit: int = 8) -> list[Head]:
        """Return the heads of the entries at a URL, newest first."""
        heads = []
        with self.store.failures():
            for packed in index.heads_at(self.store, without_userinfo(url), limit):
                with suppress(*DAMAGE):
                    heads.append(decode_head(packed))
        return heads

    def save(self, saves: Sequence[Save]) -> int:
        """Store entries and their traces. Return the bytes that all pages then count against the budget."""
        return save_all(self.store, saves)

    def restamp(self, restamps: Sequence[edits.Restamp]) -> None:
        """Note that stored traces have been made again. This is all that a replay writes."""
        edits.restamp(self.store, restamps)

    def forget(self, keys: Collection[bytes]) -> None:
        """Delete the entries with these keys. Their history stays."""
        edits.delete(self.store, keys)

    def recall(self, name: str) -> Any:
        """Return what `remember` was last given under this name, or None."""
        return index.recall(self.store, name)

    def remember(self, name: str, value: Any) -> None:
        """Keep a small JSON value with the policy."""
        index.remember(self.store, name, value)

    def make_room(self, settings: PolicySettings, since: float, in_use: Container[bytes]) -> Compaction:
        """Compact during a crawl that began at the time `since`, sparing the pages that it may yet reach."""
        return make_room(self.store, settings, int(since * 1e6), in_use)

    def fit_budget(self, settings: PolicySettings, in_use: Container[bytes]) -> Compaction:
        """Compact at the end of a crawl, with settings that are already loaded."""
        return compact(self.store, settings, in_flight=in_use)

    def close(self) -> None:
        self.store.close()

    def __enter__(self: C) -> C:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
