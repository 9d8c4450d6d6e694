"""Read blobs, and count who needs them."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from .files import Files
from .models import BLOCK_BYTES, BlobRow
from .packing import NO_BASE, PAGE_LEVEL, Base, Sealed, pack, unpack

CACHE_BYTES = 16 * 2**20
MAX_CHAIN = 16  # bases of bases; a longer chain is a loop in a damaged database

Load = Callable[[Collection[bytes]], Mapping[bytes, BlobRow]]


class Packed(NamedTuple):
    """A blob that is ready to be stored."""

    row: BlobRow
    file_data: bytes
    content: bytes
    replaces: bool = False  # take the place of a stored blob of this name, instead of giving way to it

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


class BlobReader:
    """Unpacks blobs and checks them. It keeps those that many pages share: bases, queries and callbacks."""

    def __init__(self, load: Load, files: Files) -> None:
        self._load, self._files = load, files
        self._shared: OrderedDict[bytes, bytes] = OrderedDict()
        self._shared_bytes = 0
        self._lock = threading.Lock()

    def read(self, name: bytes) -> bytes | None:
        """Return a blob's content, or None if it or its base is missing or damaged."""
        row = self._load([name]).get(name)
        return None if row is None else self.content(row)

    def content(self, row: BlobRow, depth: int = 0) -> bytes | None:
        """Like `read`, for a row that is at hand."""
        checked = self.checked(row, depth)
        return None if checked is None else bytes(checked)

    def checked(self, row: BlobRow, depth: int = 0) -> bytes | Sealed | None:
        """Like `content`, but decompress nothing that has a seal."""
        base = self.shared(row.base, depth + 1) if row.base else b""
        start = self._files.read(row.file) if row.file else b""
        return (
            None if base is None or start is None else unpack(row.name, start + row.data, Base(row.base or b"", base))
        )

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
        if row is None or row.base is None or depth >= MAX_CHAIN:
            return row.cost if row else 0
        self.look_up([row.base])
        sharers = self.after[row.base].dependents if row.base in self.after else 1
        return row.cost - (-self.cost_with_bases(row.base, depth + 1) // max(sharers, 1))

    def refer(self, names: Iterable[bytes], change: int) -> None:
        """Add `change` to the references of each of these blobs. It takes effect in `settle`."""
        for name in names:
            self._refs[name] += change

    def settle(self) -> int:
        """Apply the references to `after`, and return by how much the cost has changed since the last call."""
        while names := {name for counter in (self._refs, self._dependents) for name in counter if counter[name]}:
            refs, dependents, self._refs, self._dependents = self._refs, self._dependents, Counter(), Counter()
            self.look_up(names)
            for name in names & self.after.keys():
                row = self.after[name]
                row = row._replace(refs=row.refs + refs[name], dependents=row.dependents + dependents[name])
                # A base whose own page has gone takes no new dependents, so that it can go too one day.
                self._put(row if row.refs > 0 else row._replace(serves=None))
        change, self._change = self._change, 0
        return change

    def _put(self, new: BlobRow) -> None:
        for row, sign in (self.after[new.name], -1), (new, 1):
            if row.is_needed:
                self._change += sign * row.cost
                if row.base:
                    self._dependents[row.base] += sign
        self.after[new.name] = new
