"""Give each of a crawl's equal requests an entry of its own, since the server may answer each of them differently."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from urllib.parse import ParseResult

from ... import lookup
from ...keys.conditions import Conditions
from ...keys.repeats import Equals, Rank, rank_of
from ...keys.trail import Trail
from ...lookup import Slot
from ...policy import Entry, Policy, Save
from ..cache import Cache
from .scratch import Note, Scratch


class Place(NamedTuple):
    """Which of a crawl's equal requests this one is, and the slot that goes with that."""

    first_key: bytes  # the key of the first of them
    own_key: bytes  # this one's key, before cookies and headers have had their say
    slot: Slot
    is_tied: bool = False  # its entry is to be served below its own parent only

    @property
    def is_repeat(self) -> bool:
        return self.own_key != self.first_key


class Repeats:
    """The requests that a crawl has made so far: how often each parent made each, and which one came first."""

    def __init__(self, job_folder: str | None) -> None:
        self.scratch = Scratch(job_folder)
        self._run = f"{time.time_ns() // 1000:x}"
        self.mark: str = self.scratch.get(Note.MARK) or self._run
        self.scratch.put(Note.MARK, b"", self.mark)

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
        taken = self.scratch.get(Note.FIRST, first_key)
        equals = Equals(
            first_key,
            number,
            is_filtered,
            has_own_entry=own.entry is not None,
            have_repeated=self._has_repeated(first_key),
            first_parent=taken and taken.partition(" ")[2],
            first_notes=notes,
            first_is_due=first.entry is not None and has_expired(first.entry) and not cache.is_held(first.key),
        )
        rank = rank_of(equals, trail)
        if rank is Rank.FIRST:
            if taken is None:
                self.scratch.put(Note.FIRST, first_key, f"{first.key.hex()} {trail.parent}")
            return Place(first_key, first_key, first, was_repeated)
        if rank is Rank.STRANGER:
            own.differences = ["its parent"]
        if rank is Rank.OVERTAKEN and "had_cookies" in notes:  # another worker may have stored it
            cache.submit(partial(_tie, first.key))
        self._note_repeated(cache, first_key)
        return Place(first_key, own_key, own, is_tied=True)

    def is_tied(self, place: Place) -> bool:
        """Return whether a page that was fetched with cookies is to be served below its own parent only."""
        return place.is_tied or self._has_repeated(place.first_key)

    def note_unseen(self, place: Place) -> None:
        """Note a hit that had cookies and has shown no sign of changing its session. A repeat of it would be one."""
        self.scratch.put(Note.UNSEEN, place.first_key, 1)

    def take_unseen(self, place: Place, trail: Trail) -> bool:
        """Return True, once, if the server has yet to see the request that this repeats, and that isn't its parent."""
        if not self.scratch.get(Note.UNSEEN, place.first_key):
            return False
        self.scratch.put(Note.UNSEEN, place.first_key, 0)
        return place.is_repeat and trail.parent_asked != place.first_key.hex()

    def _has_repeated(self, request: bytes) -> bool:
        return self.scratch.get(Note.REPEATED, request) is not None

    def _note_repeated(self, cache: Cache, request: bytes) -> None:
        if not self._has_repeated(request):
            self.scratch.put(Note.REPEATED, request, 1)
            if first := self.scratch.get(Note.FIRST, request):
                cache.submit(partial(_tie, bytes.fromhex(first.partition(" ")[0])))

    def _count(self, request: bytes) -> int:
        """Count a request, and return how often it had been counted before."""
        count: int = self.scratch.get(Note.COUNT, request) or 0
        self.scratch.put(Note.COUNT, request, count + 1)
        return count


def _tie(key: bytes, policy: Policy) -> None:
    """Note on the first of some equal requests that it has been repeated, if it was made with cookies."""
    entry = policy.look_up(key)
    if entry and {"had_cookies", "parent"} <= entry.head.notes.keys() and "tied" not in entry.head.notes:
        head = replace(entry.head, notes={**entry.head.notes, "tied": 1})
        policy.save([Save(entry.renewed(head, entry.fetched), renewed=True)])
