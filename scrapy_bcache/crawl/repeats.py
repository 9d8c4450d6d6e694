"""Give each of a crawl's equal requests an entry of its own, since the server may answer each of them differently."""

import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import ParseResult

from .. import lookup
from ..keys.conditions import Conditions
from ..keys.trail import Trail
from ..lookup import Slot
from ..policy import Entry, Policy, Save
from .cache import Cache

ANY_PARENT = "*"
SCHEMA = """
PRAGMA journal_mode = MEMORY;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS crawl (mark TEXT);
CREATE TABLE IF NOT EXISTS counts (request BLOB PRIMARY KEY, count INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS firsts (request BLOB PRIMARY KEY, parent TEXT, key BLOB, repeated INTEGER) WITHOUT ROWID;
"""


@dataclass(frozen=True)
class Place:
    """Which of a crawl's equal requests this one is, and the slot that goes with that."""

    first_key: bytes  # the key of the first of them
    own_key: bytes  # this one's key, before cookies and headers have had their say
    slot: Slot
    is_tied: bool = False  # its entry is to be served below its own parent only

    @property
    def is_repeat(self) -> bool:
        return self.own_key != self.first_key


class Repeats:
    """The requests that a crawl has made so far.

    They are counted in a scratch database, so that memory doesn't grow with the crawl and a pause loses nothing.
    """

    def __init__(self, job_folder: str | None) -> None:
        self._file = Path(job_folder, "bcache.db") if job_folder else None
        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(self._file or "", check_same_thread=False)
        self._db.executescript(SCHEMA)
        self._run = f"{time.time_ns() // 1000:x}"
        self._db.execute("INSERT INTO crawl SELECT ? WHERE NOT EXISTS (SELECT * FROM crawl)", [self._run])
        self.mark: str = self._db.execute("SELECT mark FROM crawl").fetchone()[0]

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
        # The dupe filter lets one of a page's links through, and which one is up to chance.
        parent = ANY_PARENT if is_filtered else trail.parent
        # A resumed crawl makes its start requests once more, and they are no repeats.
        number = self._count(first_key + (parent or self._run).encode())
        own_key = lookup.repeat_key(cache.policy, first_key, parent, number)

        def find(policy: Policy) -> tuple[bool, Slot]:
            entry = policy.look_up(own_key, *first_keys)
            return bool(entry and entry.key == own_key), lookup.settle(policy, first_key, entry, conditions, url)

        is_own, slot = await cache.read(find) or (False, Slot(first_key))
        notes = slot.entry.head.notes if slot.entry else {}
        has_other_parent = notes.get("parent", trail.parent) != trail.parent
        is_others = has_other_parent and bool(notes.get("tied"))
        if is_own:
            return Place(first_key, own_key, Slot(slot.key) if is_others else slot, bool(notes.get("tied")))
        if slot.entry and not is_others and has_expired(slot.entry) and not cache.is_held(slot.key):
            self._claim(first_key, trail.parent, slot.key)
            return Place(first_key, first_key, slot, bool(notes.get("tied")))
        # Another worker may have made the first request, and then only the trail or the entry shows it.
        is_elsewhere = trail.parent_asked == first_key.hex() or (has_other_parent and notes["crawl"] == trail.crawl)
        earlier = None if is_others or is_elsewhere else self._claim(first_key, trail.parent, slot.key)
        is_first = earlier is None or (earlier[0] == trail.parent and number == 0 and not trail.parent)
        if is_first and not (is_others or is_elsewhere):
            return Place(first_key, first_key, slot, bool(notes.get("tied")))
        if not is_others:
            self._db.execute("UPDATE firsts SET repeated = 1 WHERE request = ?", [first_key])
            cache.submit(partial(_tie, earlier[1] if earlier else slot.key))
        # A link back to a start page is the commonest repeat of all, and says nothing about a session.
        follows_start = not (earlier[0] if earlier else notes.get("parent"))
        return Place(first_key, own_key, Slot(own_key, None, ["its parent"] * is_others), not follows_start)

    def is_tied(self, place: Place) -> bool:
        """Return whether a page that was fetched with cookies is to be served below its own parent only."""
        if place.is_tied or place.is_repeat:
            return place.is_tied
        row = self._db.execute("SELECT repeated FROM firsts WHERE request = ?", [place.first_key]).fetchone()
        return bool(row and row[0])

    def close(self, is_finished: bool) -> None:
        """Keep the counts for a crawl that will be resumed, and drop those of a finished one."""
        self._db.commit()
        self._db.close()
        if self._file and is_finished:
            self._file.unlink(missing_ok=True)

    def _count(self, request: bytes) -> int:
        """Count a request, and return how often it had been counted before."""
        if self._db.execute("INSERT OR IGNORE INTO counts VALUES (?, 0)", [request]).rowcount:
            return 0
        self._db.execute("UPDATE counts SET count = count + 1 WHERE request = ?", [request])
        return int(self._db.execute("SELECT count FROM counts WHERE request = ?", [request]).fetchone()[0])

    def _claim(self, request: bytes, parent: str, key: bytes) -> tuple[str, bytes] | None:
        """Make this the first of its kind. If there is one already, return that one's parent and key."""
        if self._db.execute("INSERT OR IGNORE INTO firsts VALUES (?, ?, ?, 0)", [request, parent, key]).rowcount:
            return None
        row = self._db.execute("SELECT parent, key FROM firsts WHERE request = ?", [request]).fetchone()
        return row[0], row[1]


def _tie(key: bytes, policy: Policy) -> None:
    """Note on the first of some equal requests that it has been repeated, if it was made with cookies."""
    entry = policy.look_up(key)
    if entry and entry.head.notes.get("had_cookies") and not entry.head.notes.get("tied"):
        head = replace(entry.head, notes={**entry.head.notes, "tied": 1})
        policy.save([Save(entry.renewed(head, entry.fetched), renewed=True)])
