"""Let pages shrink under `ItemLoader(response=...)` and the stock `LinkExtractor`, and so under `CrawlSpider`.

Left alone, a loader parses `response.text` again and a link extractor walks the whole tree, so both read everything.
Scrapy has no hook for either, so `upstream` replaces two methods. They do as ever unless they are given a tracked page
and can give exactly the stock result. `install` also gives Scrapy the quicker functions of `model.urls`.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from cssselect import GenericTranslator
from scrapy.linkextractors import LinkExtractor as LinkExtractor
from scrapy.selector import Selector, SelectorList

from .. import upstream
from ..model import urls
from ..runtime.response import BCacheResponse
from ..tracking import ids
from ..tracking.html.selector import TrackedSelector


@functools.cache
def install() -> None:
    """Adapt every loader and link extractor of this process, including those that exist already."""
    upstream.patch_item_loader(_loader_selector)
    upstream.patch_link_extractor(_link_candidates)
    upstream.quicken_work_on_urls(urls.join, urls.safe_url_string, urls.canonicalize_url)


def _loader_selector(response: Any) -> Selector | None:
    is_tracked = isinstance(response, BCacheResponse) and response.is_tracked
    return _LoaderTree(response).top() if is_tracked else None


def _link_candidates(selector: Any, tags: frozenset[Any], attributes: frozenset[Any]) -> list[Any] | None:
    """Return all the elements below a tracked one that an extractor of these tags and attributes might take."""
    if not isinstance(selector, TrackedSelector) or not selector.page.tracking:
        return None
    if ids.is_value(selector.node_id) or ids.name_of(selector.node_id) == ids.COMMENT:
        return None
    found: Any = selector.xpath(f"descendant-or-self::*[{_name_test(tags)}][@*[{_name_test(attributes)}]]")
    return [candidate.as_anchor() for candidate in found]


@functools.lru_cache(maxsize=256)
def _name_test(names: frozenset[object]) -> str:
    if "*" in names:
        return "true()"
    literals = map(GenericTranslator.xpath_literal, sorted(name for name in names if isinstance(name, str)))
    return " or ".join(f"name() = {literal}" for literal in literals) or "false()"


class _LoaderTree:
    """The tree that a stock loader would have parsed for itself.

    A change to it must not show in the response's tree, nor the other way round. So it borrows the response's tracked
    tree only until somebody gets the means to change either. Then its selectors all move to a real copy.
    """

    def __init__(self, response: BCacheResponse) -> None:
        self.response = response
        self.is_copied = False
        self.selectors: WeakSet[_LoaderSelector] = WeakSet()

    def top(self) -> "_LoaderSelector":
        """Return the selector that the loader starts from."""
        response = self.response
        top = _LoaderSelector(self, response.selector, functools.cache(lambda: Selector(response)))
        top.is_top = True
        return top

    def copy(self) -> None:
        """Parse the page again, as a stock loader would have, and move every selector to that tree."""
        if not self.is_copied:
            for selector in list(self.selectors):
                selector.current = selector.find_in_copy()
            self.is_copied = True


class _LoaderSelector(Selector):
    """A selector in a `_LoaderTree`. It passes every call to a tracked selector, or later to its twin in the copy."""

    __slots__ = ("current", "find_in_copy", "is_top", "tree")

    def __init__(self, tree: _LoaderTree, current: Selector, find_in_copy: Callable[[], Selector]) -> None:
        self.tree, self.current, self.find_in_copy = tree, current, find_in_copy
        self.is_top = False
        tree.selectors.add(self)

    @property
    def response(self) -> Any:  # type: ignore[override, unused-ignore]
        """The loader's response for the top selector, and None for those that a query has found, as in Scrapy."""
        return self.tree.response if self.is_top else None

    def _target(self) -> Selector:
        if not self.tree.response.page.tracking:
            self.tree.copy()
        return self.current

    def __getattr__(self, name: str) -> Any:
        # The inherited slots are empty, so inherited methods such as `drop` come here for them.
        if name in ("root", "namespaces"):
            self.tree.copy()
        return getattr(self.current, name)

    def _select(self, query: Callable[[Selector], Any]) -> Any:
        """Run a query, and give each match a way to find its twin, should the tree be copied later.

        The twin of the third match is the third match of the same query, asked of this selector's own twin.
        """
        found = query(self._target())
        if self.tree.is_copied:
            return found
        find_own_twin = self.find_in_copy

        @functools.cache  # all the matches share one run of the query
        def matches_in_copy() -> Any:
            return query(find_own_twin())

        def find_twin(index: int) -> Any:
            return matches_in_copy()[index]

        return SelectorList(
            _LoaderSelector(self.tree, part, functools.partial(find_twin, index)) for index, part in enumerate(found)
        )

    def css(self, *args: Any, **kwargs: Any) -> Any:
        return self._select(operator.methodcaller("css", *args, **kwargs))

    def xpath(self, *args: Any, **kwargs: Any) -> Any:
        return self._select(operator.methodcaller("xpath", *args, **kwargs))

    def jmespath(self, query: str, **kwargs: Any) -> Any:
        return self._target().jmespath(query, **kwargs)

    def get(self) -> Any:
        return self._target().get()

    extract = get

    @property
    def attrib(self) -> dict[str, str]:
        return self._target().attrib

    def __bool__(self) -> bool:
        return bool(self._target())
