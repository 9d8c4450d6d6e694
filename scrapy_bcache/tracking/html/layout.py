"""A layout: which nodes of the original page a trimmed file holds.

If only the third paragraph is kept, the file has one `<p>`, whose id must still end in `p:2`. The skeleton says so:

    {"html:0": {"body:0": {"p:2": KEPT}}}
"""

import base64
import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ...upstream import SCRAPY_READS_BODY
from .. import ids
from ..views import SOUP

KEPT = 1
TOKEN_BYTES = 3


@dataclass
class Layout:
    """What ties a trimmed page to the original: it gives the trimmed page's nodes their original ids."""

    # Original steps, nested in page order. A dict is a bare element, and KEPT is a node kept in full.
    skeleton: dict[str, Any]
    # The parsers ("lxml", "soup") that were checked to read the kept nodes back the same.
    parsers: list[str]
    # Stands in for the start of the page, where a Scrapy before 2.20 looks for <base> and a meta refresh.
    prelude: str = ""
    # For a fat page, short hashes of the tags, classes and ids outside the kept subtree.
    outside: frozenset[bytes] | None = None
    # Of the parsers that built the original tree.
    versions: str = field(default_factory=ids.parser_versions)
    # Stands in for the whole body, where a later Scrapy looks for them. Storage format 1 didn't keep it.
    steering: bytes | None = None

    def encode(self) -> bytes:
        """Return the layout as JSON."""
        outside = None if self.outside is None else _hashes_as_text(self.outside)
        parts = [self.skeleton, self.parsers, self.prelude, outside, self.versions]
        if self.steering is not None:
            parts.append(self.steering.decode("latin-1"))
        return json.dumps(parts, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Layout":
        """Undo `encode`. One from storage format 1 gets the versions of the parsers that are installed."""
        skeleton, parsers, prelude, outside, *later = json.loads(data)  # later formats have each added a part
        versions = later.pop(0) if later else ids.parser_versions()
        steering = later.pop(0).encode("latin-1") if later else None
        hashes = None if outside is None else _hashes_in(outside)
        return cls(skeleton, parsers, prelude, hashes, versions, steering)

    @property
    def is_outdated(self) -> bool:
        """Whether the installed libraries may read the whole page in a way that this trimmed one can't show."""
        lacks_steering = self.steering is None and SCRAPY_READS_BODY
        return lacks_steering or not ids.parse_alike(self.versions, ids.parser_versions())

    @property
    def usable_parsers(self) -> list[str]:
        """The checked parsers that are installed in the versions that were checked."""
        now = ids.parser_versions()
        if now == self.versions:
            return self.parsers
        return [parser for parser in self.parsers if ids.versions_agree(now, self.versions, with_soup=parser == SOUP)]

    @cached_property
    def kept(self) -> set[str]:
        """The ids of the topmost nodes that are kept in full."""
        kept = set()
        queue = [(ids.DOCUMENT, self.skeleton)]
        for parent, branch in queue:
            for step, below in branch.items():
                if below == KEPT:
                    kept.add(f"{parent}/{step}")
                else:
                    queue.append((f"{parent}/{step}", below))
        return kept

    def holder_of(self, node: str) -> str | None:
        """Return the kept node that is or contains this one, if there is any."""
        kept = self.kept
        while node:
            if node in kept:
                return node
            node = ids.parent_of(node)
        return None

    def holds(self, node: str) -> bool:
        """Return whether a node was kept in full, by itself or inside another."""
        if self.holder_of(node) is not None:
            return True
        return ids.is_attribute(node) and f"{ids.parent_of(node)}/{ids.ALL_ATTRIBUTES}" in self.kept

    def only_inside(self, tokens: Iterable[str]) -> bool:
        """Return whether one of these tags, `.classes` or `#ids` surely occurred only in the kept subtree."""
        if self.outside is None:
            return False
        return any(token_hash(token) not in self.outside for token in tokens)


def _hashes_as_text(hashes: frozenset[bytes]) -> str:
    return base64.b64encode(b"".join(sorted(hashes))).decode()


def _hashes_in(text: str) -> frozenset[bytes]:
    joined = base64.b64decode(text)
    return frozenset(joined[start : start + TOKEN_BYTES] for start in range(0, len(joined), TOKEN_BYTES))


def token_hash(token: str) -> bytes:
    """Return the short hash under which a tag, `.class` or `#id` is noted as occurring outside.

    A collision only makes a query seem to look outside, which costs a download.
    """
    checksum = zlib.crc32(token.lower().encode(errors="replace"))
    return checksum.to_bytes(4, "big")[:TOKEN_BYTES]
