"""Give each of a crawl's equal requests an entry of its own, since the server may answer each of them differently."""

import sqlite3
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import ParseResult

from ... import lookup
from ...keys.conditions import Conditions
from ...keys.trail import Trail
from ...lookup import Slot
from ...policy import Entry, Policy, Save
from ..cache import Cache

NOTES_IN_MEMORY = 20_000


class Place(NamedTuple):
    """Which of a crawl's equal requests this one is, and the slot that goes with that."""

    first_key: bytes  # the key of the first of them
    own_key: bytes  # this one's key, before cookies and headers have had their say
    slot: Slot
    is_tied: bool = False  # its entry is to be served below its own parent only

    @property
    def is_repeat(self) -> bool:
        return self.own_key != self.first_key


class Scratch:
    """Notes on a crawl's requests. Older ones go to a scratch database, so that memory doesn't grow with the crawl.

    With a JOBDIR, that is a file there, and a pause loses nothing.
    """

    def __init__(self, job_folder: str | None) -> None:
        self._file = Path(job_folder, "bcache.db") if job_folder else None
        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(self._file or "", check_same_thread=False)
        self._db.executescript(
            "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS notes (name BLOB PRIMARY KEY, value) WITHOUT ROWID"
        )
        self._has_rows = self._db.execute("SELECT 1 FROM notes").fetchone() is not None
        self._recent: dict[bytes, int | str] = {}

    def get(self, name: bytes) -> Any:
        """Return the note with this name, or None."""
        if name in self._recent or not self._has_rows:
            return self._recent.get(name)
        row = self._db.execute("SELECT value FROM notes WHERE name = ?", [name]).fetchone()
        return row and row[0]

    def put(self, name: bytes, value: int | str) -> None:
        """Add a note or replace it."""
        self._recent[name] = value
        if len(self._recent) >= NOTES_IN_MEMORY:
            self._write()

    def close(self, is_finished: bool) -> None:
        """Keep the notes for a crawl that will be resumed, and drop those of a finished one."""
        if self._file and not is_finished:
            self._write()
            self._db.commit()
        self._db.close()
        if self._file and is_finished:
            self._file.unlink(missing_ok=True)

    def _write(self) -> None:
        self._db.executemany("INSERT OR REPLACE INTO notes VALUES (?, ?)", sorted(self._recent.items()))
        self._recent, self._has_rows = {}, True


class Repeats:
    """The requests that a crawl has made so far: how often each parent made each, and which one came first."""

    def __init__(self, job_folder: str | None) -> None:
        self.scratch = Scratch(job_folder)
        self._run = f"{time.time_ns() // 1000:x}"
        self.mark: str = self.scratch.get(b"mark") or self._run
        self.scratch.put(b"mark", self.mark)

    async def place(
        self,
        cache: Cache,
        first_keys: list[bytes],
        trail: Trail,
        conditions: Conditions,
        url: ParseResult,
        *,
        is_filtered: bool,
        has_expired: Callable[[Entry], bool],
    ) -> Place:
        """Count a request and find its place. `is_filtered` says that the dupe filter let it through."""
        assert cache.policy is not None
        first_key = first_keys[-1]
        # The dupe filter lets one of the links to a page through, by chance, so a whole crawl counts as its parent.
        parent = trail.parent_mark if is_filtered else trail.parent
        # A resumed crawl makes its start requests once more, and they are no repeats.
        number = self._count(first_key + (parent or f"start of {self._run}").encode())
        own_key = lookup.repeat_key(cache.policy, first_key, parent, number)

        def find(policy: Policy) -> tuple[Slot, Slot, bool]:
            """Return the request's slots as a repeat and as a first, and whether any crawl has repeated it."""
            entry, own = policy.look_up(own_key, *first_keys), Slot(own_key)
            was_repeated = entry is not None and "tied" in entry.head.notes
            if entry is not None and entry.key == own_key:
                own = lookup.settle(policy, own_key, entry, conditions, url)
                entry = None if own.entry and number else policy.look_up(*first_keys)
            return own, lookup.settle(policy, first_key, entry, conditions, url), was_repeated

        own, first, was_repeated = await cache.read(find) or (Slot(own_key), Slot(first_key), False)
        notes = first.entry.head.notes if first.entry else {}
        # Below one parent, it may have been a repeat in one crawl and the first in another. Then it may be either now.
        was_first_here = notes.get("parent") == trail.parent and not is_filtered
        if own.entry is None or (was_first_here and not self._has_repeated(first_key)):
            if "tied" in notes and notes["parent"] != trail.parent:
                own.differences = ["its parent"]
            # The first's slot would tie a filtered request to the one parent that the dupe filter happened to choose.
            elif not (is_filtered and self._has_repeated(first_key)):
                if self._take_first(cache, first_key, trail, first, number, has_expired):
                    return Place(first_key, first_key, first, was_repeated)
                if "had_cookies" in notes:  # another worker may have stored it
                    cache.submit(partial(_tie, first.key))
        self._note_repeated(cache, first_key)
        return Place(first_key, own_key, own, is_tied=True)

    def is_tied(self, place: Place) -> bool:
        """Return whether a page that was fetched with cookies is to be served below its own parent only."""
        return place.is_tied or self._has_repeated(place.first_key)

    def note_unseen(self, place: Place) -> None:
        """Note a hit that had cookies and has shown no sign of changing its session. A repeat of it would be one."""
        self.scratch.put(b"unseen " + place.first_key, 1)

    def take_unseen(self, place: Place, trail: Trail) -> bool:
        """Return True, once, if the server has yet to see the request that this repeats, and that isn't its parent."""
        is_unseen = place.is_repeat and bool(self.scratch.get(b"unseen " + place.first_key))
        self.scratch.put(b"unseen " + place.first_key, 0)
        return is_unseen and trail.parent_asked != place.first_key.hex()

    def _has_repeated(self, request: bytes) -> bool:
        return self.scratch.get(b"repeated " + request) is not None

    def _note_repeated(self, cache: Cache, request: bytes) -> None:
        if not self._has_repeated(request):
            self.scratch.put(b"repeated " + request, 1)
            if first := self.scratch.get(b"first " + request):
                cache.submit(partial(_tie, bytes.fromhex(first.partition(" ")[0])))

    def _count(self, request: bytes) -> int:
        """Count a request, and return how often it had been counted before."""
        count: int = self.scratch.get(b"count " + request) or 0
        self.scratch.put(b"count " + request, count + 1)
        return count

    def _take_first(
        self, cache: Cache, request: bytes, trail: Trail, slot: Slot, number: int, has_expired: Callable[[Entry], bool]
    ) -> bool:
        """Return whether a request may have the slot of the first of its kind, and if so, take it."""
        entry = slot.entry
        is_renewal = entry is not None and has_expired(entry) and not cache.is_held(slot.key)
        # Another worker may have made the first request, and then only the trail or the entry shows it.
        notes = entry.head.notes if entry else {}
        is_this_crawls = notes.get("crawl") == trail.crawl and notes["parent"] != trail.parent
        if (is_this_crawls or trail.parent_asked == request.hex()) and not is_renewal:
            return False
        first = self.scratch.get(b"first " + request)
        if first is None:
            self.scratch.put(b"first " + request, f"{slot.key.hex()} {trail.parent}")
            return True
        is_start_from_before_a_pause = number == 0 and first.partition(" ")[2] == trail.parent == ""
        return is_renewal or is_start_from_before_a_pause


def _tie(key: bytes, policy: Policy) -> None:
    """Note on the first of some equal requests that it has been repeated, if it was made with cookies."""
    entry = policy.look_up(key)
    if entry and {"had_cookies", "parent"} <= entry.head.notes.keys() and "tied" not in entry.head.notes:
        head = replace(entry.head, notes={**entry.head.notes, "tied": 1})
        policy.save([Save(entry.renewed(head, entry.fetched), renewed=True)])
