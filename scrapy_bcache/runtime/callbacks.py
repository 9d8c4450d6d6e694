"""Name a request's callback, and collect the strings in its code, where its selectors are likely to be."""

import dis
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

from scrapy import Request, Spider
from scrapy.spiders import CrawlSpider

from ..tracking.callers import is_library_module

MAX_VALUES = 10_000


def functions_of(request: Request, spider: Spider) -> list[Any]:
    """Return the functions that will be given the response. The first is the one that its user would name."""
    callback: Any = request.callback
    if isinstance(spider, CrawlSpider):
        rule = request.meta.get("rule")
        if callback is None:
            return [spider.parse_start_url, spider.parse]
        if getattr(callback, "__self__", None) is spider and isinstance(rule, int) and _is_scrapys(callback):
            named = spider.rules[rule].callback if rule < len(spider.rules) else None
            return [(getattr(spider, named, None) if isinstance(named, str) else named) or callback]
    return [callback or spider.parse]


def name_of(function: Any) -> str:
    """Return the name of a function, or of the one inside a partial or a decorator."""
    function = _unwrapped(function)
    return str(getattr(function, "__name__", type(function).__name__))


def implementation_of(function: Any) -> object:
    """Return a value that is equal for all the wrappers, closures and bound methods of one function."""
    function = _unwrapped(function)
    return getattr(function, "__code__", type(function))


def strings_of(functions: Iterable[Any], spider: Spider) -> set[str]:
    """Return the strings that are written in these functions, and in the user's code that they name.

    Values that were computed at run time are left out, as they would make each run look like an edit.
    """
    package = type(spider).__module__.partition(".")[0]

    def is_users(module: str) -> bool:
        # A deployed project sits among the libraries, so the spider's own package counts wherever it is.
        is_in_spiders_package = package != "scrapy" and module.partition(".")[0] == package
        return is_in_spiders_package or not is_library_module(module)

    walk = _Walk(type(spider), is_users)
    walk.visit(functions)
    written_in_modules = {text for module in walk.modules for text in _module_literals(module)}
    written_constants = walk.values & written_in_modules
    return walk.literals | written_constants


class _Walk:
    """Goes from functions to the functions, classes and constants that they name."""

    def __init__(self, spider_class: type, is_users: Callable[[str], bool]) -> None:
        self.literals: set[str] = set()  # written in the functions
        self.values: set[str] = set()  # held by the constants, wherever they came from
        self.modules = {cls.__module__ for cls in spider_class.__mro__ if is_users(cls.__module__)}
        self._spider_class, self._is_users = spider_class, is_users
        self._seen: dict[int, Any] = {}

    def visit(self, things: Iterable[Any]) -> None:
        """Collect the strings in these things, and in all that they name in turn."""
        todo = list(things)
        for thing in todo:
            if isinstance(thing, str):
                self.values.add(thing)
            elif id(thing) not in self._seen and len(todo) < MAX_VALUES:
                self._seen[id(thing)] = thing
                todo += islice(self._parts(thing), MAX_VALUES)

    def _parts(self, thing: Any) -> Iterable[Any]:
        if isinstance(thing, dict):
            return [*islice(thing, MAX_VALUES), *islice(thing.values(), MAX_VALUES)]
        if isinstance(thing, list | tuple | frozenset):
            return thing
        if isinstance(thing, partial):
            return [thing.func, thing.args, thing.keywords]
        if isinstance(thing, property):
            return [thing.fget]
        if isinstance(thing, type):
            if issubclass(thing, Spider) or not self._is_users(thing.__module__):
                return ()
            self.modules.add(thing.__module__)
            return [*vars(thing).values(), *thing.__bases__]
        if isinstance(thing, FunctionType):
            return self._named_by(thing)
        if inspect.ismethod(thing) or isinstance(thing, staticmethod | classmethod):
            return [thing.__func__]
        return [type(thing)]

    def _named_by(self, function: FunctionType) -> Iterator[Any]:
        yield vars(function).get("__wrapped__")
        module = str(function.__globals__.get("__name__"))
        if not self._is_users(module):
            return
        self.modules.add(module)
        self.literals |= _literals(function.__code__) - {function.__doc__}
        yield from (function.__defaults__, function.__kwdefaults__)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable hasn't been assigned yet
                yield cell.cell_contents
        names = {name for code in _codes(function.__code__) for name in code.co_names}
        named = [function.__globals__.get(name) for name in sorted(names)]
        modules = [one for one in named if isinstance(one, ModuleType) and self._is_users(one.__name__)]
        self.modules.update(one.__name__ for one in modules)
        yield from named
        yield from (inspect.getattr_static(module, name, None) for module in modules for name in sorted(names))
        called = _methods_called(function.__code__)
        for name in sorted(names):
            member = inspect.getattr_static(self._spider_class, name, None)
            # A method that is only handed on is another request's callback, and an edit of it is no edit of this one.
            if name in called or not isinstance(member, FunctionType):
                yield member


def _methods_called(code: CodeType) -> set[str]:
    """Return the names of the methods that some code calls. Python 3.12 and later flag the attribute's load."""
    is_flagged = sys.version_info >= (3, 12)
    return {
        one.argval
        for each in _codes(code)
        for one in dis.get_instructions(each)
        if one.opname == "LOAD_METHOD" or (is_flagged and one.opname == "LOAD_ATTR" and (one.arg or 0) & 1)
    }


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _literals(code: CodeType) -> set[Any]:
    constants = [constant for each in _codes(code) for constant in each.co_consts]
    for constant in constants:
        if isinstance(constant, tuple | frozenset):
            constants.extend(constant)  # which this loop comes to in turn
    return {constant for constant in constants if isinstance(constant, str)}


@cache
def _module_literals(name: str) -> set[str]:
    """Return the strings written in a module. Its loader has the code even in an egg, which has no source files."""
    with suppress(AttributeError, ImportError, OSError, SyntaxError):
        loader: Any = getattr(sys.modules.get(name), "__loader__", None)
        return _literals(loader.get_code(name))
    return set()


def _unwrapped(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    return inspect.unwrap(function)


def _is_scrapys(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("scrapy.")
