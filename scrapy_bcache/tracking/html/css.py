"""CSS selectors broken into steps, for deciding what they can depend on."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from cssselect import SelectorError, parse, parser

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
    pass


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
    if isinstance(node, parser.Element) and node.namespace is None:
        if node.element:
            step.tag = node.element.lower()
            step.tokens.append(step.tag)
        return step
    if isinstance(node, parser.Class | parser.Hash):
        step.tests_attributes = True
        step.tokens.append("." + node.class_name if isinstance(node, parser.Class) else "#" + node.id)
    elif isinstance(node, parser.Attrib):
        step.tests_attributes = True
    elif isinstance(node, parser.Negation):
        step.tests_attributes = True
        step.tests_position |= _step(node.subselector, Compound()).tests_position
    elif _is_local_pseudo_class(node):
        step.tests_position = True
    elif isinstance(node, parser.Pseudo) and node.ident == "scope":
        step.tag = ":scope"
    else:
        raise _Unknown
    return _step(node.selector, step)


def _is_local_pseudo_class(node: Any) -> bool:
    if isinstance(node, parser.Function):
        return node.name in LOCAL_PSEUDO_CLASSES and all(token.value != "of" for token in node.arguments)
    return isinstance(node, parser.Pseudo) and node.ident in LOCAL_PSEUDO_CLASSES
