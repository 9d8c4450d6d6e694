"""Try a selector on a page where the old one broke, and say how much of what was lost it gives back."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from lxml import etree

from ...tracking import ids
from ...tracking.document import Document
from ...tracking.trace import Chain
from ...tracking.views import LXML, SOUP, parser_of
from ..changes.diff import evaluate
from .candidates import Element
from .lost import MAX_MATCHES, Lost, Match, squeeze

MIN_FIT = 0.5  # a selector may have from half to twice as many matches as the old one had
MAX_NEW_MATCHES = 2 * MAX_MATCHES  # that are looked at; the old ones may have moved down the page


@dataclass(frozen=True)
class BrokenPage:
    """A page on which a query now finds nothing."""

    lost: Lost
    contexts: Sequence[Element]  # what the query is asked of: the root, or the matches of the query before it

    @classmethod
    def of(cls, lost: Lost, document: Document, queries: Chain) -> "BrokenPage":
        *outer_queries, _broken = queries
        is_soup = bool(outer_queries) and parser_of(outer_queries[0]) == SOUP
        nodes = [ids.DOCUMENT if is_soup else ids.ROOT]
        for query in outer_queries:
            answers = [evaluate(document, context, query) for context in nodes]
            nodes = [node for answer in answers if isinstance(answer, list) for node in answer]
        try:
            return cls(lost, [document.node(node, LXML) for node in nodes if ids.element_of(node) == node])
        except KeyError:  # Beautiful Soup has built another tree of this page than lxml has.
            return cls(lost, [])

    def select(self, expression: str) -> list[Any]:
        """Return what the spider would get from an XPath expression, but for white space."""
        limit = 1 if self.lost.first_only else None
        matches = [match for context in self.contexts for match in compiled(expression)(context)[:limit]]
        return [match for match in matches if not isinstance(match, str) or match.strip()]

    def share_given_by(self, expression: str) -> float:
        return self.share_in(self.select(expression))

    def share_in(self, matches: Sequence[Any]) -> float:
        """Return how much of what was lost these matches give back, from 0 to 1.

        Extra matches count against them, or `span::text` would pass for giving the price among thirty other texts.
        """
        lost = self.lost
        fewer, more = sorted([len(matches), lost.count])
        fit = fewer / more
        if fit < MIN_FIT:
            return 0
        if lost.kind is Match.HOLDER:
            contents = [contents_of(match) for match in matches[:MAX_NEW_MATCHES]]
            # Each old holder, such as a product's card, is given back as far as the match most like it has its values.
            given = sum(max(share_held(values, content) for content in contents) for values in lost.values)
        else:
            texts = map(text_of, matches) if lost.kind is Match.ELEMENT else map(squeeze, matches)
            given = (Counter(texts) & Counter(lost.single_values)).total()
        return fit * given / len(lost.values)

    def blames_selector(self, matches: Sequence[Any]) -> bool:
        """Return whether the selector is the likely reason that its matches aren't the old values.

        If an old price stands nowhere on the page, it has changed. If it still does, the selector has missed it. An
        element's text can't be looked up so cheaply, so there only the number of matches counts.
        """
        if self.lost.is_of_elements or len(matches) > self.lost.count:
            return len(matches) != self.lost.count
        missed = set(self.lost.single_values) - set(map(squeeze, matches))
        return not missed.isdisjoint(self._all_values)

    @cached_property
    def _all_values(self) -> set[str]:
        """Every text of the new page or, if the old values were attributes, every attribute."""
        select = compiled(".//@*" if self.lost.kind is Match.ATTRIBUTE else ".//text()")
        return {squeeze(text) for context in self.contexts for text in select(context)}


@lru_cache(maxsize=1024)
def compiled(expression: str) -> Any:
    """Return a function that asks an element an XPath expression."""
    return etree.XPath(expression, smart_strings=False)


def text_of(element: Element) -> str:
    """Return all the text in an element, as it is compared."""
    return squeeze(compiled("string()")(element))


def contents_of(element: Element) -> str:
    """Return all the text and attributes in an element, in which a holder's values can be looked for."""
    pieces = [compiled("string()")(element), *compiled(".//@*")(element)]
    return "".join("\0".join(pieces).split())


def share_held(values: Sequence[str], contents: str) -> float:
    """Return the share of a holder's old values that stand in some contents."""
    return len([value for value in values if value in contents]) / len(values)
