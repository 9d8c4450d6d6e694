"""Wait conditions as data: for cache keys, and for queues."""

import functools
import inspect
import linecache
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from importlib import import_module
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from .errors import UnstorableWait
from .syntax import syntax_of

Condition = Callable[[Any], Any]

SELENIUM = "selenium.webdriver.support.expected_conditions"
PLAIN = (type(None), bool, int, float, str, bytes)
MAX_DEPTH = 8
# Under this condition's own name, older caches hold the page around the frame.
RENAMED = {"frame_to_be_available_and_switch_to_it": "inside frame"}


def to_queued(value: Any) -> Any:
    """Put a condition in a form that can be pickled: Selenium's own are closures, which can't."""
    if isinstance(value, PLAIN):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(to_queued, value))
    if call := _selenium_call(value):
        return {"name": call[0], "arguments": to_queued(call[1])}
    return _Custom(value)


def from_queued(value: Any) -> Any:
    """Undo `to_queued`."""
    if isinstance(value, tuple | list):
        return tuple(map(from_queued, value))
    if isinstance(value, dict):
        return getattr(import_module(SELENIUM), value["name"])(*from_queued(value["arguments"]))
    return value.condition if isinstance(value, _Custom) else value


class _Custom:
    """A condition of the user's own, which fails clearly if a queue can't pickle it."""

    def __init__(self, condition: Any) -> None:
        self.condition = condition

    def __deepcopy__(self, memo: object) -> "_Custom":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            pickle.dumps(self.condition)
        except Exception:
            name = getattr(self.condition, "__qualname__", type(self.condition).__qualname__)
            raise UnstorableWait(
                f"wait_until={name} can't be stored in a queue; "
                "use one of Selenium's expected_conditions or a module-level function"
            ) from None
        return _Custom, (self.condition,)


def _selenium_call(value: Any) -> tuple[str, list[Any]] | None:
    """Return the name and arguments of the call to Selenium that made a condition."""
    if not isinstance(value, FunctionType) or value.__module__ != SELENIUM:
        return None
    name = value.__qualname__.partition(".")[0]
    captured = _captured(value)
    arguments: list[Any] = []
    for parameter in inspect.signature(value.__globals__[name]).parameters.values():
        if parameter.name not in captured:
            return None
        given = captured[parameter.name]
        arguments += given if parameter.kind is parameter.VAR_POSITIONAL else [given]
    return name, arguments


def _captured(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def description_of(value: Any, names: frozenset[str] = frozenset(), depth: int = 0) -> Any:
    """Return JSON data that differs for conditions that can behave differently, and is the same in every run.

    `names` are those that the enclosing code mentions. Of an object such as the spider, only these count.
    """
    if isinstance(value, (*PLAIN, re.Pattern)):
        return repr(value)
    if depth > MAX_DEPTH:
        return _unique()
    inner = functools.partial(description_of, names=names, depth=depth + 1)
    if isinstance(value, tuple | list):
        return [inner(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=repr)
    if isinstance(value, dict):
        return [[inner(key), inner(each)] for key, each in value.items()]
    if isinstance(value, CodeType):
        # Bytecode is the last resort, as it changes with Python's version.
        return syntax_of(value) or [value.co_code.hex(), value.co_names, inner(value.co_consts)]
    if isinstance(value, functools.partial):
        return description_of((value.func, value.args, value.keywords), names | _mentions(value.func), depth + 1)
    if isinstance(value, MethodType):
        return description_of((value.__func__, value.__self__), names | _mentions(value), depth + 1)
    if isinstance(value, FunctionType):
        return _function_description(value, depth + 1)
    return _object_description(value, names, depth + 1)


def _function_description(function: FunctionType, depth: int) -> Any:
    if call := _selenium_call(function):
        return [RENAMED.get(call[0], call[0]), description_of(call[1], depth=depth)]
    package = (function.__module__ or "").partition(".")[0]
    if package == "selenium" and not function.__closure__:
        return function.__qualname__
    if package in sys.stdlib_module_names and not function.__closure__:
        return [function.__module__, function.__qualname__]
    linecache.lazycache(function.__code__.co_filename, function.__globals__)  # for source in a zip file
    names = _mentions(function)
    used = {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}
    parts = function.__code__, function.__defaults__, function.__kwdefaults__, _captured(function), used
    return [description_of(part, names, depth) for part in parts]


def _object_description(value: Any, names: frozenset[str], depth: int) -> Any:
    if isinstance(value, ModuleType):
        plain = {name: each for name, each in vars(value).items() if name in names and isinstance(each, PLAIN)}
        return [value.__name__, description_of(plain)]
    if inspect.isbuiltin(value):
        return value.__qualname__
    kind = value if isinstance(value, type) else type(value)
    if not hasattr(value, "__dict__"):
        return repr(value) if " at 0x" not in repr(value) else _unique()
    if kind is not value and callable(value):
        names |= {"__call__", *vars(value)}
    used = _attributes(value, names)
    return [kind.__qualname__, description_of(used, names.union(*map(_mentions, used.values())), depth)]


def _attributes(value: Any, names: frozenset[str]) -> dict[str, Any]:
    """Return the attributes that are named, by the caller or by the object's own methods that it names."""
    used = {name: getattr(value, name) for name in sorted(names) if hasattr(value, name)}
    own = {name: each.__func__ for name, each in used.items() if _is_method_of(each, value)}
    wider = names.union(*map(_mentions, own.values()))
    return used | own if wider == names else _attributes(value, wider)


def _is_method_of(attribute: Any, value: Any) -> bool:
    return isinstance(attribute, MethodType) and attribute.__self__ is value


def _mentions(value: Any) -> frozenset[str]:
    code = getattr(value, "__code__", value)
    if not isinstance(code, CodeType):
        return frozenset()
    return frozenset(code.co_names).union(*map(_mentions, code.co_consts))


def _unique() -> str:
    """Stand for what can't be described. A miss is better than the page of another condition."""
    return uuid.uuid4().hex
