"""Read blobs, and count who needs them."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from .files import Files
from .models import BLOCK_BYTES, BlobRow, EntryRow
from .packing import NO_BASE, PAGE_LEVEL, Base, Sealed, is_dictionary, pack, unpack

CACHE_BYTES = 16 * 2**20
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
        filed = size - size % BLOCK_BYTES if in_blocks or size < BLOCK_BYTES else size
        return cls(BlobRow(name, base.name or None, size, filed, packed[filed:]), packed[:filed], content)

    def inlined(self) -> "Packed":
        """Return this for the row of its entry if it needs no file, which saves a blob's row and its index."""
        return self._replace(inline=not self.row.filed)

    def put_in(self, entry: EntryRow) -> EntryRow:
        """Return an entry's row with this as its body."""
        data, base = (self.row.data, self.row.base) if self.inline else (None, None)
        return entry._replace(body=self.row.name, data=data, base=base)


class BlobReader:
    """Unpacks blobs and checks them. It keeps those that many pages share: bases and terms."""

    def __init__(self, load: Load, files: Files) -> None:
        self._load, self._files = load, files
        self._shared: OrderedDict[bytes, bytes] = OrderedDict()
        self._shared_bytes = 0
        self._lock = threading.Lock()

    def read(self, name: bytes) -> bytes | None:
        """Return a blob's content, or None if it or its base is missing or damaged."""
        row = self._load([name]).get(name)
        return None if row is None else self.content(row)

    def body_of(self, entry: EntryRow, blob: BlobRow | None = None) -> bytes | Sealed | None:
        """Like `checked`, for an entry's body, wherever that is. Give its blob if that is at hand."""
        if entry.data is not None:
            return self.checked(BlobRow(entry.body, entry.base, 0, 0, entry.data))
        blob = blob or self._load([entry.body]).get(entry.body)
        return None if blob is None else self.checked(blob)

    def content(self, row: BlobRow, depth: int = 0) -> bytes | None:
        """Like `read`, for a row that is at hand."""
        checked = self.checked(row, depth)
        return None if checked is None else bytes(checked)

    def checked(self, row: BlobRow, depth: int = 0) -> bytes | Sealed | None:
        """Like `content`, but decompress nothing that has a seal."""
        content = self.shared(row.base, depth + 1) if row.base else b""
        start = self._files.read(file) if (file := row.file) else b""
        if content is None or start is None:
            return None
        return unpack(row.name, start + row.data, Base(row.base, content) if row.base else NO_BASE)

    def shared(self, name: bytes, depth: int = 0) -> bytes | None:
        """Like `read`, for a blob that is likely to be wanted again."""
        with self._lock:
            if name in self._shared:
                self._shared.move_to_end(name)
                return self._shared[name]
        row = self._load([name]).get(name) if depth < MAX_CHAIN else None
        content = None if row is None else self.content(row, depth)
        if content is not None:
            self._keep(name, content)
        return content

    def _keep(self, name: bytes, content: bytes) -> None:
        with self._lock:
            if name not in self._shared:
                self._shared[name] = content
                self._shared_bytes += len(content) + 200
            while self._shared_bytes > CACHE_BYTES:
                self._shared_bytes -= len(self._shared.popitem(last=False)[1]) + 200


class ReferenceCounts:
    """Counts the references to blobs in memory. A blob goes when nothing needs it, and then lets go of its base."""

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
            role = {"serves": old.serves or row.serves, "source": old.source or row.source}
            self._put(row._replace(refs=old.refs, dependents=old.dependents, **role))  # type: ignore[arg-type]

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
        return -(-self.cost_with_bases(base, depth) // max(sharers, 1))

    def refer(self, names: Iterable[bytes], change: int, base: bytes | None = None) -> None:
        """Add `change` to the references of some blobs, and to a base's dependents. It takes effect in `settle`."""
        for name in names:
            self._refs[name] += change
        if base:
            self._dependents[base] += change

    def settle(self) -> int:
        """Apply the references to `after`, and return by how much the cost has changed since the last call."""
        while names := {name for counter in (self._refs, self._dependents) for name in counter if counter[name]}:
            refs, dependents, self._refs, self._dependents = self._refs, self._dependents, Counter(), Counter()
            self.look_up(names)
            for name in names & self.after.keys():
                row = self.after[name]
                row = row._replace(refs=row.refs + refs[name], dependents=row.dependents + dependents[name])
                # A base whose own page has gone takes no new dependents, so that it can go too one day.
                self._put(row if row.refs > 0 or is_dictionary(name) else row._replace(serves=None))
        change, self._change = self._change, 0
        return change

    def _put(self, new: BlobRow) -> None:
        for row, sign in (self.after[new.name], -1), (new, 1):
            if row.is_needed:
                self._change += sign * row.cost
                if row.base:
                    self._dependents[row.base] += sign
        self.after[new.name] = new
