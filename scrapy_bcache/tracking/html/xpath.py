"""CSS and XPath queries: their signatures, and running them.

A signature is `css SELECTOR`, `xpath EXPRESSION`, or `xpath+ JSON` where namespaces or variables are given.
"""

import json
import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from lxml import etree
from parsel import css2xpath

NAMESPACES = {"re": "http://exslt.org/regular-expressions", "set": "http://exslt.org/sets"}

TOKEN = re.compile(
    r""" "[^"]*" | '[^']*' | \d+(?:\.\d*)? | \.\d+ | \$?\w[\w.-]*(?::(?:[\w.-]+|\*))? | :: | \.\. | // | \S """,
    re.VERBOSE,
)
OPERATOR_WORDS = {"and", "or", "div", "mod", "*"}
OPERATOR_SIGNS = {"=", "!", "<", ">", "+", "-"}  # `!=` is two tokens here
# A closing bracket, `.` or `..`, a quoted text, or a variable: each ends a value.
_OPERAND_STARTS = {")", "]", ".", '"', "'", "$"}
PURE_FUNCTIONS = frozenset(
    re.findall(
        r"\S+",
        """text node comment processing-instruction last position count id local-name namespace-uri name string
        concat starts-with contains substring-before substring-after substring string-length normalize-space
        translate boolean not true false lang number sum floor ceiling round has-class re:test re:replace
        set:difference set:intersection set:distinct set:has-same-node set:leading set:trailing""",
    )
)


class Parts(NamedTuple):
    """What a signature stands for. That of a CSS selector has the expression that parsel makes of it."""

    expression: str
    namespaces: dict[str, str]
    variables: dict[str, Any]


class Role(Enum):
    """What a token is in its expression. `div` is a name in `//div`, and an operator in `6 div 2`."""

    AXIS = auto()
    FUNCTION = auto()
    OPERATOR = auto()
    ROOT = auto()  # a slash that starts a path, which then goes from the top of the page
    OTHER = auto()


class Token(NamedTuple):
    word: str
    role: Role


def signature(expression: str, namespaces: Mapping[str, str], variables: Mapping[str, Any]) -> str | None:
    """Return a query as text, or None if its answer may depend on more than the page and that text."""
    if not (isinstance(expression, str) and is_pure(expression)):
        return None
    if not variables and namespaces == NAMESPACES:
        return "xpath " + expression
    if any(not isinstance(value, str | int | float) for value in variables.values()):
        return None
    if any(not isinstance(prefix, str) for prefix in namespaces):
        return None
    return "xpath+ " + json.dumps([expression, dict(namespaces), dict(variables)], sort_keys=True)


@lru_cache(maxsize=2048)
def parts(query: str) -> Parts:
    """Undo `signature`."""
    kind, _, rest = query.partition(" ")
    if kind == "xpath+":
        return Parts(*json.loads(rest))
    expression = css2xpath(rest) if kind == "css" else rest
    return Parts(expression, NAMESPACES, {})


def run(query: str, context: Any) -> Any:
    """Run a query from an lxml element, with the results and errors that parsel would give."""
    expression, _, variables = parts(query)
    try:
        return _compile(query)(context, **variables)
    except etree.XPathError as error:
        raise ValueError(f"XPath error: {error} in {expression}") from None


def describe(query: str) -> str:
    """Return a query as it would be written in a spider."""
    kind, _, rest = query.partition(" ")
    if kind != "xpath+":
        return f'{kind}("{rest}")'
    expression, _, variables = parts(query)
    keywords = "".join(f", {name}={value!r}" for name, value in variables.items())
    return f'xpath("{expression}"{keywords})'


def tokens(expression: str) -> Iterator[Token]:
    """Yield the tokens of an expression. As in XPath's own grammar, their roles depend on whether a value precedes."""
    after_operand = False
    for word, following in pairwise([*TOKEN.findall(expression), ""]):
        first = word[0]
        if word in ("/", "//"):
            role = Role.OTHER if after_operand else Role.ROOT
            after_operand = False
        elif word == "*" or first == "_" or first.isalpha():
            role = Role.OPERATOR if after_operand else _role_of_name(following)
            after_operand = role is not Role.OPERATOR
        else:  # punctuation, a literal or a variable
            role = Role.OPERATOR if word in OPERATOR_SIGNS else Role.OTHER
            after_operand = first in _OPERAND_STARTS or first.isdigit()
        yield Token(word, role)


def _role_of_name(following: str) -> Role:
    if following == "::":
        return Role.AXIS
    if following == "(":
        return Role.FUNCTION
    return Role.OTHER


@lru_cache(maxsize=2048)
def is_pure(expression: str) -> bool:
    """Return whether an expression selects no namespace nodes, and calls no function that the user could edit.

    With `parsel.xpathfuncs.set_xpathfunc`, the same text could give another answer tomorrow than the stored one.
    """
    for word, role in tokens(expression):
        if role is Role.FUNCTION and word not in PURE_FUNCTIONS:
            return False
        if role is Role.AXIS and word == "namespace":
            return False
    return True


def _compile(query: str) -> etree.XPath:
    if "set:" in query or "re:" in query:  # like parsel, never reuse an expression that has EXSLT functions
        return _compile_anew(query)
    return _compile_once(query)


def _compile_anew(query: str) -> etree.XPath:
    expression, namespaces, _ = parts(query)
    used = {prefix: uri for prefix, uri in namespaces.items() if f"{prefix}:" in expression}
    return etree.XPath(expression, namespaces=used, smart_strings=True)


_compile_once = lru_cache(maxsize=2048)(_compile_anew)
