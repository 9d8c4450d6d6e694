"""Rewrite one page from the records that it has left."""

import logging
from dataclasses import replace

from ..errors import StoreError
from ..pages import document_of, trace_of
from ..store.evicting import Rewrite
from ..store.models import Entry, Kind, Shape, Use
from ..store.packing import checksum, pack, unpack
from ..store.store import Store
from ..tracking.trim import trim

logger = logging.getLogger("scrapy_bcache")

SHAPES = {"all": Shape.LOOSE, "fat": Shape.FAT, "thin": Shape.THIN}


def rewrite(store: Store, entry: Entry, uses: list[Use], dropped: set[int], strategy: str) -> Rewrite:
    left = [use for use in uses if use.id not in dropped and use.kind != Kind.QUERIES]
    if not left:
        return Rewrite(entry, uses, dropped, None)
    if any(use.kind == Kind.ROOT for use in left):
        return Rewrite(entry, uses, dropped, replace(entry, shape=Shape.ROOTED if left[1:] else Shape.UNREAD))
    after = replace(entry, shape=SHAPES[strategy], check_failed=False)
    packed = None
    if strategy != "all" and not entry.head.never_trim:
        try:
            packed = _shrink(store, after, left, strategy == "fat")
        except StoreError:
            raise
        except Exception:  # CheckFailed, or a page that breaks a parser: neither may hold up the rest
            logger.debug("%s can't be trimmed", entry.url, exc_info=True)
            after.check_failed = True
    return Rewrite(entry, uses, dropped, after, packed)


def _shrink(store: Store, entry: Entry, uses: list[Use], fat: bool) -> bytes | None:
    """Point the entry at a smaller file, if there can be one, and return that file."""
    trace = trace_of(uses)
    if trace.whole:
        return None
    with store.failures():
        data = store.files.read(entry.file.hex())
    body = None if data is None else unpack(data, entry.file)
    trimmed = None if body is None else trim(document_of(entry, body), trace, fat)
    if data is None or trimmed is None or trimmed.layout is None:
        return None
    packed = pack(trimmed.body)
    # A small file is stored plain, so it can outgrow a whole page that compresses well.
    if len(packed) >= len(data):
        return None
    entry.file, entry.layout = checksum(trimmed.body), trimmed.layout.encode()
    return packed
