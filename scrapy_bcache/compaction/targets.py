"""Where compaction's plans take effect: in the store or, for a dry run, in memory."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ..store import edits
from ..store.blobs import ReferenceCounts
from ..store.edits import Rewrite
from ..store.models import BlobRow, Stored
from ..store.store import Store


class _State(NamedTuple):
    """What counting costs needs to know of an entry."""

    cost: int  # of its rows
    bodies: list[bytes]  # the blobs of its body and its screenshot
    references: list[bytes]  # all the blobs that it names
    base: bytes | None
    dropped: frozenset[int] = frozenset()  # the timestamps of the records that a dry run has taken from it

    @classmethod
    def of(cls, page: Stored | None) -> "_State":
        """Return the state of a page or, for None, of one that has been deleted."""
        if page is None:
            return cls(cost=0, bodies=[], references=[], base=None)
        return cls(page.cost, page.row.blobs, page.references, page.row.base)


class Target:
    """The store itself."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def total(self) -> int:
        """Return what the pages cost now."""
        return self.store.total()

    def dropped(self, entry: int) -> frozenset[int]:
        """Return the timestamps of the records that an entry has lost although the store still lists them."""
        return frozenset()

    def costs(self, pages: Iterable[Stored]) -> dict[int, int]:
        """Return the most that deleting each page frees, if its base is shared out among those that need it."""
        states = {page.row.id: self._state(page) for page in pages}
        counts = self._reference_counts()
        counts.look_up(name for state in states.values() for name in state.bodies)
        costs = {}
        for entry, state in states.items():
            in_blobs = sum(map(counts.cost_with_bases, state.bodies))
            costs[entry] = state.cost + counts.share_of(state.base) + in_blobs
        return costs

    def shares(self, bases: Collection[bytes]) -> dict[bytes | None, int]:
        """Return what each of these bases costs every page that depends on it."""
        counts = self._reference_counts()
        counts.look_up(bases)
        return {base: counts.share_of(base) for base in bases}

    def apply(self, rewrites: Sequence[Rewrite]) -> list[Rewrite]:
        """Return the rewrites that took effect."""
        return edits.rewrite(self.store, rewrites)

    def _state(self, page: Stored) -> _State:
        return _State.of(page)

    def _reference_counts(self) -> ReferenceCounts:
        return ReferenceCounts(self._light_blob_rows)

    def _light_blob_rows(self, names: Collection[bytes]) -> dict[bytes, BlobRow]:
        return {name: _light(row) for name, row in self.store.blob_rows(names).items()}


class DryTarget(Target):
    """Counts costs as the store would. A page that comes up again is planned anew from its stored rows."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._total = store.total()
        self._counts = super()._reference_counts()
        self._states: dict[int, _State] = {}

    def total(self) -> int:
        return self._total

    def dropped(self, entry: int) -> frozenset[int]:
        return self._states[entry].dropped if entry in self._states else frozenset()

    def apply(self, rewrites: Sequence[Rewrite]) -> list[Rewrite]:
        done = [rewrite for rewrite in rewrites if not self._is_deleted(rewrite.before)]
        self._counts.look_up(rewrite.body.row.name for rewrite in done if rewrite.body)
        for rewrite in done:
            self._count(rewrite)
        self._total += self._counts.settle()
        return done

    def _is_deleted(self, page: Stored) -> bool:
        return self._state(page).cost == 0  # a row that exists always costs something

    def _count(self, rewrite: Rewrite) -> None:
        dropped = {row.ts for row in rewrite.before.traces}
        if rewrite.after is not None:
            dropped -= {row.ts for row in rewrite.after.traces}
        old = self._state(rewrite.before)
        new = _State.of(rewrite.after)._replace(dropped=frozenset(dropped))

        if rewrite.body and not rewrite.body.inline:
            self._counts.offer(_light(rewrite.body.row))
        self._counts.refer(old.references, -1, old.base)
        self._counts.refer(new.references, +1, new.base)
        self._total += new.cost - old.cost
        self._states[rewrite.before.row.id] = new

    def _state(self, page: Stored) -> _State:
        return self._states.get(page.row.id) or _State.of(page)

    def _reference_counts(self) -> ReferenceCounts:
        return self._counts


def _light(row: BlobRow) -> BlobRow:
    """Return a blob that costs the same, without the bytes."""
    return row._replace(data=b"")
