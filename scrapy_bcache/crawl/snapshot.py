"""Remember mutable state, so that it can be put back in place."""

import itertools
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, MutableMapping, MutableSequence, MutableSet
from functools import partial
from operator import is_
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from itemloaders import ItemLoader
from parsel import Selector, SelectorList
from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.settings import BaseSettings

ATOMS = {str, bytes, int, float, bool, type(None), complex, range}
PLAIN_CONTAINERS = (dict, list, set, deque, bytearray)
# Each container costs about as much to remember as this many elements.
CONTAINER_COST = 25
SKIPPED_NAMES = {"start_urls", "custom_settings", "_abc_impl"}
_UNSET = object()


class TooBig(Exception):
    pass


class Opaque(Exception):
    """The state holds something that changes when it is used and that can't be copied."""


class _Part:
    """One container or namespace, with what it held."""

    def __init__(self, target: Any) -> None:
        self.target = target
        self.held = self.read()

    def read(self) -> Any:
        return list(self.target)

    def children(self) -> Iterable[Any]:
        return self.held  # type: ignore[no-any-return]

    def changed(self) -> bool:
        now = self.read()
        return len(now) != len(self.held) or not all(map(is_, now, self.held))

    def restore(self) -> None:
        self.target.clear()
        self.target.extend(self.held)


class _Set(_Part):
    def read(self) -> Any:
        return set(self.target)

    def children(self) -> Iterable[Any]:
        return ()

    def changed(self) -> bool:
        return bool(self.target != self.held)

    def restore(self) -> None:
        self.target.clear()
        self.target.update(self.held)


class _Dict(_Part):
    def read(self) -> Any:
        return [*self.target.keys(), *dict.values(self.target)] if type(self.target) is dict else self._in_order()

    def _in_order(self) -> list[Any]:
        keys = list(self.target.keys())
        return [*keys, *(dict.__getitem__(self.target, key) for key in keys)]

    def children(self) -> Iterable[Any]:
        return self.held[len(self.held) // 2 :]  # type: ignore[no-any-return]

    def restore(self) -> None:
        self.target.clear()
        for key, value in zip(self.held, self.children(), strict=False):
            self.target[key] = value


class _Attributes(_Part):
    """The attributes of an object, a class or a module."""

    def read(self) -> Any:
        return dict(getattr(self.target, "__dict__", ()))

    def children(self) -> Iterable[Any]:
        values = [value for name, value in self.held.items() if name[:2] != "__" and name not in SKIPPED_NAMES]
        if isinstance(self.target, ModuleType):
            return [value for value in values if isinstance(value, PLAIN_CONTAINERS)]
        return [value for value in values if type(value) is not FunctionType]

    def changed(self) -> bool:
        now, held = self.read(), self.held
        return now.keys() != held.keys() or not all(map(is_, map(now.get, held), held.values()))

    def restore(self) -> None:
        now = self.read()
        for name in now.keys() - self.held.keys():
            self.put(name, _UNSET)
        for name, value in self.held.items():
            if now.get(name, _UNSET) is not value:
                self.put(name, value)

    def put(self, name: str, value: Any) -> None:
        base: Any = type if isinstance(self.target, type) else object
        if value is _UNSET:
            base.__delattr__(self.target, name)
        else:
            base.__setattr__(self.target, name, value)


class _Slots(_Attributes):
    def read(self) -> Any:
        found = ((name, getattr(self.target, name, _UNSET)) for name in _slot_names(type(self.target)))
        return {name: value for name, value in found if value is not _UNSET}


class _Cell(_Attributes):
    def read(self) -> Any:
        try:
            return {"cell_contents": self.target.cell_contents}
        except ValueError:
            return {}


class _Random(_Part):
    def read(self) -> Any:
        return self.target.getstate()

    def children(self) -> Iterable[Any]:
        return ()

    def changed(self) -> bool:
        return bool(self.read() != self.held)

    def restore(self) -> None:
        self.target.setstate(self.held)


class _Count(_Random):
    def read(self) -> Any:
        return repr(self.target)

    def restore(self) -> None:
        # A count can't be wound back, so its holders get a new one.
        numbers = self.held.removeprefix("count(").removesuffix(")").split(",")
        self.replacement = itertools.count(*map(int, numbers))


class Walker:
    """Finds the mutable state that some objects lead to. Clients, files and the like are outside it."""

    def __init__(self, is_users_module: Callable[[str], bool]) -> None:
        self._is_users = is_users_module
        self._plans: dict[type, tuple[type[_Part], ...] | Callable[[Any], Iterable[Any]]] = {}

    def snapshot(self, roots: Iterable[Any], budget: float = float("inf")) -> "Snapshot":
        """Raises TooBig before doing more work than `budget` elements take."""
        parts: list[_Part] = []
        seen: set[int] = set()
        size = 0
        todo = list(roots)
        parts += [_Attributes(root) for root in todo if isinstance(root, type | ModuleType | Spider)]
        todo += [child for part in parts for child in part.children()]
        while todo:
            thing = todo.pop()
            cls = type(thing)
            if cls in ATOMS or id(thing) in seen:
                continue
            seen.add(id(thing))
            plan = self._plans.get(cls)
            if plan is None:
                plan = self._plans[cls] = self._plan(cls)
            if not plan:
                continue
            size += CONTAINER_COST + (len(thing) if issubclass(cls, (*PLAIN_CONTAINERS, tuple)) else 0)
            if size > budget:
                raise TooBig
            found = [kind(thing) for kind in plan] if isinstance(plan, tuple) else []
            parts += found
            for children in [part.children() for part in found] if found else [plan(thing)]:  # type: ignore[operator]
                if not ATOMS.issuperset(map(type, children)):
                    todo += children
        return Snapshot(parts, size)

    def _plan(self, cls: type) -> tuple[type[_Part], ...] | Callable[[Any], Iterable[Any]]:
        if issubclass(cls, type | ModuleType | Spider | BaseSettings | Request | Response | Selector | SelectorList):
            return ()
        if cls.__module__.startswith(("scrapy_bcache.", "bs4.")):
            return ()
        for base, leads_to in _PASSAGES.items():
            if issubclass(cls, base):
                return leads_to
        own = self._is_users(cls.__module__)
        attributes = (_Attributes, *((_Slots,) if _slot_names(cls) else ()))
        for bases, kind in _KINDS:
            if issubclass(cls, bases):
                return (kind, *attributes) if own else (kind,)
        if own or issubclass(cls, ItemLoader | SimpleNamespace):
            return attributes
        if _is_collection(cls):
            return attributes if cls.__dictoffset__ or _slot_names(cls) else _refuse
        # A library's iterator, such as a cursor, is outside the spider. A cycle is alike wherever it stands.
        is_iterator = issubclass(cls, Iterator) and cls.__module__ in ("builtins", "itertools")
        return _refuse if is_iterator and cls is not itertools.cycle else ()


class Snapshot:
    def __init__(self, parts: list[_Part], size: int = 0) -> None:
        self._parts, self.size = parts, size

    def changed(self) -> bool:
        return any(part.changed() for part in self._parts)

    def restore(self) -> None:
        changed = [part for part in self._parts if part.changed()]
        for part in changed:
            part.restore()
        if counts := {id(part.target): part.replacement for part in changed if isinstance(part, _Count)}:
            for part in self._parts:
                _replace_counts(part, counts)


def _replace_counts(part: _Part, counts: dict[int, Any]) -> None:
    if isinstance(part, _Attributes):
        part.held = {name: counts.get(id(value), value) for name, value in part.held.items()}
    elif isinstance(part.held, list):
        part.held = [counts.get(id(value), value) for value in part.held]
    else:
        return
    if part.changed():
        part.restore()


def _refuse(thing: Any) -> Iterable[Any]:
    raise Opaque(f"a {type(thing).__name__}")


def _is_collection(cls: type) -> bool:
    if issubclass(cls, MutableMapping | MutableSequence | MutableSet):
        return True
    return hasattr(cls, "__contains__") and (hasattr(cls, "add") or hasattr(cls, "extend"))


def _slot_names(cls: type) -> list[str]:
    bases = (base for base in cls.__mro__ if "__slots__" in vars(base))
    return [name for base in bases for name, value in vars(base).items() if type(value) is MemberDescriptorType]


_KINDS: list[tuple[Any, type[_Part]]] = [
    (dict, _Dict),
    (set, _Set),
    ((list, deque, bytearray), _Part),
    (CellType, _Cell),
    (random.SystemRandom, _Attributes),
    (random.Random, _Random),
    (itertools.count, _Count),
]
_PASSAGES: dict[type, Callable[[Any], Iterable[Any]]] = {
    tuple: list,
    MethodType: lambda method: [method.__self__],
    FunctionType: lambda function: [*(function.__closure__ or ()), *(function.__defaults__ or ())],
    partial: lambda call: [call.func, *call.args, *call.keywords.values()],
}
