"""Which page a link leads to.

The key of a page in a session has three parts: the request's fingerprint, the link's *scope*, and the rest of the
request. A scope is made of the last step before the link, and of either the page that has the link or that page's era.
The era is used only for a link that the page had when it was downloaded. Any other is a new choice of the spider's.
"""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..model.keys import Identity
from ..store.cache import Cache

FINGERPRINT_BYTES, SCOPE_BYTES, REST_BYTES = 8, 6, 6
LINK_LENGTH = 8  # in hexadecimal


def short_hash(*parts: object) -> str:
    """Return a short hash of some values, none of which is a secret."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=SCOPE_BYTES).hexdigest()


def key_prefix(cache: Cache, fingerprint: bytes) -> bytes:
    """Return how the keys of a request start, in whichever session."""
    return cache.key(fingerprint)[:FINGERPRINT_BYTES]


def session_key(cache: Cache, identity: Identity, scope: str) -> bytes:
    """Return the key of a request that a link with this scope has led to."""
    return key_prefix(cache, identity.fingerprint) + bytes.fromhex(scope) + cache.key(identity.digest)[:REST_BYTES]


def scope_of(key: bytes) -> str:
    """Return the scope in a key that `session_key` has made."""
    return key[FINGERPRINT_BYTES : FINGERPRINT_BYTES + SCOPE_BYTES].hex()


class Link(NamedTuple):
    """What the route of a request in a session says about that session."""

    scope: str
    era: str = ""  # for its page, if that has yet to be downloaded; with none, that page belongs to a new era
    step: str = ""  # stands for the last step before it
    earlier_tokens: str = ""  # a hash of the tokens in the steps that its parent yielded before it
    form_tokens: tuple[str, ...] = ()  # the names of its form's fields that hold its parent's tokens
    since: float = 0  # see `InSession`
    is_behind_login: bool = False  # an ancestor is a cached step that can't be safely sent again

    session: str = ""  # the id of its parent's session, which means something only in the process that made the link
    steps: int = 0  # how many of that session's steps are its ancestors
    parent: int = 0  # the number of its parent among the crawl's ancestors; see `reopening`
    has_cookies: bool = False  # that process has cookies from its ancestors
    lacks_cookies: bool = False  # the process that made the link didn't have them itself
    is_parentless: bool = False


@dataclass
class Branch:
    """A page, or the spider's `start()`, as the start of links."""

    link: Link  # what they have in common
    id: str = ""
    era: str = ""
    is_in_session: bool = False
    known_links: str = ""  # those that the page had when it was last downloaded
    shares_new_links: bool = False  # it is being downloaded, and what it leads to will be too
    new_links: set[str] | None = None  # those that it has now, if they are being noted
    earlier: str = ""  # stands for the steps that it has yielded, without their tokens
    awaited: int = 0  # the sum of the ids of the pages in a session that it has awaited, in whatever order
    held_behind: bytes = b""  # the fingerprint of its last link that waits
    handed_out: dict[bytes, bool] = field(default_factory=dict)  # for words in its requests, whether they are in it
    ancestor: Any = None

    @property
    def step(self) -> str:
        """Stands for the last step before its next link. One that it has yielded or awaited counts like an ancestor."""
        return (
            short_hash(self.link.step, self.earlier, self.awaited) if self.earlier or self.awaited else self.link.step
        )

    def own_link(self, number: int | None, changes_jar: bool) -> Link:
        """Return a link to a page of its own. `number` tells apart equal links that pass the dupe filter."""
        step = self.step
        return self.link._replace(scope=short_hash("page", self.id, step, number, changes_jar), step=step)

    def shared_link(self, own: Link) -> Link:
        """Return a link to the page that all the links of its era have for the same request."""
        return own._replace(scope=short_hash("era", self.era, own.step), era=self.era)

    def may_share(self, link_hash: str) -> bool:
        """Return whether a link is one that the page has had since it was downloaded."""
        if not self.era or self.link.earlier_tokens:
            return False
        at = self.known_links.find(link_hash)
        return self.shares_new_links or (at >= 0 and at % LINK_LENGTH == 0)

    @property
    def has_one_link(self) -> bool:
        """Whether it led to one request alone. Such a page may well be fetched for its effect, as to choose a store."""
        return len(self.known_links) == LINK_LENGTH
