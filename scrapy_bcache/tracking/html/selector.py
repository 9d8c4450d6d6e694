"""A parsel selector whose queries and reads are tracked."""

from collections.abc import Mapping
from typing import Any

from lxml import html
from parsel import css2xpath
from scrapy.selector import Selector, SelectorList

from .. import causes, ids
from ..numbered import Handle
from ..page import Page
from ..views import ABSENT, MARKUP
from . import xpath


class TrackedSelector(Selector):
    """Scrapy's selector on a tracked page. It asks the page, so it works even where its node was trimmed away."""

    __slots__ = ("_handle", "_namespaces", "page", "query")

    page: Page
    _handle: Handle
    query: str
    _namespaces: dict[str, str]  # xpath.NAMESPACES itself, until somebody might change them
    type, response = "html", None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Make a plain selector, for code that calls `type(selector)(text=...)`. Tracked ones come from `on`."""
        return Selector(*args, **kwargs)

    @classmethod
    def on(cls, page: Page, handle: Handle, query: str, namespaces: dict[str, str]) -> "TrackedSelector":
        """Make a selector for a node that a query has found. A page of links makes hundreds, so it does little."""
        self = object.__new__(cls)
        self.page, self._handle, self.query = page, handle, query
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
        return xpath.parts(self.query)[0] if self.query else None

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
        page, namespaces = self.page, self._namespaces
        answer = page.select(self._handle, query)
        if isinstance(answer, dict):
            expression = xpath.parts(query)[0]
            return SelectorList([Selector(root=answer["value"], type="html", _expr=expression)])
        on = TrackedSelector.on
        return SelectorList([on(page, node, query, namespaces) for node in answer])

    def get(self) -> Any:
        return self.page.value(self._handle, MARKUP, self.query)

    extract = get

    @property
    def attrib(self) -> dict[str, str]:
        if self.page.kind_of(self._handle).startswith(("@", "#")):
            return self.read().attrib
        return dict(self.page.value(self._handle, MARKUP, self.query, None, "/" + ids.ALL_ATTRIBUTES))

    def jmespath(self, query: str, **kwargs: Any) -> Any:
        return self.read().jmespath(query, **kwargs)

    def drop(self) -> None:
        self._real("drop()").drop()

    def remove_namespaces(self) -> None:
        self._real("remove_namespaces()").remove_namespaces()

    def __repr__(self) -> str:
        return "<Selector " + super().__repr__().partition(" ")[2]

    def __bool__(self) -> bool:
        # Only an attribute can be empty.
        return bool(self.get()) if self.page.kind_of(self._handle).startswith("@") or not self.page.tracking else True

    def __copy__(self) -> "TrackedSelector":
        return self

    def __deepcopy__(self, memo: Any) -> "TrackedSelector":
        return self

    def read(self, view: str = MARKUP) -> Selector:
        """Read this node, and give a plain selector on it for use inside this package."""
        read = self.page.value if self.is_value else self.page.read
        return self._plain(read(self._handle, view, self.query))

    def as_link(self) -> Selector:
        """Return a plain selector with as much of this one as `response.follow` looks at."""
        name = self.page.kind_of(self._handle)
        if name.startswith(("@", "#")) or not self.page.tracking:
            return self.read()
        href = self.page.value(self._handle, MARKUP, self.query, None, "/@href") if name in ("a", "link") else ABSENT
        return self._plain(html.Element(name if name.isalnum() else "other") if href is ABSENT else href)

    def _real(self, cause: str) -> Selector:
        if self.is_value:
            return self.read()
        return self._plain(self.page.hand_over(cause, self._handle))

    def _plain(self, root: Any) -> Selector:
        return Selector(root=root, type="html", namespaces=self._namespaces, _expr=self._expr)
