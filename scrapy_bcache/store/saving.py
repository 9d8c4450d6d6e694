"""Save pages and their uses, whatever other writers have done to them since they were read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import sqlalchemy as sa

from ..transaction import Transaction
from .ledger import Ledger
from .models import Entry, Kind, Shape, Use, root_use
from .packing import pack
from .schema import entries, uses
from .store import Store

# Turns uses of another version of a page into uses of this whole one, one for one.
Rebase = Callable[[Entry, bytes, list[Use]], list[Use]]
# Says whether these uses of the first page would have read the same from the second, whole one.
Agree = Callable[[Entry, bytes, list[Use], Entry, bytes], bool]


@dataclass
class Save:
    """A page as somebody had it, and what they did with it."""

    entry: Entry
    body: bytes
    screenshot: bytes | None = None
    downloaded: bool = False
    renewed: bool = False  # the server said that it hasn't changed
    wanted: bool = False
    rejected: bool = False  # take this version out instead
    uses: list[tuple[Transaction, Use]] = field(default_factory=list)

    @property
    def is_only_uses(self) -> bool:
        return not (self.downloaded or self.renewed or self.wanted or self.rejected)

    @property
    def bodies(self) -> dict[bytes, bytes]:
        return dict(zip(self.entry.files, (self.body, self.screenshot or b""), strict=False))

    @cached_property
    def packed(self) -> dict[bytes, bytes]:
        """The files that must be written first."""
        is_new = self.downloaded and not self.rejected
        return {name: pack(body) for name, body in self.bodies.items()} if is_new else {}


def save_all(store: Store, saves: Sequence[Save], rebase: Rebase, agree: Agree) -> int:
    """Returns the bytes in `data/` afterwards."""
    total = 0
    for group in _groups(saves):
        carried = _carry_early(store, group, rebase)
        with store.writing({name: data for save in group for name, data in save.packed.items()}) as ledger:
            _Batch(store, ledger, rebase, agree, carried).run(group)
        total = ledger.total
    return total


def _groups(saves: Sequence[Save]) -> Iterator[list[Save]]:
    """Runs of saves in which no key comes twice. More uses of one copy of a page join its save."""
    group: dict[bytes, Save] = {}
    for save in saves:
        earlier = group.get(save.entry.key)
        if (
            earlier
            and save.is_only_uses
            and earlier.entry.file == save.entry.file
            and earlier.entry.origin == save.entry.origin
        ):
            earlier.uses += save.uses
            continue
        if earlier:
            yield list(group.values())
            group = {}
        group[save.entry.key] = save
    if group:
        yield list(group.values())


def _carry_early(store: Store, group: list[Save], rebase: Rebase) -> dict[tuple[int, bytes], Use]:
    """Rebasing parses the page, so do what can be done of it before taking the lock."""
    downloads = {save.entry.key: save for save in group if save.packed}
    if not downloads:
        return {}
    select = sa.select(entries.c.id, entries.c.key, entries.c.origin).where(entries.c.policy == store.id)
    rows = store.rows(select.where(entries.c.key.in_(list(downloads))))
    replaced = {row.id: downloads[row.key] for row in rows if row.origin != downloads[row.key].entry.origin}
    carried = {}
    for entry_id, old in store.uses_by_entry(replaced).items():
        save = replaced[entry_id]
        old = [use for use in old if use.kind != Kind.ROOT]
        for before, after in zip(old, rebase(save.entry, save.body, old), strict=True):
            carried[entry_id, before.digest] = after
    return carried


class _Batch:
    def __init__(
        self,
        store: Store,
        ledger: Ledger,
        rebase: Rebase,
        agree: Agree,
        carried: dict[tuple[int, bytes], Use],
    ) -> None:
        self._store, self._ledger, self._rebase, self._carried = store, ledger, rebase, carried
        self._agree = agree
        self._deleted: list[Entry] = []
        self._added: list[Entry] = []
        self._updated: list[tuple[Entry, Entry]] = []
        self._new_uses: list[tuple[Entry, Use]] = []
        self._repeats: list[dict[str, object]] = []

    def run(self, group: list[Save]) -> None:
        ledger = self._ledger
        if all(save.is_only_uses for save in group) and self._repeat(group):
            return
        current = {entry.key: entry for entry in ledger.entries_by(entries.c.key, [s.entry.key for s in group])}
        self._use_ids = self._known_uses(group, current)
        for save in group:
            self._decide(save, current.get(save.entry.key))
        ledger.delete_entries(self._deleted)
        ledger.add_entries(self._added)
        ledger.update_entries(self._updated)
        ledger.insert(uses, [{**use.to_row(), "entry": entry.id} for entry, use in self._new_uses])
        ledger.update(uses, self._repeats, "id")

    def _repeat(self, group: list[Save]) -> bool:
        """Renew the uses' timestamps, which is all that a replay needs. False if some use isn't there."""
        rows = [
            {"entry": save.entry.id, "digest": use.digest, "ts": self._stamp(transaction), "author": use.author}
            for save in group
            for transaction, use in save.uses
        ]
        return self._ledger.update(uses, rows, "entry", "digest") == len(rows)

    def _known_uses(self, group: list[Save], current: dict[bytes, Entry]) -> dict[tuple[int, bytes], int]:
        select = sa.select(uses.c.entry, uses.c.digest, uses.c.id)
        if len(group) == 1 and len(group[0].uses) < 100 and not group[0].downloaded and current:
            (entry,) = current.values()
            if entry.origin == group[0].entry.origin:  # a script saves read by read, and has many uses a page
                select = select.where(uses.c.digest.in_([use.digest for _, use in group[0].uses]))
        rows = self._ledger.select(select, uses.c.entry, [entry.id for entry in current.values()])
        return {(row.entry, row.digest): row.id for row in rows}

    def _decide(self, save: Save, stored: Entry | None) -> None:
        same_page = stored is not None and stored.origin == save.entry.origin
        if save.rejected:
            if stored is not None and same_page:
                self._deleted.append(stored)
            return
        made = [replace(root_use(), ts=self._ledger.stamp())] if save.downloaded else []
        made += [replace(use, ts=self._stamp(transaction)) for transaction, use in save.uses]
        if stored is None:
            self._add(save, made)
        elif same_page:
            self._revise(stored, save, made)
        elif save.downloaded:
            self._replace(stored, save, made)
        elif (body := self._store.read(stored.file)) is not None:
            self._meet_newer(stored, body, save, made)

    def _replace(self, stored: Entry, save: Save, made: list[Use]) -> None:
        self._deleted.append(stored)
        self._add(save, [*self._carry(stored, save), *made])

    def _meet_newer(self, stored: Entry, body: bytes, save: Save, made: list[Use]) -> None:
        """Somebody has fetched another version while this one was in use."""
        if stored.layout is None:
            self._revise(stored, Save(stored, body), self._rebase(stored, body, made))
        elif save.entry.layout is None and self._agree(stored, body, self._uses_of(stored), save.entry, save.body):
            # Theirs has been trimmed without these reads, and ours can serve both.
            self._replace(stored, save, made)

    def _stamp(self, transaction: Transaction) -> int:
        salt = self._store.salt
        if salt not in transaction.stamps:
            transaction.stamps[salt] = self._ledger.stamp()
        return transaction.stamps[salt]

    def _add(self, save: Save, made: list[Use]) -> None:
        """Store a download, or put back a page that was evicted while it was in use."""
        if any(use.kind != Kind.QUERIES for use in made):
            self._ledger.put_back(save.bodies)
            entry = replace(save.entry, shape=_shape(None, made), wanted=save.wanted)
            self._added.append(entry)
            self._new_uses += [(entry, use) for use in _latest(made)]

    def _revise(self, stored: Entry, save: Save, made: list[Use]) -> None:
        new = []
        for use in _latest(made):
            if use_id := self._use_ids.get((stored.id, use.digest)):
                self._repeats.append({"id": use_id, "ts": use.ts, "author": use.author})
            else:
                new.append(use)
        self._new_uses += [(stored, use) for use in new]
        seen = save.entry
        entry = replace(seen, id=stored.id) if save.downloaded else replace(stored)
        if not save.downloaded:
            entry.wanted |= save.wanted
            if save.renewed:
                entry.fetched, entry.head = seen.fetched, seen.head
            had_more = seen.layout is None or seen.fetched == entry.fetched
            if stored.layout is not None and stored.file != seen.file and had_more and _has_reads(new):
                # It was trimmed while in use, with no knowledge of these reads.
                self._ledger.put_back({seen.file: save.body})
                entry.file, entry.layout = seen.file, seen.layout
        entry.shape = _shape(stored.shape, made if save.downloaded else new)
        if entry != stored:
            self._updated.append((stored, entry))

    def _uses_of(self, stored: Entry) -> list[Use]:
        select = sa.select(uses).where(uses.c.kind != int(Kind.ROOT))
        return [Use.from_row(row) for row in self._ledger.select(select, uses.c.entry, [stored.id])]

    def _carry(self, stored: Entry, save: Save) -> list[Use]:
        old = self._uses_of(stored)
        if all((stored.id, use.digest) in self._carried for use in old):
            return [replace(self._carried[stored.id, use.digest], ts=use.ts) for use in old]
        return self._rebase(save.entry, save.body, old)


def _latest(made: list[Use]) -> list[Use]:
    return list({use.digest: use for use in sorted(made, key=lambda use: use.ts)}.values())


def _has_reads(made: list[Use]) -> bool:
    return any(use.kind == Kind.READS for use in made)


def _shape(before: int | None, added: list[Use]) -> int:
    rooted = before in (Shape.ROOTED, Shape.UNREAD) or any(use.kind == Kind.ROOT for use in added)
    if rooted:
        return Shape.ROOTED if before not in (None, Shape.UNREAD) or _has_reads(added) else Shape.UNREAD
    return Shape.LOOSE if before is None or _has_reads(added) else before
