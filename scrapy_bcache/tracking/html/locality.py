"""Decide whether a new query provably gives the same answer on a trimmed page as on the whole one."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Any

from .. import ids
from . import css, soup_query, xpath
from .layout import Layout

DOWNWARD_AXES = {"attribute", "child", "descendant", "descendant-or-self", "self"}
SIBLING_AXES = {"following-sibling", "preceding-sibling"}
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
FIRST_STEP = re.compile(r"(?:\.//?)?(?:child::|descendant::|(descendant-or-self::))?([\w-]+|\*)(?:/|$)")


def is_local(layout: Layout, context: str, query: str) -> bool:
    """Return whether a query from this node can look only at what the trimmed page has kept."""
    holder = layout.holder_of(context)
    if holder is None:
        return _is_above_kept(layout, context) and _starts_inside(layout, query)
    if query.startswith(soup_query.PREFIX):
        return _soup_stays_inside(layout, holder, context, query)
    return _xpath_stays_inside(xpath.parts(query)[0], ids.name_of(context), context == holder)


@lru_cache(maxsize=1024)
def _xpath_stays_inside(expression: str, name: str, at_edge: bool) -> bool:
    """Return whether an expression looks only down or sideways. `at_edge` says that siblings are lost."""
    tokens = list(xpath.tokens(expression))
    for word, role in tokens:
        if role == "root" or word == ".." or (role == "function" and word in ("id", "lang")):
            return False
        if role == "operator" and word[0].isalpha() and word not in xpath.OPERATOR_WORDS:
            return False
    axes = {word for word, role in tokens if role == "axis"}
    if axes <= DOWNWARD_AXES:
        return True
    return axes <= DOWNWARD_AXES | SIBLING_AXES and (not at_edge or _descends_first(tokens, name))


def _descends_first(tokens: list[tuple[str, str]], name: str) -> bool:
    """Return whether this is a union of paths whose first steps can't select the context itself."""
    depth, outline = 0, ""
    for word, role in tokens:
        depth += word in ("[", "(")
        if depth == 0:
            if role == "operator":
                return False
            outline += word + "()" * (role == "function")
        depth -= word in ("]", ")")
    firsts = [FIRST_STEP.match(path) for path in outline.split("|")]
    return all(first and not (first[1] and first[2] in ("*", name)) for first in firsts)


def _soup_stays_inside(layout: Layout, holder: str, context: str, query: str) -> bool:
    name, args, kwargs = soup_query.parts(query)
    if name in ("select", "select_one"):
        edge = {step.rpartition(":")[0] for step in holder.split("/")}
        chains = _selector_steps(args, kwargs)
        return chains is not None and all(_ignores_edge(layout, chain, edge) for chain in chains)
    return name in SOUP_DOWNWARD or (name in SOUP_NEIGHBOURS and context != holder)


def _ignores_edge(layout: Layout, chain: list[css.Compound], edge: set[str]) -> bool:
    """Return whether a selector needs only the names (`edge`) of ancestors, which is all that is left of them."""
    for step, following in pairwise(chain):
        if following.combinator in "+~" and following is not chain[-1]:
            return False
        by_name_only = not (step.tests_attributes or step.tests_position)
        off_edge = step.tag not in (None, ":scope", *edge)
        if not (by_name_only or off_edge or (layout.only_inside(step.tokens) and not step.tests_position)):
            return False
    return True


def _is_above_kept(layout: Layout, context: str) -> bool:
    return layout.outside is not None and all(kept.startswith(context + "/") for kept in layout.kept)


def _starts_inside(layout: Layout, query: str) -> bool:
    """Return whether a page-level query can match only in the kept subtree, going by its first step."""
    if query.startswith("css "):
        chains = css.steps(query[len("css ") :])
    elif query.startswith(soup_query.PREFIX):
        name, args, kwargs = soup_query.parts(query)
        if name in ("find", "find_all"):
            return layout.only_inside(_find_tokens(*args, **kwargs))
        chains = _selector_steps(args, kwargs) if name in ("select", "select_one") else None
    else:
        chains = None
    return chains is not None and all(
        layout.only_inside(first.tokens) and not first.tests_position and all(step.combinator in " >" for step in rest)
        for first, *rest in chains
    )


def _selector_steps(args: list[Any], kwargs: dict[str, Any]) -> list[list[css.Compound]] | None:
    plain = len(args) == 1 and isinstance(args[0], str) and set(kwargs) <= {"limit"}
    return css.steps(args[0]) if plain else None


def _find_tokens(name: Any = None, attrs: Any = None, *_: Any, **keywords: Any) -> list[str]:
    """Return the tag, class and id that every result of `find` with these arguments has."""
    attrs = attrs if isinstance(attrs, dict) else {"class": attrs}
    # bs4 takes several filters for one attribute as alternatives.
    classes = [v for v in (attrs.get("class"), keywords.get("class"), keywords.get("class_")) if v is not None]
    names = [v for v in (attrs.get("id"), keywords.get("id")) if v is not None]
    tokens = [name] if isinstance(name, str) and name and ":" not in name else []
    if len(classes) == 1 and isinstance(classes[0], str):
        tokens += ["." + word for word in classes[0].split()]
    if len(names) == 1 and isinstance(names[0], str) and names[0]:
        tokens.append("#" + names[0])
    return tokens
