"""A parsel selector whose queries and reads are tracked."""

from collections.abc import Mapping
from typing import Any

from lxml import etree, html
from parsel import css2xpath
from scrapy.selector import Selector, SelectorList

from .. import causes, ids
from ..numbered import Handle
from ..page import Page
from ..views import ABSENT, ANCHOR, MARKUP
from . import xpath

_NOT_ELEMENTS = ("@", "#")  # how the kinds of attributes, texts and comments start
_ALL_ATTRIBUTES = "/" + ids.ALL_ATTRIBUTES


class TrackedSelector(Selector):
    """Scrapy's selector on a tracked page. It asks the page, so it works even where its node was trimmed away."""

    __slots__ = ("_handle", "_namespaces", "page", "query")

    page: Page
    _handle: Handle
    query: str
    _namespaces: dict[str, str]  # xpath.NAMESPACES itself, until somebody might change them
    type = "html"
    response = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Make a plain selector, for code that calls `type(selector)(text=...)`. Tracked ones come from `on`."""
        return Selector(*args, **kwargs)

    @classmethod
    def on(cls, page: Page, handle: Handle, query: str, namespaces: dict[str, str]) -> "TrackedSelector":
        """Make a selector for a node that a query has found. A page of links makes hundreds, so it does little."""
        self = object.__new__(cls)
        self.page = page
        self._handle = handle
        self.query = query
        self._namespaces = namespaces if namespaces is xpath.NAMESPACES else dict(namespaces)
        return self

    @property
    def node_id(self) -> str:
        return self.page.id_of(self._handle)

    @property
    def is_value(self) -> bool:
        """Whether this is text or an attribute. Unlike `node_id`, this is quick on any page."""
        return self.page.kind_of(self._handle).startswith(("@", ids.TEXT))

    @property
    def namespaces(self) -> dict[str, str]:
        if self._namespaces is xpath.NAMESPACES:
            self._namespaces = dict(xpath.NAMESPACES)
        return self._namespaces

    @namespaces.setter
    def namespaces(self, namespaces: dict[str, str]) -> None:
        self._namespaces = namespaces

    @property
    def _expr(self) -> str | None:  # type: ignore[override]
        return xpath.parts(self.query).expression if self.query else None

    @property
    def root(self) -> Any:
        return self._real("selector.root").root

    def css(self, query: str) -> SelectorList:  # type: ignore[override]
        if self._namespaces != xpath.NAMESPACES or self.is_value:
            return self.xpath(css2xpath(query))
        return self._select("css " + query)

    def xpath(  # type: ignore[override]
        self, query: str, namespaces: Mapping[str, str] | None = None, **kwargs: Any
    ) -> SelectorList:
        signature = xpath.signature(query, {**self._namespaces, **(namespaces or {})}, kwargs)
        if signature is not None and not self.is_value:
            return self._select(signature)
        found: Any = self._real(causes.CUSTOM_XPATH).xpath(query, namespaces, **kwargs)
        return SelectorList(found)

    def _select(self, query: str) -> SelectorList:
        page = self.page
        answer = page.select(self._handle, query)
        if isinstance(answer, dict):
            expression = xpath.parts(query).expression
            return SelectorList([Selector(root=answer["value"], type="html", _expr=expression)])
        on = TrackedSelector.on
        namespaces = self._namespaces
        return SelectorList([on(page, handle, query, namespaces) for handle in answer])

    def get(self) -> Any:
        return self.page.value(self._handle, MARKUP, self.query)

    extract = get

    @property
    def attrib(self) -> dict[str, str]:
        if self.page.kind_of(self._handle).startswith(_NOT_ELEMENTS):
            return self.read().attrib
        return dict(self.page.value(self._handle, MARKUP, self.query, step=_ALL_ATTRIBUTES))

    def jmespath(self, query: str, **kwargs: Any) -> Any:
        return self.read().jmespath(query, **kwargs)

    def drop(self) -> None:
        self._real("drop()").drop()

    def remove_namespaces(self) -> None:
        self._real("remove_namespaces()").remove_namespaces()

    def __repr__(self) -> str:
        _class_name, _, rest = super().__repr__().partition(" ")
        return "<Selector " + rest

    def __bool__(self) -> bool:
        """Return whether it isn't empty. Parsel reads the node to find out, but `if row:` shouldn't keep the row."""
        may_be_empty = self.page.kind_of(self._handle).startswith("@") or not self.page.tracking
        return bool(self.get()) if may_be_empty else True

    def __copy__(self) -> "TrackedSelector":
        return self

    def __deepcopy__(self, memo: Any) -> "TrackedSelector":
        return self

    def read(self, view: str = MARKUP) -> Selector:
        """Read this node, and give a plain selector on it for use inside this package."""
        if self.is_value:  # a text or an attribute, which a stored trace may have without any parsing
            return self._plain(self.page.value(self._handle, view, self.query))
        return self._plain(self.page.read(self._handle, view, self.query))

    def as_anchor(self) -> Any:
        """Return an element with as much of this one as a link extractor looks at. A replay needn't parse for that."""
        tag, attributes, text = self.page.value(self._handle, ANCHOR, self.query)
        try:
            element = etree.Element(tag, attributes)
            element.text = text
        except ValueError:  # HTML allows names and characters that XML doesn't
            return self.read().root
        return element

    def href(self) -> str | None:
        """Return the address of an `<a>` or a `<link>`, or None for anything else."""
        if not self.page.tracking or self.page.kind_of(self._handle) not in ("a", "link"):
            return None
        href = self.page.value(self._handle, MARKUP, self.query, step="/@href")
        return None if href is ABSENT else str(href)

    def as_link(self) -> Selector:
        """Return a plain selector with as much of this one as `response.follow` looks at."""
        name = self.page.kind_of(self._handle)
        if name.startswith(_NOT_ELEMENTS) or not self.page.tracking:
            return self.read()
        if (href := self.href()) is not None:
            return self._plain(href)
        # For an empty element of the same name, Scrapy raises the same error. lxml refuses to make some names.
        return self._plain(html.Element(name if name.isalnum() else "other"))

    def _real(self, cause: str) -> Selector:
        """Return a plain selector on the real node. For an element that ends the tracking, as it leads anywhere."""
        if self.is_value:
            return self.read()
        return self._plain(self.page.hand_over(cause, self._handle))

    def _plain(self, root: Any) -> Selector:
        return Selector(root=root, type="html", namespaces=self._namespaces, _expr=self._expr)
