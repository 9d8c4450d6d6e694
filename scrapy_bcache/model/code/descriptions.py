"""Describe a wait condition for a cache key.

A page that was copied once `#price` had appeared mustn't answer a request that waits for `#reviews`. So a description
differs for conditions that can behave differently. It is also the same in every run, or nothing would ever hit.

Selenium's own conditions are described by their names and arguments. The user's are described by their syntax and by
the values that they refer to. Of `lambda driver: driver.title == self.title`, that is the spider's `title`, and none
of its other attributes, which may change with every page.

What these functions return is in the keys of stored pages. So it may change only where it has taken two conditions
for one.
"""

import functools
import inspect
import linecache
import re
import sys
import uuid
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ...tracking.callers import is_library_module
from .calls import PLAIN, captured_by, selenium_call
from .syntax import syntax_of

MAX_DEPTH = 8
# Under this condition's own name, older caches hold the page around the frame.
RENAMED = {"frame_to_be_available_and_switch_to_it": "inside frame"}


def description_of(value: Any, names: frozenset[str] = frozenset(), depth: int = 0) -> Any:
    """Return JSON data for a condition, or for a value that one refers to.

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
        return inner((value.func, value.args, value.keywords), names=names | _mentions(value.func))
    if isinstance(value, MethodType):
        return inner((value.__func__, value.__self__), names=names | _mentions(value))
    if isinstance(value, FunctionType):
        return _function_description(value, depth + 1)
    if isinstance(value, ModuleType):  # `helpers.has_loaded` lies no deeper than `has_loaded` would
        return _module_description(value, names, depth)
    return _object_description(value, names, depth + 1)


def _function_description(function: FunctionType, depth: int) -> Any:
    if call := selenium_call(function):
        name = RENAMED.get(call.name, call.name)
        return [name, description_of(call.arguments, depth=depth)]

    # These go by their names, so that an upgrade which changes their code costs no pages.
    package, _, _ = (function.__module__ or "").partition(".")
    if package == "selenium" and not function.__closure__:
        return function.__qualname__
    if package in sys.stdlib_module_names and not function.__closure__:
        return [function.__module__, function.__qualname__]

    linecache.lazycache(function.__code__.co_filename, function.__globals__)  # for source in a zip file
    names = _mentions(function)
    globals_used = {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__, captured_by(function), globals_used]
    return [description_of(part, names, depth) for part in parts]


def _object_description(value: Any, names: frozenset[str], depth: int) -> Any:
    if inspect.isbuiltin(value):
        return value.__qualname__
    if not hasattr(value, "__dict__"):
        shows_only_its_address = " at 0x" in repr(value)
        return _unique() if shows_only_its_address else repr(value)

    is_class = isinstance(value, type)
    if callable(value) and not is_class:  # it may be the condition itself, and then all of it counts
        names |= {"__call__", *vars(value)}
    attributes = _attributes(value, names)
    names = names.union(*map(_mentions, attributes.values()))
    class_name = value.__qualname__ if is_class else type(value).__qualname__
    return [class_name, description_of(attributes, names, depth)]


def _module_description(module: ModuleType, names: frozenset[str], depth: int) -> Any:
    """Describe what a condition takes from a module, as in `locators.PRICE` or `helpers.has_loaded(driver)`.

    Of a library, only the constants count, so that an upgrade costs no pages.
    """
    mentioned = {name: each for name, each in vars(module).items() if name in names}
    constants = {name: each for name, each in mentioned.items() if isinstance(each, PLAIN)}
    description: list[Any] = [module.__name__, description_of(constants)]
    if is_library_module(module.__name__):
        return description

    for name, each in sorted(mentioned.items()):
        if name not in constants and not _is_other_module(each, module):
            description.append([name, description_of(each, names, depth)])
    return description


def _is_other_module(value: Any, module: ModuleType) -> bool:
    """Return whether a value is a module that isn't part of this one. Two modules may import each other."""
    return isinstance(value, ModuleType) and not value.__name__.startswith(module.__name__ + ".")


def _attributes(value: Any, names: frozenset[str]) -> dict[str, Any]:
    """Return the attributes that are named, by the caller or by the object's own methods that it names."""
    while True:
        attributes = {name: getattr(value, name) for name in sorted(names) if hasattr(value, name)}
        # A bound method would lead back to the object, so it is described by its function.
        methods = {name: each.__func__ for name, each in attributes.items() if _is_method_of(each, value)}
        more_names = names.union(*map(_mentions, methods.values()))
        if more_names == names:
            return attributes | methods
        names = more_names


def _is_method_of(attribute: Any, value: Any) -> bool:
    return isinstance(attribute, MethodType) and attribute.__self__ is value


def _mentions(value: Any) -> frozenset[str]:
    """Return the names of the globals and attributes in a function, and in the functions inside it."""
    code = getattr(value, "__code__", value)
    if not isinstance(code, CodeType):
        return frozenset()
    return frozenset(code.co_names).union(*map(_mentions, code.co_consts))


def _unique() -> str:
    """Stand for what can't be described. A miss is better than the page of another condition."""
    return uuid.uuid4().hex
