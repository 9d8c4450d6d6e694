"""Compress each page against what its site has sent before.

Two products of one shop differ in a few kB of their 300. So a whole page is compressed against a *base*, for which it
looks in three groups, best first:

1. The small pages of its section have a dictionary, once there have been enough of them to train one.
2. Its section's base is the first page that came from there.
3. So is its site's.

A page that finds its section or its site without a base becomes that base.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import sqlalchemy as sa

from ..model.head import Head
from ..model.notes import Description
from .blobs import Packed
from .groups import group_name
from .models import BlobRow, EntryRow
from .packing import DAMAGE, NO_BASE, PAGE_LEVEL, QUICK_LEVEL, Base, pack, train
from .schema import blobs
from .store import Store

MIN_BASE_BYTES = 256
MAX_BASE_BYTES = 4 * 2**20
SMALL_BYTES = 32 * 2**10  # a dictionary is for pages up to this size, and is no larger itself
MIN_SAMPLES = 100
MAX_SAMPLES = 128
SAMPLE_BYTES_PER_DICTIONARY_BYTE = 8


class Body(NamedTuple):
    """Bytes to be stored. Those of an entry's body come with its key, and a whole page's with its URL and head too."""

    name: bytes
    content: bytes
    key: bytes = b""
    url: str = ""
    head: Head | None = None
    is_private: bool = False

    @classmethod
    def of(cls, row: EntryRow, name: bytes, content: bytes, description: Description) -> "Body":
        """Describe an entry's body or its screenshot, by its name."""
        if name != row.body:
            return cls(name, content)
        head = None if row.layout else description.head
        return cls(name, content, row.key, row.url, head, description.notes.private)

    @property
    def may_be_base(self) -> bool:
        """Whether other pages may depend on it. A base outlives its page, which one user's page mustn't."""
        if self.head is None or self.is_private:
            return False
        return self.head.status == 200 and len(self.content) >= MIN_BASE_BYTES


class _Groups(NamedTuple):
    """The groups of pages that one is likely to resemble, best first."""

    small: bytes | None  # None unless it is small itself
    section: bytes
    site: bytes


class _Choice(NamedTuple):
    """The base that a page gets, and the group that it could itself be the base of."""

    base: Base = NO_BASE
    vacancy: bytes | None = None


def pack_bodies(store: Store, bodies: Sequence[Body], again: bool = False) -> list[Packed]:
    """Pack bodies for `Store.writing`. Those that are sound blobs already are left out, unless `again` is set."""
    stored = store.blob_rows([body.name for body in bodies])
    packer = _Packer(store, bodies)
    packer.train_dictionaries(bodies)
    for body in bodies:
        old = stored.get(body.name)
        is_stored = old is not None and not again and store.blobs.checked(old) is not None
        if not is_stored and body.name not in packer.packed:
            packer.pack(body, old)
    return list(packer.packed.values())


class _Packer:
    """Packs one batch of bodies, of which an earlier one may be the base of a later one."""

    def __init__(self, store: Store, bodies: Sequence[Body]) -> None:
        self.packed: dict[bytes, Packed] = {}  # by name
        self._store = store
        self._groups = {body.name: _groups_of(store, body) for body in bodies}
        every_group = {group for groups in self._groups.values() if groups for group in groups if group}
        self._base_names = _base_names(store, every_group)  # by group

    def train_dictionaries(self, bodies: Sequence[Body]) -> None:
        """Give a dictionary to each group of small pages that lacks one, and has enough pages with these."""
        samples: dict[bytes, list[Body]] = {}
        for body in bodies:
            groups = self._groups[body.name]
            if groups and groups.small and body.may_be_base:
                samples.setdefault(groups.small, []).append(body)

        for group, new in samples.items():
            if self._base_of(group) is not None:
                continue
            dictionary = _dictionary(self._store, group, new)
            if dictionary is not None:
                self._base_names[group] = dictionary.row.name
                self.packed[dictionary.row.name] = dictionary

    def pack(self, body: Body, old: BlobRow | None) -> None:
        """Pack a body. `old` is the blob of the same name that it is to replace."""
        groups = self._groups[body.name]
        is_a_base = old is not None and (old.dependents > 0 or old.serves is not None)
        choice = _Choice()
        if groups is not None and not is_a_base:  # giving a base to what is a base itself could make a loop
            choice = self._choose(groups)

        level = QUICK_LEVEL if groups is None else PAGE_LEVEL
        # What is left of a page beside its base is a few blocks, of which half a block would be a large share.
        in_blocks = choice.base is not NO_BASE and not self._store.is_remote
        packed = Packed.of(body.name, body.content, choice.base, level, in_blocks)

        if choice.vacancy and body.may_be_base:
            self._base_names[choice.vacancy] = body.name
            packed = packed._replace(row=packed.row._replace(serves=choice.vacancy, source=body.url))
        elif body.key and old is None:
            packed = packed.inlined()
        self.packed[body.name] = packed._replace(replaces=old is not None)

    def _choose(self, groups: _Groups) -> _Choice:
        if groups.small and (dictionary := self._base_of(groups.small)):
            return _Choice(dictionary)
        if sections_base := self._base_of(groups.section):
            return _Choice(sections_base)
        if sites_base := self._base_of(groups.site):
            return _Choice(sites_base, vacancy=groups.section)
        return _Choice(vacancy=groups.site)

    def _base_of(self, group: bytes) -> Base | None:
        """Return a group's base. A damaged one counts as none, so that the next page takes its place."""
        name = self._base_names.get(group)
        if name is None:
            return None
        content = self.packed[name].content if name in self.packed else self._store.blobs.shared(name)
        return Base(name, content) if content else None


def _groups_of(store: Store, body: Body) -> _Groups | None:
    """Return a page's groups, or None for what gets no base, such as an image or a trimmed page.

    The paths of a section have the same depth and the same first word: `/books/1` and `/books/2`, but not `/books`.
    """
    if body.head is None or body.head.kind == "binary" or not 0 < len(body.content) <= MAX_BASE_BYTES:
        return None
    url = urlsplit(body.url)
    path = url.path.strip("/")
    steps = path.split("/") if path else []
    first_word = steps[0] if len(steps) > 1 and steps[0].isalpha() else ""

    site = (url.netloc, body.head.kind)
    section = (*site, len(steps), first_word)
    is_small = len(body.content) <= SMALL_BYTES
    return _Groups(
        small=group_name(store.id, *section, "small") if is_small else None,
        section=group_name(store.id, *section),
        site=group_name(store.id, *site),
    )


def _base_names(store: Store, groups: Collection[bytes]) -> dict[bytes, bytes]:
    """Return the name of the latest base of each of these groups that has one."""
    select = sa.select(blobs.c.serves, blobs.c.name, blobs.c.policy).order_by(blobs.c.id)
    rows = store.select(select, blobs.c.serves, groups)
    return {row.serves: row.name for row in rows if row.policy == store.id}


def _dictionary(store: Store, group: bytes, new: list[Body]) -> Packed | None:
    """Train a group's dictionary on these pages and its latest stored ones, once they are enough."""
    earlier_keys: list[bytes] = store.recent.of(group, list)  # the store keeps this very list for the next batch
    if len(earlier_keys) + len(new) < MIN_SAMPLES:
        earlier_keys.extend(body.key for body in new)
        return None

    earlier = []
    for page, _blob in store.find([(key, key) for key in earlier_keys]):
        body = whole_body(store, page.row)
        if body is not None and body.may_be_base:
            earlier.append(body)
    earlier_keys.clear()

    samples = [*earlier, *new][:MAX_SAMPLES]
    contents = [body.content[:SMALL_BYTES] for body in samples]
    size = sum(map(len, contents)) // SAMPLE_BYTES_PER_DICTIONARY_BYTE
    dictionary = train(contents, min(size, SMALL_BYTES))
    if dictionary is None:
        return None

    data = pack(dictionary.name, dictionary.content)
    urls = "\n".join(body.url for body in samples)
    row = BlobRow(dictionary.name, base=None, size=len(data), filed=0, data=data, serves=group, source=urls)
    return Packed(row, b"", dictionary.content, replaces=True, sampled={body.key for body in earlier})


def whole_body(store: Store, row: EntryRow) -> Body | None:
    """Return an entry's body, or None if it is trimmed or damaged."""
    if row.layout:
        return None
    with suppress(*DAMAGE):
        content = store.read(row)
        if content is not None:
            return Body.of(row, row.body, content, row.describe())
    return None
