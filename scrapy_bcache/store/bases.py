"""Compress each page against what its site has sent before.

A whole page gets a *base*: an earlier page of its site or, once a section has had enough small pages, a dictionary
that is trained on those. A head gets a *template*, which has the headers that its site's pages have in common.
"""

import hashlib
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import sqlalchemy as sa

from ..model.head import Head
from ..model.notes import Description, Notes
from .blobs import Packed
from .database import batched
from .models import BlobRow, EntryRow, term_name
from .packing import DAMAGE, NO_BASE, PAGE_LEVEL, QUICK_LEVEL, Base, compress, pack, train
from .schema import blobs
from .store import Store

MIN_BASE_BYTES, MAX_BASE_BYTES = 256, 4 * 2**20
SMALL_BYTES = 32 * 2**10  # a dictionary is for pages up to this size, and is no larger itself
MIN_SAMPLES, MAX_SAMPLES = 100, 128
HEADS_BEFORE_TEMPLATE = 8  # a site with fewer pages wouldn't earn the template's own room back
PAGES_AT_ONCE = 100

_RECENT_LOCK = threading.Lock()  # several threads may save to one store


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
        return cls(name, content, row.key, row.url, None if row.layout else description.head, description.notes.private)

    @property
    def may_be_base(self) -> bool:
        head = self.head
        return head is not None and head.status == 200 and not self.is_private and len(self.content) >= MIN_BASE_BYTES


def with_head(store: Store, row: EntryRow, description: Description) -> EntryRow:
    """Return an entry's row with this head and these notes, compressed against its site's template if it has one."""
    head, notes = description
    group = _group(store, urlsplit(row.url).netloc, "heads", head.kind)
    seen = _recent(store, group)  # the site's first descriptions with their URLs, and later only the template
    template = next((each for each in seen if isinstance(each, bytes)), b"")
    if not template and head.status == 200 and not notes.private and row.url not in dict(seen):
        seen.append((row.url, description))
        if len(seen) >= HEADS_BEFORE_TEMPLATE:
            template = _common_part([each for _, each in seen]).to_json()
            seen[:] = [template]
    packed = compress(description.to_json(), template)
    return row._replace(head=packed, template=term_name(template) or None, template_text=template)


def _common_part(descriptions: Sequence[Description]) -> Description:
    """Return a description with only the values that all of these have.

    That says nothing about any one page, so a template may outlast the pages that it was made from.
    """
    heads = [description.head for description in descriptions]
    shared_headers = set.intersection(*(set(map(tuple, head.headers)) for head in heads))
    headers = []
    for name, value in heads[-1].headers:
        is_shared = (name, value) in shared_headers and name.lower() != "set-cookie"
        headers.append((name, value if is_shared else ""))
    head = Head(**{**_equal_fields(heads), "headers": headers})
    notes = Notes(**_equal_fields([description.notes for description in descriptions]))
    return Description(head, notes)


def _equal_fields(values: Sequence[Head] | Sequence[Notes]) -> dict[str, Any]:
    fields = values[0]._asdict()
    return {name: value for name, value in fields.items() if all(getattr(one, name) == value for one in values)}


def pack_bodies(store: Store, bodies: Sequence[Body], again: bool = False) -> list[Packed]:
    """Pack bodies for `Store.writing`. Those that are sound blobs already are left out, unless `again` is set."""
    stored = store.blob_rows([body.name for body in bodies])
    groups = {body.name: _groups(store, body) for body in bodies}
    serving = _serving(store, {group for each in groups.values() for group in each})
    done: dict[bytes, Packed] = {}

    def base_for(group: bytes) -> Base | None:
        name = serving.get(group, b"")
        content = done[name].content if name in done else name and store.blobs.shared(name)
        return Base(name, content) if content else None

    small: dict[bytes, list[Body]] = {}
    for body in bodies:
        if body.may_be_base and len(groups[body.name]) == 3:
            small.setdefault(groups[body.name][0], []).append(body)
    for group, samples in small.items():
        if not base_for(group) and (dictionary := _dictionary(store, group, samples)):
            serving[group], done[dictionary.row.name] = dictionary.row.name, dictionary

    for body in bodies:
        old = stored.get(body.name)
        if body.name in done or (old and not again and store.blobs.checked(old) is not None):
            continue
        # Giving a base to what is a base itself could make a loop.
        own_groups = [] if old and (old.dependents or old.serves) else groups[body.name]
        base, vacancy = NO_BASE, None
        for group in own_groups:
            if found := base_for(group):
                base = found
                break
            vacancy = group if group in own_groups[-2:] else None
        # What is left of a page beside its base is a few blocks, of which half a block would be a large share.
        in_blocks = bool(base.name) and not store.is_remote
        packed = Packed.of(body.name, body.content, base, PAGE_LEVEL if groups[body.name] else QUICK_LEVEL, in_blocks)
        if vacancy and body.may_be_base:
            serving[vacancy] = body.name
            packed = packed._replace(row=packed.row._replace(serves=vacancy, source=body.url))
        elif body.key and old is None:
            packed = packed.inlined()
        done[body.name] = packed._replace(replaces=old is not None)
    return list(done.values())


def _groups(store: Store, body: Body) -> list[bytes]:
    """Name the pages that this one is likely to resemble, best first.

    They are the small pages of its section if it is small, the pages of its section, and those of its site.
    """
    if body.head is None or body.head.kind == "binary" or not 0 < len(body.content) <= MAX_BASE_BYTES:
        return []
    parts = urlsplit(body.url)
    first, *others = parts.path.strip("/").split("/")
    site = parts.netloc, body.head.kind
    section = *site, bool(first) + len(others), first if others and first.isalpha() else ""
    small = [_group(store, *section, "small")] if len(body.content) <= SMALL_BYTES else []
    return [*small, _group(store, *section), _group(store, *site)]


def _group(store: Store, *parts: object) -> bytes:
    text = " ".join(map(str, (store.id, *parts)))
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()


def _serving(store: Store, groups: Collection[bytes]) -> dict[bytes, bytes]:
    select = sa.select(blobs.c.serves, blobs.c.name, blobs.c.policy).order_by(blobs.c.id)
    return {row.serves: row.name for row in store.select(select, blobs.c.serves, groups) if row.policy == store.id}


def _recent(store: Store, group: bytes) -> list[Any]:
    """Return the list in which this process remembers a group's pages. The groups used longest ago are forgotten."""
    with _RECENT_LOCK:
        return store.recent.setdefault(group, [])


def _dictionary(store: Store, group: bytes, new: list[Body]) -> Packed | None:
    """Train a group's dictionary on these pages and its latest stored ones, once they are enough."""
    keys = _recent(store, group)
    if len(keys) + len(new) < MIN_SAMPLES:
        keys += [body.key for body in new]
        return None
    found = store.find([(key, key) for key in keys])
    keys.clear()
    old = [body for page, _ in found if (body := _whole_body(store, page.row)) and body.may_be_base]
    samples = [*old, *new][:MAX_SAMPLES]
    contents = [body.content[:SMALL_BYTES] for body in samples]
    base = train(contents, min(SMALL_BYTES, sum(map(len, contents)) // 8))
    if base is None:
        return None
    packed, sources = pack(base.name, base.content), "\n".join(body.url for body in samples)
    row = BlobRow(base.name, None, len(packed), 0, packed, serves=group, source=sources)
    return Packed(row, b"", base.content, replaces=True, sampled={body.key for body in old})


def _whole_body(store: Store, row: EntryRow) -> Body | None:
    """Return an entry's body, or None if it is trimmed or damaged."""
    with suppress(*DAMAGE):
        if not row.layout and (content := store.read(row)) is not None:
            return Body.of(row, row.body, content, row.describe())
    return None


def sources(store: Store) -> dict[bytes, list[str]]:
    """Return the name of each blob that is or was a base, with the URLs of the pages whose text it holds."""
    columns = [blobs.c.id, blobs.c.name, blobs.c.source]
    rows = store.scan(blobs, columns[:1], blobs.c.source.is_not(None), columns=columns)
    return {row.name: row.source.split("\n") for row in rows}


def dissolve(store: Store, names: Collection[bytes]) -> None:
    """Pack the pages that depend on these bases anew, so that nothing of a deleted page is left."""
    with store.writing() as write:
        write.change(sa.update(blobs).values(serves=None).where(blobs.c.policy == store.id), blobs.c.name, names)
    columns = [blobs.c.id, blobs.c.name, blobs.c.base]
    every = store.scan(blobs, columns[:1], blobs.c.base.is_not(None), columns=columns)
    dependents = {row.name for row in every if row.base in names}
    pages = (row for row in store.entry_rows() if row.base in names or row.body in dependents)
    for batch in batched(pages, PAGES_AT_ONCE):
        bodies = [body for row in batch if (body := _whole_body(store, row))]
        dependents -= {body.name for body in bodies}
        with store.failures(), store.writing(pack_bodies(store, bodies, again=True)) as write:
            contents = {body.name: body.content for body in bodies}
            current = write.entries_by_key(body.key for body in bodies).values()
            inline = [row for row in current if row.base in names and row.body in contents]
            write.supply({row.body: contents[row.body] for row in inline})
            write.update_entries([(row, row._replace(data=None, base=None)) for row in inline])
    for rest in batched(dependents, PAGES_AT_ONCE):  # bases whose own page has gone
        with store.failures():
            bodies = [Body(name, content) for name in rest if (content := store.blobs.read(name)) is not None]
            with store.writing(pack_bodies(store, bodies, again=True)):
                pass
    with store.writing() as write:  # those that another entry has as its body stay
        forget_url = sa.update(blobs).values(source=None).where(blobs.c.policy == store.id, blobs.c.refs > 0)
        write.change(forget_url, blobs.c.name, names)
