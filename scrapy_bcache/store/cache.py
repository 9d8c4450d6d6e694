"""The stored pages of one policy, as crawls and scripts use them: look up, save, forget.

A replay only looks up and touches. The methods that do more import their modules when they are called.
"""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..model.keys import without_userinfo
from ..model.notes import Description, Notes
from .database import open_database
from .entry import Entry, Save, load, stored_description
from .files import open_files
from .location import Location
from .opening import open_store
from .store import OLDER_PAGES, PAGES_OF_FORMAT_3, Store, Touch

_LAST_SUFFIX = b"\xff" * 32  # after a prefix, it sorts behind every key that has that prefix

C = TypeVar("C", bound="Cache")


class Cache:
    """A policy's pages. `Policy` adds to this what people do with them, such as reports and copies.

    Several threads may use it at once. If its database or files fail, its methods raise StoreError. After `close` it
    connects again when it is next used.
    """

    store: Store

    @classmethod
    def at(cls: type[C], location: Location, create: bool = False, read_only: bool = False) -> C:
        """Open the policy at a location. With `create`, make it first if there is none.

        With `read_only` nothing is written, not even to migrate a policy of an earlier format.
        """
        cache = cls.__new__(cls)
        cache.store = open_store(location, create, read_only)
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

    def key(self, identity: bytes) -> bytes:
        """Hash an identity, which may hold credentials, with the policy's salt."""
        return self.store.key(identity)

    def look_up(self, *keys: bytes) -> Entry | None:
        """Return the entry of the first of these keys that has a sound one."""
        return next(iter(self._entries([(key, key) for key in keys])), None)

    def find(self, prefixes: Sequence[bytes]) -> list[Entry]:
        """Return the sound entries whose keys start with these prefixes, by prefix and then in the order of keys."""
        return self._entries([(prefix, prefix + _LAST_SUFFIX) for prefix in prefixes])

    def _entries(self, ranges: list[tuple[bytes, bytes]]) -> list[Entry]:
        store = self.store
        with store.failures():
            return [entry for stored, blob in store.find(ranges) if (entry := load(store, stored, blob))]

    def keys(self, prefix: bytes) -> list[bytes]:
        """Return the keys that start with a prefix. It reads no page, and so is far quicker than `find`."""
        return self.store.keys(prefix, prefix + _LAST_SUFFIX)

    def has_trimmed_pages(self) -> bool:
        """Return False if compaction has yet to trim any of the pages."""
        return self.store.has_trimmed_pages()

    def has_older_pages(self) -> bool:
        """Return False unless a migration or an import has given it pages, which have no routes."""
        return self.store.has_memo(OLDER_PAGES)

    def has_pages_of_format_3(self) -> bool:
        """Return False unless the policy is or was of storage format 3, or is a copy of such a policy."""
        return self.store.format == 3 or self.store.has_memo(PAGES_OF_FORMAT_3)

    def amend(self, key: bytes, change: Callable[[Notes], Notes]) -> None:
        """Give the entry with this key, if there is one, the notes that `change` makes of its present ones."""
        entry = self.look_up(key)
        if entry is None:
            return
        notes = change(entry.notes)
        if notes != entry.notes:
            # As after a 304, the head and the notes are written anew, and the body is left alone.
            self.save([Save(replace(entry, notes=notes), revalidated=True)])

    def descriptions_at(self, url: str, limit: int = 8) -> list[Description]:
        """Return the heads and notes of the entries at a URL, newest first. It reads no body."""
        rows = self.store.newest_at(without_userinfo(url), limit)
        return [description for description in map(stored_description, rows) if description]

    def newest_at(self, url: str, limit: int = 16) -> list[Entry]:
        """Return the sound entries at a URL, newest first."""
        return [entry for row in self.store.newest_at(without_userinfo(url), limit) if (entry := self.look_up(row.key))]

    def save(self, saves: Sequence[Save]) -> int:
        """Store entries and their traces. Return the bytes that all pages then count against the budget."""
        saves = self._touch_repeats(saves)
        if saves:
            from .saving import save_all

            save_all(self.store, saves)
        return self.store.total()

    def _touch_repeats(self, saves: Sequence[Save]) -> Sequence[Save]:
        """Give new timestamps to the traces that are stored already, and return what is left to save."""
        touches: list[Touch] = []
        left = []
        has_new_traces = False
        for save in saves:
            repeats = save.repeats()
            if repeats is None:
                has_new_traces = True
                left.append(save)
                continue
            touches += repeats
            if not save.has_only_traces:  # as after a 304
                left.append(replace(save, traces=[]))

        # Touches are written first, which beside new traces would change the order of a script's records.
        if has_new_traces and any(save.is_script for save in saves):
            return saves
        if not touches:
            return saves
        were_all_there = self.store.touch(touches)
        return left if were_all_there else saves  # a compaction has taken some, which must be put back

    def forget(self, keys: Collection[bytes]) -> None:
        """Delete the entries with these keys. Their history stays."""
        from . import edits

        edits.delete(self.store, keys)

    def recall(self, name: str) -> Any:
        """Return what `remember` was last given under this name, or None if that is missing or damaged."""
        data = self.store.recall(self.key(name.encode()))
        return None if data is None else json.loads(data)

    def remember(self, name: str, value: Any) -> None:
        """Keep a small JSON value with the policy. None forgets it."""
        data = None if value is None else json.dumps(value).encode()
        self.store.remember(self.key(name.encode()), data)

    def close(self) -> None:
        self.store.close()

    def __enter__(self: C) -> C:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
