"""Read blobs, and count who needs them."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from cachetools import LRUCache

from .files import Files
from .models import BLOCK_BYTES, BlobRow, EntryRow
from .packing import NO_BASE, PAGE_LEVEL, Base, Sealed, is_dictionary, pack, unpack

CACHE_BYTES = 16 * 2**20
CACHE_BYTES_PER_BLOB = 200  # beside its content
MAX_CHAIN = 16  # bases of bases; a longer chain is a loop in a damaged database

Load = Callable[[Collection[bytes]], Mapping[bytes, BlobRow]]


class Packed(NamedTuple):
    """Bytes that are ready to be stored: as a blob or, if they are `inline`, in the row of their entry."""

    row: BlobRow
    file_data: bytes
    content: bytes
    replaces: bool = False  # take the place of a stored blob of this name, instead of giving way to it
    inline: bool = False
    sampled: Collection[bytes] = ()  # of a dictionary, the keys of the stored entries that it was trained on

    @classmethod
    def of(
        cls,
        name: bytes,
        content: bytes,
        base: Base = NO_BASE,
        level: int = PAGE_LEVEL,
        in_blocks: bool = False,
    ) -> "Packed":
        """Pack some content, against a base if one is given.

        Less than a block lives in the row. With `in_blocks`, so does what would only part fill a file's last block.
        """
        packed = pack(name, content, base, level)
        size = len(packed)
        keeps_rest_in_row = in_blocks or size < BLOCK_BYTES
        filed = size - size % BLOCK_BYTES if keeps_rest_in_row else size
        row = BlobRow(name, base.name or None, size, filed, data=packed[filed:])
        return cls(row, file_data=packed[:filed], content=content)

    def inlined(self) -> "Packed":
        """Return this as `inline` unless it needs a file. That saves a blob's row and its index."""
        return self._replace(inline=not self.row.filed)

    def put_in(self, entry: EntryRow) -> EntryRow:
        """Return an entry's row with this as its body."""
        if self.inline:
            return entry._replace(body=self.row.name, data=self.row.data, base=self.row.base)
        return entry._replace(body=self.row.name, data=None, base=None)


class BlobReader:
    """Unpacks blobs and checks them. It keeps those that many pages share: bases and terms."""

    def __init__(self, load: Load, files: Files) -> None:
        self._load = load
        self._files = files
        self._shared: LRUCache[bytes, bytes] = LRUCache(CACHE_BYTES, getsizeof=_memory_of)
        self._lock = threading.Lock()

    def read(self, name: bytes) -> bytes | None:
        """Return a blob's content, or None if it or its base is missing or damaged."""
        row = self._load([name]).get(name)
        return None if row is None else self.content(row)

    def body_of(self, entry: EntryRow, blob: BlobRow | None = None) -> bytes | Sealed | None:
        """Return an entry's body, perhaps still compressed, or None if it is damaged. `blob` may spare a query."""
        blob = entry.inline_body or blob or self._load([entry.body]).get(entry.body)
        return None if blob is None else self.checked(blob)

    def content(self, row: BlobRow, depth: int = 0) -> bytes | None:
        """Return the content of a row that is at hand, or None if it or its base is damaged."""
        checked = self.checked(row, depth)
        return None if checked is None else bytes(checked)

    def checked(self, row: BlobRow, depth: int = 0) -> bytes | Sealed | None:
        """Return a row's content, which stays compressed if it has a seal, or None if it or its base is damaged."""
        base = NO_BASE
        if row.base:
            base_content = self.shared(row.base, depth + 1)
            if base_content is None:
                return None
            base = Base(row.base, base_content)
        start = self._files.read(row.file) if row.file else b""
        if start is None:
            return None
        return unpack(row.name, start + row.data, base)

    def shared(self, name: bytes, depth: int = 0) -> bytes | None:
        """Return what `read` does, and keep it in memory, for a blob that is likely to be wanted again."""
        with self._lock:
            try:
                return self._shared[name]
            except KeyError:
                pass
        if depth >= MAX_CHAIN:
            return None
        row = self._load([name]).get(name)
        content = None if row is None else self.content(row, depth)
        if content is not None and _memory_of(content) <= CACHE_BYTES:
            with self._lock:
                self._shared[name] = content
        return content


def _memory_of(content: bytes) -> int:
    return len(content) + CACHE_BYTES_PER_BLOB


class ReferenceCounts:
    """Counts the references to blobs in memory. A blob goes when nothing needs it, and then lets go of its base.

    `before` has the blobs that have been looked up as they are stored, and `after` as they are to be.
    """

    def __init__(self, load: Load) -> None:
        self._load = load
        self.before: dict[bytes, BlobRow] = {}
        self.after: dict[bytes, BlobRow] = {}
        self._refs: Counter[bytes] = Counter()
        self._dependents: Counter[bytes] = Counter()
        self._looked_up: set[bytes] = set()
        self._change = 0

    def look_up(self, names: Iterable[bytes]) -> None:
        """Bring those of these blobs that are stored into `before` and `after`."""
        if unknown := set(names) - self._looked_up:
            self._looked_up |= unknown
            found = self._load(unknown)
            self.before.update(found)
            self.after.update(found)

    def offer(self, row: BlobRow, replaces: bool = False) -> None:
        """Make a blob available. It is kept only if something comes to refer to it."""
        self.look_up([row.name])
        old = self.after.get(row.name)
        if old is None or not old.is_needed:
            self.after[row.name] = row
        elif replaces:
            with_old_role = row._replace(
                refs=old.refs,
                dependents=old.dependents,
                serves=old.serves or row.serves,
                source=old.source or row.source,
            )
            self._put(with_old_role)

    def cost_with_bases(self, name: bytes, depth: int = 0) -> int:
        """Return a blob's cost, with its share of the cost of its base."""
        row = self.after.get(name)
        return 0 if row is None else row.cost + self.share_of(row.base, depth + 1)

    def share_of(self, base: bytes | None, depth: int = 0) -> int:
        """Return what a base costs each of those that depend on it."""
        if base is None or depth >= MAX_CHAIN:
            return 0
        self.look_up([base])
        sharers = self.after[base].dependents if base in self.after else 1
        return math.ceil(self.cost_with_bases(base, depth) / max(sharers, 1))

    def refer(self, names: Iterable[bytes], change: int, base: bytes | None = None) -> None:
        """Add `change` to the references of some blobs, and to a base's dependents. It takes effect in `settle`."""
        for name in names:
            self._refs[name] += change
        if base:
            self._dependents[base] += change

    def settle(self) -> int:
        """Apply the references to `after`, and return by how much the cost has changed since the last call."""
        # Each round may free blobs, whose bases then lose a dependent in the next.
        while self._refs or self._dependents:
            refs, self._refs = self._refs, Counter()
            dependents, self._dependents = self._dependents, Counter()
            changed = {name for name in refs.keys() | dependents.keys() if refs[name] or dependents[name]}
            self.look_up(changed)
            for name in changed & self.after.keys():
                row = self.after[name]
                row = row._replace(refs=row.refs + refs[name], dependents=row.dependents + dependents[name])
                if row.refs <= 0 and not is_dictionary(name):
                    # A base whose own page has gone takes no new dependents, so that it can go too one day.
                    row = row._replace(serves=None)
                self._put(row)
        change, self._change = self._change, 0
        return change

    def _put(self, new: BlobRow) -> None:
        self._count(self.after[new.name], -1)
        self._count(new, +1)
        self.after[new.name] = new

    def _count(self, row: BlobRow, change: int) -> None:
        """Put a blob on the books or take it off. One that nothing needs isn't on them."""
        if row.is_needed:
            self._change += change * row.cost
            if row.base:
                self._dependents[row.base] += change
