"""CSS selectors broken into steps, for deciding what they can depend on."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from cssselect import SelectorError, parse, parser

TO_DESCENDANT = (" ", ">")
TO_SIBLING = ("+", "~")
SCOPE = ":scope"  # stands for the tag of a step that matches the node that was asked

# These look at nothing but an element, its contents and its siblings.
LOCAL_PSEUDO_CLASSES = frozenset(
    {f"{which}-{what}" for which in ("first", "last", "only", "nth", "nth-last") for what in ("child", "of-type")}
    | {"empty", "contains", "-soup-contains"}
)


@dataclass
class Compound:
    """What a CSS selector asks of one element, such as `p.price`, with the combinator before it."""

    combinator: str = ""  # what joins it to the step before
    tag: str | None = None
    tokens: list[str] = field(default_factory=list)  # the tag, `.classes` and `#ids` that a match must have
    tests_attributes: bool = False
    tests_position: bool = False


class _Unknown(Exception):
    """A selector has something, such as `:has()`, of which we can't say what it looks at."""


@lru_cache(maxsize=1024)
def steps(selector: str) -> list[list[Compound]] | None:
    """Return the steps of each comma-separated part, or None if any uses what isn't understood here."""
    try:
        return [_chain(part.parsed_tree) for part in parse(selector)]
    except (SelectorError, _Unknown):
        return None


def _chain(node: Any) -> list[Compound]:
    if not isinstance(node, parser.CombinedSelector):
        return [_step(node, Compound())]
    return [*_chain(node.selector), _step(node.subselector, Compound(node.combinator))]


def _step(node: Any, step: Compound) -> Compound:
    """Add to a step what a node of cssselect's asks for. Each wraps the one before it, with the tag innermost."""
    if isinstance(node, parser.Element) and node.namespace is None:
        if node.element:
            step.tag = node.element.lower()
            step.tokens.append(step.tag)
        return step
    if isinstance(node, parser.Class):
        step.tests_attributes = True
        step.tokens.append("." + node.class_name)
    elif isinstance(node, parser.Hash):
        step.tests_attributes = True
        step.tokens.append("#" + node.id)
    elif isinstance(node, parser.Attrib):
        step.tests_attributes = True
    elif isinstance(node, parser.Negation):
        step.tests_attributes = True
        negated = _step(node.subselector, Compound())
        if negated.tests_position:
            step.tests_position = True
    elif _is_local_pseudo_class(node):
        step.tests_position = True
    elif isinstance(node, parser.Pseudo) and node.ident == "scope":
        step.tag = SCOPE
    else:
        raise _Unknown
    return _step(node.selector, step)


def _is_local_pseudo_class(node: Any) -> bool:
    if isinstance(node, parser.Function):
        has_a_selector = any(token.value == "of" for token in node.arguments)  # as in `:nth-child(2 of .a .b)`
        return node.name in LOCAL_PSEUDO_CLASSES and not has_a_selector
    return isinstance(node, parser.Pseudo) and node.ident in LOCAL_PSEUDO_CLASSES
