"""CSS and XPath queries: their signatures, and running them.

A signature is `css SELECTOR`, `xpath EXPRESSION`, or `xpath+ JSON` where namespaces or variables are given.
"""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from lxml import etree
from parsel import css2xpath

NAMESPACES = {"re": "http://exslt.org/regular-expressions", "set": "http://exslt.org/sets"}

TOKEN = re.compile(
    r""" "[^"]*" | '[^']*' | \d+(?:\.\d*)? | \.\d+ | \$?\w[\w.-]*(?::(?:[\w.-]+|\*))? | :: | \.\. | // | \S """,
    re.VERBOSE,
)
OPERATOR_WORDS = {"and", "or", "div", "mod", "*"}
PURE_FUNCTIONS = frozenset(
    re.findall(
        r"\S+",
        """text node comment processing-instruction last position count id local-name namespace-uri name string
        concat starts-with contains substring-before substring-after substring string-length normalize-space
        translate boolean not true false lang number sum floor ceiling round has-class re:test re:replace
        set:difference set:intersection set:distinct set:has-same-node set:leading set:trailing""",
    )
)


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
def parts(query: str) -> tuple[str, dict[str, str], dict[str, Any]]:
    """Undo `signature`: return the expression, the namespaces and the variables."""
    kind, _, rest = query.partition(" ")
    if kind == "xpath+":
        expression, namespaces, variables = json.loads(rest)
        return expression, namespaces, variables
    return css2xpath(rest) if kind == "css" else rest, NAMESPACES, {}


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
    return f'xpath("{expression}"{"".join(f", {name}={value!r}" for name, value in variables.items())})'


def tokens(expression: str) -> Iterator[tuple[str, str]]:
    """Yield each token with its role: `axis`, `function`, `operator`, `root` (a leading slash) or `other`."""
    words = TOKEN.findall(expression)
    after_operand = False
    for word, following in zip(words, [*words[1:], ""], strict=False):
        role = "other"
        if word in ("/", "//"):
            role, after_operand = "other" if after_operand else "root", False
        elif word == "*" or word[0] == "_" or word[0].isalpha():
            role = "operator" if after_operand else {"::": "axis", "(": "function"}.get(following, "other")
            after_operand = not after_operand
        else:
            after_operand = word[0] in ")].\"'$" or word[0].isdigit()
            role = "operator" if word in "=!<>+-" else "other"
        yield word, role


@lru_cache(maxsize=2048)
def is_pure(expression: str) -> bool:
    """Return whether an expression selects no namespace nodes, and calls no function that the user could edit."""
    return not any(
        (role == "function" and word not in PURE_FUNCTIONS) or (role == "axis" and word == "namespace")
        for word, role in tokens(expression)
    )


def _compile(query: str) -> etree.XPath:
    # Like parsel, never reuse an expression that has EXSLT functions.
    return _compile_once.__wrapped__(query) if "set:" in query or "re:" in query else _compile_once(query)


@lru_cache(maxsize=2048)
def _compile_once(query: str) -> etree.XPath:
    expression, namespaces, _ = parts(query)
    used = {prefix: uri for prefix, uri in namespaces.items() if f"{prefix}:" in expression}
    return etree.XPath(expression, namespaces=used, smart_strings=True)
