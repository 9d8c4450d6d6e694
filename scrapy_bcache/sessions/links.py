"""Which page a link leads to.

The key of a page in a session has three parts: the request's fingerprint, the link's *scope*, and the rest of the
request. The scope stands for the page that has the link, and so for the whole route from the start.
"""

import hashlib
from typing import NamedTuple

from ..model.keys import Identity, Salt

FINGERPRINT_BYTES = 8
SCOPE_BYTES = 6
REST_BYTES = 6


class Link(NamedTuple):
    """What the route of a request in a session says about that session."""

    parent: str  # the id of the page that has the link, or what stands for that page
    is_below_step: bool = False  # an ancestor is a step that no ignored cookie excuses
    is_behind_login: bool = False  # an ancestor is a cached step that can't be safely sent again
    last_step: str = ""  # the id of the last step among its ancestors
    since: float = 0  # see `InSession`
    form_tokens: tuple[str, ...] = ()  # the names of its form's fields that hold its parent's tokens
    is_parentless: bool = False  # it was made on `spider_idle` or the like

    # These mean something only in the process that made the link.
    session: str = ""  # the id of its parent's session
    steps: int = 0  # how many of that session's steps are its ancestors
    ancestor: int = 0  # the number of its parent; see `reopening`
    has_cookies: bool = False  # that process has cookies from its ancestors
    lacks_cookies: bool = False  # that process didn't have them itself

    def scope(self, number: int | None) -> str:
        """Return its scope. `number` tells apart a page's equal requests, and is None if the dupe filter allows one."""
        return short_hash(self.parent, number)


def short_hash(*parts: object) -> str:
    """Return a short hash of some values, none of which is a secret."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=SCOPE_BYTES).hexdigest()


def key_prefix(salt: Salt, fingerprint: bytes) -> bytes:
    """Return how the keys of a request start, whichever link has led to it."""
    return salt.key(fingerprint)[:FINGERPRINT_BYTES]


def session_key(salt: Salt, identity: Identity, scope: str) -> bytes:
    """Return the key of a request that a link with this scope has led to."""
    return key_prefix(salt, identity.fingerprint) + bytes.fromhex(scope) + salt.key(identity.digest)[:REST_BYTES]


def is_session_key_of(key: bytes, salt: Salt, identity: Identity) -> bool:
    """Return whether a key that starts with a request's prefix is that very request's, under whichever scope."""
    rest = key[FINGERPRINT_BYTES + SCOPE_BYTES :]
    return rest[:-1] == salt.key(identity.digest)[: REST_BYTES - 1]  # the last byte tells copies apart


def page_id(key: bytes, tokens: str) -> str:
    """Return the id of a new page. It is the same for all the copies under a key that have the same tokens."""
    return short_hash(key[:-1], tokens)
