"""Where compaction's decisions go: to the store or, in a dry run, to memory."""

from collections.abc import Collection, Sequence

from ..store import evicting
from ..store.evicting import File, Rewrite
from ..store.models import Entry
from ..store.store import Store


class Books:
    def __init__(self, store: Store) -> None:
        self.store = store

    def total(self) -> int:
        return self.store.total()

    def already_dropped(self, entry: int) -> set[int]:
        """Uses that the store still lists."""
        return set()

    def bytes_held(self, entry_ids: Collection[int]) -> dict[int, int]:
        return evicting.bytes_held(self.store, entry_ids)

    def apply(self, rewrites: Sequence[Rewrite]) -> list[Rewrite]:
        return evicting.apply(self.store, rewrites)


class DryBooks(Books):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._total = store.total()
        self._dropped: dict[int, set[int]] = {}
        self._held: dict[int, list[bytes]] = {}
        self._files: dict[bytes, File] = {}

    def total(self) -> int:
        return self._total

    def already_dropped(self, entry: int) -> set[int]:
        return self._dropped.get(entry, set())

    def bytes_held(self, entry_ids: Collection[int]) -> dict[int, int]:
        held = super().bytes_held(entry_ids)
        for entry in held.keys() & self._held.keys():
            held[entry] = sum(self._files[name].size for name in self._held[entry])
        return held

    def apply(self, rewrites: Sequence[Rewrite]) -> list[Rewrite]:
        names = {name for rewrite in rewrites for name in (*rewrite.before.files, *_files(rewrite.after))}
        self._files.update(evicting.file_facts(self.store, names - self._files.keys()))
        for rewrite in rewrites:
            entry = rewrite.before
            for name in self._held.get(entry.id, entry.files):
                self._refer(name, -1, 0)
            for name in _files(rewrite.after):
                self._refer(name, 1, len(rewrite.packed or b""))
            self._held[entry.id], self._dropped[entry.id] = _files(rewrite.after), rewrite.dropped
        return list(rewrites)

    def _refer(self, name: bytes, change: int, size_if_new: int) -> None:
        size, refs = self._files.get(name, File(size_if_new, 0))
        self._files[name] = File(size, refs + change)
        self._total += size * ((refs + change > 0) - (refs > 0))


def _files(entry: Entry | None) -> list[bytes]:
    return entry.files if entry else []
