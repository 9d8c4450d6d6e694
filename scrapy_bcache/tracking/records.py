"""Write the ids of a trace's records as one small JSON tree, which the view `requests` unfolds in SQL.

A table of 500 rows has thousands of records, which differ only in an index or two. So the ids are nested by their
steps, and then folded in two ways:

- Siblings with the same ids below them share a key: `{"td/[0,2]": ...}` stands for `td:0` and `td:2`.
- So do steps that lead only to one another: `{"div:0/p:1": ...}`.

An id ends at the value 1, or at the key "" if other ids go on below it.
"""

from collections.abc import Iterable
from json.encoder import encode_basestring_ascii
from typing import Any

from . import ids

_LEAF = {ids.END: 1}

# The keys of a JSON object, each with its value as JSON. Unlike a dict it can be hashed, to find equal siblings.
_Members = tuple[tuple[str, str], ...]


def record_tree(nodes: Iterable[str], marks: Iterable[str]) -> str:
    """Return the tree of some nodes' records, and of records such as `ids.WHOLE_RECORD` that name no node."""
    beside_root = ids.nest(nodes)
    tree = beside_root.pop(ids.ROOT_STEP, {})
    if beside_root:
        tree[ids.ABOVE_ROOT] = beside_root
    for mark in marks:
        tree[mark] = _LEAF
    if not tree:
        tree[ids.EMPTY_RECORD] = _LEAF
    return _as_json(_members(tree))


def _members(tree: dict[str, Any]) -> _Members:
    """Return a nested tree as the members of its folded object."""
    alike: dict[tuple[str, _Members], list[str]] = {}  # the steps, by their name and what is below them
    for step, subtree in tree.items():
        below = () if step == ids.END else _members_below(subtree)
        alike.setdefault((_without_index(step), below), []).append(step)

    members = []
    for (name, below), steps in alike.items():
        if len(steps) == 1:
            members.append(_lone_member(steps[0], below))
        else:
            indexes = ",".join([step.removeprefix(name + ":") for step in steps])
            members.append((f"{name}/[{indexes}]", _as_json(below)))
    return tuple(members)


def _members_below(subtree: dict[str, Any]) -> _Members:
    """Like `_members`, for what is below a step. That is nothing if an id just ends there."""
    if len(subtree) > 1:
        return _members(subtree)
    # Most steps lead to only one other, as in `li:0/a:0/@href`, which has no siblings to be compared with.
    (step,) = subtree
    if step == ids.END:
        return ()
    return (_lone_member(step, _members_below(subtree[step])),)


def _lone_member(step: str, below: _Members) -> tuple[str, str]:
    """Return the key and the value of a step that no sibling is like."""
    if len(below) == 1:
        ((next_key, value),) = below
        return f"{step}/{next_key}", value
    return step, _as_json(below)


def _without_index(step: str) -> str:
    if step.startswith("@"):  # the colon in `@xml:lang` starts no index
        return step
    name, _, _index = step.rpartition(":")
    return name or step


def _as_json(members: _Members) -> str:
    if not members:
        return "1"
    pairs = [f"{encode_basestring_ascii(key)}:{value}" for key, value in members]
    return "{" + ",".join(pairs) + "}"
