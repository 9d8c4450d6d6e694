"""A link extractor that reads only the links."""

import inspect
from types import SimpleNamespace
from typing import Any

from cssselect import GenericTranslator
from scrapy.link import Link
from scrapy.linkextractors.lxmlhtml import LxmlLinkExtractor
from scrapy.utils.misc import arg_to_iter

from ..tracking.selector import TrackedSelector


class LinkExtractor(LxmlLinkExtractor):
    """Scrapy's LinkExtractor, with the same arguments and results, which lets pages shrink."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        given = inspect.signature(super().__init__).bind(*args, **kwargs)
        given.apply_defaults()
        tags, attributes = (_name_test(given.arguments[name]) for name in ("tags", "attrs"))
        self._candidates = f"descendant-or-self::*[{tags}][@*[{attributes}]]"

    def _extract_links(self, selector: Any, *args: Any, **kwargs: Any) -> list[Link]:
        if isinstance(selector, TrackedSelector):
            found: list[Any] = selector.xpath(self._candidates)
            elements = [candidate.read().root for candidate in found]
            # All that Scrapy does with the selector is to walk over its root's elements.
            selector = SimpleNamespace(root=SimpleNamespace(iter=lambda *_: elements))
        return super()._extract_links(selector, *args, **kwargs)


def _name_test(names: Any) -> str:
    wanted = sorted(set(arg_to_iter(names)))
    if "*" in wanted:
        return "true()"
    return " or ".join(f"name() = {GenericTranslator.xpath_literal(name)}" for name in wanted) or "false()"
