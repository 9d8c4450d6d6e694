"""Decide whether a new query provably gives the same answer on a trimmed page as on the whole one.

A spider has read all of `div.product`, and is then edited to ask it for `.price`. That needs no download, as whatever
the query can look at has been kept. `../h2` would need one. In doubt the answer is no, which costs only a download.

Two kinds of query are *local*:

- one that is asked inside a kept node, and stays inside it;
- on a fat page, one that is asked from above, and starts with a tag, class or id that occurred only in the kept part.

The *edge* is a topmost kept node with its ancestors. Their siblings are lost, and the ancestors have only their names.
"""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Any

from .. import ids
from . import css, soup_query, xpath
from .layout import Layout
from .xpath import Role, Token

DOWNWARD_AXES = {"attribute", "child", "descendant", "descendant-or-self", "self"}
SIBLING_AXES = {"following-sibling", "preceding-sibling"}
SOUP_SELECTS = {"select", "select_one"}
SOUP_DOWNWARD = {"find", "find_all", "contents", "descendants", "string", "strings"}
SOUP_NEIGHBOURS = {
    "parent",
    "next_sibling",
    "previous_sibling",
    "find_next_sibling",
    "find_next_siblings",
    "find_previous_sibling",
    "find_previous_siblings",
}
PAGE_WIDE_FUNCTIONS = {"id", "lang"}
FIRST_STEP = re.compile(
    r"""
    (?:\.//?)?
    (?: child:: | descendant:: | (?P<or_self>descendant-or-self::) )?
    (?P<name>[\w-]+|\*)
    (?:/|$)
    """,
    re.VERBOSE,
)


def is_local(layout: Layout, context: str, query: str) -> bool:
    """Return whether a query from this node can look only at what the trimmed page has kept."""
    holder = layout.holder_of(context)
    if holder is None:
        return _is_above_kept(layout, context) and _starts_inside(layout, query)
    if query.startswith(soup_query.PREFIX):
        return _soup_stays_inside(layout, holder, context, query)
    return _xpath_stays_inside(xpath.parts(query).expression, ids.name_of(context), at_edge=context == holder)


# Queries that are asked inside a kept node


@lru_cache(maxsize=1024)
def _xpath_stays_inside(expression: str, context_name: str, at_edge: bool) -> bool:
    """Return whether an expression looks only down or sideways. `at_edge` says that the context's siblings are lost."""
    tokens = list(xpath.tokens(expression))
    if any(map(_may_lead_out, tokens)):
        return False
    axes = {word for word, role in tokens if role is Role.AXIS}
    if axes <= DOWNWARD_AXES:
        return True
    if not axes <= DOWNWARD_AXES | SIBLING_AXES:
        return False
    # `dt/following-sibling::dd` is safe even at the edge, as it has gone down before it goes sideways.
    return not at_edge or _descends_first(tokens, context_name)


def _may_lead_out(token: Token) -> bool:
    if token.role is Role.ROOT or token.word == "..":
        return True
    if token.role is Role.FUNCTION:
        return token.word in PAGE_WIDE_FUNCTIONS
    # libxml2 reads `a orparent::b` as `a or parent::b`, so a word that we take for an operator may hide an axis.
    return token.role is Role.OPERATOR and token.word[0].isalpha() and token.word not in xpath.OPERATOR_WORDS


def _descends_first(tokens: list[Token], context_name: str) -> bool:
    """Return whether this is a union of paths whose first steps can't select the context itself."""
    outline = _outline(tokens)
    if outline is None:
        return False
    for path in outline.split("|"):
        first = FIRST_STEP.match(path)
        if first is None:
            return False
        if first["or_self"] and first["name"] in ("*", context_name):
            return False
    return True


def _outline(tokens: list[Token]) -> str | None:
    """Return an expression without what is in brackets, or None if it computes something and so isn't a path."""
    depth = 0
    outline = ""
    for word, role in tokens:
        if word in ("[", "("):
            depth += 1
        if depth == 0:
            if role is Role.OPERATOR:
                return None
            outline += f"{word}()" if role is Role.FUNCTION else word
        if word in ("]", ")"):
            depth -= 1
    return outline


def _soup_stays_inside(layout: Layout, holder: str, context: str, query: str) -> bool:
    call = soup_query.parts(query)
    if call.name in SOUP_SELECTS:
        # Unlike parsel's, these selectors are matched against the whole page: `tag.select("body p")` finds its <p>s.
        selectors = _css_of(call)
        edge = set(map(ids.name_of, holder.split("/")))
        return selectors is not None and all(_ignores_edge(layout, steps, edge) for steps in selectors)
    if call.name in SOUP_NEIGHBOURS:
        return context != holder
    return call.name in SOUP_DOWNWARD


def _ignores_edge(layout: Layout, steps: list[css.Compound], edge: set[str]) -> bool:
    """Return whether a selector needs no more of the edge than its names, which are given."""
    last = steps[-1]
    for step, following in pairwise(steps):
        goes_by_sibling_of_ancestor = following.combinator in css.TO_SIBLING and following is not last
        if goes_by_sibling_of_ancestor:
            return False
        needs_only_name = not (step.tests_attributes or step.tests_position)
        is_not_on_edge = step.tag not in (None, css.SCOPE, *edge)
        if not (needs_only_name or is_not_on_edge or _matches_only_inside(layout, step)):
            return False
    return True


# Queries that are asked from above the kept part of a fat page


def _is_above_kept(layout: Layout, context: str) -> bool:
    is_fat = layout.outside is not None
    return is_fat and all(kept.startswith(context + "/") for kept in layout.kept)


def _starts_inside(layout: Layout, query: str) -> bool:
    """Return whether a query can match only in the kept subtree, going by its first step."""
    selectors = None
    if query.startswith("css "):
        selectors = css.steps(query.removeprefix("css "))
    elif query.startswith(soup_query.PREFIX):
        call = soup_query.parts(query)
        if call.name in ("find", "find_all"):
            return layout.only_inside(_find_tokens(*call.args, **call.kwargs))
        if call.name in SOUP_SELECTS:
            selectors = _css_of(call)
    if selectors is None:
        return False

    for first, *rest in selectors:
        goes_only_down = all(step.combinator in css.TO_DESCENDANT for step in rest)
        if not (goes_only_down and _matches_only_inside(layout, first)):
            return False
    return True


def _matches_only_inside(layout: Layout, step: css.Compound) -> bool:
    """Return whether a step matches only kept nodes. One that tests a position may count siblings that are lost."""
    return layout.only_inside(step.tokens) and not step.tests_position


def _css_of(call: soup_query.Parts) -> list[list[css.Compound]] | None:
    """Return the selectors of a `select`, or None if it has arguments that may change their meaning."""
    if len(call.args) != 1 or not set(call.kwargs) <= {"limit"}:
        return None
    (selector,) = call.args
    return css.steps(selector) if isinstance(selector, str) else None


def _find_tokens(name: Any = None, attrs: Any = None, *_: Any, **keywords: Any) -> list[str]:
    """Return the tag, `.classes` and `#id` that every result of `find` with these arguments has."""
    if not isinstance(attrs, dict):  # as in `find("p", "price")`
        attrs = {"class": attrs}
    classes = _only_text(attrs.get("class"), keywords.get("class"), keywords.get("class_"))
    element_id = _only_text(attrs.get("id"), keywords.get("id"))
    tag = _only_text(name)

    tokens = ["." + word for word in classes.split()]
    if element_id:
        tokens.append("#" + element_id)
    if tag and ":" not in tag:  # `svg:a` may match by its prefix and its name apart
        tokens.append(tag)
    return tokens


def _only_text(*filters: Any) -> str:
    """Return the one filter that is given, if it is plain text. Beautiful Soup takes several as alternatives."""
    given = [each for each in filters if each is not None]
    if len(given) == 1 and isinstance(given[0], str):
        return given[0]
    return ""
