"""A function's code as data that is the same under every version of Python, and after comments or lines move."""

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any


def syntax_of(code: CodeType) -> Any:
    """Return the syntax tree that was compiled to `code`, or None if that source isn't at hand."""
    return _syntax_in(code.co_filename, code)  # code objects of different files can be equal


@functools.lru_cache(maxsize=256)
def _syntax_in(file: str, code: CodeType) -> Any:
    source = "".join(linecache.getlines(file))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the import has already given them
            module = ast.parse(source)
            compiled = compile(module, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return None
    # Several lambdas can start on one line, and only their order tells them apart.
    place = code.co_name, code.co_firstlineno
    namesakes = [each for each in _nested(compiled) if (each.co_name, each.co_firstlineno) == place]
    if code not in namesakes:  # the file has been edited since its import
        return None
    trees = [_plain(node) for node in ast.walk(module) if _place(node) == place]
    if not trees:
        return None
    return [namesakes.index(code), trees]


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _place(node: ast.AST) -> tuple[str, int] | None:
    """Return the name and the first line of the code that a function's node compiles to."""
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    if isinstance(node, ast.FunctionDef):
        start = node.decorator_list[0] if node.decorator_list else node
        return node.name, start.lineno
    return None


def _plain(value: Any) -> Any:
    """Return a syntax tree as JSON's data, without its lines and columns."""
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, ast.Constant):
        return ascii(value.value)
    if not isinstance(value, ast.AST):
        return value
    # Newer versions of Python add fields, which older syntax leaves empty.
    fields = {name: _plain(each) for name, each in sorted(ast.iter_fields(value)) if each not in (None, [])}
    return [type(value).__name__, fields]
