"""Find the entry that a request may be served. Crawls, scripts and import all go through here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import ParseResult

from .entry import Entry
from .head import Head
from .keys import conditions as rules
from .keys.conditions import Conditions
from .keys.request import NOTHING, Identity

MAX_DETOURS = 8


class Keeper(Protocol):
    """The part of a policy that lookups need."""

    def key(self, identity: bytes) -> bytes: ...

    def look_up(self, *keys: bytes) -> Entry | None: ...


@dataclass
class Slot:
    """Where a request's page is stored, or is to be stored."""

    key: bytes
    entry: Entry | None = None
    differences: Sequence[str] = ()  # what set the request apart from the entry that its first key has


def first_keys(policy: Keeper, identity: Identity, steps: str = "") -> list[bytes]:
    """Return the keys under which a request that isn't a repeat may be stored. A new entry gets the last."""
    if steps:
        return [policy.key(identity.chosen + b"after " + steps.encode())]
    # Storage format 1 had a second key, for pages that vary by cookie.
    forms = [identity.as_sent + b"+" + NOTHING, identity.as_sent, identity.chosen]
    return [policy.key(form) for form in dict.fromkeys(forms)]


def repeat_key(policy: Keeper, first_key: bytes, parent: str, number: int) -> bytes:
    """Return the key of a request that its crawl has made before, and that its parent has made `number` times."""
    return policy.key(b"%b again %d below %b" % (first_key, number, parent.encode()))


def settle(policy: Keeper, key: bytes, entry: Entry | None, conditions: Conditions, url: ParseResult) -> Slot:
    """Start from the `entry` that `key` has, if any, and move on until there is one that fits, or none."""
    slot = Slot(entry.key if entry else key, entry)
    if entry and entry.key != key and "crawl" not in entry.head.notes:
        conditions = conditions._replace(headers={})  # its key has the headers as they are sent
    for detours in range(MAX_DETOURS + 1):
        differences = slot.entry and rules.differences(conditions, slot.entry.head, url)
        if not differences:
            break
        key = policy.key(slot.key + ascii(sorted(differences.items())).encode())
        slot = Slot(key, policy.look_up(key) if detours < MAX_DETOURS else None, slot.differences or [*differences])
    return slot


def find(policy: Keeper, identity: Identity, url: ParseResult, steps: str = "") -> Slot:
    """Find the slot of a request that has no cookies but those that its `steps` gave it."""
    keys = first_keys(policy, identity, steps)
    return settle(policy, keys[-1], policy.look_up(*keys), Conditions(is_orphan=True), url)


def salt_of(policy: Keeper) -> Callable[[str], str]:
    """Return a function that turns a secret into a short hash that is safe to store in this policy."""
    return lambda secret: policy.key(secret.encode(errors="replace"))[:6].hex()


def key_parts(policy: Keeper, identity: Identity, steps: str) -> dict[str, str]:
    """Return the parts of a request's key by name, hashed, so that a later miss can say which of them differed."""
    parts = {**identity.parts(), "the steps before it": steps.encode()}
    return {name: policy.key(value)[:3].hex() for name, value in parts.items() if value}


def explain(parts: Mapping[str, str], heads: Sequence[Head]) -> list[str]:
    """Name the parts of a key that differ from those of the most similar of some entries at the same URL."""
    recorded = (head.notes.get("parts", {}) for head in heads)
    differing = (sorted(name for name in {*parts, *old} if parts.get(name) != old.get(name)) for old in recorded)
    return min(differing, key=len, default=[])
